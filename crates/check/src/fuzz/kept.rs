//! The corpus of a timed campaign, which is kept in the cache and starts later runs.

use std::path::PathBuf;

use alloy_primitives::keccak256;
use revm::bytecode::Bytecode;
use shadowtest_evm::Result;
use shadowtest_recording::files::MAX_RECORDING_BYTES;
use shadowtest_recording::{Target, files};

use super::initial_state::InitialStates;
use super::sequence::CallSequence;
use super::{Step, saved};

/// Each sequence with the name of its world, since new recordings change the worlds' positions.
type Stored = Vec<(String, Vec<Step>)>;

/// A folder with a file for each seed. It belongs to the deployed code, and so outlives a port.
#[derive(Debug)]
pub(super) struct KeptCorpus(PathBuf);

impl KeptCorpus {
    pub(super) fn of(target: Target, deployed: &Bytecode) -> Result<Self> {
        let name = keccak256(format!("{target} {}", deployed.hash_slow()));
        files::cache_path(format!("corpus/{name:x}")).map(Self)
    }

    /// The sequences of the files that `is_own` picks. The cache may lose anything, so a file that
    /// cannot be read counts as empty.
    pub(super) fn read(
        &self,
        states: &InitialStates,
        is_own: impl Fn(&PathBuf) -> bool,
    ) -> Vec<CallSequence> {
        let paths = saved::list(&self.0).unwrap_or_default().into_iter().filter(is_own);
        let stored = paths.filter_map(|path| {
            serde_json::from_slice::<Stored>(&files::read(&path, MAX_RECORDING_BYTES).ok()?).ok()
        });
        let sequences = stored.flatten().map(|(world, steps)| {
            let initial = states.all.iter().position(|it| it.name == world).unwrap_or(0);
            CallSequence { group: 0, initial, steps }
        });
        sequences.collect()
    }

    pub(super) fn write(
        &self,
        seed: u64,
        states: &InitialStates,
        sequences: impl Iterator<Item = CallSequence>,
    ) -> Result<()> {
        let stored: Stored =
            sequences.map(|it| (states.all[it.initial].name.clone(), it.steps)).collect();
        let path = self.0.join(format!("seed_{seed}-corpus.json"));
        files::write(&path, serde_json::json!(stored).to_string().as_bytes())
    }
}
