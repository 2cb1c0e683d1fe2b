//! Reads in three tiers: local changes, a cache, and upstream at one block.

use std::sync::{Arc, PoisonError, RwLock};

use alloy_primitives::map::B256Map;
use alloy_primitives::{Address, B256, U256};
use quick_cache::sync::Cache;
use revm::bytecode::Bytecode;

use super::dirty::{DirtyStore, Over, layered_state};
use super::{Pin, Upstream};
use crate::chain::SYSTEM_CONTRACTS;
use crate::error::Result;
use crate::outcome::Outcome;
use crate::recording::Recording;
use crate::world::{Account, Field, State};

/// A fork's state. A clone stays at its block while the fork moves on.
#[derive(Clone, Debug)]
pub struct HybridDB {
    pub(super) dirty: DirtyStore,
    pub(super) pinned: Pinned,
}

/// Upstream after one block.
#[derive(Clone, Debug)]
pub(super) struct Pinned {
    pub(super) upstream: Arc<dyn Upstream>,
    pub(super) pin: Pin,
    cache: Arc<ReadCache>,
}

/// Answers that all hold for the same block. Failures and unknowns are never kept.
#[derive(Debug)]
struct ReadCache {
    capacity: usize,
    accounts: Cache<Address, Account>,
    slots: Cache<(Address, U256), U256>,
    hashes: Cache<u64, B256>,
    /// Not bounded, since upstream cannot be asked for code by its hash.
    codes: RwLock<B256Map<Bytecode>>,
}

impl HybridDB {
    /// The block that its reads are of.
    pub fn pin(&self) -> Pin {
        self.pinned.pin
    }

    /// Where it differs from upstream.
    pub fn differences(&self) -> &DirtyStore {
        &self.dirty
    }

    fn layers(&self) -> Over<'_> {
        Over(&self.dirty, &self.pinned)
    }
}

layered_state!(HybridDB);

impl Pinned {
    pub(super) fn new(upstream: Arc<dyn Upstream>, pin: Pin, capacity: usize) -> Self {
        let cache = ReadCache {
            capacity,
            accounts: Cache::new(capacity),
            slots: Cache::new(capacity),
            hashes: Cache::new(256),
            codes: RwLock::default(),
        };
        Self { upstream, pin, cache: cache.into() }
    }

    /// Moves to any block, with nothing cached.
    pub(super) fn jump(&mut self, pin: Pin) {
        *self = Self::new(self.upstream.clone(), pin, self.cache.capacity);
    }

    /// Moves past the next block, whose diffs keep the cache current.
    pub(super) fn advance(&mut self, recording: &Recording) {
        let block = &recording.block;
        let outcomes = || recording.transactions.iter().map(|tx| &tx.outcome);
        self.pin = Pin::new(block.header.number, block.hash);
        // No diff shows mining rewards or the slots of a destroyed contract, and a clone that
        // shares the cache stays behind.
        if !block.header.difficulty.is_zero()
            || outcomes().flat_map(Outcome::destroyed).next().is_some()
            || Arc::get_mut(&mut self.cache).is_none()
        {
            return self.jump(self.pin);
        }
        let ReadCache { accounts, slots, .. } = &*self.cache;
        for &((address, field), value) in outcomes().flat_map(|outcome| &outcome.writes) {
            match (field, accounts.peek(&address)) {
                (Field::Slot(slot), _) => _ = slots.replace((address, slot), value, true),
                (Field::Code, _) => _ = accounts.remove(&address),
                (_, Some(account)) => accounts.insert(address, account.with(field, value)),
                (_, None) => {}
            }
        }
        block.withdrawals.iter().for_each(|paid| _ = accounts.remove(&paid.address));
    }
}

fn cached<K: Eq + std::hash::Hash, V: Copy>(
    cache: &Cache<K, V>,
    key: K,
    fetch: impl FnOnce() -> Result<Option<V>>,
) -> Result<Option<V>> {
    match cache.get(&key) {
        None => Ok(fetch()?.inspect(|value| cache.insert(key, *value))),
        found => Ok(found),
    }
}

impl State for Pinned {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        cached(&self.cache.accounts, address, || {
            let Some((account, code)) = self.upstream.account(self.pin, address)? else {
                return Ok(None);
            };
            let mut codes = self.cache.codes.write().unwrap_or_else(PoisonError::into_inner);
            codes.extend(code.map(|code| (account.code_hash, code)));
            Ok(Some(account))
        })
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        Ok(self.cache.codes.read().unwrap_or_else(PoisonError::into_inner).get(&hash).cloned())
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        let fetch = || self.upstream.slot(self.pin, address, slot);
        match SYSTEM_CONTRACTS.contains(&address) {
            // These change outside of any transaction's diff.
            true => fetch(),
            false => cached(&self.cache.slots, (address, slot), fetch),
        }
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        match number == self.pin.number {
            true => Ok(Some(self.pin.hash)),
            false => cached(&self.cache.hashes, number, || self.upstream.hash(number)),
        }
    }
}
