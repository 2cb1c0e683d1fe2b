//! Both codes on one path. They are compared at each outgoing call, and when both have ended.
//!
//! If they make the same call from the same state, they get the same answer and the same unknown
//! state back. Otherwise they have *parted*: each gets answers of its own, and the path is harmless
//! only if both codes then fail alike, which undoes the calls.

use std::rc::Rc;

use alloy_primitives::map::HashMap;
use revm::bytecode::opcode::{CALL, CALLCODE, DELEGATECALL};

use super::compare::Comparison;
use super::induction::LoopHead;
use super::reentry::Reentry;
use crate::machine::{Call, Machine, Slots, Status};
use crate::outcome::Aspect;
use crate::path::{Path, Stop};
use crate::problem::Problem;
use crate::term::{FALSE, Input, Space, Term};

#[derive(Clone)]
pub(super) struct State<'a> {
    pub(super) problem: &'a Problem,
    reentry: &'a Reentry,
    pub(super) path: Path<'a>,
    pub(super) machines: [Machine<'a>; 2],
    /// The calls that have been answered, in the order of their numbers.
    pub(super) calls: Vec<Rc<Answered>>,
    pub(super) parted: Option<Aspect>,
    /// Whether an assumption was plainly false during a call, so that no proof covers a call back.
    pub(super) has_broken_assumption: bool,
    /// The condition that each machine waits for at a branch.
    pub(super) branches: [Option<Term>; 2],
    pub(super) loop_heads: Vec<Rc<LoopHead>>,
    pub(super) free_words: u32,
    /// For each place, on how many visits the path has split there, and the step of the last.
    pub(super) visits: HashMap<u64, (u32, u64)>,
    /// For each assumption, the entries to which it has been applied.
    entries: Vec<Vec<Term>>,
}

/// A call, and the storage and transient storage from which it was made.
pub(super) struct Answered {
    pub(super) call: Call,
    pub(super) before: [Slots; 2],
}

/// Why [`State::advance`] has returned.
pub(super) enum End {
    Alike,
    /// Whatever follows is the same instructions on the same state.
    Converged,
    Differs(Aspect),
    /// The codes have just parted, and can go on.
    Parted(Aspect),
    Stopped(usize, Stop),
}

impl<'a> State<'a> {
    pub(super) fn new(problem: &'a Problem, reentry: &'a Reentry, path: Path<'a>) -> Self {
        let (calls, parted, has_broken_assumption, branches, loop_heads, free_words, visits) =
            Default::default();
        let machines = [0, 1].map(|side| Machine::new(problem, side));
        let entries = vec![Vec::new(); problem.assumptions.len()];
        let mut state = Self {
            problem,
            reentry,
            path,
            machines,
            calls,
            parted,
            has_broken_assumption,
            branches,
            loop_heads,
            free_words,
            visits,
            entries,
        };
        (0..problem.assumptions.len())
            .filter(|at| !problem.assumptions[*at].is_about_entries())
            .for_each(|at| state.apply(at));
        state
    }

    /// Whether the assumptions plainly cannot all hold, here or for any entry that may be read.
    pub(super) fn is_contradictory(&self) -> bool {
        let mut state = self.clone();
        let entries =
            self.problem.assumptions.iter().filter_map(|it| it.some_entry(self.path.terms));
        state.machines[0].first_reads.extend(entries);
        state.apply_to_new_entries();
        state.path.is_impossible
    }

    pub(super) fn assuming(mut self, condition: Term) -> Self {
        self.path.assume(condition);
        self
    }

    pub(super) fn split(mut self, condition: Term) -> [Self; 2] {
        self.path.forget();
        let negation = self.path.terms.not(condition);
        [self.clone().assuming(negation), self.assuming(condition)]
    }

    /// Counts a split at the place where this side is.
    pub(super) fn visit(&mut self, side: usize) -> u32 {
        let machine = &self.machines[side];
        let (visits, last) = self.visits.entry(machine.place(self.path.terms)).or_default();
        *visits += u32::from(std::mem::replace(last, machine.steps) != machine.steps);
        *visits
    }

    pub(super) fn has_delegated(&self) -> bool {
        self.calls.iter().any(|it| matches!(it.call.opcode, DELEGATECALL | CALLCODE))
    }

    /// Runs both machines as far as the path lets them, and returns what has stopped each.
    fn run(&mut self, fuel: &mut u64) -> [Option<Stop>; 2] {
        self.machines
            .each_mut()
            .map(|it| it.resume(&self.path).and_then(|()| it.run(&self.path, fuel)).err())
    }

    /// The two cases of the branch that both machines are at, or one state that stands for both, if
    /// they come together again with nothing different but words on the stacks. Each branch in a
    /// row would otherwise double the paths.
    pub(super) fn branch(self, condition: Term, fuel: &mut u64) -> Vec<Self> {
        let (terms, [first, second]) = (self.path.terms, self.branches);
        let is_shared = first.zip(second).is_some_and(|(a, b)| a == b || a == terms.not(b));
        let before = is_shared.then(|| self.path.clone());
        let [mut unless, mut then] = self.split(condition);
        let Some(mut path) =
            before.filter(|_| !(unless.path.is_impossible || then.path.is_impossible))
        else {
            return vec![unless, then];
        };
        let at_branches = [&mut unless, &mut then]
            .map(|it| it.run(fuel).iter().all(|stop| matches!(stop, Some(Stop::Branch(_)))));
        let mut pairs = then.machines.iter().zip(&unless.machines);
        if at_branches != [true; 2] || !pairs.all(|(a, b)| a.can_join(b, terms)) {
            return vec![unless, then];
        }
        for (machine, other) in then.machines.iter_mut().zip(unless.machines) {
            for (word, other) in
                machine.stack.iter_mut().zip(other.stack).filter(|(a, b)| **a != *b)
            {
                *word =
                    terms.ite(condition, then.path.simplify(*word), unless.path.simplify(other));
            }
            machine.first_reads.extend(other.first_reads);
        }
        path.forget();
        vec![Self { path, ..then }]
    }

