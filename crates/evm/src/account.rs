//! An account, and the names of the words that state is made of.

use std::fmt;

use alloy_primitives::{Address, B256, KECCAK256_EMPTY, U256};
use serde::{Deserialize, Serialize};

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

/// One word of an account. The word for a code is its hash.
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

impl Unknown {
    /// The slot, if it is one.
    pub fn slot(&self) -> Option<Slot> {
        if let Self::Slot(address, slot) = *self { Some((address, slot)) } else { None }
    }

    /// What a state lacks if it does not have this word.
    pub fn of((address, field): Key) -> Self {
        if let Field::Slot(slot) = field {
            Self::Slot(address, slot)
        } else {
            Self::Account(address)
        }
    }
}
