//! Blocks, transactions, receipts and logs.

use alloy_primitives::{B256, U64, U128};
use alloy_rpc_types_eth::{BlockId, Filter, FilterBlockOption};
use serde_json::{Value, json};
use shadowtest_recording::Block;
use shadowtest_rpc::answers;

use super::{Backend, Table};
use crate::args::Args;
use crate::errors::{Answer, failure, invalid};

const MAX_LOGS: usize = 100_000;

pub(super) const METHODS: Table = &[
    ("eth_getBlockByNumber", block),
    ("eth_getBlockByHash", block),
    ("eth_getBlockReceipts", receipts),
    ("eth_getBlockTransactionCountByNumber", transaction_count),
    ("eth_getBlockTransactionCountByHash", transaction_count),
    ("eth_getUncleCountByBlockNumber", uncle_count),
    ("eth_getUncleCountByBlockHash", uncle_count),
    ("eth_getUncleByBlockNumberAndIndex", uncle),
    ("eth_getUncleByBlockHashAndIndex", uncle),
    ("eth_getTransactionByBlockNumberAndIndex", transaction_at),
    ("eth_getTransactionByBlockHashAndIndex", transaction_at),
    ("eth_getTransactionByHash", transaction),
    ("eth_getTransactionReceipt", |chain, args| Ok(receipt(chain, args.get(0)?)?.into())),
    ("eth_getLogs", past_logs),
    ("eth_gasPrice", |chain, _| Ok(json!(U128::from(chain.gas_price()?)))),
    ("eth_coinbase", |chain, _| {
        Ok(brief_or_whole(chain, BlockId::latest(), false)?["miner"].take())
    }),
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
        return Err(invalid("invalid block range params".into()));
    }
    chain.logs(filter, first..=last.min(chain.head()))
}

/// Unlike a filter, a query may not wait for blocks that are still to come.
fn past_logs(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let filter: Filter = args.get(0)?;
    if filter.get_to_block().is_some_and(|last| last > chain.head()) {
        return Err(invalid("block range extends beyond current head block".into()));
    }
    Ok(logs(chain, &filter)?.into())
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

fn uncle(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let (index, view) = (args.number(1)? as usize, chain.block(args.get(0)?)?);
    let Some(view) = view.filter(|view| index < view.real.ommers.len()) else {
        return Ok(Value::Null);
    };
    let (hash, header) = (view.real.ommers[index], chain.uncle(&view.real, index)?);
    Ok(answers::header(&Block { hash, header, ..Block::default() }))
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
