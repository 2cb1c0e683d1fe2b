//! Recordings as the JSON that geth would give for them.

use std::collections::BTreeMap;
use std::path::Path;

use alloy_consensus::{BlockBody, Transaction as _};
use alloy_eips::Typed2718;
use alloy_evm::EvmEnv;
use alloy_primitives::{Address, B256, KECCAK256_EMPTY, Log, U64, U128, U256, logs_bloom};
use alloy_rlp::Encodable;
use serde_json::{Map, Value, json};

use crate::error::{At, Result};
use crate::files;
use crate::recording::{Block, Envelope, Recording, Transaction};
use crate::world::{Account, Field, World};

impl Block {
    /// The log at `index` in it, of the transaction with this hash and index.
    pub(crate) fn log_json(&self, log: &Log, index: u64, (hash, at): (B256, u64)) -> Value {
        json!({
            "address": log.address,
            "topics": log.topics(),
            "data": log.data.data,
            "logIndex": U64::from(index),
            "transactionHash": hash,
            "transactionIndex": U64::from(at),
            "blockHash": self.hash,
            "blockNumber": U64::from(self.header.number),
            "blockTimestamp": U64::from(self.header.timestamp),
            "removed": false,
        })
    }

    /// Its header and what goes with it, without `transactions`.
    pub(crate) fn to_json(&self) -> Value {
        let mut json = json!(self.header);
        json["hash"] = json!(self.hash);
        json["uncles"] = json!(self.ommers);
        if self.header.withdrawals_root.is_some() {
            json["withdrawals"] = json!(self.withdrawals);
        }
        json
    }

    /// The same for a block that is not recorded whole.
    pub(crate) fn partial_json(&self) -> Value {
        let mut json = self.to_json();
        if let (Some(fields), Err(_)) = (json.as_object_mut(), self.check_hash()) {
            // The fixture that it came from had none.
            fields.remove("logsBloom");
        }
        json
    }
}

impl Recording {
    /// The answer to `eth_getBlockByNumber`.
    pub(crate) fn block_json(&self, full: bool) -> Value {
        let block = &self.block;
        let mut json = block.to_json();
        let listed = |tx: &Transaction| if full { tx.to_json(block) } else { json!(tx.hash) };
        json["transactions"] = self.transactions.iter().map(listed).collect();
        // The size takes the headers of uncles, which no recording has.
        if block.ommers.is_empty() {
            let body = BlockBody {
                transactions: self.transactions.iter().map(|tx| &tx.envelope).collect(),
                ommers: Vec::new(),
                withdrawals: block
                    .header
                    .withdrawals_root
                    .map(|_| block.withdrawals.clone().into()),
            };
            json["size"] = json!(U64::from(body.into_block(block.header.clone()).length()));
        }
        json
    }

    /// The answer to `eth_getBlockReceipts`.
    pub(crate) fn receipts_json(&self, env: &EvmEnv) -> Value {
        self.transactions.iter().map(|tx| tx.receipt_json(&self.block, env)).collect()
    }

    /// The answer to `debug_traceBlockByNumber` with `prestateTracer`.
    pub(crate) fn traces_json(&self, diff: bool) -> Value {
        let entry = |tx: &Transaction| {
            Value::from_iter([("txHash", json!(tx.hash)), ("result", tx.trace_json(diff))])
        };
        self.transactions.iter().map(entry).collect()
    }

    /// Writes a whole block as a block folder, in one atomic step.
    pub(crate) fn write_block_folder(
        &self,
        env: &EvmEnv,
        folder: &Path,
        extension: &str,
    ) -> Result<()> {
        let near = files::create_parent(folder)?;
        let staging = files::scratch().tempdir_in(near).io_at(near)?;
        let unfinished = staging.path().join("block");
        let response = |result| {
            Value::from_iter([("jsonrpc", json!("2.0")), ("id", json!(1)), ("result", result)])
        };
        let write = |name, json| write(&unfinished.join(format!("{name}.{extension}")), &json);
        write("block", response(self.block_json(true)))?;
        write("receipts", response(self.receipts_json(env)))?;
        write("prestate", response(self.traces_json(false)))?;
        write("diff", response(self.traces_json(true)))?;
        write("chain", response(json!(U64::from(self.block.chain_id))))?;
        write("delegates", extras(&self.block, &self.transactions))?;
        std::fs::rename(unfinished, folder).io_at(folder)
    }
}

impl Transaction {
    /// The answer to `eth_getTransactionByHash`.
    pub(crate) fn to_json(&self, block: &Block) -> Value {
        let mut json = match &self.envelope {
            Envelope::BuiltIn(signed) => json!(signed),
            Envelope::Other(deposit) => {
                let mut json = json!(deposit);
                ["r", "s", "v"].into_iter().for_each(|unsigned| json[unsigned] = json!("0x0"));
                (json["type"], json["nonce"]) = (json!("0x7e"), json!(U64::from(self.nonce())));
                json
            }
        };
        json["hash"] = json!(self.hash);
        json["from"] = json!(self.sender);
        json["to"] = json!(self.envelope.to());
        json["gasPrice"] = self.price(block);
        self.place(block, json)
    }

