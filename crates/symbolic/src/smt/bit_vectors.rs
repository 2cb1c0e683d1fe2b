//! Terms as 256-bit vectors. Of a hash, they say only that it is a function with no collisions.

use alloy_primitives::U256;
use itertools::Itertools;

use super::Script;
use crate::term::{Node, Op, Term, ones};

impl Script<'_> {
    pub(super) fn declare_bits(&mut self, term: Term) {
        let node = self.terms.node(term);
        let value = match &*node {
            Node::Const(_) => return,
            Node::Input(input, args) => return self.unknown(term, &format!("{input:?}"), args),
            Node::Op(op @ (Op::Exp | Op::Keccak(_)), args) => {
                self.unknown(term, &format!("{op:?}"), args);
                for (at, arg) in args.iter().enumerate().filter(|_| *op != Op::Exp) {
                    let inverse = self.apply(&format!("word {at} of {op:?}"), &[self.word(term)]);
                    self.assert(format!("(= {inverse} {})", self.word(*arg)));
                }
                return;
            }
            Node::Sum(sum) => {
                sum.terms.iter().fold(self.number(sum.constant), |total, (part, factor)| {
                    format!("(bvadd {total} (bvmul {} {}))", self.number(*factor), self.word(*part))
                })
            }
            Node::Bits(bits) => {
                bits.fields.iter().fold(self.number(bits.constant), |word, field| {
                    let [from, mask, at] =
                        [U256::from(field.from), ones(field.width), U256::from(field.at)]
                            .map(|it| self.number(it));
                    format!(
                        "(bvor {word} (bvshl (bvand (bvlshr {} {from}) {mask}) {at}))",
                        self.word(field.source)
                    )
                })
            }
            Node::Op(op, args) => self.operation_on_bits(term, *op, args),
        };
        self.line(format!("(define-fun {} () {} {value})", self.word(term), self.sort()));
    }

    fn operation_on_bits(&mut self, term: Term, op: Op, args: &[Term]) -> String {
        let [a, b, c] =
            [0, 1, 2].map(|at| args.get(at).map(|it| self.word(*it)).unwrap_or_default());
        let [zero, one] = [U256::ZERO, U256::ONE].map(|it| self.number(it));
        let dividing = |function| format!("(ite (= {b} {zero}) {zero} ({function} {a} {b}))");
        let wide =
            |function| format!("({function} ((_ zero_extend 256) {a}) ((_ zero_extend 256) {b}))");
        let modulo = |whole| {
            format!(
                "(ite (= {c} {zero}) {zero} ((_ extract 255 0) (bvurem {whole} ((_ zero_extend 256) {c}))))"
            )
        };
        let formula = match op {
            Op::Mul => return format!("(bvmul {a} {b})"),
            Op::Div => return dividing("bvudiv"),
            Op::SDiv => return dividing("bvsdiv"),
            Op::Mod => return dividing("bvurem"),
            Op::SMod => return dividing("bvsrem"),
            Op::AddMod => return modulo(wide("bvadd")),
            Op::MulMod => return modulo(wide("bvmul")),
            Op::SignExtend(bits) => {
                return format!(
                    "((_ sign_extend {}) ((_ extract {} 0) {a}))",
                    256 - bits,
                    bits - 1
                );
            }
            Op::And => return format!("(bvand {a} {b})"),
            Op::Or => return format!("(bvor {a} {b})"),
            Op::Xor => return format!("(bvxor {a} {b})"),
            Op::Shl => return format!("(bvshl {b} {a})"),
            Op::Shr => return format!("(bvlshr {b} {a})"),
            Op::Sar => return format!("(bvashr {b} {a})"),
            Op::Clz => {
                return (0..256).fold(self.number(U256::from(256)), |lower, bit| {
                    format!(
                        "(ite (= ((_ extract {bit} {bit}) {a}) #b1) {} {lower})",
                        self.number(U256::from(255 - bit))
                    )
                });
            }
            Op::Ite => return format!("(ite {} {b} {c})", self.bool(args[0])),
            Op::Overflows => format!("(distinct ((_ extract 511 256) {}) {zero})", wide("bvmul")),
            Op::Lt => format!("(bvult {a} {b})"),
            Op::IsZero => format!("(= {a} {zero})"),
            Op::All => format!("(and {})", args.iter().map(|it| self.bool(*it)).format(" ")),
            Op::Exp | Op::Keccak(_) => unreachable!("`declare_bits` handles these"),
        };
        self.line(format!("(define-fun b{} () Bool {formula})", term.0));
        format!("(ite b{} {one} {zero})", term.0)
    }
}
