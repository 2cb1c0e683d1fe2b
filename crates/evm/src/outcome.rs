//! What a transaction did, in one form for the chain and for our runs, and how two compare.

use alloy_primitives::{Address, Log, U256};
use itertools::{EitherOrBoth, Itertools};
use revm::bytecode::Bytecode;
use serde::{Deserialize, Serialize};

use crate::account::{Account, Field, Key};

/// The effects of one transaction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Whether it succeeded. Receipts from before Byzantium do not say.
    pub success: Option<bool>,
    /// The gas that it paid for.
    pub gas_used: u64,
    /// Its logs, in order.
    pub logs: Vec<Log>,
    /// The new value of every word that changed and of no other, sorted by key.
    pub writes: Vec<(Key, U256)>,
    /// The codes whose hashes it wrote.
    pub codes: Vec<Bytecode>,
}

/// One fact on which two outcomes disagree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    /// One succeeded and the other failed.
    Status(Sides<bool>),
    /// They used different amounts of gas.
    Gas(Sides<u64>),
    /// Their logs differ in number, order or content.
    Logs(Sides<Vec<Log>>),
    /// A word ends differently. `None` is a side that left it unchanged.
    State(Key, Sides<Option<U256>>),
}

/// The same fact on the chain's side and on ours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sides<T> {
    /// On the chain, or with the deployed code.
    pub expected: T,
    /// In the replay, or with the port.
    pub actual: T,
}

impl<T> Sides<T> {
    /// Pairs two values.
    pub const fn new(expected: T, actual: T) -> Self {
        Self { expected, actual }
    }

    /// Combines each side with the same side of `other`.
    pub fn with(self, other: Self, f: impl Fn(T, T) -> T) -> Self {
        Self::new(f(self.expected, other.expected), f(self.actual, other.actual))
    }

    /// Applies `f` to each side.
    pub fn map<U>(&self, mut f: impl FnMut(&T) -> U) -> Sides<U> {
        Sides::new(f(&self.expected), f(&self.actual))
    }
}

impl Difference {
    /// The word that it is about, if it is about state.
    pub fn key(&self) -> Option<Key> {
        if let Self::State(key, _) = self { Some(*key) } else { None }
    }
}

impl Outcome {
    /// Everything in which `actual` differs from this outcome, in either direction.
    pub fn differences(&self, actual: &Self) -> Vec<Difference> {
        let mut found = Vec::new();
        if let (Some(expected), Some(actual)) = (self.success, actual.success)
            && expected != actual
        {
            found.push(Difference::Status(Sides::new(expected, actual)));
        }
        if self.gas_used != actual.gas_used {
            found.push(Difference::Gas(Sides::new(self.gas_used, actual.gas_used)));
        }
        if self.logs != actual.logs {
            found.push(Difference::Logs(Sides::new(self.logs.clone(), actual.logs.clone())));
        }
        for pair in self.writes.iter().merge_join_by(&actual.writes, |a, b| a.0.cmp(&b.0)) {
            let (EitherOrBoth::Both((key, _), _)
            | EitherOrBoth::Left((key, _))
            | EitherOrBoth::Right((key, _))) = pair;
            let (expected, actual) =
                pair.map_any(|write| write.1, |write| write.1).left_and_right();
            if expected != actual {
                found.push(Difference::State(*key, Sides::new(expected, actual)));
            }
        }
        found
    }

    /// The value written at `key`, if it changed.
    pub fn written(&self, key: Key) -> Option<U256> {
        let position = self.writes.binary_search_by(|write| write.0.cmp(&key)).ok()?;
        Some(self.writes[position].1)
    }

    /// The contracts that it deleted.
    pub fn destroyed(&self) -> impl Iterator<Item = Address> {
        let deletions = self.writes.iter().filter(|((_, field), _)| *field == Field::Destroyed);
        deletions.map(|((address, _), _)| *address)
    }

    /// Notes what changed in an account, its storage aside. `None` is a deletion.
    pub fn write_account(&mut self, address: Address, old: Account, new: Option<Account>) {
        if new.is_none() && old.has_code() {
            self.writes.push(((address, Field::Destroyed), U256::ONE));
        }
        let new = new.unwrap_or(Account::EMPTY);
        if new == old {
            return;
        }
        for field in [Field::Balance, Field::Nonce, Field::Code] {
            if let Some(value) = new.word(field).filter(|value| Some(*value) != old.word(field)) {
                self.writes.push(((address, field), value));
            }
        }
    }

    /// Puts writes and codes in the one order that makes equal outcomes compare equal.
    pub fn sort(&mut self) {
        self.writes.sort_unstable_by_key(|write| write.0);
        self.codes.sort_unstable();
        self.codes.dedup();
    }
}
