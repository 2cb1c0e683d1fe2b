//! Comparisons and conditions.

use alloy_primitives::U256;

use super::{
    Args, FALSE, Field, Node, Op, Range, Sum, TRUE, Term, Terms, Wide, ZERO, is_negative, ones,
};

/// The hashes of different data are taken to be at least this far apart, so that the fields of one
/// entry of a mapping never lie in another.
pub(crate) const HASH_SPACING: U256 = U256::from_limbs([1 << 32, 0, 0, 0]);

/// A hash plus a small offset.
pub(crate) struct Hashed {
    pub(crate) length: usize,
    pub(crate) words: Args,
    pub(crate) offset: U256,
}

impl Terms {
    pub(crate) fn not(&self, condition: Term) -> Term {
        self.is_zero(condition)
    }

    pub(crate) fn is_set(&self, word: Term) -> Term {
        self.not(self.is_zero(word))
    }

    pub(crate) fn all(&self, conditions: impl IntoIterator<Item = Term>) -> Term {
        let mut all = Args::new();
        for condition in conditions.into_iter().filter(|it| *it != TRUE) {
            all.extend(self.operands(Op::All, condition).unwrap_or([condition][..].into()));
        }
        all.sort_unstable();
        all.dedup();
        let is_denied = |it: &Term| {
            self.operands(Op::IsZero, *it)
                .is_some_and(|it| all.contains(&it[0]) && self.is_condition(it[0]))
        };
        match all[..] {
            [] => TRUE,
            [only] => only,
            _ if all.iter().any(is_denied) => FALSE,
            _ => self.intern(Node::Op(Op::All, all)),
        }
    }

    pub(crate) fn any(&self, conditions: impl IntoIterator<Item = Term>) -> Term {
        self.not(self.all(conditions.into_iter().map(|it| self.not(it))))
    }

    pub(crate) fn ite(&self, condition: Term, then: Term, otherwise: Term) -> Term {
        match condition {
            TRUE => then,
            FALSE => otherwise,
            _ if then == otherwise => then,
            _ if self.is_condition(then) && self.is_condition(otherwise) => {
                let unless = self.not(condition);
                match (then, otherwise) {
                    (TRUE, _) => self.any([condition, otherwise]),
                    (_, TRUE) => self.any([unless, then]),
                    _ => self.any([self.all([condition, then]), self.all([unless, otherwise])]),
                }
            }
            _ => self.intern(Node::Op(Op::Ite, [condition, then, otherwise][..].into())),
        }
    }

    pub(crate) fn eq(&self, a: Term, b: Term) -> Term {
        match (a, b) {
            _ if a == b => TRUE,
            (ZERO, other) | (other, ZERO) => self.is_zero(other),
            _ => self.fieldwise(a, b).unwrap_or_else(|| self.is_zero(self.sub(a, b))),
        }
    }

    /// Compares two packed words field by field, so that the fields that they share drop out.
    fn fieldwise(&self, a: Term, b: Term) -> Option<Term> {
        let (Node::Bits(of_a), Node::Bits(of_b)) = (&*self.node(a), &*self.node(b)) else {
            return None;
        };
        let starts = of_a
            .fields
            .iter()
            .map(|it| it.at)
            .filter(|at| of_b.fields.iter().any(|it| it.at == *at));
        let cut = starts.max().filter(|at| *at > 0)?;
        let [high, low] = [(cut, 256 - cut), (0, cut)].map(|(from, width)| {
            self.eq(self.slice(a, from, width, 0), self.slice(b, from, width, 0))
        });
        Some(self.all([high, low]))
    }

    pub(crate) fn ne(&self, a: Term, b: Term) -> Term {
        self.not(self.eq(a, b))
    }

