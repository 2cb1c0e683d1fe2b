//! The manifest's `[mirage]` section. The command's flags form a second one, which overrides it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use alloy_primitives::Address;
use serde::{Deserialize, Serialize};
use serde_with::{As, Same};
use shadowtest_recording::Pasted;
use toml::Spanned;

use crate::router::{Network, Protocol, RouterOptions};
use crate::settings::Mode;

macro_rules! section {
    ($($(#[$doc:meta])* $key:ident: $type:ty,)*) => {
        /// Mirage's settings as the user gave them. A key that is left out has its default.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Section {
            $($(#[$doc])* pub $key: Option<$type>,)*
        }

        impl Section {
            /// Takes each key that this section leaves out from `fallback`.
            #[must_use]
            pub fn or(self, fallback: &Self) -> Self {
                Self { $($key: self.$key.or_else(|| fallback.$key.clone()),)* }
            }
        }
    };
}

section! {
    /// Whether a run of the tests has the `mirage::` trials.
    trials: bool,
    /// The node to follow.
    rpc_url: Secret,
    /// The WebSocket URL of that node, if `rpc_url` is not one.
    ws_url: Secret,
    /// An Anvil fork to drive, in place of serving one.
    anvil_url: Secret,
    /// The chain whose built-in addresses and fee rules apply.
    chain: Network,
    /// The port to listen on.
    port: u16,
    /// A chain id for the fork, in place of upstream's.
    chain_id: u64,
    /// Which real transactions are run.
    mode: Mode,
    /// Milliseconds between two polls.
    poll_ms: u64,
    /// The block to fork after, from which history is played on demand.
    from_block: u64,
    /// How many blocks before the head to start.
    start_offset: u64,
    /// How many blocks to catch up on between two polls.
    burst: u64,
    /// How many blocks behind a restart may be before it forks afresh.
    max_gap: u64,
    /// Seconds between two blocks of history, or of a detached fork.
    block_time: f64,
    /// Whether a sent transaction waits until a block is asked for.
    no_mining: bool,
    /// Whether any account can send without its key.
    auto_impersonate: bool,
    /// The folder for state and logs.
    state: PathBuf,
    /// How much is logged.
    log_level: Level,
    /// Whether state that recordings lack reads as empty.
    unknown_is_empty: bool,
    /// How many accounts and slots are cached.
    cache: usize,
    /// How many blocks without diffs a cached value outlasts.
    cache_lifetime: u64,
    /// How many contracts can be watched.
    max_watched: usize,
    /// Contracts to watch, by address or name.
    watch: Vec<String>,
    /// An agent's strategy file, from which to work out what to watch.
    strategy: PathBuf,
    /// Whether subscribers get upstream's pending transactions too.
    relay_pending: bool,
    /// Web origins that may connect, beside those on this machine.
    allow_origins: Vec<String>,
    /// What `watched` mode selects and drops.
    router: RouterOptions,
    /// Changes and additions to the built-in protocols.
    protocols: BTreeMap<String, Protocol>,
    /// Tokens by their symbols.
    #[serde(default, with = "As::<Option<BTreeMap<Same, Pasted>>>")]
    tokens: BTreeMap<String, Address>,
    /// Chainlink's proxies by their names.
    #[serde(default, with = "As::<Option<BTreeMap<Same, Pasted>>>")]
    feeds: BTreeMap<String, Address>,
    /// Chains to run side by side, each with settings of its own.
    chains: BTreeMap<Network, Section>,
}

/// A URL that may hold a key, and so is never shown. In a manifest, `${NAME}` is a variable.
#[derive(Clone, Deserialize)]
#[serde(from = "Spanned<String>")]
pub struct Secret {
    /// The URL, with its variables not yet filled in.
    pub text: String,
    /// The URL's byte offset in the manifest, if it comes from there.
    pub offset: Option<usize>,
}

/// How much an event matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Following has paused.
    Error,
    /// Lag, reorganisations, divergences, and what was dropped or demoted.
    #[serde(alias = "warning")]
    Warn,
    /// Each block, and each transaction that was run.
    #[default]
    Info,
    /// Every real transaction.
    #[serde(alias = "trace")]
    Debug,
}

impl From<Spanned<String>> for Secret {
    fn from(text: Spanned<String>) -> Self {
        Self { offset: Some(text.span().start), text: text.into_inner() }
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self { text, offset: None }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
