//! One upstream block on local state. Upstream's own state moves along beside it, so that only
//! the differences need keeping.

use std::cell::RefCell;

use alloy_evm::{EvmEnv, FromRecoveredTx};
use alloy_primitives::map::AddressSet;
use alloy_primitives::{Address, B256, U256};
use revm::bytecode::Bytecode;
use revm::context::TxEnv;

use super::dirty::{DirtyStore, Over};
use super::hybrid::Pinned;
use super::{Mode, Pin, Settings};
use crate::chain::SYSTEM_CONTRACTS;
use crate::error::{Error, Result};
use crate::exec::{self, Payment, Run, execute};
use crate::outcome::Outcome;
use crate::recording::{Block, Transaction};
use crate::world::{Account, Field, State, Unknown, World};

/// What came of following a block.
#[derive(Clone, Debug, Default)]
pub struct Followed {
    /// The block.
    pub pin: Pin,
    /// The local transactions at its top, in order, or why each could not be included.
    pub local: Vec<Result<Run>>,
    /// Its own transactions.
    pub real: Vec<Real>,
    /// The reads that upstream could not answer, which the settings let be empty.
    pub read_as_empty: usize,
    /// How many followed blocks a reorganisation undid just before it.
    pub undone: usize,
}

/// A real transaction on the fork.
#[derive(Clone, Debug)]
pub struct Real {
    /// Its hash.
    pub hash: B256,
    /// Whether it was run on local state.
    pub executed: bool,
    /// What it did, if it was valid. One that was not executed has upstream's outcome, in which
    /// the coinbase's balance is upstream's.
    pub outcome: Option<Outcome>,
    /// How it has come to fail.
    pub divergence: Option<Divergence>,
}

/// A real transaction that fails only on the fork.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Divergence {
    /// It succeeded upstream.
    Reverts,
    /// It cannot be included, for this reason.
    Invalid(String),
}

/// A block under way.
pub(super) struct Passage<'a> {
    pub(super) dirty: DirtyStore,
    pub(super) upstream: Midway<'a>,
    followed: Followed,
    settings: &'a Settings,
    block: &'a Block,
    env: EvmEnv,
}

/// Upstream's state between two transactions: what the traces so far show, over the parent's.
pub(super) struct Midway<'a> {
    seen: World,
    destroyed: AddressSet,
    parent: &'a Pinned,
    block: Pin,
}

/// A trace's state, with the accounts that were read of it.
struct Noting<'a>(&'a World, &'a Midway<'a>, RefCell<Vec<Address>>);

impl Followed {
    /// The real transactions that fail only on the fork.
    pub fn divergences(&self) -> impl Iterator<Item = (B256, &Divergence)> {
        self.real.iter().filter_map(|real| Some((real.hash, real.divergence.as_ref()?)))
    }
}

impl<'a> Passage<'a> {
    pub(super) fn new(
        dirty: DirtyStore,
        parent: &'a Pinned,
        block: &'a Block,
        settings: &'a Settings,
    ) -> Result<Self> {
        let pin = Pin::new(block.header.number, block.hash);
        let mut upstream =
            Midway { seen: World::default(), destroyed: AddressSet::default(), parent, block: pin };
        upstream.seen.block_hashes.extend(&block.block_hashes);
        let (followed, env) = (Followed { pin, ..Followed::default() }, settings.rules.env(block)?);
        Ok(Self { dirty, upstream, followed, settings, block, env })
    }

    pub(super) fn local(&mut self, tx: &TxEnv) -> Result<()> {
        let mut env = self.env.clone();
        env.cfg_env.chain_id = self.settings.chain_id;
        let run = match self.execute(&env, tx) {
            // It needs state that upstream will never have, so waiting would stop the fork for good.
            Err(lacks @ Error::Config(_)) => Err(lacks),
            other => other?,
        };
        if let Ok(run) = &run {
            self.dirty.apply(&run.outcome, &self.upstream)?;
        }
        self.followed.local.push(run);
        Ok(())
    }

    pub(super) fn real(&mut self, real: &Transaction) -> Result<()> {
        let tx = TxEnv::from_recovered_tx(&real.envelope, real.sender);
        self.upstream.seen.fill(&real.pre);
        let executed = self.meets_difference(real, &tx) || self.settings.mode == Mode::All;
        let (outcome, divergence) = if executed {
            let run = self.execute(&self.env.clone(), &tx)?;
            self.reconcile(real, run.as_ref().map_or(&Outcome::default(), |run| &run.outcome))?;
            match run {
                Ok(Run { outcome, .. }) => {
                    let reverts =
                        outcome.success == Some(false) && real.outcome.success == Some(true);
                    (Some(outcome), reverts.then_some(Divergence::Reverts))
                }
                Err(error) => (None, Some(Divergence::Invalid(error.to_string()))),
            }
        } else {
            let coinbase = (self.block.header.beneficiary, Field::Balance);
            if let Some(paid) = real.outcome.written(coinbase) {
                let before = real.pre.word(coinbase).unwrap_or_default();
                self.dirty.credit(coinbase.0, paid.saturating_sub(before));
            }
            self.upstream.apply(&real.outcome);
            (Some(real.outcome.clone()), None)
        };
        self.followed.real.push(Real { hash: real.hash, executed, outcome, divergence });
        Ok(())
    }

