//! Local changes, and the overlay that puts them on top of another state, the one "below".

use alloy_primitives::{Address, B256, U256};
use imbl::OrdMap;
use revm::bytecode::Bytecode;
use serde::{Deserialize, Serialize};
use shadowtest_evm::{Account, Code, Field, Key, Outcome, Result, State};

/// Local changes. A clone shares them all, and costs only what it goes on to write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DirtyStore(pub OrdMap<Place, Entry>);

/// The key of one local change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Place {
    /// An account's balance, nonce and code hash.
    Account(Address),
    /// A storage slot.
    Slot(Address, U256),
    /// All slots of a contract that have no entry of their own. It hides their values below.
    OtherSlots(Address),
    /// The code of a local account. The state below finds a code only by reading its account, which
    /// no longer happens once the account is local.
    Code(B256, Address),
    /// The hash of a local block.
    BlockHash(u64),
    /// How many of an account's nonces were spent by impersonating it.
    Impersonated(Address),
}

/// The value at a [`Place`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    /// An account.
    Account(Account),
    /// A slot's value, a hash or a count.
    Word(U256),
    /// A code.
    Code(Code),
    /// The value is unknown, because upstream has destroyed a contract that survives locally.
    Unknown,
}

/// Changes over a state.
pub(crate) struct Overlay<'a, S: ?Sized>(pub(super) &'a DirtyStore, pub(super) &'a S);

impl DirtyStore {
    /// The accounts whose balance, nonce or code is local.
    pub fn accounts(&self) -> impl Iterator<Item = (Address, Account)> {
        self.0.iter().map_while(|entry| match entry {
            (Place::Account(address), Entry::Account(account)) => Some((*address, *account)),
            _ => None,
        })
    }

    /// The slots that are local.
    pub fn slots(&self) -> impl Iterator<Item = ((Address, U256), U256)> {
        self.slots_from(Address::ZERO)
    }

    /// How many accounts and slots it holds.
    pub fn len(&self) -> usize {
        self.accounts().count() + self.slots().count()
    }

    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any word of this account is local.
    pub fn touches(&self, address: Address) -> bool {
        self.has((address, Field::Balance)) || self.has((address, Field::Destroyed))
    }

    /// The accounts that were impersonated, each with the number of nonces that this has spent.
    pub(super) fn impersonated(&self) -> impl Iterator<Item = (Address, u64)> {
        self.0.range(Place::Impersonated(Address::ZERO)..).map_while(|entry| match entry {
            (Place::Impersonated(address), Entry::Word(spent)) => Some((*address, spent.to())),
            _ => None,
        })
    }

    pub(super) fn set_impersonated(&mut self, address: Address, spent: impl FnOnce(u64) -> u64) {
        let place = Place::Impersonated(address);
        _ = match spent(self.0.get(&place).and_then(Entry::word).map_or(0, |old| old.to())) {
            0 => self.0.remove(&place),
            spent => self.0.insert(place, Entry::Word(U256::from(spent))),
        };
    }

    pub(super) fn account(&self, address: Address) -> Option<Account> {
        self.0.get(&Place::Account(address))?.account()
    }

    pub(super) fn has(&self, key @ (address, field): Key) -> bool {
        self.0.contains_key(&Place::from(key))
            || match field {
                Field::Slot(_) => self.hides_slots_of(address),
                Field::Destroyed => {
                    self.hides_slots_of(address) || self.slots_of(address).next().is_some()
                }
                _ => false,
            }
    }

    /// Sets one word. The rest of its account is from `below`, or else empty. A new code must be
    /// among `codes`.
    pub(super) fn set(
        &mut self,
        key @ (address, field): Key,
        value: U256,
        codes: &[Bytecode],
        below: &dyn State,
    ) -> Result<()> {
        if let Field::Slot(_) = field {
            self.0.insert(key.into(), Entry::Word(value));
            return Ok(());
        }
        let own = self.account(address);
        let old = own.map_or_else(|| below.account(address), |own| Ok(Some(own)))?;
        let new = old.unwrap_or(Account::EMPTY).with(field, value);
        if own.is_none_or(|own| own.code_hash != new.code_hash) {
            let code = match codes.iter().find(|code| code.hash_slow() == new.code_hash) {
                None if new.has_code() => Overlay(self, below).code(new.code_hash)?,
                given => given.cloned(),
            };
            self.forget(key);
            let place = Place::Code(new.code_hash, address);
            self.0.extend(
                code.filter(|_| new.has_code()).map(|code| (place, Entry::Code(Code(code)))),
            );
        }
        self.0.insert(key.into(), Entry::Account(new));
        if field == Field::Destroyed {
            self.clear_storage(address);
        }
        Ok(())
    }

