//! Running the user's transactions and settings at the top of a block.

use std::collections::BTreeMap;

use alloy_consensus::Transaction as _;
use alloy_primitives::Address;
use revm::context::result::InvalidTransaction as Invalid;
use shadowtest_evm::exec::{Run, fees, run_unrewarded};
use shadowtest_evm::{Error, EvmEnv, Outcome, Read, Result, State};
use shadowtest_recording::Transaction;

use super::BlockExecutor;
use crate::action::{Action, Actions};
use crate::impersonation::is_impersonated;
use crate::settings::Mode;

impl BlockExecutor<'_> {
    /// Carries out the actions of `queue` that are due, in order, except that each sender's
    /// transactions go by nonce. Returns the actions that it took, in the order of execution.
    pub(crate) fn local(&mut self, queue: &mut Actions, env: &EvmEnv) -> Result<Vec<Action>> {
        let (waiting, mut early, mut done) = (queue.clone(), BTreeMap::new(), Vec::new());
        for entry in waiting.0.iter() {
            let mut next = Some(entry);
            while let Some(entry @ (place, action)) = next.take() {
                let mut taken = action.clone();
                match action {
                    Action::Set(setting) => setting.make(&mut self.dirty, &self.upstream)?,
                    Action::Block(_) => {
                        queue.0.remove(place);
                        return Ok(done);
                    }
                    Action::Send(tx) => match self.include(tx, env, waits_behind(tx, &early)) {
                        Ok(()) => {
                            next = early.remove(&(tx.sender, tx.envelope.nonce() + 1));
                            taken = self.as_mined(tx).unwrap_or(taken);
                        }
                        Err(Error::Rejected(reason)) if may_become_valid(&reason) => {
                            early.insert((tx.sender, tx.envelope.nonce()), entry);
                            continue;
                        }
                        // State that upstream lacks will never come, so waiting would stop the fork.
                        Err(
                            error
                            @ (Error::Rejected(_) | Error::UnknownState(_) | Error::Native(_)),
                        ) => {
                            self.followed.dropped.push((tx.hash, error));
                        }
                        Err(error) => return Err(error),
                    },
                }
                queue.0.remove(place);
                done.push(taken);
            }
        }
        Ok(done)
    }

    /// The action for an impersonated transaction that has just been included. It has the
    /// transaction's status, which shows after a reorganisation that its nonce was once due.
    fn as_mined(&self, local: &Transaction) -> Option<Action> {
        let (included, _) = self.followed.local.last().filter(|_| is_impersonated(local))?;
        let outcome = Outcome { success: included.outcome.success, ..Outcome::default() };
        Some(Action::Send(Transaction { outcome, ..local.clone() }.into()))
    }

    /// Includes a transaction. An impersonated account shares its nonces with its owner, whose real
    /// transactions a reorganisation moves. So its transaction runs with a nonce that the owner has
    /// since spent, and with one that was due before, unless it `waits` behind an earlier one.
    fn include(&mut self, local: &Transaction, env: &EvmEnv, waits: bool) -> Result<()> {
        if !is_impersonated(local) {
            return self.apply_local(local, env);
        }
        let (sender, nonce, before) = (local.sender, local.envelope.nonce(), self.dirty.clone());
        let shown = self.state().account(sender)?.map_or(0, |account| account.nonce);
        if nonce < shown || (nonce > shown && local.outcome.success.is_some() && !waits) {
            self.set_nonce(sender, nonce)?;
        }
        self.apply_local(local, env).inspect_err(|_| self.dirty = before)?;
        if nonce < shown {
            return self.set_nonce(sender, shown);
        }
        self.dirty.set_impersonated(sender, |spent| spent + (nonce - shown) + 1);
        Ok(())
    }

    fn apply_local(&mut self, local: &Transaction, env: &EvmEnv) -> Result<()> {
        let last = self.followed.local.last().map(|(last, _)| last);
        let used = last.map_or(0, |last| last.cumulative_gas);
        if used.saturating_add(local.envelope.gas_limit()) > env.block_env.gas_limit {
            return Err(Error::Rejected(Invalid::CallerGasLimitMoreThanBlock));
        }
        let (run, reads) = self.run_local(local, env)?;
        let mut included = Transaction { outcome: run.outcome, ..local.clone() };
        included.place_after(last);

        self.followed.read_as_empty += self.settings.allow(&run.unknown)?;
        self.dirty.apply(&included.outcome, &self.upstream)?;
        let demoted =
            self.watch.learn(&included, &reads.into_iter().collect(), self.settings.watch_policy());
        self.followed.demoted.extend(demoted);
        self.followed.local.push((included, run.output));
        Ok(())
    }

    fn run_local(&self, local: &Transaction, env: &EvmEnv) -> Result<(Run, Vec<Read>)> {
        let (tx, state) = (local.message(), self.state());
        let (run, reads) = run_unrewarded(&state, env, &tx);
        let mut run = run?;
        self.show(local.hash, env, &tx)?;
        // Without traces, a local coinbase would miss the fees of all that is not run.
        for fee in fees(&env.block_env, &tx, run.outcome.gas_used) {
            if self.settings.mode != Mode::Watched
                && !fee.1.is_zero()
                && state.account(fee.0)?.is_some()
            {
                run.reward(fee, &state)?;
            }
        }
        Ok((run, reads))
    }
}

/// Whether its sender has a transaction with a lower nonce among those that are too `early`.
fn waits_behind<T>(tx: &Transaction, early: &BTreeMap<(Address, u64), T>) -> bool {
    early.range((tx.sender, 0)..(tx.sender, tx.envelope.nonce())).next().is_some()
}

/// Whether a later block may take the transaction, so that it stays pending as on a real chain.
fn may_become_valid(reason: &Invalid) -> bool {
    matches!(
        reason,
        Invalid::NonceTooHigh { .. }
            | Invalid::GasPriceLessThanBasefee
            | Invalid::BlobGasPriceGreaterThanMax { .. }
            | Invalid::LackOfFundForMaxFee { .. }
            | Invalid::CallerGasLimitMoreThanBlock
    )
}
