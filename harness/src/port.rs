//! The trials of one port. Each piece of work is done once, for its own trial or for the summary.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use libtest_mimic::{Arguments, Trial};
use rayon::prelude::*;
use shadowtest::fuzz::{BlockFuzzer, Extension, Fuzzed, Fuzzer, Totals};
use shadowtest::port::{PortSpec, SourceMap};
use shadowtest::recording::{Library, Stored};
use shadowtest::shadow::Survey;
use shadowtest::{Backfill, Config, Coverage, Error, report};

use crate::plan::{Check, NO_RECORDINGS, transaction_name};

type Verdict = Result<(), String>;

/// One of a port's checks, by a position among its kind.
type Work = fn(&PortTrials, usize) -> Verdict;

pub(crate) struct PortTrials {
    spec: PortSpec,
    library: Arc<Library>,
    backfill: Arc<Backfill>,
    extension: Extension,
    /// Whether any recordings were asked for.
    expects_recordings: bool,
    lcov: Option<PathBuf>,

    loaded: OnceLock<Result<(Survey, BlockFuzzer), String>>,
    load_reported: AtomicBool,
    fuzzer: OnceLock<Result<Fuzzer, String>>,
    transactions: Vec<Transaction>,
    seeds: Vec<OnceLock<Verdict>>,
    /// Of the seeds, and of the mutated transactions.
    fuzzed: [Mutex<Totals>; 2],
    summarised: AtomicBool,
}

struct Transaction {
    stored: Arc<Stored>,
    position: usize,
    /// Whether an earlier recording has the same transaction.
    repeat: bool,
    shadowed: OnceLock<Verdict>,
    mutated: OnceLock<Verdict>,
}

