//! Blocks, transactions and receipts, real and local alike.

use std::sync::Arc;

use alloy_consensus::Transaction as _;
use alloy_eips::Encodable2718;
use alloy_primitives::{B256, Bytes, U64};
use alloy_rpc_types_eth::BlockId;
use serde_json::{Value, json};

use super::{Answer, Request, Table};
use crate::mirage::node::chain::Chain;
use crate::mirage::node::mined::View;
use crate::recording::Transaction;

pub(super) const METHODS: Table = &[
    ("eth_getBlockByNumber", block),
    ("eth_getBlockByHash", block),
    ("eth_getBlockReceipts", receipts),
    ("eth_getBlockTransactionCountByNumber", transaction_count),
    ("eth_getBlockTransactionCountByHash", transaction_count),
    ("eth_getUncleCountByBlockNumber", uncle_count),
    ("eth_getUncleCountByBlockHash", uncle_count),
    ("eth_getTransactionByBlockNumberAndIndex", transaction_at),
    ("eth_getTransactionByBlockHashAndIndex", transaction_at),
    ("eth_getTransactionByHash", transaction),
    ("eth_getRawTransactionByHash", raw_transaction),
    ("eth_getTransactionReceipt", |request| Ok(request.chain.receipt(request.get(0)?)?.into())),
    ("eth_getLogs", |request| Ok(request.chain.logs(&request.get(0)?)?.into())),
    ("txpool_status", |request| {
        Ok(
            json!({ "pending": U64::from(request.chain.fork.pending().count()), "queued": U64::ZERO }),
        )
    }),
    ("txpool_content", pool),
];

/// A transaction that no block has yet.
pub(super) fn pending_json(tx: &Transaction) -> Value {
    let mut json = tx.to_json(&Default::default());
    for placed in ["blockHash", "blockNumber", "transactionIndex"] {
        json[placed] = Value::Null;
    }
    json["gasPrice"] = json!(format!("{:#x}", tx.envelope.max_fee_per_gas()));
    json
}

/// The block that is the first argument.
fn view(request: &Request<'_>) -> Answer<Option<Arc<View>>> {
    let (chain, id) = (request.chain, request.get::<BlockId>(0)?);
    if id.is_pending() {
        return Ok(chain.pending()?.view(chain.number() + 1)?);
    }
    Ok(chain.resolve(id)?.map(|number| chain.view(number)).transpose()?.flatten())
}

fn block(request: &Request<'_>) -> Answer {
    let (chain, id, full) =
        (request.chain, request.get::<BlockId>(0)?, request.optional(1)?.unwrap_or(false));
    if !full && (id.is_latest() || id == chain.number().into()) {
        return Ok(Value::clone(&chain.head_json));
    }
    Ok(view(request)?.map(|view| view.json(full)).into())
}

fn receipts(request: &Request<'_>) -> Answer {
    let Some(view) = view(request)? else { return Ok(Value::Null) };
    let env = request.chain.env_of(&view)?;
    Ok(view.transactions().iter().map(|tx| view.receipt_json(tx, &env)).collect())
}

fn transaction_count(request: &Request<'_>) -> Answer {
    Ok(json!(view(request)?.map(|view| U64::from(view.transactions().len()))))
}

fn uncle_count(request: &Request<'_>) -> Answer {
    Ok(json!(view(request)?.map(|view| U64::from(view.shown.block.ommers.len()))))
}

fn transaction_at(request: &Request<'_>) -> Answer {
    let index = request.number(1)? as usize;
    Ok(view(request)?.and_then(|view| Some(view.tx_json(view.transactions().get(index)?))).into())
}

fn transaction(request: &Request<'_>) -> Answer {
    let (chain, hash) = (request.chain, request.get(0)?);
    let mined = chain.find_transaction(hash)?.and_then(|view| Some(view.tx_json(view.find(hash)?)));
    let pending = || chain.fork.pending().find(|tx| tx.hash == hash).map(pending_json);
    let relayed = || chain.shared.relay.known.get(&hash).map(Arc::unwrap_or_clone);
    Ok(mined.or_else(pending).or_else(relayed).into())
}

fn raw_transaction(request: &Request<'_>) -> Answer {
    let (chain, hash) = (request.chain, request.get::<B256>(0)?);
    let view = chain.find_transaction(hash)?;
    let found = view
        .as_ref()
        .and_then(|view| view.find(hash))
        .or(chain.fork.pending().find(|tx| tx.hash == hash));
    Ok(json!(found.map(|tx| Bytes::from(tx.envelope.encoded_2718()))))
}

impl Chain {
    pub(super) fn receipt(&self, hash: B256) -> Answer<Option<Value>> {
        let Some(view) = self.find_transaction(hash)? else { return Ok(None) };
        let env = self.env_of(&view)?;
        Ok(view.find(hash).map(|tx| view.receipt_json(tx, &env)))
    }
}

fn pool(request: &Request<'_>) -> Answer {
    let mut pending = json!({});
    for tx in request.chain.fork.pending() {
        pending[format!("{:#x}", tx.sender)][tx.nonce().to_string()] = pending_json(tx);
    }
    Ok(json!({ "pending": pending, "queued": {} }))
}