    /// The answer to `eth_getTransactionReceipt`.
    pub(crate) fn receipt_json(&self, block: &Block, env: &EvmEnv) -> Value {
        let (envelope, outcome) = (&self.envelope, &self.outcome);
        let mut json = json!({
            "transactionHash": self.hash,
            "type": U64::from(envelope.ty()),
            "from": self.sender,
            "to": envelope.to(),
            "contractAddress": envelope.is_create().then(|| self.sender.create(self.nonce())),
            "gasUsed": U64::from(outcome.gas_used),
            "cumulativeGasUsed": U64::from(self.cumulative_gas),
            "effectiveGasPrice": self.price(block),
            "logs": self.logs_json(block, |_| true).collect::<Value>(),
            "logsBloom": logs_bloom(&outcome.logs),
        });
        if let Some(success) = outcome.success {
            json["status"] = json!(U64::from(success));
        }
        match self.rollup {
            Some(receipt) if self.is_deposit() => {
                json["depositNonce"] = json!(U64::from(receipt.deposit_nonce));
                if receipt.deposit_receipt_version > 0 {
                    json["depositReceiptVersion"] =
                        json!(U64::from(receipt.deposit_receipt_version));
                }
            }
            Some(receipt) => {
                json["l1Fee"] = json!(receipt.l1_fee);
                json["operatorFeeScalar"] = json!(U64::from(receipt.operator_fee_scalar));
                json["operatorFeeConstant"] = json!(receipt.operator_fee_constant);
            }
            None => {}
        }
        if let Some(root) = self.post_state {
            json["root"] = json!(root);
        }
        if let (Some(gas), Some(blobs)) =
            (envelope.blob_gas_used(), env.block_env.blob_excess_gas_and_price)
        {
            json["blobGasUsed"] = json!(U64::from(gas));
            json["blobGasPrice"] = json!(U128::from(blobs.blob_gasprice));
        }
        self.place(block, json)
    }

    /// Its logs that are `wanted`, as `eth_getLogs` gives them.
    pub(crate) fn logs_json(
        &self,
        block: &Block,
        wanted: impl Fn(&Log) -> bool,
    ) -> impl Iterator<Item = Value> {
        let logs = self.outcome.logs.iter().zip(self.first_log..);
        let logs = logs.filter(move |(log, _)| wanted(log));
        logs.map(|(log, index)| block.log_json(log, index, (self.hash, self.index)))
    }

    /// The answer to `debug_traceTransaction` with `prestateTracer`.
    pub(crate) fn trace_json(&self, diff: bool) -> Value {
        if diff {
            return self.diff_json();
        }
        let accounts = self.pre.accounts.iter();
        let mut json: BTreeMap<_, _> =
            accounts.map(|(&at, account)| (at, account_json(account, &self.pre))).collect();
        for (&(address, slot), &value) in &self.pre.slots {
            put_slot(json.entry(address).or_default(), slot, value);
        }
        by_address(json)
    }

    /// Writes it as a fixture, in one atomic step.
    pub(crate) fn write_fixture(&self, block: &Block, env: &EvmEnv, path: &Path) -> Result<()> {
        let mut json = extras(block, std::slice::from_ref(self));
        json["chainId"] = json!(U64::from(block.chain_id));
        json["block"] = block.partial_json();
        json["tx"] = self.to_json(block);
        json["receipt"] = self.receipt_json(block, env);
        json["prestate"] = self.trace_json(false);
        json["diff"] = self.trace_json(true);
        write(path, &json)
    }

    fn diff_json(&self) -> Value {
        let (mut pre, mut post) = (BTreeMap::new(), BTreeMap::<_, Value>::new());
        for &(key @ (address, field), value) in &self.outcome.writes {
            if let Some(account) =
                self.pre.accounts.get(&address).filter(|account| **account != Account::EMPTY)
            {
                pre.entry(address).or_insert_with(|| account_json(account, &self.pre));
            }
            if self.outcome.written((address, Field::Destroyed)).is_some() {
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
                    match self.outcome.codes.iter().find(|code| code.hash_slow() == hash) {
                        Some(code) => new["code"] = json!(code.original_bytes()),
                        None if hash == KECCAK256_EMPTY => new["code"] = json!("0x"),
                        None => {}
                    }
                }
                Field::Slot(slot) => {
                    let old = self.pre.word(key).unwrap_or_default();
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

    fn price(&self, block: &Block) -> Value {
        json!(U128::from(self.envelope.effective_gas_price(block.header.base_fee_per_gas)))
    }

    fn place(&self, block: &Block, mut json: Value) -> Value {
        json["blockHash"] = json!(block.hash);
        json["blockNumber"] = json!(U64::from(block.header.number));
        json["transactionIndex"] = json!(U64::from(self.index));
        json
    }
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

fn extras(block: &Block, transactions: &[Transaction]) -> Value {
    let mut delegates = Map::new();
    for pre in transactions.iter().map(|tx| &tx.pre) {
        for (address, hash) in &pre.delegates {
            let code = pre.codes.get(hash).map(|code| code.original_bytes()).unwrap_or_default();
            delegates.insert(format!("{address:#x}"), json!(code));
        }
    }
    let mut json = json!({ "delegates": delegates });
    for (number, hash) in &block.block_hashes {
        json["blockHashes"][format!("{number:#x}")] = json!(hash);
    }
    json
}

fn write(path: &Path, json: &Value) -> Result<()> {
    let text = json.to_string();
    if path.extension().is_some_and(|extension| extension == "zst") {
        files::write_new(path, &zstd::bulk::compress(text.as_bytes(), 9).io_at(path)?)
    } else {
        files::write_new(path, text.as_bytes())
    }
}
