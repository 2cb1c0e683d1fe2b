//! The state in which one transaction of a recent block ran, got by following that block again.

use alloy_primitives::B256;
use shadowtest_evm::exec::Message;
use shadowtest_evm::{Error, EvmEnv, Result, State};

use crate::action::{Action, Actions};
use crate::fetched_block::FetchedBlock;
use crate::follower::{Follower, Position, RECENT_BLOCKS, local_env};

impl Follower {
    /// The fork's position after the block `number`, if that block is recent.
    pub fn position(&self, number: u64) -> Option<&Position> {
        let past = || Some(&self.past.get(&number)?.position);
        if number == self.head().header.number { Some(&self.now) } else { past() }
    }

    /// Calls `look` with the transaction `hash` of block `number`, and the state that it ran on.
    pub fn retrace<T>(
        &self,
        number: u64,
        hash: B256,
        look: impl FnOnce(&dyn State, &EvmEnv, &Message) -> Result<T>,
    ) -> Result<T> {
        let lost = || {
            Error::Config(format!(
                "historical state is not available: the fork keeps {RECENT_BLOCKS} blocks"
            ))
        };
        let parent = number.checked_sub(1).ok_or_else(lost)?;
        if number <= self.start {
            let upstream = self.now.state.pinned.upstream.clone();
            let mut earlier = Self::new(upstream, parent, (*self.settings).clone())?;
            earlier.detached = false;
            earlier.step()?;
            return earlier.retrace(number, hash, look);
        }
        let (before, after) = self.past.get(&parent).zip(self.position(number)).ok_or_else(lost)?;
        let is_sought = |action: &Action| matches!(action, Action::Send(tx) if tx.hash == hash);
        let (earlier, later) = before
            .done
            .split_at(before.done.iter().position(is_sought).unwrap_or(before.done.len()));

        let (real_env, env) = (
            after.forked.env(&self.settings.rules)?,
            local_env(&after.forked, &after.head, &self.settings)?,
        );
        let mut executor =
            before.position.executor(&after.forked, &real_env, &self.watch, &self.settings);
        executor.local(&mut Actions::from_iter(earlier), &env)?;
        if let [Action::Send(local), ..] = later {
            return look(&executor.state(), &env, &local.message());
        }
        let mut block = FetchedBlock::fetch(&before.position.state.pinned, number, &self.settings)?
            .transactions;
        let at = block.iter().position(|audited| audited.real.hash == hash);
        let at = at.ok_or_else(|| Error::Node("upstream has replaced that block".into()))?;
        executor.real(&mut block[..at])?;
        executor.upstream.seen.fill(&block[at].real.pre);
        look(&executor.state(), &real_env, &block[at].tx)
    }
}
