//! Upstream's state as a block's first transaction finds it.

use alloy_primitives::{Address, B256, U256};
use revm::bytecode::Bytecode;
use shadowtest_evm::{Account, MidBlockState, OPENING_CALLS, Result, State};
use shadowtest_recording::Pin;

use crate::cache::Pinned;

/// The state of the block's parent, and what the block's opening system calls have written.
pub(crate) struct BlockStart<'a> {
    parent: &'a Pinned,
    block: Pin,
}

impl<'a> BlockStart<'a> {
    /// The state before the first transaction of `block`.
    pub(crate) fn of(parent: &'a Pinned, block: Pin) -> MidBlockState<Self> {
        MidBlockState::new(Self { parent, block })
    }
}

impl State for BlockStart<'_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        self.parent.account(address)
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        self.parent.code(hash)
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        match OPENING_CALLS.contains(&address) {
            true => self.parent.upstream.slot(self.block, address, slot),
            false => self.parent.slot(address, slot),
        }
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        self.parent.block_hash(number)
    }
}
