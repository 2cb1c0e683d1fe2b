//! A call, as the executor shows it to an observer.

use alloy_primitives::{Address, Bytes, Selector, U256};
use serde::Serialize;

/// A call or a creation, as its caller made it.
#[derive(Clone, Debug)]
pub struct Call {
    /// The instruction that made it.
    pub kind: CallKind,
    /// Its `msg.sender`.
    pub from: Address,
    /// The account that was called.
    pub to: Address,
    /// The account whose storage and balance it uses.
    pub runs_as: Address,
    /// The account whose code runs, which is not `to` after an EIP-7702 delegation. `None` for
    /// init code and precompiles.
    pub code: Option<Address>,
    /// Its `msg.value`.
    pub value: U256,
    /// Its calldata or init code.
    pub input: Bytes,
    /// The gas that the caller gave it.
    pub gas: u64,
    /// The gas that the caller asked to give it.
    pub call_gas: CallGas,
}

/// How a call was made. A transaction is a `Call` or a `Create`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "UPPERCASE")]
#[expect(missing_docs, reason = "named after the instructions")]
pub enum CallKind {
    Call,
    CallCode,
    DelegateCall,
    StaticCall,
    Create,
    Create2,
}

/// The gas operand of a call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallGas {
    /// All the gas left: `GAS` itself, `GAS` less a margin, or more than any transaction has.
    Rest,
    /// Any other number, with the stipend of a call that sends value. It may be a constant or
    /// may have been worked out from the gas left.
    Amount(u64),
}

impl Call {
    /// The first four bytes of its calldata.
    pub fn selector(&self) -> Option<Selector> {
        self.input.first_chunk().filter(|_| !self.creates()).map(Selector::from)
    }

    /// What two outgoing calls must share to be the same call.
    pub fn identity(&self) -> (CallKind, Address, U256, &[u8]) {
        (self.kind, self.to, self.value, &self.input)
    }

    /// The call's gas operand, given whether its caller has `read_gas`. Such a caller may work out
    /// its margin from the gas left, so it is not known to pass on the rest.
    pub fn call_gas_after(&self, read_gas: bool) -> CallGas {
        match self.call_gas {
            CallGas::Rest if read_gas => CallGas::Amount(self.gas),
            call_gas => call_gas,
        }
    }

    /// Whether it creates a contract.
    pub fn creates(&self) -> bool {
        matches!(self.kind, CallKind::Create | CallKind::Create2)
    }

    /// Whether it goes to a precompile.
    pub fn is_to_precompile(&self) -> bool {
        self.code.is_none() && !self.creates()
    }

    /// Whether it runs other code as its caller.
    pub fn delegates(&self) -> bool {
        matches!(self.kind, CallKind::DelegateCall | CallKind::CallCode)
    }
}
