//! The fork as the chain that the `eth_` methods read.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::Header;
use alloy_primitives::{Address, B256, U64};
use alloy_rpc_types_eth::{BlockId, BlockNumberOrTag as Tag, Filter};
use revm::context::TxEnv;
use serde_json::{Value, json};
use shadowtest_evm::exec::Message;
use shadowtest_evm::{EvmEnv, Rules, Unknown};
use shadowtest_mirage::{HybridDB, local_env};
use shadowtest_recording::{Block, Transaction};

use super::accounts::ACCOUNTS;
use super::chain::Chain;
use crate::errors::{Answer, failure};
use crate::eth::{Backend, BlockView, StateAt};

/// How long an epoch of Ethereum's consensus takes.
const EPOCH: Duration = Duration::from_secs(32 * 12);

impl Backend for Chain {
    // Hardhat's helpers refuse a node whose name has no prefix that they know, such as `anvil`.
    fn client(&self) -> &'static str {
        "anvil-compatible shadowtest-mirage"
    }

    fn chain_id(&self) -> u64 {
        self.fork.chain_id()
    }

    fn head(&self) -> u64 {
        self.number()
    }

    fn gas_price(&self) -> Answer<u128> {
        Ok(u128::from(self.next_base_fee().unwrap_or_default()) + self.tip())
    }

    fn rules(&self) -> &Rules {
        &self.fork.settings.rules
    }

    /// `pending` resolves to the head. Only `block` and `state` build the pending block.
    fn resolve(&self, id: BlockId) -> Answer<Option<u64>> {
        let back = |epochs: u32| {
            let blocks = self.fork.chain().blocks_in(EPOCH * epochs);
            self.number().saturating_sub(blocks).max(self.fork.start)
        };
        Ok(Some(match id {
            BlockId::Hash(hash) => return Ok(self.history().find_block(hash.block_hash)?),
            BlockId::Number(Tag::Number(number)) => number,
            BlockId::Number(Tag::Earliest) => 0,
            BlockId::Number(Tag::Safe) => back(1),
            BlockId::Number(Tag::Finalized) => back(2),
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

    fn uncle(&self, block: &Block, index: usize) -> Answer<Header> {
        let params = json!([block.hash, U64::from(index)]);
        let uncle = self.shared.source.ask_node("eth_getUncleByBlockHashAndIndex", params)?;
        let uncle = serde_json::from_value::<Header>(uncle).ok();
        let uncle = uncle.filter(|uncle| uncle.hash_slow() == block.ommers[index]);
        uncle.ok_or_else(|| failure("upstream does not give the headers of uncles"))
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
        let state_at = |state: HybridDB, block, env| StateAt {
            state: Box::new(state),
            block: Some((block, env)),
        };
        if id.is_pending() {
            let (mut next, block) = (fork.clone(), self.next_block());
            let env = local_env(&next.now.forked, &block, &next.settings)?;
            next.cancel(|tx| {
                replacing.is_some_and(|(from, nonce)| tx.sender == from && tx.nonce() >= nonce)
            });
            return Ok(state_at(next.pending_state(&block, &env)?, block.into(), env.into()));
        }
        let number = self.reached(id)?;
        if number == self.number() {
            return Ok(state_at(fork.state().clone(), fork.now.head.clone(), self.env.clone()));
        }
        let position = self.position(number)?;
        let env = local_env(&position.forked, &position.head, &fork.settings)?;
        Ok(state_at(position.state, position.head, env.into()))
    }
}

impl Chain {
    /// The number of the block `id`, which must exist.
    pub(super) fn reached(&self, id: BlockId) -> Answer<u64> {
        let number = self.resolve(id)?.filter(|number| *number <= self.number());
        number.ok_or_else(|| failure("header not found"))
    }
}
