//! An adapter that is only data.

use std::collections::BTreeMap;

use alloy_json_abi::Function;
use alloy_primitives::map::{AddressMap, B256Map, HashMap};
use alloy_primitives::{Address, B256, Bytes, Log, Selector, U256};
use serde::Deserialize;
use serde_with::{As, Same};
use shadowtest_evm::Result;
use shadowtest_evm::abi::function;
use shadowtest_recording::Pasted;

use super::adapter::{Activity, Adapter};
use super::catalog::Catalog;
use super::{Kind, Strategy};

/// A protocol as the catalog and the manifest describe it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Protocol {
    /// Its contracts. The one that keeps its markets comes first.
    #[serde(with = "As::<Option<Vec<Pasted>>>")]
    pub addresses: Option<Vec<Address>>,
    /// Where its pools are looked up.
    #[serde(with = "As::<Option<Pasted>>")]
    pub factory: Option<Address>,
    /// Whether its events count at any address, as those of pools and tokens do.
    pub anywhere: bool,
    /// How its transactions reach a watched contract.
    pub strategy: Option<Strategy>,
    /// The calls that read the state to copy.
    pub probes: Vec<Probe>,
    /// Its events.
    pub events: Vec<Events>,
    /// The signatures of its functions.
    pub calls: BTreeMap<Kind, Vec<String>>,
    /// Contracts to watch, by address or by the name of a token or feed.
    pub watch: Vec<String>,
    /// Markets to watch, by id or by a reserve's token.
    pub markets: Vec<String>,
    /// Tokens to watch, each with the least amount that is worth replaying.
    #[serde(with = "As::<BTreeMap<Same, Pasted>>")]
    pub thresholds: BTreeMap<String, U256>,
}

/// A group of events that the router treats alike.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Events {
    kind: Kind,
    /// The positions of the topics that name a market.
    markets: Vec<usize>,
    /// The number of topics to require, where another standard has an event of this signature.
    topics: Option<usize>,
    signatures: Vec<String>,
}

/// A call that reads state to copy.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    /// A function that takes the market, or nothing.
    call: String,
    /// If another contract is to be called, the word of the first probe's output that names it.
    at: Option<u8>,
}

#[derive(Debug)]
struct Described {
    name: String,
    addresses: Vec<Address>,
    anywhere: bool,
    strategy: Strategy,
    probes: Vec<(Function, Option<u8>)>,
    events: B256Map<Events>,
    calls: HashMap<Selector, Kind>,
    watched: Vec<(Address, Option<B256>)>,
    thresholds: AddressMap<U256>,
}

impl Protocol {
    /// Merges `other` into this protocol. Its addresses and single values win. Other lists grow.
    pub fn update(&mut self, other: Self) {
        self.addresses = other.addresses.or(self.addresses.take());
        self.factory = other.factory.or(self.factory);
        self.anywhere |= other.anywhere;
        self.strategy = other.strategy.or(self.strategy);
        self.probes.extend(other.probes);
        self.events.extend(other.events);
        other
            .calls
            .into_iter()
            .for_each(|(kind, more)| self.calls.entry(kind).or_default().extend(more));
        self.watch.extend(other.watch);
        self.markets.extend(other.markets);
        self.thresholds.extend(other.thresholds);
    }

    pub(super) fn adapter(
        &self,
        name: &str,
        catalog: &Catalog,
    ) -> Result<impl Adapter + use<>, String> {
        if self.events.is_empty() && self.calls.is_empty() {
            return Err("it is not a built-in protocol, and has no `events` or `calls`".into());
        }
        let mut addresses = self.addresses.clone().unwrap_or_default();
        let thresholds =
            self.thresholds.iter().map(|(token, least)| Ok((catalog.address(token)?, *least)));
        let thresholds: AddressMap<_> = thresholds.collect::<Result<_, String>>()?;
        let mut watched: Vec<_> = thresholds.keys().map(|token| (*token, None)).collect();
        for market in &self.markets {
            let id = catalog.market(market)?;
            let singleton = addresses.first().ok_or("it has `markets`, but no `addresses`")?;
            watched.push((*singleton, Some(id)));
        }
        for contract in &self.watch {
            addresses.push(catalog.address(contract)?);
            watched.push((catalog.address(contract)?, None));
        }

        let (mut events, mut calls) = (B256Map::default(), HashMap::default());
        for group in &self.events {
            for signature in &group.signatures {
                let event = alloy_json_abi::Event::parse(signature);
                let event =
                    event.map_err(|_| format!("`{signature}` is not an event's signature"))?;
                events.insert(event.selector(), Events { signatures: Vec::new(), ..group.clone() });
            }
        }
        for (kind, signatures) in &self.calls {
            for signature in signatures {
                calls.insert(function(signature)?.selector(), *kind);
            }
        }
        let probes = self.probes.iter().map(|probe| Ok((function(&probe.call)?, probe.at)));
        Ok(Described {
            name: name.into(),
            addresses,
            anywhere: self.anywhere,
            strategy: self.strategy.unwrap_or(Strategy::Replay),
            probes: probes.collect::<Result<_, String>>()?,
            events,
            calls,
            watched,
            thresholds,
        })
    }
}

impl Described {
    fn is_at(&self, address: Address) -> bool {
        self.anywhere || self.addresses.contains(&address)
    }
}

impl Adapter for Described {
    fn name(&self) -> &str {
        &self.name
    }

    fn read_log(&self, log: &Log) -> Option<Activity> {
        let (topics, data) = (log.topics(), &log.data.data);
        let event = self.events.get(topics.first()?)?;
        let fits = event.topics.is_none_or(|count| count == topics.len());
        let below = |least| U256::try_from_be_slice(data).is_some_and(|amount| amount < least);
        (fits && self.is_at(log.address)).then(|| Activity {
            kind: event.kind,
            markets: event.markets.iter().filter_map(|at| topics.get(*at).copied()).collect(),
            negligible: self.thresholds.get(&log.address).copied().is_some_and(below),
        })
    }

    fn read_call(&self, to: Address, input: &[u8]) -> Option<Kind> {
        let kind = self.calls.get(&Selector::from(input.first_chunk()?))?;
        self.is_at(to).then_some(*kind)
    }

    fn strategy(&self) -> Strategy {
        self.strategy
    }

    fn watched(&self) -> Vec<(Address, Option<B256>)> {
        self.watched.clone()
    }

    fn probe(
        &self,
        contract: Address,
        market: Option<B256>,
        call: &mut dyn FnMut(Address, Bytes) -> Result<Option<Bytes>>,
    ) -> Result<()> {
        let input = |function: &Function| {
            let argument = market.iter().filter(|_| !function.inputs.is_empty()).flatten();
            function.selector().iter().chain(argument).collect()
        };
        let fits =
            |first: &Function| self.is_at(contract) && first.inputs.len() == market.iter().len();
        let Some(((first, _), rest)) = self.probes.split_first().filter(|it| fits(&it.0.0)) else {
            return Ok(());
        };
        let Some(answer) = call(contract, input(first))? else { return Ok(()) };
        let address = |word: u8| {
            Some(Address::from_word(answer.as_chunks().0.get(usize::from(word))?.into()))
        };
        for (function, at) in rest {
            at.map_or(Some(contract), address).map(|to| call(to, input(function))).transpose()?;
        }
        Ok(())
    }
}
