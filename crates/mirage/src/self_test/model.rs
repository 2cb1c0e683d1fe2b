//! An upstream chain in memory, with so few accounts that its transactions conflict. It records
//! each request for state.

use std::sync::{Arc, Mutex, MutexGuard};

use alloy_consensus::{EMPTY_ROOT_HASH, Header, SignableTransaction, TxLegacy};
use alloy_primitives::{Address, Bytes, U256, keccak256};
use proptest::prelude::*;
use revm::bytecode::Bytecode;
use revm::bytecode::opcode::*;
use shadowtest_evm::exec::execute;
use shadowtest_evm::{Account, Field, Key, Result, Rules, State, World, bytecode, lock, noting};
use shadowtest_recording::{Block, Detail, Pin, Recording, Signed, Transaction, Upstream};

use crate::follower::Follower;
use crate::impersonation::stand_in_signature;
use crate::settings::Settings;

pub(super) const POOLS: [Address; 2] = [Address::repeat_byte(0xa0), Address::repeat_byte(0xa1)];
pub(super) const AGGREGATOR: Address = Address::repeat_byte(0xb0);
const WITNESS: Address = Address::repeat_byte(0xc0);
pub(super) const LEDGER: Address = Address::repeat_byte(0xd0);
pub(super) const TRADER: Address = Address::repeat_byte(0x77);
const COINBASE: Address = user(0);

/// Users from this one on do not exist until they are paid.
const FUNDED: u8 = 4;

/// Takes the first word of its calldata into slot 0 and pays out of slot 1, keeping their product.
/// It logs what it paid, and fails if that is less than the second word.
#[rustfmt::skip]
const POOL_CODE: &[u8] = &[
    PUSH0, CALLDATALOAD, PUSH0, SLOAD, ADD, DUP1, PUSH0, SSTORE,
    PUSH0, CALLDATALOAD, PUSH1, 1, SLOAD, MUL, DIV,
    DUP1, PUSH0, MSTORE, PUSH1, 32, PUSH0, LOG0,
    DUP1, PUSH1, 1, SLOAD, SUB, PUSH1, 1, SSTORE,
    PUSH1, 32, CALLDATALOAD, GT, PUSH1, 38, JUMPI, STOP, JUMPDEST, PUSH0, PUSH0, REVERT,
];

/// Passes its calldata on to the account in the third word.
#[rustfmt::skip]
const AGGREGATOR_CODE: &[u8] = &[
    CALLDATASIZE, PUSH0, PUSH0, CALLDATACOPY,
    PUSH0, PUSH0, CALLDATASIZE, PUSH0, PUSH0, PUSH1, 64, CALLDATALOAD, GAS, CALL,
];

/// Stores the balance of the account in the first word, at the slot in the second.
const WITNESS_CODE: &[u8] = &[PUSH0, CALLDATALOAD, BALANCE, PUSH1, 32, CALLDATALOAD, SSTORE];

/// Moves the amount in the second word between hashed slots, from its caller's to that of the
/// account in the first. It logs the two under the topic in the third.
#[rustfmt::skip]
const LEDGER_CODE: &[u8] = &[
    CALLER, PUSH0, MSTORE, PUSH1, 32, CALLDATALOAD,
    PUSH1, 32, PUSH0, KECCAK256, SLOAD, SUB, PUSH1, 32, PUSH0, KECCAK256, SSTORE,
    PUSH0, CALLDATALOAD, PUSH0, MSTORE, PUSH1, 32, CALLDATALOAD,
    PUSH1, 32, PUSH0, KECCAK256, SLOAD, ADD, PUSH1, 32, PUSH0, KECCAK256, SSTORE,
    PUSH0, CALLDATALOAD, CALLER, PUSH1, 64, CALLDATALOAD, PUSH0, PUSH0, LOG3,
];

#[derive(Debug)]
pub(super) struct Model(Mutex<ModelChain>);

#[derive(Debug)]
struct ModelChain {
    /// Each block, and the state after it.
    blocks: Vec<(Recording, World)>,
    /// The block of each request for state.
    requests: Vec<Pin>,
    mined: u64,
}

