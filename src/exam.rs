//! All the checks of one port. Each is done once, whoever asks first and from whichever thread:
//! its own trial, the summary, a mutant that needs the unchanged port to pass, or a certificate.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use alloy_primitives::keccak256;
use itertools::Itertools;
use rayon::prelude::*;

use crate::backfill::Backfill;
use crate::error::{Error, Result};
use crate::fuzz::{BlockFuzzer, Extension, Fuzzed, Fuzzer, Totals, Witness};
use crate::mutant::{Baseline, Fate, Hunter, Mutant, Reach, Score};
use crate::port::{Port, PortSpec};
use crate::recording::{Library, Stored};
use crate::report;
use crate::shadow::{Pass, Shadow, Summary, Survey};

/// A pass, or a report of the failure.
pub type Verdict = Result<(), String>;

/// One check of a port, by its position among those of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// A real transaction with the port in place.
    Shadow(usize),
    /// Generated sessions.
    Seed(usize),
    /// Mutations of a real transaction.
    Mutation(usize),
    /// That the others notice one planted change.
    Mutant(usize),
}

/// The checks of one port, and what has come of them so far.
#[expect(missing_debug_implementations, reason = "it is mostly caches")]
pub struct Exam {
    /// The port.
    pub spec: PortSpec,
    /// The recordings.
    pub library: Arc<Library>,
    backfill: Arc<Backfill>,
    extension: Extension,

    loaded: OnceLock<Result<(Survey, BlockFuzzer)>>,
    load_reported: AtomicBool,
    fuzzer: OnceLock<Result<Fuzzer>>,
    mutants: OnceLock<Result<Vec<Hunted>>>,
    hunter: OnceLock<Result<Hunter>>,

    transactions: Vec<Transaction>,
    seeds: Vec<OnceLock<(Verdict, Vec<Witness>)>>,
    /// Of the seeds, and of the mutated transactions.
    fuzzed: [Mutex<Totals>; 2],
    refuted: AtomicBool,
}

type Hunted = (Mutant, OnceLock<Result<Fate>>);

struct Transaction {
    stored: Arc<Stored>,
    position: usize,
    /// Whether an earlier recording has the same transaction.
    repeat: bool,
    shadowed: OnceLock<Shadowed>,
    mutated: OnceLock<Verdict>,
}

struct Shadowed {
    verdict: Verdict,
    identical: bool,
    gas: u64,
    /// Only where there are mutants.
    reach: Reach,
}

impl Exam {
    /// Nothing is built or run yet.
    pub fn new(
        spec: PortSpec,
        library: Arc<Library>,
        backfill: Arc<Backfill>,
        extension: Extension,
    ) -> Self {
        let mut seen = HashSet::new();
        let transactions =
            spec.target.transactions(&library).map(|(stored, position)| Transaction {
                stored: stored.clone(),
                position,
                repeat: !seen.insert(stored.listed()[position].hash),
                shadowed: OnceLock::new(),
                mutated: OnceLock::new(),
            });
        Self {
            transactions: transactions.collect(),
            seeds: (0..spec.fuzz.seeds()).map(|_| OnceLock::new()).collect(),
            spec,
            library,
            backfill,
            extension,
            loaded: OnceLock::new(),
            load_reported: AtomicBool::new(false),
            fuzzer: OnceLock::new(),
            mutants: OnceLock::new(),
            hunter: OnceLock::new(),
            fuzzed: Default::default(),
            refuted: AtomicBool::new(false),
        }
    }

    /// The checks of the unchanged port. Listing them builds nothing.
    pub fn checks(&self) -> impl Iterator<Item = Check> {
        let mutable = (0..self.transactions.len())
            .filter(|&at| self.spec.fuzz.mutations() > 0 && !self.transactions[at].repeat);
        self.shadows()
            .chain((0..self.seeds.len()).map(Check::Seed))
            .chain(mutable.map(Check::Mutation))
    }

    /// Those of them that are shadows.
    pub fn shadows(&self) -> impl Iterator<Item = Check> + use<> {
        (0..self.transactions.len()).map(Check::Shadow)
    }

    /// The checks that are mutants. Listing them builds the port, and source mutants too.
    pub fn mutant_checks(&self) -> Result<impl Iterator<Item = Check> + use<>> {
        Ok((0..self.mutants()?.len()).map(Check::Mutant))
    }

    /// The name of its trial.
    pub fn name(&self, check: Check) -> String {
        let transaction =
            |at: usize| self.transactions[at].stored.name(self.transactions[at].position);
        let (kind, case) = match check {
            Check::Shadow(at) => ("shadow", transaction(at)),
            Check::Seed(at) => ("fuzz", format!("seed_{at}")),
            Check::Mutation(at) => ("fuzz_block", transaction(at)),
            Check::Mutant(at) => {
                ("mutant", self.mutants().map(|all| all[at].0.name.clone()).unwrap_or_default())
            }
        };
        format!("{kind}::{}::{case}", self.spec.name)
    }

