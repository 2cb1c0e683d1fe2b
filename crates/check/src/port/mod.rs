//! A port: new code, what it replaces, and how it may differ.

mod accept;
mod assume;
mod call;
mod patch;
mod placement;

use alloy_primitives::{B256, Bytes, Selector, keccak256};
use shadowtest_evm::abi::Abi;
use shadowtest_recording::Target;
use shadowtest_symbolic::Assumption;

pub use self::accept::Accept;
pub(crate) use self::accept::mappings_of;
pub(crate) use self::assume::{Assume, CallState, Moment};
pub use self::call::CallSpec;
pub(crate) use self::call::Names;
pub(crate) use self::patch::CodePatch;
pub(crate) use self::placement::{Sites, Unplaced, free_call};
use crate::build::Artifact;
use crate::entry_point::EntryPoint;

/// A port that is ready to run.
#[derive(Debug)]
pub struct Port {
    /// Its part of the names of trials.
    pub name: String,
    /// What it replaces.
    pub target: Target,
    /// Its code, and what the compiler said about it.
    pub artifact: Artifact,
    /// For decoding reports.
    pub abi: Abi,
    /// The differences that are intended.
    pub accepts: Vec<Accept>,
    /// What its proofs may take for granted, and the other checks hold it to.
    pub assumptions: Vec<Assumption>,
    pub(crate) constructor: Option<(CallSpec, Bytes)>,
    pub(crate) migration: Vec<(CallSpec, Bytes)>,
    /// The change to its code, if it is a bytecode mutant.
    pub(crate) patch: Option<CodePatch>,
}

impl Port {
    /// A hash of all that its verdicts depend on, which is the same in any folder.
    pub(crate) fn fingerprint(&self) -> B256 {
        let Self { target, artifact, accepts, assumptions, constructor, migration, .. } = self;
        let code = (artifact.runtime.hash_slow(), artifact.creation.as_ref().map(keccak256));
        keccak256(format!("{:?}", (target, code, accepts, assumptions, constructor, migration)))
    }

    /// The functions that it declares. Its dispatcher may have more.
    pub(crate) fn declared(&self) -> impl Iterator<Item = Selector> {
        self.artifact.abi.functions().map(|function| function.selector())
    }

    /// The position of the accepted difference that allows `entry` to go unexercised.
    pub(crate) fn untested(&self, entry: EntryPoint) -> Option<usize> {
        self.accepts.iter().position(|accept| accept.covers_untested(entry))
    }

    /// The length of the code that creates it, with the constructor's arguments.
    pub(crate) fn init_code_size(&self) -> usize {
        let arguments = self.constructor.iter().map(|(_, arguments)| arguments);
        self.artifact.creation.iter().chain(arguments).map(|bytes| bytes.len()).sum()
    }

    pub(crate) fn patched(&self, patch: CodePatch) -> Self {
        let Artifact { runtime, creation, has_immutables, .. } = &self.artifact;
        let artifact = Artifact {
            runtime: patch.apply(runtime),
            creation: creation.clone(),
            has_immutables: *has_immutables,
            ..Artifact::default()
        };
        Self { patch: Some(patch), ..self.rebuilt(artifact) }
    }

    /// The same port with other code. The copy is only run, so it needs no ABI.
    pub(crate) fn rebuilt(&self, artifact: Artifact) -> Self {
        Self {
            name: self.name.clone(),
            target: self.target,
            artifact,
            abi: Abi::default(),
            accepts: self.accepts.clone(),
            assumptions: self.assumptions.clone(),
            constructor: self.constructor.clone(),
            migration: self.migration.clone(),
            patch: None,
        }
    }
}
