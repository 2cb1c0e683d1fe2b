//! Fetching a block from upstream and auditing its traces. This is the slow part of following a
//! block, and it needs no local state.

use rayon::prelude::*;
use shadowtest_evm::{EvmEnv, Result};
use shadowtest_recording::{Block, Detail, Recording};

use crate::audit::{Audited, Auditor};
use crate::cache::Pinned;
use crate::settings::{Mode, Settings};

/// A block that is ready to follow.
#[derive(Clone, Debug)]
pub struct FetchedBlock {
    pub(super) block: Block,
    pub(super) env: EvmEnv,
    pub(super) transactions: Vec<Audited>,
    /// The new starting block, if a reorganisation replaced the one that the fork started from.
    pub(super) new_start: Option<Block>,
    pub(super) base_fee: Option<u64>,
    /// Whether upstream had no later block.
    pub(super) is_head: bool,
}

impl FetchedBlock {
    /// Fetches the block with the number after `parent`. After a reorganisation it may be no child.
    pub(super) fn fetch(parent: &Pinned, head: u64, settings: &Settings) -> Result<Self> {
        let (upstream, number) = (&parent.upstream, parent.pin.number + 1);
        let finish = |Recording { block, transactions, .. }, auditor: Auditor<'_>| {
            let (env, is_head) = (block.env(&settings.rules)?, block.header.number >= head);
            let transactions = transactions.into_iter().map(|real| auditor.audited(real)).collect();
            Ok(Self { block, env, transactions, new_start: None, base_fee: None, is_head })
        };
        let auditor = Auditor::new(parent, &settings.rules);
        if settings.mode == Mode::Watched {
            return finish(upstream.block(number, Detail::Receipts)?, auditor);
        }
        let check = |block: &_, real: &mut _, has_codes| auditor.check(block, real, has_codes);
        if let Some(sound) = upstream.unchecked(number, &check)? {
            return finish(sound, auditor);
        }
        // Upstream may have replaced the block since the first attempt, so the audit starts over.
        let auditor = Auditor::new(parent, &settings.rules);
        let mut recording = upstream.block(number, Detail::Traces)?;
        let each = recording.transactions.par_iter_mut().with_max_len(1);
        each.for_each(|real| _ = auditor.check(&recording.block, real, true));
        finish(recording, auditor)
    }

    /// The block, without its transactions.
    pub fn block(&self) -> &Block {
        &self.block
    }

    /// Overrides the base fee that clients see. Only local transactions pay the new one.
    #[must_use]
    pub fn with_base_fee(self, base_fee: Option<u64>) -> Self {
        Self { base_fee: self.block.header.base_fee_per_gas.and(base_fee), ..self }
    }

    /// How many transactions it has.
    pub fn transaction_count(&self) -> usize {
        self.transactions.len()
    }
}
