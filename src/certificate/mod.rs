//! The whole case for a port, as JSON and as one page made from that JSON.

mod facts;

use std::path::{Path, PathBuf};

use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value;

use crate::conclusion::{Conclusion, Progress};
use crate::error::{At, Error, Result};
use crate::exam::Exam;
use crate::files;
use crate::report::count;
use crate::verdict::Verdict;

/// What every check of a port found.
#[derive(Clone, Debug)]
pub struct Certificate {
    /// What the checks come to. A mutant that could not be tried is among its failures.
    pub conclusion: Conclusion,
    /// All that the page shows.
    pub facts: Value,
}

impl Certificate {
    /// Runs every check. `command` is how to do so again.
    pub fn new(exam: &Exam, command: &str, progress: &dyn Progress) -> Result<Self> {
        let mut conclusion = Conclusion::new(exam, None, progress)?;
        let has_run = exam.summary()?.ran > 0 || exam.fuzzed().iter().any(|totals| totals.ran > 0);
        if conclusion.verdict != Verdict::Differs && has_run && exam.spec.mutants.count() > 0 {
            progress.begin("making mutants", 0);
            let mutants: Vec<_> = exam.mutant_checks()?.collect();
            progress.begin("mutants", mutants.len());
            // One that survives is no failure, but one that could not be tried is.
            for (check, failure) in exam.failing(mutants.into_iter(), || progress.advance()) {
                if exam.is_untried(check) {
                    conclusion.verdict = conclusion.verdict.max(failure.verdict);
                    conclusion.failures.push((exam.name(check), failure));
                }
            }
        }
        Ok(Self { facts: facts::facts(exam, &conclusion, command)?, conclusion })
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
