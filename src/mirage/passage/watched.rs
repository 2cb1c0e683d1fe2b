//! The real transactions of a block without traces. Each selected one is run on upstream's state
//! too, and that run stands in for its trace.

use alloy_primitives::map::U256Set;
use alloy_primitives::{Address, U256};
use revm::bytecode::Bytecode;
use revm::context::{Transaction as _, TxEnv};

use super::Passage;
use crate::error::{Error, Result};
use crate::exec::{self, Call, Observer, Payment, Progress, run_unrewarded};
use crate::mirage::arrival::Audited;
use crate::mirage::dirty::Over;
use crate::mirage::{Fate, WatchList};
use crate::outcome::Outcome;
use crate::reads::Read;
use crate::recording::Transaction;
use crate::world::{Account, Field, Key, State};

/// Finds the entries of mappings that belong to an account whose holdings are local.
struct Holdings<'a>(&'a WatchList, &'a mut U256Set);

impl Passage<'_> {
    /// Runs those that the watch list selects, and gives them the traces that it has estimated.
    pub(super) fn watched(&mut self, transactions: &mut [Audited]) -> Result<Vec<Fate>> {
        self.followed.approximate = true;
        let selected = self.watch.select(transactions.iter().map(|it| &it.real), &self.dirty);
        let (opening, mut holdings) = (self.dirty.clone(), U256Set::default());
        let mut fates = vec![Fate::Kept; transactions.len()];
        let mut written = Vec::new();
        for (at, Audited { real, tx, .. }) in transactions.iter_mut().enumerate() {
            if selected[at] {
                fates[at] = self.replay(real, tx, &mut holdings)?;
                let local = if let Fate::Ran(local) = &fates[at] { &local.writes[..] } else { &[] };
                written.extend(real.outcome.writes.iter().chain(local).map(|write| write.0));
            }
        }

        // Nothing keeps other differences current, so they would freeze their owners' state.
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
        tx: &TxEnv,
        holdings: &mut U256Set,
    ) -> Result<Fate> {
        let (estimate, reads) = self.estimate(tx)?;
        let meets_difference = reads.iter().filter_map(Read::key).any(|key| self.dirty.has(key));
        real.pre = reads.into_iter().collect();
        self.upstream.seen.fill(&real.pre);
        (real.outcome.writes, real.outcome.codes) = (estimate.writes, estimate.codes);
        if !meets_difference {
            self.upstream.apply(&real.outcome);
            return Ok(Fate::Ran(real.outcome.clone()));
        }
        let (state, mut holdings) =
            (Over(&self.dirty, &self.upstream), Holdings(&self.watch, holdings));
        let local = exec::run(&state, self.env, tx, Some(&mut holdings), Payment::Unrewarded);
        self.settle(&real.outcome, local)
    }

    /// Upstream took the transaction, so its sender had the nonce and the funds, whatever was
    /// left out before it.
    fn estimate(&mut self, tx: &TxEnv) -> Result<(Outcome, Vec<Read>)> {
        let sender = self.upstream.account(tx.caller)?.unwrap_or(Account::EMPTY);
        let balance = sender.balance.max(tx.max_balance_spending().unwrap_or_default());
        self.upstream
            .seen
            .accounts
            .insert(tx.caller, Account { balance, nonce: tx.nonce, ..sender });
        match run_unrewarded(&self.upstream, self.env, tx) {
            (Ok(run), reads) => Ok((run.outcome, reads)),
            (Err(Error::Rejected(_)), reads) => Ok((Outcome::default(), reads)),
            (Err(error), _) => Err(error),
        }
    }
}

impl Observer for Holdings<'_> {
    fn enter(&mut self, call: Call, _: Progress<'_>) -> (u64, Option<&Bytecode>) {
        (call.gas, None)
    }

    fn hash(&mut self, words: [U256; 2], hash: U256) {
        let held = |word: &U256| self.0.holds(Address::from_word((*word).into()));
        if words.iter().any(|word| held(word) || self.1.contains(word)) {
            self.1.insert(hash);
        }
    }
}
