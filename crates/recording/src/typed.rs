//! Addresses, hashes and amounts as people paste them.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::{DeserializeOwned, Error, IntoDeserializer, value};
use serde::{Deserialize, Deserializer};
use serde_with::DeserializeAs;
use toml::Value;

/// Reads hex or a number, whatever its letter case and the white space around it.
pub fn pasted<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    let text = text.trim();
    text.to_lowercase().parse().map_err(|cause| format!("`{text}` is not valid here: {cause}"))
}

/// A word on the command line, read as the manifest would read it.
pub fn keyword<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let word = T::deserialize(text.trim().to_lowercase().into_deserializer());
    word.map_err(|error: value::Error| error.to_string())
}

/// A manifest's text or integer, read by [`pasted`].
#[derive(Debug)]
pub struct Pasted;

impl<'de, T: FromStr<Err: Display>> DeserializeAs<'de, T> for Pasted {
    fn deserialize_as<D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        let value = Value::deserialize(from)?;
        value.as_str().map_or_else(|| pasted(&value.to_string()), pasted).map_err(Error::custom)
    }
}
