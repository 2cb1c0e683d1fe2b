//! Branches of a state, for what-if scenarios.

use std::sync::Arc;

use alloy_primitives::{Address, B256, U256};
use revm::bytecode::Bytecode;

use super::dirty::{DirtyStore, Over, layered_state};
use crate::error::Result;
use crate::outcome::Outcome;
use crate::world::{Account, Key, State};

/// Writes over a baseline that never changes. A clone is a branch or a snapshot, and assigning one
/// back reverts to it. Branches can run on different threads.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "a baseline is any state")]
pub struct CowState {
    baseline: Arc<dyn State + Send + Sync>,
    overlay: DirtyStore,
}

impl CowState {
    /// With no writes yet.
    pub fn new(baseline: Arc<dyn State + Send + Sync>) -> Self {
        Self { baseline, overlay: DirtyStore::default() }
    }

    /// Its writes.
    pub fn overlay(&self) -> &DirtyStore {
        &self.overlay
    }

    /// Sets one word.
    pub fn set(&mut self, key: Key, value: U256) -> Result<()> {
        self.overlay.set(key, value, &*self.baseline)
    }

    /// Makes the changes of a transaction, or none if a read fails.
    pub fn apply(&mut self, outcome: &Outcome) -> Result<()> {
        let mut overlay = self.overlay.clone();
        overlay.apply(outcome, &*self.baseline)?;
        self.overlay = overlay;
        Ok(())
    }

    fn layers(&self) -> Over<'_> {
        Over(&self.overlay, &*self.baseline)
    }
}

layered_state!(CowState);
