//! Hashes of what each check depends on, under which its result is kept.

use alloy_primitives::{B256, keccak256};
use itertools::Itertools;
use shadowtest_evm::Result;
use shadowtest_recording::fetched_fingerprint;

use super::{Check, Suite, once};
use crate::results::CheckResult;
use crate::solver::solver;
use crate::spec::PortSpec;

/// Runs a check, or takes its result from a worker.
pub(super) fn result<T: CheckResult>(
    suite: &Suite,
    check: Check,
    run: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let inputs = || {
        let recordings = match check {
            Check::Shadow(at) | Check::Mutation(at) => {
                keccak256(format!("{:?}", suite.shadows.transactions[at].stored.fingerprint()))
            }
            Check::Seed(_) | Check::Proof(_) | Check::Mutant(_) | Check::StaleMark(_) => {
                of_seeds(suite)?
            }
        };
        let mutations = matches!(check, Check::Mutation(_) | Check::Mutant(_))
            .then(|| suite.spec.fuzz.mutations());
        let effort = (!matches!(check, Check::Shadow(_) | Check::Mutation(_)))
            .then(|| suite.spec.proofs.effort());
        Ok((suite.name(check), suite.port()?.fingerprint(), recordings, mutations, effort))
    };
    suite.replays.results.of(inputs, run)
}

/// A hash of all that the checks of the unchanged port depend on. The test program stands for the
/// invariants, which are compiled into it.
pub(super) fn of_baseline(suite: &Suite) -> Result<B256> {
    let program = std::env::current_exe().and_then(std::fs::metadata).ok();
    let program = program.map(|file| (file.len(), file.modified().ok()));
    let spec = PortSpec { mutants: Default::default(), ..suite.spec.clone() };
    let saved = spec.fuzz.saved_failures(suite.port()?)?;
    let saved = saved.iter().map(|path| std::fs::read(path).ok().map(keccak256)).collect_vec();
    let fetched =
        (fetched_fingerprint(suite.recordings())?, suite.replays.backfill.node().is_some());
    let inputs = (
        program,
        solver().is_some(),
        of_seeds(suite)?,
        spec,
        suite.port()?.fingerprint(),
        saved,
        fetched,
    );
    Ok(keccak256(format!("{inputs:?}")))
}

/// A hash of the recordings, the worlds and the effort of the seeds.
fn of_seeds(suite: &Suite) -> Result<B256> {
    let hash = once(&suite.seed_inputs, || {
        let (transactions, fuzz) = (suite.shadows.transactions.iter(), &suite.spec.fuzz);
        let recordings = transactions.map(|tx| tx.stored.fingerprint()).dedup().collect_vec();
        // A fuzzer that cannot be made fails its own trials.
        let worlds = (fuzz.seeds() > 0).then(|| suite.fuzzing.fuzzer(suite)?.fingerprint());
        let inputs =
            (recordings, worlds.and_then(Result::ok), fuzz.seeds(), fuzz.runs(), fuzz.steps());
        Ok(keccak256(format!("{inputs:?}")))
    });
    hash.copied()
}