    pub(crate) fn is_zero(&self, word: Term) -> Term {
        let plain = |word| self.intern(Node::Op(Op::IsZero, [word][..].into()));
        match &*self.node(word) {
            Node::Op(Op::IsZero, args) if self.is_condition(args[0]) => args[0],
            Node::Op(Op::Or, args) => self.all(args.iter().map(|it| self.is_zero(*it))),
            Node::Op(Op::Xor, args) => self.eq(args[0], args[1]),
            Node::Op(Op::Ite, args) if args[1..].iter().any(|it| self.value(*it).is_some()) => {
                self.ite(args[0], self.is_zero(args[1]), self.is_zero(args[2]))
            }
            Node::Bits(bits) if let [Field { source, from, width, at }] = bits.fields[..] => {
                match () {
                    () if !bits.constant.is_zero() => FALSE,
                    () if at > 0 => self.is_zero(self.shr(word, at)),
                    () if from > 0 && from + width >= self.range(source).hi.bit_len() => {
                        self.lt(source, self.constant(U256::ONE << from))
                    }
                    () => plain(word),
                }
            }
            Node::Sum(sum) => {
                // A difference and its negation are the same equation.
                let is_flipped = sum.terms[0].1.bit(255);
                let sum = if is_flipped { sum.times(U256::MAX) } else { sum.clone() };
                self.solved(&sum).unwrap_or_else(|| plain(self.total(sum)))
            }
            _ => plain(word),
        }
    }

    /// The usual form of an equation that compilers write in several ways.
    fn solved(&self, sum: &Sum) -> Option<Term> {
        for (term, factor) in sum.terms.iter().filter(|it| [U256::ONE, U256::MAX].contains(&it.1)) {
            // The equation says that `term` equals this.
            let other = || self.total(self.sum(*term).minus(&sum.times(*factor)));
            match &*self.node(*term) {
                _ if sum.terms.len() == 1 && sum.constant.is_zero() => {
                    return Some(self.is_zero(*term));
                }
                _ if sum.terms.len() == 1 && self.is_condition(*term) && other() == TRUE => {
                    return Some(*term);
                }
                Node::Op(Op::Keccak(length), words) => {
                    let Some(hashed) = self.hashed(other()) else { continue };
                    let words = words.iter().zip(&hashed.words).map(|(a, b)| self.eq(*a, *b));
                    let is_alike = hashed.length == *length && hashed.offset.is_zero();
                    return Some(if is_alike { self.all(words) } else { FALSE });
                }
                // This is the check that a product has not overflowed.
                Node::Op(Op::Div, args) if self.mul(args[1], other()) == args[0] => {
                    let fits = self.not(self.overflows(args[1], other()));
                    return Some(self.ite(self.is_zero(args[1]), self.is_zero(other()), fits));
                }
                // This is the check that a word has no bits beyond its type.
                Node::Bits(bits)
                    if let [Field { source, from: 0, width, at: 0 }] = bits.fields[..]
                        && bits.constant.is_zero()
                        && source == other() =>
                {
                    return Some(self.le(source, self.constant(ones(width))));
                }
                _ => {}
            }
        }
        None
    }

    /// `term` as a hash of known data plus a small offset, which may be negative.
    pub(crate) fn hashed(&self, term: Term) -> Option<Hashed> {
        let Sum { constant, terms } = self.sum(term);
        let reach: U256 = HASH_SPACING >> 1;
        match terms[..] {
            [] => {
                let near = constant.saturating_sub(reach)..constant.saturating_add(reach);
                let preimages = self.preimages.borrow();
                let (hash, (length, words)) = preimages.range(near).next()?;
                let offset = constant.wrapping_sub(*hash);
                Some(Hashed { length: *length, words: words.clone(), offset })
            }
            [(hash, U256::ONE)] if constant.wrapping_add(reach) < HASH_SPACING => {
                let Node::Op(Op::Keccak(length), words) = &*self.node(hash) else { return None };
                Some(Hashed { length: *length, words: words.clone(), offset: constant })
            }
            _ => None,
        }
    }

    pub(super) fn overflows(&self, a: Term, b: Term) -> Term {
        let above = |by: U256, term| match U256::MAX.checked_div(by) {
            Some(most) => self.lt(self.constant(most), term),
            None => FALSE,
        };
        match (self.value(a), self.value(b)) {
            (Some(by), _) => above(by, b),
            (_, Some(by)) => above(by, a),
            _ => self.commutative(Op::Overflows, a, b),
        }
    }

    pub(crate) fn le(&self, a: Term, b: Term) -> Term {
        self.not(self.lt(b, a))
    }

    pub(crate) fn slt(&self, a: Term, b: Term) -> Term {
        let half = self.constant(U256::ONE << 255);
        self.lt(self.add(a, half), self.add(b, half))
    }

