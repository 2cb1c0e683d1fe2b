//! The state that a transaction runs on. What a world does not hold is unknown, not zero.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};

use alloy_primitives::map::{AddressMap, B256Map, HashMap};
use alloy_primitives::{Address, B256, Bytes, KECCAK256_EMPTY, U256};
use quick_cache::Weighter;
use revm::bytecode::Bytecode;
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr, Same};

use crate::account::{Account, Field, Key, Transient, Unknown};
use crate::error::{Error, Result};
use crate::outcome::Outcome;

/// Accounts, storage, code and block hashes, as far as they are known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct World {
    /// Accounts that are known, the empty ones included.
    pub accounts: AddressMap<Account>,
    /// Code hashes of EIP-7702 targets of which only the code is known.
    pub delegates: AddressMap<B256>,
    /// Storage slots that are known, the zero ones included.
    pub slots: HashMap<(Address, U256), U256>,
    /// Code by its hash. A trace may give a hash without its code.
    pub codes: B256Map<Bytecode>,
    /// What `BLOCKHASH` answers.
    pub block_hashes: HashMap<u64, B256>,
    /// Transient storage, for a call in the middle of a transaction.
    pub transient: Vec<Transient>,
}

/// What the executor reads. `None` means unknown; an error means that the source failed.
pub trait State {
    /// An account, which is [`Account::EMPTY`] if it is known not to exist.
    fn account(&self, address: Address) -> Result<Option<Account>>;
    /// The code with this hash.
    fn code(&self, hash: B256) -> Result<Option<Bytecode>>;
    /// A storage slot.
    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>>;
    /// The hash of an earlier block.
    fn block_hash(&self, number: u64) -> Result<Option<B256>>;

    /// The transient storage that a run starts with.
    fn transient(&self) -> &[Transient] {
        &[]
    }

    /// One word of an account or of its storage.
    fn value(&self, (address, field): Key) -> Result<Option<U256>> {
        match field {
            Field::Slot(slot) => self.slot(address, slot),
            _ => Ok(self.account(address)?.and_then(|account| account.word(field))),
        }
    }
}

/// Code that is stored as its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Bytes", into = "Bytes")]
pub struct Code(pub Bytecode);

/// A world as the files that users commit hold it, in an order that keeps their diffs small.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorldJson {
    accounts: BTreeMap<Address, (U256, u64, B256)>,
    delegates: BTreeMap<Address, B256>,
    slots: BTreeMap<Address, BTreeMap<U256, U256>>,
    codes: Vec<Bytes>,
    /// Block hashes by block number, which JSON holds as text.
    #[serde(with = "As::<BTreeMap<DisplayFromStr, Same>>")]
    block_hashes: BTreeMap<u64, B256>,
}

/// Weighs the codes in a cache.
#[derive(Clone, Debug)]
pub struct ByLength;

impl World {
    /// An account, if it or at least its code is known.
    pub fn get(&self, address: Address) -> Option<Account> {
        self.accounts.get(&address).copied().or_else(|| {
            let code_hash = *self.delegates.get(&address)?;
            Some(Account { code_hash, ..Account::EMPTY })
        })
    }

    /// One word, taking an absent account to be empty. `None` is an unknown slot.
    pub fn word(&self, (address, field): Key) -> Option<U256> {
        if let Field::Slot(slot) = field
            && let Some(value) = self.slots.get(&(address, slot))
        {
            return Some(*value);
        }
        self.get(address).unwrap_or(Account::EMPTY).word(field)
    }

    /// Every account that has code, with the code's hash.
    pub fn contracts(&self) -> impl Iterator<Item = (Address, B256)> {
        let whole = self.accounts.iter().map(|(address, account)| (*address, account.code_hash));
        let code_only = self.delegates.iter().map(|(address, hash)| (*address, *hash));
        whole.chain(code_only).filter(|(_, hash)| *hash != KECCAK256_EMPTY)
    }

    /// A word that it holds outright, and does not merely imply.
    pub fn stated(&self, (address, field): Key) -> Option<U256> {
        match field {
            Field::Slot(slot) => self.slots.get(&(address, slot)).copied(),
            _ => self.accounts.get(&address)?.word(field),
        }
    }

    /// Every word that it holds outright.
    pub fn words(&self) -> impl Iterator<Item = (Key, U256)> {
        let accounts = self.accounts.iter().flat_map(|(&address, account)| {
            [Field::Balance, Field::Nonce, Field::Code]
                .into_iter()
                .filter_map(move |field| Some(((address, field), account.word(field)?)))
        });
        accounts.chain(
            self.slots
                .iter()
                .map(|(&(address, slot), &value)| ((address, Field::Slot(slot)), value)),
        )
    }

    /// The code of an account, if it has some that is known.
    pub fn code_of(&self, address: Address) -> Option<&Bytecode> {
        self.codes.get(&self.get(address)?.code_hash)
    }

    /// Whether it has what another world lacked.
    pub fn knows(&self, unknown: Unknown) -> bool {
        match unknown {
            Unknown::Account(address) => self.get(address).is_some(),
            Unknown::Code(hash) => self.codes.contains_key(&hash),
            Unknown::Slot(address, slot) => self.slots.contains_key(&(address, slot)),
            Unknown::BlockHash(number) => self.block_hashes.contains_key(&number),
        }
    }

