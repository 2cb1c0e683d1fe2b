//! Terms in SMT-LIB. A formula that has no model in any of the encodings has none over words.

mod bit_vectors;
mod integers;

use std::collections::BTreeSet;

use alloy_primitives::U256;
use itertools::Itertools;

use crate::term::{Node, Op, Term, Terms};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    /// Integers, with little said about a product, a quotient or a shift of two unknowns but that
    /// equal operands give equal results.
    Linear,
    Integers,
    /// These are exact for bitwise operations too, and far slower for arithmetic.
    BitVectors,
}

/// The declarations of some terms, with all that holds of them on any path.
pub(crate) struct Script<'a> {
    terms: &'a Terms,
    pub(crate) encoding: Encoding,
    pub(crate) text: String,
    functions: BTreeSet<String>,
    hashes: Vec<Term>,
    /// Whether [`Encoding::Integers`] says more than [`Encoding::Linear`].
    pub(crate) is_nonlinear: bool,
}

impl<'a> Script<'a> {
    /// `closure` has each term after its parts.
    pub(crate) fn new(terms: &'a Terms, closure: &[Term], encoding: Encoding) -> Self {
        let (text, functions, hashes) = Default::default();
        let mut script = Self { terms, encoding, text, functions, hashes, is_nonlinear: false };
        if encoding == Encoding::BitVectors {
            closure.iter().for_each(|term| script.declare_bits(*term));
        } else {
            script.begin_integers();
            closure.iter().for_each(|term| script.declare_integer(*term));
        }
        script
    }

    pub(crate) fn word(&self, term: Term) -> String {
        self.terms.value(term).map_or_else(|| format!("t{}", term.0), |value| self.number(value))
    }

    /// A condition as a formula.
    pub(crate) fn bool(&self, term: Term) -> String {
        match *self.terms.node(term) {
            Node::Op(Op::Lt | Op::IsZero | Op::All | Op::Overflows, _) => format!("b{}", term.0),
            _ => format!("(= {} {})", self.word(term), self.number(U256::ONE)),
        }
    }

    fn number(&self, value: U256) -> String {
        if self.encoding == Encoding::BitVectors {
            format!("#x{value:064x}")
        } else {
            value.to_string()
        }
    }

    fn sort(&self) -> &'static str {
        if self.encoding == Encoding::BitVectors { "(_ BitVec 256)" } else { "Int" }
    }

    fn line(&mut self, line: String) {
        self.text += &line;
        self.text.push('\n');
    }

    fn assert(&mut self, formula: String) {
        self.line(format!("(assert {formula})"));
    }

    /// Declares a term of which the solver knows only the range and that it is a function.
    fn unknown(&mut self, term: Term, function: &str, args: &[Term]) {
        let (name, range) = (self.word(term), self.terms.range(term));
        let value = self.apply(function, &args.iter().map(|it| self.word(*it)).collect_vec());
        self.line(format!("(define-fun {name} () {} {value})", self.sort()));
        let at_most = if self.encoding == Encoding::BitVectors { "bvule" } else { "<=" };
        let [lo, hi] = [range.lo, range.hi].map(|end| self.number(end));
        self.assert(format!("(and ({at_most} {lo} {name}) ({at_most} {name} {hi}))"));
    }

    fn apply(&mut self, function: &str, args: &[String]) -> String {
        let (name, sort) = (format!("|{function}/{}|", args.len()), self.sort());
        if self.functions.insert(name.clone()) {
            self.line(format!(
                "(declare-fun {name} ({}) {sort})",
                vec![sort; args.len()].join(" ")
            ));
        }
        if args.is_empty() { name } else { format!("({name} {})", args.join(" ")) }
    }
}
