//! The protocols, tokens and feeds of one chain, by name.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use alloy_primitives::{Address, B256};
use serde::{Deserialize, Serialize};
use serde_with::{As, Same};
use shadowtest_evm::{ChainSpec, Error, Result};
use shadowtest_recording::{Pasted, keyword};

use super::adapter::Adapter;
use super::protocol::Protocol;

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

    /// Merges `other` into this catalog. Where both have an entry, `other` wins.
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

    /// Parses a market's id. A reserve is named by its token, whose address becomes the id.
    pub fn market(&self, text: &str) -> Result<B256, String> {
        text.trim().parse().or_else(|_| self.address(text).map(|token| token.into_word()))
    }

    /// Parses an address, or looks up the token or feed with this name.
    pub fn address(&self, text: &str) -> Result<Address, String> {
        let text = text.trim();
        let mut named = self.tokens.iter().chain(&self.feeds);
        let named = named.find(|(name, _)| name.eq_ignore_ascii_case(&text.replace(' ', "")));
        let address = named.map(|(_, address)| *address).or(text.parse().ok());
        address.ok_or_else(|| format!("`{text}` is not an address, nor a known token or feed"))
    }
}

impl Network {
    /// The network with this chain id.
    pub fn of(chain_id: u64) -> Option<Self> {
        [Self::Ethereum, Self::Base].into_iter().find(|network| network.spec().id == chain_id)
    }

    /// Its description.
    pub fn spec(self) -> ChainSpec {
        match self {
            Self::Ethereum => ChainSpec::ETHEREUM,
            Self::Base => ChainSpec::BASE,
        }
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let by_id = text.trim().parse().ok().and_then(Self::of);
        by_id.map_or_else(|| keyword(text), Ok)
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use alloy_primitives::{Address, U256};
    use shadowtest_evm::abi::encode_call;

    use super::Catalog;

    #[test]
    fn addresses_and_amounts_are_read_as_they_are_pasted() {
        let address = Address::repeat_byte(0xab);
        let call = |text: &str| encode_call("f(address)", &[text.into()]).unwrap();
        for text in
            [format!(" {address} "), format!("{address:#X}").to_uppercase(), format!("{address:x}")]
        {
            let toml = format!(
                "tokens.A = '{text}'\nprotocols.erc20.thresholds = {{ A = 1_000, B = '0x10' }}"
            );
            let catalog: Catalog = toml::from_str(&toml).unwrap();
            assert_eq!(catalog.tokens["A"], address);
            assert!(catalog.protocols["erc20"].thresholds.values().eq(&[1000, 16].map(U256::from)));
            assert_eq!(call(&text), call(&address.to_string()));
        }
    }
}
