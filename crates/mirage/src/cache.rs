//! Upstream at one block, behind a bounded cache that moves on with the fork.
//!
//! Each move starts an epoch. An entry has the epoch since which it is known to hold, and is
//! replaced when a block changes it. So a reader that stays behind can use the entries that are no
//! newer than itself, and no read mixes two blocks.

use std::sync::{Arc, PoisonError, RwLock};

use alloy_primitives::{Address, B256, U256};
use imbl::OrdMap;
use quick_cache::sync::Cache;
use revm::bytecode::Bytecode;
use shadowtest_evm::{Account, ByLength, Field, Result, State, World, is_system_contract};
use shadowtest_recording::{Block, Pin, Upstream};

use crate::dirty::{Entry, Place};

const CODE_BYTES: u64 = 48 << 20;

/// Upstream after one block.
#[derive(Clone, Debug)]
pub struct Pinned {
    pub(super) upstream: Arc<dyn Upstream>,
    pub(super) pin: Pin,
    /// The hashes of the blocks before `pin`, kept because upstream may since have replaced them.
    passed: OrdMap<u64, B256>,
    cache: Arc<ReadCache>,
    epoch: u64,
    /// Entries from before this epoch have expired.
    floor: u64,
}

/// The cache that all clones of a [`Pinned`] share. It never keeps a failed or unknown read.
#[derive(Debug)]
struct ReadCache {
    /// The newest epoch. Only readers at this epoch add entries that later epochs may use.
    epoch: RwLock<u64>,
    /// An entry with an epoch in its key is for that epoch alone.
    entries: Cache<(Place, Option<u64>), (Entry, u64)>,
    codes: Cache<B256, Bytecode, ByLength>,
}

impl Pinned {
    pub(super) fn new(upstream: Arc<dyn Upstream>, pin: Pin, capacity: usize) -> Self {
        let cache = ReadCache {
            epoch: RwLock::new(0),
            entries: Cache::new(capacity),
            codes: Cache::with_weighter(1 << 10, CODE_BYTES, ByLength),
        };
        Self { upstream, pin, passed: OrdMap::new(), cache: cache.into(), epoch: 0, floor: 0 }
    }

    /// Upstream's state after the block `pin`. No account or slot cached so far is used for it.
    pub fn at(&self, pin: Pin) -> Self {
        let mut newest = self.cache.epoch.write().unwrap_or_else(PoisonError::into_inner);
        *newest += 1;
        Self { pin, passed: OrdMap::new(), epoch: *newest, floor: *newest, ..self.clone() }
    }

    /// Moves past the next block without its diffs. Entries outlast `lifetime` such blocks.
    pub(super) fn pass(&mut self, block: &Block, lifetime: u64) {
        self.advance(block, lifetime, |_| {});
    }

    /// Moves past the next block, and updates the cache from `seen`, the state that the block left.
    pub(super) fn refresh(&mut self, block: &Block, seen: World, destroys: bool) {
        // No diff shows the slots of a destroyed contract, or who is paid for an uncle.
        let lifetime = if destroys || !block.ommers.is_empty() { 0 } else { u64::MAX };
        self.advance(block, lifetime, |pinned| {
            let ReadCache { entries, codes, .. } = &*pinned.cache;
            let accounts = seen.accounts.into_iter().filter(|_| block.ommers.is_empty());
            let accounts =
                accounts.map(|(at, account)| (Place::Account(at), Entry::Account(account)));
            let slots = seen.slots.into_iter();
            let slots = slots.map(|((at, slot), word)| (Place::Slot(at, slot), Entry::Word(word)));
            for (place, entry) in accounts.chain(slots).filter(|(place, _)| is_traced(place)) {
                // A trace shows an empty account only by leaving it out, which is too weak to cache.
                if entry != Entry::Account(Account::EMPTY) {
                    entries.insert((place, None), (entry, pinned.epoch));
                } else if entries.peek(&(place, None)).is_some_and(|(cached, _)| cached != entry) {
                    entries.remove(&(place, None));
                }
            }
            for (hash, code) in seen.codes.into_iter().filter(|code| !codes.contains_key(&code.0)) {
                codes.insert(hash, code);
            }
            for address in block.paid_outside_transactions().into_keys() {
                entries.remove(&(Place::Account(address), None));
            }
        });
    }

    fn advance(&mut self, block: &Block, lifetime: u64, update: impl FnOnce(&Self)) {
        let cache = self.cache.clone();
        let mut newest = cache.epoch.write().unwrap_or_else(PoisonError::into_inner);
        // If another clone has moved on first, the entries follow its blocks, so all expire here.
        let lifetime = if *newest == self.epoch { lifetime } else { 0 };
        *newest += 1;
        self.passed.insert(self.pin.number, self.pin.hash);
        self.passed.remove(&self.pin.number.wrapping_sub(256));
        (self.pin, self.epoch) = (block.pin(), *newest);
        self.floor = self.floor.max(self.epoch.saturating_sub(lifetime));
        update(self);
    }

    fn read(
        &self,
        place: Place,
        fetch: impl FnOnce() -> Result<Option<Entry>>,
    ) -> Result<Option<Entry>> {
        let ReadCache { epoch, entries, codes } = &*self.cache;
        // Upstream cannot be asked for a code by its hash, so an account is no use without it.
        let lacks_code =
            |account: Account| account.has_code() && !codes.contains_key(&account.code_hash);
        let usable = |(entry, since): &(Entry, u64)| {
            (self.floor..=self.epoch).contains(since) && !entry.account().is_some_and(lacks_code)
        };
        let keys = [(place, None), (place, Some(self.epoch))];
        if let Some((entry, _)) = keys.iter().find_map(|key| entries.get(key).filter(usable)) {
            return Ok(Some(entry));
        }
        let Some(entry) = fetch()? else { return Ok(None) };
        let newest = epoch.read().unwrap_or_else(PoisonError::into_inner);
        let moves_on = *newest == self.epoch && is_traced(&place);
        entries.insert(keys[usize::from(!moves_on)], (entry.clone(), self.epoch));
        Ok(Some(entry))
    }
}

/// Whether transactions' diffs show every change to `place`. They leave out system calls.
fn is_traced(place: &Place) -> bool {
    !matches!(place, Place::Slot(address, _) if is_system_contract(*address))
}

impl State for Pinned {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        let fetch = || {
            Ok(self.upstream.account(self.pin, address)?.map(|(account, code)| {
                code.into_iter().for_each(|code| self.cache.codes.insert(account.code_hash, code));
                Entry::Account(account)
            }))
        };
        Ok(self.read(Place::Account(address), fetch)?.and_then(|entry| entry.account()))
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        Ok(self.cache.codes.get(&hash))
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        let fetch = || {
            // A contract that exists only locally is not worth asking about.
            let owner = self.read(Place::Account(address), || Ok(None))?;
            let blank = owner.and_then(|owner| owner.account()?.word(Field::Slot(slot)));
            let ask = || self.upstream.slot(self.pin, address, slot);
            Ok(blank.map_or_else(ask, |zero| Ok(Some(zero)))?.map(Entry::Word))
        };
        Ok(self.read(Place::Slot(address, slot), fetch)?.and_then(|entry| entry.word()))
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        let own = (number == self.pin.number).then_some(self.pin.hash);
        if let Some(hash) = own.or(self.passed.get(&number).copied()) {
            return Ok(Some(hash));
        }
        let fetch = || Ok(self.upstream.hash(number)?.map(|hash| Entry::Word(hash.into())));
        Ok(self
            .read(Place::BlockHash(number), fetch)?
            .and_then(|entry| entry.word())
            .map(B256::from))
    }
}
