//! Blocks, transactions, receipts and logs.

use alloy_eips::Encodable2718;
use alloy_primitives::{B256, Bytes, U64, U128};
use alloy_rpc_types_eth::{BlockId, Filter, FilterBlockOption};
use serde_json::{Value, json};
use shadowtest_rpc::answers;

use super::{Backend, Table};
use crate::args::Args;
use crate::errors::{Answer, failure};

const MAX_LOGS: usize = 100_000;

pub(crate) const BLOCKS: Table = &[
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
    ("eth_getTransactionReceipt", |chain, args| Ok(receipt(chain, args.get(0)?)?.into())),
    ("eth_getLogs", |chain, args| Ok(logs(chain, &args.get(0)?)?.into())),
    ("eth_gasPrice", |chain, _| Ok(json!(U128::from(chain.gas_price()?)))),
    ("eth_coinbase", |chain, _| {
        Ok(brief_or_whole(chain, BlockId::latest(), false)?["miner"].take())
    }),
    ("txpool_status", |chain, _| {
        Ok(json!({ "pending": U64::from(chain.pending().len()), "queued": U64::ZERO }))
    }),
    ("txpool_content", pool),
];

pub(crate) fn receipt(chain: &dyn Backend, hash: B256) -> Answer<Option<Value>> {
    let Some(view) = chain.block_of_transaction(hash)? else { return Ok(None) };
    let env = chain.env_of(&view)?;
    Ok(view.find(hash).map(|tx| view.receipt_json(tx, &env)))
}

pub(crate) fn logs(chain: &dyn Backend, filter: &Filter) -> Answer<Vec<Value>> {
    let ends = match filter.block_option {
        FilterBlockOption::AtBlockHash(hash) => [hash.into(); 2],
        FilterBlockOption::Range { from_block, to_block } => {
            [from_block, to_block].map(|end| BlockId::from(end.unwrap_or_default()))
        }
    };
    let [Some(first), Some(last)] = [chain.resolve(ends[0])?, chain.resolve(ends[1])?] else {
        return Err(failure("unknown block"));
    };
    if first > last && filter.get_to_block().is_some() {
        return Err(failure("invalid block range params"));
    }
    chain.logs(filter, first..=last.min(chain.head()))
}

/// Fails once an answer has grown too long.
pub(crate) fn check_log_count(logs: &[Value]) -> Answer<()> {
    let refuse = || failure(format!("query returned more than {MAX_LOGS} results"));
    (logs.len() <= MAX_LOGS).then_some(()).ok_or_else(refuse)
}

fn block(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    brief_or_whole(chain, args.get(0)?, args.optional(1)?.unwrap_or(false))
}

fn brief_or_whole(chain: &dyn Backend, id: BlockId, full: bool) -> Answer {
    match (!full).then(|| chain.brief_block(id)).transpose()?.flatten() {
        Some(ready) => Ok(ready),
        None => Ok(chain.block(id)?.map(|view| view.json(full)).into()),
    }
}

fn receipts(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let Some(view) = chain.block(args.get(0)?)? else { return Ok(Value::Null) };
    let env = chain.env_of(&view)?;
    Ok(view.transactions().iter().map(|tx| view.receipt_json(tx, &env)).collect())
}

fn transaction_count(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    Ok(json!(chain.block(args.get(0)?)?.map(|view| U64::from(view.transactions().len()))))
}

fn uncle_count(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    Ok(json!(chain.block(args.get(0)?)?.map(|view| U64::from(view.real.ommers.len()))))
}

fn transaction_at(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let (index, view) = (args.number(1)? as usize, chain.block(args.get(0)?)?);
    Ok(view.and_then(|view| Some(view.tx_json(view.transactions().get(index)?))).into())
}

fn transaction(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let hash = args.get(0)?;
    let mined =
        chain.block_of_transaction(hash)?.and_then(|view| Some(view.tx_json(view.find(hash)?)));
    let pending = || chain.pending().into_iter().find(|tx| tx.hash == hash);
    let pending = || pending().map(|tx| answers::transaction(tx, None));
    Ok(mined.or_else(pending).or_else(|| chain.relayed(hash)).into())
}

fn raw_transaction(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let hash = args.get(0)?;
    let view = chain.block_of_transaction(hash)?;
    let mut known = view.iter().flat_map(|view| view.transactions()).chain(chain.pending());
    Ok(json!(known.find(|tx| tx.hash == hash).map(|tx| Bytes::from(tx.envelope.encoded_2718()))))
}

fn pool(chain: &dyn Backend, _: &Args<'_>) -> Answer {
    let mut pending = json!({});
    for tx in chain.pending() {
        pending[format!("{:#x}", tx.sender)][tx.nonce().to_string()] =
            answers::transaction(tx, None);
    }
    Ok(json!({ "pending": pending, "queued": {} }))
}
