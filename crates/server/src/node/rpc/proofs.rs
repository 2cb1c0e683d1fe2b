//! `eth_getProof`. The fork has no state trie, so only upstream can prove anything.

use alloy_primitives::Address;
use serde_json::json;

use super::{Request, Table};
use crate::errors::{Answer, failure};
use crate::eth::storage_key;

pub(super) const METHODS: Table = &[("eth_getProof", proof)];

fn proof(Request { chain, args, .. }: &Request<'_>) -> Answer {
    let (address, keys): (Address, Vec<String>) = (args.get(0)?, args.get(1)?);
    keys.iter().try_for_each(|key| storage_key(key).map(drop))?;
    let state = chain.position(chain.reached(args.optional(2)?.unwrap_or_default())?)?.state;
    if state.differences().touches(address) {
        return Err(failure(format!(
            "{address} has local changes, and only upstream has a state trie to prove anything with"
        )));
    }
    let upstream = chain.shared.source.node();
    let upstream = upstream.ok_or_else(|| failure("recordings hold no proofs: follow a node"))?;
    Ok(upstream
        .node
        .call("eth_getProof", json!([address, keys, { "blockHash": state.pin().hash }]))?)
}
