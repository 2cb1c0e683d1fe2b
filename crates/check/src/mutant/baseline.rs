//! What each input runs of the unchanged port. It is worked out once and kept in the cache, since
//! under nextest every mutant has a process of its own.

use std::path::Path;

use alloy_primitives::B256;
use serde::{Deserialize, Serialize};
use shadowtest_evm::Result;
use shadowtest_recording::files;

use crate::coverage::Reach;
use crate::fuzz::CallSequence;

/// The inputs on which the unchanged port passes, likeliest to catch a mutant first.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(crate) struct Baseline {
    pub(crate) transactions: Vec<(B256, Reach)>,
    /// Corpus sequences, each with what its last call runs of the port.
    pub(crate) sequences: Vec<(CallSequence, Reach)>,
}

impl Baseline {
    /// The baseline cached under `key`, or else a new one from `make`. An error is not cached.
    pub(crate) fn cached(key: B256, make: impl FnOnce() -> Result<Self>) -> Result<Self> {
        let path = files::cache_path(format!("baselines/{key:x}.json.zst"))?;
        let read = |path: &Path| {
            serde_json::from_slice(&files::read(path, files::MAX_RECORDING_BYTES).ok()?).ok()
        };
        if let Some(saved) = read(&path) {
            return Ok(saved);
        }
        let _lock = files::lock(&path)?;
        read(&path).map_or_else(
            || {
                let baseline = make()?;
                let packed =
                    zstd::bulk::compress(&serde_json::to_vec(&baseline).unwrap_or_default(), 1);
                files::write(&path, &packed.unwrap_or_default())?;
                Ok(baseline)
            },
            Ok,
        )
    }
}
