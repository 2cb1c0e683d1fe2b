//! What comes of an attempt at a proof.

use std::fmt;

use revm::bytecode::OpCode;
use serde::{Deserialize, Serialize};

/// What has been shown about the calls of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// No call tells the codes apart.
    Proved,
    /// No call does whose loops each run at most this many times.
    Bounded(u32),
    /// Nothing has been shown.
    Open(Obstacle),
}

/// Why there is no proof. Where there are several reasons, the greatest is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Obstacle {
    /// Both codes hand their storage to code that the proof does not know.
    Delegation,
    /// This instruction is not modelled.
    Opcode(u8),
    /// The gas left reaches a branch or a result.
    Gas,
    /// A jump, a length or an offset has too many possible values.
    NotConstant,
    /// A term, the memory or the list of writes has grown too large.
    TooLarge,
    /// An assumption is false while a callee can call back.
    Reentry,
    /// The assumptions cannot all hold.
    Contradiction,
    /// No call succeeds within the bound on loops, so the bound would cover nothing of note.
    Loop,
    /// There are more paths than the budget allows.
    Budget,
    /// The codes differ in this on a path that only a solver could rule out.
    NoSolver(Aspect),
    /// The codes differ in this on a path that the solver could neither rule out nor take.
    Undecided(Aspect),
    /// The solver has found a path on which the codes differ in this.
    Difference(Aspect),
    /// The same, but the path needs data whose hash has a particular value.
    Preimage(Aspect),
}

/// Something that is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Aspect {
    /// The storage or the logs at the time of an outgoing call.
    StateAtCall,
    /// The outgoing calls.
    Calls,
    /// Whether the call works under `STATICCALL`.
    Static,
    /// The data that is returned or reverted with.
    Output,
    /// The logs.
    Logs,
    /// The storage or the transient storage.
    Storage,
    /// Whether the call succeeds, reverts or halts.
    Status,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delegation => f.write_str("it delegates to code that a proof cannot know"),
            Self::Opcode(opcode) => {
                write!(f, "it runs {}, which proofs do not model", OpCode::name_by_op(*opcode))
            }
            Self::Gas => f.write_str("what it does depends on the gas left"),
            Self::NotConstant => f.write_str("a jump or a copy in it depends on too many values"),
            Self::TooLarge => f.write_str("its expressions or its writes grow too large"),
            Self::Reentry => f.write_str("it makes a call while an assumption is false"),
            Self::Contradiction => f.write_str("the assumptions contradict each other"),
            Self::Loop => f.write_str("its loops run more often than a proof follows them"),
            Self::Budget => f.write_str("it has more paths than the budget allows"),
            Self::NoSolver(aspect) => {
                write!(f, "comparing {aspect} needs the solver z3, which is missing or has failed")
            }
            Self::Undecided(aspect) => write!(f, "the solver could not compare {aspect}"),
            Self::Difference(aspect) => {
                write!(f, "the codes may differ in {aspect}, but no call was found that shows it")
            }
            Self::Preimage(aspect) => {
                write!(f, "the codes differ in {aspect} for data with a particular hash")
            }
        }
    }
}

impl fmt::Display for Aspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::StateAtCall => "the state that a callee finds",
            Self::Calls => "the outgoing calls",
            Self::Static => "what happens under STATICCALL",
            Self::Output => "the output",
            Self::Logs => "the logs",
            Self::Storage => "the storage",
            Self::Status => "whether the call succeeds",
        })
    }
}