    pub(super) fn advance(&mut self, fuel: &mut u64) -> End {
        loop {
            let stops = self.run(fuel);
            if self.apply_to_new_entries() {
                continue;
            }
            self.branches =
                stops.map(|stop| if let Some(Stop::Branch(it)) = stop { Some(it) } else { None });
            if self.has_converged() {
                return End::Converged;
            }
            if let Some((side, stop)) =
                (0..).zip(stops).find_map(|(side, stop)| Some((side, stop?)))
            {
                return End::Stopped(side, stop);
            }
            match self.meet() {
                Ok(None) => {}
                Ok(Some(end)) => return end,
                Err(stop) => return End::Stopped(0, stop),
            }
        }
    }

    fn has_converged(&self) -> bool {
        let ([a, b], Some(change)) = (&self.machines, &self.problem.change) else { return false };
        let simple = |word: &Term| self.path.simplify(*word);
        self.parted.is_none()
            && self.branches.iter().all(Option::is_some)
            && a.pc == b.pc
            && !change.branches_before.contains(&a.pc)
            && a.effects == b.effects
            && (a.stack == b.stack || a.stack.iter().map(simple).eq(b.stack.iter().map(simple)))
    }

    /// Compares the machines, each of which has ended or waits for an answer.
    fn meet(&mut self) -> Result<Option<End>, Stop> {
        let index = self.path.terms.input(Input::Index(self.calls.len()), &[]);
        let comparison = Comparison {
            path: &self.path,
            tolerance: &self.problem.tolerance,
            machines: &self.machines,
            index,
        };
        let is_calling = self.machines.each_ref().map(|it| matches!(it.status, Status::Calling(_)));
        let difference = match (is_calling, self.parted) {
            ([false, false], parted) => {
                let Some(aspect) = comparison.of_ends(parted)? else {
                    return Ok(Some(End::Alike));
                };
                // One code may be out of gas for memory that the other could not pay for either.
                if let Some(side) =
                    self.machines.iter().position(|it| it.status == Status::Exhausted)
                {
                    let other = &self.machines[1 - side].effects.memory;
                    self.path.assume(other.is_affordable(self.path.terms));
                }
                return Ok(Some(End::Differs(aspect)));
            }
            (_, Some(_)) => {
                self.answer(if is_calling[0] { &[0] } else { &[1] });
                return Ok(None);
            }
            ([true, true], None) => comparison.of_calls()?,
            _ => Some(Aspect::Calls),
        };
        self.parted = difference;
        if difference.is_none() {
            self.answer(&[0, 1]);
        }
        Ok(difference.map(End::Parted))
    }

    fn answer(&mut self, sides: &[usize]) {
        let number = self.calls.len() as u32 + 1;
        let machine = &self.machines[sides[0]];
        let read = |slot| machine.effects.storage.read(&self.path, &self.problem.tolerance, slot);
        let assumptions = self.problem.assumptions.iter().zip(&self.entries);
        let mut conditions =
            assumptions.map(|(it, entries)| it.condition(self.path.terms, entries, &read));
        self.has_broken_assumption |= conditions.any(|it| self.path.simplify(it) == FALSE);
        let can_call_back = matches!(&machine.status, Status::Calling(call) if call.opcode == CALL);
        let writable = can_call_back
            .then(|| self.reentry.writable(self.problem, &self.path, machine))
            .flatten();
        for &side in sides {
            let Machine { status: Status::Calling(call), effects, .. } = &mut self.machines[side]
            else {
                continue;
            };
            (call.answer, call.writable) = (Some(number), writable.clone());
            if side == sides[0] {
                let before = [effects.storage.clone(), effects.transient.clone()];
                self.calls.push(Rc::new(Answered { call: call.clone(), before }));
            }
        }
    }

    /// Applies the assumptions to the entries that have just been read, if there are any.
    fn apply_to_new_entries(&mut self) -> bool {
        let reads = self.machines.each_mut().map(|it| std::mem::take(&mut it.first_reads)).concat();
        let known = self.path.facts.len();
        for (at, assumption) in self.problem.assumptions.iter().enumerate() {
            for &slot in reads.iter().filter(|slot| assumption.covers(self.path.terms, **slot)) {
                if !self.entries[at].contains(&slot) {
                    self.entries[at].push(slot);
                    self.apply(at);
                }
            }
        }
        self.path.facts.len() > known
    }

    /// Where the storage of the two codes may drift apart, an assumption is about the second's.
    fn apply(&mut self, at: usize) {
        let (problem, storage) = (self.problem, Slots::new(Space::Storage, 1, 0));
        let read = |slot| storage.initial(&self.path, &problem.tolerance, slot);
        let condition =
            problem.assumptions[at].condition(self.path.terms, &self.entries[at], &read);
        self.path.assume(self.path.simplify(condition));
    }
}
