//! What is to be proved.

use std::collections::BTreeSet;
use std::fmt;

use alloy_primitives::{Address, B256, Selector, U256};
use revm::bytecode::Bytecode;
use revm::bytecode::opcode::{ADDRESS, PUSH0};
use revm::primitives::hardfork::SpecId;
use shadowtest_evm::exec::MutantOpcode;

use crate::assumption::{Assumption, Layout};
use crate::path::Path;
use crate::term::{Buffer, FALSE, Input, Op, TRUE, Term, Terms, ones};

/// How far into an entry of a mapping a slot may lie, for entries that are structs.
const ENTRY_SLOTS: usize = 32;

/// That two codes do the same with some calls, from any state and whatever their callees answer.
#[derive(Clone, Debug)]
pub struct Problem {
    /// The code that sets the standard, and the one that is held to it.
    pub codes: [Code; 2],
    /// The fork whose opcodes exist.
    pub spec: SpecId,
    /// The account that the codes run as. With `None` it can be any.
    pub address: Option<Address>,
    /// Whether no other code runs as that account, as a proxy's does.
    pub is_only_code: bool,
    /// The calls that are covered.
    pub calls: Calls,
    /// The differences that do not count.
    pub tolerance: Tolerance,
    /// What holds of the state when a call begins.
    pub assumptions: Vec<Assumption>,
    /// Given only if the second code is the first with one instruction changed.
    pub change: Option<Change>,
}

/// A change to one instruction. Two runs that are in the same state past it can only end alike.
#[derive(Clone, Debug)]
pub struct Change {
    /// The offsets of the jumps after which a call can still come to it.
    pub(crate) branches_before: BTreeSet<usize>,
}

/// Runtime code.
#[derive(Clone)]
pub struct Code {
    /// Its bytes.
    pub bytecode: Bytecode,
    /// What the mutants' opcode does in it.
    pub mutant_opcode: Option<MutantOpcode>,
}

/// A set of calldata.
#[derive(Clone, Debug)]
pub enum Calls {
    /// All that starts with a selector, and that is well formed as far as is said here.
    Function {
        /// Its first four bytes.
        selector: Selector,
        /// Its least length.
        min_size: usize,
        /// The words that fit their types, by their offsets.
        clean: Vec<(usize, Clean)>,
    },
    /// All that starts with none of these selectors, or is too short to have one.
    Other(Vec<Selector>),
}

/// How a value of this many bits is padded to a word.
#[derive(Clone, Copy, Debug)]
pub enum Clean {
    /// With zeros on its left.
    Unsigned(usize),
    /// With copies of its sign on its left.
    Signed(usize),
    /// With zeros on its right.
    Left(usize),
}

/// Differences that are intended.
#[derive(Clone, Debug, Default)]
pub struct Tolerance {
    /// How a call fails, where it fails with both codes.
    pub revert: bool,
    /// The bytes after the text of an `Error(string)`.
    pub revert_padding: bool,
    /// What a call returns.
    pub returns: bool,
    /// The logs that have one of these first topics.
    pub events: Vec<B256>,
    /// Slots that may drift apart, so that each code finds its own value there.
    pub slots: Vec<U256>,
    /// The mappings at these slots, whose entries may drift apart in the same way. One with no layout
    /// is Solidity's, but for keys so small that they could be the slot of a Vyper mapping.
    pub mappings: Vec<(U256, Option<Layout>)>,
}

impl Problem {
    pub(crate) fn address(&self, terms: &Terms) -> Term {
        let known = self.address.map(|it| terms.constant(it.into_word().into()));
        known.unwrap_or_else(|| terms.environment(ADDRESS))
    }
}

impl Code {
    pub(crate) fn bytes(&self) -> &[u8] {
        self.bytecode.original_byte_slice()
    }

    pub(crate) fn has_opcode(&self, opcode: u8) -> bool {
        self.bytecode.iter_opcodes().any(|it| it == opcode)
    }

    pub(crate) fn is_destination(&self, pc: usize) -> bool {
        self.bytecode.legacy_jump_table().is_some_and(|table| table.is_valid(pc))
    }

