//! Keeping up with upstream, block by block and across its reorganisations.

use std::sync::Arc;

use alloy_consensus::Header;
use alloy_primitives::{U256, keccak256};
use imbl::OrdMap;
use shadowtest_evm::{Error, EvmEnv, MidBlockState, Result};
use shadowtest_recording::{Block, Upstream};

use crate::action::{Action, Actions};
use crate::block_start::BlockStart;
use crate::cow::CowState;
use crate::executor::BlockExecutor;
use crate::fetched_block::FetchedBlock;
use crate::followed::{Followed, Real};
use crate::hybrid::HybridDB;
use crate::router::WatchList;
use crate::settings::{Mode, Settings};

/// How many blocks back a [`Follower`] keeps its state in memory, and so the deepest reorganisation
/// that it can undo by itself. Mainnet finalises within two epochs.
pub const RECENT_BLOCKS: usize = 128;

/// A fork that follows upstream. A clone is a snapshot, and shares all that the two have in common.
#[derive(Clone, Debug)]
pub struct Follower {
    /// The fork's head and current state.
    pub now: Position,
    /// How the fork follows upstream.
    pub settings: Arc<Settings>,
    /// The block that it forked from.
    pub start: u64,
    /// Whether it has left upstream, and mines its own blocks.
    pub detached: bool,
    /// The contracts that local transactions have changed, or that the user watches.
    pub watch: WatchList,
    /// What is to be done at the top of the next block.
    pub queue: Actions,
    /// A checkpoint for each recent block before the head, by block number.
    pub past: OrdMap<u64, Arc<Checkpoint>>,
}

/// Where a fork stands after a block.
#[derive(Clone, Debug)]
pub struct Position {
    /// The newest block.
    pub head: Arc<Block>,
    /// The last block from upstream, which is the head until the fork mines its own.
    pub forked: Arc<Block>,
    /// The fork's state after `head`.
    pub state: HybridDB,
    /// The settings made since the head. They are already applied to `state`.
    pub sets: Actions,
}

/// A position, and what was done at the top of the block after it.
#[derive(Debug)]
pub struct Checkpoint {
    /// Where the fork stood before the block.
    pub position: Position,
    /// What the user did at the top of the block.
    pub done: Vec<Action>,
}

impl Follower {
    /// A fork of upstream as it is after the block `start`.
    pub fn new(upstream: Arc<dyn Upstream>, start: u64, settings: Settings) -> Result<Self> {
        let mut fork = Self {
            now: Position::upstream(upstream, start, &settings)?,
            start,
            detached: settings.mode == Mode::None,
            settings: settings.into(),
            watch: WatchList::default(),
            queue: Actions::default(),
            past: OrdMap::new(),
        };
        fork.watch_as_configured()?;
        Ok(fork)
    }

    /// A fork from `offset` blocks before upstream's head.
    pub fn near_head(upstream: Arc<dyn Upstream>, offset: u64, settings: Settings) -> Result<Self> {
        let start = upstream.head()?.saturating_sub(offset);
        Self::new(upstream, start, settings)
    }

    /// Its newest block.
    pub fn head(&self) -> &Block {
        &self.now.head
    }

    /// The fork's position after the block `number`, if that block is recent.
    pub fn position(&self, number: u64) -> Option<&Position> {
        let past = || Some(&self.past.get(&number)?.position);
        if number == self.head().header.number { Some(&self.now) } else { past() }
    }

    /// The state after the head, with what has been set since.
    pub fn state(&self) -> &HybridDB {
        &self.now.state
    }

    /// A branch of the current state, which stays at this block while the fork moves on.
    pub fn branch(&self) -> CowState {
        CowState::new(Arc::new(self.state().clone()))
    }

    /// The chain id of local transactions.
    pub fn chain_id(&self) -> u64 {
        self.settings.chain_id.unwrap_or(self.now.forked.chain_id)
    }

