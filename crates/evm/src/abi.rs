//! Calls, results and logs in words, as far as an ABI explains them. What does not decode exactly
//! is shown as hex, so that decoding never hides a difference.

use std::collections::BTreeMap;
use std::fmt::Display;

use alloy_dyn_abi::{DynSolType, DynSolValue, Specifier};
use alloy_json_abi::{Error, Event, Function, JsonAbi, Param};
use alloy_primitives::{B256, Bytes, Log, Selector, hex};
use itertools::Itertools;

use crate::ensure;

/// Longer data is not decoded, and is cut short when shown.
const LONGEST_SHOWN: usize = 1024;

/// The most calldata that is generated. Nodes relay no larger transaction.
pub const MAX_CALLDATA_BYTES: usize = 128 << 10;

/// Far above any real signature, and low enough that no walk of its types runs out of stack.
const MAX_SIGNATURE_BYTES: usize = 16 << 10;
const MAX_DIMENSIONS: usize = 32;

/// Functions, errors and events by their selectors.
#[derive(Clone, Debug)]
pub struct Abi {
    functions: BTreeMap<Selector, Function>,
    errors: BTreeMap<Selector, Error>,
    events: BTreeMap<B256, Event>,
}

impl Default for Abi {
    /// Knows the two errors that are built into Solidity.
    fn default() -> Self {
        let errors = ["Error(string)", "Panic(uint256)"].into_iter().flat_map(Error::parse);
        let errors = errors.map(|error| (error.selector(), error)).collect();
        Self { functions: BTreeMap::new(), errors, events: BTreeMap::new() }
    }
}

impl Abi {
    /// Learns the items of `abi`.
    pub fn extend(&mut self, abi: &JsonAbi) {
        self.functions
            .extend(abi.functions().map(|function| (function.selector(), function.clone())));
        self.errors.extend(abi.errors().map(|error| (error.selector(), error.clone())));
        self.events.extend(abi.events().map(|event| (event.selector(), event.clone())));
    }

    /// The functions that it knows.
    pub fn functions(&self) -> &BTreeMap<Selector, Function> {
        &self.functions
    }

    /// Whether the arguments of this function can be too large to generate.
    pub fn is_too_large(&self, selector: Selector) -> bool {
        let inputs = self.functions.get(&selector).map_or(&[][..], |function| &function.inputs);
        !fits_in_a_transaction(&inputs.iter().flat_map(Specifier::resolve).collect_vec())
    }

    /// A function's signature, or else its selector. `None` is a call without one.
    pub fn function_name(&self, selector: Option<Selector>) -> String {
        let Some(selector) = selector else { return "(fallback)".into() };
        self.functions.get(&selector).map_or_else(|| selector.to_string(), Function::signature)
    }

    /// The selector that a user means by a selector, a signature, a name, or `fallback`.
    pub fn selector(&self, text: &str) -> crate::error::Result<Option<Selector>> {
        let text = text.trim();
        let named = self.functions.values().filter(|function| function.name == text).collect_vec();
        let refuse = |cause: String| crate::error::Error::Config(format!("`{text}` {cause}"));
        match (text.parse(), &named[..]) {
            (Ok(selector), []) => Ok(Some(selector)),
            (_, [function]) => Ok(Some(function.selector())),
            (_, []) if text.trim_matches(['(', ')']) == "fallback" => Ok(None),
            (_, []) => match function(text) {
                Ok(function) if text.contains('(') => Ok(Some(function.selector())),
                _ => Err(refuse(
                    "is not a selector, a signature or a function of the port's ABI".into(),
                )),
            },
            _ => Err(refuse(format!(
                "is one of {}",
                named.iter().map(|function| function.signature()).join(", ")
            ))),
        }
    }

