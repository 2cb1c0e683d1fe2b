//! Keeping forge's cache on disk from mixing up the fork and the real chain.
//!
//! forge keeps the state that it has read by chain id and block number, and trusts it while that
//! block's number, time, coinbase, gas limit, base fee and prevrandao stay the same. The fork shares
//! all of these with the real chain, and a client can change its state without changing any. The gas
//! limit is the one that matters least, so Foundry is shown one that depends on the state.

use alloy_primitives::U64;
use serde::Deserialize;
use serde_json::{Value, json};
use shadowtest_evm::ChainSpec;

use crate::node::chain::Chain;

/// The most that is added to a gas limit.
const MOST_GAS: u64 = 1 << 16;

/// Marks the answer to `eth_getBlockByNumber` or `eth_getBlockByHash`.
pub(super) fn mark_block(chain: &Chain, block: &mut Value) {
    let field = |name| U64::deserialize(&block[name]).ok().map(|number| number.to::<u64>());
    let Some((number, limit)) = field("number").zip(field("gasLimit")) else { return };
    // forge keeps nothing of a development chain.
    if number >= chain.fork.start && !ChainSpec::is_development_id(chain.fork.chain_id()) {
        block["gasLimit"] = json!(U64::from(limit.saturating_add(1 + chain.revision % MOST_GAS)));
    }
}