    /// Makes all slots of a contract zero.
    pub(super) fn clear_storage(&mut self, address: Address) {
        let kept = self.clone();
        for slot in kept.slots_of(address) {
            self.0.remove(&Place::Slot(address, slot));
        }
        self.0.insert(Place::OtherSlots(address), Entry::Word(U256::ZERO));
    }

    pub(super) fn apply(&mut self, outcome: &Outcome, below: &dyn State) -> Result<()> {
        let mut writes = outcome.writes.iter();
        writes.try_for_each(|&(key, value)| self.set(key, value, &outcome.codes, below))
    }

    /// Keeps a word as it is now, whatever `below` goes on to do.
    pub(super) fn hold(&mut self, key @ (address, field): Key, below: &dyn State) -> Result<()> {
        let key = if let Field::Slot(_) = field { key } else { (address, Field::Balance) };
        let now = Overlay(self, below).value(key)?;
        self.set(key, now.unwrap_or_default(), &[], below)
    }

    /// Adds to a balance if it is local. Any other balance gets the amount in the state below.
    pub(super) fn credit(&mut self, address: Address, amount: U256) {
        if let Some(account) = self.account(address) {
            let balance = account.balance.checked_add(amount).unwrap_or(account.balance);
            self.0.insert(Place::Account(address), Entry::Account(Account { balance, ..account }));
        }
    }

    /// Drops a word's change if `below` now says the same.
    pub(super) fn heal(&mut self, key @ (address, field): Key, below: &dyn State) -> Result<()> {
        let Some(own) = self.0.get(&Place::from(key)) else { return Ok(()) };
        let healed = match field {
            Field::Slot(slot) => {
                !self.hides_slots_of(address) && own.word() == below.slot(address, slot)?
            }
            _ => own.account() == below.account(address)?,
        };
        if healed {
            self.forget(key);
        }
        Ok(())
    }

    /// Lets a slot or an account show from below again.
    pub(super) fn forget(&mut self, key: Key) {
        if let Some(Entry::Account(account)) = self.0.remove(&Place::from(key)) {
            self.0.remove(&Place::Code(account.code_hash, key.0));
        }
    }

    /// Takes note that a contract is about to be destroyed below.
    pub(super) fn note_destroyed_upstream(&mut self, address: Address, destroyed_here: bool) {
        if destroyed_here {
            self.0.remove(&Place::OtherSlots(address));
        } else {
            self.0.entry(Place::OtherSlots(address)).or_insert(Entry::Unknown);
        }
    }

    /// Records a local block's hash for `BLOCKHASH`, and drops the one that is now out of range.
    pub(super) fn add_block(&mut self, number: u64, hash: B256) {
        self.0.insert(Place::BlockHash(number), Entry::Word(hash.into()));
        self.0.remove(&Place::BlockHash(number.wrapping_sub(257)));
    }

    fn hides_slots_of(&self, address: Address) -> bool {
        self.0.contains_key(&Place::OtherSlots(address))
    }

    fn slots_of(&self, address: Address) -> impl Iterator<Item = U256> {
        self.slots_from(address).map_while(move |((at, slot), _)| (at == address).then_some(slot))
    }

    fn slots_from(&self, first: Address) -> impl Iterator<Item = ((Address, U256), U256)> {
        self.0.range(Place::Slot(first, U256::ZERO)..).map_while(|entry| match entry {
            (Place::Slot(address, slot), Entry::Word(word)) => Some(((*address, *slot), *word)),
            _ => None,
        })
    }
}

impl From<Key> for Place {
    fn from((address, field): Key) -> Self {
        match field {
            Field::Slot(slot) => Self::Slot(address, slot),
            _ => Self::Account(address),
        }
    }
}

impl Entry {
    pub(super) fn account(&self) -> Option<Account> {
        if let Self::Account(account) = self { Some(*account) } else { None }
    }

    pub(super) fn word(&self) -> Option<U256> {
        if let Self::Word(word) = self { Some(*word) } else { None }
    }
}

impl<S: State + ?Sized> State for Overlay<'_, S> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        self.0.account(address).map_or_else(|| self.1.account(address), |own| Ok(Some(own)))
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        match self.0.0.get_next(&Place::Code(hash, Address::ZERO)) {
            Some((Place::Code(own, _), Entry::Code(Code(code)))) if *own == hash => {
                Ok(Some(code.clone()))
            }
            _ => self.1.code(hash),
        }
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        let places = [Place::Slot(address, slot), Place::OtherSlots(address)];
        let own = places.iter().find_map(|place| self.0.0.get(place));
        own.map_or_else(|| self.1.slot(address, slot), |own| Ok(own.word()))
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        let own = self.0.0.get(&Place::BlockHash(number));
        own.map_or_else(|| self.1.block_hash(number), |own| Ok(own.word().map(B256::from)))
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
