//! The whole case for a port, as JSON and as one page made from that JSON.

mod facts;

use std::path::{Path, PathBuf};

use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value;
use shadowtest_evm::{At, Error, Result};
use shadowtest_recording::files;
use shadowtest_recording::report::count;

use crate::conclusion::Conclusion;
use crate::suite::{ProgressListener, Suite};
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
    pub fn new(suite: &Suite, command: &str, progress: &dyn ProgressListener) -> Result<Self> {
        let mut conclusion = Conclusion::new(suite, None, progress)?;
        let has_run = suite.shadows.summary().ran > 0
            || suite.fuzzing.totals().iter().any(|totals| totals.ran > 0);
        if conclusion.verdict != Verdict::Differs && has_run && suite.spec.mutants.count() > 0 {
            progress.begin("making mutants", 0);
            let mutants: Vec<_> = suite.mutant_checks()?.collect();
            progress.begin("mutants", mutants.len());
            // A surviving mutant leaves the verdict alone, but one that could not be tried fails.
            for (check, failure) in suite.failing(mutants.into_iter(), || progress.advance()) {
                if suite.mutants.is_untried(suite, check) {
                    conclusion.verdict = conclusion.verdict.max(failure.verdict);
                    conclusion.failures.push((suite.name(check), failure));
                }
            }
        }
        Ok(Self { facts: facts::facts(suite, &conclusion, command)?, conclusion })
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
        // The `.html` name turns on escaping, so that no text is taken for markup.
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
