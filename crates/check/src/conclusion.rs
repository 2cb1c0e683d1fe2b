//! A port's one verdict, which `cargo test`, nextest and the certificate all report.

use shadowtest_recording::Target;

use crate::entry_point::EntryPoint;
use crate::verdict::{Failure, Verdict};

/// What all checks of a port come to. Mutants measure the checks, and so have no part in it.
#[derive(Clone, Debug)]
pub struct Conclusion {
    /// The worst of the failures and the findings.
    pub verdict: Verdict,
    /// The port's trials that failed, by name, the gravest first.
    pub failures: Vec<(String, Failure)>,
    /// The failed trials of the recordings themselves, by name.
    pub unreplayed: Vec<(String, Failure)>,
    /// What is wrong beyond the failed trials.
    pub findings: Vec<Finding>,
    /// The entry points that never succeeded, and that the manifest accepts so.
    pub untested: Vec<EntryPoint>,
    /// How many trials were left out. They neither fail nor vouch for anything.
    pub skipped: usize,
}

/// Something wrong that is no single trial's failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The runtime code, or else the code that creates it, is longer than the chain allows.
    TooLarge {
        /// Whether it is the code that creates it.
        init_code: bool,
        /// In bytes.
        size: usize,
        /// The chain's limit.
        limit: usize,
    },
    /// The code starts with the byte that EIP-3541 reserves.
    ReservedPrefix,
    /// There are no recordings, and no file of the deployed code stands in for them.
    NoRecordings,
    /// No recorded transaction runs the code that the port replaces.
    NeverRan(Target),
    /// No check got a call of these entry points to succeed.
    NeverSucceeded(Vec<EntryPoint>),
    /// This many saved failures did not run, since there are no seeds.
    SavedFailuresIdle(usize),
}

impl Finding {
    /// What it means for the port.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::TooLarge { .. } | Self::ReservedPrefix => Verdict::Differs,
            _ => Verdict::Incomplete,
        }
    }
}
