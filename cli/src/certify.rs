//! `shadowtest certify`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use shadowtest::certificate::Certificate;
use shadowtest::recording::Focus;
use shadowtest::{Config, Options, ProgressListener, Result, Results, Suite, report};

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
        let suite = Suite::new(spec, config.replays(&Focus::All).into(), Default::default());

        let mut flags = self.depth.flags();
        flags.extend(self.port.map(|port| ("--port", port)));
        flags.push(("--out", self.out.display().to_string()));
        let command = self.selection.rerun("certify", flags).to_string();
        let style = ProgressStyle::with_template("{msg:>14} {bar:40} {pos}/{len}")
            .expect("a valid template");
        let bar = Bar(ProgressBar::new(0).with_style(style));
        let certificate = Certificate::new(&suite, &command, &bar);
        bar.0.finish_and_clear();
        let certificate = certificate?;
        let json = certificate.write(&self.out)?;

        let (conclusion, fuzzed, port) =
            (&certificate.conclusion, suite.fuzzing.totals(), suite.port()?);
        let result = conclusion.result(port, |_| false);
        if let Err(failure) = &result {
            println!("{}\n", failure.report);
        }
        print!(
            "{}{}{}",
            report::summary(&suite.shadows.summary(), &fuzzed, &conclusion.untested, port),
            report::proof_summary(&suite.proofs.results(), port),
            report::mutant_summary(&suite.mutants.score(&suite.spec.mutants), &port.name)
        );
        println!(
            "verdict: {}\nwrote {} and {}",
            conclusion.verdict,
            self.out.display(),
            json.display()
        );
        Ok(if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl ProgressListener for Bar {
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
