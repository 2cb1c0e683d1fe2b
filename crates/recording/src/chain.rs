//! A whole block in sequence, each transaction on what the last one left.

use std::borrow::Cow;

use alloy_primitives::map::HashSet;
use alloy_primitives::{Address, U256};
use shadowtest_evm::exec::{Run, system_call};
use shadowtest_evm::{
    Account, Difference, Error, EvmEnv, Key, MidBlockState, Outcome, Result, ScheduledTx, Sides,
    State, Unknown, World, speculate, threads_for,
};

use crate::backfill::{Archive, Backfill};
use crate::block::Block;
use crate::case::Case;
use crate::replay::Mismatch;
use crate::set::Stored;

/// A block that has been run in sequence.
#[derive(Debug, Default)]
pub struct Chained {
    /// What is wrong, each fault once.
    pub faults: Vec<ChainFault>,
    /// What is known of the state before the block.
    pub before: World,
    /// What is known of the state after it, without any mining reward.
    pub after: MidBlockState<World>,
    /// Whether there was a node, and it lacked the state to check withdrawals with.
    pub withdrawals_unchecked: bool,
    /// Words on which the recording contradicts itself. The next trace to show one is believed.
    doubted: HashSet<Key>,
}

/// One thing that is wrong with a block as a whole.
#[derive(Debug)]
pub enum ChainFault {
    /// A transaction does not come out as recorded.
    Transaction(Box<Case>, Mismatch),
    /// A transaction's trace starts from other values than those that the block had left.
    Discontinuity(Box<Case>, Vec<(Key, Sides<U256>)>),
    /// A transaction cannot run here, so its recorded outcome was taken on trust.
    Unrunnable(Box<Case>, Error),
    /// The receipts do not make the header's gas used, bloom or receipts root.
    Header(String),
    /// A recipient of withdrawals ends with another balance than the node says.
    Withdrawal(Address, Sides<U256>),
}

/// Runs a whole recorded block. After a difference it goes on from the chain's state.
pub fn chain(stored: &Stored, backfill: &Backfill) -> Result<Chained> {
    let (block, env) = (stored.block()?, stored.env()?);
    let cases: Vec<_> =
        (0..stored.listed().len()).map(|at| stored.case(at)).collect::<Result<_>>()?;
    let mut chained = Chained::default();
    chained.begin(&block, &env, &cases);
    let turns: Vec<ScheduledTx<'_>> = cases
        .iter()
        .map(|case| (&case.tx, &case.recorded.pre as _, Some(&case.recorded.outcome)))
        .collect();
    let threads = threads_for(cases.iter().map(|case| &case.recorded.outcome));
    let outcomes: Vec<_> = speculate(&env, &turns, threads, |speculation| {
        let run = |(at, case)| {
            chained.run(stored, case, backfill, &|state| speculation.commit(at, state))
        };
        cases.iter().enumerate().map(run).collect::<Result<_>>()
    })?;
    if let Err(cause) = block.check_receipts(cases.iter().map(|case| &case.recorded).zip(&outcomes))
    {
        chained.faults.push(ChainFault::Header(cause));
    }
    chained.end(&block, &env, backfill.archive())?;
    Ok(chained)
}

impl Chained {
    /// Makes the calls that come before the first transaction (EIP-4788, EIP-2935), to the system
    /// contracts that some transaction goes on to read.
    fn begin(&mut self, block: &Block, env: &EvmEnv, cases: &[Case]) {
        let is_deployed =
            |contract| cases.iter().any(|it| it.recorded.pre.code_of(contract).is_some());
        let mut writes = block.opening_writes(env);
        writes.retain(|((contract, _), _)| is_deployed(*contract));
        self.apply(&Outcome { writes, ..Outcome::default() });
    }