/// A transaction of one of the funded users.
#[derive(Clone, Copy, Debug)]
pub(super) struct ModelTx {
    pub(super) user: u8,
    pub(super) operation: Operation,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Swap {
        pool: usize,
        amount: u16,
        least: u16,
        aggregated: bool,
    },
    Pay {
        user: u8,
        wei: u8,
    },
    StoreBalance {
        user: u8,
        slot: u8,
    },
    /// Moves an amount in the ledger, and logs it as a token or as a singleton would.
    Book {
        user: u8,
        amount: u8,
        as_token: bool,
    },
}

pub(super) const fn user(number: u8) -> Address {
    Address::repeat_byte(0x10 + number)
}

pub(super) fn slot(contract: Address, slot: u8) -> Key {
    (contract, Field::Slot(U256::from(slot)))
}

/// Every word that a [`ModelTx`] can change.
pub(super) fn keys() -> Vec<Key> {
    let users =
        (0..FUNDED + 2).flat_map(|at| [(user(at), Field::Balance), (user(at), Field::Nonce)]);
    let slots = [POOLS[0], POOLS[1], WITNESS].into_iter().flat_map(|at| [slot(at, 0), slot(at, 1)]);
    let holders = (0..FUNDED).map(user).chain([TRADER]);
    let entries = holders.map(|it| (LEDGER, Field::Slot(keccak256(it.into_word()).into())));
    users.chain(slots).chain(entries).collect()
}

pub(super) fn any_key() -> impl Strategy<Value = Key> {
    prop::sample::select(keys())
}

pub(super) fn any_transactions() -> impl Strategy<Value = Vec<ModelTx>> {
    let swap = (0..2_usize, 1..500_u16, 0..200_u16, any::<bool>());
    let operation =
        prop_oneof![
            swap.prop_map(|(pool, amount, least, aggregated)| Operation::Swap {
                pool,
                amount,
                least,
                aggregated
            }),
            (0..FUNDED + 2, 0..3_u8).prop_map(|(user, wei)| Operation::Pay { user, wei }),
            (0..FUNDED + 2, 0..2_u8)
                .prop_map(|(user, slot)| Operation::StoreBalance { user, slot }),
            (0..FUNDED, 0..3_u8, any::<bool>())
                .prop_map(|(user, amount, as_token)| Operation::Book { user, amount, as_token }),
        ];
    prop::collection::vec(
        (0..FUNDED, operation).prop_map(|(user, operation)| ModelTx { user, operation }),
        0..12,
    )
}

impl Model {
    pub(super) fn new() -> Arc<Self> {
        let mut world = World::default();
        let pools = POOLS.map(|pool| (pool, POOL_CODE));
        for (address, code) in
            [(AGGREGATOR, AGGREGATOR_CODE), (WITNESS, WITNESS_CODE), (LEDGER, LEDGER_CODE)]
                .into_iter()
                .chain(pools)
        {
            let code_hash = world.add_code(bytecode(Bytes::from_static(code)));
            world.accounts.insert(address, Account { code_hash, nonce: 1, ..Account::EMPTY });
        }
        for key @ (address, field) in keys() {
            let value = match field {
                Field::Balance if address < user(FUNDED) => u64::MAX,
                Field::Slot(_) => 10_000,
                _ => 0,
            };
            world.set(key, U256::from(value));
        }
        let header = Header {
            beneficiary: COINBASE,
            gas_limit: 30_000_000,
            base_fee_per_gas: Some(7),
            withdrawals_root: Some(EMPTY_ROOT_HASH),
            ..Header::default()
        };
        let block = Block { chain_id: 31337, header, ..Block::default() }.emptied();
        let genesis = Recording { fixture: None, whole: true, block, transactions: Vec::new() };
        Arc::new(Self(Mutex::new(ModelChain {
            blocks: vec![(genesis, world)],
            requests: Vec::new(),
            mined: 0,
        })))
    }

    /// A fork of its head.
    pub(super) fn fork(self: &Arc<Self>, settings: Settings) -> Result<Follower> {
        Follower::near_head(self.clone(), 0, settings)
    }

