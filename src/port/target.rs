//! What a port replaces.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use alloy_evm::EvmEnv;
use alloy_primitives::{Address, B256};
use revm::context::{BlockEnv, CfgEnv};
use revm::primitives::hardfork::SpecId;

use super::Artifact;
use crate::error::{Error, Result};
use crate::exec::{Call, CallKind};
use crate::recording::{Library, Stored, UNKNOWN_CODE};
use crate::world::World;

/// What a port replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The code of one account.
    Address(Address),
    /// The code with this hash, in every account that has it.
    Code(B256),
    /// Whatever this proxy forwards its calls to, for this proxy alone.
    Proxy(Address),
}

/// The code that a port replaces in one run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replaced {
    pub(crate) target: Target,
    /// Behind a proxy, the only implementation that counts. A generated call may point the proxy
    /// at other code, which must then run on both sides.
    pub(crate) implementation: Option<Address>,
}

impl Target {
    /// Reads an address, a code hash, or the name of a file of code under `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let path = base.join(text);
        if let Ok(address) = lower.parse() {
            Ok(Self::Address(address))
        } else if let Ok(hash) = lower.parse() {
            Ok(Self::Code(hash))
        } else if path.exists() {
            Ok(Self::Code(Artifact::read(&path)?.runtime.hash_slow()))
        } else {
            Err(Error::Config(format!(
                "`{text}` is not an address (40 hex digits) or a code hash (64), and there is no file {}",
                path.display()
            )))
        }
    }

    /// Whether an account with this address and code is replaced, or is the proxy.
    pub fn matches(&self, address: Address, code_hash: B256) -> bool {
        match *self {
            Self::Address(target) | Self::Proxy(target) => address == target,
            Self::Code(target) => code_hash == target,
        }
    }

    /// The transactions that load a matching account. One that only looks at its code counts,
    /// since a port changes that too.
    pub fn transactions(self, library: &Library) -> impl Iterator<Item = (&Arc<Stored>, usize)> {
        library.transactions().filter(move |(stored, position)| {
            stored.contracts(*position).any(|(address, hash)| {
                self.matches(address, hash)
                    || (hash == UNKNOWN_CODE && matches!(self, Self::Code(_)))
            })
        })
    }

    /// The rules of the newest recording of its chain, under which the port is going to run.
    /// Without any, they are Osaka's.
    pub(crate) fn newest_rules(self, library: &Library) -> Arc<EvmEnv> {
        let loading = self.transactions(library).last().and_then(|(stored, _)| stored.env().ok());
        let chain = loading.map(|env| env.cfg_env.chain_id);
        let mut all = library.recordings.iter().rev().filter_map(|stored| stored.env().ok());
        all.find(|env| chain.is_none_or(|chain| chain == env.cfg_env.chain_id)).unwrap_or_else(
            || Arc::new(EvmEnv::new(CfgEnv::new_with_spec(SpecId::OSAKA), BlockEnv::default())),
        )
    }
}

impl Replaced {
    /// Whether `call` runs the replaced code. `world` is the state before the transaction, so a
    /// copy that the transaction creates is not replaced.
    pub(crate) fn runs_in(&self, call: &Call, caller: Option<&Call>, world: &World) -> bool {
        let Some(code) = call.code else { return false };
        match self.target {
            Target::Proxy(proxy) => caller.is_some_and(|caller| {
                call.kind == CallKind::DelegateCall
                    && (caller.code, caller.runs_as) == (Some(proxy), proxy)
                    && caller.input == call.input
                    && self.implementation.is_none_or(|implementation| implementation == code)
            }),
            target => world.get(code).is_some_and(|account| {
                account.has_code() && target.matches(code, account.code_hash)
            }),
        }
    }
}

impl From<Target> for Replaced {
    fn from(target: Target) -> Self {
        Self { target, implementation: None }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => write!(f, "{address:#x}"),
            Self::Code(hash) => write!(f, "the code with hash {hash}"),
            Self::Proxy(proxy) => write!(f, "the implementation behind {proxy:#x}"),
        }
    }
}
