//! All the checks of one port. Each is done once, whoever asks first and from whichever thread:
//! its own trial, the summary, a mutant that needs the unchanged port to pass, or a certificate.

mod conclude;
mod fuzzing;
mod inputs;
mod mutants;
mod proofs;
mod replays;
mod shadows;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use alloy_primitives::B256;
use itertools::Itertools;
use rayon::prelude::*;
use shadowtest_evm::{Error, Result};
use shadowtest_recording::RecordingSet;

pub use self::conclude::{ProgressListener, Skip};
pub use self::fuzzing::Fuzzing;
pub use self::mutants::Mutants;
pub use self::proofs::Proofs;
pub use self::replays::Replays;
pub use self::shadows::Shadows;
use crate::fuzz::Extension;
use crate::port::Port;
use crate::proof::Proof;
use crate::shadow::ShadowRunner;
use crate::spec::PortSpec;
use crate::verdict::Failure;

/// One check of a port, by its position among those of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// A real transaction with the port in place.
    Shadow(usize),
    /// Generated sequences.
    Seed(usize),
    /// Mutations of a real transaction.
    Mutation(usize),
    /// The proof of a function.
    Proof(usize),
    /// A planted change, which the other checks must notice.
    Mutant(usize),
    /// A mark of equivalence that names no mutant. It always fails.
    StaleMark(usize),
}

/// Names and schedules the checks of one port. Each kind of check keeps its own results.
#[expect(missing_debug_implementations, reason = "it is mostly caches")]
pub struct Suite {
    /// The port.
    pub spec: PortSpec,
    /// Real transactions with the port in place.
    pub shadows: Shadows,
    /// Generated calls, and mutated real ones.
    pub fuzzing: Fuzzing,
    /// Proofs, function by function.
    pub proofs: Proofs,
    /// Planted changes.
    pub mutants: Mutants,
    replays: Arc<Replays>,
    port: OnceLock<Result<Arc<Port>>>,
    load_reported: AtomicBool,
    seed_inputs: OnceLock<Result<B256>>,
}

impl Suite {
    /// Nothing is built or run yet.
    pub fn new(spec: PortSpec, replays: Arc<Replays>, extension: Extension) -> Self {
        let shadows = Shadows::new(spec.target, &replays.recordings);
        let fuzzing = Fuzzing::new(spec.fuzz.seeds(), shadows.transactions.len(), extension);
        let (proofs, mutants, port, load_reported, seed_inputs) = Default::default();
        Self { spec, shadows, fuzzing, proofs, mutants, replays, port, load_reported, seed_inputs }
    }

    /// The recordings.
    pub fn recordings(&self) -> &RecordingSet {
        &self.replays.recordings
    }

    /// The checks that run the unchanged port. Listing them builds nothing.
    pub fn checks(&self) -> impl Iterator<Item = Check> {
        let transactions = self.shadows.transactions.iter();
        let mutable = transactions.positions(|tx| self.spec.fuzz.mutations() > 0 && !tx.is_repeat);
        let seeds = (0..self.spec.fuzz.seeds() as usize).map(Check::Seed);
        self.shadows.checks().chain(seeds).chain(mutable.map(Check::Mutation))
    }

    /// The checks that are proofs. Listing them builds the port, and finds the deployed code.
    pub fn proof_checks(&self) -> impl Iterator<Item = Check> + use<> {
        (0..self.proofs.entries(self).len()).map(Check::Proof)
    }

    /// Why `check`, which has passed, has shown nothing, if so.
    pub fn ignored(&self, check: Check) -> Option<String> {
        let Check::Proof(at) = check else { return None };
        match self.proofs.proof(self, at) {
            Ok(Proof::Open(reason)) => Some(reason.clone()),
            _ => None,
        }
    }

    /// The checks that are mutants. Listing them builds the port, and source mutants too.
    pub fn mutant_checks(&self) -> Result<impl Iterator<Item = Check> + use<>> {
        let marks = (0..self.mutants.stale_marks(self)?.len()).map(Check::StaleMark);
        Ok((0..self.mutants.all(self)?.len()).map(Check::Mutant).chain(marks))
    }

    /// The name of its trial.
    pub fn name(&self, check: Check) -> String {
        let (transactions, mutants) = (&self.shadows.transactions, &self.mutants);
        let (kind, case) = match check {
            Check::Shadow(at) => ("shadow", Ok(transactions[at].name())),
            Check::Seed(at) => ("fuzz", Ok(format!("seed_{at}"))),
            Check::Mutation(at) => ("fuzz_block", Ok(transactions[at].name())),
            Check::Proof(at) => {
                ("prove", self.port().map(|port| self.proofs.entries(self)[at].name(&port.abi)))
            }
            Check::Mutant(at) => ("mutant", mutants.all(self).map(|all| all[at].0.name.clone())),
            Check::StaleMark(at) => (
                "mutant",
                mutants.stale_marks(self).map(|all| all[at].replace(char::is_control, " ")),
            ),
        };
        format!("{kind}::{}::{}", self.spec.name, case.unwrap_or_default())
    }

    /// Runs a check, unless it has run.
    pub fn run(&self, check: Check) -> Result<(), Failure> {
        self.port().map_err(|error| self.once_in_full(&error))?;
        match check {
            Check::Shadow(at) => self.shadows.run(self, at),
            Check::Seed(at) => self.fuzzing.run_seed(self, at),
            Check::Mutation(at) => self.fuzzing.mutate(self, at),
            Check::Proof(at) => self.proofs.run(self, at),
            Check::Mutant(at) => self.mutants.run(self, at),
            Check::StaleMark(at) => Err(self.mutants.stale_mark(self, at)?),
        }
    }

    /// Runs checks on all threads, and returns those that fail.
    pub fn failing(
        &self,
        checks: impl Iterator<Item = Check>,
        done: impl Fn() + Sync,
    ) -> Vec<(Check, Failure)> {
        let checks = checks.collect_vec();
        // The mutants' baseline is made first: it uses the pool, so no pool thread may wait for it.
        if checks.iter().any(|check| matches!(check, Check::Mutant(_)))
            && !self.replays.results.are_read()
        {
            let _ = self.mutants.runner(self);
        }
        checks
            .into_par_iter()
            .with_max_len(1)
            .filter_map(|check| {
                let failure = self.run(check).err();
                done();
                Some((check, failure?))
            })
            .collect()
    }

    /// The port, built.
    pub fn port(&self) -> Result<&Arc<Port>> {
        once(&self.port, || self.spec.load().map(Arc::new))
    }

    /// A runner for shadowing a transaction apart from the checks.
    pub fn runner(&self) -> Result<ShadowRunner> {
        Ok(ShadowRunner::new(self.port()?.clone(), self.replays.backfill.clone()))
    }

    /// The failure for a port that does not load. Every check fails on it and a compiler's report
    /// is long, so only the first caller gets more than its first line.
    pub fn once_in_full(&self, error: &Error) -> Failure {
        let report = error.to_string();
        Failure::incomplete(match self.load_reported.swap(true, Ordering::Relaxed) {
            true => report.lines().next().unwrap_or_default().trim_end_matches(':'),
            false => &report,
        })
    }
}

/// What `make` gives, which is asked only once even if it fails.
fn once<T>(cell: &OnceLock<Result<T>>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(make).as_ref().map_err(Clone::clone)
}
