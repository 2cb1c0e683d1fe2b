//! One chain as it changes: the fork itself, or a branch.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use shadowtest_evm::{Error, lock};
use tokio::sync::watch;

use super::chain::Chain;
use super::report;
use super::rpc::Polled;
use super::stats::Stats;
use super::store::Durability;

#[derive(Debug)]
pub(super) struct Hub {
    current: watch::Sender<Arc<Chain>>,
    /// Held while a change is made.
    turn: Mutex<()>,
    pub(super) snapshots: Mutex<Vec<Snapshot>>,
    pub(super) filters: Mutex<HashMap<String, Polled>>,
}

#[derive(Debug)]
pub(super) struct Snapshot {
    pub(super) id: u64,
    pub(super) chain: Chain,
    pub(super) stats: Stats,
}

impl Hub {
    pub(super) fn new(chain: Chain) -> Self {
        let (turn, snapshots, filters) = Default::default();
        Self { current: watch::Sender::new(chain.into()), turn, snapshots, filters }
    }

    pub(super) fn chain(&self) -> Arc<Chain> {
        self.current.borrow().clone()
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Arc<Chain>> {
        self.current.subscribe()
    }

    /// The chain and its counts at one moment.
    pub(super) fn snapshot(&self) -> Snapshot {
        let (_turn, chain) = (lock(&self.turn), Chain::clone(&self.chain()));
        let stats = lock(&chain.shared.stats).clone();
        // An id that a client has kept from before a restart must not name another's snapshot.
        Snapshot { id: fastrand::u64(1..1 << 53), chain, stats }
    }

    /// Goes back to a snapshot, and takes the undone blocks out of the counts.
    pub(super) fn revert(&self, snapshot: &Snapshot) -> Result<(), Error> {
        self.update(|chain| {
            let undone =
                chain.number() - chain.last_common_block(&snapshot.chain).min(chain.number());
            chain.revert_to(&snapshot.chain);
            if !chain.is_branch() {
                report::reverted(chain, undone, &snapshot.stats);
            }
            Ok(())
        })
    }

    /// Makes a change, which is safe on disk before anybody sees it. An error changes nothing.
    pub(super) fn update<T, E: From<Error>>(
        &self,
        change: impl FnOnce(&mut Chain) -> Result<T, E>,
    ) -> Result<T, E> {
        self.apply(Instant::now(), Durability::PowerCut, change)
    }

    /// Like [`Self::update`] for a change that only adds a block, which is not worth waiting for
    /// the disk. The block's latency is measured from `began`.
    pub(super) fn add_block<T, E: From<Error>>(
        &self,
        began: Instant,
        change: impl FnOnce(&mut Chain) -> Result<T, E>,
    ) -> Result<T, E> {
        self.apply(began, Durability::Kill, change)
    }

    fn apply<T, E: From<Error>>(
        &self,
        began: Instant,
        durability: Durability,
        change: impl FnOnce(&mut Chain) -> Result<T, E>,
    ) -> Result<T, E> {
        let _turn = lock(&self.turn);
        let (old, mut new) = (self.chain(), Chain::clone(&self.chain()));
        let result = change(&mut new)?;
        let news = std::mem::take(&mut new.news);
        if news.is_empty() || new.rewinds.len() != old.rewinds.len() {
            new.revision = fastrand::u64(..);
        }
        if !new.is_branch() {
            if let Some(driver) = &old.shared.driver {
                news.iter().try_for_each(|followed| driver.drive(&mut new, followed))?;
            }
            lock(&new.shared.store).save(Some(&old), &new, durability)?;
        }
        new.trim();
        let new = Arc::new(new);
        self.current.send_replace(new.clone());
        if !new.is_branch() {
            news.iter().for_each(|followed| report::block(&old, &new, followed, began));
        }
        Ok(result)
    }
}
