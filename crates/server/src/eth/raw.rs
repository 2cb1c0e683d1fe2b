//! Blocks, transactions and receipts as the bytes that consensus hashes.

use std::sync::Arc;

use alloy_eips::Encodable2718;
use alloy_primitives::Bytes;
use itertools::Itertools;
use serde_json::json;
use shadowtest_recording::Transaction;

use super::{Backend, BlockView, Table};
use crate::args::Args;
use crate::errors::{Answer, failure};

pub(super) const METHODS: Table = &[
    ("eth_getRawTransactionByHash", transaction),
    ("debug_getRawTransaction", transaction),
    ("eth_getRawTransactionByBlockNumberAndIndex", transaction_at),
    ("eth_getRawTransactionByBlockHashAndIndex", transaction_at),
    ("debug_getRawHeader", |chain, args| {
        Ok(json!(Bytes::from(alloy_rlp::encode(&view(chain, args)?.shown.block.header))))
    }),
    ("debug_getRawBlock", |chain, args| {
        let view = view(chain, args)?;
        let uncles = (0..view.real.ommers.len()).map(|index| chain.uncle(&view.real, index));
        Ok(json!(Bytes::from(alloy_rlp::encode(view.shown.consensus(uncles.try_collect()?)))))
    }),
    ("debug_getRawReceipts", |chain, args| {
        let view = view(chain, args)?;
        Ok(view.transactions().iter().map(|tx| json!(tx.encoded_receipt())).collect())
    }),
];

fn view(chain: &dyn Backend, args: &Args<'_>) -> Answer<Arc<BlockView>> {
    chain.block(args.get(0)?)?.ok_or_else(|| failure("block not found"))
}

fn transaction(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let hash = args.get(0)?;
    let view = chain.block_of_transaction(hash)?;
    let mut known = view.iter().flat_map(|view| view.transactions()).chain(chain.pending());
    Ok(json!(known.find(|tx| tx.hash == hash).map(encoded)))
}

fn transaction_at(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let (index, view) = (args.number(1)? as usize, chain.block(args.get(0)?)?);
    Ok(json!(view.and_then(|view| view.transactions().get(index).map(encoded))))
}

fn encoded(tx: &Transaction) -> Bytes {
    tx.envelope.encoded_2718().into()
}
