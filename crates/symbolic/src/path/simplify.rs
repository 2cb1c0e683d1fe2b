//! Terms in the normal form that a path's facts allow.

use super::Path;
use crate::term::{Args, Bits, Buffer, Field, Input, Node, Op, Sum, Term, ZERO, ones};

impl Path<'_> {
    /// A term with the same value as `term` on this path, in the normal form that the path allows.
    pub(crate) fn simplify(&self, term: Term) -> Term {
        if self.terms.value(term).is_some() {
            return term;
        } else if let Some(simple) = self.simplified.borrow().get(&term) {
            return *simple;
        }
        let known = |term| Some(self.terms.constant(self.range(term).single()?));
        let simple = known(term).unwrap_or_else(|| {
            let rebuilt = self.rebuild(term);
            let rebuilt = self.equals.get(&rebuilt).copied().unwrap_or(rebuilt);
            known(rebuilt).unwrap_or(rebuilt)
        });
        self.simplified.borrow_mut().insert(term, simple);
        simple
    }

    fn rebuild(&self, term: Term) -> Term {
        let (terms, node) = (self.terms, self.terms.node(term));
        let parts = node.parts();
        let args: Args = parts.iter().map(|part| self.simplify(*part)).collect();
        match &*node {
            Node::Bits(bits) => self.repack(bits, &args),
            Node::Op(Op::Lt, _) => {
                let condition = terms.lt_within(args[0], args[1], &|it| self.range(it));
                if condition == term { term } else { self.settled(condition) }
            }
            Node::Op(Op::Or, _)
                if let Some(bits) = self.trim(args[0]).joined(&self.trim(args[1])) =>
            {
                terms.pack(bits)
            }
            Node::Input(input @ Input::Word(buffer), _) => {
                let (word, size) = (terms.input(*input, &args), self.range(terms.size_of(*buffer)));
                match (terms.small(args[0]), size.single()) {
                    _ if self.range(args[0]).lo >= size.hi => ZERO,
                    _ if args != parts && terms.value(args[0]).is_some() => self.simplify(word),
                    (Some(at), Some(size)) => terms.leading(word, size.to::<usize>() - at),
                    _ => word,
                }
            }
            Node::Input(Input::Selector, _) => {
                let size = self.range(terms.size_of(Buffer::Calldata)).hi.to::<usize>();
                terms.mask(term, !ones(32 - 8 * size.min(4)))
            }
            _ if args == parts => term,
            Node::Const(_) => term,
            Node::Input(input, _) => terms.input(*input, &args),
            Node::Op(op, _) => self.settled(terms.op(*op, &args)),
            Node::Sum(sum) => {
                let parts =
                    args.iter().zip(&sum.terms).map(|(new, old)| terms.sum(*new).times(old.1));
                let start = Sum { constant: sum.constant, ..Sum::default() };
                terms.total(parts.fold(start, |total, part| total.plus(&part)))
            }
        }
    }

    /// A constructor can split a condition into several, of which the path may settle some.
    fn settled(&self, term: Term) -> Term {
        match self.terms.operands(Op::All, term) {
            Some(all) => self.terms.all(all.into_iter().filter(|it| self.range(*it).lo.is_zero())),
            None => term,
        }
    }

    /// `bits` with these `sources`, less the masks that the path makes needless.
    fn repack(&self, bits: &Bits, sources: &[Term]) -> Term {
        let terms = self.terms;
        let mut new = Bits { constant: bits.constant, ..Bits::default() };
        for (field, &source) in bits.fields.iter().zip(sources) {
            let known = self.known_bits.get(&source).or(self.known_bits.get(&field.source));
            // A field that is known only in part stays whole, since facts may be about all of it.
            let known = known.filter(|it| (ones(field.width) << field.from & !it.0).is_zero());
            let source = known.map_or(source, |(_, values)| terms.constant(*values));
            new.place(&self.trim(source), field.from, field.width, field.at);
        }
        match new.fields[..] {
            [Field { source, from, width, at }]
                if new.constant.is_zero() && from + width >= self.range(source).hi.bit_len() =>
            {
                terms.slice(source, from, 256 - from.max(at), at)
            }
            _ => terms.pack(new),
        }
    }

    /// The bits of `term`, less those that are zero on this path since their source is small.
    fn trim(&self, term: Term) -> Bits {
        let mut bits = self.terms.bits(term);
        bits.fields.retain(|field| {
            let length = self.range(field.source).hi.bit_len();
            field.width = field.width.min(length.saturating_sub(field.from));
            field.width > 0
        });
        bits
    }
}
