//! What a callee cannot change by calling back, since a lock is held.
//!
//! A *lock* is a slot to which the running call has written a constant. If no call that begins with
//! the locks in place changes one, then every call that re-enters finds them in place. So the only
//! slots that can change are those that such calls write.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use alloy_primitives::U256;
use alloy_primitives::map::HashMap;
use revm::bytecode::opcode::{CALLCODE, DELEGATECALL, SSTORE, TSTORE};

use crate::machine::{Machine, Status, Writable};
use crate::path::{Path, Stop};
use crate::problem::Problem;
use crate::reach::can_go_on_to;
use crate::term::{FALSE, Range, Term, Terms};

/// The instructions that may be spent on one set of locks, for each code.
const FUEL: u64 = 400_000;

/// Each lock's slot and value, in storage and in transient storage.
type Locks = [Vec<(Term, Term)>; 2];

/// Works out what re-entry can change, once for each set of locks.
#[derive(Default)]
pub(super) struct Reentry(RefCell<BTreeMap<Locks, Option<[Rc<Writable>; 2]>>>);

impl Reentry {
    /// What can change in storage and in transient storage during the call that `machine` makes.
    pub(super) fn writable(
        &self,
        problem: &Problem,
        path: &Path<'_>,
        machine: &Machine<'_>,
    ) -> Option<[Rc<Writable>; 2]> {
        let terms = path.terms;
        let locks = [&machine.effects.storage, &machine.effects.transient].map(|slots| {
            let values = slots
                .known()
                .filter(|slot| problem.tolerance.drifts(path, *slot) == FALSE)
                .map(|slot| (slot, path.simplify(slots.read(path, &problem.tolerance, slot))));
            Vec::from_iter(values.filter(|(_, value)| terms.value(*value).is_some()))
        });
        let mut known = self.0.borrow_mut();
        known.entry(locks.clone()).or_insert_with(|| under(problem, terms, locks)).clone()
    }
}

/// Those of `slots` that no call of either code can ever write, as far as that is found with `fuel`.
pub fn constant_slots(problem: &Problem, fuel: u64, slots: &[U256]) -> Vec<U256> {
    let (terms, mut written) = (&Terms::new(), Default::default());
    let is_explored =
        |side| explore(problem, terms, side, &Locks::default(), fuel, &mut written).is_some();
    let are_known = problem.is_only_code && (0..2).all(is_explored);
    let [written, _] = written;
    let writable = Writable { slots: written, locks: Vec::new() };
    slots
        .iter()
        .copied()
        .filter(|it| are_known && writable.spares(terms, terms.constant(*it)))
        .collect()
}

fn under(problem: &Problem, terms: &Terms, mut locks: Locks) -> Option<[Rc<Writable>; 2]> {
    while problem.is_only_code && locks.iter().any(|it| !it.is_empty()) {
        let mut written = [BTreeSet::new(), BTreeSet::new()];
        (0..2).try_for_each(|side| explore(problem, terms, side, &locks, FUEL, &mut written))?;
        let mut writable = written.map(|slots| Writable { slots, locks: Vec::new() });
        let held = locks.clone();
        for (locks, writable) in locks.iter_mut().zip(&mut writable) {
            locks.retain(|(slot, _)| writable.spares(terms, *slot));
            writable.locks.extend(locks.iter().map(|(slot, _)| *slot));
        }
        if locks == held {
            return Some(writable.map(Rc::new));
        }
    }
    None
}

/// Adds the slots below the range of hashes that any call writes. `None` if they are not all known.
fn explore(
    problem: &Problem,
    terms: &Terms,
    side: usize,
    locks: &Locks,
    mut fuel: u64,
    written: &mut [BTreeSet<U256>; 2],
) -> Option<()> {
    let mut machine = Machine::new(problem, side);
    [machine.effects.storage.writes, machine.effects.transient.writes] = locks.clone();
    let mut pending = vec![(machine, Path::new(terms), HashMap::<u64, u32>::default(), 0)];
    while let Some((mut machine, mut path, mut visits, calls)) = pending.pop() {
        fuel = fuel.checked_sub(super::FUEL_PER_BRANCH)?;
        match machine.resume(&path).and_then(|()| machine.run(&path, &mut fuel)) {
            Err(Stop::Branch(condition) | Stop::Split(condition) | Stop::Ask(condition)) => {
                // What cannot come to another write needs no more following, however long it loops.
                let splits = visits.entry(machine.place(terms)).or_default();
                *splits += 1;
                if *splits < 2
                    || can_go_on_to(&machine, terms, &[SSTORE, TSTORE, DELEGATECALL, CALLCODE])
                {
                    (*splits < 4).then_some(())?;
                    path.forget();
                    for case in [condition, terms.not(condition)] {
                        let mut path = path.clone();
                        path.assume(case);
                        pending.extend(
                            (!path.is_impossible)
                                .then(|| (machine.clone(), path, visits.clone(), calls)),
                        );
                    }
                    continue;
                }
            }
            Err(_) => return None,
            Ok(()) if !matches!(machine.status, Status::Returned(_) | Status::Calling(_)) => {
                continue;
            }
            Ok(()) => {}
        }
        for (space, slots) in
            [&machine.effects.storage, &machine.effects.transient].into_iter().enumerate()
        {
            for (slot, _) in slots.writes.iter().filter(|write| !locks[space].contains(write)) {
                let is_hash =
                    terms.hashed(*slot).is_some() || path.range(*slot).lo >= Range::HASH.lo;
                match terms.value(*slot) {
                    None if !is_hash => return None,
                    slot => written[space].extend(slot),
                }
            }
        }
        if let Status::Calling(call) = &mut machine.status {
            (!matches!(call.opcode, DELEGATECALL | CALLCODE)).then_some(())?;
            call.answer = Some(calls + 1);
            pending.push((machine, path, visits, calls + 1));
        }
    }
    Some(())
}
