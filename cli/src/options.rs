//! The options that choose recordings and a port.

use std::path::PathBuf;

use clap::Args;
use shadowtest::Options;
use shadowtest::fuzz::Effort;
use shadowtest_harness::{Harness, Rerun};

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

/// The options that only `test` has.
#[derive(Args)]
pub(crate) struct Depth {
    /// Fuzz trials for each port [default: 2]
    #[arg(long, value_name = "N")]
    seeds: Option<u64>,
    /// Sessions in each fuzz trial [default: 4000]
    #[arg(long, value_name = "N")]
    runs: Option<u64>,
    /// Calls in each session [default: 25]
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Mutations of each real transaction [default: 32]
    #[arg(long, value_name = "N")]
    mutations: Option<u64>,
    /// Write the port's coverage by line to this file, or each port's to this folder
    #[arg(long, value_name = "PATH")]
    lcov: Option<PathBuf>,
}

impl Depth {
    pub(crate) fn harness(&self, selection: &Selection) -> shadowtest::Result<Harness> {
        let Self { seeds, runs, steps, mutations, .. } = *self;
        let effort = Effort { seeds, runs, steps, mutations };
        let options =
            Options { effort, lcov: self.lcov.clone(), ..selection.options()? }.or_from_env()?;
        let flags =
            [("--seeds", seeds), ("--runs", runs), ("--steps", steps), ("--mutations", mutations)];
        let flags =
            flags.into_iter().filter_map(|(flag, number)| Some((flag, number?.to_string())));
        Ok(Harness::with(options, selection.rerun(flags.collect())))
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

    /// `more` are the flags that only `test` has.
    pub(crate) fn rerun(&self, more: Vec<(&'static str, String)>) -> Rerun {
        let path = |flag, path: &PathBuf| (flag, path.display().to_string());
        let flags = (self.config.iter().map(|config| path("--config", config)))
            .chain(self.fixtures.iter().map(|fixtures| path("--fixtures", fixtures)))
            .chain(self.replaces.iter().map(|replaces| ("--replaces", replaces.clone())))
            .chain(self.runtime.iter().map(|runtime| path("--runtime", runtime)));
        let words = flags.chain(more).flat_map(|(flag, value)| [flag.into(), value]);
        Rerun::new(["shadowtest".into(), "test".into()].into_iter().chain(words))
    }
}
