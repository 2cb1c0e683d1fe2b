//! Branches of a state, for what-if scenarios.

use std::sync::Arc;

use alloy_primitives::{Address, B256, Bytes, U256};
use rayon::prelude::*;
use revm::bytecode::Bytecode;
use shadowtest_evm::exec::{Message, Run, execute};
use shadowtest_evm::{Account, EvmEnv, Field, Key, Result, State, bytecode};

use crate::dirty::{DirtyStore, Overlay, layered_state};

type Baseline = dyn State + Send + Sync;

/// Writes over a baseline that never changes. A clone is a branch or a snapshot, and assigning one
/// back reverts to it.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "a baseline is any state")]
pub struct CowState {
    baseline: Arc<Baseline>,
    overlay: DirtyStore,
}

impl CowState {
    /// A branch of `baseline` with no writes yet.
    pub fn new(baseline: Arc<Baseline>) -> Self {
        Self { baseline, overlay: DirtyStore::default() }
    }

    /// Its writes.
    pub fn overlay(&self) -> &DirtyStore {
        &self.overlay
    }

    /// Sets a balance, a nonce or a slot.
    pub fn set(&mut self, key: Key, value: U256) -> Result<()> {
        self.overlay.set(key, value, &[], &*self.baseline)
    }

    /// Sets an account's code.
    pub fn set_code(&mut self, address: Address, code: Bytes) -> Result<()> {
        let code = bytecode(code);
        self.overlay.set((address, Field::Code), code.hash_slow().into(), &[code], &*self.baseline)
    }

    /// Makes all slots of a contract zero.
    pub fn clear_storage(&mut self, address: Address) {
        self.overlay.clear_storage(address);
    }

    /// Runs a transaction and makes its changes, or none if it is invalid or a read fails.
    pub fn transact(&mut self, env: &EvmEnv, tx: &Message) -> Result<Run> {
        let (run, mut overlay) = (execute(self, env, tx)?, self.overlay.clone());
        overlay.apply(&run.outcome, &*self.baseline)?;
        self.overlay = overlay;
        Ok(run)
    }

    /// Plays each of `scenarios` on a branch of its own, in parallel. The results keep their order.
    pub fn what_if<S: Sync, T: Send>(
        &self,
        scenarios: &[S],
        play: impl Fn(&mut Self, &S) -> T + Sync,
    ) -> Vec<T> {
        scenarios.par_iter().map(|scenario| play(&mut self.clone(), scenario)).collect()
    }

    fn layers(&self) -> Overlay<'_, Baseline> {
        Overlay(&self.overlay, &*self.baseline)
    }
}

layered_state!(CowState);
