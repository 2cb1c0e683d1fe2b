//! `shadowtest trace` and `shadowtest gas`.

use std::process::ExitCode;

use clap::Args;
use shadowtest::primitives::B256;
use shadowtest::recording::Focus;
use shadowtest::{Alignment, Config, Error, Options, Result, Shadow, Suite, report};

use crate::options::Selection;

/// One port with its recordings.
#[derive(Args)]
pub(crate) struct OnePort {
    #[command(flatten)]
    selection: Selection,
    /// The port, if the manifest has several
    #[arg(long, value_name = "NAME")]
    port: Option<String>,
}

#[derive(Args)]
pub(crate) struct TraceArgs {
    /// Its hash, its BLOCK::INDEX, or the name of its trial
    transaction: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    port: OnePort,
}

#[derive(Args)]
pub(crate) struct GasArgs {
    /// Show one function by opcode: its selector, name or signature, or `fallback`
    #[arg(long, value_name = "FUNCTION")]
    selector: Option<String>,
    #[command(flatten)]
    port: OnePort,
}

impl OnePort {
    fn open(&self) -> Result<Suite> {
        let config = Config::load(&Options { results: None, ..self.selection.options()? })?;
        let spec = config.port(self.port.as_deref())?.clone();
        let replays = config.replays(&Focus::All);
        replays.recordings.unreadable.iter().for_each(|file| eprintln!("warning: {}", file.error));
        Ok(Suite::new(spec, replays.into(), Default::default()))
    }
}

impl TraceArgs {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let suite = self.port.open()?;
        let (runner, recordings) = (suite.runner()?, suite.recordings());
        let wanted = self.transaction.trim().to_lowercase();
        let hash = wanted.rsplit("::").next().and_then(|last| last.parse::<B256>().ok());
        let found = recordings.transactions().find(|(stored, at)| {
            let listed = &stored.listed()[*at];
            hash.map_or_else(
                || format!("{}::{}", stored.number(), listed.index) == wanted,
                |hash| hash == listed.hash,
            )
        });
        let (stored, position) = found.ok_or_else(|| {
            Error::Config(format!("no recording has the transaction `{wanted}`; record it with `shadowtest fetch tx HASH`"))
        })?;
        let (case, shadow, _) = runner.shadow(stored, position)?;
        let Shadow::Judged(judged) = &shadow else {
            return Err(Error::Config(
                report::failure(&case, &shadow, &runner.port).unwrap_or_default(),
            ));
        };
        let alignment = Alignment::new(&judged.runs, judged);
        if self.json {
            println!("{:#}", report::trace_json(&case, judged, &alignment, &runner.port.abi));
        } else {
            print!("{}", report::trace_text(&case, judged, &alignment, &runner.port.abi));
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl GasArgs {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let suite = self.port.open()?;
        suite.failing(suite.shadows.checks(), || {});
        let (summary, port) = (suite.shadows.summary().clone(), suite.port()?);
        if summary.gas.functions.is_empty() {
            return Err(Error::Config(format!(
                "no recorded transaction runs the same with both codes, so there is nothing to compare:\n{}",
                report::summary(&summary, &[], &[], port)
            )));
        }
        match self.selector {
            None => print!("{}", report::gas(&summary.gas, port)),
            Some(function) => {
                let selector = port.abi.selector(&function)?;
                let never = || {
                    Error::Config(format!(
                        "no recorded transaction calls {}",
                        port.abi.function_name(selector)
                    ))
                };
                let calls = summary.gas.functions.get(&selector).ok_or_else(never)?.calls;
                print!(
                    "{}",
                    report::opcode_gas(
                        &suite.shadows.opcode_gas(&suite.runner()?, selector),
                        selector,
                        calls,
                        port
                    )
                );
            }
        }
        println!(
            "\nCalls are from the {} of {} transactions that are identical.",
            report::count(summary.identical),
            report::count(summary.transactions)
        );
        Ok(ExitCode::SUCCESS)
    }
}
