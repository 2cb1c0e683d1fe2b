//! The options that choose recordings and a port.

use std::path::PathBuf;

use clap::Args;
use shadowtest::Options;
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

impl Selection {
    pub(crate) fn options(&self) -> Options {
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

    pub(crate) fn rerun(&self) -> Rerun {
        let path = |flag, path: &PathBuf| (flag, path.display().to_string());
        let flags = (self.config.iter().map(|config| path("--config", config)))
            .chain(self.fixtures.iter().map(|fixtures| path("--fixtures", fixtures)))
            .chain(self.replaces.iter().map(|replaces| ("--replaces", replaces.clone())))
            .chain(self.runtime.iter().map(|runtime| path("--runtime", runtime)));
        let words = flags.flat_map(|(flag, value)| [flag.into(), value]);
        Rerun::new(["shadowtest".into(), "test".into()].into_iter().chain(words))
    }
}