    /// Calldata, such as `transfer(0x…, 5)`.
    pub fn call(&self, input: &[u8]) -> String {
        let decoded = input.split_first_chunk().and_then(|(selector, data)| {
            let function = self.functions.get(&Selector::from(selector))?;
            Some(format!("{}({})", function.name, values(&function.inputs, data)?))
        });
        decoded.unwrap_or_else(|| bytes(input))
    }

    /// What the function that `input` calls returned.
    pub fn output(&self, input: &[u8], output: &[u8]) -> String {
        let function =
            input.first_chunk().and_then(|selector| self.functions.get(&Selector::from(selector)));
        let decoded = function.and_then(|function| values(&function.outputs, output));
        decoded.filter(|_| !output.is_empty()).unwrap_or_else(|| data(output))
    }

    /// Revert data, such as `Error("too late")`.
    pub fn revert(&self, output: &[u8]) -> String {
        let decoded = output.split_first_chunk().and_then(|(selector, data)| {
            let error = self.errors.get(&Selector::from(selector))?;
            Some(format!("{}({})", error.name, values(&error.inputs, data)?))
        });
        decoded.unwrap_or_else(|| data(output))
    }

    /// The text of an `Error(string)`.
    pub fn reason(output: &[u8]) -> Option<String> {
        let text = output.strip_prefix(&hex!("08c379a0"))?;
        Some(exactly(vec![DynSolType::String], text)?.pop()?.as_str()?.into())
    }

    /// A log as an event, such as `Transfer(0x…, 0x…, 5)`.
    pub fn event(&self, log: &Log) -> Option<String> {
        let (signature, mut topics) =
            log.topics().split_first().map(|(first, rest)| (first, rest.iter()))?;
        let event = self.events.get(signature)?;
        let plain = event.inputs.iter().filter(|input| !input.indexed).map(Specifier::resolve);
        let mut plain = exactly(plain.collect::<Result<_, _>>().ok()?, &log.data.data)?.into_iter();
        let shown = event.inputs.iter().map(|input| {
            if !input.indexed {
                return plain.next().as_ref().map(value);
            }
            let topic = topics.next()?;
            let decoded = exactly(vec![input.resolve().ok()?], &topic[..]);
            Some(decoded.map_or_else(|| topic.to_string(), |decoded| value(&decoded[0])))
        });
        let shown = shown.collect::<Option<Vec<_>>>()?.join(", ");
        topics.next().is_none().then(|| format!("{}({shown})", event.name))
    }
}

fn values(params: &[Param], data: &[u8]) -> Option<String> {
    let types = params.iter().map(Specifier::resolve).collect::<Result<_, _>>().ok()?;
    Some(exactly(types, data)?.iter().map(value).join(", "))
}

/// The values, if encoding them gives `data` again.
fn exactly(types: Vec<DynSolType>, data: &[u8]) -> Option<Vec<DynSolValue>> {
    // The decoder sets memory aside for an array before it finds that the data is too short.
    if !fits_in_a_transaction(&types) {
        return None;
    }
    let decoded = DynSolType::Tuple(types)
        .abi_decode_params(data.get(..LONGEST_SHOWN).unwrap_or(data))
        .ok()?;
    let DynSolValue::Tuple(values) = &decoded else { return None };
    (values.is_empty() && data.is_empty() || decoded.abi_encode_params() == data)
        .then(|| values.clone())
}

fn value(value: &DynSolValue) -> String {
    let list = |values: &[DynSolValue]| values.iter().map(self::value).join(", ");
    match value {
        DynSolValue::Bool(flag) => flag.to_string(),
        DynSolValue::Int(number, _) => number.to_string(),
        DynSolValue::Uint(number, _) => number.to_string(),
        DynSolValue::Address(address) => format!("{address:#x}"),
        DynSolValue::String(text) => format!("{text:?}"),
        DynSolValue::Array(items) | DynSolValue::FixedArray(items) => format!("[{}]", list(items)),
        DynSolValue::Tuple(items) => format!("({})", list(items)),
        other => bytes(&other.abi_encode_packed()),
    }
}

