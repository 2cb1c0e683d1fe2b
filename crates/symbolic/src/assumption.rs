//! A fact about the state that a proof may rely on, such as `storage[3][*] <= storage[2]`.

use std::fmt;

use alloy_primitives::U256;
use alloy_primitives::map::HashMap;
use revm::bytecode::opcode::{CALLER, CALLVALUE, CHAINID, GASLIMIT, NUMBER, TIMESTAMP};
use serde::Deserialize;

use crate::term::{Input, Op, TRUE, Term, Terms, ZERO};

/// What an assumption calls the parts of a call and its block, with the opcodes that read them.
pub const ENVIRONMENT: [(&str, u8); 6] = [
    ("caller", CALLER),
    ("callvalue", CALLVALUE),
    ("chainid", CHAINID),
    ("timestamp", TIMESTAMP),
    ("number", NUMBER),
    ("gaslimit", GASLIMIT),
];

/// The longer ones come first, since each contains a shorter one.
const RELATIONS: [&str; 6] = ["<=", ">=", "==", "!=", "<", ">"];

/// A comparison of two operands, of which the first may stand for every entry of a mapping.
#[derive(Clone, Debug)]
pub struct Assumption {
    written: String,
    left: Operand,
    relation: &'static str,
    right: Operand,
    /// Whether the first operand is the sum of the entries.
    is_sum: bool,
    layout: Layout,
}

/// The order in which a compiler hashes a mapping's key and its slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// The key comes first.
    #[default]
    Solidity,
    /// The slot comes first.
    Vyper,
}

/// A state in which an assumption is checked.
pub trait State {
    /// The value of a slot, if that is known.
    fn slot(&self, slot: U256) -> Option<U256>;
    /// What this opcode reads of the call or its block.
    fn environment(&self, opcode: u8) -> U256;
    /// Hashes that are known to locate entries, each with the two words that were hashed.
    fn hashes(&self) -> &HashMap<U256, [U256; 2]>;
}

#[derive(Clone, Copy, Debug)]
enum Operand {
    Number(U256),
    Environment(u8),
    Storage(Place),
}

/// The bits under `mask` of a slot, or of one slot of each entry of a mapping with `keys` keys.
#[derive(Clone, Copy, Debug)]
struct Place {
    slot: U256,
    keys: usize,
    member: U256,
    mask: U256,
}

impl Layout {
    /// The key and the mapping's slot among two words that are hashed.
    pub fn key_and_parent<T>(self, [first, second]: [T; 2]) -> [T; 2] {
        if self == Self::Vyper { [second, first] } else { [first, second] }
    }
}

impl Assumption {
    /// Reads one from its text.
    pub fn parse(text: &str, layout: Layout) -> Result<Self, String> {
        let compact: String = text.split_whitespace().collect();
        let found = RELATIONS.into_iter().find_map(|it| Some((it, compact.split_once(it)?)));
        let (relation, (left, right)) =
            found.ok_or_else(|| format!("`{text}` has none of {}", RELATIONS.join(" ")))?;
        let summed = left.strip_prefix("sum(").and_then(|it| it.strip_suffix(')'));
        let [left, right] = [summed.unwrap_or(left), right].map(|operand| {
            Operand::parse(operand).ok_or_else(|| {
                format!(
                    "`{operand}` is not a number, `storage[SLOT]`, `storage[SLOT][*]`, `caller`, \
                     `callvalue`, `chainid`, `timestamp`, `number` or `gaslimit`"
                )
            })
        });
        let (left, right, is_sum) = (left?, right?, summed.is_some());
        if right.entries().is_some() {
            return Err(format!("in `{text}`, the entries of a mapping must stand on the left"));
        } else if is_sum && (relation != "<=" || left.entries().is_none()) {
            return Err(format!("`{text}` must have the form `sum(storage[SLOT][*]) <= OPERAND`"));
        }
        Ok(Self { written: text.trim().into(), left, relation, right, is_sum, layout })
    }

    /// Whether it is known not to hold in `state`.
    pub fn is_broken(&self, state: &dyn State) -> bool {
        let value = |operand| match operand {
            Operand::Number(number) => Some(number),
            Operand::Environment(opcode) => Some(state.environment(opcode)),
            Operand::Storage(place) => Some(state.slot(place.slot)? & place.mask),
        };
        let Some(right) = value(self.right) else { return false };
        let fails = |left: U256| match self.relation {
            "<=" => left > right,
            ">=" => left < right,
            "==" => left != right,
            "!=" => left == right,
            "<" => left >= right,
            _ => left <= right,
        };
        let Some(place) = self.left.entries() else { return value(self.left).is_some_and(fails) };
        let parent = |hash: U256| Some(self.layout.key_and_parent(*state.hashes().get(&hash)?)[1]);
        let is_entry =
            |hash: &U256| (0..place.keys).try_fold(*hash, |it, _| parent(it)) == Some(place.slot);
        let entries = state.hashes().keys().copied().filter(is_entry);
        let mut values =
            entries.filter_map(|it| Some(state.slot(it.wrapping_add(place.member))? & place.mask));
        match self.is_sum {
            true => values.try_fold(U256::ZERO, U256::checked_add).is_none_or(fails),
            false => values.any(fails),
        }
    }

