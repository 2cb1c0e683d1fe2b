//! State in the middle of a block: the parent's from the node, brought forward by earlier diffs.

use std::cell::RefCell;
use std::thread;

use alloy_primitives::map::{AddressSet, B256Map, HashMap};
use alloy_primitives::{Address, B256, Bytes, U64, U256};
use revm::bytecode::Bytecode;
use serde::Deserialize;
use serde_json::json;

use super::upstream::join;
use super::{Node, Recorder};
use crate::backfill::Archive;
use crate::chain::{SYSTEM_CONTRACTS, is_written_as_block_begins};
use crate::error::{Error, Result};
use crate::outcome::Outcome;
use crate::recording::{Block, Case, Stored, Transaction};
use crate::world::{Account, Field, Key, State, Unknown, World, bytecode};

/// How many reads of state are asked for at once.
const CONNECTIONS: usize = 8;

/// The state after some of a block's transactions. It remembers what was read of it.
pub(super) struct MidBlock<'a> {
    node: &'a Node,
    number: u64,
    words: RefCell<HashMap<Key, U256>>,
    codes: RefCell<B256Map<Bytecode>>,
    block_hashes: RefCell<HashMap<u64, B256>>,
    destroyed: AddressSet,
    read: RefCell<World>,
}

#[derive(Deserialize)]
struct Hashed {
    hash: B256,
}

impl<'a> MidBlock<'a> {
    /// The state before the first transaction of the block `number`.
    pub(super) fn new(node: &'a Node, number: u64) -> Self {
        let (words, codes, block_hashes, destroyed, read) = Default::default();
        Self { node, number, words, codes, block_hashes, destroyed, read }
    }

    /// Moves past a transaction.
    pub(super) fn advance(&mut self, outcome: &Outcome) {
        self.codes
            .get_mut()
            .extend(outcome.codes.iter().map(|code| (code.hash_slow(), code.clone())));
        for &(key @ (address, field), value) in &outcome.writes {
            if field == Field::Destroyed {
                self.destroyed.insert(address);
                self.words.get_mut().retain(|(owner, field), _| {
                    *owner != address || !matches!(field, Field::Slot(_))
                });
            }
            self.words.get_mut().insert(key, value);
        }
    }

    /// What has been read since the last time.
    pub(super) fn take_read(&self) -> World {
        self.read.take()
    }

    /// The `unknown` state of `tx`. Of an EIP-7702 target only the code is fetched.
    pub(super) fn supply(&self, tx: &Transaction, unknown: &[Unknown]) -> Result<World> {
        let delegates = tx.absent_delegates();
        for unknown in unknown {
            match *unknown {
                Unknown::Account(address) if delegates.contains(&address) => {
                    let hash = self.word((address, Field::Code))?.into();
                    self.code(hash)?;
                    self.read.borrow_mut().delegates.insert(address, hash);
                }
                Unknown::Code(hash) => {
                    if let Some((owner, _)) = tx.pre.contracts().find(|(_, code)| *code == hash) {
                        self.word((owner, Field::Code))?;
                    }
                    self.code(hash)?;
                }
                other => self.read(other)?,
            }
        }
        Ok(self.take_read())
    }

    /// An account comes with its code.
    fn read(&self, unknown: Unknown) -> Result<()> {
        match unknown {
            Unknown::Account(address) => {
                self.account(address)?;
                self.code(self.word((address, Field::Code))?.into())?;
            }
            Unknown::Code(hash) => _ = self.code(hash)?,
            Unknown::Slot(address, slot) => _ = self.slot(address, slot)?,
            Unknown::BlockHash(number) => _ = self.block_hash(number)?,
        }
        Ok(())
    }

