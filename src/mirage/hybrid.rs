//! Reads in three tiers: local changes, a cache, and upstream at one block.

use std::sync::Arc;

use alloy_primitives::{Address, B256, U256};
use revm::bytecode::Bytecode;

use super::cache::Pinned;
use super::dirty::{DirtyStore, Over, layered_state};
use super::{Pin, Settings, Upstream};
use crate::error::Result;
use crate::world::{Account, State};

/// A fork's state. A clone stays at its block while the fork moves on.
#[derive(Clone, Debug)]
pub struct HybridDB {
    pub(super) dirty: DirtyStore,
    pub(super) pinned: Pinned,
}

impl HybridDB {
    /// Upstream as it was after one block, however far it has gone since.
    pub fn historical(upstream: Arc<dyn Upstream>, pin: Pin, settings: &Settings) -> Self {
        Self { dirty: DirtyStore::default(), pinned: Pinned::new(upstream, pin, settings.cache) }
    }

    /// The block that its reads are of.
    pub fn pin(&self) -> Pin {
        self.pinned.pin
    }

    /// Where it differs from upstream.
    pub fn differences(&self) -> &DirtyStore {
        &self.dirty
    }

    fn layers(&self) -> Over<'_, Pinned> {
        Over(&self.dirty, &self.pinned)
    }
}

layered_state!(HybridDB);
