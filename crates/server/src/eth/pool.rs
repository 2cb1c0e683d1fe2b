//! The transactions that no block has yet.

use alloy_consensus::Transaction as _;
use alloy_primitives::{Address, U64};
use itertools::Itertools;
use serde_json::{Value, json};
use shadowtest_recording::Transaction;
use shadowtest_rpc::answers;

use super::{Backend, Table};
use crate::errors::Answer;

pub(super) const METHODS: Table = &[
    ("txpool_status", |chain, _| {
        by_readiness(chain, |transactions| json!(U64::from(transactions.len())))
    }),
    ("txpool_content", |chain, _| by_readiness(chain, |all| by_sender(all, whole))),
    ("txpool_inspect", |chain, _| by_readiness(chain, |all| by_sender(all, summary))),
    ("txpool_contentFrom", |chain, args| {
        let sender: Address = args.get(0)?;
        by_readiness(chain, |all| {
            let own = all.iter().filter(|tx| tx.sender == sender);
            own.map(|tx| (tx.nonce().to_string(), whole(tx))).collect()
        })
    }),
];

/// A transaction is queued, and not pending, while an earlier nonce is missing.
fn by_readiness(chain: &dyn Backend, show: impl Fn(&[&Transaction]) -> Value) -> Answer {
    let (mut pending, mut queued) = (Vec::new(), Vec::new());
    for (sender, sent) in chain.pending().into_iter().into_group_map_by(|tx| tx.sender) {
        let next = chain.pending_nonce(sender)?;
        for tx in sent {
            if Some(tx.nonce()) < next { pending.push(tx) } else { queued.push(tx) }
        }
    }
    Ok(json!({ "pending": show(&pending), "queued": show(&queued) }))
}

fn by_sender(transactions: &[&Transaction], show: fn(&Transaction) -> Value) -> Value {
    let mut json = json!({});
    for tx in transactions {
        json[format!("{:#x}", tx.sender)][tx.nonce().to_string()] = show(tx);
    }
    json
}

fn whole(tx: &Transaction) -> Value {
    answers::transaction(tx, None)
}

fn summary(Transaction { envelope: tx, .. }: &Transaction) -> Value {
    let to = tx.to().map_or("contract creation".into(), |to| to.to_string());
    let (value, gas, price) = (tx.value(), tx.gas_limit(), tx.max_fee_per_gas());
    format!("{to}: {value} wei + {gas} gas × {price} wei").into()
}
