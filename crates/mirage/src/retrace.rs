//! The states in which a past block's transactions ran, got by following that block again.

use alloy_primitives::B256;
use shadowtest_evm::{Error, Result};

use crate::action::{Action, Actions};
use crate::executor::Tracer;
use crate::fetched_block::FetchedBlock;
use crate::follower::{Checkpoint, Follower, Position, local_env};
use crate::settings::{Mode, Settings};

impl Follower {
    /// Shows `tracer` the transactions of the block between `before` and `after`, as far as `last`.
    pub fn retrace(
        &self,
        before: &Checkpoint,
        after: &Position,
        last: B256,
        tracer: Tracer<'_>,
    ) -> Result<()> {
        let (block, real) = (&after.head, &after.forked);
        let is_approximate =
            self.settings.mode == Mode::Watched && block.header.number > self.start;
        let mode = if is_approximate { Mode::Watched } else { Mode::Exact };
        let settings = Settings { mode, ..Settings::clone(&self.settings) };
        let (real_env, env) = (real.env(&settings.rules)?, local_env(real, block, &settings)?);
        let mut executor = before.position.executor(real, &real_env, &self.watch, &settings);
        executor.tracer = Some(tracer);
        match block.hash == real.hash {
            true => executor.open_real(block)?,
            false => executor.open_own(block)?,
        }

        let is_last = |action: &Action| matches!(action, Action::Send(tx) if tx.hash == last);
        if let Some(at) = before.done.iter().position(is_last) {
            return executor.local(&mut Actions::from_iter(&before.done[..=at]), &env).map(drop);
        }
        executor.local(&mut Actions::from_iter(&before.done), &env)?;
        let parent = &before.position.state.pinned;
        let mut fetched = FetchedBlock::fetch(parent, block.header.number, &settings)?;
        let at = fetched.transactions.iter().position(|audited| audited.real.hash == last);
        let at = at.filter(|_| fetched.block.hash == real.hash);
        let at = at.ok_or_else(|| Error::Node("upstream has replaced that block".into()))?;
        executor.upstream.seen.block_hashes.extend(&fetched.block.block_hashes);
        executor.real(&mut fetched.transactions[..=at]).map(drop)
    }
}
