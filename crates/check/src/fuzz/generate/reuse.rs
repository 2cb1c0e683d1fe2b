//! Carrying arguments from one call to another. A market, a pool or an order goes by a struct or
//! an id, which every call about it must have exactly.

use alloy_primitives::U256;
use itertools::Itertools;

use super::{Generator, edit};
use crate::calldata::{WordKind, read, write};
use crate::fuzz::{Step, actors};

/// The fewest like arguments in a row that are taken for a struct. Bytecode does not show one.
pub(in crate::fuzz) const STRUCT_WORDS: usize = 4;

impl<'a> Generator<'a> {
    /// A call to borrow from: the goal, one of this sequence, or a real one.
    pub(super) fn earlier(&mut self) -> Option<&'a Step> {
        if self.goal.is_some() && !self.rng.one_in(6) {
            return self.goal;
        }
        let real = self
            .rng
            .pick(&self.targets.real)
            .filter(|_| self.history.is_empty() || self.rng.one_in(4));
        real.or_else(|| self.rng.pick_late(self.history))
    }

    /// Copies a run of arguments from `earlier`, mostly the first ones. That carries the struct
    /// or the id by which one function knows a thing over to another function.
    pub(super) fn splice(&mut self, earlier: &Step, step: &mut Step) {
        let [theirs, ours] = [earlier, &*step].map(|step| {
            let mut words = self.targets.words(step);
            words.retain(|(_, kind)| *kind != WordKind::Position);
            words
        });
        let [from, to] = [&theirs, &ours]
            .map(|it| if self.rng.one_in(4) { self.rng.below(it.len()) } else { 0 });
        let most = (theirs.len() - from).min(ours.len() - to);
        let count = 1 + self.rng.below(most).max(self.rng.below(2 * most));
        for (&(source, _), &(at, kind)) in theirs[from..].iter().zip(&ours[to..]).take(count) {
            let word = read(&earlier.input, source);
            if kind.fit(word) != word {
                break;
            }
            edit(&mut step.input, |input| write(input, at, word));
        }
        if self.rng.one_in(2) && self.may_send(earlier.from) {
            step.from = earlier.from;
        }
    }

    /// Mostly gives `step` the struct that an earlier call started with, if it starts with one too.
    pub(in crate::fuzz) fn retarget(&mut self, step: &mut Step) -> bool {
        if step.input.len() < 32 * STRUCT_WORDS || self.rng.one_in(8) {
            return false;
        }
        let ours = self.targets.words(step);
        for _ in 0..12 {
            let Some(earlier) = self.earlier().filter(|it| it.input.len() > 32 * STRUCT_WORDS)
            else {
                continue;
            };
            let theirs = self.targets.words(earlier);
            let pairs = ours.iter().zip(&theirs);
            let alike = pairs.take_while(|(a, b)| a == b && a.1 != WordKind::Position).count();
            if alike < STRUCT_WORDS {
                continue;
            }
            // The run may go on past the struct, into amounts that are better left as they are.
            let end = match self.struct_end(&earlier.input) {
                Some(end) if !self.rng.one_in(3) => end.min(4 + 32 * alike),
                _ => 4 + 32 * alike,
            };
            edit(&mut step.input, |input| input[4..end].copy_from_slice(&earlier.input[4..end]));
            if self.rng.one_in(2) && self.may_send(earlier.from) {
                step.from = earlier.from;
            }
            // Whoever the other call was by or for is likely to matter to this one too.
            let is_party = |it: &&(usize, WordKind)| it.0 >= end && it.1 == WordKind::Address;
            let parties = theirs.iter().filter(is_party).map(|it| read(&earlier.input, it.0));
            let parties = parties.chain([step.from.into_word().into()]).collect_vec();
            for &(at, _) in ours.iter().filter(is_party) {
                if let Some(&party) = self.rng.pick(&parties).filter(|_| !self.rng.one_in(4)) {
                    edit(&mut step.input, |input| write(input, at, party));
                }
            }
            return true;
        }
        false
    }

    /// Where the struct ends that `input` starts with, if a call of the sequence does too.
    pub(in crate::fuzz) fn struct_end(&self, input: &[u8]) -> Option<usize> {
        let words = |input: &'_ [u8]| input.len().saturating_sub(4) / 32;
        let shared =
            self.history.iter().filter(|it| it.input.get(..4) != input.get(..4)).map(|it| {
                let places = (0..words(&it.input).min(words(input))).map(|nth| 4 + 32 * nth);
                places.take_while(|at| it.input[*at..at + 32] == input[*at..at + 32]).count()
            });
        shared.filter(|count| *count >= STRUCT_WORDS).min().map(|count| 4 + 32 * count)
    }

    /// Changes arguments of the last of `steps` in all the calls that have them, which is the only
    /// way for a struct to change. One is drawn anew, or all its addresses become stand-ins.
    pub(in crate::fuzz) fn change_throughout(&mut self, steps: &mut [Step]) {
        let Some((last, earlier)) = steps.split_last() else { return };
        let end = self.struct_end(&last.input);
        let values = |step: &Step| {
            let words = self.targets.words(step).into_iter();
            let words = words.filter(|(at, kind)| {
                *kind != WordKind::Position && end.is_none_or(|end| *at < end)
            });
            words.map(|(at, kind)| (at, kind, read(&step.input, at))).collect_vec()
        };
        let shared = earlier.iter().flat_map(values).map(|it| it.2).collect_vec();
        let mut words = values(last);
        words.retain(|it| shared.contains(&it.2));
        self.is_tame = true;
        let changes: Vec<(usize, U256, U256)> = match self.rng.pick(&words) {
            Some(_) if end.is_some() && self.rng.one_in(2) => {
                let stand_in = |old: U256| {
                    actors::stand_ins()[usize::from(old.bit(1))].address.into_word().into()
                };
                let addresses = words.iter().filter(|it| it.1 == WordKind::Address);
                addresses.map(|&(at, _, old)| (at, old, stand_in(old))).collect()
            }
            Some(&(at, kind, old)) => vec![(at, old, self.word(kind))],
            None => return,
        };
        for step in steps {
            // In a call that has the struct, other fields may have the same value by chance.
            let has_struct = end.is_some_and(|end| step.input.len() >= end);
            for (at, kind) in
                self.targets.words(step).into_iter().filter(|it| it.1 != WordKind::Position)
            {
                let fits = |it: &&(usize, U256, U256)| {
                    it.1 == read(&step.input, at) && (!has_struct || it.0 == at)
                };
                if let Some(&(.., new)) = changes.iter().find(fits) {
                    edit(&mut step.input, |input| write(input, at, kind.fit(new)));
                }
            }
        }
    }
}
