//! What is known on one path through the two codes, and what follows from it without a solver.

mod narrow;
mod simplify;

use std::cell::RefCell;

use alloy_primitives::U256;
use alloy_primitives::map::HashMap;

use crate::outcome::Obstacle;
use crate::term::{FALSE, Node, Op, Range, TRUE, Term, Terms};

/// A term that must be constant is tried with each of its values, if it has at most this many.
const MAX_CASES: usize = 256;

/// Why a path cannot go on as it is. Whatever stopped is tried again once a condition is settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The code jumps on this condition.
    Branch(Term),
    /// Both cases of this condition are needed, and both are likely to be possible.
    Split(Term),
    /// This condition probably follows from the path, or its negation does.
    Ask(Term),
    /// The code has done something for which the EVM halts.
    Halt,
    /// The code has touched more memory than any gas can pay for.
    Exhausted,
    Open(Obstacle),
}

/// The conditions that hold so far.
#[derive(Clone, Debug)]
pub(crate) struct Path<'a> {
    pub(crate) terms: &'a Terms,
    /// All that is known. The other fields follow from these.
    pub(crate) facts: Vec<Term>,
    bounds: HashMap<Term, Range>,
    /// For a word of which some bits are known, their mask and their values.
    known_bits: HashMap<Term, (U256, U256)>,
    /// For each term that is neither less nor greater than an earlier one, that earlier term.
    equals: HashMap<Term, Term>,
    pub(crate) is_impossible: bool,
    simplified: RefCell<HashMap<Term, Term>>,
    ranges: RefCell<HashMap<Term, Range>>,
}

impl<'a> Path<'a> {
    pub(crate) fn new(terms: &'a Terms) -> Self {
        let (facts, bounds, known_bits, equals, simplified, ranges) = Default::default();
        Self { terms, facts, bounds, known_bits, equals, is_impossible: false, simplified, ranges }
    }

    pub(crate) fn assume(&mut self, condition: Term) {
        let parts = self.terms.operands(Op::All, condition).unwrap_or([condition][..].into());
        for part in parts.into_iter().filter(|part| *part != TRUE) {
            self.facts.push(part);
            self.narrow(part, Range::only(U256::ONE));
        }
        self.forget();
    }

    /// Whether `fact` was assumed, or directly follows from one that was.
    pub(crate) fn has(&self, fact: Term) -> bool {
        self.bounds.get(&fact).is_some_and(|range| !range.lo.is_zero())
    }

    /// Drops what has been worked out, which more facts make stale, and a copy need not have.
    pub(crate) fn forget(&mut self) {
        self.simplified.get_mut().clear();
        self.ranges.get_mut().clear();
    }

    pub(crate) fn surely(&self, condition: Term) -> bool {
        self.simplify(condition) == TRUE
    }

    /// Whether `condition` holds. If the path does not say, it must `stop` for that.
    pub(crate) fn decide(&self, condition: Term, stop: fn(Term) -> Stop) -> Result<bool, Stop> {
        match self.simplify(condition) {
            TRUE => Ok(true),
            FALSE => Ok(false),
            open if self.terms.reads_gas(open) => Err(Stop::Open(Obstacle::Gas)),
            open => Err(stop(open)),
        }
    }

    /// The value of `term`, for which the path may have to be split into cases.
    pub(crate) fn value(&self, term: Term) -> Result<U256, Stop> {
        let (terms, term) = (self.terms, self.simplify(term));
        if let Some(value) = terms.value(term) {
            return Ok(value);
        }
        let has_few_values = |part: &Term| {
            let range = self.range(*part);
            range.lo < range.hi && range.hi - range.lo < U256::from(MAX_CASES)
        };
        let Range { lo, hi } = self.range(term);
        if hi - lo >= U256::from(4 * MAX_CASES) {
            return Err(Stop::Open(Obstacle::NotConstant));
        }
        // The earliest such part is likely to settle the others.
        let part = self.arithmetic_parts(term).into_iter().filter(has_few_values).min();
        let part = part.ok_or(Stop::Open(Obstacle::NotConstant))?;
        let least = terms.constant(self.range(part).lo);
        match self.decide(terms.eq(part, least), Stop::Split) {
            Ok(_) => Err(Stop::Open(Obstacle::NotConstant)),
            Err(stop) => Err(stop),
        }
    }

    /// The value of an offset or a length that is known to be small.
    pub(crate) fn small(&self, term: Term) -> Result<usize, Stop> {
        u32::try_from(self.value(term)?)
            .map_or(Err(Stop::Open(Obstacle::NotConstant)), |it| Ok(it as usize))
    }

    /// `term` and its parts, short of those that only say where an input is read.
    fn arithmetic_parts(&self, term: Term) -> Vec<Term> {
        let (mut parts, mut next) = (vec![term], 0);
        while let Some(node) = parts.get(next).filter(|_| next < 64).map(|it| self.terms.node(*it))
        {
            if !matches!(*node, Node::Input(..) | Node::Op(Op::Keccak(_), _)) {
                parts.extend(node.parts());
            }
            next += 1;
        }
        parts
    }

    pub(crate) fn range(&self, term: Term) -> Range {
        let always = self.terms.range(term);
        if always.single().is_some() {
            return always;
        } else if let Some(range) = self.ranges.borrow().get(&term) {
            return *range;
        }
        let range = self.terms.node(term).range(&|part| self.range(part));
        // Ranges that do not meet show that the path is impossible, and then either will do.
        let range = self.bounds.get(&term).map_or(range, |it| it.within(range).unwrap_or(*it));
        self.ranges.borrow_mut().insert(term, range);
        range
    }
}
