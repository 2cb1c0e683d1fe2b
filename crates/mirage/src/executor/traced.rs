//! The real transactions of a block that has traces.

use shadowtest_evm::exec::{execute, fees};
use shadowtest_evm::{Error, Field, Result, ScheduledTx, speculate, threads_for};

use super::BlockExecutor;
use crate::audit::Audited;
use crate::dirty::Overlay;
use crate::followed::Fate;

impl BlockExecutor<'_> {
    /// Runs the transactions that touch a local difference. The rest keep their real outcome.
    pub(super) fn exact(&mut self, transactions: &[Audited]) -> Result<Vec<Fate>> {
        let follow = |audited @ Audited { real, tx, .. }: &Audited| {
            self.upstream.learn(&real.pre);
            self.show(real.hash, self.env, tx)?;
            match self.meets_difference(audited) {
                true => self.settle(&real.outcome, execute(&self.state(), self.env, tx)),
                false => Ok(self.keep(audited)),
            }
        };
        transactions.iter().map(follow).collect()
    }

    /// Runs every transaction on local state, except those that this EVM cannot run.
    pub(super) fn all(&mut self, transactions: &[Audited]) -> Result<Vec<Fate>> {
        let opening = self.dirty.clone();
        let guesses: Vec<_> =
            transactions.iter().map(|it| Overlay(&opening, &it.real.pre)).collect();
        let turns = transactions
            .iter()
            .zip(&guesses)
            .map(|(it, guess)| (&it.tx, guess as _, Some(&it.real.outcome)));
        let turns: Vec<ScheduledTx<'_>> = turns.collect();
        let threads = threads_for(transactions.iter().map(|it| &it.real.outcome));
        speculate(self.env, &turns, threads, |speculation| {
            let follow = |(at, audited @ Audited { real, .. }): (usize, &Audited)| {
                self.upstream.learn(&real.pre);
                match speculation.commit(at, &self.state()) {
                    Err(Error::Native(_)) if !self.meets_difference(audited) => {
                        Ok(self.keep(audited))
                    }
                    run => self.settle(&real.outcome, run),
                }
            };
            transactions.iter().enumerate().map(follow).collect()
        })
    }

    fn keep(&mut self, Audited { real, tx, .. }: &Audited) -> Fate {
        for (recipient, fee) in fees(&self.env.block_env, tx, real.outcome.gas_used) {
            self.dirty.credit(recipient, fee);
        }
        self.upstream.apply(&real.outcome);
        Fate::Kept
    }

    fn meets_difference(&self, Audited { real, accounts, .. }: &Audited) -> bool {
        let Some(accounts) = accounts else { return true };
        let slots = real.pre.slots.keys().copied().map(|(at, slot)| (at, Field::Slot(slot)));
        // A trace need not list the slots of a contract that its transaction creates or destroys.
        let written = real.outcome.writes.iter().map(|write| write.0);
        (accounts.iter().map(|address| (*address, Field::Balance)))
            .chain(slots)
            .chain(written.filter(|(_, field)| matches!(field, Field::Slot(_) | Field::Destroyed)))
            .any(|key| self.dirty.has(key))
    }
}