    /// After all of `block`'s transactions, the first of `keys` that the node has another word for.
    pub(super) fn contradicted(&self, keys: &[Key], block: &Block) -> Result<Option<Key>> {
        let after = Self::new(self.node, self.number.saturating_add(1));
        let paid = block.paid_outside_transactions();
        for &key @ (address, field) in keys {
            let outside = match field {
                // What system calls write, and who is paid for an uncle, is not known here.
                Field::Slot(_) if SYSTEM_CONTRACTS.contains(&address) => continue,
                Field::Balance if !block.ommers.is_empty() => continue,
                Field::Destroyed => continue,
                Field::Balance => paid.get(&address).copied().unwrap_or_default(),
                _ => U256::ZERO,
            };
            if self.word(key)?.saturating_add(outside) != after.word(key)? {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    fn word(&self, key @ (address, field): Key) -> Result<U256> {
        if let Some(value) = self.words.borrow().get(&key) {
            return Ok(*value);
        }
        let parent = U64::from(self.number.saturating_sub(1));
        let value = match field {
            Field::Balance => self.node.call("eth_getBalance", json!([address, parent]))?,
            Field::Nonce => self.node.call("eth_getTransactionCount", json!([address, parent]))?,
            Field::Code => {
                let code =
                    bytecode(self.node.call::<Bytes>("eth_getCode", json!([address, parent]))?);
                let hash = code.hash_slow();
                self.codes.borrow_mut().insert(hash, code);
                hash.into()
            }
            Field::Slot(slot) if !self.destroyed.contains(&address) => {
                let at = if is_written_as_block_begins(address) {
                    U64::from(self.number)
                } else {
                    parent
                };
                self.node.call("eth_getStorageAt", json!([address, B256::from(slot), at]))?
            }
            Field::Slot(_) | Field::Destroyed => U256::ZERO,
        };
        self.words.borrow_mut().insert(key, value);
        Ok(value)
    }
}

impl State for MidBlock<'_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        let account = Account {
            balance: self.word((address, Field::Balance))?,
            nonce: self.word((address, Field::Nonce))?.saturating_to(),
            code_hash: self.word((address, Field::Code))?.into(),
        };
        self.read.borrow_mut().accounts.insert(address, account);
        Ok(Some(account))
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        let code = self.codes.borrow().get(&hash).cloned();
        Ok(code.inspect(|code| _ = self.read.borrow_mut().add_code(code.clone())))
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        let value = self.word((address, Field::Slot(slot)))?;
        self.read.borrow_mut().slots.insert((address, slot), value);
        Ok(Some(value))
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        let known = self.block_hashes.borrow().get(&number).copied();
        let hash = known.map_or_else(|| self.node.block_hash(number), Ok)?;
        self.block_hashes.borrow_mut().insert(number, hash);
        self.read.borrow_mut().block_hashes.insert(number, hash);
        Ok(Some(hash))
    }
}

impl Node {
    /// The hash of the block that the node has at this height.
    pub(super) fn block_hash(&self, number: u64) -> Result<B256> {
        Ok(self.call::<Hashed>("eth_getBlockByNumber", json!([U64::from(number), false]))?.hash)
    }
}

impl Recorder {
    fn expect_block(&self, block: &Block) -> Result<()> {
        if self.has(block)? {
            return Ok(());
        }
        Err(Error::Node(format!(
            "the node does not have the recorded block {} ({}); is it on chain {}?",
            block.header.number, block.hash, block.chain_id
        )))
    }

    /// Whether the node's chain has this very block.
    fn has(&self, block: &Block) -> Result<bool> {
        let params = json!([U64::from(block.header.number), false]);
        self.has_block.get_or_insert_with(&block.hash, || {
            let found = self.node.ask_if_there::<Hashed>("eth_getBlockByNumber", params)?;
            Ok(found.is_some_and(|found| found.hash == block.hash))
        })
    }
}

impl Archive for Recorder {
    fn supply(&self, stored: &Stored, case: &Case, unknown: &[Unknown]) -> Result<World> {
        let (number, index) = (case.block.header.number, case.recorded.index);
        self.expect_block(&case.block)?;
        let mut state = MidBlock::new(&self.node, number);
        if index > 0 && unknown.iter().any(|unknown| !matches!(unknown, Unknown::BlockHash(_))) {
            let outcomes =
                self.outcomes.get_or_insert_with(&case.block.hash, || -> Result<_> {
                    let whole =
                        if stored.is_whole() { stored.recording()? } else { self.block(number)? };
                    Ok(whole.transactions.into_iter().map(|tx| tx.outcome).collect())
                })?;
            outcomes.iter().take(index as usize).for_each(|outcome| state.advance(outcome));
        }
        state.supply(&case.recorded, unknown)
    }

    fn supply_after(&self, block: &Block, unknown: &[Unknown]) -> Result<World> {
        self.expect_block(block)?;
        let read = |share: &[Unknown]| -> Result<World> {
            let state = MidBlock::new(&self.node, block.header.number.saturating_add(1));
            share.iter().try_for_each(|unknown| state.read(*unknown))?;
            Ok(state.take_read())
        };
        thread::scope(|scope| {
            let shares = unknown.chunks(unknown.len().div_ceil(CONNECTIONS).max(1));
            let threads: Vec<_> = shares.map(|share| scope.spawn(move || read(share))).collect();
            let mut world = World::default();
            for thread in threads {
                world.fill(&join(thread)?);
            }
            Ok(world)
        })
    }

    fn code(&self, address: Address) -> Result<Bytes> {
        Self::code(self, address, None)
    }

    fn balance(&self, block: &Block, number: u64, address: Address) -> Result<Option<U256>> {
        if !self.has(block)? {
            return Ok(None);
        }
        self.node.ask_if_there("eth_getBalance", json!([address, U64::from(number)]))
    }
}
