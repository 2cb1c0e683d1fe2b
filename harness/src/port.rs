//! The trials of one port, and its summary.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use libtest_mimic::{Arguments, Trial};
use shadowtest::fuzz::Extension;
use shadowtest::mutant::Fate;
use shadowtest::port::{PortSpec, SourceMap};
use shadowtest::recording::Library;
use shadowtest::{Check, Config, Error, Exam, Verdict, report};

use crate::plan::{NO_RECORDINGS, Work};

pub(crate) struct PortTrials {
    exam: Exam,
    /// Whether any recordings were asked for.
    expects_recordings: bool,
    /// Whether it is one of several workers, whose results a certificate will add up.
    is_worker: bool,
    lcov: Option<PathBuf>,
    started: AtomicBool,
    summarised: AtomicBool,
}

impl PortTrials {
    pub(crate) fn new(
        spec: &PortSpec,
        library: Arc<Library>,
        config: &Config,
        extension: Extension,
    ) -> Self {
        let lcov = config.lcov.as_ref().map(|path| match path.extension() {
            Some(_) if config.ports.len() == 1 && !path.is_dir() => path.clone(),
            _ => path.join(format!("{}.lcov", spec.name)),
        });
        Self {
            exam: Exam::new(spec.clone(), library, config, extension),
            expects_recordings: !config.fixtures.is_empty(),
            is_worker: config.results.are_written(),
            lcov,
            started: AtomicBool::new(false),
            summarised: AtomicBool::new(false),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.exam.spec.name
    }

    /// All its trials but the summary. Mutants have to be made to be listed, so they are left out
    /// where one other trial is asked for by name.
    pub(crate) fn trials(self: &Arc<Self>, exact: Option<&str>) -> Vec<(String, Work)> {
        let trial = |check: Check| {
            let port = self.clone();
            let run = move || {
                port.started.store(true, Ordering::Relaxed);
                port.exam.run(check)
            };
            (self.exam.name(check), Box::new(run) as Work)
        };
        let mut trials: Vec<_> = self.exam.checks().map(trial).collect();
        match exact
            .is_none_or(|name| name.starts_with("mutant::"))
            .then(|| self.exam.mutant_checks())
        {
            Some(Ok(mutants)) => trials.extend(mutants.map(trial)),
            Some(Err(error)) => trials.push((
                format!("mutant::{}::all", self.name()),
                Box::new(move || Err(error.to_string())),
            )),
            None => {}
        }
        trials
    }

    /// Shadows whatever has not been in this process, and fails if the port never ran. When it
    /// runs alone, as under nextest, it does the other checks too.
    pub(crate) fn summarise(&self, arguments: &Arguments) -> Verdict {
        let exam = &self.exam;
        exam.port().map_err(|error| exam.once_in_full(&error))?;
        // A worker leaves the totals to the certificate, and only sees that the port runs at all.
        let has_run = |check| exam.run(check).is_ok() && exam.summary().is_ok_and(|it| it.ran > 0);
        if self.is_worker && arguments.exact && exam.shadows().any(has_run) {
            return Ok(());
        }
        let failing = exam.failing(exam.shadows(), || {});
        if arguments.exact && arguments.filter.is_some() {
            exam.failing(exam.checks().chain(exam.mutant_checks().into_iter().flatten()), || {});
        }
        self.started.store(true, Ordering::Relaxed);
        self.summarised.store(true, Ordering::Relaxed);
        let left_out = |kind, failing: Vec<Check>| match failing
            .iter()
            .filter(|check| is_left_out(exam.name(**check), arguments))
            .count()
        {
            0 => Ok(()),
            failures => {
                Err(format!("{failures} {kind}:: trials that the filter left out would fail"))
            }
        };
        left_out("shadow", failing)?;

        let (ran, unchecked) = exam
            .summary()
            .map(|summary| (summary.ran, summary.unchecked()))
            .map_err(|error| error.to_string())?;
        let nothing = |cause: &str| Err(format!("nothing was checked: {cause}"));
        match ran {
            1.. => self.write_lcov().map_err(|error| error.to_string()),
            // With the deployed code in a file, fuzzing alone is a run.
            _ if !self.expects_recordings
                && exam.spec.fuzz.has_deployed_code()
                && exam.spec.fuzz.seeds() > 0 =>
            {
                left_out("fuzz", exam.failing(exam.checks(), || {}))
            }
            _ if exam.library.recordings.is_empty() && exam.library.unreadable.is_empty() => {
                nothing(NO_RECORDINGS)
            }
            _ if unchecked > 0 => nothing("the shadow:: trials say why"),
            _ => nothing(&format!(
                "no recorded transaction runs {}. Check what the port replaces, or record some \
                 that do with `shadowtest fetch blocks --touching`",
                exam.spec.target
            )),
        }
    }

    /// The totals of whatever has run, and if `in_full`, what caught each mutant.
    pub(crate) fn summary_text(&self, in_full: bool) -> String {
        let exam = &self.exam;
        let Some(Ok(port)) = self.started.load(Ordering::Relaxed).then(|| exam.port()) else {
            return String::new();
        };
        let fuzzed = exam.fuzzed();
        let mut text = String::new();
        if let (true, Ok(summary)) = (self.summarised.load(Ordering::Relaxed), exam.summary()) {
            text = report::summary(&summary, &fuzzed, port);
            if let unreadable @ 1.. = exam.library.unreadable.len() {
                text += &format!(
                    "  warning: {unreadable} recordings could not be read; see the replay:: trials\n"
                );
            }
        }
        let [seeds, mutations] = &fuzzed;
        text += &report::fuzz_summary(seeds, mutations, port);
        text += &report::mutant_summary(&exam.score(), &port.name);
        for (mutant, fate) in exam.fates().filter(|_| in_full) {
            if let Fate::Caught(catcher) = fate {
                text += &format!("  {} is caught by {catcher}\n", mutant.name);
            }
        }
        text
    }

    fn write_lcov(&self) -> shadowtest::Result<()> {
        let (Some(path), artifact) = (&self.lcov, &self.exam.port()?.artifact) else {
            return Ok(());
        };
        let map = SourceMap::new(artifact)?;
        if map.is_empty() {
            return Err(Error::Config(
                "lcov needs a source map and its sources, and the port has none".into(),
            ));
        }
        shadowtest::write_file(
            path,
            self.exam.summary()?.coverage.actual.lcov(&artifact.runtime, &map).as_bytes(),
        )
    }
}

/// nextest runs each trial in a process of its own, and what is skipped by name is meant to be.
fn is_left_out(name: String, arguments: &Arguments) -> bool {
    let filter = Arguments { skip: Vec::new(), ..arguments.clone() };
    std::env::var_os("NEXTEST").is_none() && filter.is_filtered_out(&Trial::test(name, || Ok(())))
}
