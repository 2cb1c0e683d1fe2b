//! Differential fuzzing: generated calls, run by the deployed code and by the port.
//!
//! A [`Fuzzer`] holds what all seeds share. Each seed has its own corpus and its own dice, and no
//! choice depends on the order of a hash map, so a seed gives the same result anywhere.

mod actors;
mod block;
mod catalog;
mod deployed;
mod dice;
mod doubt;
mod extension;
mod failure;
mod fetch;
mod foundry;
mod fuzzer;
mod generate;
mod hunt;
mod layout;
mod probe;
mod recorded;
mod rig;
mod saved;
mod search;
mod shrink;
mod sign;
mod solve;
mod spec;
mod stage;
mod totals;

use alloy_primitives::{Address, Bytes, Selector, U256};
use serde::{Deserialize, Serialize};

pub(crate) use self::block::BlockFuzzer;
pub use self::extension::{Extension, Scene, Transition};
pub use self::failure::{Cause, Counterexample};
pub use self::fuzzer::Fuzzer;
pub(crate) use self::hunt::{Sample, Witness};
pub use self::layout::Form;
pub(crate) use self::search::Session;
pub use self::spec::{Effort, FuzzSpec};
pub use self::stage::Basis;
pub use self::totals::{Tally, Totals};

/// One generated call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Step {
    /// Its `msg.sender`, which may be a contract.
    pub from: Address,
    /// Its `tx.origin`, if `from` is a contract. By default that is `alice`.
    pub origin: Option<Address>,
    /// The account that it calls.
    pub to: Address,
    /// In wei.
    pub value: U256,
    /// Its calldata.
    pub input: Bytes,
    /// Seconds since the world began.
    pub time: u64,
    /// What the re-entering actor sends to the contract if it is called during this step.
    pub reentry: Bytes,
}

/// What came of one seed, or of mutating one transaction.
#[derive(Debug, Default)]
pub struct Fuzzed {
    /// What was run.
    pub totals: Totals,
    /// The first failure, shrunk.
    pub failure: Option<Box<Counterexample>>,
    pub(crate) witnesses: Vec<Witness>,
}

impl Step {
    /// The first four bytes of its calldata.
    pub fn selector(&self) -> Option<Selector> {
        self.input.first_chunk().map(Selector::from)
    }
}