    /// Runs a check, unless it has run.
    pub fn run(&self, check: Check) -> Verdict {
        let (survey, mutator) = self.loaded().map_err(|error| self.once_in_full(&error))?;
        match check {
            Check::Shadow(at) => self.shadowed(survey, at).verdict.clone(),
            Check::Seed(at) => {
                let fuzzer = self.fuzzer().map_err(|error| error.to_string())?;
                self.seeds[at]
                    .get_or_init(|| {
                        self.count(fuzzer.seed(at as u64, self.spec.mutants.count > 0), 0)
                    })
                    .0
                    .clone()
            }
            Check::Mutation(at) => {
                let Transaction { stored, position, mutated, .. } = &self.transactions[at];
                mutated
                    .get_or_init(|| self.count(mutator.transaction(stored, *position), 1).0)
                    .clone()
            }
            Check::Mutant(at) => {
                let (mutant, fate) = self.fate(at).map_err(|error| error.to_string())?;
                report::survivor(mutant, fate, &self.spec.name).map_or(Ok(()), Err)
            }
        }
    }

    /// Runs checks on all threads, and returns those that fail.
    pub fn failing(
        &self,
        checks: impl Iterator<Item = Check>,
        done: impl Fn() + Sync,
    ) -> Vec<Check> {
        let checks = checks.collect_vec();
        // What mutants share is made on all threads, which a thread of the pool could not wait for.
        if checks.iter().any(|check| matches!(check, Check::Mutant(_))) {
            let _ = self.hunter();
        }
        checks
            .into_par_iter()
            .with_max_len(1)
            .filter(|check| {
                let fails = self.run(*check).is_err();
                done();
                fails
            })
            .collect()
    }

    /// The port, built.
    pub fn port(&self) -> Result<&Port> {
        Ok(&self.loaded()?.0.port)
    }