    pub(crate) fn lt(&self, a: Term, b: Term) -> Term {
        self.lt_within(a, b, &|term| self.range(term))
    }

    /// Whether `a` is less than `b`, wherever all terms keep to these ranges.
    pub(crate) fn lt_within(&self, a: Term, b: Term, range_of: &dyn Fn(Term) -> Range) -> Term {
        match (range_of(a), range_of(b)) {
            (a, b) if a.hi < b.lo => return TRUE,
            (of_a, of_b) if a == b || of_a.lo >= of_b.hi => return FALSE,
            _ => {}
        }
        let (left, right) = (self.sum(a), self.sum(b));
        if let Some(condition) = self.lt_unwrapped(&left, &right, range_of) {
            return condition;
        }
        // These are the checks that a sum or a difference has not wrapped.
        let (added, taken) = (left.minus(&right), right.minus(&left));
        let has = |whole: &Sum, part: &Sum| {
            !part.terms.is_empty() && part.terms.iter().all(|it| whole.terms.contains(it))
        };
        let is_complement =
            |sum: &Sum| !sum.terms.is_empty() && sum.terms.iter().all(|it| it.1.bit(255));
        if has(&left, &right) {
            self.carries(b, self.total(added))
        } else if has(&right, &left) {
            self.plain_lt(a, self.total(taken.times(U256::MAX)))
        } else if is_complement(&left) {
            self.carries(self.complement(a), b)
        } else {
            self.plain_lt(a, b)
        }
    }

    /// Whether the sum of two words does not fit in one.
    fn carries(&self, a: Term, b: Term) -> Term {
        let is_swapped = self.value(a).is_some() || (self.value(b).is_none() && a > b);
        let (a, b) = if is_swapped { (b, a) } else { (a, b) };
        self.plain_lt(self.complement(b), a)
    }

    /// Compares two sums that cannot wrap as integers, so that what they share cancels.
    fn lt_unwrapped(
        &self,
        left: &Sum,
        right: &Sum,
        range_of: &dyn Fn(Term) -> Range,
    ) -> Option<Term> {
        let is_modest = |factor: U256| factor.min(factor.wrapping_neg()).bit_len() < 250;
        left.terms.iter().chain(&right.terms).all(|it| is_modest(it.1)).then_some(())?;
        let exact = |sum: &Sum| Some(Wide::from(sum.constant).wrapping_sub(sum.wrap(range_of)?));
        let constant = exact(left)?.wrapping_sub(exact(right)?);
        let difference = Sum { constant: U256::ZERO, ..left.minus(right) };
        let (least, most) = difference.span(range_of);
        if is_negative(most.wrapping_add(constant)) {
            return Some(TRUE);
        } else if !is_negative(least.wrapping_add(constant)) {
            return Some(FALSE);
        }
        let side = |difference: &Sum, constant: Wide| {
            let constant = if is_negative(constant) { Wide::ZERO } else { constant };
            let terms = difference.terms.iter().copied().filter(|it| !it.1.bit(255)).collect();
            let side = Sum { constant: constant.wrapping_to(), terms };
            (constant.bit_len() <= 256 && side.wrap(range_of)?.is_zero()).then(|| self.total(side))
        };
        let right = side(&difference.times(U256::MAX), constant.wrapping_neg())?;
        Some(self.plain_lt(side(&difference, constant)?, right))
    }

    /// A constant is always put on the right.
    fn plain_lt(&self, a: Term, b: Term) -> Term {
        match (self.value(a), self.value(b)) {
            (Some(a), Some(b)) => self.constant(U256::from(a < b)),
            (Some(U256::MAX), _) => FALSE,
            (Some(least), _) => self.not(self.plain_lt(b, self.constant(least + U256::ONE))),
            (_, Some(U256::ONE)) if self.operands(Op::IsZero, a).is_none() => self.is_zero(a),
            (_, Some(U256::MAX)) => self.ne(a, b),
            (_, Some(limit))
                if limit.is_power_of_two()
                    && let Some(args) = self.operands(Op::Or, a) =>
            {
                self.all(args.iter().map(|it| self.lt(*it, b)))
            }
            _ => self.intern(Node::Op(Op::Lt, [a, b][..].into())),
        }
    }
}
