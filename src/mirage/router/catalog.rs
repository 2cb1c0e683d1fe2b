//! The protocols, tokens and feeds of one chain, by name.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use alloy_primitives::{Address, B256};
use serde::{Deserialize, Serialize};
use serde_with::{As, Same};

use super::{Adapter, Protocol};
use crate::error::{Error, Result};
use crate::typed::Pasted;

/// A chain whose addresses are built in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Network {
    /// Ethereum's main network.
    #[default]
    #[serde(alias = "mainnet")]
    Ethereum,
    /// Base.
    Base,
}

/// Protocols, tokens and feeds by name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Catalog {
    /// The protocols.
    pub protocols: BTreeMap<String, Protocol>,
    /// ERC-20s by their symbols.
    #[serde(with = "As::<BTreeMap<Same, Pasted>>")]
    pub tokens: BTreeMap<String, Address>,
    /// Chainlink's proxies, by names such as `ETH/USD`.
    #[serde(with = "As::<BTreeMap<Same, Pasted>>")]
    pub feeds: BTreeMap<String, Address>,
}

impl Catalog {
    /// What is built in for a chain.
    pub fn of(network: Network) -> Self {
        let addresses = match network {
            Network::Ethereum => include_str!("ethereum.toml"),
            Network::Base => include_str!("base.toml"),
        };
        let texts = [include_str!("protocols.toml"), addresses];
        let [mut catalog, addresses]: [Self; 2] =
            texts.map(|text| toml::from_str(text).expect("it is valid"));
        catalog.update(addresses);
        catalog
    }

    /// Takes what `other` says in place of its own.
    pub fn update(&mut self, other: Self) {
        for (name, protocol) in other.protocols {
            self.protocols.entry(name).or_default().update(protocol);
        }
        for (own, other) in [(&mut self.tokens, other.tokens), (&mut self.feeds, other.feeds)] {
            own.retain(|name, _| other.keys().all(|new| !new.eq_ignore_ascii_case(name)));
            own.extend(other);
        }
    }

    /// An adapter for each protocol.
    pub fn adapters(&self) -> Result<Vec<Arc<dyn Adapter>>> {
        let adapter = |(name, protocol): (&String, &Protocol)| match protocol.adapter(name, self) {
            Ok(adapter) => Ok(Arc::new(adapter) as _),
            Err(cause) => Err(Error::Config(format!("[mirage.protocols.{name}]: {cause}"))),
        };
        self.protocols.iter().map(adapter).collect()
    }

    /// A market's id, or a reserve's token as a word.
    pub fn market(&self, text: &str) -> Result<B256, String> {
        text.trim().parse().or_else(|_| self.address(text).map(|token| token.into_word()))
    }

    /// An address, or that of the token or feed with this name.
    pub fn address(&self, text: &str) -> Result<Address, String> {
        let text = text.trim();
        let mut named = self.tokens.iter().chain(&self.feeds);
        let named = named.find(|(name, _)| name.eq_ignore_ascii_case(&text.replace(' ', "")));
        let address = named.map(|(_, address)| *address).or(text.parse().ok());
        address.ok_or_else(|| format!("`{text}` is not an address, nor a known token or feed"))
    }
}

impl Network {
    /// The one with this chain id.
    pub fn of(chain_id: u64) -> Option<Self> {
        [Self::Ethereum, Self::Base].into_iter().find(|network| network.chain_id() == chain_id)
    }

    /// Its chain id.
    pub fn chain_id(self) -> u64 {
        match self {
            Self::Ethereum => 1,
            Self::Base => 8453,
        }
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let by_id = text.trim().parse().ok().and_then(Self::of);
        by_id.map_or_else(|| crate::config::keyword(text), Ok)
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
