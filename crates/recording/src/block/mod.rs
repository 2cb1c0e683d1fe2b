//! A recorded block and its transactions.

mod header;
mod rollup;
mod system;

use std::collections::BTreeMap;

use alloy_consensus::crypto::secp256k1::recover_signer;
use alloy_consensus::{EthereumTxEnvelope, Extended, Header, Transaction as _, TxEip4844};
use alloy_eips::eip4895::Withdrawal;
use alloy_eips::eip7702::{RecoveredAuthority, RecoveredAuthorization, SignedAuthorization};
use alloy_eips::{BlockNumHash, Encodable2718, Typed2718};
use alloy_primitives::{Address, B256, keccak256};
use itertools::Either;
use op_alloy_consensus::TxDeposit;
use revm::bytecode::Bytecode;
use revm::context::TxEnv;
use serde::{Deserialize, Serialize};
use shadowtest_evm::exec::{Message, Rollup};
use shadowtest_evm::{ChainSpec, EvmEnv, Outcome, Result, Rules, World};

pub use self::rollup::RollupReceipt;

/// Stands for the code hash of an EIP-7702 target that a trace left out, which may be any code.
pub(crate) const UNKNOWN_CODE: B256 = B256::ZERO;

/// A signed transaction of any of Ethereum's five types.
pub type Signed = EthereumTxEnvelope<TxEip4844>;

/// A signed transaction, or a deposit on Base.
pub type Envelope = Extended<Signed, TxDeposit>;

/// Some or all of the transactions of one block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recording {
    /// The name of its file, if it was a single-transaction fixture.
    pub fixture: Option<String>,
    /// Whether it has every transaction of the block.
    pub whole: bool,
    /// The block.
    pub block: Block,
    /// The transactions, in block order.
    pub transactions: Vec<Transaction>,
}

/// A block without its transactions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    /// The chain that it belongs to.
    pub chain_id: u64,
    /// Its hash, which is the header's unless a fixture left out the bloom.
    pub hash: B256,
    /// Its header.
    pub header: Header,
    /// The hashes of its uncles.
    pub ommers: Vec<B256>,
    /// Its withdrawals.
    pub withdrawals: Vec<Withdrawal>,
    /// The blob fee, if the recording states it.
    pub blob_base_fee: Option<u128>,
    /// The hashes of earlier blocks that its transactions read.
    pub block_hashes: BTreeMap<u64, B256>,
}

/// A transaction, the state that it read and what it did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    /// Its place in the block.
    pub index: u64,
    /// Its hash.
    pub hash: B256,
    /// Who signed it.
    pub sender: Address,
    /// The signed transaction.
    pub envelope: Envelope,
    /// The gas that the block had used after it.
    pub cumulative_gas: u64,
    /// The place of its first log in the block, if it has any.
    pub first_log: u64,
    /// The state root that receipts had in place of a status before Byzantium.
    pub post_state: Option<B256>,
    /// What its receipt has only on Base.
    pub rollup: Option<RollupReceipt>,
    /// The state that it read.
    pub pre: World,
    /// What it did on the chain.
    pub outcome: Outcome,
}

impl Block {
    /// The chain that it belongs to.
    pub fn chain(&self) -> ChainSpec {
        ChainSpec::of(self.chain_id, &self.header)
    }

    /// The environment in which its transactions ran.
    pub fn env(&self, rules: &Rules) -> Result<EvmEnv> {
        let mut env = rules.env(&self.chain(), &self.header)?;
        if let (Some(blobs), Some(fee)) =
            (&mut env.block_env.blob_excess_gas_and_price, self.blob_base_fee)
        {
            blobs.blob_gasprice = fee;
        }
        Ok(env)
    }

    /// Its number and hash.
    pub fn pin(&self) -> BlockNumHash {
        BlockNumHash::new(self.header.number, self.hash)
    }
}

impl Transaction {
    /// A transaction that is in no block yet.
    pub fn new(sender: Address, envelope: Envelope) -> Self {
        let (index, cumulative_gas, first_log, post_state, rollup, pre, outcome) =
            Default::default();
        let hash = keccak256(envelope.encoded_2718());
        Self {
            index,
            hash,
            sender,
            envelope,
            cumulative_gas,
            first_log,
            post_state,
            rollup,
            pre,
            outcome,
        }
    }

