//! Differential fuzzing: generated calls, run by the deployed code and by the port.
//!
//! A [`Fuzzer`] holds what all seeds share. Each seed has its own corpus and its own RNG, and no
//! choice depends on the order of a hash map, so a seed gives the same result anywhere.

mod actors;
mod arrival;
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
mod kept;
mod parameter;
mod recorded;
mod rng;
mod saved;
mod search;
mod sequence;
mod shrink;
mod sign;
mod solve;
mod spec;
mod stand_in;
mod step;
#[cfg(feature = "strategies")]
mod strategy;
mod targets;
#[cfg(test)]
mod tests;
mod totals;
mod variant;
mod witness;

pub use shadowtest_evm::exec::Delivery;

pub(crate) use self::block::BlockFuzzer;
pub(crate) use self::deployed::Deployed;
pub use self::extension::{Extension, Scene, Transition};
pub use self::failure::{Cause, Counterexample};
pub use self::fuzzer::Fuzzer;
pub(crate) use self::fuzzer::Proved;
pub use self::initial_state::Basis;
pub(crate) use self::sequence::CallSequence;
pub use self::spec::{Effort, FuzzSpec};
pub use self::step::{Answer, BlockFields, Callback, Step};
#[cfg(feature = "strategies")]
pub use self::strategy::{SequenceTree, Sequences};
pub use self::totals::{Tally, Totals};
pub(crate) use self::variant::{CorpusSequence, PreparedSequence};
pub(crate) use self::witness::{Need, Refutation, Unreached};

/// What came of one seed, or of mutating one transaction.
#[derive(Debug, Default)]
pub struct Fuzzed {
    /// What was run.
    pub totals: Totals,
    /// The first failure, shrunk.
    pub failure: Option<Box<Counterexample>>,
    /// A difference that needs an answer which a known contract was not seen to give.
    pub supposed: Option<Box<Counterexample>>,
    pub(crate) corpus: Vec<CorpusSequence>,
}
