//! Differential fuzzing: generated calls, run by the deployed code and by the port.
//!
//! A [`Fuzzer`] holds what all seeds share. Each seed has its own corpus and its own RNG, and no
//! choice depends on the order of a hash map, so a seed gives the same result anywhere.

mod actors;
mod block;
mod deployed;
mod executor;
mod experiment;
mod extension;
mod failure;
mod feedback;
mod fetch;
mod foundry;
mod fuzzer;
mod generate;
mod initial_state;
mod recorded;
mod rng;
mod saved;
mod search;
mod sequence;
mod shrink;
mod sign;
mod solve;
mod spec;
mod targets;
#[cfg(test)]
mod tests;
mod totals;
mod variant;

use alloy_primitives::{Address, Bytes, Selector, U256};
use serde::{Deserialize, Serialize};

pub(crate) use self::block::BlockFuzzer;
pub use self::extension::{Extension, Scene, Transition};
pub use self::failure::{Cause, Counterexample};
pub use self::fuzzer::Fuzzer;
pub use self::initial_state::Basis;
pub(crate) use self::sequence::CallSequence;
pub use self::spec::{Effort, FuzzSpec};
pub use self::totals::{Tally, Totals};
pub(crate) use self::variant::{CorpusSequence, PreparedSequence};

/// One generated call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Step {
    /// Its `msg.sender`, which may be a contract.
    pub from: Address,
    /// Its `tx.origin`, if `from` is a contract. By default that is `alice`.
    pub origin: Option<Address>,
    /// The account that it calls.
    pub to: Address,
    /// The ether that it sends, in wei.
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
    pub(crate) corpus: Vec<CorpusSequence>,
}

impl Step {
    /// The first four bytes of its calldata.
    pub fn selector(&self) -> Option<Selector> {
        self.input.first_chunk().map(Selector::from)
    }
}
