//! The `eth_` methods that read a chain, for whichever [`Backend`] has one.

mod blocks;
mod calls;
mod overrides;
mod pool;
mod raw;
mod simulate;
mod state;
mod view;

use std::ops::RangeInclusive;
use std::sync::Arc;

use alloy_consensus::Header;
use alloy_primitives::{Address, B256};
use alloy_rpc_types_eth::{BlockId, Filter};
use revm::context::TxEnv;
use serde_json::Value;
use shadowtest_evm::exec::Message;
use shadowtest_evm::{EvmEnv, Rules, State, Unknown};
use shadowtest_recording::{Block, Transaction};

pub(crate) use self::blocks::{check_log_count, logs, receipt};
pub(crate) use self::calls::Simulation;
pub(crate) use self::state::storage_key;
pub(crate) use self::view::BlockView;
use crate::args::Args;
use crate::errors::{Answer, failure};

pub(crate) type Method = fn(&dyn Backend, &Args<'_>) -> Answer;
pub(crate) type Table = &'static [(&'static str, Method)];

/// The methods that a cache usually answers in microseconds.
pub(crate) const QUICK: &[Table] = &[state::METHODS, calls::METHODS];
/// All the other methods.
pub(crate) const SLOW: &[Table] =
    &[blocks::METHODS, pool::METHODS, raw::METHODS, simulate::METHODS];

/// A chain as it is at one moment.
pub(crate) trait Backend {
    /// The name of the program, without its version.
    fn client(&self) -> &'static str;
    fn chain_id(&self) -> u64;
    /// The number of its newest block.
    fn head(&self) -> u64;
    fn gas_price(&self) -> Answer<u128>;
    fn rules(&self) -> &Rules;

    /// The number of the block `id`, or `None` for an unknown hash. That block need not exist.
    fn resolve(&self, id: BlockId) -> Answer<Option<u64>>;
    fn block(&self, id: BlockId) -> Answer<Option<Arc<BlockView>>>;
    /// A ready answer for a block without transaction bodies. On `None`, the caller asks `block`.
    fn brief_block(&self, id: BlockId) -> Answer<Option<Value>>;
    /// The block that has the transaction with this hash. Its other transactions may be left out.
    fn block_of_transaction(&self, transaction: B256) -> Answer<Option<Arc<BlockView>>>;
    /// The rules under which a block's receipts are shown.
    fn env_of(&self, view: &BlockView) -> Answer<EvmEnv>;
    fn logs(&self, filter: &Filter, blocks: RangeInclusive<u64>) -> Answer<Vec<Value>>;

    /// The state after a block. The pending block leaves out what a transaction with the sender and
    /// nonce in `replacing` would replace.
    fn state(&self, id: BlockId, replacing: Option<(Address, u64)>) -> Answer<StateAt<'_>>;
    /// Fails unless the `unknown` state, which the backend lacks, may be read as empty.
    fn allow(&self, unknown: &[Unknown]) -> Answer<()>;

    /// The program's name and version.
    fn client_version(&self) -> String {
        format!("{}/{}", self.client(), env!("CARGO_PKG_VERSION"))
    }

    /// The header of one of a block's uncles.
    fn uncle(&self, _block: &Block, _index: usize) -> Answer<Header> {
        Err(failure("the headers of uncles are not recorded"))
    }

    /// The accounts that it has keys for.
    fn accounts(&self) -> &[Address] {
        &[]
    }

    /// The transactions that it has been sent, and that no block has yet.
    fn pending(&self) -> Vec<&Transaction> {
        Vec::new()
    }

    /// A transaction that is pending upstream, and that the backend has relayed to subscribers.
    fn relayed(&self, _hash: B256) -> Option<Value> {
        None
    }

    /// An account's nonce after its pending transactions, if it keeps any.
    fn pending_nonce(&self, _account: Address) -> Answer<Option<u64>> {
        Ok(None)
    }

    /// Makes `tx` the message of a call, under the chain's own rules if it is a rollup.
    fn message(&self, tx: TxEnv) -> Message {
        tx.into()
    }
}

/// A state, with its block and that block's rules if those are known.
pub(crate) struct StateAt<'a> {
    pub(crate) state: Box<dyn State + 'a>,
    pub(crate) block: Option<(Arc<Block>, Arc<EvmEnv>)>,
}
