//! The values that a sequence has come across.

use alloy_primitives::{Address, U256};
use shadowtest_evm::Field;
use shadowtest_evm::exec::Run;

use crate::fuzz::Step;

/// How many values a sequence remembers of each sort.
const REMEMBERED: usize = 24;

/// What a sequence has come across, newest last.
#[derive(Clone, Debug, Default)]
pub(in crate::fuzz) struct Dictionary {
    pub(super) numbers: Vec<U256>,
    /// Words too long to be amounts, such as the ids in logs.
    pub(super) hashes: Vec<U256>,
    pub(super) addresses: Vec<Address>,
}

impl Dictionary {
    /// Takes in the arguments, results and writes of a call that succeeded.
    pub(in crate::fuzz) fn learn(&mut self, step: &Step, run: &Run) {
        let arguments = step.input.get(4..).unwrap_or_default().chunks_exact(32).take(8);
        let topics = run.outcome.logs.iter().take(2).flat_map(|log| log.topics().iter().skip(1));
        let words = arguments.chain(run.output.chunks_exact(32).take(3)).map(U256::from_be_slice);
        let slots =
            run.outcome.writes.iter().filter(|((_, field), _)| matches!(field, Field::Slot(_)));
        // Who took part matters only where something changed.
        let changed = !run.outcome.writes.is_empty();
        if changed {
            remember(&mut self.addresses, step.from);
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

fn remember<T: PartialEq>(values: &mut Vec<T>, value: T) {
    if !values.contains(&value) {
        if values.len() == REMEMBERED {
            values.remove(0);
        }
        values.push(value);
    }
}
