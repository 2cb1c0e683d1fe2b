//! All that a client can see, at one moment.

use std::sync::{Arc, Mutex, OnceLock};

use imbl::{OrdMap, OrdSet, Vector};
use quick_cache::sync::Cache;
use serde::Serialize;
use serde_json::Value;
use shadowtest_evm::{EvmEnv, Key, Result};
use shadowtest_mirage::{Catalog, Checkpoint, FetchedBlock, Followed, Follower, Network};
use shadowtest_recording::{Block, Recording, Upstream};

use super::controls::Controls;
use super::drive::Driver;
use super::events::Events;
use super::history::History;
use super::launch::Launch;
use super::mined::{BlockPatch, Mined};
use super::origin::ForkOrigin;
use super::relay::Relay;
use super::report;
use super::source::UpstreamSource;
use super::stats::Stats;
use super::store::Store;

/// How many blocks are kept whole in memory. Earlier ones are fetched again and patched.
const WHOLE_BLOCKS: u64 = 64;

const GWEI: u128 = 1_000_000_000;

#[derive(Clone, Debug)]
pub(super) struct Chain {
    pub(super) shared: Arc<Shared>,
    pub(super) fork: Follower,
    pub(super) origin: ForkOrigin,
    pub(super) controls: Controls,
    /// Whether the fork follows past blocks on demand, rather than upstream's head as it grows.
    pub(super) plays_history: bool,
    pub(super) branched: Option<BranchPoint>,
    /// A random number, which changes whenever the state at a block that clients have seen may have.
    pub(super) revision: u64,
    /// The recent blocks. A branch has no store, so it keeps all of its own.
    pub(super) blocks: OrdMap<u64, Arc<Mined>>,
    /// The block to which each revert and reorganisation went back.
    pub(super) rewinds: Vector<u64>,
    /// The words that the user's transactions have written on a driven Anvil.
    pub(super) driven: OrdSet<Key>,
    /// The rules of the head, and its answer to `eth_getBlockByNumber`.
    pub(super) env: Arc<EvmEnv>,
    pub(super) head_json: Arc<Value>,
    /// The blocks that the current update has added. The hub takes them before it publishes.
    pub(super) news: Vec<Arc<Followed>>,
}

/// Where a branch left the fork, whose store has the history before that.
#[derive(Clone, Copy, Debug)]
pub(super) struct BranchPoint {
    pub(super) number: u64,
    /// How many rewinds the fork had had.
    pub(super) rewinds: usize,
}

/// What the fork and its branches have in common.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) launch: Launch,
    pub(super) network: Network,
    pub(super) catalog: Catalog,
    pub(super) source: Arc<UpstreamSource>,
    pub(super) store: Arc<Mutex<Store>>,
    pub(super) events: Events,
    pub(super) stats: Mutex<Stats>,
    pub(super) relay: Arc<Relay>,
    pub(super) driver: Option<Driver>,
    pub(super) url: OnceLock<String>,
    /// Whether upstream was down or behind at the start, so the state was not checked against it.
    pub(super) is_unchecked: bool,
    /// Upstream's older blocks.
    pub(super) old_blocks: Cache<u64, Arc<Recording>>,
    /// The states after older blocks, by number and by how many rewinds the fork had had.
    pub(super) old_states: Cache<(u64, usize), Arc<Checkpoint>>,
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

    pub(super) fn is_branch(&self) -> bool {
        self.branched.is_some()
    }

    /// A detached copy that mines at once, and that is never saved.
    pub(super) fn branch(&self) -> Self {
        let point = BranchPoint { number: self.number(), rewinds: self.rewinds.len() };
        let branched = self.branched.or(Some(point));
        let mut branch = Self { branched, revision: fastrand::u64(..), ..self.clone() };
        branch.detach();
        (branch.controls.manual_mining, branch.controls.mining_interval) = (false, None);
        branch
    }

    pub(super) fn history(&self) -> History<'_> {
        History { chain: self }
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

    pub(super) fn follow(&mut self, fetched: FetchedBlock) -> Result<()> {
        report::received(self, &fetched);
        if let Some(driver) = &self.shared.clone().driver {
            driver.learn(self)?;
        }
        let base_fee = self.controls.base_fee.map(|(fee, _)| fee);
        let followed = self.fork.follow(fetched.with_base_fee(base_fee))?;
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
                Some(fetched) => {
                    self.follow(fetched)?;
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
        let seconds = self.fork.chain().block_seconds();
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

    /// The median tip of the last real block, or one gwei if it has no transactions in memory.
    pub(super) fn tip(&self) -> u128 {
        let last =
            self.blocks.get(&self.fork.now.forked.header.number).and_then(|mined| mined.view.get());
        last.filter(|view| view.transactions().len() > view.local().len())
            .map_or(GWEI, |view| view.tips(&[50.0])[0].max(1))
    }

    /// A copy of the chain with one more block, mined from the pending transactions.
    pub(super) fn with_pending_block(&self) -> Result<Self> {
        let mut pending = self.clone();
        let followed = pending.fork.mine(self.next_block())?;
        pending.add(followed, true)?;
        Ok(pending)
    }

    /// Reverts to `snapshot`. As on anvil, of the controls only the clock and the base fee go back.
    pub(super) fn revert_to(&mut self, snapshot: &Self) {
        let (kept, now) =
            (self.last_common_block(snapshot), std::mem::replace(self, snapshot.clone()));
        let Controls { clock_offset, next_timestamp, base_fee, .. } = self.controls;
        self.controls = Controls { clock_offset, next_timestamp, base_fee, ..now.controls };
        self.rewinds = now.rewinds;
        self.rewinds.push_back(kept);
    }

    /// The number of the last block of `earlier` that no revert or reorganisation has since undone.
    pub(super) fn last_common_block(&self, earlier: &Self) -> u64 {
        let since = self.rewinds.iter().rev().take(self.rewinds.len() - earlier.rewinds.len());
        since.copied().fold(earlier.number(), u64::min)
    }

    /// Makes the fork's position the head, after the fork has gone back further than `blocks` reach.
    pub(super) fn rewind(&mut self) -> Result<()> {
        let (number, head) = (self.number(), self.fork.head().clone());
        let patch = self.history().patch(number)?.unwrap_or_else(|| BlockPatch::none(head));
        self.blocks = OrdMap::unit(number, Arc::new(Mined { patch, view: OnceLock::new() }));
        self.head_json = Arc::new(self.history().view(number)?.map(|view| view.json(false)).into());
        self.env = self.fork.env()?.into();
        self.rewinds.push_back(number);
        Ok(())
    }

    /// Drops older blocks from memory, since the store and upstream can give them again.
    pub(super) fn trim(&mut self) {
        let oldest = self.number().saturating_sub(WHOLE_BLOCKS);
        while let Some(number) =
            self.blocks.get_min().map(|it| it.0).filter(|it| *it < oldest && !self.is_branch())
        {
            self.blocks.remove(&number);
        }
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
                .history()
                .patches(number - 1, number - 1)?
                .pop()
                .unwrap_or_else(|| BlockPatch::none(Block::clone(parent)));
            self.blocks.insert(number - 1, Arc::new(Mined { patch, view: OnceLock::new() }));
        }
        self.head_json = Arc::new(mined.view.get().map(|view| view.json(false)).into());
        self.blocks.insert(number, mined.into());
        self.env = self.fork.env()?.into();
        self.controls.pass_block();
        self.news.push(followed.into());
        Ok(())
    }
}
