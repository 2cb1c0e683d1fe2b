//! Which calls run the replaced code, and which code runs there in its place.

use std::collections::BTreeSet;

use alloy_primitives::map::{AddressMap, HashMap};
use alloy_primitives::{Address, U256};
use revm::bytecode::Bytecode;
use shadowtest_evm::exec::{Call, CallKind, MutantOpcode};
use shadowtest_evm::{Key, Unknown, World};
use shadowtest_recording::Target;

use crate::entry_point::EntryPoint;

/// The port's code for each replaced account, and what its migration did.
#[derive(Debug, Default)]
pub(crate) struct Placement {
    pub(crate) codes: AddressMap<Bytecode>,
    pub(crate) behind_proxy: Option<(Address, Bytecode)>,
    /// The accounts whose storage the replaced code runs on.
    pub(crate) accounts: Vec<Address>,
    /// The pre-state after the migration, if there is one.
    pub(crate) migrated: Option<World>,
    pub(crate) mutant_opcode: Option<MutantOpcode>,
    /// The words that the migration changed.
    pub(crate) writes: Vec<(Key, U256)>,
    /// Those of them that the manifest does not accept. They are a difference in every call.
    pub(crate) unaccepted: Vec<(Key, U256)>,
    /// The positions of the accepted differences that cover the migration's other writes.
    pub(crate) accepted: BTreeSet<usize>,
    /// The port's entry points that the migration called.
    pub(crate) migrations: Vec<EntryPoint>,
    pub(crate) unknown: Vec<Unknown>,
    pub(crate) preimages: HashMap<U256, [U256; 2]>,
}

impl Placement {
    /// The code that a replaced call runs.
    pub(crate) fn code_for(&self, call: &Call) -> Option<&Bytecode> {
        self.behind_proxy.as_ref().map(|(_, code)| code).or_else(|| self.code_at(call.code?))
    }

    /// The code that an account now has.
    pub(crate) fn code_at(&self, address: Address) -> Option<&Bytecode> {
        self.codes.get(&address)
    }

    /// Whether this account's storage is the port's.
    pub(crate) fn holds(&self, address: Address) -> bool {
        self.codes.contains_key(&address)
            || self.accounts.contains(&address)
            || self.behind_proxy.as_ref().is_some_and(|(proxy, _)| *proxy == address)
    }
}

/// The code that a port replaces in one run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replaced {
    pub(crate) target: Target,
    /// Behind a proxy, the only implementation that counts. A generated call may point the proxy
    /// at other code, which must then run on both sides.
    pub(crate) implementation: Option<Address>,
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
