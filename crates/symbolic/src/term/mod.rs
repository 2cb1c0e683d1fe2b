//! Terms: expressions over 256-bit words, each stored once, so that equal terms have equal ids.
//!
//! The constructors bring a term into a normal form. The many ways in which compilers mask, shift,
//! add and compare then give the same term, and most of a proof needs no solver.

mod bits;
mod input;
mod logic;
mod op;
mod range;
mod sum;
mod values;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use alloy_primitives::U256;
use alloy_primitives::map::{HashMap, HashSet};
use smallvec::SmallVec;

pub(crate) use self::bits::{Bits, Field, ones};
pub use self::input::{Buffer, Input, Space};
pub(crate) use self::logic::HASH_SPACING;
pub(crate) use self::op::Op;
pub(crate) use self::range::Range;
pub(crate) use self::sum::{Sum, Wide, is_negative, signed};
pub(crate) use self::values::Values;

/// A word. A condition is a word that is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Term(pub(crate) u32);

pub(crate) const FALSE: Term = Term(0);
pub(crate) const TRUE: Term = Term(1);
pub(crate) const ZERO: Term = FALSE;

pub(crate) type Args = SmallVec<[Term; 4]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    Const(U256),
    Input(Input, Args),
    Bits(Bits),
    Sum(Sum),
    Op(Op, Args),
}

#[derive(Debug)]
struct Entry {
    node: Rc<Node>,
    range: Range,
    depth: u32,
    reads_gas: bool,
}

/// The store of terms that both codes share.
#[derive(Debug)]
pub(crate) struct Terms {
    entries: RefCell<Vec<Entry>>,
    ids: RefCell<HashMap<Rc<Node>, Term>>,
    /// The length and the words of the data behind each constant hash that has been seen.
    preimages: RefCell<BTreeMap<U256, (usize, Args)>>,
    /// How many terms have been made or looked at since this was last taken.
    pub(crate) work: Cell<u64>,
}

impl Terms {
    pub(crate) fn new() -> Self {
        let (entries, ids, preimages, work) = Default::default();
        let terms = Self { entries, ids, preimages, work };
        let slots: Vec<_> = (0..64).map(|slot| terms.number(slot)).collect();
        // An optimiser works out where the items of an array start, so the code never hashes that.
        slots.into_iter().for_each(|slot| _ = terms.op(Op::Keccak(32), &[slot]));
        terms
    }

    pub(crate) fn constant(&self, value: U256) -> Term {
        self.intern(Node::Const(value))
    }

    pub(crate) fn number(&self, value: usize) -> Term {
        self.constant(U256::from(value))
    }

    pub(crate) fn newest(&self) -> Term {
        Term(self.entries.borrow().len() as u32 - 1)
    }

    pub(crate) fn node(&self, term: Term) -> Rc<Node> {
        self.work.update(|work| work + 1);
        self.entries.borrow()[term.0 as usize].node.clone()
    }

    /// The values that `term` can have on any path.
    pub(crate) fn range(&self, term: Term) -> Range {
        self.entries.borrow()[term.0 as usize].range
    }

    pub(crate) fn value(&self, term: Term) -> Option<U256> {
        self.range(term).single()
    }

    /// The value of a constant that could be an offset or a length.
    pub(crate) fn small(&self, term: Term) -> Option<usize> {
        u32::try_from(self.value(term)?).ok().map(|value| value as usize)
    }

    pub(crate) fn is_condition(&self, term: Term) -> bool {
        self.range(term).hi <= U256::ONE
    }

    pub(crate) fn depth(&self, term: Term) -> u32 {
        self.entries.borrow()[term.0 as usize].depth
    }

    pub(crate) fn reads_gas(&self, term: Term) -> bool {
        self.entries.borrow()[term.0 as usize].reads_gas
    }

    /// The operands of `term`, if it applies `op`.
    pub(crate) fn operands(&self, op: Op, term: Term) -> Option<Args> {
        match &*self.node(term) {
            Node::Op(found, args) if *found == op => Some(args.clone()),
            _ => None,
        }
    }

    /// `roots` and all that they are made of, each term after its parts.
    pub(crate) fn closure(&self, roots: impl IntoIterator<Item = Term>) -> Vec<Term> {
        let (mut pending, mut seen) = (Vec::from_iter(roots), HashSet::<Term>::default());
        while let Some(term) = pending.pop() {
            if seen.insert(term) {
                pending.extend(self.node(term).parts());
            }
        }
        let mut terms = Vec::from_iter(seen);
        terms.sort_unstable();
        terms
    }

    /// Stores `node` as it is, unless it can have only one value.
    fn intern(&self, node: Node) -> Term {
        if let Some(term) = self.ids.borrow().get(&node) {
            return *term;
        }
        let range = node.range(&|part| self.range(part));
        if let (Some(value), false) = (range.single(), matches!(node, Node::Const(_))) {
            return self.constant(value);
        }
        let parts = node.parts();
        let depth = parts.iter().map(|part| self.depth(*part) + 1).max().unwrap_or(0);
        let reads_gas = matches!(node, Node::Input(Input::Gas(..), _))
            || parts.iter().any(|part| self.reads_gas(*part));
        let (node, mut entries) = (Rc::new(node), self.entries.borrow_mut());
        let term = Term(entries.len() as u32);
        self.ids.borrow_mut().insert(node.clone(), term);
        entries.push(Entry { node, range, depth, reads_gas });
        term
    }
}

impl Node {
    pub(crate) fn parts(&self) -> Args {
        match self {
            Self::Const(_) => Args::new(),
            Self::Input(_, args) | Self::Op(_, args) => args.clone(),
            Self::Bits(bits) => bits.fields.iter().map(|field| field.source).collect(),
            Self::Sum(sum) => sum.terms.iter().map(|(term, _)| *term).collect(),
        }
    }

    /// Its value, given those of its parts. An input has none of its own.
    pub(crate) fn evaluate(&self, value_of: impl Fn(Term) -> U256) -> Option<U256> {
        Some(match self {
            Self::Const(value) => *value,
            Self::Input(..) => return None,
            Self::Bits(bits) => bits.fields.iter().fold(bits.constant, |word, field| {
                word | ((value_of(field.source) >> field.from & ones(field.width)) << field.at)
            }),
            Self::Sum(sum) => sum.terms.iter().fold(sum.constant, |total, (term, factor)| {
                total.wrapping_add(value_of(*term).wrapping_mul(*factor))
            }),
            Self::Op(op, args) => op.apply(&Vec::from_iter(args.iter().map(|it| value_of(*it)))),
        })
    }
}