    /// The totals of the shadows that have run.
    pub fn summary(&self) -> Result<MutexGuard<'_, Summary>> {
        Ok(self.loaded()?.0.summary())
    }

    /// The totals of the seeds, and of the mutated transactions, that have run.
    pub fn fuzzed(&self) -> [Totals; 2] {
        self.fuzzed
            .each_ref()
            .map(|totals| totals.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }

    /// Whether a check has found a difference, rather than failed to run.
    pub fn differs(&self) -> Result<bool> {
        Ok(self.refuted.load(Ordering::Relaxed) || self.summary()?.different > 0)
    }

    /// Fails if a mutant cannot be tried. One that survives is no error.
    pub fn try_all_mutants(&self) -> Result<()> {
        (0..self.mutants()?.len()).try_for_each(|at| self.fate(at).map(drop))
    }

    /// The mutants that have been tried.
    pub fn fates(&self) -> impl Iterator<Item = (&Mutant, &Fate)> {
        let mutants = self.mutants.get().into_iter().flatten().flatten();
        mutants.filter_map(|(mutant, fate)| Some((mutant, fate.get()?.as_ref().ok()?)))
    }

    /// The same, counted.
    pub fn score(&self) -> Score {
        self.fates().fold(Score::default(), |mut score, (_, fate)| {
            score.add(fate);
            score
        })
    }

    /// The names of the invariants that fuzzing checks.
    pub fn invariants(&self) -> impl Iterator<Item = &str> {
        self.extension.invariants()
    }

    /// The transactions that have been shadowed and were not identical.
    pub fn notable(&self) -> impl Iterator<Item = (Check, &Stored, usize)> {
        let notable =
            |tx: &Transaction| tx.shadowed.get().is_some_and(|shadowed| !shadowed.identical);
        let found = self.transactions.iter().enumerate().filter(move |(_, tx)| notable(tx));
        found.map(|(at, tx)| (Check::Shadow(at), &*tx.stored, tx.position))
    }

    /// For shadowing a transaction again.
    #[cfg(feature = "certificate")]
    pub(crate) fn survey(&self) -> Result<&Survey> {
        Ok(&self.loaded()?.0)
    }

    fn shadowed(&self, survey: &Survey, at: usize) -> &Shadowed {
        let Transaction { stored, position, repeat, shadowed, .. } = &self.transactions[at];
        shadowed.get_or_init(|| match survey.covered(stored, *position, !repeat) {
            Ok((case, shadow, coverage)) => Shadowed {
                verdict: report::failure(&case, &shadow, &survey.port).map_or(Ok(()), Err),
                identical: matches!(&shadow, Shadow::Judged(judged) if judged.verdict == Ok(Pass::Identical)),
                gas: case.recorded.outcome.gas_used,
                reach: if self.spec.mutants.count > 0 { Reach::of(&coverage) } else { Reach::default() },
            },
            Err(error) => Shadowed { verdict: Err(error.to_string()), identical: false, gas: 0, reach: Reach::default() },
        })
    }

    fn count(&self, fuzzed: Result<Fuzzed>, kind: usize) -> (Verdict, Vec<Witness>) {
        match fuzzed.and_then(|fuzzed| Ok((fuzzed, self.port()?))) {
            Ok((Fuzzed { totals, failure, witnesses }, port)) => {
                self.fuzzed[kind].lock().unwrap_or_else(PoisonError::into_inner).merge(&totals);
                self.refuted.fetch_or(failure.is_some(), Ordering::Relaxed);
                (
                    failure.map_or(Ok(()), |failure| Err(report::counterexample(&failure, port))),
                    witnesses,
                )
            }
            Err(error) => (Err(error.to_string()), Vec::new()),
        }
    }

    fn fate(&self, at: usize) -> Result<(&Mutant, &Fate)> {
        let ((mutant, fate), hunter, (survey, mutator)) =
            (&self.mutants()?[at], self.hunter()?, self.loaded()?);
        let fate = fate.get_or_init(|| {
            let fuzzer = (!self.seeds.is_empty()).then(|| self.fuzzer()).transpose()?;
            let fate = hunter.hunt(mutant, &survey.port, fuzzer, mutator, &self.backfill)?;
            let reason = self
                .spec
                .mutants
                .equivalent
                .get(&mutant.name)
                .filter(|_| !matches!(fate, Fate::Caught(_)));
            Ok(reason.map_or(fate, |reason| Fate::Equivalent(reason.clone())))
        });
        Ok((mutant, fate.as_ref().map_err(Clone::clone)?))
    }

    fn hunter(&self) -> Result<&Hunter> {
        let new = || {
            let baseline = Baseline::cached(self.fingerprint()?, || self.baseline())?;
            Ok(Hunter::new(baseline, self.transactions.iter().map(|tx| (&tx.stored, tx.position))))
        };
        self.hunter.get_or_init(new).as_ref().map_err(Clone::clone)
    }

    fn baseline(&self) -> Result<Baseline> {
        if let Some(check) = self.failing(self.checks(), || {}).first() {
            return Err(Error::Config(format!(
                "the unchanged port must pass first, and fails {}",
                self.name(*check)
            )));
        }
        let shadowed = self
            .transactions
            .iter()
            .filter(|tx| !tx.repeat)
            .filter_map(|tx| Some((tx, tx.shadowed.get()?)));
        let cheapest = shadowed.sorted_by_key(|(_, shadowed)| shadowed.gas);
        let witnesses =
            self.seeds.iter().filter_map(OnceLock::get).flat_map(|(_, witnesses)| witnesses);
        let likeliest = witnesses.sorted_by_key(|witness| (witness.rank, witness.session.len()));
        Ok(Baseline {
            transactions: cheapest
                .map(|(tx, shadowed)| {
                    (tx.stored.listed()[tx.position].hash, shadowed.reach.clone())
                })
                .collect(),
            sessions: likeliest
                .map(|witness| (witness.session.clone(), witness.reach.clone()))
                .collect(),
        })
    }

    /// Of all that the checks of the unchanged port depend on. Invariants are in the program.
    fn fingerprint(&self) -> Result<alloy_primitives::B256> {
        let program = std::env::current_exe()
            .and_then(std::fs::metadata)
            .ok()
            .map(|file| (file.len(), file.modified().ok()));
        let recordings =
            self.transactions.iter().map(|tx| tx.stored.fingerprint()).dedup().collect_vec();
        let worlds =
            (!self.seeds.is_empty()).then(|| self.fuzzer().map(Fuzzer::fingerprint)).transpose()?;
        let (spec, artifact) =
            (PortSpec { mutants: Default::default(), ..self.spec.clone() }, &self.port()?.artifact);
        let code = (artifact.runtime.hash_slow(), artifact.creation.as_ref().map(keccak256));
        Ok(keccak256(format!("{:?}", (program, recordings, worlds, spec, code))))
    }

    fn mutants(&self) -> Result<&[Hunted]> {
        let generate = || match self.spec.mutants.count {
            0 => Ok(Vec::new()),
            _ => Ok(Mutant::generate(&self.spec, self.port()?)?
                .into_iter()
                .map(|mutant| (mutant, OnceLock::new()))
                .collect()),
        };
        self.mutants.get_or_init(generate).as_deref().map_err(Clone::clone)
    }

    fn fuzzer(&self) -> Result<&Fuzzer> {
        let port = self.loaded()?.0.port.clone();
        let new =
            || Fuzzer::new(&self.spec, port, &self.library, &self.backfill, self.extension.clone());
        self.fuzzer.get_or_init(new).as_ref().map_err(Clone::clone)
    }

    fn loaded(&self) -> Result<&(Survey, BlockFuzzer)> {
        let load = || {
            let port = Arc::new(self.spec.load()?);
            let mutator =
                BlockFuzzer::new(port.clone(), self.backfill.clone(), self.spec.fuzz.mutations());
            Ok((Survey::new(port, self.backfill.clone()), mutator))
        };
        self.loaded.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    /// A compiler's report is long, and every check fails on it.
    pub fn once_in_full(&self, error: &Error) -> String {
        let report = error.to_string();
        match self.load_reported.swap(true, Ordering::Relaxed) {
            true => report.lines().next().unwrap_or_default().trim_end_matches(':').into(),
            false => report,
        }
    }
}
