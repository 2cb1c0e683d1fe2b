//! Failures as files, which run before a seed's sequences from then on. Each file holds the state
//! that its calls need, so that newer recordings cannot hide the failure.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use alloy_primitives::{Address, B256, U256, hex, keccak256};
use serde::{Deserialize, Serialize};
use shadowtest_evm::{At, Error, Result, Slot, Unknown, World, WorldJson};
use shadowtest_recording::files::MAX_RECORDING_BYTES;
use shadowtest_recording::json::parse;
use shadowtest_recording::{Target, files};

use super::Step;
use super::executor::DifferentialExecutor;
use super::extension::Extension;
use super::failure::Counterexample;
use super::feedback::Feedback;
use super::initial_state::{Basis, InitialState, InitialStates};
use crate::port::{Port, Sites};

const VERSION: u32 = 2;

/// A saved failure. Users commit these, so a change needs a new [`VERSION`].
#[derive(Deserialize, Serialize)]
pub(super) struct Saved {
    version: u32,
    world: String,
    steps: Vec<Step>,
    /// A file of version 1 has no start, and begins in the present world that `world` names.
    start: Option<Start>,
    #[serde(skip)]
    path: PathBuf,
}

/// What a failure's calls start from.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Start {
    basis: Basis,
    contract: Address,
    /// The account that has the deployed code, and that code's hash.
    implementation: Option<Address>,
    deployed_code: Option<B256>,
    chain_id: u64,
    number: U256,
    timestamp: U256,
    /// The contract's own storage, and whatever else the calls read.
    state: WorldJson,
    /// The slots of that state whose values were made up.
    invented: BTreeSet<Slot>,
    /// The slots that nobody knew, and that the calls took for zero.
    guessed: BTreeSet<Slot>,
}

impl Start {
    /// The start of calls in `initial`, given the state that they `read` and found `unknown`.
    pub(super) fn new(initial: &InitialState, read: &World, unknown: &[Unknown]) -> Self {
        let mut state = initial.world.clone();
        // A mended port may read more of its own storage than the failing one did.
        state.slots.retain(|slot, _| slot.0 == initial.contract || read.slots.contains_key(slot));
        state.accounts.retain(|address, _| read.accounts.contains_key(address));
        state.codes.retain(|hash, _| state.accounts.values().any(|it| it.code_hash == *hash));
        let implementation = initial.sites.implementation;
        let invented = initial.invented.keys().filter_map(Unknown::slot);
        Self {
            basis: initial.basis,
            contract: initial.contract,
            implementation,
            deployed_code: deployed_code(initial),
            chain_id: initial.env.cfg_env.chain_id,
            number: initial.env.block_env.number,
            timestamp: initial.env.block_env.timestamp,
            invented: invented.filter(|slot| state.slots.contains_key(slot)).collect(),
            guessed: unknown.iter().filter_map(Unknown::slot).collect(),
            state: state.into(),
        }
    }

    /// The saved world, under the rules of `present`, which also fills in state that was not saved.
    fn initial(&self, name: &str, present: &InitialState) -> Result<InitialState, String> {
        if self.deployed_code != deployed_code(present) {
            return Err("it was found against other deployed code".into());
        }
        let is_direct = self.basis == Basis::Spare && self.implementation == Some(self.contract);
        let target = match present.target {
            Target::Proxy(_) if is_direct => Target::Address(self.contract),
            target => target,
        };
        let migrated = (self.basis != Basis::Spare).then_some(self.contract);
        let sites =
            Sites { implementation: self.implementation, accounts: migrated.into_iter().collect() };
        let mut initial = present.at(self.contract, target, sites);
        (initial.name, initial.basis, initial.invented) =
            (name.into(), self.basis, BTreeMap::new());
        initial.env.cfg_env.chain_id = self.chain_id;
        (initial.env.block_env.number, initial.env.block_env.timestamp) =
            (self.number, self.timestamp);

        // State fetched since for the very same block replaces the guessed and made-up values.
        let is_same_block = [self.basis, present.basis] == [Basis::Recorded; 2]
            && self.number == present.env.block_env.number;
        let mut later = std::mem::replace(&mut initial.world, self.state.clone().into());
        later.slots.retain(|slot, _| {
            !present.invented.contains_key(&Unknown::Slot(slot.0, slot.1))
                && (is_same_block || (slot.0 != self.contract && !self.guessed.contains(slot)))
        });
        if !is_same_block {
            initial.zeros.clear();
        }
        for slot in &self.invented {
            match later.slots.get(slot).filter(|_| is_same_block) {
                Some(real) => _ = initial.world.slots.insert(*slot, *real),
                None => initial.invent(
                    Unknown::Slot(slot.0, slot.1),
                    initial.world.slots.get(slot).copied().unwrap_or_default(),
                ),
            }
        }
        initial.world.fill(&later);
        Ok(initial)
    }
}

