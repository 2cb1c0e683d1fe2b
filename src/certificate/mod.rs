//! The whole case for a port, as JSON and as one page made from that JSON.

mod facts;

use std::path::{Path, PathBuf};

use minijinja::{Environment, UndefinedBehavior};
use rayon::prelude::*;
use serde_json::Value;

use crate::error::{At, Error, Result};
use crate::exam::{Check, Exam};
use crate::files;
use crate::replay::{verify_block, verify_transaction};
use crate::report::count;

/// What every check of a port found.
#[derive(Clone, Debug)]
pub struct Certificate {
    /// Whether something was checked, and nothing differs. Surviving mutants do not count.
    pub passed: bool,
    /// All that the page shows.
    pub facts: Value,
}

/// Hears how the checks are getting on.
pub trait Progress: Sync {
    /// This many checks of one kind are next.
    fn begin(&self, kind: &str, checks: usize);
    /// One is done.
    fn advance(&self);
}

/// A failed trial.
struct Failure {
    trial: String,
    report: String,
}

impl Certificate {
    /// Runs every check. `command` is how to do so again.
    pub fn new(exam: &Exam, command: &str, progress: &dyn Progress) -> Result<Self> {
        exam.port()?;
        let mut failures = replays(exam, progress);
        let run = |kind, checks: Vec<Check>| {
            progress.begin(kind, checks.len());
            exam.failing(checks.into_iter(), || progress.advance())
        };
        let (shadows, fuzzing) = exam.checks().partition(|check| matches!(check, Check::Shadow(_)));
        let failing = [run("shadowing", shadows), run("fuzzing", fuzzing)].concat();
        let failure = |check: &Check| Failure {
            trial: exam.name(*check),
            report: exam.run(*check).err().unwrap_or_default(),
        };
        // The port's own failures come first.
        failures.splice(..0, failing.iter().map(failure));
        if failing.is_empty() {
            if exam.spec.mutants.count() > 0 {
                progress.begin("making mutants", 0);
            }
            let survivors = run("mutants", exam.mutant_checks()?.collect());
            // One that survives is no failure, but one that could not be tried is.
            failures.extend(survivors.iter().filter(|check| exam.is_untried(**check)).map(failure));
        }
        let passed = failures.is_empty() && exam.summary()?.ran > 0;
        Ok(Self { passed, facts: facts::facts(exam, passed, failing.len(), &failures, command)? })
    }

    /// One page with no script, and nothing to fetch.
    pub fn html(&self) -> Result<String> {
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::Strict);
        templates.set_trim_blocks(true);
        templates.set_lstrip_blocks(true);
        templates.add_filter("thousands", |number: u64| count(number));
        let style = minijinja::Value::from_safe_string(include_str!("page.css").into());
        let context =
            minijinja::context! { style, ..minijinja::Value::from_serialize(&self.facts) };
        // The name turns on escaping, so that all other text stays text.
        let page =
            templates.render_named_str("page.html", include_str!("page.html.jinja"), context);
        // Its macros leave blank lines before the doctype.
        page.map(|page| page.trim_start().into())
            .map_err(|cause| Error::Config(format!("cannot make the page: {cause:#}")))
    }

    /// Writes the page, and the facts beside it. Returns the name of the second file.
    pub fn write(&self, page: &Path) -> Result<PathBuf> {
        let json = Self::check_place(page)?;
        files::write(&json, format!("{:#}\n", self.facts).as_bytes())?;
        files::write(page, self.html()?.as_bytes())?;
        Ok(json)
    }

    /// Removes an earlier certificate, so that a run that ends in an error leaves no verdict.
    pub fn withdraw(page: &Path) -> Result<()> {
        let json = Self::check_place(page)?;
        let mut earlier = [page, &json].into_iter().filter(|path| path.exists());
        earlier.try_for_each(|path| std::fs::remove_file(path).io_at(path))
    }

    /// Refuses a `page` whose files would replace anything but an earlier certificate.
    fn check_place(page: &Path) -> Result<PathBuf> {
        let json = page.with_extension("json");
        if json == page {
            return Err(Error::invalid(
                page,
                "the page needs another extension, since the JSON goes beside it",
            ));
        }
        for path in [page, &json].into_iter().filter(|path| path.exists()) {
            let bytes = files::read(path, files::MAX_RECORDING_BYTES)?;
            let marked = files::text(&bytes).contains(&format!("\"{}\"", facts::FORMAT));
            if !(marked && matches!(bytes[0], b'<' | b'{')) {
                return Err(Error::invalid(
                    path,
                    "exists and is not a certificate; choose another name",
                ));
            }
        }
        Ok(json)
    }
}

/// The failures of the recordings themselves.
fn replays(exam: &Exam, progress: &dyn Progress) -> Vec<Failure> {
    let Exam { library, backfill, results, .. } = exam;
    progress.begin("replaying", library.recordings.len());
    let unreadable = library.unreadable.iter().map(|file| Failure {
        trial: format!("replay::{}", file.source.file_name().unwrap_or_default().display()),
        report: file.error.to_string(),
    });
    let replayed = library.recordings.par_iter().flat_map_iter(|stored| {
        let transactions = (0..stored.listed().len()).map(|at| {
            (
                format!("replay::{}", stored.name(at)),
                verify_transaction(stored, at, backfill, results),
            )
        });
        let block = stored.is_whole().then(|| {
            (format!("chain::{}", stored.number()), verify_block(stored, backfill, results))
        });
        let failures: Vec<_> = transactions
            .chain(block)
            .filter_map(|(trial, verdict)| Some(Failure { trial, report: verdict.err()? }))
            .collect();
        progress.advance();
        failures
    });
    unreadable.chain(replayed.collect::<Vec<_>>()).collect()
}
