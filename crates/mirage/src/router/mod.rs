//! What each real transaction is, and what `watched` mode does about it.

mod watch;

pub use self::watch::{Interest, WatchList, WatchPolicy, Watched};
mod adapter;
mod catalog;
mod protocol;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use alloy_consensus::Transaction as _;
use alloy_primitives::map::AddressSet;
use alloy_primitives::{Address, B256, Log, Selector};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_with::As;
use shadowtest_recording::{Pasted, Transaction};

pub use self::adapter::{Activity, Adapter};
pub use self::catalog::{Catalog, Network};
pub use self::protocol::Protocol;
use crate::dirty::DirtyStore;

/// What a transaction does. If several kinds apply, the first one here counts. When a block has
/// more than `max_transactions`, earlier kinds are also preferred.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Creates a contract.
    Deployment,
    /// Supplies, borrows, repays or liquidates.
    Lending,
    /// Adds to a pool, takes from it or collects its fees.
    Liquidity,
    /// Deposits in an ERC-4626 vault or withdraws from it.
    Vault,
    /// Trades with a pool.
    Swap,
    /// Reports a price.
    Oracle,
    /// Moves or approves an ERC-20.
    Transfer,
    /// Anything else.
    #[default]
    Other,
}

/// How a real transaction reaches a fork that has no traces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// It is run on local state.
    Replay,
    /// What it wrote upstream is written over local state.
    Inject,
    /// It is not run, and its protocol's state is copied from upstream after the block.
    Simulate,
    /// It is left alone.
    #[default]
    Skip,
}

/// Why a transaction that was selected is skipped all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Dropped {
    /// It used less than `least_gas`.
    LeastGas,
    /// It used more than `gas_cap`.
    GasCap,
    /// It only sends ether.
    PlainTransfer,
    /// It moves fewer tokens than their threshold.
    Threshold,
    /// Its block has more than `max_transactions`.
    MaxTransactions,
    /// An earlier one of its block has failed.
    AfterFailure,
}

/// The router's decision about one transaction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Route {
    /// What it does.
    pub kind: Kind,
    /// The adapter that knows it.
    pub protocol: Option<String>,
    /// What is done about it.
    pub strategy: Strategy,
    /// Why the transaction is skipped although it was selected.
    pub dropped: Option<Dropped>,
}

/// What is selected beside the watch list, and what is dropped from the selection.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RouterOptions {
    /// Select every transaction that these accounts send.
    #[serde(with = "As::<Vec<Pasted>>")]
    pub senders: Vec<Address>,
    /// Select all calls of these functions.
    #[serde(with = "As::<Vec<Pasted>>")]
    pub selectors: Vec<Selector>,
    /// Strategies in place of the adapters'.
    pub strategies: BTreeMap<Kind, Strategy>,
    /// The most transactions to keep of a block. They stay in their order.
    pub max_transactions: Option<usize>,
    /// The kinds to keep first.
    pub priorities: Vec<Kind>,
    /// Drop transactions that used less gas than this.
    pub least_gas: u64,
    /// Drop transactions that used more gas than this.
    pub gas_cap: Option<u64>,
    /// Drop transactions that only send ether.
    pub skip_plain_transfers: bool,
    /// Give a sender the ether that it lacks locally.
    pub fund_senders: bool,
    /// Drop the rest of a block once a transaction has diverged.
    pub stop_at_failure: bool,
}

/// Classifies and selects real transactions.
#[derive(Clone, Debug)]
pub struct Router {
    /// What is selected and dropped.
    pub options: RouterOptions,
    /// The known protocols. If several recognise a log or a call, the earliest wins.
    pub adapters: Vec<Arc<dyn Adapter>>,
}

impl Router {
    /// A route for each transaction of a block.
    pub(crate) fn route(
        &self,
        block: &[&Transaction],
        watch: &WatchList,
        dirty: &DirtyStore,
    ) -> Vec<Route> {
        // Go backwards: a replay may need its sender's earlier transactions, such as an approval.
        let mut senders = AddressSet::default();
        let route = |tx: &&Transaction| {
            let (route, interest) = self.route_one(tx, watch, dirty, senders.contains(&tx.sender));
            senders.extend((route.strategy == Strategy::Replay).then_some(tx.sender));
            (route, interest)
        };
        let mut routes = block.iter().rev().map(route).collect_vec();
        routes.reverse();

        let Self { options: RouterOptions { max_transactions, priorities, .. }, .. } = self;
        let kept = routes.iter_mut().filter(|(route, _)| route.strategy <= Strategy::Inject);
        let ranked = kept.sorted_by_key(|(Route { kind, .. }, interest)| {
            let listed = priorities.iter().position(|first| first == kind);
            (listed.unwrap_or(usize::MAX), Reverse(*interest), *kind)
        });
        let surplus = ranked.skip(max_transactions.unwrap_or(usize::MAX));
        surplus.for_each(|(route, _)| route.drop_for(Dropped::MaxTransactions));
        routes.into_iter().map(|(route, _)| route).collect()
    }

