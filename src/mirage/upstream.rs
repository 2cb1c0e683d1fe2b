//! The chain that is followed.

use std::fmt::Debug;
use std::sync::Arc;

use alloy_consensus::Header;
use alloy_primitives::{Address, B256, U256};
use itertools::Itertools;
use revm::bytecode::Bytecode;

use crate::error::{Error, Result};
use crate::recording::history::Run;
use crate::recording::{Block, Recording, Stored, Transaction};
use crate::world::{Account, State};

/// A block, by number and by hash.
pub type Pin = alloy_eips::BlockNumHash;

/// How much of a block is wanted. Upstream may give more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Its transactions and their receipts.
    Receipts,
    /// Their traces too, checked, and completed where they lacked something.
    Traces,
}

/// Says whether a transaction's traces are right, and may complete them. It is told whether the
/// diff was asked for with its codes, and may be asked again with other traces.
pub type Check<'a> = &'a (dyn Fn(&Block, &mut Transaction, bool) -> bool + Sync);

/// Blocks, and the state after each. `None` is what it does not have; an error is a failure.
pub trait Upstream: Debug + Send + Sync {
    /// The number of its newest block.
    fn head(&self) -> Result<u64>;
    /// The block that it now has at this height, without its transactions.
    fn header(&self, number: u64) -> Result<Option<Block>>;
    /// A whole block, no later than the head.
    fn block(&self, number: u64, detail: Detail) -> Result<Recording>;
    /// An account and its code, which a trace may leave out.
    fn account(&self, after: Pin, address: Address) -> Result<Option<(Account, Option<Bytecode>)>>;
    /// A storage slot.
    fn slot(&self, after: Pin, address: Address, slot: U256) -> Result<Option<U256>>;

    /// The hash of the block that it now has at this height.
    fn hash(&self, number: u64) -> Result<Option<B256>> {
        Ok(self.header(number)?.map(|block| block.hash))
    }

    /// A quicker way to a block's traces, if it has one: only `check` looks at them, each as soon
    /// as it has come. `None` also if one is wrong.
    fn unchecked(&self, _number: u64, _check: Check<'_>) -> Result<Option<Recording>> {
        Ok(None)
    }
}

/// One run of consecutive recorded blocks, with the state that they show.
#[derive(Debug)]
pub struct Recordings {
    blocks: Vec<Arc<Stored>>,
    run: Run,
}

impl Recordings {
    /// `blocks` must be whole, in order and without a gap.
    pub fn new(blocks: &[Arc<Stored>]) -> Result<Self> {
        if let Some(part) = blocks.iter().find(|block| !block.is_whole()) {
            return Err(Error::invalid(part.source(), "a fork can follow only whole blocks"));
        }
        let run = Run::split(blocks).into_iter().exactly_one().map_err(|runs| {
            Error::Config(format!(
                "a fork follows one run of consecutive blocks, and these are {}",
                runs.count()
            ))
        })?;
        Ok(Self { blocks: blocks.into(), run })
    }

    /// The run of whole blocks among `recordings` that has the block `first`, or else the first run.
    pub fn among(recordings: &[Arc<Stored>], first: Option<u64>) -> Result<Self> {
        let whole = recordings.iter().filter(|stored| stored.is_whole());
        let whole = whole.unique_by(|stored| stored.number()).cloned().collect_vec();
        let mut runs = whole.chunk_by(|a, b| a.number() + 1 == b.number());
        let has = |stored: &Arc<Stored>| first.is_none_or(|first| stored.number() == first);
        Self::new(runs.find(|run| run.iter().any(has)).ok_or_else(|| {
            Error::Config(
                first.map_or("there is no whole recorded block to follow".into(), |first| {
                    format!("block {first} is not recorded whole")
                }),
            )
        })?)
    }

    /// The block before the first.
    pub fn start(&self) -> u64 {
        self.blocks[0].number().saturating_sub(1)
    }

    /// The number of the first block that is `wanted`.
    pub fn find(&self, wanted: impl Fn(&Stored) -> bool) -> Option<u64> {
        Some(self.blocks.iter().find(|block| wanted(block))?.number())
    }

    fn stored(&self, number: u64) -> Option<&Stored> {
        let at = self.blocks.binary_search_by_key(&number, |block| block.number());
        Some(&self.blocks[at.ok()?])
    }
}

impl Upstream for Recordings {
    fn head(&self) -> Result<u64> {
        Ok(self.blocks[self.blocks.len() - 1].number())
    }

    fn header(&self, number: u64) -> Result<Option<Block>> {
        if let Some(stored) = self.stored(number) {
            return Ok(Some(Block::clone(&*stored.block()?)));
        }
        // Only the hash of the block before the first is recorded, so the first stands in for it.
        let first = self.blocks[0].block()?;
        Ok((number == self.start()).then(|| Block {
            hash: first.header.parent_hash,
            header: Header { number, parent_hash: B256::ZERO, ..first.emptied().header },
            ..first.emptied()
        }))
    }

    fn block(&self, number: u64, _: Detail) -> Result<Recording> {
        match self.stored(number) {
            Some(stored) => stored.recording(),
            None => Err(Error::Config(format!("block {number} is not recorded"))),
        }
    }

    fn account(&self, after: Pin, address: Address) -> Result<Option<(Account, Option<Bytecode>)>> {
        let Some(state) = self.run.after(after.number)? else { return Ok(None) };
        let Some(account) = state.account(address)? else { return Ok(None) };
        Ok(Some((account, state.code(account.code_hash)?)))
    }

    fn slot(&self, after: Pin, address: Address, slot: U256) -> Result<Option<U256>> {
        self.run.after(after.number)?.map_or(Ok(None), |state| state.slot(address, slot))
    }

    fn hash(&self, number: u64) -> Result<Option<B256>> {
        match self.header(number)? {
            Some(block) => Ok(Some(block.hash)),
            None => self.run.after(self.start())?.map_or(Ok(None), |run| run.block_hash(number)),
        }
    }
}