    /// Whether it is about the entries of a mapping.
    pub fn is_about_entries(&self) -> bool {
        self.left.entries().is_some()
    }

    /// The slot of some entry that it is about, if it is about entries.
    pub(crate) fn some_entry(&self, terms: &Terms) -> Option<Term> {
        let (place, key) = (self.left.entries()?, terms.input(Input::Free(0), &[]));
        let inner =
            |parent, _| terms.op(Op::Keccak(64), &self.layout.key_and_parent([key, parent]));
        Some(terms.add(
            (0..place.keys).fold(terms.constant(place.slot), inner),
            terms.constant(place.member),
        ))
    }

    /// Whether `slot` has the form of one of the entries that it is about.
    pub(crate) fn covers(&self, terms: &Terms, slot: Term) -> bool {
        let Some(place) = self.left.entries() else { return false };
        let parent = |slot: Term| {
            let hashed = terms.hashed(slot).filter(|it| it.length == 64 && it.offset.is_zero())?;
            Some(self.layout.key_and_parent([hashed.words[0], hashed.words[1]])[1])
        };
        let entry = terms.sub(slot, terms.constant(place.member));
        (0..place.keys).try_fold(entry, |it, _| parent(it)) == Some(terms.constant(place.slot))
    }

    /// What it says, as far as it concerns these `entries`. `read` gives the value of a slot.
    pub(crate) fn condition(
        &self,
        terms: &Terms,
        entries: &[Term],
        read: &dyn Fn(Term) -> Term,
    ) -> Term {
        let value = |operand| match operand {
            Operand::Number(number) => terms.constant(number),
            Operand::Environment(opcode) => terms.environment(opcode),
            Operand::Storage(place) => terms.mask(read(terms.constant(place.slot)), place.mask),
        };
        let right = value(self.right);
        let holds = |left| match self.relation {
            "<=" => terms.le(left, right),
            ">=" => terms.le(right, left),
            "==" => terms.eq(left, right),
            "!=" => terms.ne(left, right),
            "<" => terms.lt(left, right),
            _ => terms.lt(right, left),
        };
        let Some(place) = self.left.entries() else { return holds(value(self.left)) };
        let (mut condition, mut left_over) = (TRUE, right);
        for (at, &slot) in entries.iter().enumerate() {
            let entry = terms.mask(read(slot), place.mask);
            condition = terms.all([condition, holds(entry)]);
            if self.is_sum {
                let is_new = terms.all(entries[..at].iter().map(|it| terms.ne(*it, slot)));
                let added = terms.ite(is_new, entry, ZERO);
                condition = terms.all([condition, terms.le(added, left_over)]);
                left_over = terms.sub(left_over, added);
            }
        }
        condition
    }
}

impl Operand {
    fn parse(text: &str) -> Option<Self> {
        if let Some((_, opcode)) = ENVIRONMENT.iter().find(|it| it.0 == text) {
            return Some(Self::Environment(*opcode));
        }
        let Some(rest) = text.strip_prefix("storage[") else {
            return number(text).map(Self::Number);
        };
        let (rest, mask) =
            rest.split_once('&').map_or((rest, Some(U256::MAX)), |it| (it.0, number(it.1)));
        let (slot, rest) = rest.split_once(']')?;
        let after = rest.trim_start_matches("[*]");
        let keys = (rest.len() - after.len()) / "[*]".len();
        let member = match after.strip_prefix('.') {
            Some(member) if keys > 0 => number(member)?,
            _ => after.is_empty().then_some(U256::ZERO)?,
        };
        Some(Self::Storage(Place { slot: number(slot)?, keys, member, mask: mask? }))
    }

    fn entries(self) -> Option<Place> {
        match self {
            Self::Storage(place) if place.keys > 0 => Some(place),
            _ => None,
        }
    }
}

/// A decimal or hexadecimal number, or a power such as `2**128`.
fn number(text: &str) -> Option<U256> {
    let plain = |text: &str| text.parse::<U256>().ok().filter(|_| !matches!(text, "" | "0x"));
    match text.split_once("**") {
        Some((base, exponent)) => plain(base)?.checked_pow(plain(exponent)?),
        None => plain(text),
    }
}

impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = if self.layout == Layout::Vyper { ", in Vyper's layout" } else { "" };
        write!(f, "{}{layout}", self.written)
    }
}
