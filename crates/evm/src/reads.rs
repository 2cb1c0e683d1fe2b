//! What a run read of its state.

use std::cell::RefCell;

use alloy_primitives::{Address, B256, U256};
use revm::bytecode::Bytecode;

use crate::account::{Account, Field, Key};
use crate::error::Result;
use crate::world::{State, World};

/// One question to a state, with its answer.
#[derive(Clone, Debug)]
pub enum Read {
    /// An account.
    Account(Address, Option<Account>),
    /// A code, by its hash.
    Code(B256, Option<Bytecode>),
    /// A storage slot.
    Slot(Address, U256, Option<U256>),
    /// The hash of a block.
    BlockHash(u64, Option<B256>),
}

struct Noting<'a>(&'a dyn State, RefCell<Vec<Read>>);

/// What `run` gives, and what it read of `state`, in order.
pub fn noting<T>(state: &dyn State, run: impl FnOnce(&dyn State) -> T) -> (T, Vec<Read>) {
    let noting = Noting(state, Vec::with_capacity(32).into());
    (run(&noting), noting.1.into_inner())
}

impl Read {
    /// Whether `state` gives the same answer.
    pub(crate) fn holds_in(&self, state: &dyn State) -> bool {
        fn same<T: PartialEq>(now: Result<T>, then: T) -> bool {
            now.is_ok_and(|now| now == then)
        }
        match *self {
            Self::Account(address, then) => same(state.account(address), then),
            Self::Code(hash, ref then) => {
                same(state.code(hash).map(|code| code.is_some()), then.is_some())
            }
            Self::Slot(address, slot, then) => same(state.slot(address, slot), then),
            Self::BlockHash(number, then) => same(state.block_hash(number), then),
        }
    }

    /// The word that it read. An account's balance stands for all of it.
    pub fn key(&self) -> Option<Key> {
        match *self {
            Self::Account(address, _) => Some((address, Field::Balance)),
            Self::Slot(address, slot, _) => Some((address, Field::Slot(slot))),
            Self::Code(..) | Self::BlockHash(..) => None,
        }
    }
}

impl FromIterator<Read> for World {
    fn from_iter<I: IntoIterator<Item = Read>>(reads: I) -> Self {
        let mut world = Self::default();
        for read in reads {
            match read {
                Read::Account(address, Some(account)) => {
                    _ = world.accounts.insert(address, account)
                }
                Read::Code(_, Some(code)) => _ = world.add_code(code),
                Read::Slot(address, slot, Some(word)) => {
                    _ = world.slots.insert((address, slot), word)
                }
                Read::BlockHash(number, Some(hash)) => _ = world.block_hashes.insert(number, hash),
                _ => {}
            }
        }
        world
    }
}

impl Noting<'_> {
    fn note<T: Clone>(&self, answer: Result<T>, read: impl FnOnce(T) -> Read) -> Result<T> {
        answer.inspect(|answer| self.1.borrow_mut().push(read(answer.clone())))
    }
}

impl State for Noting<'_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        self.note(self.0.account(address), |account| Read::Account(address, account))
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        self.note(self.0.code(hash), |code| Read::Code(hash, code))
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        self.note(self.0.slot(address, slot), |word| Read::Slot(address, slot, word))
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        self.note(self.0.block_hash(number), |hash| Read::BlockHash(number, hash))
    }
}
