//! One chain as it changes: the fork itself, or a branch.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use shadowtest_evm::{Error, lock};
use tokio::sync::watch;

use super::chain::Chain;
use super::report;
use super::rpc::Polled;

#[derive(Debug)]
pub(super) struct Hub {
    current: watch::Sender<Arc<Chain>>,
    /// Held while a change is made.
    turn: Mutex<()>,
    pub(super) snapshots: Mutex<Vec<(u64, Arc<Chain>)>>,
    pub(super) filters: Mutex<HashMap<String, Polled>>,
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

    /// Makes a change, which is on disk before anybody sees it. An error changes nothing.
    pub(super) fn update<T, E: From<Error>>(
        &self,
        change: impl FnOnce(&mut Chain) -> Result<T, E>,
    ) -> Result<T, E> {
        self.update_since(Instant::now(), change)
    }

    /// Like [`Self::update`], but a new block's latency is measured from `began`.
    pub(super) fn update_since<T, E: From<Error>>(
        &self,
        began: Instant,
        change: impl FnOnce(&mut Chain) -> Result<T, E>,
    ) -> Result<T, E> {
        let _turn = lock(&self.turn);
        let (old, mut new) = (self.chain(), Chain::clone(&self.chain()));
        let result = change(&mut new)?;
        let news = std::mem::take(&mut new.news);
        if !new.is_branch {
            if let Some(driver) = &old.shared.driver {
                news.iter().try_for_each(|followed| driver.drive(&mut new, followed))?;
            }
            lock(&new.shared.store).save(&old, &new)?;
        }
        new.trim();
        let new = Arc::new(new);
        self.current.send_replace(new.clone());
        if !new.is_branch {
            news.iter().for_each(|followed| report::block(&old, &new, followed, began));
        }
        Ok(result)
    }
}
