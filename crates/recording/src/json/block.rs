//! Blocks, transactions and receipts as a node gives them, each checked against the others.
//! An error starts with the field that it is about, for the caller to put a path before.

use alloy_consensus::transaction::from_eip155_value;
use alloy_consensus::{
    Header, SignableTransaction, TxEip1559, TxEip2930, TxEip4844, TxEip7702, TxLegacy,
};
use alloy_eips::eip4895::Withdrawal;
use alloy_primitives::{
    Address, B256, Bloom, Bytes, Log, Signature, U32, U64, U128, U256, keccak256,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use shadowtest_evm::ensure;

use super::parse::{Word, typed};
use crate::block::{Block, Envelope, Recording, RollupReceipt, Signed, Transaction};

pub(crate) type Object = Map<String, Value>;

/// A node's answer to `eth_getBlockByNumber`.
#[derive(Debug)]
pub struct BlockJson {
    fields: Object,
    transactions: Option<Value>,
}

#[derive(Deserialize)]
struct BesideHeader {
    hash: B256,
    uncles: Option<Vec<B256>>,
    withdrawals: Option<Vec<Withdrawal>>,
}

/// What every type of transaction has beside the fields that are signed.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BesideTx {
    #[serde(rename = "type")]
    kind: Option<U64>,
    hash: B256,
    from: Address,
    block_hash: Option<B256>,
    transaction_index: U64,
    r: Option<Word>,
    s: Option<Word>,
    v: Option<U128>,
    y_parity: Option<U128>,
}

/// A node's answer to `eth_getTransactionReceipt`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a receipt")]
pub struct ReceiptJson {
    transaction_hash: B256,
    block_hash: B256,
    status: Option<U64>,
    root: Option<Bytes>,
    gas_used: U64,
    cumulative_gas_used: U64,
    logs: Vec<LogJson>,
    l1_fee: Option<U256>,
    operator_fee_scalar: Option<U32>,
    operator_fee_constant: Option<U256>,
    deposit_nonce: Option<U64>,
    deposit_receipt_version: Option<U64>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a log")]
struct LogJson {
    address: Address,
    topics: Vec<B256>,
    data: Bytes,
    log_index: Option<U64>,
}

impl BlockJson {
    /// Reads the fields of a block.
    pub fn new(mut fields: Object) -> Self {
        Self { transactions: fields.remove("transactions"), fields }
    }

    /// The block alone. Its hash cannot be checked if the bloom was left out.
    pub fn block(&mut self, chain_id: u64) -> Result<Block, String> {
        let has_bloom = self.fields.get("logsBloom").is_some_and(|bloom| !bloom.is_null());
        if !has_bloom {
            self.fields.insert("logsBloom".into(), json!(Bloom::ZERO));
        }
        let header: Header = typed(&self.fields)?;
        let BesideHeader { hash, uncles, withdrawals } = typed(&self.fields)?;
        let (ommers, withdrawals) = (uncles.unwrap_or_default(), withdrawals.unwrap_or_default());
        let block = Block { chain_id, hash, header, ommers, withdrawals, ..Block::default() };
        if has_bloom {
            block.check_hash()?;
        }
        Ok(block)
    }