impl Counterexample {
    /// Saves this failure of `seed` in `folder`. If that goes wrong, `unsaved` says why.
    pub(super) fn save(&mut self, folder: Result<PathBuf>, seed: u64) {
        let saved = Saved {
            version: VERSION,
            world: self.world.clone(),
            steps: self.steps.clone(),
            start: Some(self.start.clone()),
            path: PathBuf::new(),
        };
        let text = format!("{:#}\n", serde_json::json!(saved));
        let name = format!("seed_{seed}-{}.json", hex::encode(&keccak256(&text)[..4]));
        let path = folder.map(|folder| folder.join(name));
        match path.and_then(|path| files::write(&path, text.as_bytes()).map(|()| path)) {
            Ok(path) => self.export(path),
            Err(error) => self.unsaved = Some(error),
        }
    }

    fn export(&mut self, saved: PathBuf) {
        let test = saved.with_extension("t.sol");
        self.files = vec![saved];
        match self.foundry.as_ref().map(|source| files::write(&test, source.as_bytes())) {
            Some(Ok(())) => self.files.push(test),
            Some(Err(error)) => self.unsaved = Some(error),
            None => {}
        }
    }
}

impl Saved {
    pub(super) fn read(path: PathBuf) -> Result<Self> {
        let text = files::read(&path, MAX_RECORDING_BYTES)?;
        let saved: Self = parse(&files::text(&text)).invalid_at(&path)?;
        let cause = match (saved.version, &saved.start) {
            (1, None) | (VERSION, Some(_)) => return Ok(Self { path, ..saved }),
            (1 | VERSION, _) => format!("`start` goes with version {VERSION}, and only with it"),
            (version, _) => format!("version {version} needs a newer shadowtest"),
        };
        Err(Error::invalid(&path, cause))
    }

    /// Runs the saved calls: `None` if the port passes them, an error if they no longer test it.
    pub(super) fn rerun(
        &self,
        present: &InitialStates,
        port: &Port,
        extension: &Extension,
    ) -> Result<Option<Box<Counterexample>>> {
        let cannot_run = |cause: String| {
            let cure = "Delete it if it is of no more use";
            Error::invalid(
                &self.path,
                format!("this saved failure can no longer be run: {cause}. {cure}"),
            )
        };
        let named = |initial: &&InitialState| initial.name == self.world;
        let states = match &self.start {
            Some(start) => {
                let like = present.all.iter().find(named).unwrap_or(&present.all[0]);
                vec![start.initial(&self.world, like).map_err(cannot_run)?]
            }
            // A world that has been renamed since may be any of them.
            None if !present.all.iter().any(|initial| named(&initial)) => present.all.clone(),
            None => present.all.iter().filter(named).cloned().collect(),
        };
        let mut obstacles = Vec::new();
        for initial in &states {
            let targets = present.targets.at(initial.contract);
            let executor = DifferentialExecutor::new(initial, &targets, port, extension);
            let mut executor =
                executor.map_err(|unplaced| cannot_run(Error::from(unplaced).to_string()))?;
            if let Some(mut failure) = Counterexample::of(&mut executor, self.steps.clone())? {
                failure.export(self.path.clone());
                return Ok(Some(failure));
            }
            obstacles.push(self.why_vacuous(&mut executor)?);
        }
        match obstacles.into_iter().collect::<Option<Vec<_>>>().and_then(|mut all| all.pop()) {
            Some(cause) => Err(cannot_run(cause)),
            None => Ok(None),
        }
    }

    /// Why the saved calls, which pass, say nothing about the port. `None` if they do test it.
    fn why_vacuous(&self, executor: &mut DifferentialExecutor<'_>) -> Result<Option<String>> {
        let (mut worlds, mut reached) = (executor.start(), false);
        for (number, step) in (1..).zip(&self.steps) {
            let compared = executor.compare(&mut worlds, step, &mut Feedback::disabled())?;
            // In version 1, which saved no state, a call that prepared the last may now be refused.
            let is_refused =
                compared.deployed.outcome.success == Some(false) && compared.accepted.is_empty();
            if is_refused && number < self.steps.len() && self.start.is_none() {
                return Ok(Some(format!("its call {number} fails in the present world")));
            }
            reached = compared.reached;
            compared.apply_to(&mut worlds);
        }
        Ok((!reached).then(|| "its last call does not reach the port".into()))
    }
}

/// The saved failures in `folder`, sorted by name.
pub(super) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = match folder.read_dir() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        entries => entries.io_at(folder)?,
    };
    let mut paths: Vec<_> =
        entries.map(|entry| Ok(entry.io_at(folder)?.path())).collect::<Result<_>>()?;
    paths.retain(|path| {
        path.extension().is_some_and(|end| end == "json") && !files::is_hidden(path)
    });
    paths.sort();
    Ok(paths)
}

/// The seed that found the failure in this file.
pub(super) fn seed_of(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.strip_prefix("seed_")?.split('-').next()?.parse().ok()
}

fn deployed_code(initial: &InitialState) -> Option<B256> {
    Some(initial.world.get(initial.sites.implementation?)?.code_hash)
}