    /// The transaction as the EVM takes it.
    pub fn message(&self) -> Message {
        let signed = &self.envelope;
        let authorisation = |signed: &SignedAuthorization| {
            let authority =
                authority(signed).map_or(RecoveredAuthority::Invalid, RecoveredAuthority::Valid);
            Either::Right(RecoveredAuthorization::new_unchecked(signed.inner().clone(), authority))
        };
        let authorisations = signed.authorization_list().unwrap_or_default();
        let tx = TxEnv {
            tx_type: if self.is_deposit() { 0 } else { signed.ty() },
            caller: self.sender,
            nonce: self.nonce(),
            chain_id: signed.chain_id(),
            kind: signed.kind(),
            value: signed.value(),
            data: signed.input().clone(),
            gas_limit: signed.gas_limit(),
            gas_price: signed.max_fee_per_gas(),
            gas_priority_fee: signed.max_priority_fee_per_gas(),
            access_list: signed.access_list().cloned().unwrap_or_default(),
            blob_hashes: signed.blob_versioned_hashes().unwrap_or_default().into(),
            max_fee_per_blob_gas: signed.max_fee_per_blob_gas().unwrap_or(0),
            authorization_list: authorisations.iter().map(authorisation).collect(),
        };
        let rollup = match signed {
            Extended::Other(deposit) => Some(Rollup::Deposit(deposit.mint)),
            Extended::BuiltIn(_) => self.rollup.map(|receipt| Rollup::Charged(receipt.charges())),
        };
        Message { rollup, ..tx.into() }
    }

    /// Whether it came to Base from L1 or from the sequencer, with no signature.
    pub fn is_deposit(&self) -> bool {
        matches!(self.envelope, Extended::Other(_))
    }

    /// The nonce that it used. A deposit's is in its receipt.
    pub fn nonce(&self) -> u64 {
        let deposit = self.rollup.filter(|_| self.is_deposit());
        deposit.map_or(self.envelope.nonce(), |receipt| receipt.deposit_nonce)
    }

    /// Sets its index, cumulative gas and first log index so that it follows `last` in a block.
    pub fn place_after(&mut self, last: Option<&Self>) {
        let ends = |last: &Self| {
            (last.index + 1, last.cumulative_gas, last.first_log + last.outcome.logs.len() as u64)
        };
        (self.index, self.cumulative_gas, self.first_log) = last.map_or((0, 0, 0), ends);
        self.cumulative_gas += self.outcome.gas_used;
    }

    /// Who signed each of its EIP-7702 authorisations that has a valid signature.
    pub fn authorisations(&self) -> impl Iterator<Item = (Address, &SignedAuthorization)> {
        self.envelope
            .authorization_list()
            .unwrap_or_default()
            .iter()
            .filter_map(|signed| Some((authority(signed)?, signed)))
    }

    /// The absent EIP-7702 targets that the transaction seems to have run: the account that
    /// delegates is the recipient, emits a log, or has storage in the trace.
    pub(crate) fn unrecorded_delegates(&self) -> impl Iterator<Item = Address> {
        let standing = self
            .pre
            .contracts()
            .filter_map(|(at, hash)| Some((at, self.pre.codes.get(&hash)?.eip7702_address()?)));
        let delegations = standing
            .chain(self.authorisations().map(|(authority, signed)| (authority, signed.address)));
        let absent = self.absent_delegates();
        let ran = |account: Address| {
            self.envelope.to() == Some(account)
                || self.outcome.logs.iter().any(|log| log.address == account)
                || self.pre.slots.keys().any(|(owner, _)| *owner == account)
        };
        delegations
            .filter(move |(account, target)| absent.contains(target) && ran(*account))
            .map(|(_, target)| target)
    }

    /// The EIP-7702 targets that it could run and whose code its state does not hold.
    pub fn absent_delegates(&self) -> Vec<Address> {
        let authorised = self.envelope.authorization_list().unwrap_or_default();
        let standing = self.pre.codes.values().filter_map(Bytecode::eip7702_address);
        let targets = standing.chain(authorised.iter().map(|authorisation| authorisation.address));
        targets.filter(|target| !target.is_zero() && self.pre.get(*target).is_none()).collect()
    }
}

fn authority(signed: &SignedAuthorization) -> Option<Address> {
    recover_signer(&signed.signature().ok()?, signed.signature_hash()).ok()
}
