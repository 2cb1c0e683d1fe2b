//! Keeping up with upstream, block by block and across its reorganisations.

use std::collections::VecDeque;
use std::sync::Arc;

use alloy_primitives::{Address, Bytes, U256};
use revm::bytecode::Bytecode;
use revm::context::TxEnv;

use super::block::Passage;
use super::hybrid::Pinned;
use super::{CowState, DirtyStore, Followed, HybridDB, Pin, Upstream};
use crate::error::{Error, Result};
use crate::rules::Rules;
use crate::world::{Field, Key, State, Unknown, bytecode};

/// The deepest reorganisation that can be followed. Mainnet finalises within two epochs.
const MAX_UNDONE: usize = 128;

/// Which real transactions are run on local state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Those that meet a local difference. The rest keep their real outcome.
    #[default]
    Exact,
    /// Every one. This is the reference, which `Exact` must equal.
    All,
}

/// How a fork follows.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Which real transactions are run.
    pub mode: Mode,
    /// The chain id of local transactions.
    pub chain_id: u64,
    /// Whether state that upstream does not have reads as empty. Otherwise it is an error.
    pub unknown_is_empty: bool,
    /// How many accounts, and how many slots, are cached.
    pub cache: usize,
    /// Upstream's forks.
    pub rules: Rules,
}

/// A fork that follows upstream.
#[derive(Debug)]
pub struct Follower {
    state: HybridDB,
    settings: Settings,
    /// The differences as the last block left them.
    settled: DirtyStore,
    /// What has been done since, or was in blocks that have been undone.
    actions: Vec<Action>,
    pending: Vec<Action>,
    past: VecDeque<Checkpoint>,
    undone: usize,
}

#[derive(Clone, Debug)]
enum Action {
    Set(Key, U256, Option<Bytecode>),
    Send(Box<TxEnv>),
}

/// How things stood before a block, and what was done at its top.
#[derive(Debug)]
struct Checkpoint {
    pin: Pin,
    dirty: DirtyStore,
    actions: Vec<Action>,
}

impl Follower {
    /// A fork of upstream as it is after the block `start`.
    pub fn new(upstream: Arc<dyn Upstream>, start: u64, settings: Settings) -> Result<Self> {
        let hash = upstream.hash(start)?;
        let hash = hash.ok_or_else(|| Error::Config(format!("upstream has no block {start}")))?;
        let pinned = Pinned::new(upstream, Pin::new(start, hash), settings.cache);
        let (dirty, settled, actions, pending, past, undone) = Default::default();
        Ok(Self {
            state: HybridDB { dirty, pinned },
            settings,
            settled,
            actions,
            pending,
            past,
            undone,
        })
    }

    /// The state after the last block, with what has been set since.
    pub fn state(&self) -> &HybridDB {
        &self.state
    }

    /// A branch of that state, which stays at its block.
    pub fn branch(&self) -> CowState {
        CowState::new(Arc::new(self.state.clone()))
    }

    /// Sets a balance, a nonce or a slot, at once.
    pub fn set(&mut self, key: Key, value: U256) -> Result<()> {
        match key.1 {
            Field::Code => Err(Error::Config("code is set with `set_code`".into())),
            _ => self.act(key, value, None),
        }
    }

    /// Sets an account's code, at once.
    pub fn set_code(&mut self, address: Address, code: Bytes) -> Result<()> {
        let code = bytecode(code);
        self.act((address, Field::Code), code.hash_slow().into(), Some(code))
    }

    /// Queues a transaction for the top of the next block. Nothing is sent upstream.
    pub fn send(&mut self, tx: TxEnv) {
        self.pending
            .push(Action::Send(Box::new(TxEnv { chain_id: Some(self.settings.chain_id), ..tx })));
    }

    /// Follows the next block, if upstream has one. After an error, the same block is next.
    pub fn step(&mut self) -> Result<Option<Followed>> {
        let upstream = self.state.pinned.upstream.clone();
        let recording = loop {
            let (pin, head) = (self.state.pin(), upstream.head()?);
            if head > pin.number {
                let next = upstream.block(pin.number + 1)?;
                if next.block.header.parent_hash == pin.hash {
                    break next;
                }
            } else if head < pin.number || upstream.hash(head)? == Some(pin.hash) {
                return Ok(None);
            }
            self.undo()?;
        };

        let actions = [&self.actions[..], &self.pending].concat();
        let mut passage = Passage::new(
            self.settled.clone(),
            &self.state.pinned,
            &recording.block,
            &self.settings,
        )?;
        for action in &actions {
            match action {
                Action::Send(tx) => passage.local(tx)?,
                Action::Set(..) => action.set(&mut passage.dirty, &passage.upstream)?,
            }
        }
        recording.transactions.iter().try_for_each(|real| passage.real(real))?;
        let (dirty, followed) = passage.finish();

        let before = std::mem::replace(&mut self.settled, dirty.clone());
        self.past.push_back(Checkpoint { pin: self.state.pin(), dirty: before, actions });
        self.past.drain(..self.past.len().saturating_sub(MAX_UNDONE));
        (self.actions, self.pending, self.state.dirty) = (Vec::new(), Vec::new(), dirty);
        self.state.pinned.advance(&recording);
        Ok(Some(Followed { undone: std::mem::take(&mut self.undone), ..followed }))
    }

    fn act(
        &mut self,
        key @ (address, field): Key,
        value: U256,
        code: Option<Bytecode>,
    ) -> Result<()> {
        if !matches!(field, Field::Slot(_)) && self.state.account(address)?.is_none() {
            self.settings.allow(Unknown::Account(address))?;
        }
        let action = Action::Set(key, value, code);
        action.set(&mut self.state.dirty, &self.state.pinned)?;
        self.actions.push(action);
        Ok(())
    }

    /// Takes back the last block. What was done locally goes to the top of the next.
    fn undo(&mut self) -> Result<()> {
        let Checkpoint { pin, dirty, actions } = self.past.pop_back().ok_or_else(|| {
            Error::Node(format!(
                "a reorganisation has replaced block {}, and the fork cannot go back before it",
                self.state.pin().number
            ))
        })?;
        self.state.pinned.jump(pin);
        (self.state.dirty, self.settled) = (dirty.clone(), dirty);
        self.actions.splice(..0, actions);
        self.undone += 1;
        Ok(())
    }
}

impl Action {
    fn set(&self, dirty: &mut DirtyStore, below: &dyn State) -> Result<()> {
        let Self::Set(key, value, code) = self else { return Ok(()) };
        code.iter().for_each(|code| dirty.add_code(code.clone()));
        dirty.set(*key, *value, below)
    }
}

impl Settings {
    pub(super) fn allow(&self, unknown: Unknown) -> Result<()> {
        match self.unknown_is_empty {
            true => Ok(()),
            false => Err(Error::Config(format!(
                "upstream does not have {unknown}; follow a node, or set `unknown_is_empty`"
            ))),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        // Not anvil's id either, since anvil can be upstream.
        Self {
            mode: Mode::Exact,
            chain_id: 7_357_001,
            unknown_is_empty: false,
            cache: 1 << 16,
            rules: Rules::default(),
        }
    }
}
