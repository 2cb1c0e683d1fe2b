//! What each input runs of the unchanged port. It is worked out once and kept in the cache, since
//! under nextest every mutant has a process of its own.

use std::path::Path;

use alloy_primitives::{B256, Bytes};
use serde::{Deserialize, Serialize};

use crate::coverage::Coverage;
use crate::error::Result;
use crate::files;
use crate::fuzz::Session;

/// The inputs on which the unchanged port passes, likeliest to catch a mutant first.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(crate) struct Baseline {
    pub(crate) transactions: Vec<(B256, Reach)>,
    /// The last call of each is the one that matters.
    pub(crate) sessions: Vec<(Session, Reach)>,
}

/// One bit for each offset of the port's code.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Reach(Bytes);

impl Reach {
    pub(crate) fn of(coverage: &Coverage) -> Self {
        let mut bits = Vec::new();
        for pc in coverage.offsets() {
            bits.resize(bits.len().max(pc / 8 + 1), 0);
            bits[pc / 8] |= 1 << (pc % 8);
        }
        Self(bits.into())
    }

    pub(super) fn has(&self, pc: usize) -> bool {
        self.0.get(pc / 8).is_some_and(|byte| byte >> (pc % 8) & 1 == 1)
    }
}

impl Baseline {
    /// The one saved under `key`, or else a new one from `make`, unless that finds a failure.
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
