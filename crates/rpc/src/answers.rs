//! Recordings as the JSON that geth would give for them.

use std::collections::BTreeMap;

use alloy_consensus::transaction::Recovered;
use alloy_consensus::{Eip658Value, Receipt, ReceiptWithBloom, Transaction as _};
use alloy_eips::Typed2718;
use alloy_primitives::{Address, B256, KECCAK256_EMPTY, Log, U64, U256, logs_bloom};
use alloy_rlp::Encodable;
use alloy_rpc_types_eth::{self as rpc, BlockTransactions};
use serde_json::{Value, json};
use shadowtest_evm::{Account, EvmEnv, Field, World};
use shadowtest_recording::{Block, Envelope, Recording, Transaction};

/// A block's header and what goes with it, without `transactions`.
pub fn header(block: &Block) -> Value {
    json!(with_body(block, None, BlockTransactions::Uncle))
}

/// As [`header`], for a block that is not recorded whole, and whose fixture may have had no bloom.
pub fn partial_header(block: &Block) -> Value {
    let mut json = header(block);
    if let Some(fields) = json.as_object_mut().filter(|_| block.header.hash_slow() != block.hash) {
        fields.remove("logsBloom");
    }
    json
}

/// The answer to `eth_getBlockByNumber`. `full` writes a transaction, if hashes are not enough.
pub fn block(recording: &Recording, full: Option<&dyn Fn(&Transaction) -> Value>) -> Value {
    let Recording { block, transactions, .. } = recording;
    let listed = match full {
        Some(full) => BlockTransactions::Full(transactions.iter().map(full).collect()),
        None => BlockTransactions::Hashes(transactions.iter().map(|tx| tx.hash).collect()),
    };
    // A block's size includes the headers of its uncles, which no recording has.
    let size = block.ommers.is_empty().then(|| recording.consensus(Vec::new()).length());
    json!(with_body(block, size, listed))
}

fn with_body(
    block: &Block,
    size: Option<usize>,
    transactions: BlockTransactions<Value>,
) -> rpc::Block<Value> {
    let (hash, inner) = (block.hash, block.header.clone());
    rpc::Block {
        header: rpc::Header { hash, inner, total_difficulty: None, size: size.map(U256::from) },
        uncles: block.ommers.clone(),
        transactions,
        withdrawals: block.header.withdrawals_root.map(|_| block.withdrawals.clone().into()),
    }
}

/// The answer to `eth_getTransactionByHash`. A pending transaction has no `block`.
pub fn transaction(tx: &Transaction, block: Option<&Block>) -> Value {
    let header = block.map(|block| &block.header);
    let price = tx.envelope.effective_gas_price(header.and_then(|it| it.base_fee_per_gas));
    let (block_hash, block_number) = (block.map(|it| it.hash), header.map(|it| it.number));
    let (transaction_index, block_timestamp) =
        (block.map(|_| tx.index), header.map(|it| it.timestamp));
    let mut json = match &tx.envelope {
        Envelope::BuiltIn(signed) => json!(rpc::Transaction {
            inner: Recovered::new_unchecked(signed.clone(), tx.sender),
            block_hash,
            block_number,
            block_timestamp,
            transaction_index,
            effective_gas_price: Some(price),
        }),
        // Ethereum's types have no place for a deposit.
        Envelope::Other(deposit) => {
            let mut json = json!(deposit);
            ["r", "s", "v", "gasPrice"].into_iter().for_each(|none| json[none] = json!("0x0"));
            (json["type"], json["to"]) = (json!("0x7e"), json!(deposit.to));
            json["blockHash"] = json!(block_hash);
            for (name, number) in [
                ("nonce", Some(tx.nonce())),
                ("blockNumber", block_number),
                ("blockTimestamp", block_timestamp),
                ("transactionIndex", transaction_index),
            ] {
                json[name] = json!(number.map(U64::from));
            }
            json
        }
    };
    // anvil gives an impersonated transaction another hash than that of its bytes.
    json["hash"] = json!(tx.hash);
    json
}

/// The answer to `eth_getTransactionReceipt`.
pub fn receipt(tx: &Transaction, block: &Block, env: &EvmEnv) -> Value {
    let Transaction { envelope, outcome, .. } = tx;
    let blobs = envelope.blob_gas_used().zip(env.block_env.blob_excess_gas_and_price);
    let receipt = Receipt {
        status: Eip658Value::Eip658(outcome.success == Some(true)),
        cumulative_gas_used: tx.cumulative_gas,
        logs: logs(tx, block, |_| true).collect(),
    };
    let mut json = json!(rpc::TransactionReceipt {
        inner: ReceiptWithBloom::new(receipt, logs_bloom(&outcome.logs)),
        transaction_hash: tx.hash,
        transaction_index: Some(tx.index),
        block_hash: Some(block.hash),
        block_number: Some(block.header.number),
        gas_used: outcome.gas_used,
        effective_gas_price: envelope.effective_gas_price(block.header.base_fee_per_gas),
        blob_gas_used: blobs.map(|(gas, _)| gas),
        blob_gas_price: blobs.map(|(_, blobs)| blobs.blob_gasprice),
        from: tx.sender,
        to: envelope.to(),
        contract_address: envelope.is_create().then(|| tx.sender.create(tx.nonce())),
    });
    json["type"] = json!(U64::from(envelope.ty()));
    if let Some(root) = tx.post_state {
        json["root"] = json!(root);
    }
    if let (Some(fields), None) = (json.as_object_mut(), outcome.success) {
        fields.remove("status");
    }
    match tx.rollup {
        Some(receipt) if tx.is_deposit() => {
            json["depositNonce"] = json!(U64::from(receipt.deposit_nonce));
            if receipt.deposit_receipt_version > 0 {
                json["depositReceiptVersion"] = json!(U64::from(receipt.deposit_receipt_version));
            }
        }
        Some(receipt) => {
            json["l1Fee"] = json!(receipt.l1_fee);
            json["operatorFeeScalar"] = json!(U64::from(receipt.operator_fee_scalar));
            json["operatorFeeConstant"] = json!(receipt.operator_fee_constant);
        }
        None => {}
    }
    json
}

