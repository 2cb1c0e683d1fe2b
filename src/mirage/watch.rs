//! The contracts that local transactions have changed, and the real transactions that reach them.

use std::collections::{BTreeMap, BTreeSet};

use alloy_consensus::Transaction as _;
use alloy_primitives::map::AddressSet;
use alloy_primitives::{Address, Log};
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::classify::{Class, parties};
use super::{DirtyStore, Settings};
use crate::recording::Transaction;

/// What `watched` mode keeps following.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchList {
    contracts: OrdMap<Address, Watched>,
    /// The accounts whose tokens are local.
    holders: OrdSet<Address>,
}

/// One contract of a [`WatchList`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watched {
    /// Only a protocol is watched. Of a slot-only contract, only local holdings are followed.
    pub class: Class,
    /// Whether it is a protocol for which the list had no room.
    pub demoted: bool,
}

impl WatchList {
    /// Every contract that has been classified or added.
    pub fn contracts(&self) -> impl Iterator<Item = (Address, &Watched)> {
        self.contracts.iter().map(|(address, watched)| (*address, watched))
    }

    /// Whether this contract is watched as a protocol.
    pub fn is_watched(&self, address: Address) -> bool {
        self.class(address) == Some(Class::Protocol)
    }

    /// Raises a contract to `class`. Returns whether a full list has newly demoted it instead.
    pub(super) fn raise(&mut self, address: Address, class: Class, settings: &Settings) -> bool {
        let old = self.contracts.get(&address);
        if old.is_some_and(|old| old.class >= class) {
            return false;
        }
        let watched = self.contracts.values().filter(|watched| watched.class == Class::Protocol);
        let demoted = class == Class::Protocol && watched.count() >= settings.max_watched;
        let newly = demoted && !old.is_some_and(|old| old.demoted);
        let class = if demoted { Class::SlotOnly } else { class };
        self.contracts.insert(address, Watched { class, demoted });
        newly
    }

    pub(super) fn remove(&mut self, address: Address) -> bool {
        self.contracts.remove(&address).is_some()
    }

    pub(super) fn add_holder(&mut self, holder: Address) {
        self.holders.insert(holder);
    }

    /// Takes in a local transaction. Returns the contracts that were demoted.
    pub(super) fn learn(
        &mut self,
        local: &Transaction,
        classes: &BTreeMap<Address, Class>,
        settings: &Settings,
    ) -> Vec<Address> {
        let [gave, got] = [0, 1].map(|side| -> BTreeSet<_> {
            local
                .outcome
                .logs
                .iter()
                .filter_map(|log| Some((log.address, parties(log)[side]?)))
                .collect()
        });
        // A router only passes tokens on, and holds none of them afterwards.
        let holders = gave.symmetric_difference(&got).map(|(_, holder)| *holder);
        self.holders.extend(holders.filter(|holder| !holder.is_zero()).chain([local.sender]));
        let demoted = classes.iter().filter(|(at, class)| self.raise(**at, **class, settings));
        demoted.map(|(address, _)| *address).collect()
    }

    pub(super) fn holds(&self, address: Address) -> bool {
        self.holders.contains(&address) || self.is_watched(address)
    }

    /// Which of a block's transactions to run. A transaction's recipient misses every routed swap,
    /// so its logs count too. It may rest on its sender's earlier ones, such as an approval.
    pub(super) fn select<'a>(
        &self,
        transactions: impl DoubleEndedIterator<Item = &'a Transaction>,
        dirty: &DirtyStore,
    ) -> Vec<bool> {
        let mut senders = AddressSet::default();
        let is_local = |address| dirty.account(address).is_some_and(|account| !account.has_code());
        let select = |tx: &Transaction| {
            let reaches = senders.contains(&tx.sender)
                || is_local(tx.sender)
                || tx.envelope.to().is_some_and(|to| is_local(to) || self.is_watched(to))
                || tx.outcome.logs.iter().any(|log| self.concerns(log));
            senders.extend(reaches.then_some(tx.sender));
            reaches
        };
        let mut selected: Vec<_> = transactions.rev().map(select).collect();
        selected.reverse();
        selected
    }

    fn concerns(&self, log: &Log) -> bool {
        match self.class(log.address) {
            Some(Class::Protocol) => true,
            Some(Class::SlotOnly) => {
                parties(log).into_iter().flatten().any(|holder| self.holds(holder))
            }
            _ => false,
        }
    }

    fn class(&self, address: Address) -> Option<Class> {
        Some(self.contracts.get(&address)?.class)
    }
}
