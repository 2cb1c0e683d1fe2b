//! Parsing JSON with errors that name the field.

use std::fmt::{self, Display};

use alloy_primitives::U256;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use shadowtest_evm::ensure;

/// Real recordings nest about seven deep.
const MAX_DEPTH: usize = 64;

/// Reads JSON. An error names the field that is wrong.
pub fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    ensure!(!text.trim_start().is_empty(), "empty, where JSON was expected");
    check_depth(text.as_bytes())?;
    serde_json::from_str(text).map_err(|error| {
        let cut = if error.is_eof() { "; the file is cut short" } else { "" };
        let located = locating::<T>(&mut serde_json::Deserializer::from_str(text));
        format!("{}{cut}", located.err().unwrap_or_else(|| error.to_string()))
    })
}

pub(super) fn typed<'a, T: Deserialize<'a>>(
    from: impl Deserializer<'a> + Copy,
) -> Result<T, String> {
    T::deserialize(from).or_else(|_| locating(from))
}

/// Keeping track of the path is slow, so it is done only to explain a failure.
fn locating<'a, T: Deserialize<'a>>(from: impl Deserializer<'a>) -> Result<T, String> {
    serde_path_to_error::deserialize(from).map_err(|error| {
        let cause = brief(error.inner());
        match error.path().to_string().as_str() {
            "." | "?" => {
                match cause.strip_prefix("missing field `").and_then(|rest| rest.split_once('`')) {
                    Some((field, _)) => format!("{field}: missing field `{field}`"),
                    None => cause,
                }
            }
            path => format!("{}: {cause}", brief(path)),
        }
    })
}

/// A message that quotes a value, short enough to read even if the value is not.
pub fn brief(message: impl Display) -> String {
    let message = message.to_string();
    if message.len() <= 400 {
        return message;
    }
    let (head, tail) =
        (message.floor_char_boundary(200), message.floor_char_boundary(message.len() - 150));
    format!("{}…{}", &message[..head], &message[tail..])
}

/// Limits nesting, since serde_json has no depth limit for the fields that it skips.
fn check_depth(mut text: &[u8]) -> Result<(), String> {
    let mut depth = 0_usize;
    while let [byte, rest @ ..] = text {
        text = rest;
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => {
                while let Some(at) = memchr::memchr2(b'"', b'\\', text) {
                    let escape = text[at] == b'\\';
                    text = text.get(at + 1 + usize::from(escape)..).unwrap_or_default();
                    if !escape {
                        break;
                    }
                }
            }
            _ => {}
        }
        ensure!(depth <= MAX_DEPTH, "nested deeper than the limit of {MAX_DEPTH} levels");
    }
    Ok(())
}

/// A whole JSON-RPC response.
#[derive(Deserialize)]
#[serde(expecting = "a JSON-RPC response")]
pub(crate) struct Response<T> {
    result: Option<T>,
    error: Option<Value>,
}

impl<T> Response<T> {
    pub(super) fn parse<'a>(text: &'a str) -> Result<T, String>
    where
        T: Deserialize<'a>,
    {
        match parse::<Self>(text)? {
            Self { error: Some(error), .. } => Err(format!("error: {}", node_error(&error))),
            Self { result, .. } => {
                result.ok_or_else(|| "result: null or missing in this JSON-RPC response".to_owned())
            }
        }
    }
}

pub(super) fn node_error(error: &Value) -> String {
    format!("the node answered with an error: {}", brief(error))
}

/// A number of up to 256 bits in hex, with or without its leading zeros.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(super) struct Word(pub(super) U256);

impl<'a> Deserialize<'a> for Word {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(WordVisitor)
    }
}

struct WordVisitor;

impl Visitor<'_> for WordVisitor {
    type Value = Word;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number in hex")
    }

    fn visit_u64<E>(self, number: u64) -> Result<Word, E> {
        Ok(Word(U256::from(number)))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Word, E> {
        let refuse = |cause| E::custom(format!("`{text}` {cause}"));
        let prefixed = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
        let digits = prefixed.or((text.len() == 64).then_some(text));
        let digits = digits.ok_or_else(|| refuse("lacks 0x, so it may be decimal or hex"))?;
        let digits = if digits.len() > 64 { digits.trim_start_matches('0') } else { digits };
        let start = 64_usize.checked_sub(digits.len());
        let mut padded = [b'0'; 64];
        padded[start.ok_or_else(|| refuse("is too large for 256 bits"))?..]
            .copy_from_slice(digits.as_bytes());
        let bytes = alloy_primitives::hex::decode_to_array::<_, 32>(padded);
        Ok(Word(U256::from_be_bytes(bytes.map_err(|_| refuse("is not hex"))?)))
    }
}
