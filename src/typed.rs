//! Addresses, hashes and amounts as people paste them.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_with::DeserializeAs;
use toml::Value;

/// Reads hex or a number, whatever its letter case and the white space around it.
pub fn pasted<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    let text = text.trim();
    text.to_lowercase().parse().map_err(|cause| format!("`{text}` is not valid here: {cause}"))
}

/// A manifest's text or integer, read by [`pasted`].
pub(crate) struct Pasted;

impl<'de, T: FromStr<Err: Display>> DeserializeAs<'de, T> for Pasted {
    fn deserialize_as<D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        let value = Value::deserialize(from)?;
        value.as_str().map_or_else(|| pasted(&value.to_string()), pasted).map_err(Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use alloy_primitives::{Address, U256};

    use crate::abi::encode_call;
    use crate::mirage::Catalog;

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
