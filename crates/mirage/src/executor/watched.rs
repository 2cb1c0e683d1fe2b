//! The real transactions of a block without traces. Each selected one is run on upstream's state
//! too, and that run stands in for its trace.

use alloy_primitives::map::U256Set;
use alloy_primitives::{Address, U256};
use revm::bytecode::Bytecode;
use shadowtest_evm::exec::{Call, JournalView, Message, Observer, Payment, run_unrewarded};
use shadowtest_evm::{Account, Error, Field, Key, Outcome, Read, Result, State, exec};
use shadowtest_recording::Transaction;

use super::BlockExecutor;
use crate::audit::Audited;
use crate::dirty::Overlay;
use crate::followed::Fate;
use crate::router::{Dropped, Interest, Route, Strategy, WatchList};

/// Finds the entries of mappings that belong to an account whose holdings are local.
struct Holdings<'a>(&'a WatchList, &'a mut U256Set);

impl BlockExecutor<'_> {
    /// Treats each transaction as its route says. Those that are run get an estimated trace.
    pub(super) fn watched(
        &mut self,
        transactions: &mut [Audited],
        routes: &mut [Route],
    ) -> Result<Vec<Fate>> {
        self.followed.approximate = true;
        let (opening, mut holdings) = (self.dirty.clone(), U256Set::default());
        let (mut fates, mut written, mut stopped) = (Vec::new(), Vec::new(), false);
        for (Audited { real, tx, .. }, route) in transactions.iter_mut().zip(routes) {
            if stopped {
                route.drop_for(Dropped::AfterFailure);
            }
            if self.tracer.is_some() {
                self.assume_included(tx)?;
                self.show(real.hash, self.env, tx)?;
            }
            let fate = match route.strategy {
                Strategy::Replay => self.replay(real, tx, &mut holdings)?,
                Strategy::Inject => self.inject(real, tx)?,
                Strategy::Simulate | Strategy::Skip => Fate::Kept,
            };
            if let Fate::Ran(local) = &fate {
                written.extend(local.writes.iter().map(|write| write.0));
            }
            written.extend(real.outcome.writes.iter().map(|write| write.0));
            stopped |=
                self.settings.router.options.stop_at_failure && fate.divergence(real).is_some();
            fates.push(fate);
        }

        // Other differences are dropped: no replay would update them, so they would go stale.
        let lasts = |key @ (address, field): Key| {
            opening.has(key)
                || self.watch.is_watched(address)
                || matches!(field, Field::Slot(slot) if holdings.contains(&slot))
        };
        written.into_iter().filter(|key| !lasts(*key)).for_each(|key| self.dirty.forget(key));
        Ok(fates)
    }

    fn replay(
        &mut self,
        real: &mut Transaction,
        tx: &Message,
        holdings: &mut U256Set,
    ) -> Result<Fate> {
        let (faithful, meets_difference) = self.estimate(real, tx)?;
        // The estimate can fail because an earlier transaction was skipped. That matters only if
        // this transaction concerns a contract with local changes.
        let (watch, router) = (&self.watch, &self.settings.router);
        let is_to_change =
            |log| watch.interest_in(log, &router.markets(log)) == Some(Interest::Changed);
        if !meets_difference && (faithful || !real.outcome.logs.iter().any(is_to_change)) {
            self.upstream.apply(&real.outcome);
            return Ok(Fate::Ran(real.outcome.clone()));
        }
        if let Some(sender) =
            self.dirty.account(tx.caller).filter(|_| self.settings.router.options.fund_senders)
        {
            self.dirty.credit(tx.caller, tx.most_spent().saturating_sub(sender.balance));
        }
        let (state, mut holdings) =
            (Overlay(&self.dirty, &self.upstream), Holdings(&self.watch, holdings));
        let local = exec::run(&state, self.env, tx, Some(&mut holdings), Payment::Unrewarded);
        let (theirs, ours) =
            (&real.outcome.logs, local.as_ref().map_or(&[][..], |run| &run.outcome.logs));
        let lost = theirs.iter().filter(|log| !ours.contains(log));
        self.watch.spread(
            lost.chain(ours.iter().filter(|log| !theirs.contains(log))),
            self.settings.watch_policy(),
        );
        self.settle(&real.outcome, local)
    }

    fn inject(&mut self, real: &mut Transaction, tx: &Message) -> Result<Fate> {
        self.estimate(real, tx)?;
        let slots =
            real.outcome.writes.iter().filter(|((_, field), _)| matches!(field, Field::Slot(_)));
        slots.for_each(|(key, _)| self.dirty.forget(*key));
        self.pass_over(&real.outcome)?;
        Ok(Fate::Kept)
    }

    /// Upstream included the transaction, so its sender had the nonce and the funds there.
    fn assume_included(&mut self, tx: &Message) -> Result<()> {
        let sender = self.upstream.account(tx.caller)?.unwrap_or(Account::EMPTY);
        let sender =
            Account { balance: sender.balance.max(tx.most_spent()), nonce: tx.nonce, ..sender };
        self.upstream.seen.accounts.insert(tx.caller, sender);
        Ok(())
    }

    /// Runs `real` on upstream's state, and stores that run as its trace. Returns whether the run
    /// ended as the receipt says, and whether it read a local difference.
    fn estimate(&mut self, real: &mut Transaction, tx: &Message) -> Result<(bool, bool)> {
        self.assume_included(tx)?;
        let (estimate, reads) = match run_unrewarded(&self.upstream, self.env, tx) {
            (Ok(run), reads) => (run.outcome, reads),
            (Err(Error::Rejected(_) | Error::Native(_)), reads) => (Outcome::default(), reads),
            (Err(error), _) => return Err(error),
        };
        let meets_difference = reads.iter().filter_map(Read::key).any(|key| self.dirty.has(key));
        real.pre = reads.into_iter().collect();
        self.upstream.seen.fill(&real.pre);
        (real.outcome.writes, real.outcome.codes) = (estimate.writes, estimate.codes);
        Ok((
            estimate.success.is_some()
                && real.outcome.success.is_none_or(|it| Some(it) == estimate.success),
            meets_difference,
        ))
    }
}

impl Observer for Holdings<'_> {
    fn enter(&mut self, call: Call, _: JournalView<'_>) -> (u64, Option<&Bytecode>) {
        (call.gas, None)
    }

    fn hash(&mut self, words: [U256; 2], hash: U256) {
        let held = |word: &U256| self.0.holds(Address::from_word((*word).into()));
        if words.iter().any(|word| held(word) || self.1.contains(word)) {
            self.1.insert(hash);
        }
    }
}
