//! Where the words of ABI-encoded calldata are, and how well it is formed.

use std::fmt;

use alloy_dyn_abi::DynSolType;
use alloy_primitives::U256;
use serde::{Deserialize, Serialize};

/// Arrays are followed only this far, whatever length they claim.
const MAX_ITEMS: usize = 16;

/// How many words are followed of bytes that have no known type.
const MAX_UNTYPED: usize = 64;

/// The groups in which calls are counted. Real bots send all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Form {
    /// As an encoder would write it, or for no known function.
    WellFormed,
    /// A narrow value other than an address has bits outside its type.
    DirtyValues,
    /// An address has bits above its 160.
    DirtyAddresses,
    /// It ends before its arguments do.
    ShortCalldata,
}

/// What one word holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WordKind {
    Address,
    /// An unsigned integer of this many bits. A `bool` has one.
    Uint(usize),
    Int(usize),
    /// This many bits, at the left.
    Left(usize),
    /// An offset or a length.
    Position,
    /// A word of bytes that have no known type.
    Untyped,
}

impl Form {
    /// Every group, the well-formed first.
    pub const ALL: [Self; 4] =
        [Self::WellFormed, Self::ShortCalldata, Self::DirtyAddresses, Self::DirtyValues];

    pub(super) fn of(types: &[DynSolType], input: &[u8]) -> Self {
        let mut form = Self::WellFormed;
        let whole = walk(types, input, 4, &mut |at, kind| {
            let word = read(input, at);
            if kind.fit(word) != word {
                form = form.max(if kind == WordKind::Address {
                    Self::DirtyAddresses
                } else {
                    Self::DirtyValues
                });
            }
        });
        if whole { form } else { Self::ShortCalldata }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WellFormed => "well-formed",
            Self::ShortCalldata => "short-calldata",
            Self::DirtyAddresses => "dirty-addresses",
            Self::DirtyValues => "dirty-values",
        })
    }
}

impl WordKind {
    pub(super) fn of(kind: &DynSolType) -> Option<Self> {
        Some(match kind {
            DynSolType::Address => Self::Address,
            DynSolType::Bool => Self::Uint(1),
            DynSolType::Uint(bits) => Self::Uint(*bits),
            DynSolType::Int(bits) => Self::Int(*bits),
            DynSolType::FixedBytes(bytes) => Self::Left(8 * bytes),
            DynSolType::Function => Self::Left(192),
            _ => return None,
        })
    }

    /// The valid word that `word` would be cleaned to.
    pub(super) fn fit(self, word: U256) -> U256 {
        match self {
            Self::Address => Self::Uint(160).fit(word),
            Self::Uint(256) | Self::Position | Self::Untyped => word,
            Self::Uint(bits) => word & (U256::MAX >> (256 - bits)),
            Self::Int(bits) => (word << (256 - bits)).arithmetic_shr(256 - bits),
            Self::Left(bits) => word & (U256::MAX << (256 - bits)),
        }
    }
}

/// The offset and kind of each word of a call's arguments that lies within `input`.
pub(super) fn words(types: &[DynSolType], input: &[u8]) -> Vec<(usize, WordKind)> {
    let mut words = Vec::new();
    walk(types, input, 4, &mut |at, kind| words.push((at, kind)));
    words
}

/// The whole words of bytes that have no known type. If they look like a call, the words are those
/// of its arguments.
pub(super) fn untyped(bytes: &[u8]) -> impl Iterator<Item = (usize, WordKind)> {
    let start = if bytes.len() % 32 == 4 { 4 } else { 0 };
    let words = (start..bytes.len().saturating_sub(31)).step_by(32).take(MAX_UNTYPED);
    words.map(|at| match read(bytes, at).bit_len() {
        140..=160 => (at, WordKind::Address),
        _ => (at, WordKind::Untyped),
    })
}

pub(super) fn read(input: &[u8], at: usize) -> U256 {
    input.get(at..at + 32).map(U256::from_be_slice).unwrap_or_default()
}

pub(super) fn write(input: &mut [u8], at: usize, word: U256) {
    if let Some(place) = input.get_mut(at..at + 32) {
        place.copy_from_slice(&word.to_be_bytes::<32>());
    }
}

/// Visits a sequence that starts at `base`. Returns whether all of it is there.
fn walk<'a>(
    types: impl IntoIterator<Item = &'a DynSolType>,
    input: &[u8],
    base: usize,
    visit: &mut dyn FnMut(usize, WordKind),
) -> bool {
    let mut head = base;
    types.into_iter().all(|kind| {
        let at = head;
        if !kind.is_dynamic() {
            head += 32 * kind.minimum_words();
            return walk_one(kind, input, at, visit);
        }
        head += 32;
        position(input, at, visit).is_some_and(|offset| walk_one(kind, input, base + offset, visit))
    })
}

fn walk_one(
    kind: &DynSolType,
    input: &[u8],
    at: usize,
    visit: &mut dyn FnMut(usize, WordKind),
) -> bool {
    match kind {
        DynSolType::Tuple(types) => walk(types, input, at, visit),
        DynSolType::FixedArray(item, length) => {
            walk(std::iter::repeat_n(&**item, MAX_ITEMS.min(*length)), input, at, visit)
        }
        DynSolType::Array(item) => position(input, at, visit).is_some_and(|length| {
            let size = if item.is_dynamic() { 32 } else { 32 * item.minimum_words() };
            walk(std::iter::repeat_n(&**item, length.min(MAX_ITEMS)), input, at + 32, visit)
                && at + 32 + length * size <= input.len()
        }),
        DynSolType::Bytes | DynSolType::String => {
            position(input, at, visit).is_some_and(|length| {
                let content = input.get(at + 32..at + 32 + length).unwrap_or_default();
                untyped(content).for_each(|(offset, kind)| visit(at + 32 + offset, kind));
                // Text and packed fields end in a part of a word.
                let last = at + 32 + length / 32 * 32;
                if !matches!(length % 32, 0 | 4) && last + 32 <= input.len() {
                    visit(last, WordKind::Left(256));
                }
                at + 32 + length <= input.len()
            })
        }
        _ => WordKind::of(kind)
            .filter(|_| at + 32 <= input.len())
            .map(|kind| visit(at, kind))
            .is_some(),
    }
}

/// An offset or a length, if it is there and could lie within `input`.
fn position(input: &[u8], at: usize, visit: &mut dyn FnMut(usize, WordKind)) -> Option<usize> {
    input.get(at..at + 32)?;
    visit(at, WordKind::Position);
    read(input, at).try_into().ok().filter(|position| *position <= input.len())
}