    /// What the `PUSH` at `pc` pushes. Code that ends too soon goes on with zeros.
    pub(crate) fn pushed(&self, pc: usize) -> U256 {
        let (length, rest) = (usize::from(self.bytes()[pc] - PUSH0), &self.bytes()[pc + 1..]);
        let there = &rest[..length.min(rest.len())];
        U256::from_be_slice(there) << (8 * (length - there.len()))
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Code").field(&self.bytecode.hash_slow()).field(&self.mutant_opcode).finish()
    }
}

impl Calls {
    /// Every call of a function.
    pub fn of(selector: Selector) -> Self {
        Self::Function { selector, min_size: 4, clean: Vec::new() }
    }

    /// Paths that together cover these calls.
    pub(crate) fn paths<'a>(&self, terms: &'a Terms) -> Vec<Path<'a>> {
        let size = terms.size_of(Buffer::Calldata);
        let calls = |selector: &Selector| {
            let number = terms.constant(U256::from_be_slice(&selector[..]));
            terms.eq(terms.input(Input::Selector, &[]), number)
        };
        let cases = match self {
            Self::Function { selector, min_size, clean } => {
                let clean = clean.iter().map(|&(at, clean)| {
                    let word = terms.input(Input::Word(Buffer::Calldata), &[terms.number(at)]);
                    terms.eq(word, clean.applied(terms, word))
                });
                let is_long = terms.le(terms.number(*min_size), size);
                vec![terms.all(clean.chain([is_long, calls(selector)]))]
            }
            Self::Other(selectors) => {
                let others = selectors.iter().map(|it| terms.not(calls(it)));
                let long = terms.all(others.chain([terms.le(terms.number(4), size)]));
                (0..4).map(|short| terms.eq(size, terms.number(short))).chain([long]).collect()
            }
        };
        let path = |case| {
            let mut path = Path::new(terms);
            path.assume(case);
            path
        };
        cases.into_iter().map(path).collect()
    }
}

impl Clean {
    fn applied(self, terms: &Terms, word: Term) -> Term {
        match self {
            Self::Unsigned(bits) => terms.mask(word, ones(bits)),
            Self::Signed(256) => word,
            Self::Signed(bits) => terms.op(Op::SignExtend(bits), &[word]),
            Self::Left(bits) => terms.mask(word, !ones(256 - bits)),
        }
    }
}

impl Tolerance {
    pub(crate) fn lets_drift(&self) -> bool {
        !(self.slots.is_empty() && self.mappings.is_empty())
    }

    /// Whether the codes may have different values in `slot`.
    pub(crate) fn drifts(&self, path: &Path<'_>, slot: Term) -> Term {
        let terms = path.terms;
        let slots = self.slots.iter().map(|it| terms.eq(slot, terms.constant(*it)));
        let mappings = self.mappings.iter().map(|&(base, layout)| {
            lies_in(path, slot, base, layout).unwrap_or_else(|| terms.input(Input::Drifts, &[slot]))
        });
        terms.any(slots.chain(mappings))
    }
}

/// Whether `slot` lies in the mapping at `base`. `None` if its form does not say.
fn lies_in(path: &Path<'_>, slot: Term, base: U256, layout: Option<Layout>) -> Option<Term> {
    let terms = path.terms;
    let Some(hashed) = terms.hashed(slot) else {
        return (terms.range(slot).hi.bit_len() <= 64).then_some(FALSE);
    };
    if hashed.length != 64 || hashed.offset >= U256::from(ENTRY_SLOTS) {
        return Some(FALSE);
    }
    let [key, parent] =
        layout.unwrap_or_default().key_and_parent([hashed.words[0], hashed.words[1]]);
    match terms.eq(parent, terms.constant(base)) {
        _ if layout.is_none() && path.range(key).hi.bit_len() <= 16 => Some(FALSE),
        TRUE => Some(TRUE),
        is_base => Some(terms.any([is_base, lies_in(path, parent, base, layout)?])),
    }
}
