//! The trials of one port, and its summary.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use libtest_mimic::{Arguments, Trial};
use shadowtest::fuzz::Extension;
use shadowtest::mutant::MutantOutcome;
use shadowtest::{
    Check, Conclusion, Config, Error, Failure, PortSpec, Replays, SourceMap, Suite, Verdict, report,
};

use crate::plan::Work;

pub(crate) struct PortTrials {
    suite: Suite,
    /// Whether this process is one of several workers, whose results a certificate will add up.
    is_worker: bool,
    lcov: Option<PathBuf>,
    started: AtomicBool,
    conclusion: OnceLock<Conclusion>,
}

impl PortTrials {
    pub(crate) fn new(
        spec: &PortSpec,
        replays: Arc<Replays>,
        config: &Config,
        extension: Extension,
    ) -> Self {
        let lcov = config.lcov.as_ref().map(|path| match path.extension() {
            Some(_) if config.ports.len() == 1 && !path.is_dir() => path.clone(),
            _ => path.join(format!("{}.lcov", spec.name)),
        });
        Self {
            suite: Suite::new(spec.clone(), replays, extension),
            is_worker: config.results.are_written(),
            lcov,
            started: AtomicBool::new(false),
            conclusion: OnceLock::new(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.suite.spec.name
    }

    /// All the port's trials but the summary. Listing proofs or mutants takes work, so they are
    /// left out when `exact` names a trial of another kind.
    pub(crate) fn trials(self: &Arc<Self>, exact: Option<&str>) -> Vec<(String, Work)> {
        let trial = |check: Check| {
            let port = self.clone();
            let run = move || {
                port.started.store(true, Ordering::Relaxed);
                port.suite.run(check).map_err(|failure| failure.report)?;
                Ok(port.suite.ignored(check))
            };
            (self.suite.name(check), Box::new(run) as Work)
        };
        let mut trials: Vec<_> = self.suite.checks().map(trial).collect();
        if exact.is_none_or(|name| name.starts_with("prove::")) {
            trials.extend(self.suite.proof_checks().map(trial));
        }
        match exact
            .is_none_or(|name| name.starts_with("mutant::"))
            .then(|| self.suite.mutant_checks())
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

    /// Runs whatever checks have not run in this process, and fails unless the verdict is a pass.
    pub(crate) fn summarise(&self, arguments: &Arguments) -> Result<(), Failure> {
        let suite = &self.suite;
        let port = suite.port().map_err(|error| suite.once_in_full(&error))?;
        // A worker that runs only a share of the trials leaves the verdict to the certificate, and
        // only checks that the port runs at all.
        let has_run = |check| suite.run(check).is_ok() && suite.shadows.summary().ran > 0;
        let has_share = self.is_worker && (arguments.exact || !arguments.skip.is_empty());
        if has_share && suite.shadows.checks().any(has_run) {
            return Ok(());
        }
        let is_selected = |arguments: &Arguments, name: &str| {
            !arguments.is_filtered_out(&Trial::test(name, || Ok(())))
        };
        let unfiltered = Arguments { filter: None, ..arguments.clone() };
        let is_skipped = |name: &str| !is_selected(&unfiltered, name);
        let skip = (!arguments.skip.is_empty()).then_some(&is_skipped as _);
        let conclusion = Conclusion::new(suite, skip, &())?;
        let conclusion = self.conclusion.get_or_init(|| conclusion);
        // When the summary runs alone, as under nextest, it must try the mutants to score them.
        if arguments.exact && arguments.filter.is_some() {
            suite.failing(suite.mutant_checks().into_iter().flatten(), || {});
        }
        self.started.store(true, Ordering::Relaxed);
        let written = if suite.shadows.summary().ran > 0 { self.write_lcov() } else { Ok(()) };
        conclusion.result(port, |name| is_selected(arguments, name))?;
        Ok(written?)
    }

    /// The totals of whatever has run, and if `in_full`, what caught each mutant.
    pub(crate) fn summary_text(&self, in_full: bool) -> String {
        let suite = &self.suite;
        let Some(Ok(port)) = self.started.load(Ordering::Relaxed).then(|| suite.port()) else {
            return String::new();
        };
        let fuzzed = suite.fuzzing.totals();
        let mut text = String::new();
        if let Some(conclusion) = self.conclusion.get() {
            text = report::summary(&suite.shadows.summary(), &fuzzed, &conclusion.untested, port);
        }
        let [seeds, mutations] = &fuzzed;
        text += &report::fuzz_summary(seeds, mutations, port);
        text += &report::proof_summary(&suite.proofs.results(), port);
        text += &report::mutant_summary(&suite.mutants.score(&suite.spec.mutants), &port.name);
        for (mutant, outcome) in suite.mutants.outcomes().filter(|_| in_full) {
            if let MutantOutcome::Caught(caught_by) = outcome {
                text += &format!("  {} is caught by {caught_by}\n", mutant.name);
            }
        }
        text += &match self.conclusion.get() {
            Some(&Conclusion { verdict: Verdict::Passed, skipped: skipped @ 1.., .. }) => {
                format!(
                    "port {} has no verdict: {} trials were skipped\n",
                    port.name,
                    report::count(skipped)
                )
            }
            Some(conclusion) => {
                format!("port {} has the verdict: {}\n", port.name, conclusion.verdict)
            }
            None => String::new(),
        };
        text
    }

    fn write_lcov(&self) -> shadowtest::Result<()> {
        let (Some(path), artifact) = (&self.lcov, &self.suite.port()?.artifact) else {
            return Ok(());
        };
        let map = SourceMap::new(artifact)?;
        if map.is_empty() {
            return Err(Error::Config(
                "lcov needs a source map and its sources, and the port has none".into(),
            ));
        }
        shadowtest::recording::files::write(
            path,
            self.suite.shadows.summary().coverage.actual.lcov(&artifact.runtime, &map).as_bytes(),
        )
    }
}
