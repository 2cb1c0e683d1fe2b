//! Local changes, and the state that they make of another.

use alloy_primitives::map::foldhash::fast::RandomState;
use alloy_primitives::{Address, B256, U256};
use revm::bytecode::Bytecode;
use rpds::HashTrieMapSync;

use crate::error::Result;
use crate::outcome::Outcome;
use crate::world::{Account, Field, Key, State};

type Map<K, V> = HashTrieMapSync<K, V, RandomState>;

/// Local changes. A clone shares them all, and costs only what it goes on to write.
#[derive(Clone, Debug, Default)]
pub struct DirtyStore {
    accounts: Map<Address, Account>,
    slots: Map<(Address, U256), U256>,
    codes: Map<B256, Bytecode>,
    /// Contracts whose other slots do not show through. They are zero if the contract was destroyed
    /// only here, and unknown if only below.
    opaque: Map<Address, Option<U256>>,
}

/// Changes over a state.
pub(super) struct Over<'a>(pub(super) &'a DirtyStore, pub(super) &'a dyn State);

impl DirtyStore {
    /// The accounts whose balance, nonce or code is local.
    pub fn accounts(&self) -> impl Iterator<Item = (Address, Account)> {
        self.accounts.iter().map(|(address, account)| (*address, *account))
    }

    /// The slots that are local.
    pub fn slots(&self) -> impl Iterator<Item = ((Address, U256), U256)> {
        self.slots.iter().map(|(slot, value)| (*slot, *value))
    }

    /// How many accounts and slots it holds.
    pub fn len(&self) -> usize {
        self.accounts.size() + self.slots.size()
    }

    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn has(&self, (address, field): Key) -> bool {
        match field {
            Field::Slot(slot) => self.slots.contains_key(&(address, slot)),
            _ => self.accounts.contains_key(&address),
        }
    }

    /// Sets one word. The rest of its account is from `below`, or else empty.
    pub(super) fn set(
        &mut self,
        (address, field): Key,
        value: U256,
        below: &dyn State,
    ) -> Result<()> {
        if let Field::Slot(slot) = field {
            self.slots.insert_mut((address, slot), value);
            return Ok(());
        }
        if field == Field::Destroyed {
            let slots = self.slots.clone();
            slots
                .keys()
                .filter(|slot| slot.0 == address)
                .for_each(|slot| _ = self.slots.remove_mut(slot));
            self.opaque.insert_mut(address, Some(U256::ZERO));
        }
        let account = Over(self, below).account(address)?.unwrap_or(Account::EMPTY);
        // Nothing will read this account from below again, which is how its code is found.
        if let Some(code) = Over(self, below).code(account.code_hash)? {
            self.codes.insert_mut(account.code_hash, code);
        }
        self.accounts.insert_mut(address, account.with(field, value));
        Ok(())
    }

    pub(super) fn add_code(&mut self, code: Bytecode) {
        self.codes.insert_mut(code.hash_slow(), code);
    }

    pub(super) fn apply(&mut self, outcome: &Outcome, below: &dyn State) -> Result<()> {
        outcome.codes.iter().for_each(|code| self.add_code(code.clone()));
        outcome.writes.iter().try_for_each(|&(key, value)| self.set(key, value, below))
    }

    /// Keeps a word as it is now, whatever `below` goes on to do.
    pub(super) fn hold(&mut self, key @ (address, field): Key, below: &dyn State) -> Result<()> {
        let (key, now) = match (field, Over(self, below)) {
            (Field::Slot(slot), state) => (key, state.slot(address, slot)?),
            (_, state) => {
                ((address, Field::Balance), state.account(address)?.map(|old| old.balance))
            }
        };
        self.set(key, now.unwrap_or_default(), below)
    }

    /// Adds to a local balance. One that is not local gets its share from below.
    pub(super) fn credit(&mut self, address: Address, amount: U256) {
        if let Some(account) = self.accounts.get_mut(&address) {
            account.balance = account.balance.saturating_add(amount);
        }
    }

    /// Drops a word's change if `below` now says the same.
    pub(super) fn heal(&mut self, (address, field): Key, below: &dyn State) -> Result<()> {
        if self.opaque.contains_key(&address) {
            return Ok(());
        }
        if let Field::Slot(slot) = field {
            if self.slots.get(&(address, slot)).copied() == below.slot(address, slot)? {
                self.slots.remove_mut(&(address, slot));
            }
        } else if self.accounts.get(&address).copied() == below.account(address)? {
            self.accounts.remove_mut(&address);
        }
        Ok(())
    }

    /// Takes note that a contract is about to be destroyed below.
    pub(super) fn lose_below(&mut self, address: Address, destroyed_here: bool) {
        if destroyed_here {
            self.opaque.remove_mut(&address);
        } else if !self.opaque.contains_key(&address) {
            self.opaque.insert_mut(address, None);
        }
    }
}

impl State for Over<'_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        self.0.accounts.get(&address).map_or_else(|| self.1.account(address), |own| Ok(Some(*own)))
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        self.0.codes.get(&hash).map_or_else(|| self.1.code(hash), |own| Ok(Some(own.clone())))
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        match (self.0.slots.get(&(address, slot)), self.0.opaque.get(&address)) {
            (Some(own), _) => Ok(Some(*own)),
            (None, Some(hidden)) => Ok(*hidden),
            (None, None) => self.1.slot(address, slot),
        }
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        self.1.block_hash(number)
    }
}

/// Makes a type a [`State`] by way of its `layers()`.
macro_rules! layered_state {
    ($type:ty) => {
        impl State for $type {
            fn account(&self, address: Address) -> Result<Option<Account>> {
                self.layers().account(address)
            }

            fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
                self.layers().code(hash)
            }

            fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
                self.layers().slot(address, slot)
            }

            fn block_hash(&self, number: u64) -> Result<Option<B256>> {
                self.layers().block_hash(number)
            }
        }
    };
}
pub(super) use layered_state;
