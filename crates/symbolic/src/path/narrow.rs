//! What a new fact says about the ranges and the bits of its parts.

use alloy_primitives::U256;

use super::Path;
use crate::term::{Args, Node, Op, Range, Sum, Term, Wide, ones};

impl Path<'_> {
    /// Notes that `term` lies in `range`, and what that says about its parts.
    pub(super) fn narrow(&mut self, term: Term, range: Range) {
        let (terms, before) = (self.terms, self.range(term));
        let Some(range) = before.within(range) else {
            self.is_impossible = true;
            return;
        };
        self.bounds.insert(term, range);
        if range == before {
            return;
        }
        self.ranges.get_mut().clear();
        let (holds, one) = (!range.lo.is_zero(), U256::ONE);
        match &*terms.node(term) {
            Node::Op(Op::IsZero, args) if holds => self.narrow(args[0], Range::only(U256::ZERO)),
            Node::Op(Op::IsZero, args) => self.exclude_zero(args[0]),
            Node::Op(Op::All, args) if holds => args.iter().for_each(|it| self.narrow(*it, range)),
            Node::Op(Op::All, args) => {
                let open: Args =
                    args.iter().copied().filter(|it| self.range(*it).lo.is_zero()).collect();
                if let [last] = open[..] {
                    self.narrow(last, range);
                }
            }
            Node::Op(Op::Lt, args) => {
                let (less, more) = if holds { (args[0], args[1]) } else { (args[1], args[0]) };
                let gap = if holds { one } else { U256::ZERO };
                self.narrow(less, Range::up_to(self.range(more).hi.saturating_sub(gap)));
                self.narrow(
                    more,
                    Range { lo: self.range(less).lo.saturating_add(gap), ..Range::ANY },
                );
                // One code may ask whether `a < b` where the other asks whether `b < a`.
                let reverse = terms.lt(args[1], args[0]);
                if terms.operands(Op::Lt, reverse).is_some_and(|it| it[..] == [args[1], args[0]]) {
                    if holds {
                        self.narrow(reverse, Range::only(U256::ZERO));
                    } else if self.range(reverse).hi.is_zero() {
                        self.equals.insert(less.max(more), less.min(more));
                    }
                }
            }
            Node::Sum(sum) => self.narrow_sum(sum, range),
            Node::Bits(bits) => {
                for field in bits.fields.iter().filter(|_| range.single().is_some()) {
                    let known = self.known_bits.entry(field.source).or_default();
                    known.0 |= ones(field.width) << field.from;
                    known.1 |= (range.lo >> field.at & ones(field.width)) << field.from;
                }
                if let [(source, _)] = terms.sum(term).terms[..]
                    && source != term
                {
                    self.narrow_sum(&terms.sum(term), range);
                }
            }
            _ => {}
        }
    }

    fn exclude_zero(&mut self, term: Term) {
        self.narrow(term, Range { lo: U256::ONE, ..Range::ANY });
        let Sum { constant, terms } = self.terms.sum(term);
        if let [(part, U256::ONE)] = terms[..] {
            let (Range { lo, hi }, excluded) = (self.range(part), constant.wrapping_neg());
            if lo < hi {
                let (lo, hi) = (lo + U256::from(lo == excluded), hi - U256::from(hi == excluded));
                self.narrow(part, Range { lo, hi });
            }
        }
    }

    fn narrow_sum(&mut self, sum: &Sum, range: Range) {
        if let [(part, U256::ONE)] = sum.terms[..] {
            let [lo, hi] = [range.lo, range.hi].map(|end| end.wrapping_sub(sum.constant));
            if lo <= hi {
                return self.narrow(part, Range { lo, hi });
            }
        }
        let Some(wrap) = sum.wrap(&|it| self.range(it)) else { return };
        let (least, most) = sum.span(&|it| self.range(it));
        let (least, most) = (least.wrapping_sub(wrap), most.wrapping_sub(wrap));
        // No part can rise by more than the whole has room to rise, nor fall by more.
        let up = Wide::from(range.hi).saturating_sub(least);
        let down = most.saturating_sub(Wide::from(range.lo));
        let parts = Vec::from_iter(sum.terms.iter().map(|it| (it.0, it.1, self.range(it.0))));
        for (part, factor, Range { lo, hi }) in parts {
            let (size, up, down) = match factor.bit(255) {
                true => (factor.wrapping_neg(), down, up),
                false => (factor, up, down),
            };
            let [up, down] = [up, down].map(|room| (room / Wide::from(size)).saturating_to());
            self.narrow(part, Range { lo: hi.saturating_sub(down), hi: lo.saturating_add(up) });
        }
    }
}
