//! A port's totals over many transactions.

use std::collections::BTreeMap;

use super::gas::GasProfile;
use super::{End, Judged, Pass, Reader};
use crate::coverage::Coverage;
use crate::outcome::Sides;
use crate::recording::Case;

/// A port's totals, which do not depend on the order in which transactions are added.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// Transactions that load the replaced code.
    pub transactions: usize,
    /// Those of them in which the port ran.
    pub ran: usize,
    /// Those that passed with nothing changed but gas and accepted differences.
    pub identical: usize,
    /// Those that passed by experiment.
    pub settled: usize,
    /// Those of the settled in which a call that used to succeed fails.
    pub upset: usize,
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
    pub(super) fn add(&mut self, case: &Case, judged: &Judged, coverage: &Sides<Coverage>) {
        let ran = judged.runs.actual.frames.iter().any(|frame| frame.replaced);
        self.ran += usize::from(ran);
        match &judged.verdict {
            Ok(Pass::Identical) => self.identical += 1,
            Ok(Pass::Settled(readers)) => {
                self.settled += 1;
                let mut pairs = judged.runs.actual.pairs(&judged.runs.expected);
                self.upset += usize::from(
                    pairs.any(|(_, frame, twin)| twin.end == End::Ok && frame.end != End::Ok),
                );
                readers.iter().for_each(|reader| *self.readers.entry(*reader).or_default() += 1);
            }
            Ok(Pass::Rescued) => self.rescued += 1,
            Err(_) => self.different += 1,
        }
        judged.accepted.iter().for_each(|at| *self.accepted.entry(*at).or_default() += 1);
        if ran && judged.verdict == Ok(Pass::Identical) {
            self.gas.add(&judged.runs);
        }
        self.gas.add_headroom(case, &judged.runs);
        self.coverage.expected.merge(&coverage.expected);
        self.coverage.actual.merge(&coverage.actual);
    }

    /// Transactions on which there is no verdict, for lack of state or of a sound recording.
    pub fn unchecked(&self) -> usize {
        self.transactions - self.identical - self.settled - self.rescued - self.different
    }
}
