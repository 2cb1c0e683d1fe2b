//! Words that are put together from runs of bits of other words: masks, shifts and packing.

use alloy_primitives::U256;
use smallvec::{SmallVec, smallvec};

use super::sum::WORD_BITS;
use super::{Node, Op, Term, Terms, ZERO};

/// A constant and some fields, no two of which share a bit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Bits {
    pub(crate) constant: U256,
    pub(crate) fields: SmallVec<[Field; 2]>,
}

/// The `width` bits of `source` from bit `from` up, moved to bit `at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Field {
    pub(crate) source: Term,
    pub(crate) from: usize,
    pub(crate) width: usize,
    pub(crate) at: usize,
}

/// The word whose lowest `bits` bits are set.
pub(crate) fn ones(bits: usize) -> U256 {
    !(U256::MAX << bits)
}

impl Bits {
    /// The bits that can be set.
    pub(crate) fn occupied(&self) -> U256 {
        self.fields.iter().fold(self.constant, |mask, it| mask | ones(it.width) << it.at)
    }

    /// Adds the `width` bits of `other` from bit `from` up, at bit `at`, where this has none yet.
    pub(crate) fn place(&mut self, other: &Self, from: usize, width: usize, at: usize) {
        self.constant |= (other.constant >> from & ones(width)) << at;
        for field in &other.fields {
            let (start, end) = (field.at.max(from), (field.at + field.width).min(from + width));
            if start < end {
                self.fields.push(Field {
                    source: field.source,
                    from: field.from + start - field.at,
                    width: end - start,
                    at: at + start - from,
                });
            }
        }
    }

    /// Both together, if they share no bit.
    pub(crate) fn joined(mut self, other: &Self) -> Option<Self> {
        (self.occupied() & other.occupied()).is_zero().then(|| {
            self.place(other, 0, 256, 0);
            self
        })
    }
}

impl Terms {
    pub(crate) fn bits(&self, term: Term) -> Bits {
        match &*self.node(term) {
            Node::Const(constant) => Bits { constant: *constant, ..Bits::default() },
            Node::Bits(bits) => bits.clone(),
            _ => {
                let width = self.range(term).hi.bit_len();
                let fields = smallvec![Field { source: term, from: 0, width, at: 0 }];
                Bits { constant: U256::ZERO, fields }
            }
        }
    }

    pub(crate) fn pack(&self, mut bits: Bits) -> Term {
        bits.fields.sort_unstable_by_key(|field| field.at);
        bits.fields.dedup_by(|next, last| {
            let continues = next.source == last.source
                && (next.from, next.at) == (last.from + last.width, last.at + last.width);
            last.width += if continues { next.width } else { 0 };
            continues
        });
        match bits.fields[..] {
            [] => self.constant(bits.constant),
            [Field { source, from: 0, width, at: 0 }]
                if bits.constant.is_zero() && width >= self.range(source).hi.bit_len() =>
            {
                source
            }
            _ => self.intern(Node::Bits(bits)),
        }
    }

    /// The `width` bits of `term` from bit `from` up, moved to bit `at`.
    pub(crate) fn slice(&self, term: Term, from: usize, width: usize, at: usize) -> Term {
        let mut bits = Bits::default();
        bits.place(&self.bits(term), from, width, at);
        self.pack(bits)
    }

    pub(crate) fn shl(&self, term: Term, by: usize) -> Term {
        self.slice(term, 0, 256 - by.min(256), by.min(256))
    }

    pub(crate) fn shr(&self, term: Term, by: usize) -> Term {
        self.slice(term, by.min(256), 256 - by.min(256), 0)
    }

    pub(crate) fn mask(&self, term: Term, mut mask: U256) -> Term {
        let source = match &*self.node(term) {
            Node::Op(Op::SignExtend(bits), args) if mask.bit_len() <= *bits => self.bits(args[0]),
            Node::Sum(sum) if mask == ones(WORD_BITS) => self.bits(self.modulo_word(sum)),
            _ => self.bits(term),
        };
        let mut kept = Bits::default();
        while !mask.is_zero() {
            let from = mask.trailing_zeros();
            let width = (mask >> from).trailing_ones();
            kept.place(&source, from, width, from);
            mask &= !ones(from + width);
        }
        self.pack(kept)
    }

    pub(crate) fn address(&self, word: Term) -> Term {
        self.mask(word, ones(160))
    }

    pub(crate) fn and(&self, a: Term, b: Term) -> Term {
        match (self.value(a), self.value(b)) {
            (Some(mask), _) => self.mask(b, mask),
            (_, Some(mask)) => self.mask(a, mask),
            _ if a == b => a,
            _ if self.is_condition(a) && self.is_condition(b) => self.all([a, b]),
            _ => self.commutative(Op::And, a, b),
        }
    }

    pub(crate) fn or(&self, a: Term, b: Term) -> Term {
        if let Some(joined) = self.bits(a).joined(&self.bits(b)) {
            return self.pack(joined);
        }
        match (self.value(a), self.value(b)) {
            (Some(set), _) => self.or(a, self.mask(b, !set)),
            (_, Some(set)) => self.or(self.mask(a, !set), b),
            _ if a == b => a,
            _ if self.is_condition(a) && self.is_condition(b) => self.any([a, b]),
            _ => self.commutative(Op::Or, a, b),
        }
    }

    pub(crate) fn xor(&self, a: Term, b: Term) -> Term {
        if let Some(joined) = self.bits(a).joined(&self.bits(b)) {
            return self.pack(joined);
        }
        // Flipping all the bits that a word can have subtracts it.
        let flips = |mask: Term, word: Term| {
            let is_full = |it: U256| it == ones(it.bit_len()) && it >= self.range(word).hi;
            self.value(mask).is_some_and(is_full).then(|| self.sub(mask, word))
        };
        match () {
            () if a == b => ZERO,
            () => flips(a, b).or(flips(b, a)).unwrap_or_else(|| self.commutative(Op::Xor, a, b)),
        }
    }
}