/// The logs of `tx` that are `wanted`, as `eth_getLogs` gives them.
pub fn logs(
    tx: &Transaction,
    block: &Block,
    wanted: impl Fn(&Log) -> bool,
) -> impl Iterator<Item = Value> {
    let logs = tx.outcome.logs.iter().zip(tx.first_log..).filter(move |(it, _)| wanted(it));
    logs.map(|(it, index)| log(it, index, (tx.hash, tx.index), block))
}

/// The log at `index` in `block`, of the transaction with this hash and index.
pub fn log(log: &Log, index: u64, (hash, at): (B256, u64), block: &Block) -> Value {
    json!(rpc::Log {
        inner: log.clone(),
        block_hash: Some(block.hash),
        block_number: Some(block.header.number),
        block_timestamp: Some(block.header.timestamp),
        transaction_hash: Some(hash),
        transaction_index: Some(at),
        log_index: Some(index),
        removed: false,
    })
}

/// The answer to `debug_traceBlockByNumber` with `prestateTracer`.
pub fn traces(recording: &Recording, is_diff: bool) -> Value {
    let entry = |tx: &Transaction| {
        Value::from_iter([("txHash", json!(tx.hash)), ("result", trace(tx, is_diff))])
    };
    recording.transactions.iter().map(entry).collect()
}

/// The answer to `debug_traceTransaction` with `prestateTracer`.
pub fn trace(tx: &Transaction, is_diff: bool) -> Value {
    if is_diff {
        return diff(tx);
    }
    let accounts = tx.pre.accounts.iter();
    let mut json: BTreeMap<_, _> =
        accounts.map(|(&at, account)| (at, account_json(account, &tx.pre))).collect();
    for (&(address, slot), &value) in &tx.pre.slots {
        put_slot(json.entry(address).or_default(), slot, value);
    }
    by_address(json)
}

fn diff(tx: &Transaction) -> Value {
    let (mut pre, mut post) = (BTreeMap::new(), BTreeMap::<_, Value>::new());
    for &(key @ (address, field), value) in &tx.outcome.writes {
        if let Some(account) =
            tx.pre.accounts.get(&address).filter(|account| **account != Account::EMPTY)
        {
            pre.entry(address).or_insert_with(|| account_json(account, &tx.pre));
        }
        if tx.outcome.written((address, Field::Destroyed)).is_some() {
            continue;
        }
        let new = post.entry(address).or_insert_with(|| json!({}));
        match field {
            Field::Destroyed => {}
            Field::Balance => new["balance"] = json!(value),
            Field::Nonce => new["nonce"] = json!(value.saturating_to::<u64>()),
            Field::Code => {
                let hash = B256::from(value);
                new["codeHash"] = json!(hash);
                match tx.outcome.codes.iter().find(|code| code.hash_slow() == hash) {
                    Some(code) => new["code"] = json!(code.original_bytes()),
                    None if hash == KECCAK256_EMPTY => new["code"] = json!("0x"),
                    None => {}
                }
            }
            Field::Slot(slot) => {
                let old = tx.pre.word(key).unwrap_or_default();
                if !old.is_zero() {
                    put_slot(pre.entry(address).or_default(), slot, old);
                }
                if !value.is_zero() {
                    put_slot(new, slot, value);
                }
            }
        }
    }
    Value::from_iter([("pre", by_address(pre)), ("post", by_address(post))])
}

fn account_json(account: &Account, world: &World) -> Value {
    let mut json = json!({ "balance": account.balance });
    if account.nonce > 0 {
        json["nonce"] = json!(account.nonce);
    }
    if account.has_code() {
        json["codeHash"] = json!(account.code_hash);
    }
    if let Some(code) = world.codes.get(&account.code_hash) {
        json["code"] = json!(code.original_bytes());
    }
    json
}

fn put_slot(account: &mut Value, slot: U256, value: U256) {
    account["storage"][B256::from(slot).to_string()] = json!(B256::from(value));
}

fn by_address(accounts: BTreeMap<Address, Value>) -> Value {
    accounts.into_iter().map(|(address, json)| (format!("{address:#x}"), json)).collect()
}