    /// The EVM environment of local transactions at the head.
    pub fn env(&self) -> Result<EvmEnv> {
        local_env(&self.now.forked, self.head(), &self.settings)
    }

    /// The chain that it follows.
    pub fn upstream(&self) -> &dyn Upstream {
        &*self.now.state.pinned.upstream
    }

    /// The contracts that local changes have reached.
    pub fn watch_list(&self) -> &WatchList {
        &self.watch
    }

    /// Follows the next block, if upstream has one. After an error, the same block is next.
    pub fn step(&mut self) -> Result<Option<Followed>> {
        self.fetch(self.upstream().head()?)?.map(|fetched| self.follow(fetched)).transpose()
    }

    /// Fetches the first block of upstream's chain that the fork lacks. `head` is upstream's head.
    pub fn fetch(&self, head: u64) -> Result<Option<FetchedBlock>> {
        let pinned = &self.now.state.pinned;
        if self.detached || head < self.start {
            return Ok(None);
        }
        if head > pinned.pin.number {
            let fetched = FetchedBlock::fetch(pinned, head, &self.settings)?;
            if fetched.block.header.parent_hash == pinned.pin.hash {
                return Ok(Some(fetched));
            }
        }
        let earlier = self.past.values().rev().map(|checkpoint| &checkpoint.position);
        let positions = [&self.now].into_iter().chain(earlier);
        for position in positions.filter(|position| position.head.header.number <= head) {
            let (pinned, number) = (&position.state.pinned, position.head.header.number);
            let theirs = header(self.upstream(), number)?;
            let replaced = theirs.hash != position.head.hash;
            if replaced && number > self.start {
                continue;
            }
            // A node that has merely fallen behind is waited for.
            if number == head {
                return Ok(None);
            }
            let mut pinned = pinned.clone();
            if replaced {
                pinned = pinned.at(theirs.pin());
            }
            let fetched = FetchedBlock::fetch(&pinned, head, &self.settings)?;
            return Ok(Some(FetchedBlock { new_start: replaced.then_some(theirs), ..fetched }));
        }
        Err(Error::NoCommonBlock)
    }

    /// Follows a block, after undoing those that it replaces. An error changes nothing.
    pub fn follow(&mut self, mut fetched: FetchedBlock) -> Result<Followed> {
        let mut next = self.clone();
        let undone = next.undo_to(fetched.block.header.number - 1);
        if let Some(start) = fetched.new_start.take() {
            next.restart_from(start);
        }
        if next.detached || next.head().hash != fetched.block.header.parent_hash {
            return Err(Error::Node("upstream reorganised while a block was fetched".into()));
        }

        let (before, settings, env) =
            (next.now.clone(), next.settings.clone(), fetched.env.clone());
        let mut executor = before.executor(&fetched.block, &env, &next.watch, &settings);
        fetched.base_fee = fetched.base_fee.or(next.queue.base_fee());
        let mut shown = fetched.block.clone();
        shown.header.base_fee_per_gas = fetched.base_fee.or(shown.header.base_fee_per_gas);
        executor.open_real(&fetched.block)?;
        let done =
            executor.local(&mut next.queue, &local_env(&fetched.block, &shown, &settings)?)?;
        let fates = executor.real(&mut fetched.transactions)?;
        executor.close_real(&fetched.block)?;
        let BlockExecutor {
            mut dirty,
            upstream: MidBlockState { seen, destroyed, .. },
            watch,
            followed,
            ..
        } = executor;
        let FetchedBlock { block, transactions, base_fee, is_head, .. } = fetched;
        for (address, amount) in block.paid_outside_transactions() {
            dirty.credit(address, amount);
        }
        let mut pinned = before.state.pinned.clone();
        match followed.approximate {
            true => pinned.pass(&block, settings.cache_lifetime),
            false => pinned.refresh(&block, seen, !destroyed.is_empty()),
        }

        let block = Arc::new(block);
        (next.now.forked, next.watch) = (block.clone(), watch);
        next.advance(
            Checkpoint { position: before, done },
            shown.into(),
            HybridDB { dirty, pinned },
        );
        if is_head {
            next.queue = next.queue.all_due();
        }
        next.redo_settings()?;
        *self = next;
        let real = transactions.into_iter().zip(fates).map(|(it, (fate, route))| Real {
            tx: it.real,
            fate,
            route,
        });
        Ok(Followed { block, base_fee, real: real.collect(), undone, ..followed })
    }

