//! The node's own facts, and the state after a block.

use alloy_primitives::{Address, B256, Bytes, KECCAK256_EMPTY, U64, U256, keccak256};
use alloy_rpc_types_eth::BlockId;
use serde_json::json;
use shadowtest_evm::{Account, Field, Key, State, Unknown};

use super::{Backend, Table};
use crate::args::Args;
use crate::errors::Answer;

pub(crate) const STATE: Table = &[
    ("web3_clientVersion", |chain, _| {
        Ok(json!(format!("{}/{}", chain.client(), env!("CARGO_PKG_VERSION"))))
    }),
    ("web3_sha3", |_, args| Ok(json!(keccak256(args.get::<Bytes>(0)?)))),
    ("net_version", |chain, _| Ok(json!(chain.chain_id().to_string()))),
    ("net_listening", |_, _| Ok(json!(true))),
    ("net_peerCount", |_, _| Ok(json!(U64::ZERO))),
    ("eth_chainId", |chain, _| Ok(json!(U64::from(chain.chain_id())))),
    ("eth_syncing", |_, _| Ok(json!(false))),
    ("eth_accounts", |chain, _| Ok(json!(chain.accounts()))),
    ("eth_requestAccounts", |chain, _| Ok(json!(chain.accounts()))),
    ("eth_blockNumber", |chain, _| Ok(json!(U64::from(chain.head())))),
    ("eth_getBalance", |chain, args| {
        Ok(json!(word(chain, &*state(chain, args, 1)?, (args.get(0)?, Field::Balance))?))
    }),
    ("eth_getTransactionCount", nonce),
    ("eth_getCode", code),
    ("eth_getStorageAt", |chain, args| {
        let key = (args.get(0)?, Field::Slot(args.get(1)?));
        Ok(json!(B256::from(word(chain, &*state(chain, args, 2)?, key)?)))
    }),
];

/// The state after the block that is the argument at this position.
fn state<'a>(chain: &'a dyn Backend, args: &Args<'_>, at: usize) -> Answer<Box<dyn State + 'a>> {
    Ok(chain.state(args.optional(at)?.unwrap_or_default(), None)?.state)
}

fn word(chain: &dyn Backend, state: &dyn State, key: Key) -> Answer<U256> {
    let empty = |()| Account::EMPTY.word(key.1).unwrap_or_default();
    state.value(key)?.map_or_else(|| chain.allow(&[Unknown::of(key)]).map(empty), Ok)
}

fn nonce(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let account: Address = args.get(0)?;
    let is_pending = args.optional::<BlockId>(1)?.is_some_and(|id| id.is_pending());
    match is_pending.then(|| chain.pending_nonce(account)).transpose()?.flatten() {
        Some(nonce) => Ok(json!(U64::from(nonce))),
        None => Ok(json!(word(chain, &*state(chain, args, 1)?, (account, Field::Nonce))?)),
    }
}

fn code(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let state = state(chain, args, 1)?;
    let hash = word(chain, &*state, (args.get(0)?, Field::Code))?.into();
    let code = state.code(hash)?;
    if code.is_none() && hash != KECCAK256_EMPTY {
        chain.allow(&[Unknown::Code(hash)])?;
    }
    Ok(json!(code.map(|code| code.original_bytes()).unwrap_or_default()))
}
