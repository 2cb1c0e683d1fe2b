//! The deployed side of fuzzing: its code, its recorded state, and the chain's present rules.

use std::sync::Arc;

use alloy_primitives::Address;
use revm::bytecode::Bytecode;
use shadowtest_evm::{Error, EvmEnv, Result, bytecode};
use shadowtest_recording::{Backfill, RecordingSet, Target};

use super::recorded::RecordedState;
use super::spec::FuzzSpec;
use crate::build::Artifact;

#[derive(Debug)]
pub(crate) struct Deployed {
    pub(crate) code: Bytecode,
    pub(super) recorded: Option<RecordedState>,
    pub(crate) rules: Arc<EvmEnv>,
}

impl Deployed {
    /// The code comes from a file, or else from `recordings`, or else from a node.
    pub(crate) fn find(
        spec: &FuzzSpec,
        target: Target,
        recordings: &RecordingSet,
        backfill: &Backfill,
    ) -> Result<Self> {
        let recorded = RecordedState::find(target, recordings);
        let known = match (&recorded, target, backfill.archive()) {
            (Some(recorded), ..) => Some((recorded.code.clone(), "the recordings have")),
            (_, Target::Address(address), Some(node)) => match node.code(address) {
                Ok(code) if !code.is_empty() => Some((bytecode(code), "the node has")),
                // A node's error is ignored if a file gives the code: it may be another chain's.
                Err(error) if spec.deployed.is_none() => return Err(error),
                _ => None,
            },
            _ => None,
        };
        let code = match (&spec.deployed, known) {
            (Some(file), known) => {
                let code = Artifact::read(file)?.runtime;
                let hash = code.hash_slow();
                if let Some((_, source)) = known.filter(|(known, _)| known.hash_slow() != hash) {
                    let cause = format!("is not the code that {source} for {target}");
                    return Err(Error::invalid(file, cause));
                }
                if matches!(target, Target::Code(wanted) if wanted != hash) {
                    return Err(Error::invalid(file, format!("is not {target}")));
                }
                code
            }
            (None, Some((code, _))) => code,
            (None, None) => {
                return Err(Error::Config(format!(
                    "no recording runs {target}, so there is no deployed code to fuzz against. \
                     Record a transaction, or name a file of the code: `deployed` in the port's \
                     [fuzz] table"
                )));
            }
        };
        Ok(Self { code, recorded, rules: target.newest_rules(recordings) })
    }

    /// The account on whose recorded state fuzzing runs.
    pub(crate) fn account(&self) -> Option<Address> {
        self.recorded.as_ref().map(|recorded| recorded.contract)
    }

    /// Whether the recordings show the code running on another account's storage.
    pub(crate) fn is_delegated_to(&self) -> bool {
        self.recorded.as_ref().is_some_and(|it| it.contract != it.implementation)
    }

    /// The recorded state, if sequences start from it. A manifest's world takes its place, except
    /// behind a proxy, whose code and slots only a recording knows.
    pub(super) fn state(&self, spec: &FuzzSpec, target: Target) -> Option<&RecordedState> {
        let behind_proxy = matches!(target, Target::Proxy(_));
        self.recorded.as_ref().filter(|_| behind_proxy || !spec.describes_world())
    }
}
