//! All the checks of one port. Each is done once, whoever asks first and from whichever thread:
//! its own trial, the summary, a mutant that needs the unchanged port to pass, or a certificate.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use alloy_primitives::{B256, Selector, keccak256};
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::backfill::{self, Backfill};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::fuzz::{BlockFuzzer, Extension, Fuzzed, Fuzzer, Totals, Witness};
use crate::mutant::{Baseline, Fate, Hunter, Mutant, Reach, Score, Staleness};
use crate::outcome::Sides;
use crate::port::{Port, PortSpec};
use crate::recording::{Library, Stored};
use crate::replays::Replays;
use crate::report;
use crate::results::{CheckResult, Results};
use crate::shadow::{OpcodeGas, Pass, Shadow, Summary, Survey};
use crate::verdict::{Failure, Verdict};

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
    /// A mark of equivalence that names no mutant. It always fails.
    StaleMark(usize),
}

/// The checks of one port, and what has come of them so far.
#[expect(missing_debug_implementations, reason = "it is mostly caches")]
pub struct Exam {
    /// The port.
    pub spec: PortSpec,
    pub(crate) replays: Arc<Replays>,
    /// Whether any recordings were asked for.
    pub(crate) expects_recordings: bool,
    backfill: Arc<Backfill>,
    results: Arc<Results>,
    extension: Extension,

    loaded: OnceLock<Result<(Survey, BlockFuzzer)>>,
    load_reported: AtomicBool,
    fuzzer: OnceLock<Result<Fuzzer>>,
    mutants: OnceLock<Result<Vec<Hunted>>>,
    stale_marks: OnceLock<Result<Vec<String>>>,
    hunter: OnceLock<Result<Hunter>>,
    all_inputs: OnceLock<Result<B256>>,

    transactions: Vec<Transaction>,
    seeds: Vec<OnceLock<SeedResult>>,
    summary: Mutex<Summary>,
    invariants: OnceLock<Vec<String>>,
    /// Of the seeds, and of the mutated transactions.
    fuzzed: [Mutex<Totals>; 2],
}

type SeedResult = (Result<(), Failure>, Vec<Witness>);
type Hunted = (Mutant, OnceLock<Result<Fate>>);

struct Transaction {
    stored: Arc<Stored>,
    position: usize,
    /// Whether an earlier recording has the same transaction.
    repeat: bool,
    shadowed: OnceLock<Shadowed>,
    mutated: OnceLock<Result<(), Failure>>,
}

#[derive(Serialize, Deserialize)]
struct Shadowed {
    verdict: Result<(), Failure>,
    identical: bool,
    gas: u64,
    /// Only where there are mutants.
    reach: Reach,
    /// Taken once it is in the total.
    summary: Option<Box<Summary>>,
}

/// What came of a seed, or of mutating a transaction.
#[derive(Serialize, Deserialize)]
struct Searched {
    verdict: Result<(), Failure>,
    totals: Totals,
    invariants: Vec<String>,
    #[serde(skip)]
    witnesses: Vec<Witness>,
}

impl Exam {
    /// Nothing is built or run yet.
    pub fn new(
        spec: PortSpec,
        replays: Arc<Replays>,
        config: &Config,
        extension: Extension,
    ) -> Self {
        let mut seen = HashSet::new();
        let transactions =
            spec.target.transactions(&replays.library).map(|(stored, position)| Transaction {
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
            replays,
            expects_recordings: !config.fixtures.is_empty(),
            backfill: config.backfill.clone(),
            results: config.results.clone(),
            extension,
            loaded: OnceLock::new(),
            load_reported: AtomicBool::new(false),
            fuzzer: OnceLock::new(),
            mutants: OnceLock::new(),
            stale_marks: OnceLock::new(),
            hunter: OnceLock::new(),
            all_inputs: OnceLock::new(),
            summary: Mutex::default(),
            fuzzed: Default::default(),
            invariants: OnceLock::new(),
        }
    }

    /// The recordings.
    pub fn library(&self) -> &Library {
        &self.replays.library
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
        let marks = (0..self.stale_marks()?.len()).map(Check::StaleMark);
        Ok((0..self.mutants()?.len()).map(Check::Mutant).chain(marks))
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
            Check::StaleMark(at) => {
                let name = self.stale_marks().map(|all| all[at].replace(char::is_control, " "));
                ("mutant", name.unwrap_or_default())
            }
        };
        format!("{kind}::{}::{case}", self.spec.name)
    }

