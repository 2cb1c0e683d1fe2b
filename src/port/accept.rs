//! Differences that the manifest declares intended. Each covers one narrow thing.

use std::fmt;

use alloy_json_abi::Event;
use alloy_primitives::{Address, B256, Log, Selector, U256, keccak256};
use serde::Deserialize;
use toml::Value;

use super::call::function;
use crate::error::ensure;
use crate::shadow::{End, Frame, Reader};

/// How far into a mapping's entry a slot may lie, for entries that are structs.
const ENTRY_SLOTS: u64 = 32;

/// One intended difference, with its reason.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Table")]
pub struct Accept {
    /// Why it is intended.
    pub reason: String,
    scope: Scope,
    written: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scope {
    /// How a function fails, where both codes fail.
    Revert(Selector),
    /// The bytes after the text of an `Error(string)`, in one function or in all.
    RevertPadding(Option<Selector>),
    /// What a function returns, where both codes succeed.
    Returns(Selector),
    Event(B256),
    Slot(U256),
    /// Every entry of the mapping at this slot.
    Mapping(U256),
    /// That this contract's check of gas or code now reverts the transaction.
    Reader(Address),
}

impl Accept {
    pub(crate) fn covers_end(&self, deployed: &Frame, port: &Frame) -> bool {
        let called = |selector| port.call.selector() == Some(selector);
        match self.scope {
            Scope::Revert(selector) => {
                called(selector)
                    && deployed.end != End::Ok
                    && matches!(port.end, End::Revert | End::Halt)
            }
            Scope::Returns(selector) => {
                called(selector) && [deployed.end, port.end] == [End::Ok; 2]
            }
            Scope::RevertPadding(selector) => {
                selector.is_none_or(called)
                    && [deployed.end, port.end] == [End::Revert; 2]
                    && deployed.output.len() == port.output.len()
                    && unpadded(&deployed.output).is_some_and(|text| port.output.starts_with(text))
            }
            _ => false,
        }
    }

    pub(crate) fn covers_log(&self, log: &Log) -> bool {
        log.topics().first().is_some_and(|topic| self.scope == Scope::Event(*topic))
    }

    /// `preimage` gives the key and the base slot that were hashed to find an entry.
    pub(crate) fn covers_slot(
        &self,
        slot: U256,
        preimage: impl Fn(U256) -> Option<[U256; 2]>,
    ) -> bool {
        match self.scope {
            Scope::Slot(accepted) => slot == accepted,
            Scope::Mapping(base) => {
                let entry = |slot: U256| {
                    (0..ENTRY_SLOTS).find_map(|at| preimage(slot.wrapping_sub(U256::from(at))))
                };
                // Only Solidity's order: under Vyper's too, a key could pass for the base.
                let mut bases = std::iter::successors(entry(slot), |[_, base]| entry(*base));
                bases.any(|[_, found]| found == base)
            }
            _ => false,
        }
    }

    pub(crate) fn covers_reader(&self, reader: &Reader) -> bool {
        self.scope == Scope::Reader(reader.address)
    }
}

/// An `Error(string)` up to the end of its text.
fn unpadded(output: &[u8]) -> Option<&[u8]> {
    let words = output.strip_prefix(&keccak256("Error(string)")[..4])?;
    let length = usize::try_from(U256::from_be_slice(words.get(32..64)?)).ok()?;
    output.get(..length.checked_add(68)?).filter(|text| output.len() - text.len() < 32)
}

impl TryFrom<toml::Table> for Accept {
    type Error = String;

    fn try_from(mut table: toml::Table) -> Result<Self, String> {
        const KEYS: &str =
            "`revert`, `revert_padding`, `returns`, `event`, `slot`, `mapping` or `reader`";
        let reason = table.remove("reason");
        let reason = reason.as_ref().and_then(Value::as_str).map(str::trim).unwrap_or_default();
        ensure!(!reason.is_empty(), "an accepted difference needs a `reason`");
        let mut entries = table.iter();
        let (Some((key, value)), None) = (entries.next(), entries.next()) else {
            return Err(format!("an accepted difference has exactly one of {KEYS}"));
        };
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
        let refuse = |kind| format!("`{key}` takes {kind}, not {value}");
        let selector = || match text.parse() {
            Ok(selector) => Ok(selector),
            Err(_) => function(&text).map(|function| function.selector()),
        };
        let number = || text.parse().map_err(|_| refuse("a number"));
        let scope = match key.as_str() {
            "revert" => Scope::Revert(selector()?),
            "revert_padding" if text == "*" => Scope::RevertPadding(None),
            "revert_padding" => Scope::RevertPadding(Some(selector()?)),
            "returns" => Scope::Returns(selector()?),
            "event" => Scope::Event(
                text.parse()
                    .or_else(|_| Event::parse(&text).map(|event| event.selector()))
                    .map_err(|_| refuse("a signature or a topic"))?,
            ),
            "slot" => Scope::Slot(number()?),
            "mapping" => Scope::Mapping(number()?),
            "reader" => Scope::Reader(text.parse().map_err(|_| refuse("an address"))?),
            _ => return Err(format!("unknown field `{key}`, expected {KEYS}")),
        };
        Ok(Self { reason: reason.into(), scope, written: format!("{key} = {value}") })
    }
}

impl fmt::Display for Accept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
