//! The checks that hold a port against the deployed code, and the verdict that they come to.
//!
//! A [`Suite`] has all checks of one port. Real and generated calls go before the same judge.

mod build;
mod calldata;
#[cfg(feature = "certificate")]
pub mod certificate;
mod code;
mod conclusion;
mod coverage;
mod entry_point;
pub mod fuzz;
mod judge;
pub mod mutant;
mod port;
pub mod proof;
pub mod report;
mod results;
mod shadow;
mod solver;
mod spec;
mod suite;
#[cfg(test)]
mod testing;
mod trace;
mod verdict;

pub use self::build::{Artifact, Build, CodeSource, Location, SourceFile, SourceMap};
pub use self::calldata::Form;
pub use self::conclusion::{Conclusion, Finding};
pub use self::coverage::{Coverage, Covered, Ratio};
pub use self::entry_point::EntryPoint;
pub use self::judge::{Alignment, Fault, Judged, Pass, Row, RunDifferences};
pub use self::port::{Accept, CallSpec, Port};
pub use self::results::Results;
pub use self::shadow::{
    FunctionGas, GasProfile, Headroom, OpcodeGas, Shadow, ShadowRunner, Summary, shadow,
};
pub use self::spec::{PortSpec, PortTable, parse_target};
pub use self::suite::{
    Check, Fuzzing, Mutants, ProgressListener, Proofs, Replays, Shadows, Skip, Suite,
};
pub use self::trace::{End, Frame, Observable, Reader, Trace};
pub use self::verdict::{Failure, Verdict};
