//! All that a client can see, at one moment.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, OnceLock};

use alloy_evm::EvmEnv;
use alloy_primitives::B256;
use imbl::{OrdMap, OrdSet, Vector};
use quick_cache::sync::Cache;
use serde::Serialize;
use serde_json::Value;

use super::controls::Controls;
use super::drive::Driver;
use super::events::Events;
use super::mined::{Mined, Patch, View};
use super::open::Origin;
use super::relay::Relay;
use super::source::Source;
use super::stats::Stats;
use super::store::Store;
use super::{Launch, lock, report};
use crate::error::{Error, Result};
use crate::mirage::follower::local_env;
use crate::mirage::{Arrival, Catalog, Detail, Followed, Follower, Network, Upstream};
use crate::recording::{Block, Recording};
use crate::world::Key;

/// How many blocks are kept whole in memory. Earlier ones are fetched again and patched.
const WHOLE_BLOCKS: u64 = 64;

#[derive(Clone, Debug)]
pub(super) struct Chain {
    pub(super) shared: Arc<Shared>,
    pub(super) fork: Follower,
    pub(super) origin: Origin,
    pub(super) controls: Controls,
    /// Whether it waits to be asked for each block.
    pub(super) plays_history: bool,
    pub(super) is_branch: bool,
    /// The recent blocks. A branch has no store, so it keeps all of its own.
    pub(super) blocks: OrdMap<u64, Arc<Mined>>,
    /// The block to which each revert and reorganisation went back.
    pub(super) rewinds: Vector<u64>,
    /// The words that the user's transactions have written on a driven Anvil.
    pub(super) driven: OrdSet<Key>,
    /// The rules of the head, and its answer to `eth_getBlockByNumber`.
    pub(super) env: Arc<EvmEnv>,
    pub(super) head_json: Arc<Value>,
    /// The blocks that the change in hand has added.
    pub(super) news: Vec<Arc<Followed>>,
}

/// What the fork and its branches have in common.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) launch: Launch,
    pub(super) network: Network,
    pub(super) catalog: Catalog,
    pub(super) source: Arc<Source>,
    pub(super) store: Mutex<Store>,
    pub(super) events: Events,
    pub(super) stats: Mutex<Stats>,
    pub(super) relay: Relay,
    pub(super) driver: Option<Driver>,
    pub(super) url: OnceLock<String>,
    /// Whether it started during an outage, with state that has yet to be held against upstream.
    pub(super) is_unchecked: bool,
    /// Earlier blocks as upstream has them, and forks of it from before this one.
    pub(super) old_blocks: Cache<u64, Arc<Recording>>,
    pub(super) old_forks: Cache<u64, Follower>,
}

/// When a sent transaction is mined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Pace {
    /// With the next real block, when that comes.
    Live,
    /// At once, with the next real block.
    History,
    /// At once, in a block of its own.
    Detached,
}

impl Chain {
    pub(super) fn number(&self) -> u64 {
        self.fork.head().header.number
    }

    pub(super) fn pace(&self) -> Pace {
        match (self.fork.detached, self.plays_history) {
            (true, _) => Pace::Detached,
            (_, true) => Pace::History,
            _ => Pace::Live,
        }
    }

    pub(super) fn detach(&mut self) {
        if !self.fork.detached {
            self.fork.detach();
            self.controls.set_clock(self.fork.head().header.timestamp);
        }
    }

    pub(super) fn follow(&mut self, arrival: Arrival) -> Result<()> {
        report::received(self, &arrival);
        if let Some(driver) = &self.shared.clone().driver {
            driver.learn(self)?;
        }
        let base_fee = self.controls.base_fee.map(|(fee, _)| fee);
        let followed = self.fork.follow(arrival.with_base_fee(base_fee))?;
        self.add(followed, false)?;
        self.detach_after_recordings()
    }

    pub(super) fn detach_after_recordings(&mut self) -> Result<()> {
        if self.shared.source.node().is_none() && self.shared.source.head()? == self.number() {
            self.detach();
        }
        Ok(())
    }

    /// Makes the next block now. History that has reached upstream's head turns live instead.
    pub(super) fn produce(&mut self) -> Result<()> {
        match self.pace() {
            Pace::Live => {}
            Pace::History => match self.fork.fetch(self.shared.source.head()?)? {
                Some(arrival) => {
                    self.follow(arrival)?;
                }
                None => self.plays_history = false,
            },
            Pace::Detached => {
                let followed = self.fork.mine(self.next_block())?;
                self.add(followed, true)?;
            }
        }
        Ok(())
    }