fn data(data: &[u8]) -> String {
    if data.is_empty() { "no data".into() } else { bytes(data) }
}

/// The calldata of the function with this signature. The arguments are read as `cast` reads them.
pub fn calldata(signature: &str, arguments: &[&dyn Display]) -> crate::error::Result<Bytes> {
    let arguments = arguments.iter().map(ToString::to_string).collect_vec();
    let refuse = |cause| crate::error::Error::Config(format!("cannot call {signature}: {cause}"));
    encode_call(signature, &arguments).map_err(refuse)
}

/// The calldata for a function with this signature, from arguments as a user writes them.
pub fn encode_call(signature: &str, arguments: &[String]) -> Result<Bytes, String> {
    let function = function(signature)?;
    Ok([&function.selector()[..], &encode(&function.inputs, arguments)?].concat().into())
}

/// Encodes arguments, as a user writes them, for bare parameters with no selector.
pub fn encode(params: &[Param], arguments: &[String]) -> Result<Bytes, String> {
    let (count, types) = (arguments.len(), params.iter().map(Param::selector_type).join(", "));
    ensure!(count == params.len(), "it has {count} `args` for the parameters ({types})");
    let values = params.iter().zip(arguments).map(|(param, text)| {
        let is_small = param.resolve().is_ok_and(|kind| fits_in_a_transaction(&[kind]));
        ensure!(is_small, "a {} is more than a transaction holds", param.selector_type());
        let coerced =
            param.resolve().and_then(|kind| match param.selector_type().contains("string") {
                true => kind.coerce_str(text),
                false => kind.coerce_str(&text.trim().to_lowercase()),
            });
        coerced.map_err(|_| format!("{text} is not a valid {}", param.selector_type()))
    });
    Ok(DynSolValue::Tuple(values.collect::<Result<_, _>>()?).abi_encode_params().into())
}

/// Reads a signature such as `transfer(address,uint256)`.
pub fn function(signature: &str) -> Result<Function, String> {
    check_signature(signature)?;
    Function::parse(signature.trim()).map_err(|_| {
        format!("`{signature}` is not a signature such as `transfer(address,uint256)`")
    })
}

/// Refuses a signature that no compiler would take.
pub fn check_signature(signature: &str) -> Result<(), String> {
    let start = || &signature[..signature.floor_char_boundary(40)];
    ensure!(
        signature.len() <= MAX_SIGNATURE_BYTES,
        "the signature {:?}… is over the limit of {} KiB",
        start(),
        MAX_SIGNATURE_BYTES >> 10
    );
    let dimensions = signature.split(',').map(|kind| kind.matches('[').count()).max();
    ensure!(
        dimensions <= Some(MAX_DIMENSIONS),
        "the signature {:?}… has an array with over {MAX_DIMENSIONS} dimensions",
        start()
    );
    Ok(())
}

/// Whether values of these types are small enough for calldata, with one item in each list.
pub fn fits_in_a_transaction(types: &[DynSolType]) -> bool {
    types.iter().map(words).fold(0, usize::saturating_add) <= MAX_CALLDATA_BYTES / 32
}

/// How many ABI words a value of this type takes, with one item in each list.
pub fn words(kind: &DynSolType) -> usize {
    match kind {
        DynSolType::Array(item) => words(item).saturating_add(2),
        DynSolType::FixedArray(item, length) => words(item).saturating_mul(*length),
        DynSolType::Tuple(types) => types.iter().map(words).fold(0, usize::saturating_add).max(1),
        _ => 1,
    }
}

/// Hex, with a hash in place of the end of very long data.
pub fn bytes(data: &[u8]) -> String {
    match data.get(..LONGEST_SHOWN).filter(|shown| shown.len() < data.len()) {
        Some(shown) => {
            let hash = alloy_primitives::keccak256(data);
            format!("{}… ({} bytes with hash {hash})", hex::encode_prefixed(shown), data.len())
        }
        None => hex::encode_prefixed(data),
    }
}
