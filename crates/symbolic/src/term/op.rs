//! The operations that are neither sums nor bit fields, and what they compute.

use alloy_primitives::{U256, keccak256};
use revm::interpreter::instructions::i256::{i256_div, i256_mod};

use super::{Node, Term, Terms, ZERO, ones};

/// Those named after an opcode take their operands in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Mul,
    /// Whether a product does not fit in a word.
    Overflows,
    Div,
    SDiv,
    Mod,
    SMod,
    AddMod,
    MulMod,
    Exp,
    /// Extends the sign of a number that has this many bits.
    SignExtend(usize),
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Sar,
    Clz,
    Lt,
    IsZero,
    /// Whether all of some conditions hold.
    All,
    /// If, then, else.
    Ite,
    /// The hash of this many bytes, in words that are padded with zeros.
    Keccak(usize),
}

impl Op {
    pub(crate) fn apply(self, args: &[U256]) -> U256 {
        let shift = || args[0].saturating_to::<usize>().min(256);
        match self {
            Self::Mul => args[0].wrapping_mul(args[1]),
            Self::Overflows => U256::from(args[0].checked_mul(args[1]).is_none()),
            Self::Div => args[0].checked_div(args[1]).unwrap_or_default(),
            Self::SDiv => i256_div(args[0], args[1]),
            Self::Mod => args[0].checked_rem(args[1]).unwrap_or_default(),
            Self::SMod => i256_mod(args[0], args[1]),
            Self::AddMod => args[0].add_mod(args[1], args[2]),
            Self::MulMod => args[0].mul_mod(args[1], args[2]),
            Self::Exp => args[0].wrapping_pow(args[1]),
            Self::SignExtend(bits) => (args[0] << (256 - bits)).arithmetic_shr(256 - bits),
            Self::And => args[0] & args[1],
            Self::Or => args[0] | args[1],
            Self::Xor => args[0] ^ args[1],
            Self::Shl => args[1] << shift(),
            Self::Shr => args[1] >> shift(),
            Self::Sar => args[1].arithmetic_shr(shift().min(255)),
            Self::Clz => U256::from(args[0].leading_zeros()),
            Self::Lt => U256::from(args[0] < args[1]),
            Self::IsZero => U256::from(args[0].is_zero()),
            Self::All => U256::from(args.iter().all(|arg| !arg.is_zero())),
            Self::Ite => args[if args[0].is_zero() { 2 } else { 1 }],
            Self::Keccak(length) => {
                let bytes = args.iter().flat_map(U256::to_be_bytes::<32>).take(length);
                keccak256(Vec::from_iter(bytes)).into()
            }
        }
    }
}

impl Terms {
    pub(crate) fn op(&self, op: Op, args: &[Term]) -> Term {
        if let Some(values) = args.iter().map(|arg| self.value(*arg)).collect::<Option<Vec<_>>>() {
            let value = op.apply(&values);
            if let Op::Keccak(length) = op {
                self.preimages.borrow_mut().insert(value, (length, args.into()));
            }
            return self.constant(value);
        }
        let exponent =
            |term| self.value(term).filter(|it| it.is_power_of_two()).map(|it| it.trailing_zeros());
        let shift = |term| self.value(term).map(|it| it.saturating_to::<usize>().min(256));
        let is_unsigned = |term| !self.range(term).hi.bit(255);
        match (op, args) {
            (Op::Mul, &[a, b]) => self.mul(a, b),
            (Op::Overflows, &[a, b]) => self.overflows(a, b),
            (Op::Div, &[a, b]) if let Some(by) = exponent(b) => self.shr(a, by),
            (Op::Mod, &[a, b]) if let Some(bits) = exponent(b) => self.mask(a, ones(bits)),
            (Op::Div | Op::SDiv | Op::Mod | Op::SMod, [ZERO, _] | [_, ZERO]) => ZERO,
            (Op::Exp, &[a, b]) if self.small(b) == Some(2) => self.mul(a, a),
            (Op::Exp, &[a, b]) if self.small(a) == Some(2) => {
                self.op(Op::Shl, &[b, self.number(1)])
            }
            (Op::SignExtend(bits), &[a]) => match self.mask(a, ones(bits)) {
                low if self.range(low).hi.bit_len() < bits => low,
                low => self.intern(Node::Op(op, [low][..].into())),
            },
            (Op::And, &[a, b]) => self.and(a, b),
            (Op::Or, &[a, b]) => self.or(a, b),
            (Op::Xor, &[a, b]) => self.xor(a, b),
            (Op::Shl, &[by, a]) if let Some(by) = shift(by) => self.shl(a, by),
            (Op::Shr, &[by, a]) if let Some(by) = shift(by) => self.shr(a, by),
            (Op::Sar, &[_, a]) if is_unsigned(a) => self.op(Op::Shr, args),
            (Op::Lt, &[a, b]) => self.lt(a, b),
            (Op::IsZero, &[a]) => self.is_zero(a),
            (Op::All, _) => self.all(args.iter().copied()),
            (Op::Ite, &[condition, a, b]) => self.ite(condition, a, b),
            _ => self.intern(Node::Op(op, args.into())),
        }
    }

    /// Byte `index` of `word`, counted from the left, or zero if there is none.
    pub(crate) fn byte(&self, index: Term, word: Term) -> Term {
        let shift = self.sub(self.number(248), self.shl(index, 3));
        let byte = self.mask(self.op(Op::Shr, &[shift, word]), ones(8));
        self.ite(self.lt(index, self.number(32)), byte, ZERO)
    }

    pub(super) fn commutative(&self, op: Op, a: Term, b: Term) -> Term {
        self.intern(Node::Op(op, [a.min(b), a.max(b)][..].into()))
    }
}
