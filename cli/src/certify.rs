//! `shadowtest certify`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use shadowtest::certificate::{Certificate, Progress};
use shadowtest::recording::{Focus, Library};
use shadowtest::{Config, Exam, Options, Result, Results, report};

use crate::options::{Depth, Selection};

const DEFAULT_MUTANTS: u64 = 300;

#[derive(Args)]
pub(crate) struct CertifyArgs {
    /// The page to write; the same facts go beside it as .json
    #[arg(long, value_name = "PAGE", default_value = "certificate.html")]
    out: PathBuf,
    /// The port, if the manifest has several
    #[arg(long, value_name = "NAME")]
    port: Option<String>,
    /// Run nothing, and take the results that workers left in this folder; repeatable
    #[arg(long, value_name = "DIR")]
    results: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    depth: Depth,
}

struct Bar(ProgressBar);

impl CertifyArgs {
    pub(crate) fn run(self) -> Result<ExitCode> {
        Certificate::withdraw(&self.out)?;
        let options = self.depth.options(&self.selection)?;
        let mut config = Config::load(&Options { results: None, ..options.clone() })?;
        if !self.results.is_empty() {
            config.results = Results::read_from(&self.results)?.into();
        }
        let mut spec = config.port(self.port.as_deref())?.clone();
        if self.results.is_empty() {
            spec.mutants.count.get_or_insert(DEFAULT_MUTANTS);
        }
        let library = Library::open(&config.fixtures, &config.rules, &Focus::All);
        let exam = Exam::new(spec, library.into(), &config, Default::default());

        let mut flags = self.depth.flags();
        flags.extend(self.port.map(|port| ("--port", port)));
        flags.push(("--out", self.out.display().to_string()));
        let command = self.selection.rerun("certify", flags).to_string();
        let style = ProgressStyle::with_template("{msg:>14} {bar:40} {pos}/{len}")
            .expect("a valid template");
        let bar = Bar(ProgressBar::new(0).with_style(style));
        let certificate = Certificate::new(&exam, &command, &bar);
        bar.0.finish_and_clear();
        let certificate = certificate?;
        let json = certificate.write(&self.out)?;

        let facts = &certificate.facts;
        if let Some(first) = facts["failures"]["listed"].get(0) {
            let text = |key| first[key].as_str().unwrap_or_default();
            println!(
                "{} checks fail. The first is {}:\n{}\n",
                facts["failures"]["count"],
                text("trial"),
                text("report")
            );
        }
        let (fuzzed, port) = (exam.fuzzed(), exam.port()?);
        print!(
            "{}{}",
            report::summary(&*exam.summary()?, &fuzzed, port),
            report::mutant_summary(&exam.score(), &port.name)
        );
        println!(
            "verdict: {}\nwrote {} and {}",
            facts["verdict"].as_str().unwrap_or_default(),
            self.out.display(),
            json.display()
        );
        Ok(if certificate.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Progress for Bar {
    fn begin(&self, kind: &str, checks: usize) {
        // A log gets a line where a terminal gets the bar.
        if !std::io::stderr().is_terminal() {
            eprintln!(
                "{kind}{}",
                if checks > 0 { format!(": {checks} to do") } else { String::new() }
            );
        }
        self.0.reset();
        self.0.set_length(checks as u64);
        self.0.set_message(kind.to_owned());
    }

    fn advance(&self) {
        self.0.inc(1);
    }
}
