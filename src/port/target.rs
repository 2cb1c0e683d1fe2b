//! What a port replaces.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use alloy_primitives::{Address, B256};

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

    /// Whether `call` runs the replaced code. `world` is the state before the transaction, so a
    /// copy that the transaction creates is not replaced.
    pub(crate) fn runs_in(&self, call: &Call, caller: Option<&Call>, world: &World) -> bool {
        let Some(code) = call.code else { return false };
        match *self {
            Self::Proxy(proxy) => caller.is_some_and(|caller| {
                call.kind == CallKind::DelegateCall
                    && (caller.code, caller.runs_as) == (Some(proxy), proxy)
                    && caller.input == call.input
            }),
            _ => world
                .get(code)
                .is_some_and(|account| account.has_code() && self.matches(code, account.code_hash)),
        }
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
