//! The state between two transactions of a block.

use alloy_primitives::map::{AddressMap, AddressSet};
use alloy_primitives::{Address, B256, U256};
use revm::bytecode::Bytecode;

use crate::account::{Account, Field, Key};
use crate::error::Result;
use crate::outcome::Outcome;
use crate::world::{State, World};

/// What a block's transactions have shown and written so far, over the state before them.
#[derive(Debug, Default)]
pub struct MidBlockState<P> {
    /// What has been shown or written, and so is never asked of the parent.
    pub seen: World,
    /// The contracts that have been destroyed. Their storage is empty from then on.
    pub destroyed: AddressSet,
    /// The state before the block's transactions.
    pub parent: P,
    /// What has been written to accounts of which the rest has not been seen.
    partly_written: AddressMap<Vec<(Field, U256)>>,
}

impl<P> MidBlockState<P> {
    /// The state before the first transaction.
    pub fn new(parent: P) -> Self {
        let (seen, destroyed, partly_written) = Default::default();
        Self { seen, destroyed, parent, partly_written }
    }

    /// Takes in a transaction's pre-state. An account that was taken for empty is replaced, since
    /// an earlier trace may have hidden it.
    pub fn learn(&mut self, pre: &World) {
        for (address, stated) in &pre.accounts {
            let known = self.seen.accounts.entry(*address).or_insert(*stated);
            if *known == Account::EMPTY {
                *known = *stated;
            }
        }
        self.seen.fill(pre);
    }

    /// Moves past a transaction.
    pub fn apply(&mut self, outcome: &Outcome) {
        self.destroyed.extend(outcome.destroyed());
        outcome.codes.iter().for_each(|code| _ = self.seen.add_code(code.clone()));
        outcome.writes.iter().for_each(|&(key, value)| self.set(key, value));
    }

    /// Sets one word.
    pub fn set(&mut self, key @ (address, field): Key, value: U256) {
        match field {
            Field::Slot(_) => self.seen.set(key, value),
            _ if self.seen.get(address).is_some() => self.seen.set(key, value),
            Field::Destroyed => self.seen.slots.retain(|(owner, _), _| *owner != address),
            _ => self.partly_written.entry(address).or_default().push((field, value)),
        }
    }
}

impl<P: State> State for MidBlockState<P> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        if let Some(account) = self.seen.accounts.get(&address) {
            return Ok(Some(*account));
        }
        // Of an EIP-7702 target, recordings may have only the code.
        let before = self.parent.account(address)?.or_else(|| self.seen.get(address));
        let written = self.partly_written.get(&address).into_iter().flatten();
        Ok(written.fold(before, |account, &(field, value)| {
            Some(account.unwrap_or(Account::EMPTY).with(field, value))
        }))
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        self.seen.code(hash)?.map_or_else(|| self.parent.code(hash), |code| Ok(Some(code)))
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        let blank = || self.seen.accounts.get(&address)?.word(Field::Slot(slot));
        match self.seen.slots.get(&(address, slot)).copied().or_else(blank) {
            None if self.destroyed.contains(&address) => Ok(Some(U256::ZERO)),
            None => self.parent.slot(address, slot),
            seen => Ok(seen),
        }
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        let seen = self.seen.block_hashes.get(&number);
        seen.map_or_else(|| self.parent.block_hash(number), |hash| Ok(Some(*hash)))
    }

    /// One word of an account may be cheaper for the parent to supply than all of it.
    fn value(&self, key @ (address, field): Key) -> Result<Option<U256>> {
        let mut written = self.partly_written.get(&address).into_iter().flatten();
        match (field, self.seen.stated(key), written.rfind(|write| write.0 == field)) {
            (Field::Slot(slot), ..) => self.slot(address, slot),
            (_, Some(value), _) | (_, _, Some(&(_, value))) => Ok(Some(value)),
            _ => Ok(self.parent.value(key)?.or_else(|| self.seen.get(address)?.word(field))),
        }
    }
}
