//! What fuzzing has run.

use std::collections::BTreeMap;

use alloy_primitives::Selector;
use serde::{Deserialize, Serialize};
use shadowtest_evm::Sides;

use super::executor::ComparedCall;
use crate::calldata::Form;
use crate::coverage::{Coverage, merge_sides};
use crate::judge::Pass;

/// Counts of compared calls, which add up the same in any order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    /// The calls that reached the contract, by how they were formed.
    pub forms: BTreeMap<Form, u64>,
    /// The calls of the contract, by function. `None` is a call of no known function.
    pub functions: BTreeMap<Option<Selector>, Tally>,
    /// Calls in which the port ran, and did not merely have its code read.
    pub ran: u64,
    /// Calls whose difference the judge settled by running them again.
    pub settled: u64,
    /// Calls in which only the deployed code ran out of gas.
    pub rescued: u64,
    /// Calls that read state outside their recording, which was empty for both codes.
    pub guessed: u64,
    /// The calls that needed each accepted difference, by the position of its entry.
    pub accepted: BTreeMap<usize, u64>,
    /// The report of a difference that needs an answer which a known contract was not seen to give.
    pub supposed: Option<String>,
    /// What ran of each code.
    pub coverage: Sides<Coverage>,
}

/// How the calls of one function ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Calls that succeeded.
    pub successes: u64,
    /// Calls that reverted or halted.
    pub reverts: u64,
}

impl Totals {
    /// All calls that ran on both codes.
    pub fn calls(&self) -> u64 {
        self.forms.values().sum()
    }

    /// Adds the counts of `other`.
    pub(crate) fn merge(&mut self, other: &Self) {
        other.forms.iter().for_each(|(form, count)| *self.forms.entry(*form).or_default() += count);
        other
            .accepted
            .iter()
            .for_each(|(at, count)| *self.accepted.entry(*at).or_default() += count);
        for (function, theirs) in &other.functions {
            let ours = self.functions.entry(*function).or_default();
            *ours = Tally {
                successes: ours.successes + theirs.successes,
                reverts: ours.reverts + theirs.reverts,
            };
        }
        self.supposed = self.supposed.take().into_iter().chain(other.supposed.clone()).min();
        self.settled += other.settled;
        self.rescued += other.rescued;
        self.guessed += other.guessed;
        self.ran += other.ran;
        merge_sides(&mut self.coverage, &other.coverage);
    }

    /// Counts a call, if it reached the contract.
    pub(super) fn add(&mut self, compared: &ComparedCall) {
        if compared.reached {
            *self.forms.entry(compared.form).or_default() += 1;
            self.ran += u64::from(compared.ran);
            self.coverage.expected.exercised.succeeded.extend(&compared.succeeded.expected);
            self.coverage.actual.exercised.succeeded.extend(&compared.succeeded.actual);
            self.settled += u64::from(matches!(compared.pass, Pass::Settled(_)));
            self.rescued += u64::from(compared.pass == Pass::Rescued);
            compared.accepted.iter().for_each(|at| *self.accepted.entry(*at).or_default() += 1);
        }
    }
}
