//! The words that a call gets from outside, of which a proof assumes nothing.

use alloy_primitives::U256;
use revm::bytecode::opcode as op;

use super::{Node, Range, Term, Terms, ZERO, ones};

/// No block has the gas for calldata or an answer of 64 MiB.
const SIZE_BITS: usize = 26;

/// An unknown function of its arguments, which are named here in brackets.
///
/// Calls are numbered from 1. An *epoch* is the number of the last call that could change the
/// chain's state, or 0 before the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// What this opcode reads, which stays the same throughout a call, (for its operand).
    Environment(u8),
    /// What this opcode reads in an epoch (of an address).
    Account(u8, u32),
    /// Whether (an address) has the code that is being compared.
    HasOwnCode,
    /// The first four bytes of the calldata, padded with zeros.
    Selector,
    /// The length of a buffer.
    Size(Buffer),
    /// The word of a buffer (at an offset), padded with zeros.
    Word(Buffer),
    /// The value (of a slot) at the start of an epoch.
    Slot(Space, u32),
    /// Whether (a slot) lies in storage in which the codes may differ.
    Drifts,
    /// Whether the call with this number succeeds.
    Success(u32),
    /// The gas left, as one side reads it for the nth time.
    Gas(usize, u32),
    /// What `ecrecover` finds (for four words), or zero.
    Signer,
    /// The SHA-256 hash of this many bytes (in words).
    Sha256(usize),
    /// The Keccak hash of data whose length is not constant (by four words for each part).
    Digest,
    /// Any position in the data that is compared after this many calls.
    Index(usize),
    /// A word that changes in a loop.
    Free(u32),
}

/// Bytes that come from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Buffer {
    /// The calldata.
    Calldata,
    /// What the call with this number returns or reverts with.
    Answer(u32),
}

/// A map from slots to words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// The contract's storage.
    Storage,
    /// Its transient storage.
    Transient,
    /// The storage in which the codes may differ, as this side has it.
    Drifting(usize),
}

impl Input {
    pub(super) fn range(self) -> Range {
        Range::up_to(ones(match self {
            Self::Environment(op::ADDRESS | op::CALLER | op::ORIGIN | op::COINBASE)
            | Self::Signer => 160,
            Self::Environment(op::TIMESTAMP | op::NUMBER | op::CHAINID | op::GASLIMIT)
            | Self::Gas(..) => 64,
            Self::Selector => 32,
            Self::Size(_) | Self::Account(op::EXTCODESIZE, _) => SIZE_BITS,
            Self::HasOwnCode | Self::Drifts | Self::Success(_) => 1,
            Self::Digest => return Range::HASH,
            _ => 256,
        }))
    }
}

impl Terms {
    pub(crate) fn input(&self, input: Input, args: &[Term]) -> Term {
        match (input, args) {
            (Input::Word(buffer), [offset]) => self.word_of(buffer, *offset),
            _ => self.intern(Node::Input(input, args.into())),
        }
    }

    pub(crate) fn environment(&self, opcode: u8) -> Term {
        self.input(Input::Environment(opcode), &[])
    }

    pub(crate) fn size_of(&self, buffer: Buffer) -> Term {
        self.input(Input::Size(buffer), &[])
    }

    /// A word at a constant offset is cut from the ABI's words, so that overlapping reads agree.
    fn word_of(&self, buffer: Buffer, offset: Term) -> Term {
        let word = |at: Term| self.intern(Node::Input(Input::Word(buffer), [at][..].into()));
        if self.range(offset).lo > ones(SIZE_BITS) {
            return ZERO;
        }
        let Some(offset) = self.small(offset) else { return word(offset) };
        let start = if buffer == Buffer::Calldata { 4 } else { 0 };
        let skipped = (offset + 32 - start) % 32;
        let first = match offset.checked_sub(skipped) {
            Some(aligned) => word(self.number(aligned)),
            None => self.input(Input::Selector, &[]),
        };
        let second = word(self.number(offset + 32 - skipped));
        self.or(self.shl(first, 8 * skipped), self.shr(second, 256 - 8 * skipped))
    }

    /// The first `bytes` bytes of `word`, followed by zeros.
    pub(crate) fn leading(&self, word: Term, bytes: usize) -> Term {
        self.mask(word, !(U256::MAX >> (8 * bytes)))
    }
}
