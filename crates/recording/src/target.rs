//! What a port replaces.

use std::fmt;
use std::sync::Arc;

use alloy_primitives::{Address, B256};
use revm::context::CfgEnv;
use revm::primitives::hardfork::SpecId;
use shadowtest_evm::EvmEnv;

use crate::block::UNKNOWN_CODE;
use crate::set::{RecordingSet, Stored};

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

impl Target {
    /// Whether an account with this address and code is replaced, or is the proxy.
    pub fn matches(&self, address: Address, code_hash: B256) -> bool {
        match *self {
            Self::Address(target) | Self::Proxy(target) => address == target,
            Self::Code(target) => code_hash == target,
        }
    }

    /// The transactions that load a matching account. One that only looks at its code counts,
    /// since a port changes that too.
    pub fn transactions(
        self,
        recordings: &RecordingSet,
    ) -> impl Iterator<Item = (&Arc<Stored>, usize)> {
        recordings.transactions().filter(move |(stored, position)| {
            stored.contracts(*position).any(|(address, hash)| {
                self.matches(address, hash)
                    || (hash == UNKNOWN_CODE && matches!(self, Self::Code(_)))
            })
        })
    }

    /// The rules that the port is going to run under: those of the newest recording of the target's
    /// chain, or Osaka's if there is none.
    pub fn newest_rules(self, recordings: &RecordingSet) -> Arc<EvmEnv> {
        let loading =
            self.transactions(recordings).last().and_then(|(stored, _)| stored.env().ok());
        let chain = loading.map(|env| env.cfg_env.chain_id);
        let mut all = recordings.readable.iter().rev().filter_map(|stored| stored.env().ok());
        all.find(|env| chain.is_none_or(|chain| chain == env.cfg_env.chain_id)).unwrap_or_else(
            || {
                Arc::new(EvmEnv {
                    cfg_env: CfgEnv::new_with_spec(SpecId::OSAKA),
                    ..EvmEnv::default()
                })
            },
        )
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