    /// Makes up what it does not know: a slot, an account's balance, or a block's hash.
    pub fn assume(&mut self, unknown: Unknown, value: U256) {
        match unknown {
            _ if self.knows(unknown) => {}
            Unknown::Slot(address, slot) => self.set((address, Field::Slot(slot)), value),
            Unknown::Account(address) => self.set((address, Field::Balance), value),
            Unknown::BlockHash(number) => _ = self.block_hashes.insert(number, value.into()),
            Unknown::Code(_) => {}
        }
    }

    /// Takes from `other` whatever it does not know yet.
    pub fn fill(&mut self, other: &Self) {
        fn fill<K: Copy + Eq + Hash, V: Clone, S: BuildHasher>(
            map: &mut HashMap<K, V, S>,
            from: &HashMap<K, V, S>,
        ) {
            for (key, value) in from {
                map.entry(*key).or_insert_with(|| value.clone());
            }
        }
        fill(&mut self.accounts, &other.accounts);
        fill(&mut self.delegates, &other.delegates);
        fill(&mut self.slots, &other.slots);
        fill(&mut self.codes, &other.codes);
        fill(&mut self.block_hashes, &other.block_hashes);
        self.delegates.retain(|address, _| !self.accounts.contains_key(address));
    }

    /// Makes the changes of a transaction.
    pub fn apply(&mut self, outcome: &Outcome) {
        for code in &outcome.codes {
            self.add_code(code.clone());
        }
        for &(key, value) in &outcome.writes {
            self.set(key, value);
        }
    }

    /// Sets one word.
    pub fn set(&mut self, (address, field): Key, value: U256) {
        let account = self.get(address).unwrap_or(Account::EMPTY).with(field, value);
        match field {
            Field::Slot(slot) => {
                self.slots.insert((address, slot), value);
                return;
            }
            Field::Destroyed => {
                let slots = self.slots.iter_mut().filter(|((owner, _), _)| *owner == address);
                slots.for_each(|(_, value)| *value = U256::ZERO);
            }
            Field::Balance | Field::Nonce | Field::Code => {}
        }
        self.delegates.remove(&address);
        self.accounts.insert(address, account);
    }

    /// Keeps a code and returns its hash.
    pub fn add_code(&mut self, code: Bytecode) -> B256 {
        let hash = code.hash_slow();
        if !code.is_empty() {
            self.codes.insert(hash, code);
        }
        hash
    }
}

impl State for Box<dyn State + '_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        (**self).account(address)
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        (**self).code(hash)
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        (**self).slot(address, slot)
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        (**self).block_hash(number)
    }
}

impl State for World {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        Ok(self.get(address))
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        Ok(self.codes.get(&hash).cloned())
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        Ok(self.word((address, Field::Slot(slot))))
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        Ok(self.block_hashes.get(&number).copied())
    }

    fn transient(&self) -> &[Transient] {
        &self.transient
    }
}

impl<K> Weighter<K, Bytecode> for ByLength {
    fn weight(&self, _: &K, code: &Bytecode) -> u64 {
        code.len() as u64 + 256
    }
}

impl From<World> for WorldJson {
    fn from(world: World) -> Self {
        let mut json = Self::default();
        for (address, account) in world.accounts {
            json.accounts.insert(address, (account.balance, account.nonce, account.code_hash));
        }
        for ((address, slot), value) in world.slots {
            json.slots.entry(address).or_default().insert(slot, value);
        }
        json.codes.extend(world.codes.values().map(|code| code.original_bytes()));
        json.codes.sort();
        json.delegates.extend(world.delegates);
        json.block_hashes.extend(world.block_hashes);
        json
    }
}

impl From<WorldJson> for World {
    fn from(json: WorldJson) -> Self {
        let mut world = Self::default();
        for (address, (balance, nonce, code_hash)) in json.accounts {
            world.accounts.insert(address, Account { balance, nonce, code_hash });
        }
        for (address, slots) in json.slots {
            world.slots.extend(slots.into_iter().map(|(slot, value)| ((address, slot), value)));
        }
        json.codes.into_iter().for_each(|code| _ = world.add_code(bytecode(code)));
        world.delegates.extend(json.delegates);
        world.block_hashes.extend(json.block_hashes);
        world
    }
}

impl From<Bytes> for Code {
    fn from(bytes: Bytes) -> Self {
        Self(bytecode(bytes))
    }
}

impl From<Code> for Bytes {
    fn from(code: Code) -> Self {
        code.0.original_bytes()
    }
}

/// One word of `state`. An unknown word is that of an empty account, if `allow` lets it be.
pub fn word_or_empty<T, E: From<Error>>(
    state: &dyn State,
    key: Key,
    allow: impl FnOnce(Unknown) -> Result<T, E>,
) -> Result<U256, E> {
    let empty = |_| Account::EMPTY.word(key.1).unwrap_or_default();
    state.value(key)?.map_or_else(|| allow(Unknown::of(key)).map(empty), Ok)
}

/// Prepares code for running. Old contracts may start like a delegation without being one.
pub fn bytecode(bytes: Bytes) -> Bytecode {
    Bytecode::new_eip7702_raw(bytes.clone()).unwrap_or_else(|_| Bytecode::new_legacy(bytes))
}
