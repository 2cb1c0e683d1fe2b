//! The fork's state after any of its blocks, from memory or from its store.

use std::sync::{Arc, MutexGuard};

use alloy_primitives::B256;
use shadowtest_evm::{Error, Result, lock};
use shadowtest_mirage::{Action, Checkpoint, Position, Settings};
use shadowtest_recording::Upstream;

use super::chain::{BranchPoint, Chain};
use super::history;
use super::store::Store;

/// How many accounts and slots are cached for the state after one old block.
const CACHE: usize = 1 << 13;

impl Chain {
    /// Where the fork stood after the block `number`, which is no later than the head.
    pub(super) fn position(&self, number: u64) -> Result<Position> {
        match self.fork.position(number) {
            Some(recent) => Ok(recent.clone()),
            None => Ok(self.checkpoint(number)?.position.clone()),
        }
    }

    /// The checkpoint of a block before the head.
    pub(super) fn checkpoint(&self, number: u64) -> Result<Arc<Checkpoint>> {
        if let Some(recent) = self.fork.past.get(&number) {
            return Ok(recent.clone());
        }
        let load = || match number < self.fork.start {
            true => Ok(Checkpoint { position: self.upstream_at(number)?, done: Vec::new() }),
            false => self.load_checkpoint(number),
        };
        let key = (number, self.stored().rewinds);
        if number >= self.stored().number {
            return Err(lost(number, "a branch keeps the state of its last 128 blocks"));
        }
        self.shared.old_states.get_or_insert_with(&key, || load().map(Arc::new))
    }

    /// The hash of its block `number`, unless that is from before the fork or was not kept.
    pub(super) fn hash_of(&self, number: u64) -> Result<Option<B256>> {
        if let Some(recent) = self.fork.position(number) {
            return Ok(Some(recent.head.hash));
        }
        if let Some(mined) = self.blocks.get(&number) {
            return Ok(Some(mined.patch.block.hash));
        }
        if !(self.fork.start..self.stored().number).contains(&number) {
            return Ok(None);
        }
        self.store_with(number)?.hash(number)
    }

    /// The store, if what it has of the block `number` and earlier ones is still this chain's. A
    /// branch shares the fork's store, which a revert or a reorganisation rewrites.
    pub(super) fn store_with(&self, number: u64) -> Result<MutexGuard<'_, Store>> {
        let store = lock(&self.shared.store);
        match number < self.fork.start || store.still_has(number, self.stored().rewinds) {
            true => Ok(store),
            false => Err(Error::Config(format!(
                "this branch's history around block {number} is not available: the fork has since \
                 gone back beyond that block"
            ))),
        }
    }

    /// Undoes a reorganisation that goes back further than the checkpoints in memory, and returns
    /// how many blocks that took.
    pub(super) fn undo_deeply(&mut self) -> Result<u64> {
        let (source, head) = (&self.shared.source, self.number());
        let oldest = self.fork.past.get_min().map_or(head, |oldest| oldest.0);
        if source.head()? < oldest {
            return Err(Error::NoCommonBlock);
        }
        // Blocks whose hashes were not kept come first, then the shared ones, then the replaced.
        let (mut first, mut replaced) = (self.fork.start, oldest);
        while first < replaced {
            let middle = first.midpoint(replaced);
            match self.hash_of(middle)? {
                Some(hash) if source.hash(middle)? != Some(hash) => replaced = middle,
                _ => first = middle + 1,
            }
        }
        let common = replaced.checked_sub(1).filter(|common| *common >= self.fork.start);
        let common = common.ok_or(Error::NoCommonBlock)?;
        let mut position = self.position(common)?;
        position.state.pinned = self.fork.state().pinned.at(position.forked.pin());

        let mut actions = Vec::new();
        for number in common..oldest {
            let [sets, done] = lock(&self.shared.store).actions(number)?;
            let base_fee = self.history().patch(number + 1)?.and_then(|patch| patch.base_fee);
            actions.extend(sets.into_iter().filter(|_| number > common));
            actions.extend(done.into_iter().chain([Action::Block(base_fee)]));
        }
        self.fork.undo_past(position, &actions);
        self.rewind().map(|()| head - common)
    }

    /// Up to where the store's history is this chain's.
    fn stored(&self) -> BranchPoint {
        self.branched.unwrap_or(BranchPoint { number: self.number(), rewinds: self.rewinds.len() })
    }

    /// Upstream after its block `number`, with no local differences.
    pub(super) fn upstream_at(&self, number: u64) -> Result<Position> {
        let settings = Settings { cache: CACHE, ..Settings::clone(&self.fork.settings) };
        Position::upstream(self.shared.source.clone(), number, &settings)
    }

    fn load_checkpoint(&self, number: u64) -> Result<Checkpoint> {
        let store = self.store_with(number)?;
        let dirty = store.differences(number)?;
        let dirty = dirty.ok_or_else(|| lost(number, "the version that ran it kept 128 blocks"))?;
        let (hash, [sets, done]) = (store.hash(number)?, store.actions(number)?);
        drop(store);

        let mut position = match number < self.fork.now.forked.header.number {
            true => self.upstream_at(number)?,
            false => Position { head: self.fork.now.forked.clone(), ..self.fork.now.clone() },
        };
        if let Some(patch) = self.history().patch(number)? {
            let mut head = patch.block;
            head.header.base_fee_per_gas = patch.base_fee.or(head.header.base_fee_per_gas);
            position.head = head.into();
        }
        let is_own = number > position.forked.header.number;
        if hash != Some(if is_own { &position.head } else { &position.forked }.hash) {
            return Err(history::replaced(number));
        }
        (position.state.dirty, position.sets) = (dirty, sets.iter().collect());
        Ok(Checkpoint { position, done })
    }
}

fn lost(number: u64, reason: &str) -> Error {
    Error::Config(format!("historical state is not available at block {number}: {reason}"))
}