    /// Stops following for good, so that it can mine blocks of its own.
    pub fn detach(&mut self) {
        self.detached = true;
    }

    /// The block that [`Self::mine`] is given by default, `seconds` after the head.
    pub fn next_block(&self, seconds: u64) -> Block {
        let (head, empty) = (self.head(), self.head().emptied());
        let header = Header {
            number: head.header.number + 1,
            parent_hash: head.hash,
            timestamp: head.header.timestamp.saturating_add(seconds),
            base_fee_per_gas: self.next_base_fee(),
            mix_hash: keccak256(head.hash),
            ..empty.header
        };
        Block { header, ..empty }
    }

    /// The next block's base fee. While following, it derives from upstream's, never an override.
    pub fn next_base_fee(&self) -> Option<u64> {
        let last = if self.detached { self.head() } else { &self.now.forked };
        self.chain().next_base_fee(&last.header)
    }

    /// The state after the pending transactions, if they were at the top of `block`.
    pub fn pending_state(&self, block: &Block, env: &EvmEnv) -> Result<HybridDB> {
        let mut executor = self.now.executor(&self.now.forked, env, &self.watch, &self.settings);
        executor.open_own(block)?;
        executor.local(&mut self.queue.all_due(), env)?;
        Ok(HybridDB { dirty: executor.dirty, pinned: self.now.state.pinned.clone() })
    }

    /// Detaches, and mines a block with the pending transactions. An error changes nothing.
    pub fn mine(&mut self, mut block: Block) -> Result<Followed> {
        let (before, mut queue) = (self.now.clone(), self.queue.all_due());
        let env = local_env(&before.forked, &block, &self.settings)?;
        let mut executor = before.executor(&before.forked, &env, &self.watch, &self.settings);
        executor.open_own(&block)?;
        let done = executor.local(&mut queue, &env)?;
        let dequeued = executor.close_own(&block)?;
        let BlockExecutor { mut dirty, watch, followed, .. } = executor;
        block.set_requests(followed.local.iter().flat_map(|(tx, _)| &tx.outcome.logs), dequeued);
        block.seal(followed.local.iter().map(|(tx, _)| tx));
        dirty.add_block(block.header.number, block.hash);

        let (block, pinned) = (Arc::new(block), before.state.pinned.clone());
        (self.detached, self.queue, self.watch) = (true, queue, watch);
        self.advance(
            Checkpoint { position: before, done },
            block.clone(),
            HybridDB { dirty, pinned },
        );
        Ok(Followed { block, ..followed })
    }

    fn advance(&mut self, checkpoint: Checkpoint, head: Arc<Block>, state: HybridDB) {
        self.past.insert(checkpoint.position.head.header.number, checkpoint.into());
        self.past.remove(&head.header.number.wrapping_sub(RECENT_BLOCKS as u64 + 1));
        (self.now.head, self.now.state, self.now.sets) = (head, state, Actions::default());
    }

    /// Goes back to a `position` from before its checkpoints. `actions` are all that the user did
    /// between that and the oldest checkpoint, and are queued to be redone with the later ones.
    pub fn undo_past(&mut self, position: Position, actions: &[Action]) {
        self.undo_to(0);
        let later = self.now.sets.0.values().chain(self.queue.0.values());
        (self.queue, self.now) = (actions.iter().chain(later).collect(), position);
    }

