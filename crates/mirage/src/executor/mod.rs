//! One block on local state. Upstream's own state moves along beside it, so that only the
//! differences need keeping.

mod local;
mod system;
mod traced;
mod watched;

use alloy_primitives::{Address, B256, U256};
use shadowtest_evm::exec::{Message, Run};
use shadowtest_evm::{Error, EvmEnv, Field, MidBlockState, Outcome, Result, State};

use crate::audit::Audited;
use crate::block_start::BlockStart;
use crate::dirty::{DirtyStore, Overlay};
use crate::followed::{Fate, Followed};
use crate::router::{Route, WatchList};
use crate::settings::{Mode, Settings};

/// Is shown a transaction's hash, with all that it needs to run that transaction again.
pub type Tracer<'a> = &'a dyn Fn(B256, &dyn State, &EvmEnv, &Message) -> Result<()>;

/// Executes one block on the fork, and holds both the fork's and upstream's mid-block state.
pub(crate) struct BlockExecutor<'a> {
    pub(super) dirty: DirtyStore,
    pub(super) upstream: MidBlockState<BlockStart<'a>>,
    pub(super) watch: WatchList,
    pub(super) followed: Followed,
    pub(super) settings: &'a Settings,
    pub(super) env: &'a EvmEnv,
    pub(super) tracer: Option<Tracer<'a>>,
}

impl<'a> BlockExecutor<'a> {
    /// The fork's state at this point of the block.
    pub(super) fn state(&self) -> Overlay<'_, MidBlockState<BlockStart<'a>>> {
        Overlay(&self.dirty, &self.upstream)
    }

    /// Handles the block's real transactions as the mode requires.
    pub(super) fn real(&mut self, transactions: &mut [Audited]) -> Result<Vec<(Fate, Route)>> {
        let block: Vec<_> = transactions.iter().map(|audited| &audited.real).collect();
        let mut routes = self.settings.router.route(&block, &self.watch, &self.dirty);
        let spent = self.give_back_nonces()?;
        let fates = match self.settings.mode {
            Mode::Exact | Mode::None => self.exact(transactions),
            Mode::All => self.all(transactions),
            Mode::Watched => self.watched(transactions, &mut routes),
        }?;
        self.take_back_nonces(spent)?;
        Ok(fates.into_iter().zip(routes).collect())
    }

    /// Undoes what impersonation did to nonces, so that an owner's real transactions still run.
    /// Returns the nonces that the accounts had.
    fn give_back_nonces(&mut self) -> Result<Vec<(Address, u64)>> {
        let (opening, mut nonces) = (self.dirty.clone(), Vec::new());
        for (address, spent) in opening.impersonated() {
            let Some(account) = opening.account(address) else { continue };
            self.set_nonce(address, account.nonce.saturating_sub(spent))?;
            nonces.push((address, account.nonce));
        }
        Ok(nonces)
    }

    /// Clients must never see a nonce go down, so it stays ahead until the owner has caught up.
    fn take_back_nonces(&mut self, nonces: Vec<(Address, u64)>) -> Result<()> {
        for (address, shown) in nonces {
            let real = self.state().value((address, Field::Nonce))?.unwrap_or_default();
            let ahead = shown.saturating_sub(real.saturating_to());
            self.dirty.set_impersonated(address, |_| ahead);
            if ahead > 0 {
                self.set_nonce(address, shown)?;
            }
        }
        Ok(())
    }

    fn set_nonce(&mut self, address: Address, nonce: u64) -> Result<()> {
        self.dirty.set((address, Field::Nonce), U256::from(nonce), &[], &self.upstream)
    }

    /// Shows the tracer a transaction that is about to take effect.
    fn show(&self, hash: B256, env: &EvmEnv, tx: &Message) -> Result<()> {
        self.tracer.map_or(Ok(()), |tracer| tracer(hash, &self.state(), env, tx))
    }

    /// Applies a real transaction, given its outcome upstream (`real`) and its run here (`local`).
    fn settle(&mut self, real: &Outcome, local: Result<Run>) -> Result<Fate> {
        match local {
            Ok(run) => {
                self.followed.read_as_empty += self.settings.allow(&run.unknown)?;
                self.reconcile(real, &run.outcome)?;
                Ok(Fate::Ran(run.outcome))
            }
            Err(Error::Rejected(reason)) => {
                self.reconcile(real, &Outcome::default())?;
                Ok(Fate::Invalid(reason.to_string()))
            }
            Err(native @ Error::Native(_)) => {
                self.pass_over(real)?;
                Ok(Fate::Unrunnable(native.to_string()))
            }
            Err(error) => Err(error),
        }
    }

    /// Moves local balances and nonces as far as upstream's moved. Local slots stay as they are.
    fn pass_over(&mut self, real: &Outcome) -> Result<()> {
        for &(key, new) in &real.writes {
            if matches!(key.1, Field::Balance | Field::Nonce) && self.dirty.has(key) {
                let [own, old] = [self.state().value(key)?, self.upstream.value(key)?]
                    .map(Option::unwrap_or_default);
                self.dirty.set(
                    key,
                    own.saturating_add(new).saturating_sub(old),
                    &[],
                    &self.upstream,
                )?;
            }
        }
        self.upstream.apply(real);
        Ok(())
    }

    /// Moves upstream by the `real` outcome and the fork by the `local` one.
    fn reconcile(&mut self, real: &Outcome, local: &Outcome) -> Result<()> {
        let [theirs, ours] = [real, local].map(|side| side.writes.iter().map(|write| write.0));
        if real.writes == local.writes && !ours.clone().any(|key| self.dirty.has(key)) {
            self.upstream.apply(real);
            return Ok(());
        }
        theirs.clone().try_for_each(|key| self.dirty.hold(key, &self.upstream))?;
        self.dirty.apply(local, &self.upstream)?;
        for address in real.destroyed() {
            let survives = local.written((address, Field::Destroyed)).is_none();
            let known = self.upstream.seen.slots.keys();
            for (_, slot) in known.filter(|slot| survives && slot.0 == address) {
                self.dirty.hold((address, Field::Slot(*slot)), &self.upstream)?;
            }
            self.dirty.note_destroyed_upstream(address, !survives);
        }
        self.upstream.apply(real);
        theirs.chain(ours).try_for_each(|key| self.dirty.heal(key, &self.upstream))
    }
}
