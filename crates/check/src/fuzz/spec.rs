//! The `[port.NAME.fuzz]` table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use alloy_primitives::keccak256;
use serde::Deserialize;
use serde_with::As;
use shadowtest_evm::{Error, Result};
use shadowtest_recording::{Pasted, files};
use toml::{Table, Value};

use super::saved;
use crate::build::Build;
use crate::port::Port;

const MAX_SEEDS: u64 = 100_000;
const MAX_STEPS: u64 = 10_000;
const MAX_REPEATS: u64 = 1_000_000_000;

/// How much to fuzz. What is `None` is left to the manifest, and then to the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    /// The number of fuzz trials.
    pub seeds: Option<u64>,
    /// The number of sequences in each fuzz trial.
    pub runs: Option<u64>,
    /// Calls in each sequence.
    pub steps: Option<u64>,
    /// Mutations of each real transaction.
    pub mutations: Option<u64>,
    /// Seconds for which each fuzz trial goes on.
    pub time: Option<u64>,
}

/// How a port is fuzzed.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FuzzSpec {
    seeds: Option<u64>,
    runs: Option<u64>,
    steps: Option<u64>,
    mutations: Option<u64>,
    #[serde(skip)]
    time: Option<u64>,
    /// A file with the deployed code, for when no recording has it.
    pub(super) deployed: Option<PathBuf>,
    /// Builds that accounts can name as their code.
    #[serde(default)]
    pub(super) code: BTreeMap<String, Build>,
    /// The world's accounts by name. `contract` is the one that the port replaces.
    #[serde(default)]
    pub(super) accounts: BTreeMap<String, AccountSpec>,
    /// The calls that prepare the world.
    #[serde(default)]
    pub(super) setup: Vec<Table>,
    /// Further calls, each list making one more world.
    #[serde(default)]
    pub(super) variants: BTreeMap<String, Vec<Table>>,
    #[serde(skip)]
    pub(super) base: PathBuf,
    /// Where failures are saved, if not in the cache.
    #[serde(skip)]
    failures: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AccountSpec {
    #[serde(default, with = "As::<Option<Pasted>>")]
    pub(super) address: Option<alloy_primitives::Address>,
    pub(super) balance: Option<Value>,
    /// The name of a build, hex, or a file of code.
    pub(super) code: Option<String>,
    #[serde(default)]
    pub(super) storage: Table,
}

impl FuzzSpec {
    pub(crate) fn within(self, base: &Path, code_file: Option<PathBuf>) -> Self {
        let deployed = code_file.or(self.deployed.as_ref().map(|file| base.join(file)));
        let code = self.code.into_iter().map(|(name, build)| (name, build.within(base))).collect();
        Self { deployed, code, base: base.into(), ..self }
    }

    /// Overrides the manifest's numbers with `effort`, and sets the folder for saved `failures`.
    pub fn apply(&mut self, effort: Effort, failures: Option<PathBuf>) -> Result<()> {
        self.failures = failures;
        for (name, setting, given, allowed) in [
            ("seeds", &mut self.seeds, effort.seeds, 0..=MAX_SEEDS),
            ("runs", &mut self.runs, effort.runs, 1..=MAX_REPEATS),
            ("steps", &mut self.steps, effort.steps, 1..=MAX_STEPS),
            ("mutations", &mut self.mutations, effort.mutations, 0..=MAX_REPEATS),
            ("the fuzz time", &mut self.time, effort.time, 1..=MAX_REPEATS),
        ] {
            *setting = given.or(*setting);
            if setting.is_some_and(|number| !allowed.contains(&number)) {
                return Err(Error::Config(format!(
                    "{name} must be from {} to {}",
                    allowed.start(),
                    allowed.end()
                )));
            }
        }
        Ok(())
    }

    /// The number of fuzz trials.
    pub fn seeds(&self) -> u64 {
        let cores = self.time.and_then(|_| std::thread::available_parallelism().ok());
        self.seeds.unwrap_or(cores.map_or(2, |cores| cores.get() as u64))
    }

    pub(super) fn time(&self) -> Option<Duration> {
        self.time.map(Duration::from_secs)
    }

    /// The number of sequences in each fuzz trial.
    pub fn runs(&self) -> u64 {
        self.runs.unwrap_or(4000)
    }

    pub(super) fn has_runs(&self) -> bool {
        self.runs.is_some()
    }

    /// Calls in each sequence.
    pub fn steps(&self) -> u64 {
        self.steps.unwrap_or(25)
    }

    /// Mutations of each real transaction.
    pub fn mutations(&self) -> u64 {
        self.mutations.unwrap_or(32)
    }

    /// Whether the deployed code is at hand without a recording.
    pub fn has_deployed_code(&self) -> bool {
        self.deployed.is_some()
    }

    /// The files of the failures that have been saved for `port`.
    pub(crate) fn saved_failures(&self, port: &Port) -> Result<Vec<PathBuf>> {
        saved::list(&self.failures_folder(port)?)
    }

    pub(super) fn failures_folder(&self, port: &Port) -> Result<PathBuf> {
        let pair = keccak256(format!("{} {}", port.target, port.artifact.runtime.hash_slow()));
        self.failures.clone().map_or_else(|| files::cache_path(format!("failures/{pair:x}")), Ok)
    }

    pub(super) fn describes_world(&self) -> bool {
        !(self.accounts.is_empty() && self.setup.is_empty() && self.variants.is_empty())
    }
}