    /// The next block if detached, and otherwise a guess at it.
    pub(super) fn next_block(&self) -> Block {
        let seconds = if self.shared.network == Network::Base { 1 } else { 12 };
        let mut block = self.fork.next_block(if self.fork.detached { 0 } else { seconds });
        if self.fork.detached {
            self.controls.shape(&mut block);
        }
        block.header.base_fee_per_gas = self.next_base_fee();
        block
    }

    pub(super) fn next_base_fee(&self) -> Option<u64> {
        let usual = self.fork.next_base_fee()?;
        Some(self.controls.base_fee.map_or(usual, |(fee, _)| fee))
    }

    /// As it would be with the pending transactions in one more block.
    pub(super) fn pending(&self) -> Result<Self> {
        let mut pending = self.clone();
        let followed = pending.fork.mine(self.next_block())?;
        pending.add(followed, true)?;
        Ok(pending)
    }

    /// As on anvil, only the clock and the base fee go back with the state.
    pub(super) fn revert_to(&mut self, snapshot: &Self) {
        let (kept, now) = (self.kept_of(snapshot), std::mem::replace(self, snapshot.clone()));
        let Controls { clock_offset, next_timestamp, base_fee, .. } = self.controls;
        self.controls = Controls { clock_offset, next_timestamp, base_fee, ..now.controls };
        self.rewinds = now.rewinds;
        self.rewinds.push_back(kept);
    }

    /// The last block that it still has of what it was `earlier`.
    pub(super) fn kept_of(&self, earlier: &Self) -> u64 {
        let since = self.rewinds.iter().rev().take(self.rewinds.len() - earlier.rewinds.len());
        since.copied().fold(earlier.number(), u64::min)
    }

    /// Lets go of the blocks that the store has, or upstream.
    pub(super) fn trim(&mut self) {
        let oldest = self.number().saturating_sub(WHOLE_BLOCKS);
        while let Some(number) =
            self.blocks.get_min().map(|it| it.0).filter(|it| *it < oldest && !self.is_branch)
        {
            self.blocks.remove(&number);
        }
    }

    /// The block with this number, if it has one.
    pub(super) fn view(&self, number: u64) -> Result<Option<Arc<View>>> {
        let recent = self.blocks.get(&number);
        if let Some(view) = recent.and_then(|mined| mined.view.get()) {
            return Ok(Some(view.clone()));
        }
        if number > self.number() {
            return Ok(None);
        }
        let patch = self.patch(number)?;
        let view = match patch {
            Some(patch) if patch.is_own => patch.view([].iter()),
            _ => {
                let Some(real) = self.upstreams(number, patch.as_ref().map(|it| it.block.hash))?
                else {
                    return Ok(None);
                };
                patch
                    .unwrap_or_else(|| Patch::none(real.block.clone()))
                    .view(real.transactions.iter())
            }
        };
        let view = Arc::new(view);
        Ok(Some(recent.map_or(&view, |mined| mined.view.get_or_init(|| view.clone())).clone()))
    }

    /// The last of these blocks whose transactions only upstream has.
    pub(super) fn last_not_at_hand(&self, blocks: RangeInclusive<u64>) -> Option<u64> {
        let at_hand =
            |number: &u64| self.blocks.get(number).is_some_and(|it| it.view.get().is_some());
        let last_real = self.fork.now.forked.header.number.min(*blocks.end());
        (*blocks.start()..=last_real).rfind(|number| !at_hand(number))
    }

    /// How a block differs from upstream's, if it does or is recent.
    pub(super) fn patch(&self, number: u64) -> Result<Option<Patch>> {
        match self.blocks.get(&number) {
            Some(mined) => Ok(Some(mined.patch.clone())),
            None => Ok(self.patches(number, number)?.pop()),
        }
    }

    /// The patches of a range of blocks that differ from upstream's, in order.
    pub(super) fn patches(&self, first: u64, last: u64) -> Result<Vec<Patch>> {
        let in_memory = self.blocks.get_min().map_or(u64::MAX, |oldest| oldest.0);
        let mut patches =
            lock(&self.shared.store).patches(first..in_memory.min(last.saturating_add(1)))?;
        let recent = self.blocks.range(first..).take_while(|(number, _)| **number <= last);
        patches.extend(recent.map(|(_, mined)| &mined.patch).filter(|it| !it.is_none()).cloned());
        Ok(patches)
    }

