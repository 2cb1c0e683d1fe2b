//! Whether an upstream is the chain that a saved state was forked from. A chain id and a first
//! block do not settle that, since development nodes and forks of one chain can share both.

use alloy_primitives::B256;
use shadowtest_evm::Result;
use shadowtest_recording::{Block, Upstream};

use super::source::UpstreamSource;

/// The block of upstream's that a fork began at.
#[derive(Clone, Copy, Debug)]
pub(super) struct ForkBlock {
    pub(super) number: u64,
    pub(super) hash: B256,
    /// It is known for as long as the fork can follow a reorganisation that replaces this block.
    pub(super) parent: Option<B256>,
}

/// What an upstream is to a saved state, from the best match to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kinship {
    /// It has the fork block, or nothing speaks against that.
    Same,
    /// It has replaced the fork block, but has its parent or still knows it by its hash.
    Reorganised,
    /// It has not reached the fork block, or cannot be asked.
    Unknown,
    Other,
}

impl Kinship {
    pub(super) fn of(source: &UpstreamSource, block: Option<ForkBlock>) -> Result<Self> {
        // Recordings are told apart by their first block, which is all that they need.
        let Some(ForkBlock { number, hash, parent }) = block.filter(|_| source.node().is_some())
        else {
            return Ok(Self::Same);
        };
        let hash_at = |number| source.hash_on_node(number);
        let is_behind = source.head()? < number;
        // A node may have pruned the block.
        if !is_behind && hash_at(number)?.is_none_or(|theirs| theirs == hash) {
            return Ok(Self::Same);
        }
        let their_parent = number.checked_sub(1).map(hash_at).transpose()?.flatten();
        if (parent.is_some() && parent == their_parent) || source.find_block(hash)?.is_some() {
            return Ok(Self::Reorganised);
        }
        // A development node has nothing to catch up with.
        let may_catch_up = is_behind && source.instance()?.is_none();
        Ok(if may_catch_up { Self::Unknown } else { Self::Other })
    }
}

impl From<&Block> for ForkBlock {
    fn from(Block { hash, header, .. }: &Block) -> Self {
        Self { number: header.number, hash: *hash, parent: Some(header.parent_hash) }
    }
}
