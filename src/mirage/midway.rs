//! Upstream's state between two transactions of a block.

use alloy_primitives::map::AddressSet;
use alloy_primitives::{Address, B256, U256};
use revm::bytecode::Bytecode;

use super::Pin;
use super::cache::Pinned;
use crate::chain::is_written_as_block_begins;
use crate::error::Result;
use crate::outcome::Outcome;
use crate::world::{Account, Field, State, World};

/// What the transactions so far show, over the state of the block's parent.
pub(super) struct Midway<'a> {
    pub(super) seen: World,
    pub(super) destroyed: AddressSet,
    parent: &'a Pinned,
    block: Pin,
}

impl<'a> Midway<'a> {
    pub(super) fn new(parent: &'a Pinned, block: Pin) -> Self {
        Self { seen: World::default(), destroyed: AddressSet::default(), parent, block }
    }

    /// Takes in a trace. An earlier one may have hidden an account that is not empty.
    pub(super) fn learn(&mut self, pre: &World) {
        for (address, stated) in &pre.accounts {
            let known = self.seen.accounts.entry(*address).or_insert(*stated);
            if *known == Account::EMPTY {
                *known = *stated;
            }
        }
        self.seen.fill(pre);
    }

    /// `seen` must have the accounts that `outcome` writes.
    pub(super) fn apply(&mut self, outcome: &Outcome) {
        self.destroyed.extend(outcome.destroyed());
        self.seen.apply(outcome);
    }
}

impl State for Midway<'_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        match self.seen.accounts.get(&address) {
            Some(account) => Ok(Some(*account)),
            // Of an EIP-7702 target, recordings may have only the code.
            None => Ok(self.parent.account(address)?.or_else(|| self.seen.get(address))),
        }
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        self.seen.code(hash)?.map_or_else(|| self.parent.code(hash), |code| Ok(Some(code)))
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        let blank = || self.seen.accounts.get(&address)?.word(Field::Slot(slot));
        match self.seen.slots.get(&(address, slot)).copied().or_else(blank) {
            None if self.destroyed.contains(&address) => Ok(Some(U256::ZERO)),
            None if is_written_as_block_begins(address) => {
                self.parent.upstream.slot(self.block, address, slot)
            }
            None => self.parent.slot(address, slot),
            seen => Ok(seen),
        }
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        let seen = self.seen.block_hashes.get(&number);
        seen.map_or_else(|| self.parent.block_hash(number), |hash| Ok(Some(*hash)))
    }
}
