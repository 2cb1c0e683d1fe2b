//! A recorded transaction, ready to run.

use std::path::Path;
use std::sync::Arc;

use shadowtest_evm::EvmEnv;
use shadowtest_evm::exec::Message;

use crate::block::{Block, Transaction};

/// A recorded transaction with all that the executor needs to run it.
#[derive(Clone, Debug)]
pub struct Case {
    /// Where it was recorded, for messages.
    pub source: Arc<Path>,
    /// Its block.
    pub block: Arc<Block>,
    /// Its block's rules.
    pub env: Arc<EvmEnv>,
    /// What the chain did with it.
    pub recorded: Transaction,
    /// The transaction as the EVM takes it.
    pub tx: Message,
}

impl Case {
    /// Prepares `recorded`, whose state gains the block hashes that `block` knows.
    pub fn new(
        source: Arc<Path>,
        block: Arc<Block>,
        env: Arc<EvmEnv>,
        mut recorded: Transaction,
    ) -> Self {
        let hashes = &mut recorded.pre.block_hashes;
        hashes.extend(&block.block_hashes);
        hashes.insert(block.header.number.wrapping_sub(1), block.header.parent_hash);
        let tx = recorded.message();
        Self { source, block, env, recorded, tx }
    }
}
