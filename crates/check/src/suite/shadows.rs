//! The shadows of one port, and their totals.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use alloy_primitives::Selector;
use serde::{Deserialize, Serialize};
use shadowtest_evm::{Result, Sides, lock};
use shadowtest_recording::{RecordingSet, Stored, Target};

use super::{Check, Suite, inputs};
use crate::coverage::Reach;
use crate::judge::Pass;
use crate::port::{CallState, Moment};
use crate::report;
use crate::results::CheckResult;
use crate::shadow::{OpcodeGas, Shadow, ShadowRunner, Summary};
use crate::verdict::Failure;

/// The recorded transactions that load the replaced code, and what has come of shadowing them.
#[expect(missing_debug_implementations, reason = "it is mostly caches")]
pub struct Shadows {
    pub(super) transactions: Vec<Candidate>,
    summary: Mutex<Summary>,
}

/// A recorded transaction that loads the replaced code.
pub(super) struct Candidate {
    pub(super) stored: Arc<Stored>,
    pub(super) position: usize,
    /// Whether an earlier recording has the same transaction.
    pub(super) is_repeat: bool,
    pub(super) shadowed: OnceLock<Shadowed>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Shadowed {
    pub(super) verdict: Result<(), Failure>,
    identical: bool,
    pub(super) gas: u64,
    /// What it ran of the port, which is kept only if there are mutants.
    pub(super) reach: Reach,
    /// This transaction's summary, which is moved out when it is added to the total.
    summary: Option<Box<Summary>>,
}

impl Shadows {
    pub(super) fn new(target: Target, recordings: &RecordingSet) -> Self {
        let mut seen = HashSet::new();
        let transactions = target.transactions(recordings).map(|(stored, position)| Candidate {
            stored: stored.clone(),
            position,
            is_repeat: !seen.insert(stored.listed()[position].hash),
            shadowed: OnceLock::new(),
        });
        Self { transactions: transactions.collect(), summary: Mutex::default() }
    }

    /// One check for each transaction.
    pub fn checks(&self) -> impl Iterator<Item = Check> + use<> {
        (0..self.transactions.len()).map(Check::Shadow)
    }

    /// The totals of the transactions that have been shadowed.
    pub fn summary(&self) -> MutexGuard<'_, Summary> {
        lock(&self.summary)
    }

    /// The transactions that have been shadowed and were not identical.
    pub fn notable(&self) -> impl Iterator<Item = (Check, &Stored, usize)> {
        let is_notable = |tx: &Candidate| tx.shadowed.get().is_some_and(|it| !it.identical);
        let found = self.transactions.iter().enumerate().filter(move |(_, tx)| is_notable(tx));
        found.map(|(at, tx)| (Check::Shadow(at), &*tx.stored, tx.position))
    }

    /// The gas of one function by instruction, in the transactions that the port leaves identical.
    pub fn opcode_gas(
        &self,
        runner: &ShadowRunner,
        selector: Option<Selector>,
    ) -> Sides<OpcodeGas> {
        let distinct = self.transactions.iter().filter(|tx| !tx.is_repeat);
        runner.opcode_gas(distinct.map(|tx| (&*tx.stored, tx.position)).collect(), selector)
    }

    pub(super) fn run(&self, suite: &Suite, at: usize) -> Result<(), Failure> {
        let tx = &self.transactions[at];
        let shadowed = tx.shadowed.get_or_init(|| {
            let shadowed = inputs::result(suite, Check::Shadow(at), || tx.shadow(suite));
            let mut shadowed = shadowed.unwrap_or_else(|error| {
                let (identical, gas, reach, summary) = Default::default();
                Shadowed { verdict: Err(error.into()), identical, gas, reach, summary }
            });
            let summary = shadowed.summary.take().unwrap_or_else(|| Summary::of_unchecked().into());
            if !tx.is_repeat {
                self.summary().merge(&summary);
            }
            shadowed
        });
        shadowed.verdict.clone()
    }
}

impl Candidate {
    pub(super) fn name(&self) -> String {
        self.stored.name(self.position)
    }

    fn shadow(&self, suite: &Suite) -> Result<Shadowed> {
        let (case, shadow, summary) = suite.runner()?.shadow(&self.stored, self.position)?;
        let reach = (suite.spec.mutants.count() > 0).then(|| Reach::of(&summary.coverage.actual));
        let port = suite.port()?;
        let failure = report::failure(&case, &shadow, port);
        let failure = failure.map(|report| Failure { verdict: shadow.verdict(), report });
        let failure = failure.or_else(|| {
            let (Shadow::Judged(judged), [_, ..]) = (&shadow, &port.assumptions[..]) else {
                return None;
            };
            let (mut world, trace) = (Cow::Borrowed(&case.recorded.pre), &judged.runs.actual);
            judged.migrated.iter().for_each(|&(key, value)| world.to_mut().set(key, value));
            let state = CallState {
                world: &world,
                env: &case.env,
                outcome: &trace.run.outcome,
                preimages: &trace.preimages,
                is_made_up: &|_| false,
                is_complete: false,
                is_supposed: false,
            };
            Some(Failure::incomplete(report::broken_assumption(
                &port.broken_assumption(&state, &Moment::all(trace))?,
            )))
        });
        Ok(Shadowed {
            verdict: failure.map_or(Ok(()), Err),
            identical: matches!(&shadow, Shadow::Judged(it) if it.verdict == Ok(Pass::Identical)),
            gas: case.recorded.outcome.gas_used,
            reach: reach.unwrap_or_default(),
            summary: Some(summary.into()),
        })
    }
}

impl CheckResult for Shadowed {
    fn failed(&self) -> bool {
        self.verdict.is_err()
    }
}
