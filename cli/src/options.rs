//! The options that choose recordings and a port.

use std::path::PathBuf;

use clap::Args;
use shadowtest::Options;
use shadowtest::fuzz::Effort;
use shadowtest::mutant::MutantKind;
use shadowtest_harness::Rerun;

#[derive(Args)]
pub(crate) struct Selection {
    /// The manifest [default: shadowtest.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A recording or a folder of them, in place of the manifest's; repeatable
    #[arg(long, value_name = "PATH")]
    fixtures: Vec<PathBuf>,
    /// An address, or a code hash or file of code, meaning every account that runs it
    #[arg(long, value_name = "X")]
    replaces: Option<String>,
    /// The port's runtime code: hex, raw bytes or a compiler's artifact
    #[arg(long, value_name = "FILE")]
    runtime: Option<PathBuf>,
    /// A node, for state that a recording lacks [default: ETH_RPC_URL]
    #[arg(long, value_name = "URL")]
    rpc_url: Option<String>,
}

/// The options that say how much to check.
#[derive(Args)]
pub(crate) struct Depth {
    /// Fuzz trials for each port [default: 2]
    #[arg(long, value_name = "N")]
    seeds: Option<u64>,
    /// Sequences in each fuzz trial [default: 4000]
    #[arg(long, value_name = "N")]
    runs: Option<u64>,
    /// Calls in each sequence [default: 25]
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Mutations of each real transaction [default: 32]
    #[arg(long, value_name = "N")]
    mutations: Option<u64>,
    /// Go on fuzzing for this many seconds on all cores, and keep the corpus for later runs
    #[arg(long, value_name = "SECONDS")]
    fuzz_time: Option<u64>,
    /// Give each proof this many times its budget; 0 leaves proofs out [default: 1]
    #[arg(long, value_name = "N")]
    proof_effort: Option<u64>,
    /// Try this many mutants, where there are that many [default: none, or 300 for a certificate]
    #[arg(long, value_name = "N")]
    mutants: Option<u64>,
    /// What mutants change: `bytecode` or `source` [default: bytecode]
    #[arg(long, value_name = "K", value_parser = shadowtest::keyword::<MutantKind>)]
    mutant_kind: Option<MutantKind>,
}

impl Depth {
    pub(crate) fn options(&self, selection: &Selection) -> shadowtest::Result<Options> {
        let Self { seeds, runs, steps, mutations, fuzz_time, proof_effort, mutants, mutant_kind } =
            *self;
        let effort = Effort { seeds, runs, steps, mutations, time: fuzz_time };
        Options { effort, proof_effort, mutants, mutant_kind, ..selection.options()? }.or_from_env()
    }

    pub(crate) fn flags(&self) -> Vec<(&'static str, String)> {
        let Self { seeds, runs, steps, mutations, fuzz_time, proof_effort, mutants, mutant_kind } =
            *self;
        let numbers = [
            ("--seeds", seeds),
            ("--runs", runs),
            ("--steps", steps),
            ("--mutations", mutations),
            ("--fuzz-time", fuzz_time),
            ("--proof-effort", proof_effort),
            ("--mutants", mutants),
        ];
        let numbers =
            numbers.into_iter().filter_map(|(flag, number)| Some((flag, number?.to_string())));
        numbers
            .chain(mutant_kind.map(|kind| ("--mutant-kind", format!("{kind:?}").to_lowercase())))
            .collect()
    }
}

impl Selection {
    pub(crate) fn options(&self) -> shadowtest::Result<Options> {
        let options = Options {
            config: self.config.clone(),
            fixtures: self.fixtures.clone(),
            replaces: self.replaces.clone(),
            runtime: self.runtime.clone(),
            rpc_url: self.rpc_url.clone(),
            ..Options::default()
        };
        options.or_from_env()
    }

    /// The command line that runs `command` again, with these options and the flags in `more`.
    pub(crate) fn rerun(&self, command: &str, more: Vec<(&'static str, String)>) -> Rerun {
        let path = |flag, path: &PathBuf| (flag, path.display().to_string());
        let flags = (self.config.iter().map(|config| path("--config", config)))
            .chain(self.fixtures.iter().map(|fixtures| path("--fixtures", fixtures)))
            .chain(self.replaces.iter().map(|replaces| ("--replaces", replaces.clone())))
            .chain(self.runtime.iter().map(|runtime| path("--runtime", runtime)));
        let words = flags.chain(more).flat_map(|(flag, value)| [flag.into(), value]);
        Rerun::new(["shadowtest".into(), command.into()].into_iter().chain(words))
    }
}
