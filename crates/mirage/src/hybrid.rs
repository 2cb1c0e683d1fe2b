//! Reads in three tiers: local changes, a cache, and upstream at one block.

use std::sync::Arc;

use alloy_primitives::{Address, B256, U256};
use revm::bytecode::Bytecode;
use shadowtest_evm::{Account, Result, State};
use shadowtest_recording::{Pin, Upstream};

use crate::cache::Pinned;
use crate::dirty::{DirtyStore, Overlay, layered_state};
use crate::settings::Settings;

/// A fork's state. A clone stays at its block while the fork moves on.
#[derive(Clone, Debug)]
pub struct HybridDB {
    /// The local changes.
    pub dirty: DirtyStore,
    /// Upstream's state at one block.
    pub pinned: Pinned,
}

impl HybridDB {
    /// Upstream as it was after one block, however far it has gone since.
    pub fn historical(upstream: Arc<dyn Upstream>, pin: Pin, settings: &Settings) -> Self {
        Self { dirty: DirtyStore::default(), pinned: Pinned::new(upstream, pin, settings.cache) }
    }

    /// The upstream block at which this state is read.
    pub fn pin(&self) -> Pin {
        self.pinned.pin
    }

    /// Where it differs from upstream.
    pub fn differences(&self) -> &DirtyStore {
        &self.dirty
    }

    fn layers(&self) -> Overlay<'_, Pinned> {
        Overlay(&self.dirty, &self.pinned)
    }
}

layered_state!(HybridDB);
