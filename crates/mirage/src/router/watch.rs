//! The contracts that local transactions have changed, and those that were asked for.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256, Log};
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use shadowtest_evm::World;
use shadowtest_recording::Transaction;

use super::Router;
use crate::classify::{Class, DiffClassifier, parties};

/// What `watched` mode keeps following.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WatchList {
    /// Each contract, with what is known of it.
    pub contracts: OrdMap<Address, Watched>,
    /// The accounts whose ether or tokens are local.
    pub holders: OrdSet<Address>,
}

/// One contract of a [`WatchList`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watched {
    /// Only a protocol is watched. Of a slot-only contract, only local holdings are followed.
    pub class: Class,
    /// Whether the contract is a protocol that is treated as slot-only, because the list was full.
    pub demoted: bool,
    /// Why the whole contract is watched, if it is.
    pub whole: Option<Interest>,
    /// Its single markets that are watched, and why.
    pub markets: OrdMap<B256, Interest>,
}

/// Why something is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Interest {
    /// It was asked for, and is as upstream has it.
    Watched,
    /// It has local changes.
    Changed,
}

/// The settings that bear on what is watched.
#[derive(Clone, Copy, Debug)]
pub struct WatchPolicy<'a> {
    pub(crate) router: &'a Router,
    pub(crate) max_watched: usize,
}

impl WatchList {
    /// Every contract that has been classified or added.
    pub fn contracts(&self) -> impl Iterator<Item = (Address, &Watched)> {
        self.contracts.iter().map(|(address, watched)| (*address, watched))
    }

    /// Whether this contract, or some market of it, is watched.
    pub fn is_watched(&self, address: Address) -> bool {
        self.contracts.get(&address).is_some_and(|it| it.class == Class::Protocol)
    }

    /// Whether this contract, or some market of it, is watched for its local changes.
    pub fn is_changed(&self, address: Address) -> bool {
        let changed =
            |it: &Watched| it.markets.values().chain(&it.whole).any(|it| *it == Interest::Changed);
        self.contracts.get(&address).is_some_and(changed)
    }

    /// Raises a contract to `class`, for some markets or else as a whole. Returns whether a full
    /// list has newly demoted it instead.
    pub(crate) fn raise(
        &mut self,
        (address, markets): (Address, &[B256]),
        class: Class,
        interest: Interest,
        policy: WatchPolicy<'_>,
    ) -> bool {
        let is_full = || {
            let watched = self.contracts.values().filter(|it| it.class == Class::Protocol);
            watched.count() >= policy.max_watched
        };
        let demoted = class == Class::Protocol && !self.is_watched(address) && is_full();
        let new = || Watched {
            class: Class::ReadOnly,
            demoted: false,
            whole: None,
            markets: OrdMap::new(),
        };
        let contract = self.contracts.entry(address).or_insert_with(new);
        if demoted {
            contract.class = Class::SlotOnly;
            return !std::mem::replace(&mut contract.demoted, true);
        }
        contract.class = contract.class.max(class);
        if class == Class::Protocol {
            contract.demoted = false;
            contract.whole = contract.whole.max(markets.is_empty().then_some(interest));
            for market in markets {
                let known = contract.markets.entry(*market).or_insert(interest);
                *known = interest.max(*known);
            }
        }
        false
    }

    pub(crate) fn remove(&mut self, address: Address) -> bool {
        self.contracts.remove(&address).is_some()
    }

    pub(crate) fn add_holder(&mut self, holder: Address) {
        self.holders.insert(holder);
    }

    /// Updates the list from a local transaction and its pre-state. Returns the demoted contracts.
    pub fn learn(
        &mut self,
        local: &Transaction,
        pre: &World,
        policy: WatchPolicy<'_>,
    ) -> Vec<Address> {
        let logs = &local.outcome.logs;
        let [gave, got] = [0, 1].map(|side| -> BTreeSet<_> {
            logs.iter().filter_map(|log| Some((log.address, parties(log)[side]?))).collect()
        });
        // A router only passes tokens on, and holds none of them afterwards.
        let holders = gave.symmetric_difference(&got).map(|(_, holder)| *holder);
        self.holders.extend(holders.filter(|holder| !holder.is_zero()).chain([local.sender]));

        let is_demoted = |&(address, class): &(Address, Class)| {
            let own = logs.iter().filter(|log| log.address == address);
            let markets = own.flat_map(|log| policy.router.markets(log));
            self.raise((address, &markets.collect::<Vec<_>>()), class, Interest::Changed, policy)
        };
        let classes = DiffClassifier::classify(pre, &local.outcome).into_iter();
        classes.filter(is_demoted).map(|(address, _)| address).collect()
    }

    /// Marks as changed the markets of watched contracts that these logs are about. The logs show
    /// local changes, so those markets would go stale unless they were followed from now on.
    pub fn spread<'a>(&mut self, logs: impl Iterator<Item = &'a Log>, policy: WatchPolicy<'_>) {
        for log in logs {
            let markets = policy.router.markets(log);
            if self.is_watched(log.address) && !markets.is_empty() {
                self.raise((log.address, &markets), Class::Protocol, Interest::Changed, policy);
            }
        }
    }

    /// Whether what this account holds is local. A singleton's tokens are those of all its markets,
    /// so following them would run all its transactions.
    pub(crate) fn holds(&self, address: Address) -> bool {
        match self.contracts.get(&address).filter(|it| it.class == Class::Protocol) {
            Some(protocol) => protocol.whole == Some(Interest::Changed),
            None => self.holders.contains(&address),
        }
    }

    pub(crate) fn interest_in_all_of(&self, address: Address) -> Option<Interest> {
        self.contracts.get(&address)?.whole
    }

    /// Why a log about these `markets` concerns the watch list, if it does.
    pub fn interest_in(&self, log: &Log, markets: &[B256]) -> Option<Interest> {
        let contract = self.contracts.get(&log.address).filter(|it| it.class > Class::ReadOnly)?;
        let held = parties(log).into_iter().flatten().any(|party| self.holds(party));
        let markets = markets.iter().filter_map(|market| contract.markets.get(market).copied());
        markets.chain(contract.whole).chain(held.then_some(Interest::Changed)).max()
    }
}
