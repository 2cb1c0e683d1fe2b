//! Intervals that a term's value cannot leave.

use alloy_primitives::U256;

use super::{Node, Op, Term, ones};

/// The words from `lo` to `hi`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    pub(crate) lo: U256,
    pub(crate) hi: U256,
}

impl Range {
    pub(crate) const ANY: Self = Self::up_to(U256::MAX);

    /// Nobody can find data whose hash is this close to either end of the words.
    pub(crate) const HASH: Self = Self {
        lo: U256::from_limbs([0, 1, 0, 0]),
        hi: U256::from_limbs([0, u64::MAX, u64::MAX, u64::MAX]),
    };

    pub(crate) const fn up_to(hi: U256) -> Self {
        Self { lo: U256::ZERO, hi }
    }

    pub(crate) fn only(value: U256) -> Self {
        Self { lo: value, hi: value }
    }

    pub(crate) fn single(self) -> Option<U256> {
        (self.lo == self.hi).then_some(self.lo)
    }

    pub(crate) fn within(self, other: Self) -> Option<Self> {
        let (lo, hi) = (self.lo.max(other.lo), self.hi.min(other.hi));
        (lo <= hi).then_some(Self { lo, hi })
    }

    fn condition(surely: bool, never: bool) -> Self {
        Self { lo: U256::from(surely), hi: U256::from(surely || !never) }
    }
}

impl Node {
    /// Its range, given those of its parts.
    pub(crate) fn range(&self, range_of: &dyn Fn(Term) -> Range) -> Range {
        match self {
            Self::Const(value) => Range::only(*value),
            Self::Input(input, _) => input.range(),
            Self::Sum(sum) => sum.range(range_of),
            Self::Bits(bits) => {
                bits.fields.iter().fold(Range::only(bits.constant), |all, field| {
                    let (source, mask) = (range_of(field.source), ones(field.width));
                    let (lo, hi) = (source.lo >> field.from, source.hi >> field.from);
                    let (lo, hi) = if lo & !mask == hi & !mask {
                        (lo & mask, hi & mask)
                    } else {
                        (U256::ZERO, mask)
                    };
                    Range { lo: all.lo | lo << field.at, hi: all.hi | hi << field.at }
                })
            }
            Self::Op(op, args) => op.range(args, range_of),
        }
    }
}

impl Op {
    fn range(self, args: &[Term], range_of: &dyn Fn(Term) -> Range) -> Range {
        let arg = |at: usize| range_of(args[at]);
        let below = |modulus: Range| modulus.hi.saturating_sub(U256::ONE);
        match self {
            Self::Mul => match arg(0).hi.checked_mul(arg(1).hi) {
                Some(hi) => Range { lo: arg(0).lo * arg(1).lo, hi },
                None => Range::ANY,
            },
            Self::Overflows => Range::condition(
                arg(0).lo.checked_mul(arg(1).lo).is_none(),
                arg(0).hi.checked_mul(arg(1).hi).is_some(),
            ),
            Self::Div if arg(1).lo.is_zero() => Range::up_to(arg(0).hi),
            Self::Div => Range { lo: arg(0).lo / arg(1).hi, hi: arg(0).hi / arg(1).lo },
            Self::Mod => Range::up_to(arg(0).hi.min(below(arg(1)))),
            Self::AddMod | Self::MulMod => Range::up_to(below(arg(2))),
            Self::And => Range::up_to(arg(0).hi.min(arg(1).hi)),
            Self::Or | Self::Xor => Range::up_to(ones(arg(0).hi.max(arg(1).hi).bit_len())),
            Self::Shr => Range::up_to(arg(1).hi),
            Self::Clz => Range::up_to(U256::from(256)),
            Self::Lt => Range::condition(arg(0).hi < arg(1).lo, arg(0).lo >= arg(1).hi),
            Self::IsZero => Range::condition(arg(0).hi.is_zero(), !arg(0).lo.is_zero()),
            Self::All => Range::condition(
                args.iter().all(|arg| !range_of(*arg).lo.is_zero()),
                args.iter().any(|arg| range_of(*arg).hi.is_zero()),
            ),
            Self::Ite => Range { lo: arg(1).lo.min(arg(2).lo), hi: arg(1).hi.max(arg(2).hi) },
            Self::Keccak(_) => Range::HASH,
            Self::SDiv | Self::SMod | Self::Exp | Self::SignExtend(_) | Self::Shl | Self::Sar => {
                Range::ANY
            }
        }
    }
}
