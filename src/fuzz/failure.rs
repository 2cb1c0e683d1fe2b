//! A failure: what it is, and how it is saved to be run first next time.

use std::collections::BTreeMap;
use std::path::PathBuf;

use alloy_primitives::{Address, keccak256};
use serde::{Deserialize, Serialize};

use super::rig::Rig;
use super::{Form, FuzzSpec, Step, foundry};
use crate::abi::Abi;
use crate::error::{At, Error, Result};
use crate::files::{self, MAX_RECORDING_BYTES};
use crate::port::Port;
use crate::recording::parse;
use crate::shadow::Judged;
use crate::world::{Unknown, World};

const VERSION: u32 = 1;

/// Calls of which the last one fails.
#[derive(Debug)]
pub struct Counterexample {
    /// The name of the world that they start in.
    pub world: String,
    /// The names of its accounts.
    pub names: BTreeMap<Address, String>,
    /// What is known of their functions.
    pub abi: Abi,
    /// The calls.
    pub steps: Vec<Step>,
    /// How the last is formed.
    pub form: Form,
    /// The state that the last runs on.
    pub before: World,
    /// Whether it finds what the call before it left in transient storage.
    pub joined: bool,
    /// What is wrong with it.
    pub cause: Cause,
    /// State that the last read as empty because its recording lacks it.
    pub guessed: Vec<Unknown>,
    /// Where it was saved, and where its Foundry test is.
    pub files: Vec<PathBuf>,
    foundry: Option<String>,
}

/// What is wrong with a call.
#[derive(Debug)]
pub enum Cause {
    /// The two codes differ.
    Differs(Box<Judged>),
    /// The invariant with this name does not hold.
    Invariant(String),
}

/// A saved failure. Users commit these, so a change needs a new [`VERSION`].
#[derive(Deserialize, Serialize)]
pub(super) struct Saved {
    version: u32,
    world: String,
    steps: Vec<Step>,
    #[serde(skip)]
    path: PathBuf,
}

impl Counterexample {
    /// `None` if no step fails.
    pub(super) fn of(rig: &mut Rig<'_>, mut steps: Vec<Step>) -> Result<Option<Box<Self>>> {
        let Some((at, worlds, cause)) = rig.first_failure(&mut steps, &mut 0)? else {
            return Ok(None);
        };
        steps.truncate(at + 1);
        let foundry = match &cause {
            Cause::Differs(judged) => Some(foundry::test(rig, &steps, judged, &worlds.deployed)),
            Cause::Invariant(_) => None,
        };
        let (world, names, form) =
            (rig.stage.name.clone(), rig.stage.names.clone(), rig.catalog.form(&steps[at]));
        Ok(Some(Box::new(Self {
            world,
            names,
            abi: rig.stage.abi.clone(),
            steps,
            form,
            joined: at > 0
                && [&worlds.deployed, worlds.port()].iter().any(|it| !it.transient.is_empty()),
            before: worlds.deployed,
            cause,
            guessed: Vec::new(),
            files: Vec::new(),
            foundry,
        })))
    }

    pub(super) fn save(&mut self, spec: &FuzzSpec, port: &Port, seed: u64) -> Result<()> {
        let saved = Saved {
            version: VERSION,
            world: self.world.clone(),
            steps: self.steps.clone(),
            path: PathBuf::new(),
        };
        let text = format!("{:#}\n", serde_json::json!(saved));
        let name =
            format!("seed_{seed}-{}.json", alloy_primitives::hex::encode(&keccak256(&text)[..4]));
        let path = folder(spec, port)?.join(name);
        files::write(&path, text.as_bytes())?;
        self.export(path)
    }

    fn export(&mut self, saved: PathBuf) -> Result<()> {
        self.files = vec![saved.clone()];
        if let Some(test) = &self.foundry {
            self.files.push(saved.with_extension("t.sol"));
            files::write(&self.files[1], test.as_bytes())?;
        }
        Ok(())
    }
}

impl Saved {
    /// A world that has been renamed since may be any of them.
    pub(super) fn rerun(self, rigs: &mut [Rig<'_>]) -> Result<Option<Box<Counterexample>>> {
        let renamed = rigs.iter().all(|rig| rig.stage.name != self.world);
        for rig in rigs.iter_mut().filter(|rig| renamed || rig.stage.name == self.world) {
            if let Some(mut failure) = Counterexample::of(rig, self.steps.clone())? {
                failure.export(self.path)?;
                return Ok(Some(failure));
            }
        }
        Ok(None)
    }
}

/// The failures that are this seed's to run. Those of seeds that no longer run are shared out.
pub(super) fn saved(spec: &FuzzSpec, port: &Port, seed: u64) -> Result<Vec<Saved>> {
    let paths =
        folder(spec, port)?.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|end| end == "json") && !files::is_hidden(path))
        .collect();
    let owner = |path: &PathBuf| {
        path.file_name()?.to_str()?.strip_prefix("seed_")?.split('-').next()?.parse::<u64>().ok()
    };
    paths.retain(|path| owner(path).unwrap_or(0) % spec.seeds().max(1) == seed);
    paths.sort();
    let read = |path: PathBuf| {
        let saved: Saved =
            parse(&files::text(&files::read(&path, MAX_RECORDING_BYTES)?)).invalid_at(&path)?;
        if saved.version != VERSION {
            return Err(Error::invalid(
                &path,
                format!("version {} needs a newer shadowtest", saved.version),
            ));
        }
        Ok(Saved { path, ..saved })
    };
    paths.into_iter().map(read).collect()
}

fn folder(spec: &FuzzSpec, port: &Port) -> Result<PathBuf> {
    let cached = || files::cache_path(format!("failures/{:x}", port.artifact.runtime.hash_slow()));
    spec.failures.clone().map_or_else(cached, Ok)
}
