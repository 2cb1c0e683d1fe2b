//! A port's totals over many transactions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shadowtest_evm::Sides;
use shadowtest_recording::Case;

use super::gas::GasProfile;
use crate::coverage::{Coverage, merge_sides};
use crate::judge::{Fault, Judged, Pass};
use crate::trace::Reader;

/// A port's totals, which do not depend on the order in which transactions are added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// Transactions that load the replaced code.
    pub transactions: usize,
    /// Those of them in which the port ran.
    pub ran: usize,
    /// Those that passed with nothing changed but gas and accepted differences.
    pub identical: usize,
    /// Those that passed by experiment.
    pub settled: usize,
    /// Settled transactions in which a call newly fails, which a `reader` entry accepts.
    pub settled_with_failures: usize,
    /// Those that the deployed code lacked the gas for.
    pub rescued: usize,
    /// Those that failed through the port's fault.
    pub different: usize,
    /// The number of transactions that each reader changed.
    pub readers: BTreeMap<Reader, usize>,
    /// The number of transactions that needed each accepted difference, by its position.
    pub accepted: BTreeMap<usize, usize>,
    /// What each code cost.
    pub gas: GasProfile,
    /// What ran of each code.
    pub coverage: Sides<Coverage>,
}

impl Summary {
    /// The summary of one transaction on which there is no verdict.
    pub(crate) fn of_unchecked() -> Self {
        Self { transactions: 1, ..Self::default() }
    }

    /// The summary of one judged transaction.
    pub(super) fn of(case: &Case, judged: &Judged, mut coverage: Sides<Coverage>) -> Self {
        if judged.verdict.is_ok() {
            coverage.expected.exercised.succeeded.extend(judged.runs.expected.successes());
            coverage.actual.exercised.succeeded.extend(judged.runs.actual.successes());
            coverage.actual.exercised.add_migrations(&judged.migrations);
        }
        let ran = judged.runs.actual.frames.iter().any(|frame| frame.replaced);
        let accepted = judged.accepted.iter().map(|at| (*at, 1)).collect();
        let mut one = Self { ran: ran.into(), accepted, coverage, ..Self::of_unchecked() };
        match &judged.verdict {
            Ok(Pass::Identical) => one.identical = 1,
            Ok(Pass::Settled(readers)) => {
                one.settled = 1;
                one.settled_with_failures =
                    judged.runs.actual.newly_failing(&judged.runs.expected).next().is_some().into();
                one.readers = readers.iter().map(|reader| (*reader, 1)).collect();
            }
            Ok(Pass::Rescued) => one.rescued = 1,
            Err(Fault::Unknown(_)) => {}
            Err(_) => one.different = 1,
        }
        if ran && judged.verdict == Ok(Pass::Identical) {
            one.gas.add(&judged.runs);
        }
        one.gas.add_headroom(case, &judged.runs);
        one
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.transactions += other.transactions;
        self.ran += other.ran;
        self.identical += other.identical;
        self.settled += other.settled;
        self.settled_with_failures += other.settled_with_failures;
        self.rescued += other.rescued;
        self.different += other.different;
        other
            .readers
            .iter()
            .for_each(|(reader, count)| *self.readers.entry(*reader).or_default() += count);
        other
            .accepted
            .iter()
            .for_each(|(at, count)| *self.accepted.entry(*at).or_default() += count);
        self.gas.merge(&other.gas);
        merge_sides(&mut self.coverage, &other.coverage);
    }

    /// Transactions on which there is no verdict, for lack of state or of a sound recording.
    pub fn unchecked(&self) -> usize {
        self.transactions - self.identical - self.settled - self.rescued - self.different
    }
}