    /// What a log says that its contract did, and which adapter knows that.
    pub fn read(&self, log: &Log) -> Option<(&dyn Adapter, Activity)> {
        self.adapters.iter().find_map(|adapter| Some((&**adapter, adapter.read_log(log)?)))
    }

    /// The markets that a log is about, if its contract keeps several apart.
    pub fn markets(&self, log: &Log) -> Vec<B256> {
        self.read(log).map(|(_, activity)| activity.markets).unwrap_or_default()
    }

    fn route_one(
        &self,
        tx: &Transaction,
        watch: &WatchList,
        dirty: &DirtyStore,
        is_needed: bool,
    ) -> (Route, Option<Interest>) {
        let (options, to, input) = (&self.options, tx.envelope.to(), tx.envelope.input());
        let logs = tx.outcome.logs.iter().map(|log| (log, self.read(log))).collect_vec();
        let (kind, adapter) =
            self.classify(to, input, logs.iter().filter_map(|log| log.1.as_ref()));

        // The recipient alone would miss swaps that go through a router, so logs count too.
        let is_local = |address| {
            dirty.account(address).is_some_and(|it| !it.has_code()) || watch.holds(address)
        };
        let is_named = options.senders.contains(&tx.sender)
            || options.selectors.iter().any(|selector| input.starts_with(&selector[..]));
        let by_logs = logs.iter().filter_map(|(log, read)| {
            let interest =
                watch.interest_in(log, read.as_ref().map_or(&[], |read| &read.1.markets))?;
            let strategy = read.as_ref().map(|read| read.0.strategy());
            Some((interest, strategy, read.as_ref().is_some_and(|read| read.1.negligible)))
        });
        let direct = (is_needed || is_local(tx.sender) || to.is_some_and(is_local))
            .then_some(Interest::Changed);
        let direct = direct.max(to.and_then(|to| watch.interest_in_all_of(to)));
        let reasons = by_logs.collect_vec();
        let interest = reasons.iter().map(|reason| reason.0).max().max(direct);

        let adapters = reasons.iter().map(|reason| reason.1.unwrap_or(Strategy::Replay)).min();
        let strategy = match interest {
            None if !is_named && kind == Kind::Oracle => Strategy::Simulate,
            None if !is_named => Strategy::Skip,
            _ if options.strategies.contains_key(&kind) => options.strategies[&kind],
            Some(Interest::Watched) if !is_named => adapters.unwrap_or(Strategy::Replay),
            _ => Strategy::Replay,
        };
        let gas = tx.outcome.gas_used;
        let negligible = !is_named && interest == Some(Interest::Watched) && !reasons.is_empty();
        let drops = [
            (
                Dropped::PlainTransfer,
                options.skip_plain_transfers && input.is_empty() && logs.is_empty(),
            ),
            (Dropped::LeastGas, gas < options.least_gas),
            (Dropped::GasCap, options.gas_cap.is_some_and(|cap| gas > cap)),
            (Dropped::Threshold, negligible && reasons.iter().all(|reason| reason.2)),
        ];
        let mut route =
            Route { kind, protocol: adapter.map(|it| it.name().into()), strategy, dropped: None };
        drops.into_iter().filter(|drop| drop.1).for_each(|(reason, _)| route.drop_for(reason));
        (route, interest)
    }

    /// Classifies a transaction by its logs, or by its function if the logs show at most transfers.
    fn classify<'a>(
        &'a self,
        to: Option<Address>,
        input: &[u8],
        read: impl Iterator<Item = &'a (&'a dyn Adapter, Activity)>,
    ) -> (Kind, Option<&'a dyn Adapter>) {
        let Some(to) = to else { return (Kind::Deployment, None) };
        let logged =
            read.map(|(adapter, activity)| (activity.kind, *adapter)).min_by_key(|it| it.0);
        let called = self.adapters.iter().find_map(|it| Some((it.read_call(to, input)?, &**it)));
        let known = logged.filter(|logged| logged.0 < Kind::Transfer).or(called).or(logged);
        known.map_or((Kind::Other, None), |(kind, adapter)| (kind, Some(adapter)))
    }
}

impl Route {
    pub(crate) fn drop_for(&mut self, reason: Dropped) {
        if self.strategy <= Strategy::Inject {
            (self.strategy, self.dropped) = (Strategy::Skip, Some(reason));
        }
    }
}

impl Default for Router {
    /// With the built-in protocols, at their addresses on Ethereum.
    fn default() -> Self {
        static BUILT_IN: std::sync::LazyLock<Router> = std::sync::LazyLock::new(|| {
            let adapters = Catalog::of(Network::Ethereum).adapters().expect("the catalog is valid");
            Router { options: RouterOptions::default(), adapters }
        });
        BUILT_IN.clone()
    }
}
