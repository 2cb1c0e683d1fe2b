//! Differences between two outcomes, one fact at a time.

use alloy_primitives::map::HashMap;
use alloy_primitives::{Address, B256, KECCAK256_EMPTY, Log, U256};
use itertools::{EitherOrBoth, Itertools};
use shadowtest_evm::abi::{Abi, bytes};
use shadowtest_evm::{Difference, Field, Key, Sides, World};
use similar::DiffTag;
use similar::algorithms::{Capture, Replace, myers};

use super::LONGEST_LIST;

/// What is known that makes a difference easier to read.
#[derive(Debug)]
pub struct Diff<'a> {
    /// For decoding logs.
    pub abi: &'a Abi,
    /// The state before the transaction.
    pub pre: &'a World,
    /// The two words behind each hash that a side took, which show the keys of mappings.
    pub preimages: Sides<&'a HashMap<U256, [U256; 2]>>,
}

/// A fact's name, then its expected value above its actual one.
pub fn pair(fact: &str, sides: Sides<String>) -> String {
    format!("\n  {fact}\n  - {}\n  + {}\n", sides.expected, sides.actual)
}

impl Diff<'_> {
    /// One paragraph for each fact that differs.
    pub fn of(&self, differences: &[Difference]) -> String {
        let mut facts = differences.iter().flat_map(|difference| match difference {
            Difference::Status(sides) => {
                vec![pair(
                    "status",
                    sides.map(|success| if *success { "success" } else { "failure" }.into()),
                )]
            }
            Difference::Gas(sides) => vec![pair("gas used", sides.map(u64::to_string))],
            Difference::Logs(sides) => self.logs(sides),
            Difference::State(key, sides) => vec![self.word(*key, sides)],
        });
        let mut text: String = facts.by_ref().take(LONGEST_LIST).collect();
        if let more @ 1.. = facts.count() {
            text += &format!("\n  and {more} more\n");
        }
        text
    }

    fn word(&self, key @ (address, field): Key, sides: &Sides<Option<U256>>) -> String {
        let show = |value: U256| match field {
            Field::Destroyed => if value.is_zero() { "still there" } else { "destroyed" }.into(),
            Field::Code if B256::from(value) == KECCAK256_EMPTY => "none".into(),
            Field::Code => format!("hash {}", B256::from(value)),
            Field::Slot(_) if value > U256::from(9) && value.bit_len() <= 128 => {
                format!("{value:#x} ({value})")
            }
            Field::Slot(_) => format!("{value:#x}"),
            Field::Balance | Field::Nonce => value.to_string(),
        };
        let unchanged = self
            .pre
            .word(key)
            .map_or("unchanged".into(), |old| format!("{}, unchanged", show(old)));
        let fact = match field {
            Field::Destroyed => format!("contract {address:#x}"),
            Field::Balance => format!("balance of {address:#x}"),
            Field::Nonce => format!("nonce of {address:#x}"),
            Field::Code => format!("code of {address:#x}"),
            Field::Slot(slot) => {
                let entry = self.entry(slot).map(|entry| format!(", which is {entry}"));
                format!("storage slot {slot:#x} of {address:#x}{}", entry.unwrap_or_default())
            }
        };
        pair(&fact, sides.map(|value| value.map_or(unchanged.clone(), show)))
    }

    /// A slot as the entry of a mapping, such as `slot 3[0x…]`.
    fn entry(&self, slot: U256) -> Option<String> {
        let [key, base] =
            *self.preimages.expected.get(&slot).or(self.preimages.actual.get(&slot))?;
        let key = match key.bit_len() {
            129..=160 => format!("{:#x}", Address::from_word(key.into())),
            _ => format!("{key:#x}"),
        };
        let base = self.entry(base).or((base.bit_len() <= 16).then(|| format!("slot {base}")))?;
        Some(format!("{base}[{key}]"))
    }

    fn logs(&self, sides: &Sides<Vec<Log>>) -> Vec<String> {
        let mut facts = Vec::new();
        if sides.expected.len() != sides.actual.len() {
            facts.push(pair("log count", sides.map(|logs| logs.len().to_string())));
        }
        let keys = sides.map(|logs| logs.iter().map(alloy_rlp::encode).collect_vec());
        let (mut changes, Sides { expected, actual }) = (Replace::new(Capture::new()), &keys);
        let Ok(()) =
            myers::diff(&mut changes, expected, 0..expected.len(), actual, 0..actual.len());
        for change in changes.into_inner().into_ops() {
            let (tag, expected, actual) = change.as_tag_tuple();
            for both in expected.zip_longest(actual).filter(|_| tag != DiffTag::Equal) {
                let (EitherOrBoth::Both(index, _)
                | EitherOrBoth::Left(index)
                | EitherOrBoth::Right(index)) = both;
                let (expected, actual) =
                    both.map_any(|at| &sides.expected[at], |at| &sides.actual[at]).left_and_right();
                facts.extend(self.log(index, Sides::new(expected, actual)));
            }
        }
        facts
    }

    fn log(&self, index: usize, sides: Sides<Option<&Log>>) -> Vec<String> {
        let whole = |log: &Log| {
            let raw = || format!("[{}] {}", log.topics().iter().join(", "), bytes(&log.data.data));
            format!("{} from {:#x}", self.abi.event(log).unwrap_or_else(raw), log.address)
        };
        let Sides { expected: Some(expected), actual: Some(actual) } = sides else {
            return vec![pair(
                &format!("log {index}"),
                sides.map(|log| log.map_or("none".into(), whole)),
            )];
        };
        let logs = Sides::new(expected, actual);
        let mut fields =
            vec![("address".to_owned(), logs.map(|log| format!("{:#x}", log.address)))];
        for at in 0..expected.topics().len().max(actual.topics().len()) {
            let topics =
                logs.map(|log| log.topics().get(at).map_or("none".into(), B256::to_string));
            fields.push((format!("topic {at}"), topics));
        }
        fields.push(("data".into(), logs.map(|log| bytes(&log.data.data))));
        fields.retain(|(_, sides)| sides.expected != sides.actual);
        if self.abi.event(expected).is_some() && self.abi.event(actual).is_some() {
            let names = fields.iter().map(|(name, _)| name).join(", ");
            return vec![pair(&format!("log {index} {names}"), logs.map(|log| whole(log)))];
        }
        let event =
            self.abi.event(expected).map(|event| format!(" of {event}")).unwrap_or_default();
        fields
            .into_iter()
            .map(|(name, sides)| pair(&format!("log {index} {name}{event}"), sides))
            .collect()
    }
}
