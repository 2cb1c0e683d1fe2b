//! Proves that two EVM codes do the same with every call of a function, or finds a call on which
//! they may not.
//!
//! Both codes run side by side on terms, path by path. Most paths end in the same terms, and only
//! the others go to a solver. Whatever is not modelled leaves the result [open](Outcome::Open).

mod assumption;
mod data;
mod guess;
mod machine;
mod outcome;
mod path;
mod problem;
mod prover;
mod reach;
mod replay;
mod smt;
mod solver;
mod term;

pub use self::assumption::{Assumption, ENVIRONMENT, Layout, State};
pub use self::outcome::{Aspect, Obstacle, Outcome};
pub use self::problem::{Calls, Change, Clean, Code, Problem, Tolerance};
pub use self::prover::{Budget, Reply, Scene, Stored, Witness, constant_slots, prove};
pub use self::reach::FlowGraph;
pub use self::replay::{Inputs, Replayed, replay};
pub use self::solver::Solver;
pub use self::term::{Buffer, Input, Space};

/// Outcomes that were kept by a prover of another version must not be used.
pub const VERSION: u32 = 1;
