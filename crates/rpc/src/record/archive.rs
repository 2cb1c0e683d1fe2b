//! Historical state from a node, in the middle of a block too.

use std::cell::RefCell;
use std::thread;

use alloy_primitives::map::{B256Map, HashMap};
use alloy_primitives::{Address, B256, Bytes, U64, U256};
use revm::bytecode::Bytecode;
use serde::Deserialize;
use serde_json::json;
use shadowtest_evm::{
    Account, Error, Field, Key, MidBlockState, OPENING_CALLS, Result, State, Unknown, World,
    bytecode, is_system_contract, noting,
};
use shadowtest_recording::{Archive, Block, Case, Stored, Transaction};

use super::Recorder;
use super::upstream::join;
use crate::client::Node;

/// How many reads of state are asked for at once.
const CONNECTIONS: usize = 8;

/// The state after some of a block's transactions.
pub(crate) type NodeState<'a> = MidBlockState<BlockStart<'a>>;

/// The state that the first transaction of a block finds. Each word is fetched once.
pub(crate) struct BlockStart<'a> {
    node: &'a Node,
    /// The block whose state it is, and the block whose opening system calls it has seen.
    parent: u64,
    opened: u64,
    words: RefCell<HashMap<Key, U256>>,
    codes: RefCell<B256Map<Bytecode>>,
    block_hashes: RefCell<HashMap<u64, B256>>,
}

#[derive(Deserialize)]
struct Hashed {
    hash: B256,
}

/// The `unknown` state of `tx`. Of an EIP-7702 target only the code is fetched.
pub(crate) fn supply(state: &dyn State, tx: &Transaction, unknown: &[Unknown]) -> Result<World> {
    let (delegates, mut supplied) = (tx.absent_delegates(), World::default());
    let code_hash = |address| state.value((address, Field::Code)).map(Option::unwrap_or_default);
    for &(mut unknown) in unknown {
        match unknown {
            Unknown::Account(address) if delegates.contains(&address) => {
                let hash = code_hash(address)?.into();
                supplied.delegates.insert(address, hash);
                unknown = Unknown::Code(hash);
            }
            // A node gives code only by its account.
            Unknown::Code(hash) => {
                let owner = tx.pre.contracts().find(|(_, code)| *code == hash);
                owner.map(|(owner, _)| code_hash(owner)).transpose()?;
            }
            _ => {}
        }
        supplied.fill(&read(state, &[unknown])?);
    }
    Ok(supplied)
}

/// Reads the `unknown` items from `state`. An account comes with its code.
fn read(state: &dyn State, unknown: &[Unknown]) -> Result<World> {
    let (ended, reads) = noting(state, |state| {
        unknown.iter().try_for_each(|unknown| match *unknown {
            Unknown::Account(address) => {
                state.code(state.account(address)?.unwrap_or(Account::EMPTY).code_hash).map(drop)
            }
            Unknown::Code(hash) => state.code(hash).map(drop),
            Unknown::Slot(address, slot) => state.slot(address, slot).map(drop),
            Unknown::BlockHash(number) => state.block_hash(number).map(drop),
        })
    });
    ended.map(|()| reads.into_iter().collect())
}

/// The first of `keys` for which the node has another word after `block` than its transactions have
/// left in `state`.
pub(crate) fn contradicted(
    state: &NodeState<'_>,
    keys: &[Key],
    block: &Block,
) -> Result<Option<Key>> {
    let after = state.parent.node.state_after(block.header.number);
    let paid = block.paid_outside_transactions();
    for &key @ (address, field) in keys {
        let outside = match field {
            // What system calls write, and who is paid for an uncle, is not known here.
            Field::Slot(_) if is_system_contract(address) => continue,
            Field::Balance if !block.ommers.is_empty() => continue,
            Field::Destroyed => continue,
            Field::Balance => paid.get(&address).copied().unwrap_or_default(),
            _ => U256::ZERO,
        };
        if state.value(key)?.map(|word| word.saturating_add(outside)) != after.value(key)? {
            return Ok(Some(key));
        }
    }
    Ok(None)
}

impl BlockStart<'_> {
    fn word(&self, key @ (address, field): Key) -> Result<U256> {
        if let Some(value) = self.words.borrow().get(&key) {
            return Ok(*value);
        }
        let parent = U64::from(self.parent);
        let value = match field {
            Field::Balance => self.node.call("eth_getBalance", json!([address, parent]))?,
            Field::Nonce => self.node.call("eth_getTransactionCount", json!([address, parent]))?,
            Field::Code => {
                let code = bytecode(self.node.call("eth_getCode", json!([address, parent]))?);
                let hash = code.hash_slow();
                self.codes.borrow_mut().insert(hash, code);
                hash.into()
            }
            Field::Slot(slot) => {
                let at =
                    if OPENING_CALLS.contains(&address) { U64::from(self.opened) } else { parent };
                self.node.call("eth_getStorageAt", json!([address, B256::from(slot), at]))?
            }
            Field::Destroyed => U256::ZERO,
        };
        self.words.borrow_mut().insert(key, value);
        Ok(value)
    }
}

impl State for BlockStart<'_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        Ok(Some(Account {
            balance: self.word((address, Field::Balance))?,
            nonce: self.word((address, Field::Nonce))?.saturating_to(),
            code_hash: self.word((address, Field::Code))?.into(),
        }))
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        Ok(self.codes.borrow().get(&hash).cloned())
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        self.value((address, Field::Slot(slot)))
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        let known = self.block_hashes.borrow().get(&number).copied();
        let hash = known.map_or_else(|| self.node.block_hash(number), Ok)?;
        self.block_hashes.borrow_mut().insert(number, hash);
        Ok(Some(hash))
    }

    fn value(&self, key: Key) -> Result<Option<U256>> {
        self.word(key).map(Some)
    }
}

impl Node {
    /// The state before the first transaction of the block `number`.
    pub(crate) fn state_before(&self, number: u64) -> NodeState<'_> {
        MidBlockState::new(BlockStart {
            opened: number,
            ..self.state_after(number.saturating_sub(1))
        })
    }

    fn state_after(&self, number: u64) -> BlockStart<'_> {
        let (words, codes, block_hashes) = Default::default();
        BlockStart { node: self, parent: number, opened: number, words, codes, block_hashes }
    }

    /// The hash of the block that the node has at this height.
    pub(crate) fn block_hash(&self, number: u64) -> Result<B256> {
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
        let mut state = self.node.state_before(number);
        if index > 0 && unknown.iter().any(|unknown| !matches!(unknown, Unknown::BlockHash(_))) {
            let outcomes =
                self.outcomes.get_or_insert_with(&case.block.hash, || -> Result<_> {
                    let whole =
                        if stored.is_whole() { stored.recording()? } else { self.block(number)? };
                    Ok(whole.transactions.into_iter().map(|tx| tx.outcome).collect())
                })?;
            outcomes.iter().take(index as usize).for_each(|outcome| state.apply(outcome));
        }
        supply(&state, &case.recorded, unknown)
    }

    fn supply_after(&self, block: &Block, unknown: &[Unknown]) -> Result<World> {
        self.expect_block(block)?;

        let read = |share| read(&self.node.state_after(block.header.number), share);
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