impl PortTrials {
    pub(crate) fn new(
        spec: &PortSpec,
        library: Arc<Library>,
        config: &Config,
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
        let lcov = config.lcov.as_ref().map(|path| match path.extension() {
            Some(_) if config.ports.len() == 1 && !path.is_dir() => path.clone(),
            _ => path.join(format!("{}.lcov", spec.name)),
        });
        Self {
            spec: spec.clone(),
            backfill: config.backfill.clone(),
            extension,
            expects_recordings: !config.fixtures.is_empty(),
            lcov,
            loaded: OnceLock::new(),
            load_reported: AtomicBool::new(false),
            fuzzer: OnceLock::new(),
            transactions: transactions.collect(),
            seeds: (0..spec.fuzz.seeds()).map(|_| OnceLock::new()).collect(),
            fuzzed: Default::default(),
            summarised: AtomicBool::new(false),
            library,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.spec.name
    }

    /// All its trials but the summary.
    pub(crate) fn checks(self: &Arc<Self>) -> Vec<(String, Check)> {
        let check = |kind: &str, case: String, work: Work, at: usize| {
            let port = self.clone();
            (format!("{kind}::{}::{case}", self.name()), Box::new(move || work(&port, at)) as Check)
        };
        let name = |at: usize| {
            transaction_name(&self.transactions[at].stored, self.transactions[at].position)
        };
        let shadows =
            (0..self.transactions.len()).map(|at| check("shadow", name(at), Self::shadow, at));
        let seeds =
            (0..self.seeds.len()).map(|at| check("fuzz", format!("seed_{at}"), Self::seed, at));
        shadows
            .chain(seeds)
            .chain(self.mutable().map(|at| check("fuzz_block", name(at), Self::mutate, at)))
            .collect()
    }

    /// Shadows whatever has not been in this process, and fails if the port never ran. When it
    /// runs alone, as under nextest, it does the fuzzing too.
    pub(crate) fn summarise(&self, arguments: &Arguments) -> Verdict {
        let (survey, _) = self.loaded()?;
        (0..self.transactions.len()).into_par_iter().for_each(|at| _ = self.shadow(at));
        if arguments.exact && arguments.filter.is_some() {
            (0..self.seeds.len()).into_par_iter().for_each(|at| _ = self.seed(at));
            self.mutable().par_bridge().for_each(|at| _ = self.mutate(at));
        }
        self.summarised.store(true, Ordering::Relaxed);
        let unreported = (0..self.transactions.len())
            .filter(|&at| self.shadow(at).is_err() && self.is_left_out(at, arguments));
        if let failures @ 1.. = unreported.count() {
            return Err(format!("{failures} shadow:: trials that the filter left out would fail"));
        }
        let summary = survey.summary();
        let nothing = |cause: &str| Err(format!("nothing was checked: {cause}"));
        match summary.ran {
            1.. => {
                self.write_lcov(survey, &summary.coverage.actual).map_err(|error| error.to_string())
            }
            // With the deployed code in a file, fuzzing alone is a run.
            _ if !self.expects_recordings
                && self.spec.fuzz.has_deployed_code()
                && !self.seeds.is_empty() =>
            {
                Ok(())
            }
            _ if self.library.recordings.is_empty() && self.library.unreadable.is_empty() => {
                nothing(NO_RECORDINGS)
            }
            _ if summary.unchecked() > 0 => nothing("the shadow:: trials say why"),
            _ => nothing(&format!(
                "no recorded transaction runs {}. Check what the port replaces, or record some \
                 that do with `shadowtest fetch blocks --touching`",
                self.spec.target
            )),
        }
    }

    /// The totals of whatever has run.
    pub(crate) fn summary_text(&self) -> String {
        let Some(Ok((survey, _))) = self.loaded.get() else { return String::new() };
        let [seeds, mutations] = self
            .fuzzed
            .each_ref()
            .map(|totals| totals.lock().unwrap_or_else(PoisonError::into_inner));
        let mut text = String::new();
        if self.summarised.load(Ordering::Relaxed) {
            let accepted: Vec<_> =
                seeds.accepted.keys().chain(mutations.accepted.keys()).copied().collect();
            text = report::summary(&survey.summary(), &accepted, &survey.port);
            if let unreadable @ 1.. = self.library.unreadable.len() {
                text += &format!(
                    "  warning: {unreadable} recordings could not be read; see the replay:: trials\n"
                );
            }
        }
        text + &report::fuzz_summary(&seeds, &mutations, &survey.port)
    }

    /// nextest runs each trial in a process of its own, and what is skipped by name is meant to be.
    fn is_left_out(&self, at: usize, arguments: &Arguments) -> bool {
        let Transaction { stored, position, .. } = &self.transactions[at];
        let trial = Trial::test(
            format!("shadow::{}::{}", self.name(), transaction_name(stored, *position)),
            || Ok(()),
        );
        std::env::var_os("NEXTEST").is_none()
            && Arguments { skip: Vec::new(), ..arguments.clone() }.is_filtered_out(&trial)
    }

    fn mutable(&self) -> impl Iterator<Item = usize> {
        (0..self.transactions.len())
            .filter(|&at| self.spec.fuzz.mutations() > 0 && !self.transactions[at].repeat)
    }

    fn shadow(&self, at: usize) -> Verdict {
        let (survey, _) = self.loaded()?;
        let Transaction { stored, position, repeat, shadowed, .. } = &self.transactions[at];
        let judge = || {
            let shadow = if *repeat { Survey::shadow_again } else { Survey::shadow };
            let (case, shadow) =
                shadow(survey, stored, *position).map_err(|error| error.to_string())?;
            report::failure(&case, &shadow, &survey.port).map_or(Ok(()), Err)
        };
        shadowed.get_or_init(judge).clone()
    }

    fn seed(&self, at: usize) -> Verdict {
        let fuzzer = self.fuzzer()?;
        self.seeds[at].get_or_init(|| self.count(fuzzer.seed(at as u64), &self.fuzzed[0])).clone()
    }

    fn mutate(&self, at: usize) -> Verdict {
        let (_, fuzzer) = self.loaded()?;
        let Transaction { stored, position, mutated, .. } = &self.transactions[at];
        mutated
            .get_or_init(|| self.count(fuzzer.transaction(stored, *position), &self.fuzzed[1]))
            .clone()
    }

    fn count(&self, fuzzed: shadowtest::Result<Fuzzed>, totals: &Mutex<Totals>) -> Verdict {
        let (fuzzed, (survey, _)) = (fuzzed.map_err(|error| error.to_string())?, self.loaded()?);
        totals.lock().unwrap_or_else(PoisonError::into_inner).merge(&fuzzed.totals);
        fuzzed.failure.map_or(Ok(()), |failure| Err(report::counterexample(&failure, &survey.port)))
    }

    fn write_lcov(&self, survey: &Survey, coverage: &Coverage) -> shadowtest::Result<()> {
        let (Some(path), artifact) = (&self.lcov, &survey.port.artifact) else { return Ok(()) };
        let map = SourceMap::new(artifact)?;
        if map.is_empty() {
            return Err(Error::Config(
                "lcov needs a source map and its sources, and the port has none".into(),
            ));
        }
        shadowtest::write_file(path, coverage.lcov(&artifact.runtime, &map).as_bytes())
    }

    fn fuzzer(&self) -> Result<&Fuzzer, String> {
        let port = self.loaded()?.0.port.clone();
        let new =
            || Fuzzer::new(&self.spec, port, &self.library, &self.backfill, self.extension.clone());
        self.fuzzer
            .get_or_init(|| new().map_err(|error| error.to_string()))
            .as_ref()
            .map_err(Clone::clone)
    }

    fn loaded(&self) -> Result<&(Survey, BlockFuzzer), String> {
        let loaded = self.loaded.get_or_init(|| {
            let port = Arc::new(self.spec.load().map_err(|error| error.to_string())?);
            let fuzzer =
                BlockFuzzer::new(port.clone(), self.backfill.clone(), self.spec.fuzz.mutations());
            Ok((Survey::new(port, self.backfill.clone()), fuzzer))
        });
        // A compiler's report is long, and every trial of the port fails on it.
        loaded.as_ref().map_err(|report| match self.load_reported.swap(true, Ordering::Relaxed) {
            true => report.lines().next().unwrap_or_default().trim_end_matches(':').into(),
            false => report.clone(),
        })
    }
}
