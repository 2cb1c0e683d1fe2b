//! State, at the head and at other blocks.

use std::borrow::Cow;
use std::sync::Arc;

use alloy_evm::EvmEnv;
use alloy_primitives::{B256, KECCAK256_EMPTY, U64, U256};
use alloy_rpc_types_eth::{BlockId, BlockNumberOrTag as Tag};
use serde_json::json;

use super::{Answer, Request, Table, failure};
use crate::mirage::follower::{RECENT_BLOCKS, local_env};
use crate::mirage::node::accounts::ACCOUNTS;
use crate::mirage::node::chain::Chain;
use crate::mirage::{Follower, HybridDB, Settings, Upstream};
use crate::recording::Transaction;
use crate::world::{Field, State, Unknown};

pub(super) const METHODS: Table = &[
    // Hardhat's helpers send no control to a node whose name starts otherwise.
    ("web3_clientVersion", |_| {
        Ok(json!(concat!("anvil-compatible shadowtest-mirage/", env!("CARGO_PKG_VERSION"))))
    }),
    ("web3_sha3", |request| {
        Ok(json!(alloy_primitives::keccak256(request.get::<alloy_primitives::Bytes>(0)?)))
    }),
    ("net_version", |request| Ok(json!(request.chain.fork.settings.chain_id.to_string()))),
    ("net_listening", |_| Ok(json!(true))),
    ("net_peerCount", |_| Ok(json!(U64::ZERO))),
    ("eth_chainId", |request| Ok(json!(U64::from(request.chain.fork.settings.chain_id)))),
    ("eth_syncing", |_| Ok(json!(false))),
    ("eth_accounts", |_| Ok(json!(*ACCOUNTS))),
    ("eth_requestAccounts", |_| Ok(json!(*ACCOUNTS))),
    ("eth_coinbase", |request| Ok(json!(request.chain.fork.head().header.beneficiary))),
    ("eth_blockNumber", |request| Ok(json!(U64::from(request.chain.number())))),
    ("eth_getBalance", |request| Ok(json!(word(request, Field::Balance, 1)?))),
    ("eth_getTransactionCount", nonce),
    ("eth_getCode", code),
    ("eth_getStorageAt", |request| {
        Ok(json!(B256::from(word(request, Field::Slot(request.get(1)?), 2)?)))
    }),
];

/// A state, and the rules of its block.
pub(super) struct Moment<'a> {
    pub(super) state: Cow<'a, HybridDB>,
    pub(super) env: Cow<'a, Arc<EvmEnv>>,
}

impl Chain {
    /// `pending` is the head here. `None` is a hash that it does not have.
    pub(super) fn resolve(&self, id: BlockId) -> Answer<Option<u64>> {
        let back = |blocks| self.number().saturating_sub(blocks).max(self.fork.start);
        Ok(Some(match id {
            BlockId::Hash(hash) => return Ok(self.find_block(hash.block_hash)?),
            BlockId::Number(Tag::Number(number)) => number,
            BlockId::Number(Tag::Earliest) => 0,
            BlockId::Number(Tag::Safe) => back(32),
            BlockId::Number(Tag::Finalized) => back(64),
            BlockId::Number(Tag::Latest | Tag::Pending) => self.number(),
        }))
    }

    /// After the pending transactions, but for those that are `left_out`.
    pub(super) fn pending_moment(
        &self,
        left_out: impl Fn(&Transaction) -> bool,
    ) -> Answer<Moment<'_>> {
        let (mut next, block) = (self.fork.clone(), self.next_block());
        let env = local_env(&next.now.forked, &block, &next.settings)?;
        next.cancel(left_out);
        if next.pending().next().is_some() {
            next.mine(block)?;
        }
        Ok(Moment { state: Cow::Owned(next.now.state), env: Cow::Owned(env.into()) })
    }

    pub(super) fn moment(&self, id: Option<BlockId>) -> Answer<Moment<'_>> {
        let (fork, id) = (&self.fork, id.unwrap_or_default());
        if id.is_pending() {
            return self.pending_moment(|_| false);
        }
        let number = self.resolve(id)?.filter(|number| *number <= self.number());
        let number = number.ok_or_else(|| failure("header not found"))?;
        if number == self.number() {
            return Ok(Moment {
                state: Cow::Borrowed(fork.state()),
                env: Cow::Borrowed(&self.env),
            });
        }
        let before_fork = || {
            let settings = Settings { cache: 1 << 12, ..(*fork.settings).clone() };
            Follower::new(self.shared.source.clone() as Arc<dyn Upstream>, number, settings)
        };
        let position = match fork.position(number) {
            Some(position) => position.clone(),
            None if number <= fork.start => {
                self.shared.old_forks.get_or_insert_with(&number, before_fork)?.now
            }
            None => {
                let kept = format!(
                    "historical state is not available: the fork keeps {RECENT_BLOCKS} blocks"
                );
                return Err(failure(kept));
            }
        };
        let env = local_env(&position.forked, &position.head, &fork.settings)?;
        Ok(Moment { state: Cow::Owned(position.state), env: Cow::Owned(env.into()) })
    }
}

/// A word of the account that is the first argument, at the block that is the argument `block`.
fn word(request: &Request<'_>, field: Field, block: usize) -> Answer<U256> {
    let (chain, address) = (request.chain, request.get(0)?);
    Ok(chain
        .fork
        .settings
        .word(&*chain.moment(request.optional(block)?)?.state, (address, field))?)
}

fn nonce(request: &Request<'_>) -> Answer {
    match request.optional::<BlockId>(1)? {
        Some(id) if id.is_pending() => {
            Ok(json!(U64::from(request.chain.fork.next_nonce(request.get(0)?)?)))
        }
        _ => Ok(json!(word(request, Field::Nonce, 1)?)),
    }
}

fn code(request: &Request<'_>) -> Answer {
    let (settings, state) =
        (&request.chain.fork.settings, request.chain.moment(request.optional(1)?)?.state);
    let hash = B256::from(settings.word(&*state, (request.get(0)?, Field::Code))?);
    let code = state.code(hash)?;
    if code.is_none() && hash != KECCAK256_EMPTY {
        settings.allow(&[Unknown::Code(hash)])?;
    }
    Ok(json!(code.map(|code| code.original_bytes()).unwrap_or_default()))
}
