//! Storage or transient storage, as the writes since the last call that could change it.

use std::collections::BTreeSet;
use std::rc::Rc;

use alloy_primitives::U256;
use itertools::Itertools;

use crate::path::Path;
use crate::problem::Tolerance;
use crate::term::{FALSE, Input, Space, TRUE, Term, Terms};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Slots {
    space: Space,
    side: usize,
    pub(crate) epoch: u32,
    /// Each slot with its value, the oldest first.
    pub(crate) writes: Vec<(Term, Term)>,
    /// The slots as they were before the epoch's call, if that call can have changed only some.
    earlier: Option<(Rc<Self>, Rc<Writable>)>,
}

/// The slots that a call can change: these, and any whose number is large enough to be a hash.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Writable {
    pub(crate) slots: BTreeSet<U256>,
    /// The slots whose values keep it from changing others.
    pub(crate) locks: Vec<Term>,
}

impl Writable {
    pub(crate) fn spares(&self, terms: &Terms, slot: Term) -> bool {
        terms.small(slot).is_some_and(|slot| !self.slots.contains(&U256::from(slot)))
    }
}

impl Slots {
    pub(crate) fn new(space: Space, side: usize, epoch: u32) -> Self {
        Self { space, side, epoch, writes: Vec::new(), earlier: None }
    }

    /// Moves on to the state after the call with this number.
    pub(crate) fn begin(&mut self, epoch: u32, writable: Option<Rc<Writable>>) {
        let before = std::mem::replace(self, Self::new(self.space, self.side, epoch));
        self.earlier = writable.map(|writable| (Rc::new(before), writable));
    }

    /// The slots that have been written, or that were locks during the last call.
    pub(crate) fn known(&self) -> impl Iterator<Item = Term> {
        let locks = self.earlier.iter().flat_map(|(_, writable)| writable.locks.iter().copied());
        locks.chain(self.writes.iter().map(|(slot, _)| *slot)).unique()
    }

    pub(crate) fn write(&mut self, slot: Term, value: Term) {
        self.writes.retain(|(old, _)| *old != slot);
        self.writes.push((slot, value));
    }

    pub(crate) fn read(&self, path: &Path<'_>, tolerance: &Tolerance, slot: Term) -> Term {
        let terms = path.terms;
        let mut aliases = Vec::new();
        let mut value = None;
        for &(written, stored) in self.writes.iter().rev() {
            match path.simplify(terms.eq(slot, written)) {
                FALSE => {}
                TRUE => {
                    value = Some(stored);
                    break;
                }
                is_same => aliases.push((is_same, stored)),
            }
        }
        let value = value.unwrap_or_else(|| self.initial(path, tolerance, slot));
        aliases
            .into_iter()
            .rev()
            .fold(value, |older, (is_same, new)| terms.ite(is_same, new, older))
    }

    /// What `slot` held when the epoch began.
    pub(crate) fn initial(&self, path: &Path<'_>, tolerance: &Tolerance, slot: Term) -> Term {
        if let Some((before, _)) = self.earlier.as_ref().filter(|it| it.1.spares(path.terms, slot))
        {
            return before.read(path, tolerance, slot);
        }
        let of = |space| path.terms.input(Input::Slot(space, self.epoch), &[slot]);
        match self.drifts(path, tolerance, slot) {
            FALSE => of(self.space),
            drifts => path.terms.ite(drifts, of(Space::Drifting(self.side)), of(self.space)),
        }
    }

    /// Whether some slot that may not drift holds different values on the two sides.
    pub(crate) fn differs(&self, other: &Self, path: &Path<'_>, tolerance: &Tolerance) -> Term {
        let terms = path.terms;
        if self.writes == other.writes {
            return FALSE;
        }
        terms.any(self.writes.iter().chain(&other.writes).map(|&(slot, _)| {
            let [a, b] = [self, other].map(|it| path.simplify(it.read(path, tolerance, slot)));
            terms.all([terms.not(self.drifts(path, tolerance, slot)), terms.ne(a, b)])
        }))
    }

    fn drifts(&self, path: &Path<'_>, tolerance: &Tolerance, slot: Term) -> Term {
        if self.space == Space::Storage { tolerance.drifts(path, slot) } else { FALSE }
    }
}
