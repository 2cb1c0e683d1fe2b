//! Recorded blocks as a chain to follow.

use std::fmt::Debug;
use std::sync::Arc;

use alloy_consensus::Header;
use alloy_primitives::{Address, B256, U256};
use itertools::Itertools;
use revm::bytecode::Bytecode;
use shadowtest_evm::{Account, Error, Result, State};
use shadowtest_recording::{Block, BlockRange, Detail, Pin, Recording, Stored, Upstream};

/// One run of consecutive recorded blocks, with the state that they show.
#[derive(Debug)]
pub struct Recordings {
    blocks: Vec<Arc<Stored>>,
    run: BlockRange,
}

impl Recordings {
    /// `blocks` must be whole, in order and without a gap.
    pub fn new(blocks: &[Arc<Stored>]) -> Result<Self> {
        if let Some(part) = blocks.iter().find(|block| !block.is_whole()) {
            return Err(Error::invalid(part.source(), "a fork can follow only whole blocks"));
        }
        let run = BlockRange::split(blocks).into_iter().exactly_one().map_err(|runs| {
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

    /// The number of the block before the first recorded one, which is where a fork starts.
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