    /// Mines a block, whose traces leave out empty accounts as geth's do.
    pub(super) fn mine(&self, moves: &[ModelTx]) -> Result<Recording> {
        let mut chain = self.chain();
        chain.mined += 1;
        let (Recording { block: parent, .. }, world) = &chain.blocks[chain.blocks.len() - 1];
        let (mut block, mut world) = (parent.emptied(), world.clone());
        let header = &mut block.header;
        (header.number, header.parent_hash, header.timestamp) =
            (header.number + 1, parent.hash, chain.mined);
        let (env, mut transactions) = (block.env(&Rules::default())?, Vec::<Transaction>::new());
        for one in moves {
            let mut tx = one.transaction(&world);
            let (run, reads) = noting(&world, |world| execute(world, &env, &tx.message()));
            (tx.outcome, tx.pre) = (run?.outcome, reads.into_iter().collect());
            tx.pre.accounts.retain(|_, account| *account != Account::EMPTY);
            tx.place_after(transactions.last());
            world.apply(&tx.outcome);
            transactions.push(tx);
        }
        block.seal(transactions.iter());
        let recording = Recording { fixture: None, whole: true, block, transactions };
        chain.blocks.push((recording.clone(), world));
        Ok(recording)
    }

    /// Takes back up to so many blocks.
    pub(super) fn rewind(&self, blocks: usize) {
        let chain = &mut self.chain().blocks;
        chain.truncate(chain.len().saturating_sub(blocks).max(1));
    }

    /// The state after its head.
    pub(super) fn world(&self) -> World {
        let chain = self.chain();
        chain.blocks[chain.blocks.len() - 1].1.clone()
    }

    /// The blocks at which state has been asked for since the last call.
    pub(super) fn take_requests(&self) -> Vec<Pin> {
        std::mem::take(&mut self.chain().requests)
    }

    fn ask<T>(
        &self,
        after: Pin,
        question: impl FnOnce(&World) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut chain = self.chain();
        chain.requests.push(after);
        let found = chain.blocks.iter().find(|(recording, _)| recording.block.pin() == after);
        found.map_or(Ok(None), |(_, world)| question(world))
    }

    fn chain(&self) -> MutexGuard<'_, ModelChain> {
        lock(&self.0)
    }
}

impl ModelTx {
    /// Its recipient, value and calldata.
    pub(super) fn call(&self) -> (Address, U256, Bytes) {
        let words = |words: &[U256]| words.iter().flat_map(U256::to_be_bytes::<32>).collect();
        let word = |address: Address| address.into_word().into();
        match self.operation {
            Operation::Swap { pool, amount, least, aggregated } => (
                if aggregated { AGGREGATOR } else { POOLS[pool] },
                U256::ZERO,
                words(&[U256::from(amount), U256::from(least), word(POOLS[pool])]),
            ),
            Operation::Pay { user: to, wei } => (user(to), U256::from(wei), Bytes::new()),
            Operation::StoreBalance { user: of, slot } => {
                (WITNESS, U256::ZERO, words(&[word(user(of)), U256::from(slot)]))
            }
            Operation::Book { user: to, amount, as_token } => {
                let event = if as_token { "Transfer(address,address,uint256)" } else { "Supply" };
                (
                    LEDGER,
                    U256::ZERO,
                    words(&[word(user(to)), U256::from(amount), keccak256(event).into()]),
                )
            }
        }
    }

    fn transaction(&self, world: &World) -> Transaction {
        let (sender, (to, value, input)) = (user(self.user), self.call());
        let nonce = world.get(sender).map_or(0, |account| account.nonce);
        let tx = TxLegacy {
            nonce,
            gas_price: 9,
            gas_limit: 200_000,
            to: to.into(),
            value,
            input,
            chain_id: None,
        };
        Transaction::new(sender, Signed::from(tx.into_signed(stand_in_signature(sender))).into())
    }
}

impl Upstream for Model {
    fn head(&self) -> Result<u64> {
        Ok(self.chain().blocks.len() as u64 - 1)
    }

    fn header(&self, number: u64) -> Result<Option<Block>> {
        Ok(self.chain().blocks.get(number as usize).map(|(recording, _)| recording.block.clone()))
    }

    fn block(&self, number: u64, _: Detail) -> Result<Recording> {
        Ok(self.chain().blocks[number as usize].0.clone())
    }

    fn account(&self, after: Pin, address: Address) -> Result<Option<(Account, Option<Bytecode>)>> {
        self.ask(after, |world| {
            let account = world.get(address).unwrap_or(Account::EMPTY);
            Ok(Some((account, world.code(account.code_hash)?)))
        })
    }

    fn slot(&self, after: Pin, address: Address, slot: U256) -> Result<Option<U256>> {
        self.ask(after, |world| world.slot(address, slot))
    }
}
