//! Differential fuzzing: generated calls, run by the deployed code and by the port.
//!
//! A [`Fuzzer`] holds what all seeds share. Each seed has its own corpus and its own dice, and no
//! choice depends on the order of a hash map, so a seed gives the same result anywhere.

mod actors;
mod block;
mod catalog;
mod dice;
mod extension;
mod failure;
mod foundry;
mod generate;
mod hunt;
mod layout;
mod probe;
mod recorded;
mod rig;
mod search;
mod shrink;
mod sign;
mod solve;
mod spec;
mod stage;
mod totals;

use std::sync::Arc;

use alloy_primitives::{Address, B256, Bytes, Selector, U256, keccak256};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub(crate) use self::block::BlockFuzzer;
pub use self::extension::{Extension, Scene, Transition};
pub use self::failure::{Cause, Counterexample};
pub(crate) use self::hunt::{Sample, Witness};
pub use self::layout::Form;
use self::rig::Rig;
use self::search::Search;
pub(crate) use self::search::Session;
pub use self::spec::{Effort, FuzzSpec};
use self::stage::Stages;
pub use self::totals::{Tally, Totals};
use crate::backfill::Backfill;
use crate::error::Result;
use crate::port::{Port, PortSpec};
use crate::recording::Library;

/// One generated call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Step {
    /// Its `msg.sender`, which may be a contract.
    pub from: Address,
    /// The account that it calls.
    pub to: Address,
    /// In wei.
    pub value: U256,
    /// Its calldata.
    pub input: Bytes,
    /// Seconds since the world began.
    pub time: u64,
    /// What the re-entering actor sends to the contract if it is called during this step.
    pub reentry: Bytes,
}

/// A port with the worlds that it is fuzzed in.
#[derive(Debug)]
pub struct Fuzzer {
    /// The port.
    pub port: Arc<Port>,
    spec: FuzzSpec,
    stages: Stages,
    extension: Extension,
}

/// What came of one seed, or of mutating one transaction.
#[derive(Debug, Default)]
pub struct Fuzzed {
    /// What was run.
    pub totals: Totals,
    /// The first failure, shrunk.
    pub failure: Option<Box<Counterexample>>,
    pub(crate) witnesses: Vec<Witness>,
}

impl Step {
    /// The first four bytes of its calldata.
    pub fn selector(&self) -> Option<Selector> {
        self.input.first_chunk().map(Selector::from)
    }
}

impl Fuzzer {
    /// Builds the worlds. The deployed code comes from a file, from `library` or from a node.
    pub fn new(
        spec: &PortSpec,
        port: Arc<Port>,
        library: &Library,
        backfill: &Backfill,
        extension: Extension,
    ) -> Result<Self> {
        let stages = Stages::new(&spec.fuzz, &port, library, backfill)?;
        Ok(Self { port, spec: spec.fuzz.clone(), stages, extension })
    }

    /// Runs the failures that this seed has saved, and then its sessions. A new failure is saved.
    /// The corpus is kept if it is `for_mutants`.
    pub fn seed(&self, seed: u64, for_mutants: bool) -> Result<Fuzzed> {
        let mut rigs = self.rigs(&self.port)?;
        for saved in failure::saved(&self.spec, &self.port, seed)? {
            if let Some(failure) = saved.rerun(&mut rigs)? {
                return Ok(Fuzzed { failure: Some(failure), ..Fuzzed::default() });
            }
        }
        let mut search = Search::new(&self.stages, rigs, &self.extension, seed, self.spec.steps());
        let found = search.explore(self.spec.runs() * self.spec.steps())?;
        let mut failure = found.map(|session| search.shrink(session)).transpose()?;
        if let Some(failure) = &mut failure {
            failure.save(&self.spec, &self.port, seed)?;
        }
        let (totals, witnesses) = search.finish(for_mutants)?;
        Ok(Fuzzed { totals, failure, witnesses })
    }

    /// Changes when any world does.
    pub(crate) fn fingerprint(&self) -> B256 {
        let words = self.stages.all.iter().map(|stage| stage.world.words().sorted().collect_vec());
        keccak256(format!("{:?}", words.collect_vec()))
    }

    fn rigs<'a>(&'a self, port: &'a Port) -> Result<Vec<Rig<'a>>> {
        self.stages
            .all
            .iter()
            .map(|stage| Rig::new(stage, &self.stages.catalog, port, &self.extension))
            .collect()
    }
}
