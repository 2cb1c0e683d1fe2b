//! The chain that is followed.

use std::fmt::Debug;
use std::sync::Arc;

use alloy_primitives::{Address, B256, U256};
use itertools::Itertools;
use revm::bytecode::Bytecode;

use crate::error::{Error, Result};
use crate::recording::history::Run;
use crate::recording::{Recording, Stored};
use crate::world::{Account, State};

/// A block, by number and by hash.
pub type Pin = alloy_eips::BlockNumHash;

/// Blocks, and the state after each. `None` is what it does not have; an error is a failure.
pub trait Upstream: Debug + Send + Sync {
    /// The number of its newest block.
    fn head(&self) -> Result<u64>;
    /// The hash of the block that it now has at this height.
    fn hash(&self, number: u64) -> Result<Option<B256>>;
    /// A whole block, no later than the head.
    fn block(&self, number: u64) -> Result<Recording>;
    /// An account and its code, which a trace may leave out.
    fn account(&self, after: Pin, address: Address) -> Result<Option<(Account, Option<Bytecode>)>>;
    /// A storage slot.
    fn slot(&self, after: Pin, address: Address, slot: U256) -> Result<Option<U256>>;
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

    /// The block before the first.
    pub fn start(&self) -> u64 {
        self.blocks[0].number().saturating_sub(1)
    }
}

impl Upstream for Recordings {
    fn head(&self) -> Result<u64> {
        Ok(self.blocks[self.blocks.len() - 1].number())
    }

    fn hash(&self, number: u64) -> Result<Option<B256>> {
        match number == self.start() {
            true => Ok(Some(self.blocks[0].block()?.header.parent_hash)),
            false => self.run.after(self.start())?.map_or(Ok(None), |run| run.block_hash(number)),
        }
    }

    fn block(&self, number: u64) -> Result<Recording> {
        let at = self.blocks.binary_search_by_key(&number, |block| block.number());
        let at = at.map_err(|_| Error::Config(format!("block {number} is not recorded")))?;
        self.blocks[at].recording()
    }

    fn account(&self, after: Pin, address: Address) -> Result<Option<(Account, Option<Bytecode>)>> {
        let Some(state) = self.run.after(after.number)? else { return Ok(None) };
        let Some(account) = state.account(address)? else { return Ok(None) };
        Ok(Some((account, state.code(account.code_hash)?)))
    }

    fn slot(&self, after: Pin, address: Address, slot: U256) -> Result<Option<U256>> {
        self.run.after(after.number)?.map_or(Ok(None), |state| state.slot(address, slot))
    }
}