    /// Runs a check, unless it has run.
    pub fn run(&self, check: Check) -> Result<(), Failure> {
        let (survey, mutator) = self.loaded().map_err(|error| self.once_in_full(&error))?;
        match check {
            Check::Shadow(at) => self.shadowed(survey, at).verdict.clone(),
            Check::Seed(at) => {
                let fuzzer = self.fuzzer()?;
                let search = || fuzzer.seed(at as u64, self.spec.mutants.count() > 0);
                self.seeds[at].get_or_init(|| self.searched(check, search)).0.clone()
            }
            Check::Mutation(at) => {
                let Transaction { stored, position, mutated, .. } = &self.transactions[at];
                let search = || mutator.transaction(stored, *position);
                mutated.get_or_init(|| self.searched(check, search).0).clone()
            }
            Check::Mutant(at) => {
                let (mutant, fate) = self.fate(at)?;
                let survives = report::survivor(mutant, fate, &self.spec.name);
                survives.map(Failure::incomplete).map_or(Ok(()), Err)
            }
            Check::StaleMark(at) => Err(Failure::incomplete(report::stale_mark(
                &self.stale_marks()?[at],
                &self.spec.name,
            ))),
        }
    }

    /// Runs checks on all threads, and returns those that fail.
    pub fn failing(
        &self,
        checks: impl Iterator<Item = Check>,
        done: impl Fn() + Sync,
    ) -> Vec<(Check, Failure)> {
        let checks = checks.collect_vec();
        // What mutants share is made on all threads, which a thread of the pool could not wait for.
        if checks.iter().any(|check| matches!(check, Check::Mutant(_))) && !self.results.are_read()
        {
            let _ = self.hunter();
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
    pub fn port(&self) -> Result<&Port> {
        Ok(&self.loaded()?.0.port)
    }

    /// The totals of the shadows that have run.
    pub fn summary(&self) -> Result<MutexGuard<'_, Summary>> {
        self.loaded()?;
        Ok(self.summary.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The totals of the seeds, and of the mutated transactions, that have run.
    pub fn fuzzed(&self) -> [Totals; 2] {
        self.fuzzed
            .each_ref()
            .map(|totals| totals.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }

    /// Whether it is a mutant that cannot be tried.
    #[cfg(feature = "certificate")]
    pub(crate) fn is_untried(&self, check: Check) -> bool {
        matches!(check, Check::Mutant(at) if self.fate(at).is_err())
    }

    /// The mutants that have been tried.
    pub fn fates(&self) -> impl Iterator<Item = (&Mutant, &Fate)> {
        let mutants = self.mutants.get().into_iter().flatten().flatten();
        mutants.filter_map(|(mutant, fate)| Some((mutant, fate.get()?.as_ref().ok()?)))
    }

    /// The same, counted.
    pub fn score(&self) -> Score {
        let mut score = Score::default();
        let unmatched = self.stale_marks.get().into_iter().flatten().flatten();
        score.stale_marks.extend(unmatched.map(|name| (name.clone(), Staleness::NoSuchMutant)));
        for (mutant, fate) in self.fates() {
            score.add(fate);
            if matches!(fate, Fate::Caught(_))
                && self.spec.mutants.equivalent.contains_key(&mutant.name)
            {
                score.stale_marks.insert(mutant.name.clone(), Staleness::Caught);
            }
        }
        score
    }

    /// The names of the invariants that fuzzing has checked.
    #[cfg(feature = "certificate")]
    pub(crate) fn invariants(&self) -> impl Iterator<Item = &str> {
        self.invariants.get().into_iter().flatten().map(String::as_str)
    }

    /// The transactions that have been shadowed and were not identical.
    #[cfg(feature = "certificate")]
    pub(crate) fn notable(&self) -> impl Iterator<Item = (Check, &Stored, usize)> {
        let notable =
            |tx: &Transaction| tx.shadowed.get().is_some_and(|shadowed| !shadowed.identical);
        let found = self.transactions.iter().enumerate().filter(move |(_, tx)| notable(tx));
        found.map(|(at, tx)| (Check::Shadow(at), &*tx.stored, tx.position))
    }

    /// The gas of one function by instruction, in the transactions that the port leaves identical.
    pub fn opcode_gas(&self, selector: Option<Selector>) -> Result<Sides<OpcodeGas>> {
        let distinct = self.transactions.iter().filter(|tx| !tx.repeat);
        Ok(self
            .survey()?
            .opcode_gas(distinct.map(|tx| (&*tx.stored, tx.position)).collect(), selector))
    }

    /// For shadowing a transaction apart from the checks.
    pub fn survey(&self) -> Result<&Survey> {
        Ok(&self.loaded()?.0)
    }

    fn shadowed(&self, survey: &Survey, at: usize) -> &Shadowed {
        let Transaction { stored, position, repeat, shadowed, .. } = &self.transactions[at];
        let shadow = || {
            let (case, shadow, summary) = survey.shadow(stored, *position)?;
            let reach =
                (self.spec.mutants.count() > 0).then(|| Reach::of(&summary.coverage.actual));
            Ok(Shadowed {
                verdict: report::failure(&case, &shadow, &survey.port)
                    .map_or(Ok(()), |report| Err(Failure { verdict: shadow.verdict(), report })),
                identical: matches!(&shadow, Shadow::Judged(judged) if judged.verdict == Ok(Pass::Identical)),
                gas: case.recorded.outcome.gas_used,
                reach: reach.unwrap_or_default(),
                summary: Some(summary.into()),
            })
        };
        shadowed.get_or_init(|| {
            let mut shadowed = self.result(Check::Shadow(at), shadow).unwrap_or_else(|error| {
                let (identical, gas, reach, summary) = Default::default();
                Shadowed { verdict: Err(error.into()), identical, gas, reach, summary }
            });
            let summary = shadowed.summary.take().unwrap_or_else(|| Summary::of_unchecked().into());
            if !repeat {
                self.summary.lock().unwrap_or_else(PoisonError::into_inner).merge(&summary);
            }
            shadowed
        })
    }

    fn searched(&self, check: Check, search: impl FnOnce() -> Result<Fuzzed>) -> SeedResult {
        let is_seed = matches!(check, Check::Seed(_));
        let search = || {
            let (Fuzzed { totals, failure, witnesses }, port) = (search()?, self.port()?);
            let verdict = failure.map_or(Ok(()), |failure| {
                Err(Failure {
                    verdict: failure.verdict,
                    report: report::counterexample(&failure, port),
                })
            });
            let invariants = self.extension.invariants().map(String::from).collect();
            Ok(Searched { verdict, totals, invariants, witnesses })
        };
        match self.result(check, search) {
            Ok(Searched { verdict, totals, invariants, witnesses }) => {
                self.fuzzed[usize::from(!is_seed)]
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .merge(&totals);
                if is_seed {
                    self.invariants.get_or_init(|| invariants);
                }
                (verdict, witnesses)
            }
            Err(error) => (Err(error.into()), Vec::new()),
        }
    }

    fn fate(&self, at: usize) -> Result<(&Mutant, &Fate)> {
        let ((mutant, fate), (survey, mutator)) = (&self.mutants()?[at], self.loaded()?);
        let hunt = || {
            let hunter = self.hunter()?;
            let fuzzer = hunter.has_sessions().then(|| self.fuzzer()).transpose()?;
            hunter.hunt(mutant, &survey.port, fuzzer, mutator, &self.backfill)
        };
        let fate = fate.get_or_init(|| {
            let (fate, marks) =
                (self.result(Check::Mutant(at), hunt)?, &self.spec.mutants.equivalent);
            let reason = marks.get(&mutant.name).filter(|_| !matches!(fate, Fate::Caught(_)));
            Ok(reason.map_or(fate, |reason| Fate::Equivalent(reason.clone())))
        });
        Ok((mutant, fate.as_ref().map_err(Clone::clone)?))
    }

    /// Runs a check, or takes its result from a worker.
    fn result<T: CheckResult>(&self, check: Check, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let inputs = || {
            let recordings = match check {
                Check::Shadow(at) | Check::Mutation(at) => {
                    keccak256(format!("{:?}", self.transactions[at].stored.fingerprint()))
                }
                Check::Seed(_) | Check::Mutant(_) | Check::StaleMark(_) => self.all_inputs()?,
            };
            let mutations = matches!(check, Check::Mutation(_) | Check::Mutant(_))
                .then(|| self.spec.fuzz.mutations());
            Ok((self.name(check), self.port()?.fingerprint(), recordings, mutations))
        };
        self.results.of(inputs, run)
    }

    /// A hash of the recordings, the worlds and the effort of the seeds.
    fn all_inputs(&self) -> Result<B256> {
        let hash = || {
            let recordings =
                self.transactions.iter().map(|tx| tx.stored.fingerprint()).dedup().collect_vec();
            // A fuzzer that cannot be made fails its own trials.
            let worlds =
                (!self.seeds.is_empty()).then(|| self.fuzzer()?.fingerprint()).and_then(Result::ok);
            let fuzz = &self.spec.fuzz;
            Ok(keccak256(format!(
                "{:?}",
                (recordings, worlds, fuzz.seeds(), fuzz.runs(), fuzz.steps())
            )))
        };
        self.all_inputs.get_or_init(hash).clone()
    }

    fn hunter(&self) -> Result<&Hunter> {
        let new = || {
            let baseline = Baseline::cached(self.fingerprint()?, || self.baseline())?;
            Ok(Hunter::new(baseline, self.transactions.iter().map(|tx| (&tx.stored, tx.position))))
        };
        self.hunter.get_or_init(new).as_ref().map_err(Clone::clone)
    }

    /// Mutants get the inputs that the unchanged port passes. A gap in its checks does not stop them.
    fn baseline(&self) -> Result<Baseline> {
        let failing = self.failing(self.checks(), || {});
        let refuse = |check: Check| {
            Error::Config(format!(
                "the unchanged port must pass first, and fails {}",
                self.name(check)
            ))
        };
        if let Some((check, _)) = failing.iter().find(|(_, it)| it.verdict == Verdict::Differs) {
            return Err(refuse(*check));
        }
        let passes = |tx: &&Transaction| tx.mutated.get().is_none_or(Result::is_ok) && !tx.repeat;
        let shadowed = self.transactions.iter().filter(passes);
        let shadowed = shadowed
            .filter_map(|tx| Some((tx, tx.shadowed.get().filter(|it| it.verdict.is_ok())?)));
        let cheapest = shadowed.sorted_by_key(|(_, shadowed)| shadowed.gas);
        let witnesses =
            self.seeds.iter().filter_map(OnceLock::get).flat_map(|(_, witnesses)| witnesses);
        let likeliest = witnesses.sorted_by_key(|witness| (witness.rank, witness.session.len()));
        let baseline = Baseline {
            transactions: cheapest
                .map(|(tx, shadowed)| {
                    (tx.stored.listed()[tx.position].hash, shadowed.reach.clone())
                })
                .collect(),
            sessions: likeliest
                .map(|witness| (witness.session.clone(), witness.reach.clone()))
                .collect(),
        };
        match failing.first() {
            Some((check, _))
                if baseline.transactions.is_empty() && baseline.sessions.is_empty() =>
            {
                Err(refuse(*check))
            }
            _ => Ok(baseline),
        }
    }

    /// A hash of all that the checks of the unchanged port depend on. The test program stands for
    /// the invariants, which are compiled into it.
    fn fingerprint(&self) -> Result<B256> {
        let program = std::env::current_exe()
            .and_then(std::fs::metadata)
            .ok()
            .map(|file| (file.len(), file.modified().ok()));
        let spec = PortSpec { mutants: Default::default(), ..self.spec.clone() };
        let saved = spec.fuzz.saved_failures(self.port()?)?;
        let saved = saved.iter().map(|path| std::fs::read(path).ok().map(keccak256)).collect_vec();
        let fetched = (backfill::fingerprint(self.library())?, self.backfill.node().is_some());
        let inputs =
            (program, self.all_inputs()?, spec, self.port()?.fingerprint(), saved, fetched);
        Ok(keccak256(format!("{inputs:?}")))
    }

    fn stale_marks(&self) -> Result<&[String]> {
        let find = || match self.spec.mutants.count() {
            0 => Ok(Vec::new()),
            _ => Mutant::stale_marks(&self.spec, self.port()?),
        };
        self.stale_marks.get_or_init(find).as_deref().map_err(Clone::clone)
    }

    fn mutants(&self) -> Result<&[Hunted]> {
        let generate = || match self.spec.mutants.count() {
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
        let new = || {
            Fuzzer::new(&self.spec, port, self.library(), &self.backfill, self.extension.clone())
        };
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
    pub fn once_in_full(&self, error: &Error) -> Failure {
        let report = error.to_string();
        Failure::incomplete(match self.load_reported.swap(true, Ordering::Relaxed) {
            true => report.lines().next().unwrap_or_default().trim_end_matches(':'),
            false => &report,
        })
    }
}

impl CheckResult for Shadowed {
    fn failed(&self) -> bool {
        self.verdict.is_err()
    }
}

impl CheckResult for Searched {
    fn failed(&self) -> bool {
        self.verdict.is_err()
    }
}

impl CheckResult for Fate {
    fn failed(&self) -> bool {
        !matches!(self, Self::Caught(_))
    }
}
