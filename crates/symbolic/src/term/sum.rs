//! Sums of multiples of terms, modulo 2^256.

use alloy_primitives::{U256, Uint};
use itertools::{EitherOrBoth, Itertools};
use smallvec::{SmallVec, smallvec};

use super::{Field, Node, Op, Range, Term, Terms, ZERO, ones};

/// An integer in two's complement, wide enough for any sum before it wraps.
pub(crate) type Wide = Uint<576, 9>;

/// A word has two to the power of this many bytes.
pub(super) const WORD_BITS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Sum {
    pub(crate) constant: U256,
    /// Each term with its factor, which is not zero, in the order of the terms.
    pub(crate) terms: SmallVec<[(Term, U256); 2]>,
}

/// A word read as a signed number.
pub(crate) fn signed(word: U256) -> Wide {
    if word.bit(255) { Wide::from(word.wrapping_neg()).wrapping_neg() } else { Wide::from(word) }
}

pub(crate) fn is_negative(number: Wide) -> bool {
    number.bit(Wide::BITS - 1)
}

impl Sum {
    pub(crate) fn plus(&self, other: &Self) -> Self {
        let merged = self.terms.iter().merge_join_by(&other.terms, |a, b| a.0.cmp(&b.0));
        let terms = merged.map(|pair| match pair {
            EitherOrBoth::Both(a, b) => (a.0, a.1.wrapping_add(b.1)),
            EitherOrBoth::Left(only) | EitherOrBoth::Right(only) => *only,
        });
        let terms = terms.filter(|(_, factor)| !factor.is_zero()).collect();
        Self { constant: self.constant.wrapping_add(other.constant), terms }
    }

    pub(crate) fn minus(&self, other: &Self) -> Self {
        self.plus(&other.times(U256::MAX))
    }

    pub(crate) fn times(&self, by: U256) -> Self {
        let terms = self.terms.iter().map(|(term, factor)| (*term, factor.wrapping_mul(by)));
        let terms = terms.filter(|(_, factor)| !factor.is_zero()).collect();
        Self { constant: self.constant.wrapping_mul(by), terms }
    }

    /// Its least and greatest value over the integers, with its factors read as signed.
    pub(crate) fn span(&self, range_of: &dyn Fn(Term) -> Range) -> (Wide, Wide) {
        let constant = Wide::from(self.constant);
        self.terms.iter().fold((constant, constant), |(lo, hi), (term, factor)| {
            let range = range_of(*term);
            let [least, most] = [range.lo, range.hi].map(|end| match *factor {
                U256::ONE => Wide::from(end),
                factor => Wide::from(end).wrapping_mul(signed(factor)),
            });
            let (least, most) = if factor.bit(255) { (most, least) } else { (least, most) };
            (lo.wrapping_add(least), hi.wrapping_add(most))
        })
    }

    /// The multiple of 2^256 that wrapping takes off it, if that is always the same.
    pub(crate) fn wrap(&self, range_of: &dyn Fn(Term) -> Range) -> Option<Wide> {
        let (lo, hi) = self.span(range_of);
        (lo >> 256 == hi >> 256).then(|| lo >> 256 << 256)
    }

    pub(super) fn range(&self, range_of: &dyn Fn(Term) -> Range) -> Range {
        match self.span(range_of) {
            (lo, hi) if lo >> 256 == hi >> 256 => {
                Range { lo: lo.wrapping_to(), hi: hi.wrapping_to() }
            }
            _ => Range::ANY,
        }
    }
}

impl Terms {
    pub(crate) fn sum(&self, term: Term) -> Sum {
        let alone = |term| Sum { constant: U256::ZERO, terms: smallvec![(term, U256::ONE)] };
        match &*self.node(term) {
            Node::Const(constant) => Sum { constant: *constant, ..Sum::default() },
            Node::Sum(sum) => sum.clone(),
            Node::Bits(bits) if let [Field { source, from, width, at }] = bits.fields[..] => {
                let reaches_top = from + width >= self.range(source).hi.bit_len();
                let field = if from == 0 && (reaches_top || at + width == 256) {
                    self.sum(source).times(U256::ONE << at)
                } else if reaches_top && from == at && from == WORD_BITS {
                    // Rounding down to whole words takes off a remainder, whose range is small.
                    self.sum(source).minus(&self.sum(self.mask(source, ones(from))))
                } else {
                    return alone(term);
                };
                field.plus(&Sum { constant: bits.constant, ..Sum::default() })
            }
            _ => alone(term),
        }
    }

    /// The simplest term that leaves the same remainder as `sum` when it is divided by 32. With
    /// this, rounding a pointer that has been rounded before changes nothing.
    pub(super) fn modulo_word(&self, sum: &Sum) -> Term {
        let mut simple = Sum { constant: sum.constant, ..Sum::default() };
        for &(term, factor) in &sum.terms {
            let whole = match self.bits(term) {
                bits if let [Field { source, from: 0, width: WORD_BITS, at: 0 }] =
                    bits.fields[..]
                    && bits.constant.is_zero() =>
                {
                    source
                }
                _ => term,
            };
            simple = simple.plus(&self.sum(whole).times(factor));
        }
        simple.constant &= ones(WORD_BITS);
        simple.terms.retain(|(_, factor)| factor.trailing_zeros() < WORD_BITS);
        self.total(simple)
    }

    pub(crate) fn total(&self, sum: Sum) -> Term {
        match sum.terms[..] {
            [] => self.constant(sum.constant),
            [(term, factor)] if sum.constant.is_zero() && factor.is_power_of_two() => {
                self.shl(term, factor.trailing_zeros())
            }
            _ => self.intern(Node::Sum(sum)),
        }
    }

    pub(crate) fn add(&self, a: Term, b: Term) -> Term {
        match (a, b) {
            (ZERO, other) | (other, ZERO) => other,
            _ => self.total(self.sum(a).plus(&self.sum(b))),
        }
    }

    pub(crate) fn sub(&self, a: Term, b: Term) -> Term {
        if b == ZERO { a } else { self.total(self.sum(a).minus(&self.sum(b))) }
    }

    /// `term` with every bit flipped.
    pub(crate) fn complement(&self, term: Term) -> Term {
        self.sub(self.constant(U256::MAX), term)
    }

    pub(crate) fn mul(&self, a: Term, b: Term) -> Term {
        let scaled = |term, by: U256| match by.is_power_of_two() {
            true => self.shl(term, by.trailing_zeros()),
            false => self.total(self.sum(term).times(by)),
        };
        let factored = |term| match self.sum(term) {
            Sum { constant: U256::ZERO, terms } if terms.len() == 1 => terms[0],
            _ => (term, U256::ONE),
        };
        match (self.value(a), self.value(b)) {
            (Some(by), _) => scaled(b, by),
            (_, Some(by)) => scaled(a, by),
            _ if self.is_condition(a) => self.ite(a, b, ZERO),
            _ if self.is_condition(b) => self.ite(b, a, ZERO),
            _ => {
                let ((a, first), (b, second)) = (factored(a), factored(b));
                scaled(self.commutative(Op::Mul, a, b), first.wrapping_mul(second))
            }
        }
    }
}
