//! The shadow trials of one port. Each transaction runs once, for its own trial or for the summary.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;
use shadowtest::port::{PortSpec, SourceMap};
use shadowtest::recording::{Library, Stored};
use shadowtest::shadow::Survey;
use shadowtest::{Backfill, Config, Coverage, Error, report};

pub(crate) struct Shadows {
    spec: PortSpec,
    backfill: Arc<Backfill>,
    survey: OnceLock<Result<Survey, String>>,
    load_reported: AtomicBool,
    transactions: Vec<Shadowed>,
    unreadable: usize,
    lcov: Option<PathBuf>,
    summary_text: OnceLock<String>,
}

struct Shadowed {
    stored: Arc<Stored>,
    position: usize,
    /// Whether an earlier recording has the same transaction.
    repeat: bool,
    verdict: OnceLock<Result<(), String>>,
}

impl Shadows {
    pub(crate) fn new(spec: &PortSpec, library: &Library, config: &Config) -> Self {
        let mut seen = HashSet::new();
        let transactions = spec.target.transactions(library).map(|(stored, position)| Shadowed {
            stored: stored.clone(),
            position,
            repeat: !seen.insert(stored.listed()[position].hash),
            verdict: OnceLock::new(),
        });
        let lcov = config.lcov.as_ref().map(|path| match path.extension() {
            Some(_) if config.ports.len() == 1 && !path.is_dir() => path.clone(),
            _ => path.join(format!("{}.lcov", spec.name)),
        });
        Self {
            spec: spec.clone(),
            backfill: config.backfill.clone(),
            survey: OnceLock::new(),
            load_reported: AtomicBool::new(false),
            transactions: transactions.collect(),
            unreadable: library.unreadable.len(),
            lcov,
            summary_text: OnceLock::new(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.spec.name
    }

    pub(crate) fn transactions(&self) -> impl Iterator<Item = (&Stored, usize)> {
        self.transactions.iter().map(|tx| (&*tx.stored, tx.position))
    }

    pub(crate) fn verdict(&self, at: usize) -> Result<(), String> {
        let survey = self.survey()?;
        let Shadowed { stored, position, repeat, verdict } = &self.transactions[at];
        let judge = || {
            let shadow = if *repeat { Survey::shadow_again } else { Survey::shadow };
            let (case, shadow) =
                shadow(survey, stored, *position).map_err(|error| error.to_string())?;
            report::failure(&case, &shadow, &survey.port).map_or(Ok(()), Err)
        };
        verdict.get_or_init(judge).clone()
    }

    /// Runs whatever has not run in this process, and fails if the port never did.
    pub(crate) fn summarise(&self, cause: Option<&str>) -> Result<(), String> {
        let survey = self.survey()?;
        (0..self.transactions.len()).into_par_iter().for_each(|at| _ = self.verdict(at));
        let summary = survey.summary();
        let mut text = report::summary(&summary, &survey.port);
        if self.unreadable > 0 {
            text += &format!(
                "  warning: {} recordings could not be read; see the replay:: trials\n",
                self.unreadable
            );
        }
        let _ = self.summary_text.set(text);
        match (summary.ran, cause, summary.unchecked()) {
            (1.., ..) => {
                self.write_lcov(survey, &summary.coverage.actual).map_err(|error| error.to_string())
            }
            (_, Some(cause), _) => Err(format!("nothing was checked: {cause}")),
            (_, _, 1..) => Err("nothing was checked: the shadow:: trials say why".into()),
            _ => Err(format!(
                "nothing was checked: no recorded transaction runs {}. Check what the port \
                 replaces, or record some that do with `shadowtest fetch blocks --touching`",
                self.spec.target
            )),
        }
    }

    /// There once the summary's trial has run.
    pub(crate) fn summary_text(&self) -> Option<&str> {
        self.summary_text.get().map(String::as_str)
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

    fn survey(&self) -> Result<&Survey, String> {
        let load = || self.spec.load().map(|port| Survey::new(port, self.backfill.clone()));
        let survey = self.survey.get_or_init(|| load().map_err(|error| error.to_string()));
        // A compiler's report is long, and every trial of the port fails on it.
        survey.as_ref().map_err(|report| match self.load_reported.swap(true, Ordering::Relaxed) {
            true => report.lines().next().unwrap_or_default().trim_end_matches(':').into(),
            false => report.clone(),
        })
    }
}
