//! The three verdicts, and a failed check.

use std::fmt;

use serde::{Deserialize, Serialize};
use shadowtest_evm::Error;

/// What the checks say of a port. The verdict of several checks is the greatest of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Every function was exercised, and nothing differs.
    Passed,
    /// Nothing is known to differ, but something was not exercised, not known or only guessed.
    Incomplete,
    /// The port does not do what the deployed code does.
    Differs,
}

/// Why a check did not pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// What that means for the port.
    pub verdict: Verdict,
    /// What was found, and what to do about it.
    pub report: String,
}

impl Failure {
    /// The failure of a check that leaves a gap.
    pub fn incomplete(report: impl Into<String>) -> Self {
        Self { verdict: Verdict::Incomplete, report: report.into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::incomplete(error.to_string())
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Passed => "passed",
            Self::Incomplete => "incomplete",
            Self::Differs => "differs",
        })
    }
}
