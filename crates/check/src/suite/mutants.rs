//! The mutants of one port, and their score.

use std::sync::OnceLock;

use itertools::Itertools;
use shadowtest_evm::{Error, Result};

use super::{Check, Suite, inputs, once};
use crate::mutant::{Baseline, Mutant, MutantOutcome, MutantRunner, MutantSpec, Score, Staleness};
use crate::report;
use crate::results::CheckResult;
use crate::spec::PortSpec;
use crate::verdict::{Failure, Verdict};

/// The mutants of a port, and what has come of them.
#[derive(Default)]
#[expect(missing_debug_implementations, reason = "it is mostly caches")]
pub struct Mutants {
    all: OnceLock<Result<Vec<Tried>>>,
    stale_marks: OnceLock<Result<Vec<String>>>,
    runner: OnceLock<Result<MutantRunner>>,
}

type Tried = (Mutant, OnceLock<Result<MutantOutcome>>);

impl Mutants {
    /// The mutants that have been tried, with their outcomes.
    pub fn outcomes(&self) -> impl Iterator<Item = (&Mutant, &MutantOutcome)> {
        let mutants = self.all.get().into_iter().flatten().flatten();
        mutants.filter_map(|(mutant, outcome)| Some((mutant, outcome.get()?.as_ref().ok()?)))
    }

    /// The mutant that `check` tries, if it is of that kind.
    pub fn of<'a>(&'a self, suite: &Suite, check: Check) -> Option<&'a Mutant> {
        let Check::Mutant(at) = check else { return None };
        Some(&self.all(suite).ok()?.get(at)?.0)
    }

    /// Counts the outcomes of the mutants that have been tried, and lists the stale marks.
    pub fn score(&self, spec: &MutantSpec) -> Score {
        let mut score = Score::default();
        let unmatched = self.stale_marks.get().into_iter().flatten().flatten();
        score.stale_marks.extend(unmatched.map(|name| (name.clone(), Staleness::NoSuchMutant)));
        for (mutant, outcome) in self.outcomes() {
            score.add(outcome);
            if matches!(outcome, MutantOutcome::Caught(_))
                && spec.equivalent.contains_key(&mutant.name)
            {
                score.stale_marks.insert(mutant.name.clone(), Staleness::Caught);
            }
        }
        score
    }

    /// Whether `check` is a mutant that cannot be tried.
    pub fn is_untried(&self, suite: &Suite, check: Check) -> bool {
        matches!(check, Check::Mutant(at) if self.outcome(suite, at).is_err())
    }

    pub(super) fn run(&self, suite: &Suite, at: usize) -> Result<(), Failure> {
        let (mutant, outcome) = self.outcome(suite, at)?;
        report::survivor(mutant, outcome, &suite.spec.name)
            .map(Failure::incomplete)
            .map_or(Ok(()), Err)
    }

    pub(super) fn stale_mark(&self, suite: &Suite, at: usize) -> Result<Failure> {
        Ok(Failure::incomplete(report::stale_mark(&self.stale_marks(suite)?[at], &suite.spec.name)))
    }

    pub(super) fn all(&self, suite: &Suite) -> Result<&Vec<Tried>> {
        once(&self.all, || {
            let PortSpec { mutants, code, .. } = &suite.spec;
            let generate = || Mutant::generate(mutants, code, suite.port()?);
            let all = (mutants.count() > 0).then(generate).transpose()?.unwrap_or_default();
            Ok(all.into_iter().map(|mutant| (mutant, OnceLock::new())).collect())
        })
    }

    pub(super) fn stale_marks(&self, suite: &Suite) -> Result<&Vec<String>> {
        once(&self.stale_marks, || match suite.spec.mutants.count() {
            0 => Ok(Vec::new()),
            _ => Mutant::stale_marks(&suite.spec.mutants, &suite.spec.code, suite.port()?),
        })
    }

    pub(super) fn runner(&self, suite: &Suite) -> Result<&MutantRunner> {
        once(&self.runner, || {
            let baseline = Baseline::cached(inputs::of_baseline(suite)?, || baseline(suite))?;
            let transactions = suite.shadows.transactions.iter();
            Ok(MutantRunner::new(baseline, transactions.map(|tx| (&tx.stored, tx.position))))
        })
    }

    fn outcome(&self, suite: &Suite, at: usize) -> Result<(&Mutant, &MutantOutcome)> {
        let ((mutant, outcome), fuzzing) = (&self.all(suite)?[at], &suite.fuzzing);
        let try_mutant = || {
            let (runner, block_fuzzer) = (self.runner(suite)?, fuzzing.block_fuzzer(suite)?);
            let fuzzer = runner.has_sequences().then(|| fuzzing.fuzzer(suite)).transpose()?;
            match runner.try_mutant(
                mutant,
                suite.port()?,
                fuzzer,
                block_fuzzer,
                &suite.replays.backfill,
            )? {
                caught @ MutantOutcome::Caught(_) => Ok(caught),
                survived => Ok(suite.proofs.try_mutant(suite, mutant)?.unwrap_or(survived)),
            }
        };
        let outcome = once(outcome, || {
            let (outcome, marks) = (
                inputs::result(suite, Check::Mutant(at), try_mutant)?,
                &suite.spec.mutants.equivalent,
            );
            let reason = marks.get(&mutant.name).filter(|_| outcome.failed());
            Ok(reason.map_or(outcome, |reason| MutantOutcome::Equivalent(reason.clone())))
        });
        Ok((mutant, outcome?))
    }
}

/// Mutants get the inputs that the unchanged port passes. A gap in its checks does not stop them.
fn baseline(suite: &Suite) -> Result<Baseline> {
    let failing = suite.failing(suite.proof_checks().chain(suite.checks()), || {});
    let transactions = suite.shadows.transactions.iter().enumerate();
    let passed = transactions.filter_map(|(at, tx)| {
        let shadowed = tx.shadowed.get().filter(|it| it.verdict.is_ok())?;
        (!tx.is_repeat && !suite.fuzzing.has_failed_on(at)).then_some((tx, shadowed))
    });
    let cheapest = passed.sorted_by_key(|(_, shadowed)| shadowed.gas);
    let transactions =
        cheapest.map(|(tx, it)| (tx.stored.listed()[tx.position].hash, it.reach.clone()));
    let likeliest = suite.fuzzing.corpus().sorted_by_key(|it| (it.rank, it.sequence.len()));
    let sequences = likeliest.map(|entry| (entry.sequence.clone(), entry.reach.clone()));
    let baseline =
        Baseline { transactions: transactions.collect(), sequences: sequences.collect() };

    let is_empty = baseline.transactions.is_empty() && baseline.sequences.is_empty();
    let differing = failing.iter().find(|(_, failure)| failure.verdict == Verdict::Differs);
    match differing.or(failing.first().filter(|_| is_empty)) {
        Some((check, _)) => Err(Error::Config(format!(
            "the unchanged port must pass first, and fails {}",
            suite.name(*check)
        ))),
        None => Ok(baseline),
    }
}

impl CheckResult for MutantOutcome {
    fn failed(&self) -> bool {
        !matches!(self, Self::Caught(_) | Self::ProvedEqual)
    }
}