    /// The block that has the transaction with this hash. For a local one it may have no others,
    /// so that its receipt needs no upstream.
    pub(super) fn find_transaction(&self, hash: B256) -> Result<Option<Arc<View>>> {
        let mut recent = self.blocks.values().rev().filter_map(|mined| mined.view.get());
        if let Some(view) = recent.find(|view| view.find(hash).is_some()) {
            return Ok(Some(view.clone()));
        }
        let stored = lock(&self.shared.store).find(hash)?.filter(|number| *number <= self.number());
        let view = match stored {
            Some(number) => self.patch(number)?.map(|patch| Arc::new(patch.view([].iter()))),
            None if self.fork.pending().any(|tx| tx.hash == hash) => None,
            None => self
                .shared
                .source
                .find_transaction(hash)?
                .map(|number| self.view(number))
                .transpose()?
                .flatten(),
        };
        Ok(view.filter(|view| view.find(hash).is_some()))
    }

    /// The number of its block with this hash.
    pub(super) fn find_block(&self, hash: B256) -> Result<Option<u64>> {
        if let Some((number, _)) =
            self.blocks.iter().rev().find(|(_, mined)| mined.patch.block.hash == hash)
        {
            return Ok(Some(*number));
        }
        let stored = lock(&self.shared.store).find(hash)?;
        let found = stored
            .map_or_else(|| self.shared.source.find_block(hash), |number| Ok(Some(number)))?;
        let view = found.map(|number| self.view(number)).transpose()?.flatten();
        Ok(found.filter(|_| view.is_some_and(|view| view.shown.block.hash == hash)))
    }

    /// The rules under which a block's receipts are shown.
    pub(super) fn env_of(&self, view: &View) -> Result<EvmEnv> {
        let block = &view.shown.block;
        let forked = &self.fork.now.forked;
        let real = if block.header.number > forked.header.number { forked } else { block };
        local_env(real, block, &self.fork.settings)
    }

    fn add(&mut self, followed: Followed, is_own: bool) -> Result<()> {
        let (mined, number) = (Mined::new(&followed, is_own), self.number());
        self.rewinds.extend((followed.undone > 0).then(|| number - 1));
        while let Some(undone) =
            self.blocks.get_max().map(|last| last.0).filter(|last| *last >= number)
        {
            self.blocks.remove(&undone);
        }
        // The block that the fork started from can be replaced too.
        let parent = self.fork.position(number - 1).map(|position| &position.head);
        if let Some(parent) = parent.filter(|it| {
            self.blocks.get(&(number - 1)).is_none_or(|old| old.patch.block.hash != it.hash)
        }) {
            let patch = self
                .patches(number - 1, number - 1)?
                .pop()
                .unwrap_or_else(|| Patch::none(Block::clone(parent)));
            self.blocks.insert(number - 1, Arc::new(Mined { patch, view: OnceLock::new() }));
        }
        self.head_json = Arc::new(mined.view.get().map(|view| view.json(false)).into());
        self.blocks.insert(number, mined.into());
        self.env = self.fork.env()?.into();
        self.controls.pass_block();
        self.news.push(followed.into());
        Ok(())
    }

    /// A block as upstream has it, which must have this hash if one is known.
    fn upstreams(&self, number: u64, hash: Option<B256>) -> Result<Option<Arc<Recording>>> {
        let Shared { source, old_blocks, .. } = &*self.shared;
        let is_right = |real: &Arc<Recording>| hash.is_none_or(|hash| hash == real.block.hash);
        if let Some(real) = old_blocks.get(&number).filter(is_right) {
            return Ok(Some(real));
        }
        let real = match &**source {
            Source::Recorded(run) if number <= run.start() => {
                let Some(block) = run.header(number)? else { return Ok(None) };
                Recording { fixture: None, whole: false, block, transactions: Vec::new() }
            }
            _ => source.block(number, Detail::Receipts)?,
        };
        let real = Some(Arc::new(real)).filter(is_right);
        let real =
            real.ok_or_else(|| Error::Node(format!("upstream has replaced block {number}")))?;
        old_blocks.insert(number, real.clone());
        Ok(Some(real))
    }
}
