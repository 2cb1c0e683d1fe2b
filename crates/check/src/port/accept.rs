//! Differences that the manifest declares intended. Each covers one narrow thing.

use std::fmt;

use alloy_json_abi::Event;
use alloy_primitives::{Address, B256, Log, Selector, U256, keccak256};
use serde::Deserialize;
use shadowtest_evm::abi::{check_signature, function};
use shadowtest_evm::ensure;
use shadowtest_evm::exec::Call;
use shadowtest_symbolic::{Layout, Tolerance};
use toml::Value;

use crate::calldata::Form;
use crate::entry_point::EntryPoint;
use crate::trace::{End, Frame, Reader};

/// How far into a mapping's entry a slot may lie, for entries that are structs.
const ENTRY_SLOTS: u64 = 32;

/// One intended difference, with its reason.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Table")]
pub struct Accept {
    /// Why it is intended.
    pub reason: String,
    scope: Scope,
    /// The user's word that its storage is unused on the chain, and so reads as zero.
    pub(crate) is_new: bool,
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
    Mapping(U256, Option<Layout>),
    /// That this contract's check of gas or code now makes a call fail.
    Reader(Address),
    /// Which calls a function makes, or all of them do.
    Outgoing(Option<Selector>),
    /// Whatever comes of generated calls that are malformed in this way.
    Calls(Form),
    /// Whatever comes of generated calls of a function that the deployed code refuses.
    NewFunction(Selector),
    /// That no check got a call of it to succeed.
    Untested(EntryPoint),
    /// That its proof finds a difference, but only from a state or an input that nobody has reached.
    Unproved(EntryPoint),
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
            Scope::Mapping(base, layout) => {
                mappings_of(slot, layout, preimage).any(|found| found == base)
            }
            _ => false,
        }
    }

    pub(crate) fn covers_outgoing(&self, call: &Call) -> bool {
        matches!(self.scope, Scope::Outgoing(selector) if selector.is_none() || selector == call.selector())
    }

    /// Whether it excuses a generated call as a whole, in which the deployed code `refused` calls
    /// of these functions.
    pub(crate) fn covers_call(&self, form: Form, refused: &[Selector]) -> bool {
        self.scope == Scope::Calls(form) || refused.iter().any(|selector| self.calls_new(*selector))
    }

    /// Whether it says that the deployed code lacks this function.
    pub(crate) fn calls_new(&self, selector: Selector) -> bool {
        self.scope == Scope::NewFunction(selector)
    }

    /// Whether it lets the storage of the two codes drift apart.
    pub(crate) fn covers_storage(&self) -> bool {
        matches!(self.scope, Scope::Slot(_) | Scope::Mapping(..))
    }

    pub(crate) fn covers_untested(&self, entry: EntryPoint) -> bool {
        self.scope == Scope::Untested(entry)
    }

    /// The entry point whose proof it lets stay open, if it is of that kind.
    pub(crate) fn unproved(&self) -> Option<EntryPoint> {
        if let Scope::Unproved(entry) = self.scope { Some(entry) } else { None }
    }

    /// Adds what it accepts in calls of `entry` to a proof's `tolerance`.
    pub(crate) fn extend(&self, tolerance: &mut Tolerance, entry: EntryPoint) {
        let called = |selector| entry == EntryPoint::Function(selector);
        match self.scope {
            Scope::Revert(selector) => tolerance.revert |= called(selector),
            Scope::RevertPadding(selector) => {
                tolerance.revert_padding |= selector.is_none_or(called)
            }
            Scope::Returns(selector) => tolerance.returns |= called(selector),
            Scope::Event(topic) => tolerance.events.push(topic),
            Scope::Slot(slot) => tolerance.slots.push(slot),
            Scope::Mapping(slot, layout) => tolerance.mappings.push((slot, layout)),
            _ => {}
        }
    }

    pub(crate) fn covers_reader(&self, reader: &Reader) -> bool {
        self.scope == Scope::Reader(reader.address)
    }
}

/// The slots of the mappings that `slot` lies in, innermost first.
pub(crate) fn mappings_of(
    slot: U256,
    layout: Option<Layout>,
    preimage: impl Fn(U256) -> Option<[U256; 2]>,
) -> impl Iterator<Item = U256> {
    let parent = move |slot: &U256| {
        let words = (0..ENTRY_SLOTS).find_map(|at| preimage(slot.wrapping_sub(U256::from(at))))?;
        match (layout, words) {
            (Some(Layout::Vyper), [parent, _]) => Some(parent),
            // With no layout named, a small key may be the slot of a Vyper mapping.
            (None, [key, _]) if key.bit_len() <= 16 => None,
            (_, [_, parent]) => Some(parent),
        }
    };
    std::iter::successors(Some(slot), parent).skip(1)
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
        const KEYS: &str = "`revert`, `revert_padding`, `returns`, `event`, `slot`, `mapping`, `reader`, `untested`, `unproved`, `new_function`, `outgoing` or `calls`";
        let reason = table.remove("reason");
        let reason = reason.as_ref().and_then(Value::as_str).map(str::trim).unwrap_or_default();
        ensure!(!reason.is_empty(), "an accepted difference needs a `reason`");
        let is_new = table
            .remove("new")
            .map(bool::deserialize)
            .transpose()
            .map_err(|_| "`new` takes true or false")?;
        let layout = table
            .remove("layout")
            .map(Layout::deserialize)
            .transpose()
            .map_err(|_| "`layout` takes `solidity` or `vyper`")?;
        ensure!(
            is_new.is_none() || table.contains_key("slot") || table.contains_key("mapping"),
            "`new` goes with `slot` or `mapping`"
        );
        ensure!(layout.is_none() || table.contains_key("mapping"), "`layout` goes with `mapping`");
        let mut entries = table.iter();
        let (Some((key, value)), None) = (entries.next(), entries.next()) else {
            return Err(format!("an accepted difference has exactly one of {KEYS}"));
        };
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
        check_signature(&text)?;
        let refuse = |kind| format!("`{key}` takes {kind}, not {value}");
        let selector = || match text.parse() {
            Ok(selector) => Ok(selector),
            Err(_) => function(&text).map(|function| function.selector()),
        };
        let entry = || match text.trim_matches(['(', ')']) {
            "fallback" => Ok(EntryPoint::Fallback),
            "receive" => Ok(EntryPoint::Receive),
            _ => selector().map(EntryPoint::Function),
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
            "outgoing" if text == "*" => Scope::Outgoing(None),
            "outgoing" => Scope::Outgoing(Some(selector()?)),
            "calls" => Scope::Calls(
                (Form::ALL[1..].iter().copied().find(|form| form.to_string() == text)).ok_or_else(
                    || refuse("`short-calldata`, `dirty-addresses` or `dirty-values`"),
                )?,
            ),
            "new_function" => Scope::NewFunction(selector()?),
            "untested" => Scope::Untested(entry()?),
            "unproved" => Scope::Unproved(entry()?.as_proved()),
            "slot" => Scope::Slot(number()?),
            "mapping" => Scope::Mapping(number()?, layout),
            "reader" => Scope::Reader(text.parse().map_err(|_| refuse("an address"))?),
            _ => return Err(format!("unknown field `{key}`, expected {KEYS}")),
        };
        Ok(Self {
            reason: reason.into(),
            scope,
            is_new: is_new == Some(true),
            written: format!("{key} = {value}"),
        })
    }
}

impl fmt::Display for Accept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
