//! The node's own facts, and the state after a block.

use std::collections::BTreeMap;

use alloy_primitives::hex::FromHex;
use alloy_primitives::{Address, B256, Bytes, KECCAK256_EMPTY, U64, U256, keccak256};
use alloy_rpc_types_eth::{AccountInfo, BlockId};
use itertools::Itertools;
use serde_json::json;
use shadowtest_evm::{Field, Key, State, Unknown, word_or_empty};

use super::{Backend, Table};
use crate::args::Args;
use crate::errors::{Answer, invalid};

/// How many slots one request may read, as on geth.
const MAX_SLOTS: usize = 1024;

pub(super) const METHODS: Table = &[
    ("web3_clientVersion", |chain, _| Ok(json!(chain.client_version()))),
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
    ("eth_getCode", |chain, args| Ok(json!(code(chain, &*state(chain, args, 1)?, args.get(0)?)?))),
    ("eth_getAccountInfo", account_info),
    ("eth_getStorageValues", storage_values),
    ("eth_getStorageAt", |chain, args| {
        let key = (args.get(0)?, Field::Slot(storage_key(&args.get::<String>(1)?)?));
        Ok(json!(B256::from(word(chain, &*state(chain, args, 2)?, key)?)))
    }),
];

/// The state after the block that is the argument at this position.
fn state<'a>(chain: &'a dyn Backend, args: &Args<'_>, at: usize) -> Answer<Box<dyn State + 'a>> {
    Ok(chain.state(args.optional(at)?.unwrap_or_default(), None)?.state)
}

/// A slot's key, which geth reads as hex even without `0x`.
pub(crate) fn storage_key(text: &str) -> Answer<U256> {
    let digits = text.strip_prefix("0x").unwrap_or(text);
    if digits.len() > 64 {
        return Err(invalid("storage key too long (want at most 32 bytes)".into()));
    }
    let key = B256::from_hex(format!("{digits:0>64}"));
    key.map(Into::into).map_err(|_| invalid(format!("invalid hex in storage key: {text:?}")))
}

fn word(chain: &dyn Backend, state: &dyn State, key: Key) -> Answer<U256> {
    word_or_empty(state, key, |unknown| chain.allow(&[unknown]))
}

fn storage_values(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let wanted: BTreeMap<Address, Vec<String>> = args.get(0)?;
    match wanted.values().map(Vec::len).sum() {
        0 => return Err(invalid("empty request".into())),
        1..=MAX_SLOTS => {}
        _ => return Err(invalid(format!("too many slots: the limit is {MAX_SLOTS}"))),
    }
    let (state, mut values) = (state(chain, args, 1)?, json!({}));
    for (address, keys) in wanted {
        let read = |key: &String| word(chain, &*state, (address, Field::Slot(storage_key(key)?)));
        let words: Vec<_> = keys.iter().map(read).map_ok(B256::from).try_collect()?;
        values[format!("{address:#x}")] = json!(words);
    }
    Ok(values)
}

fn account_info(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let (address, state) = (args.get(0)?, state(chain, args, 1)?);
    Ok(json!(AccountInfo {
        balance: word(chain, &*state, (address, Field::Balance))?,
        nonce: word(chain, &*state, (address, Field::Nonce))?.saturating_to(),
        code: code(chain, &*state, address)?,
    }))
}

fn nonce(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let account: Address = args.get(0)?;
    let is_pending = args.optional::<BlockId>(1)?.is_some_and(|id| id.is_pending());
    match is_pending.then(|| chain.pending_nonce(account)).transpose()?.flatten() {
        Some(nonce) => Ok(json!(U64::from(nonce))),
        None => Ok(json!(word(chain, &*state(chain, args, 1)?, (account, Field::Nonce))?)),
    }
}

fn code(chain: &dyn Backend, state: &dyn State, address: Address) -> Answer<Bytes> {
    let hash = word(chain, state, (address, Field::Code))?.into();
    let code = state.code(hash)?;
    if code.is_none() && hash != KECCAK256_EMPTY {
        chain.allow(&[Unknown::Code(hash)])?;
    }
    Ok(code.map(|code| code.original_bytes()).unwrap_or_default())
}
