//! The values that a sequence has come across.

use alloy_primitives::{Address, U256};
use itertools::Itertools;
use shadowtest_evm::Field;

use super::{Generator, edit};
use crate::calldata;
use crate::fuzz::Step;
use crate::fuzz::executor::ComparedCall;

/// How many values a sequence remembers of each sort.
const REMEMBERED: usize = 24;
const KEYS_PER_MAPPING: usize = 3;

/// What a sequence has come across, newest last.
#[derive(Clone, Debug, Default)]
pub(in crate::fuzz) struct Dictionary {
    pub(super) numbers: Vec<U256>,
    /// Words too long to be amounts, such as the ids in logs.
    pub(super) hashes: Vec<U256>,
    pub(super) addresses: Vec<Address>,
    /// The keys that calls used while they changed something, each hashed with its mapping's slot.
    keys: Vec<[U256; 2]>,
}

impl Dictionary {
    /// Takes in the arguments, results and writes of a call that succeeded.
    pub(in crate::fuzz) fn learn(&mut self, step: &Step, compared: &ComparedCall) {
        let run = &compared.deployed;
        let arguments = step.input.get(4..).unwrap_or_default().chunks_exact(32).take(8);
        let topics = run.outcome.logs.iter().take(2).flat_map(|log| log.topics().iter().skip(1));
        let words = arguments.chain(run.output.chunks_exact(32).take(3)).map(U256::from_be_slice);
        let slots =
            run.outcome.writes.iter().filter(|((_, field), _)| matches!(field, Field::Slot(_)));
        // Who took part matters only where something changed.
        let changed = !run.outcome.writes.is_empty();
        if changed {
            remember(&mut self.addresses, step.from);
            for pair in compared.hashed.iter().filter(|it| !self.keys.contains(it)).collect_vec() {
                // Each mapping has its own limit, so that a busy one does not crowd out the others.
                let alike =
                    self.keys.iter().positions(|it| other_key(pair, it).is_some()).collect_vec();
                if alike.len() >= KEYS_PER_MAPPING || self.keys.len() >= 2 * REMEMBERED {
                    self.keys.remove(alike.first().copied().unwrap_or(0));
                }
                self.keys.push(*pair);
            }
        }
        for word in words
            .chain(slots.map(|write| write.1).take(4))
            .chain(topics.map(|it| (*it).into()))
            .chain([step.value])
        {
            match word.bit_len() {
                0 | 1 => {}
                150..=160 if changed => {
                    remember(&mut self.addresses, Address::from_word(word.into()))
                }
                150..=160 => {}
                240.. if changed => remember(&mut self.hashes, word),
                _ => remember(&mut self.numbers, word),
            }
        }
    }
}

impl Generator<'_> {
    /// A step that failed after it `hashed` these words, with the last key that it looked up changed
    /// to one that the sequence has used in the same mapping.
    pub(in crate::fuzz) fn with_known_key(
        &mut self,
        step: &Step,
        hashed: &[[U256; 2]],
    ) -> Option<Step> {
        hashed.iter().rev().take(2).filter(|it| !self.dictionary.keys.contains(it)).find_map(
            |pair| {
                let others =
                    self.dictionary.keys.iter().filter_map(|it| other_key(pair, it)).collect_vec();
                let (&(old, new), mut changed) = (self.rng.pick(&others)?, step.clone());
                let words = self.targets.words(step).into_iter();
                for (at, kind) in words.filter(|(at, _)| calldata::read(&step.input, *at) == old) {
                    edit(&mut changed.input, |input| calldata::write(input, at, kind.fit(new)));
                }
                let sender = Address::from_word(new.into());
                if step.from.into_word() == old.to_be_bytes() && self.may_send(sender) {
                    changed.from = sender;
                }
                (changed != *step).then_some(changed)
            },
        )
    }
}

/// The keys of two entries of one mapping. Solidity hashes the key first, and Vyper the slot.
fn other_key(&[a, b]: &[U256; 2], &[c, d]: &[U256; 2]) -> Option<(U256, U256)> {
    match (a == c, b == d) {
        (false, true) => Some((a, c)),
        (true, false) if a.bit_len() < 16 && !a.is_zero() && b.max(d).bit_len() > 16 => {
            Some((b, d))
        }
        _ => None,
    }
}

fn remember<T: PartialEq>(values: &mut Vec<T>, value: T) {
    if !values.contains(&value) {
        if values.len() == REMEMBERED {
            values.remove(0);
        }
        values.push(value);
    }
}
