//! The chain that is followed.

use std::fmt::Debug;

use alloy_primitives::{Address, B256, U256};
use revm::bytecode::Bytecode;
use shadowtest_evm::{Account, Result};

use crate::block::{Block, Recording, Transaction};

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
pub type TraceCheck<'a> = &'a (dyn Fn(&Block, &mut Transaction, bool) -> bool + Sync);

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

    /// A quicker way to a block's traces, which only `check` looks at, each as soon as it has come.
    /// Returns `None` if upstream has no such way, or if a trace is wrong.
    fn unchecked(&self, _number: u64, _check: TraceCheck<'_>) -> Result<Option<Recording>> {
        Ok(None)
    }
}
