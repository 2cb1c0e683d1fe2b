//! The fork as the chain that the `eth_` methods read.

use std::ops::RangeInclusive;
use std::sync::Arc;

use alloy_primitives::{Address, B256};
use alloy_rpc_types_eth::{BlockId, BlockNumberOrTag as Tag, Filter};
use revm::context::TxEnv;
use serde_json::Value;
use shadowtest_evm::exec::Message;
use shadowtest_evm::{EvmEnv, Unknown};
use shadowtest_mirage::{Follower, HybridDB, RECENT_BLOCKS, Settings, local_env};
use shadowtest_recording::{Transaction, Upstream};

use super::accounts::ACCOUNTS;
use super::chain::Chain;
use crate::errors::{Answer, failure};
use crate::eth::{Backend, BlockView, StateAt};

impl Backend for Chain {
    // Hardhat's helpers refuse a node whose name has no prefix that they know, such as `anvil`.
    fn client(&self) -> &'static str {
        "anvil-compatible shadowtest-mirage"
    }

    fn chain_id(&self) -> u64 {
        self.fork.settings.chain_id
    }

    fn head(&self) -> u64 {
        self.number()
    }

    fn gas_price(&self) -> Answer<u128> {
        Ok(u128::from(self.next_base_fee().unwrap_or_default()) + self.tip())
    }

    /// `pending` resolves to the head. Only `block` and `state` build the pending block.
    fn resolve(&self, id: BlockId) -> Answer<Option<u64>> {
        let back = |blocks| self.number().saturating_sub(blocks).max(self.fork.start);
        Ok(Some(match id {
            BlockId::Hash(hash) => return Ok(self.history().find_block(hash.block_hash)?),
            BlockId::Number(Tag::Number(number)) => number,
            BlockId::Number(Tag::Earliest) => 0,
            BlockId::Number(Tag::Safe) => back(32),
            BlockId::Number(Tag::Finalized) => back(64),
            BlockId::Number(Tag::Latest | Tag::Pending) => self.number(),
        }))
    }

    fn block(&self, id: BlockId) -> Answer<Option<Arc<BlockView>>> {
        if id.is_pending() {
            return Ok(self.with_pending_block()?.history().view(self.number() + 1)?);
        }
        Ok(self.resolve(id)?.map(|number| self.history().view(number)).transpose()?.flatten())
    }

    fn brief_block(&self, id: BlockId) -> Answer<Option<Value>> {
        Ok((id.is_latest() || id == self.number().into()).then(|| Value::clone(&self.head_json)))
    }

    fn block_of_transaction(&self, transaction: B256) -> Answer<Option<Arc<BlockView>>> {
        Ok(self.history().find_transaction(transaction)?)
    }

    fn env_of(&self, view: &BlockView) -> Answer<EvmEnv> {
        let (block, forked) = (&view.shown.block, &self.fork.now.forked);
        let real = if block.header.number > forked.header.number { forked } else { block };
        Ok(local_env(real, block, &self.fork.settings)?)
    }

    fn logs(&self, filter: &Filter, blocks: RangeInclusive<u64>) -> Answer<Vec<Value>> {
        self.history().logs(filter, blocks)
    }

    fn allow(&self, unknown: &[Unknown]) -> Answer<()> {
        Ok(self.fork.settings.allow(unknown).map(drop)?)
    }

    fn accounts(&self) -> &[Address] {
        &*ACCOUNTS
    }

    fn pending(&self) -> Vec<&Transaction> {
        self.fork.pending().collect()
    }

    fn relayed(&self, hash: B256) -> Option<Value> {
        self.shared.relay.known.get(&hash).map(Arc::unwrap_or_clone)
    }

    fn pending_nonce(&self, account: Address) -> Answer<Option<u64>> {
        Ok(Some(self.fork.next_nonce(account)?))
    }

    fn message(&self, tx: TxEnv) -> Message {
        self.fork.as_call(tx)
    }

    fn state(&self, id: BlockId, replacing: Option<(Address, u64)>) -> Answer<StateAt<'_>> {
        let fork = &self.fork;
        let state_at = |state: HybridDB, env| StateAt { state: Box::new(state), env: Some(env) };
        if id.is_pending() {
            let (mut next, block) = (fork.clone(), self.next_block());
            let env = local_env(&next.now.forked, &block, &next.settings)?;
            next.cancel(|tx| {
                replacing.is_some_and(|(from, nonce)| tx.sender == from && tx.nonce() >= nonce)
            });
            if next.pending().next().is_some() {
                next.mine(block)?;
            }
            return Ok(state_at(next.now.state, env.into()));
        }
        let number = self.resolve(id)?.filter(|number| *number <= self.number());
        let number = number.ok_or_else(|| failure("header not found"))?;
        if number == self.number() {
            return Ok(state_at(fork.state().clone(), self.env.clone()));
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
        Ok(state_at(position.state, env.into()))
    }
}