    pub(super) fn finish(mut self) -> (DirtyStore, Followed) {
        for (address, amount) in self.block.withdrawn() {
            self.dirty.credit(address, amount);
        }
        (self.dirty, self.followed)
    }

    /// A trace hides reads of empty accounts, and shows the coinbase whether or not the code looks
    /// at it. Running the transaction on the trace's own state tells both.
    fn meets_difference(&mut self, real: &Transaction, tx: &TxEnv) -> bool {
        let noting = Noting(&real.pre, &self.upstream, RefCell::default());
        let run = exec::run(&noting, &self.env, tx, None, Payment::Unrewarded);
        let accounts = noting.2.into_inner();
        let faithful = |run: &Run| {
            (run.outcome.gas_used, &run.outcome.logs) == (real.outcome.gas_used, &real.outcome.logs)
                && run.unknown.iter().all(|unknown| matches!(unknown, Unknown::Account(_)))
        };
        if !run.as_ref().is_ok_and(faithful) {
            return true;
        }
        let (absent, coinbase) = (real.absent_delegates(), self.block.header.beneficiary);
        let hidden =
            |address: &&Address| real.pre.get(**address).is_none() && !absent.contains(address);
        let unpaid = real.outcome.written((coinbase, Field::Balance)).map(|_| &coinbase);
        for address in accounts.iter().chain(unpaid).filter(hidden) {
            self.upstream.seen.accounts.entry(*address).or_insert(Account::EMPTY);
        }

        let traced = real.pre.words().chain(real.outcome.writes.iter().copied()).map(|word| word.0);
        traced
            .filter(|(address, field)| *address != coinbase || matches!(field, Field::Slot(_)))
            .chain(accounts.into_iter().map(|address| (address, Field::Balance)))
            .any(|key| self.dirty.has(key))
    }

    /// The inner error is a transaction that is invalid, which never stops the fork.
    fn execute(&mut self, env: &EvmEnv, tx: &TxEnv) -> Result<Result<Run>> {
        let run = match execute(&Over(&self.dirty, &self.upstream), env, tx) {
            Err(invalid @ Error::Rejected(_)) => return Ok(Err(invalid)),
            other => other?,
        };
        run.unknown.first().map_or(Ok(()), |unknown| self.settings.allow(*unknown))?;
        self.followed.read_as_empty += run.unknown.len();
        Ok(Ok(run))
    }

    /// Moves upstream by the real outcome and the fork by the `local` one.
    fn reconcile(&mut self, real: &Transaction, local: &Outcome) -> Result<()> {
        let keys =
            |outcome: &Outcome| outcome.writes.iter().map(|write| write.0).collect::<Vec<_>>();
        let (theirs, ours) = (keys(&real.outcome), keys(local));
        theirs.iter().try_for_each(|key| self.dirty.hold(*key, &self.upstream))?;
        self.dirty.apply(local, &self.upstream)?;
        for address in real.outcome.destroyed() {
            let survives = local.written((address, Field::Destroyed)).is_none();
            let known =
                self.upstream.seen.slots.keys().filter(|slot| survives && slot.0 == address);
            for (_, slot) in known {
                self.dirty.hold((address, Field::Slot(*slot)), &self.upstream)?;
            }
            self.dirty.lose_below(address, !survives);
        }
        self.upstream.apply(&real.outcome);
        theirs.into_iter().chain(ours).try_for_each(|key| self.dirty.heal(key, &self.upstream))
    }
}

impl Midway<'_> {
    fn apply(&mut self, outcome: &Outcome) {
        self.destroyed.extend(outcome.destroyed());
        self.seen.apply(outcome);
    }
}

impl State for Midway<'_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        match self.seen.accounts.get(&address) {
            Some(account) => Ok(Some(*account)),
            // Of an EIP-7702 target, recordings may have only the code.
            None => Ok(self.parent.account(address)?.or_else(|| self.seen.get(address))),
        }
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        self.seen.code(hash)?.map_or_else(|| self.parent.code(hash), |code| Ok(Some(code)))
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        let blank =
            self.seen.accounts.get(&address).and_then(|account| account.word(Field::Slot(slot)));
        match self.seen.slots.get(&(address, slot)).copied().or(blank) {
            None if self.destroyed.contains(&address) => Ok(Some(U256::ZERO)),
            // These are written once, as the block begins.
            None if SYSTEM_CONTRACTS[..2].contains(&address) => {
                self.parent.upstream.slot(self.block, address, slot)
            }
            None => self.parent.slot(address, slot),
            seen => Ok(seen),
        }
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        self.seen
            .block_hash(number)?
            .map_or_else(|| self.parent.block_hash(number), |hash| Ok(Some(hash)))
    }
}

impl State for Noting<'_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        self.2.borrow_mut().push(address);
        self.0.account(address)
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        self.0.code(hash)
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        self.0.slot(address, slot)
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        self.1.block_hash(number)
    }
}