    fn run(
        &mut self,
        stored: &Stored,
        case: &Case,
        backfill: &Backfill,
        execute: &dyn Fn(&dyn State) -> Result<Run>,
    ) -> Result<Outcome> {
        let broken = self.discontinuities(&case.recorded.pre);
        let mut check = |case: &Case| {
            self.learn(&case.recorded.pre);
            let run = execute(&self.after);
            // An invalid transaction is only a symptom where the state is in doubt.
            let run = if broken.is_empty() { Some(run?) } else { run.ok() };
            let mismatch = run.as_ref().and_then(|run| Mismatch::of(case, run));
            let lacks = mismatch.as_ref().map(Mismatch::lacks).unwrap_or_default();
            Ok(((run, mismatch), lacks))
        };
        // Other threads are reading the case, so what it lacks is added to a copy.
        let mut case = Cow::Borrowed(case);
        let (run, mismatch) = match check(&case) {
            Ok((checked, lacks)) if lacks.is_empty() => checked,
            Ok(_) => backfill.complete(stored, case.to_mut(), check)?,
            Err(native @ Error::Native(_)) => {
                self.faults.push(ChainFault::Unrunnable(Box::new(Case::clone(&case)), native));
                (None, None)
            }
            Err(error) => return Err(error),
        };
        let run = run.filter(|_| mismatch.is_none());

        for unknown in run.iter().flat_map(|run| &run.unknown) {
            if let Unknown::Account(address) = *unknown {
                self.before.accounts.insert(address, Account::EMPTY);
                self.after.seen.accounts.insert(address, Account::EMPTY);
            }
        }
        let recorded = &case.recorded.outcome;
        self.apply(recorded);

        self.doubted.extend(broken.iter().map(|(key, _)| key));
        if let Some(Mismatch::Differs(differences)) = &mismatch {
            self.doubted.extend(differences.iter().filter_map(Difference::key));
        }
        if !broken.is_empty() {
            self.faults.push(ChainFault::Discontinuity(Box::new(Case::clone(&case)), broken));
        } else if let Some(mismatch) = mismatch {
            self.faults.push(ChainFault::Transaction(Box::new(Case::clone(&case)), mismatch));
        }
        Ok(run.map_or_else(|| recorded.clone(), |run| run.outcome))
    }

    /// Applies an outcome. An account that it writes and no trace has shown is taken to be empty.
    fn apply(&mut self, outcome: &Outcome) {
        self.after.destroyed.extend(outcome.destroyed());
        self.after.seen.apply(outcome);
    }

    /// Where a trace's pre-state contradicts what the block has left so far.
    fn discontinuities(&mut self, pre: &World) -> Vec<(Key, Sides<U256>)> {
        let mut broken = Vec::new();
        for (key, traced) in pre.words() {
            let doubted = self.doubted.remove(&key);
            match self.after.seen.stated(key).filter(|left| *left != traced) {
                Some(_) if doubted => self.after.seen.set(key, traced),
                Some(left) => broken.push((key, Sides::new(traced, left))),
                None => {}
            }
        }
        broken.sort_by_key(|(key, _)| *key);
        broken
    }

    /// Takes in what a trace is the first to show. Nothing that the block has already touched
    /// gets into the state before it.
    fn learn(&mut self, pre: &World) {
        let mut new = pre.clone();
        new.accounts.retain(|address, _| !self.after.seen.accounts.contains_key(address));
        new.delegates.retain(|address, _| self.after.seen.get(*address).is_none());
        new.slots.retain(|slot, _| !self.after.seen.slots.contains_key(slot));
        self.after.seen.fill(&new);
        new.slots.retain(|(address, _), _| !self.after.destroyed.contains(address));
        self.before.fill(&new);
    }

    /// Empties the request queues (EIP-7002, EIP-7251) where they are known, and pays withdrawals.
    fn end(
        &mut self,
        block: &Block,
        env: &EvmEnv,
        mut archive: Option<&dyn Archive>,
    ) -> Result<()> {
        for &queue in block.closing_calls(env) {
            let run = system_call(&self.after, env, queue)?;
            if run.unknown.is_empty() {
                self.apply(&run.outcome);
            } else {
                self.after.seen.slots.retain(|(address, _), _| *address != queue);
            }
        }
        let number = block.header.number;
        for (address, amount) in block.withdrawn() {
            let known = self.after.seen.accounts.get_mut(&address).map(|account| {
                account.balance = account.balance.saturating_add(amount);
                account.balance
            });
            let Some(node) = archive else { continue };
            let ours = match known {
                Some(balance) => Some(balance),
                None => node
                    .balance(block, number.saturating_sub(1), address)?
                    .map(|old| old.saturating_add(amount)),
            };
            match (ours, node.balance(block, number, address)?) {
                (Some(ours), Some(theirs)) if ours == theirs => {}
                (Some(ours), Some(theirs)) => {
                    self.faults.push(ChainFault::Withdrawal(address, Sides::new(theirs, ours)))
                }
                _ => (archive, self.withdrawals_unchecked) = (None, true),
            }
        }
        Ok(())
    }
}