    /// Undoes the blocks after `number`, and queues the user's actions in them to be redone.
    fn undo_to(&mut self, number: u64) -> usize {
        let undone: Vec<_> = self.past.range(number..).map(|entry| entry.1.clone()).collect();
        for checkpoint in undone.iter().rev() {
            let [shown, real] =
                [&self.now.head, &self.now.forked].map(|it| it.header.base_fee_per_gas);
            let block = Action::Block(shown.filter(|_| shown != real));
            let later = self.now.sets.0.values().chain(self.queue.0.values());
            self.queue = checkpoint.done.iter().chain([&block]).chain(later).collect();
            self.now = checkpoint.position.clone();
            self.past.remove(&self.now.head.header.number);
        }
        undone.len()
    }

    /// Redoes the settings that the user made after the block that the head has just replaced.
    fn redo_settings(&mut self) -> Result<()> {
        while let Some((place, Action::Set(setting))) = self.queue.0.get_min().cloned() {
            setting.make(&mut self.now.state.dirty, &self.now.state.pinned)?;
            self.now.sets.push(Action::Set(setting));
            self.queue.0.remove(&place);
        }
        Ok(())
    }

    /// Moves the fork to a new starting block. So far it has only settings, which are queued again.
    fn restart_from(&mut self, start: Block) {
        self.queue = self.now.sets.0.values().chain(self.queue.0.values()).collect();
        let (pinned, head) = (self.now.state.pinned.at(start.pin()), Arc::new(start));
        let state = HybridDB { dirty: Default::default(), pinned };
        self.now = Position { forked: head.clone(), head, state, sets: Actions::default() };
    }
}

/// Checkpoints are compared by identity, not by content.
impl PartialEq for Checkpoint {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Position {
    /// Upstream as it is after the block `number`, with no local differences.
    pub fn upstream(upstream: Arc<dyn Upstream>, number: u64, settings: &Settings) -> Result<Self> {
        let head = Arc::new(header(&*upstream, number)?);
        let state = HybridDB::historical(upstream, head.pin(), settings);
        Ok(Self { forked: head.clone(), head, state, sets: Actions::default() })
    }

    /// An executor for the block after this position. `real` gives the block hashes, and the slots
    /// that a block's opening system calls write.
    pub(super) fn executor<'a>(
        &'a self,
        real: &Block,
        env: &'a EvmEnv,
        watch: &WatchList,
        settings: &'a Settings,
    ) -> BlockExecutor<'a> {
        let mut upstream = BlockStart::of(&self.state.pinned, real.pin());
        upstream.seen.block_hashes.extend(&real.block_hashes);
        let (dirty, watch) = (self.state.dirty.clone(), watch.clone());
        let followed = Followed::default();
        BlockExecutor { dirty, upstream, watch, followed, settings, env, tracer: None }
    }
}

/// The rules of local transactions in `block`. They stay those of the last `real` block, however
/// far time has been moved.
pub fn local_env(real: &Block, block: &Block, settings: &Settings) -> Result<EvmEnv> {
    let (mut env, header) = (real.env(&settings.rules)?, &block.header);
    // EIP-3607 is off so that a contract can be impersonated as a sender.
    env.cfg_env.disable_eip3607 = true;
    env.cfg_env.chain_id = settings.chain_id.unwrap_or(real.chain_id);
    let at = &mut env.block_env;
    (at.number, at.timestamp) = (U256::from(header.number), U256::from(header.timestamp));
    (at.beneficiary, at.gas_limit) = (header.beneficiary, header.gas_limit);
    at.basefee = header.base_fee_per_gas.unwrap_or_default();
    at.prevrandao = at.prevrandao.map(|_| header.mix_hash);
    Ok(env)
}

fn header(upstream: &dyn Upstream, number: u64) -> Result<Block> {
    upstream.header(number)?.ok_or_else(|| Error::Config(format!("upstream has no block {number}")))
}
