//! What a development node says about itself. Upstream's URL is never part of it.

use alloy_primitives::{U64, U128};
use revm::primitives::hardfork::SpecId;
use serde_json::{Value, json};
use shadowtest_evm::lock;

use super::{Request, Table};
use crate::errors::Answer;
use crate::eth::Backend;

pub(super) const METHODS: Table = &[("nodeInfo", node_info), ("metadata", metadata)];

fn node_info(Request { chain, .. }: &Request<'_>) -> Answer {
    let head = chain.fork.head();
    let fork = match chain.env.cfg_env.spec {
        SpecId::MERGE => "Paris".into(),
        spec => spec.to_string(),
    };
    Ok(json!({
        "currentBlockNumber": U64::from(head.header.number),
        "currentBlockTimestamp": head.header.timestamp,
        "currentBlockHash": head.hash,
        "hardFork": fork,
        "transactionOrder": "fifo",
        "environment": {
            "baseFee": U64::from(chain.next_base_fee().unwrap_or(0)),
            "chainId": chain.fork.chain_id(),
            "gasLimit": U64::from(head.header.gas_limit),
            "gasPrice": U128::from(chain.gas_price()?),
        },
        "forkConfig": { "forkUrl": null, "forkBlockNumber": chain.fork.start, "forkRetryBackoff": null },
    }))
}

fn metadata(Request { chain, hub, .. }: &Request<'_>) -> Answer {
    let snapshots = lock(&hub.snapshots);
    let snapshots = snapshots
        .iter()
        .map(|it| (format!("{:#x}", it.id), json!([it.chain.number(), it.chain.fork.head().hash])));
    let start = match chain.hash_of(chain.fork.start)? {
        None => chain.history().view(chain.fork.start)?.map(|view| view.real.hash),
        known => known,
    };
    Ok(json!({
        "clientVersion": chain.client_version(),
        "chainId": chain.fork.chain_id(),
        "instanceId": chain.origin.instance(),
        "latestBlockNumber": chain.number(),
        "latestBlockHash": chain.fork.head().hash,
        "forkedNetwork": {
            "chainId": chain.origin.upstream_id,
            "forkBlockNumber": chain.fork.start,
            "forkBlockHash": start,
        },
        "snapshots": Value::from_iter(snapshots),
    }))
}
