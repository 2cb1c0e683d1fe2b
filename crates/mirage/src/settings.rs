//! How a fork follows.

use std::fmt;

use alloy_primitives::Address;
use revm::precompile::Precompiles;
use serde::{Deserialize, Serialize};
use shadowtest_evm::{Error, Result, Rules, Unknown};

use crate::router::{Network, Router, WatchPolicy};

/// Which real transactions are run on local state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// The transactions that touch a local difference. The rest keep their real outcome.
    #[default]
    Exact,
    /// Every one. This is the reference, which `Exact` must equal.
    All,
    /// Those that the watch list selects. It needs no traces, and is approximate.
    Watched,
    /// None: the fork stays at its starting block.
    None,
}

/// How a fork follows.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Which real transactions are run.
    pub mode: Mode,
    /// The chain id of local transactions, if it is not upstream's.
    pub chain_id: Option<u64>,
    /// Whether state that upstream does not have reads as empty. Otherwise it is an error.
    pub unknown_is_empty: bool,
    /// How many accounts and slots are cached.
    pub cache: usize,
    /// How many blocks without diffs a cached value outlasts. Above zero, reads can be stale.
    pub cache_lifetime: u64,
    /// How many contracts can be watched.
    pub max_watched: usize,
    /// The chain whose fees and block time local blocks have, unless upstream is a known rollup.
    pub network: Network,
    /// Which transactions `watched` mode runs, and what each is.
    pub router: Router,
    /// Upstream's hardfork rules.
    pub rules: Rules,
}

impl Settings {
    /// The settings that bear on what is watched.
    pub fn watch_policy(&self) -> WatchPolicy<'_> {
        WatchPolicy { router: &self.router, max_watched: self.max_watched }
    }

    /// Counts the `unknown` reads that are taken as empty, or fails if the settings forbid that.
    pub fn allow(&self, unknown: &[Unknown]) -> Result<usize> {
        // Calling a precompile loads its account, which does not bear on the answer.
        let is_precompile = |address: &Address| Precompiles::latest().contains(address);
        let mut lacking = unknown
            .iter()
            .filter(|unknown| !matches!(unknown, Unknown::Account(at) if is_precompile(at)))
            .peekable();
        match lacking.peek() {
            Some(unknown) if !self.unknown_is_empty => Err(Error::UnknownState(**unknown)),
            _ => Ok(lacking.count()),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::Exact,
            chain_id: None,
            unknown_is_empty: false,
            cache: 1 << 17,
            cache_lifetime: 0,
            max_watched: 64,
            network: Network::Ethereum,
            router: Router::default(),
            rules: Rules::default(),
        }
    }
}
