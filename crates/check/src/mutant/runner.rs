//! Trying the checks on a mutant: only the inputs that reach its change, the cheapest and likeliest
//! first, and then a search around them. Unknown state and changed gas alone catch nothing.

use std::sync::Arc;

use alloy_primitives::map::B256Map;
use itertools::Itertools;
use shadowtest_evm::{Error, Result};
use shadowtest_recording::{Backfill, Stored};

use super::baseline::Baseline;
use super::{CaughtBy, Change, Mutant, MutantOutcome};
use crate::coverage::Reach;
use crate::fuzz::{BlockFuzzer, Cause, Fuzzer, PreparedSequence};
use crate::judge::{Fault, Judged};
use crate::port::Port;
use crate::shadow::{Shadow, shadow};

/// A real transaction costs as much as a hundred generated calls, so only a few run before fuzzing.
const FIRST_TRANSACTIONS: usize = 3;
const MORE_TRANSACTIONS: usize = 24;
const MUTATED_TRANSACTIONS: usize = 4;

/// The calls spent searching around a bytecode mutant, and (below) anywhere for a source mutant.
const NEAR_CALLS: u64 = 4_000;
const WIDE_CALLS: u64 = 60_000;

/// What the mutants of one port share.
pub(crate) struct MutantRunner {
    transactions: Vec<(Arc<Stored>, usize, Reach)>,
    sequences: Vec<(PreparedSequence, Reach)>,
}

impl MutantRunner {
    pub(crate) fn new<'a>(
        baseline: Baseline,
        transactions: impl Iterator<Item = (&'a Arc<Stored>, usize)>,
    ) -> Self {
        let by_hash: B256Map<_> =
            transactions.map(|(stored, at)| (stored.listed()[at].hash, (stored, at))).collect();
        let found =
            |(hash, reach)| by_hash.get(&hash).map(|&(stored, at)| (stored.clone(), at, reach));
        Self {
            transactions: baseline.transactions.into_iter().filter_map(found).collect(),
            sequences: baseline
                .sequences
                .into_iter()
                .map(|(sequence, reach)| (PreparedSequence::new(sequence), reach))
                .collect(),
        }
    }

    /// Whether the unchanged port has passed any generated calls.
    pub(crate) fn has_sequences(&self) -> bool {
        !self.sequences.is_empty()
    }

    pub(crate) fn try_mutant(
        &self,
        mutant: &Mutant,
        port: &Port,
        fuzzer: Option<&Fuzzer>,
        mutator: &BlockFuzzer,
        backfill: &Backfill,
    ) -> Result<MutantOutcome> {
        let changed = mutant.apply(port);
        match self.checks(mutant, &changed, fuzzer, mutator, backfill) {
            // The mutant's constructor or migration fails, which the first check to run would see.
            Err(Error::Port(_)) if self.transactions.is_empty() => {
                Ok(MutantOutcome::Caught(CaughtBy::Fuzzing))
            }
            Err(Error::Port(_)) => Ok(MutantOutcome::Caught(CaughtBy::RealTraffic)),
            outcome => outcome,
        }
    }

    fn checks(
        &self,
        mutant: &Mutant,
        changed: &Port,
        fuzzer: Option<&Fuzzer>,
        mutator: &BlockFuzzer,
        backfill: &Backfill,
    ) -> Result<MutantOutcome> {
        // Only a bytecode mutant's place is exact. An optimiser moves code about, so for a source
        // mutant the source map only says which inputs to try first.
        let exact = matches!(mutant.change, Change::Patch(_));
        let reaches = |reach: &Reach| mutant.offsets.iter().any(|pc| reach.has(*pc));
        let (near, far): (Vec<_>, Vec<_>) =
            self.transactions.iter().partition(|(.., reach)| reaches(reach));
        let (near_samples, far_samples): (Vec<_>, Vec<_>) =
            self.sequences.iter().partition(|(_, reach)| reaches(reach));
        let reached = !near.is_empty() || !near_samples.is_empty() || mutant.offsets.is_empty();
        let transactions = near.into_iter().chain(far.into_iter().filter(|_| !exact)).collect_vec();
        let sequences = near_samples
            .into_iter()
            .chain(far_samples.into_iter().filter(|_| !exact))
            .map(|(sequence, _)| sequence)
            .collect_vec();

        let shadows = |skip: usize, take: usize| -> Result<bool> {
            for (stored, position, _) in transactions.iter().skip(skip).take(take) {
                let mut case = stored.case(*position)?;
                backfill.recall(&mut case)?;
                if matches!(shadow(&case, changed)?, Shadow::Judged(judged) if is_behaviour(&judged))
                {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        if shadows(0, FIRST_TRANSACTIONS)? {
            return Ok(MutantOutcome::Caught(CaughtBy::RealTraffic));
        }
        let calls = if exact { NEAR_CALLS } else { WIDE_CALLS };
        match fuzzer
            .map(|fuzzer| fuzzer.try_mutant(changed, &sequences, calls, exact))
            .transpose()?
            .flatten()
        {
            Some(Cause::Invariant(_)) => return Ok(MutantOutcome::Caught(CaughtBy::Invariant)),
            // Running out of gas counts here, since a generated call is tried with more gas too.
            Some(Cause::Differs(judged))
                if !matches!(judged.verdict, Err(Fault::DependsOnGas(_))) =>
            {
                return Ok(MutantOutcome::Caught(CaughtBy::Fuzzing));
            }
            _ => {}
        }
        if shadows(FIRST_TRANSACTIONS, MORE_TRANSACTIONS)? {
            return Ok(MutantOutcome::Caught(CaughtBy::RealTraffic));
        }
        for (stored, position, _) in transactions.iter().take(MUTATED_TRANSACTIONS) {
            let failure = mutator
                .offline(changed, stored, *position)?
                .failure
                .filter(|failure| failure.guessed.is_empty() && failure.invented.is_empty());
            if failure.is_some_and(
                |failure| matches!(&failure.cause, Cause::Differs(judged) if is_behaviour(judged)),
            ) {
                return Ok(MutantOutcome::Caught(CaughtBy::MutatedTransaction));
            }
        }
        Ok(if reached { MutantOutcome::Missed } else { MutantOutcome::Unreached })
    }
}

/// Whether a verdict rests on what the code does, and not on its gas or on unknown state.
fn is_behaviour(judged: &Judged) -> bool {
    let starves =
        |at: &usize| judged.decisive().actual.frames[*at].end == crate::trace::End::OutOfGas;
    match &judged.verdict {
        Err(Fault::Differs(found)) => found.unknown.is_empty() && !found.calls.iter().any(starves),
        Err(Fault::CallGas(..)) => true,
        _ => false,
    }
}