    /// The block with all its transactions, which still lack their receipts and traces.
    pub fn whole(mut self, chain_id: u64) -> Result<Recording, String> {
        ensure!(self.fields.contains_key("logsBloom"), "logsBloom: missing field `logsBloom`");
        let block = self.block(chain_id)?;
        let Some(Value::Array(listed)) = self.transactions else {
            return Err("transactions: expected a list".into());
        };
        let mut transactions = Vec::with_capacity(listed.len());
        for (index, tx) in listed.into_iter().enumerate() {
            let within = |cause| format!("transactions[{index}].{cause}");
            let tx =
                tx.as_object().ok_or("transactions: expected whole transactions, not hashes")?;
            let tx = transaction(tx, &block).map_err(within)?;
            ensure!(
                tx.index == index as u64,
                "{}",
                within(format!("transactionIndex: is {}", tx.index))
            );
            transactions.push(tx);
        }
        block.check_body(&transactions)?;
        Ok(Recording { fixture: None, whole: true, block, transactions })
    }
}

pub(crate) fn transaction(fields: &Object, block: &Block) -> Result<Transaction, String> {
    let beside: BesideTx = typed(fields)?;
    let kind = beside.kind.unwrap_or_default().to::<u64>();
    let envelope = match kind {
        0..=4 => signed(kind, &beside, fields)?.into(),
        0x7e => Envelope::Other(typed(fields)?),
        _ => {
            return Err(format!(
                "type: {kind:#x} is not one of Ethereum's transaction types, nor a deposit"
            ));
        }
    };
    let BesideTx { hash, from: sender, .. } = beside;
    let unplaced = Transaction::new(sender, envelope);
    // anvil hashes an impersonated transaction together with its sender.
    let impersonated =
        || keccak256([alloy_rlp::encode(&unplaced.envelope), sender.to_vec()].concat()) == hash;
    let actual = unplaced.hash;
    ensure!(
        actual == hash || impersonated(),
        "hash: the transaction hashes to {actual}, not to {hash}"
    );
    check_block_hash(beside.block_hash.unwrap_or(block.hash), block)?;
    Ok(Transaction { index: beside.transaction_index.to(), hash, ..unplaced })
}

fn signed(kind: u64, beside: &BesideTx, fields: &Object) -> Result<Signed, String> {
    let missing = |field| format!("{field}: missing field `{field}`");
    let v = if kind == 0 { beside.v } else { beside.y_parity.or(beside.v) };
    let v = v.ok_or_else(|| missing("v"))?.to::<u128>();
    let parity = if v < 2 { Some((v == 1, None)) } else { from_eip155_value(v) };
    let (parity, chain_id) = parity.ok_or_else(|| format!("v: {v} belongs to no signature"))?;
    let (r, s) = (beside.r.ok_or_else(|| missing("r"))?, beside.s.ok_or_else(|| missing("s"))?);
    let signature = Signature::new(r.0, s.0, parity);
    Ok(match kind {
        0 => Signed::Legacy(TxLegacy { chain_id, ..typed(fields)? }.into_signed(signature)),
        1 => Signed::Eip2930(typed::<TxEip2930>(fields)?.into_signed(signature)),
        2 => Signed::Eip1559(typed::<TxEip1559>(fields)?.into_signed(signature)),
        3 => Signed::Eip4844(typed::<TxEip4844>(fields)?.into_signed(signature)),
        _ => Signed::Eip7702(typed::<TxEip7702>(fields)?.into_signed(signature)),
    })
}

impl ReceiptJson {
    pub(crate) fn attach(self, tx: &mut Transaction, block: &Block) -> Result<(), String> {
        ensure!(
            self.transaction_hash == tx.hash,
            "transactionHash: this is the receipt of another transaction, {}, not of {}",
            self.transaction_hash,
            tx.hash
        );
        check_block_hash(self.block_hash, block)?;
        let root = self.root.and_then(|root| B256::try_from(&root[..]).ok());
        ensure!(self.status.is_some() || root.is_some(), "status: missing field `status`");
        ensure!(self.status.is_none_or(|status| status <= U64::ONE), "status: is neither 0 nor 1");
        // From Byzantium on, some nodes still give a root, which the receipts trie does not hold.
        tx.post_state = root.filter(|_| {
            self.status.is_none() || block.chain().predates_receipt_status(block.header.number)
        });
        tx.rollup = (block.chain().rollup.is_some() || tx.is_deposit() || self.l1_fee.is_some())
            .then(|| RollupReceipt {
                l1_fee: self.l1_fee.unwrap_or_default(),
                operator_fee_scalar: self.operator_fee_scalar.unwrap_or_default().to(),
                operator_fee_constant: self.operator_fee_constant.unwrap_or_default(),
                deposit_nonce: self.deposit_nonce.unwrap_or_default().to(),
                deposit_receipt_version: self.deposit_receipt_version.unwrap_or_default().to(),
                ..RollupReceipt::of(block)
            });
        tx.cumulative_gas = self.cumulative_gas_used.to();
        tx.first_log = self.logs.first().and_then(|log| log.log_index).unwrap_or_default().to();
        tx.outcome.success = self.status.map(|status| status == U64::ONE);
        tx.outcome.gas_used = self.gas_used.to();
        let logs = self.logs.into_iter();
        tx.outcome.logs =
            logs.map(|log| Log::new_unchecked(log.address, log.topics, log.data)).collect();
        Ok(())
    }
}

impl Recording {
    /// Gives each transaction of a whole block its receipt.
    pub fn attach_receipts(&mut self, receipts: Vec<ReceiptJson>) -> Result<(), String> {
        let (count, expected) = (receipts.len(), self.transactions.len());
        ensure!(count == expected, "result: {count} receipts for {expected} transactions");
        let mut gas = 0_u64;
        for (receipt, tx) in receipts.into_iter().zip(&mut self.transactions) {
            let index = tx.index;
            receipt.attach(tx, &self.block).map_err(|cause| format!("result[{index}].{cause}"))?;
            gas = gas.saturating_add(tx.outcome.gas_used);
            ensure!(
                tx.cumulative_gas == gas,
                "result[{index}].cumulativeGasUsed: is {}, but gasUsed adds up to {gas}",
                tx.cumulative_gas
            );
        }
        let outcomes = self.transactions.iter().map(|tx| (tx, &tx.outcome));
        let checked = self.block.check_receipts(outcomes);
        checked.map_err(|cause| format!("the node's answers disagree: {cause}"))
    }
}

fn check_block_hash(stated: B256, block: &Block) -> Result<(), String> {
    ensure!(
        stated == block.hash,
        "blockHash: belongs to another block, {stated}, not to {}",
        block.hash
    );
    Ok(())
}
