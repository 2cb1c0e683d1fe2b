//! Loops that step together in both codes, and change nothing but their stacks.
//!
//! When both machines come to the same pair of branches again, each word that has changed is made
//! free, with one free word wherever the change was the same. If the next round ends in a special
//! case of that state, every later round is covered too.

use std::ops::ControlFlow;
use std::rc::Rc;

use alloy_primitives::map::HashMap;

use super::state::State;
use crate::machine::Effects;
use crate::term::{Input, Term};

/// How often the words of one loop may be made free. Each time, more of them are.
const MAX_ROUNDS: u32 = 4;

/// Both machines at branches on one condition.
pub(super) struct LoopHead {
    places: [(usize, u64); 2],
    /// Whether the second machine jumps exactly when the first does.
    jump_alike: bool,
    /// The stacks below the operands of the branch.
    stacks: [Vec<Term>; 2],
    targets: [Term; 2],
    effects: [Effects; 2],
    calls: usize,
    /// The words in `stacks` that have been made free.
    free: Vec<Term>,
    round: u32,
}

impl State<'_> {
    /// Breaks if all that can follow is already covered. If it makes words free, it returns the
    /// condition that both machines now wait for.
    pub(super) fn generalise(&mut self) -> ControlFlow<(), Option<Term>> {
        let Some(mut head) = self.loop_head() else { return ControlFlow::Continue(None) };
        let Some(at) =
            self.loop_heads.iter().rposition(|it| it.is_like(&head) && it.round < MAX_ROUNDS)
        else {
            self.loop_heads.push(Rc::new(head));
            return ControlFlow::Continue(None);
        };
        let earlier = self.loop_heads[at].clone();
        if earlier.covers(&head) {
            return ControlFlow::Break(());
        }
        let terms = self.path.terms;
        let mut fresh = || {
            self.free_words += 1;
            terms.input(Input::Free(self.free_words), &[])
        };
        let mut free = HashMap::<(Term, Term), Term>::default();
        for (old, new) in earlier.stacks.iter().flatten().zip(head.stacks.iter_mut().flatten()) {
            if old != new || earlier.free.contains(old) {
                *new = *free.entry((*old, *new)).or_insert_with(&mut fresh);
                head.free.push(*new);
            }
        }
        let condition = terms.is_zero(fresh());
        let conditions =
            [condition, if head.jump_alike { condition } else { terms.not(condition) }];
        for (side, machine) in self.machines.iter_mut().enumerate() {
            machine.stack =
                [&head.stacks[side][..], &[conditions[side], head.targets[side]]].concat();
        }
        head.round = earlier.round + 1;
        self.loop_heads.truncate(at);
        self.loop_heads.push(Rc::new(head));
        self.visits.clear();
        ControlFlow::Continue(Some(condition))
    }

    fn loop_head(&self) -> Option<LoopHead> {
        let (terms, [first, second]) = (self.path.terms, self.branches);
        let (first, second, machines) = (first?, second?, self.machines.each_ref());
        (self.parted.is_none() && (first == second || first == terms.not(second))).then(|| {
            LoopHead {
                places: machines.map(|it| (it.pc, it.place(terms))),
                jump_alike: first == second,
                stacks: machines.map(|it| {
                    it.stack[..it.stack.len() - 2]
                        .iter()
                        .map(|it| self.path.simplify(*it))
                        .collect()
                }),
                targets: machines.map(|it| it.stack[it.stack.len() - 1]),
                effects: machines.map(|it| it.effects.clone()),
                calls: self.calls.len(),
                free: Vec::new(),
                round: 0,
            }
        })
    }
}

impl LoopHead {
    /// Whether nothing but the words on the stacks differs.
    fn is_like(&self, other: &Self) -> bool {
        let outline = |it: &Self| {
            (it.places, it.jump_alike, it.targets, it.calls, it.stacks.each_ref().map(Vec::len))
        };
        outline(self) == outline(other) && self.effects == other.effects
    }

    /// Whether `later` is this state with some values in the place of its free words.
    fn covers(&self, later: &Self) -> bool {
        let mut values = HashMap::<Term, Term>::default();
        let mut words = self.stacks.iter().flatten().zip(later.stacks.iter().flatten());
        self.round > 0
            && words.all(|(old, new)| match self.free.contains(old) {
                true => values.entry(*old).or_insert(*new) == new,
                false => old == new,
            })
    }
}
