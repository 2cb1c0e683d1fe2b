//! Proofs that the port and the deployed code do the same, one function at a time.

mod attempt;
mod problem;

use serde::{Deserialize, Serialize};
use shadowtest_evm::{Error, Result};
use shadowtest_symbolic::Budget;

pub(crate) use self::attempt::attempt;
pub(crate) use self::problem::Subject;
use crate::results::CheckResult;
use crate::verdict::Failure;

/// With an effort of 1, a function that does not finish takes a second or two.
const BUDGET: Budget = Budget { fuel: 10_000_000, solver_steps: 4_000_000 };

const MAX_EFFORT: u64 = 1_000;

/// The `[port.NAME.proofs]` table.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProofSpec {
    effort: Option<u64>,
}

/// The values that a proof takes from the chain, of slots that neither code can write.
pub type Given = Vec<String>;

/// What is known of one function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Proof {
    /// No call tells the codes apart.
    Proved(Given),
    /// No call does whose loops each run at most this many times.
    Bounded(u32, Given),
    /// Nothing is shown, for this reason.
    Open(String),
    /// The codes differ, but only from a state or an input that nobody has reached.
    Unreached(Failure),
    /// Calls from a state that can be reached tell the codes apart.
    Differs(Failure),
}

/// How many functions have each result. Those that differ only where nobody has been are open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[expect(missing_docs, reason = "named after the results")]
pub struct ProofCounts {
    pub proved: usize,
    pub bounded: usize,
    pub open: usize,
    pub differs: usize,
}

impl ProofSpec {
    /// Overrides the manifest's effort.
    pub fn apply(&mut self, effort: Option<u64>) -> Result<()> {
        self.effort = effort.or(self.effort);
        match self.effort() {
            0..=MAX_EFFORT => Ok(()),
            _ => Err(Error::Config(format!("the effort of proofs must be from 0 to {MAX_EFFORT}"))),
        }
    }

    /// The factor on each proof's budget. With 0 there are no proofs.
    pub fn effort(self) -> u64 {
        self.effort.unwrap_or(1)
    }

    pub(crate) fn budget(self) -> Budget {
        Budget {
            fuel: BUDGET.fuel * self.effort(),
            solver_steps: BUDGET.solver_steps * self.effort(),
        }
    }
}

impl Proof {
    /// Its word in reports.
    pub fn result(&self) -> &'static str {
        match self {
            Self::Proved(_) => "proved",
            Self::Bounded(..) => "bounded",
            Self::Open(_) | Self::Unreached(_) => "open",
            Self::Differs(_) => "differs",
        }
    }

    /// What must be said beside that word.
    pub fn remark(&self) -> Option<String> {
        let (bound, given) = match self {
            Self::Proved(given) => (None, given),
            Self::Bounded(1, given) => (Some("where no loop runs more than once".into()), given),
            Self::Bounded(times, given) => {
                (Some(format!("where no loop runs more than {times} times")), given)
            }
            Self::Open(reason) => return Some(reason.clone()),
            Self::Unreached(_) => {
                return Some(
                    "the codes differ from a state or an input that nobody has reached".into(),
                );
            }
            Self::Differs(_) => return None,
        };
        let given = (!given.is_empty())
            .then(|| format!("given {}, which neither code can change", given.join(" and ")));
        bound.into_iter().chain(given).reduce(|bound, given| format!("{bound}, and {given}"))
    }

    pub(crate) fn is_proved(&self) -> bool {
        matches!(self, Self::Proved(_))
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Unreached(failure) | Self::Differs(failure) => Some(failure),
            _ => None,
        }
    }
}

impl CheckResult for Proof {
    fn failed(&self) -> bool {
        self.failure().is_some()
    }
}

impl<'a> FromIterator<&'a Proof> for ProofCounts {
    fn from_iter<T: IntoIterator<Item = &'a Proof>>(proofs: T) -> Self {
        let mut counts = Self::default();
        for proof in proofs {
            *match proof {
                Proof::Proved(_) => &mut counts.proved,
                Proof::Bounded(..) => &mut counts.bounded,
                Proof::Open(_) | Proof::Unreached(_) => &mut counts.open,
                Proof::Differs(_) => &mut counts.differs,
            } += 1;
        }
        counts
    }
}
