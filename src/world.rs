//! The state that a transaction runs on. What a world does not hold is unknown, not zero.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, Hash};

use alloy_primitives::map::{AddressMap, B256Map, HashMap};
use alloy_primitives::{Address, B256, Bytes, KECCAK256_EMPTY, U256};
use quick_cache::Weighter;
use revm::bytecode::Bytecode;
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr, Same};

use crate::error::Result;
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

/// An account, one of its transient slots, and the word there.
pub type Transient = (Address, U256, U256);

/// An account without its storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// In wei.
    pub balance: U256,
    /// Transactions sent or contracts created.
    pub nonce: u64,
    /// The hash of the empty string for an account without code.
    pub code_hash: B256,
}

/// One word of an account. A code is stood for by its hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Field {
    /// One if the contract was deleted with all its storage.
    Destroyed,
    /// The balance.
    Balance,
    /// The nonce.
    Nonce,
    /// The code hash.
    Code,
    /// A storage slot.
    Slot(U256),
}

/// The place of one word of state.
pub type Key = (Address, Field);

/// An account, and a slot of its storage.
pub type Slot = (Address, U256);

/// Something that a run read and its state did not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unknown {
    /// An account's balance, nonce and code hash.
    Account(Address),
    /// The code with this hash.
    Code(B256),
    /// A storage slot.
    Slot(Address, U256),
    /// The hash of this block.
    BlockHash(u64),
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
pub(crate) struct Code(pub(crate) Bytecode);

/// A world as the files that users commit hold it, in an order that keeps their diffs small.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WorldJson {
    accounts: BTreeMap<Address, (U256, u64, B256)>,
    delegates: BTreeMap<Address, B256>,
    slots: BTreeMap<Address, BTreeMap<U256, U256>>,
    codes: Vec<Bytes>,
    /// By their numbers, which JSON holds as text.
    #[serde(with = "As::<BTreeMap<DisplayFromStr, Same>>")]
    block_hashes: BTreeMap<u64, B256>,
}

/// Weighs the codes in a cache.
#[derive(Clone, Debug)]
pub(crate) struct ByLength;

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
    pub(crate) fn code_of(&self, address: Address) -> Option<&Bytecode> {
        self.codes.get(&self.get(address)?.code_hash)
    }

    /// Whether it has what another world lacked.
    pub(crate) fn knows(&self, unknown: Unknown) -> bool {
        match unknown {
            Unknown::Account(address) => self.get(address).is_some(),
            Unknown::Code(hash) => self.codes.contains_key(&hash),
            Unknown::Slot(address, slot) => self.slots.contains_key(&(address, slot)),
            Unknown::BlockHash(number) => self.block_hashes.contains_key(&number),
        }
    }

    /// Makes up what it does not know: a slot, an account's balance, or a block's hash.
    pub(crate) fn assume(&mut self, unknown: Unknown, value: U256) {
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

impl Account {
    /// An account that does not exist.
    pub const EMPTY: Self = Self { balance: U256::ZERO, nonce: 0, code_hash: KECCAK256_EMPTY };

    /// Whether it has code, a delegation included.
    pub fn has_code(&self) -> bool {
        self.code_hash != KECCAK256_EMPTY
    }

    /// With another balance, nonce or code hash. Any other field leaves it as it is.
    pub fn with(self, field: Field, value: U256) -> Self {
        match field {
            Field::Balance => Self { balance: value, ..self },
            Field::Nonce => Self { nonce: value.saturating_to(), ..self },
            Field::Code => Self { code_hash: value.into(), ..self },
            Field::Destroyed | Field::Slot(_) => self,
        }
    }

    /// One of its words. Slots are known only where no code can ever have run.
    pub fn word(&self, field: Field) -> Option<U256> {
        match field {
            Field::Destroyed => Some(U256::ZERO),
            Field::Balance => Some(self.balance),
            Field::Nonce => Some(U256::from(self.nonce)),
            Field::Code => Some(self.code_hash.into()),
            Field::Slot(_) => (self.nonce == 0 && !self.has_code()).then_some(U256::ZERO),
        }
    }
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account(address) => write!(f, "account {address:#x}"),
            Self::Code(hash) => write!(f, "the code with hash {hash}"),
            Self::Slot(address, slot) => write!(f, "slot {slot:#x} of {address:#x}"),
            Self::BlockHash(number) => write!(f, "the hash of block {number}"),
        }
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

impl Unknown {
    /// The slot, if it is one.
    pub(crate) fn slot(&self) -> Option<Slot> {
        if let Self::Slot(address, slot) = *self { Some((address, slot)) } else { None }
    }

    /// What a state lacks if it does not have this word.
    pub(crate) fn of((address, field): Key) -> Self {
        if let Field::Slot(slot) = field {
            Self::Slot(address, slot)
        } else {
            Self::Account(address)
        }
    }
}

/// Prepares code for running. Old contracts may start like a delegation without being one.
pub fn bytecode(bytes: Bytes) -> Bytecode {
    Bytecode::new_eip7702_raw(bytes.clone()).unwrap_or_else(|_| Bytecode::new_legacy(bytes))
}
