//! Terms as integers, in which solvers handle 256-bit arithmetic far better than
//! in bit vectors. What integers cannot express becomes a function of which little is known, so a
//! formula without a model has none over words either.

use alloy_primitives::U256;
use itertools::Itertools;

use super::{Encoding, Script};
use crate::term::{HASH_SPACING, Input, Node, Op, Sum, Term, Wide, is_negative, signed};

impl Script<'_> {
    pub(super) fn begin_integers(&mut self) {
        self.line(format!("(define-fun M () Int {})", power(256)));
        self.line(format!(
            "(define-fun signed ((x Int)) Int (ite (< x {}) x (- x M)))",
            power(255)
        ));
    }

    pub(super) fn declare_integer(&mut self, term: Term) {
        let (node, name) = (self.terms.node(term), self.word(term));
        let value = match &*node {
            Node::Const(_) => return,
            Node::Input(input, args) => {
                self.unknown(term, &format!("{input:?}"), args);
                if let Input::Word(buffer) = input {
                    let size = self.apply(&format!("{:?}", Input::Size(*buffer)), &[]);
                    self.assert(format!("(=> (>= {} {size}) (= {name} 0))", self.word(args[0])));
                }
                return;
            }
            Node::Op(op @ Op::Keccak(_), args) => {
                self.unknown(term, &format!("{op:?}"), args);
                return self.keep_apart(term);
            }
            Node::Op(op @ (Op::Exp | Op::Clz), args) => {
                return self.unknown(term, &format!("{op:?}"), args);
            }
            Node::Op(op @ (Op::Lt | Op::IsZero | Op::All | Op::Overflows), args) => {
                let formula = self.formula(*op, args);
                self.line(format!("(define-fun b{} () Bool {formula})", term.0));
                format!("(ite b{} 1 0)", term.0)
            }
            Node::Op(op, args) => self.operation(term, *op, args),
            Node::Sum(sum) => self.wrapped(sum),
            Node::Bits(bits) => {
                let fields = bits.fields.iter().map(|field| {
                    let mut value = self.word(field.source);
                    if field.from > 0 {
                        value = format!("(div {value} {})", power(field.from));
                    }
                    if field.from + field.width < self.terms.range(field.source).hi.bit_len() {
                        value = format!("(mod {value} {})", power(field.width));
                    }
                    format!("(* {} {value})", power(field.at))
                });
                format!("(+ {} {})", bits.constant, fields.format(" "))
            }
        };
        self.line(format!("(define-fun {name} () Int {value})"));
    }

    /// Hashes of different data are different, and far apart.
    fn keep_apart(&mut self, hash: Term) {
        let (terms, name) = (self.terms, self.word(hash));
        for other in self.hashes.clone() {
            let earlier = self.word(other);
            let apart = format!(
                "(>= {name} (+ {earlier} {HASH_SPACING})) (>= {earlier} (+ {name} {HASH_SPACING}))"
            );
            let same = match (&*terms.node(hash), &*terms.node(other)) {
                (Node::Op(op, args), Node::Op(other_op, others)) if op == other_op => {
                    let words = args.iter().zip(others);
                    let words =
                        words.map(|(a, b)| format!("(= {} {})", self.word(*a), self.word(*b)));
                    format!("(and true {})", words.format(" "))
                }
                _ => "false".into(),
            };
            self.assert(format!("(or {same} {apart})"));
        }
        self.hashes.push(hash);
    }

    fn formula(&mut self, op: Op, args: &[Term]) -> String {
        match (op, &*self.terms.node(args[0])) {
            (Op::Lt, _) => format!("(< {} {})", self.word(args[0]), self.word(args[1])),
            (Op::Overflows, _) => {
                format!("(>= {} M)", self.product(self.word(args[0]), self.word(args[1])))
            }
            (Op::All, _) => format!("(and {})", args.iter().map(|it| self.bool(*it)).format(" ")),
            _ if self.terms.is_condition(args[0]) => format!("(not {})", self.bool(args[0])),
            (_, Node::Sum(sum)) if let Some(wraps) = self.wraps(sum) => {
                let (lo, linear) = (sum.span(&|it| self.terms.range(it)).0, self.linear(sum));
                let reached = wraps.into_iter().filter(|wrap| !is_negative(wrap.wrapping_sub(lo)));
                format!(
                    "(or false {})",
                    reached.map(|it| format!("(= {linear} {})", integer(it))).format(" ")
                )
            }
            _ => format!("(= {} 0)", self.word(args[0])),
        }
    }

    fn linear(&self, sum: &Sum) -> String {
        let parts =
            sum.terms.iter().map(|it| format!("(* {} {})", integer(signed(it.1)), self.word(it.0)));
        format!("(+ {} {})", sum.constant, parts.format(" "))
    }

    /// The multiples of 2^256 that wrapping can take off `sum`, least first, if there are few.
    fn wraps(&self, sum: &Sum) -> Option<Vec<Wide>> {
        let (lo, hi) = sum.span(&|it| self.terms.range(it));
        let first = lo >> 256 << 256;
        let count = usize::try_from(hi.wrapping_sub(first) >> 256).ok().filter(|it| *it < 4)?;
        Some((0..=count).map(|nth| Wide::from(nth).wrapping_shl(256).wrapping_add(first)).collect())
    }

    fn wrapped(&self, sum: &Sum) -> String {
        let linear = self.linear(sum);
        let Some(wraps) = self.wraps(sum) else { return format!("(mod {linear} M)") };
        let mut wraps = wraps.into_iter().map(integer);
        let least = format!("(- x {})", wraps.next().unwrap_or_default());
        let value =
            wraps.fold(least, |less, wrap| format!("(ite (>= x {wrap}) (- x {wrap}) {less})"));
        format!("(let ((x {linear})) {value})")
    }

    fn operation(&mut self, term: Term, op: Op, args: &[Term]) -> String {
        let [a, b, c] =
            [0, 1, 2].map(|at| args.get(at).map(|it| self.word(*it)).unwrap_or_default());
        let unless_zero = |divisor: &str, value: String| format!("(ite (= {divisor} 0) 0 {value})");
        let size = |word: &str| format!("(abs (signed {word}))");
        let with_sign = |is_negative: String, value: String| {
            format!("(let ((x {value})) (ite (and {is_negative} (> x 0)) (- M x) x))")
        };
        match op {
            Op::Mul if self.terms.range(term).hi < U256::MAX => self.product(a, b),
            Op::Mul => format!("(mod {} M)", self.product(a, b)),
            Op::Div => unless_zero(&b, self.divide("div", a, b.clone())),
            Op::Mod => unless_zero(&b, self.divide("mod", a, b.clone())),
            Op::SDiv => {
                let is_negative = format!("(xor (< (signed {a}) 0) (< (signed {b}) 0))");
                unless_zero(&b, with_sign(is_negative, self.divide("div", size(&a), size(&b))))
            }
            Op::SMod => {
                let is_negative = format!("(< (signed {a}) 0)");
                unless_zero(&b, with_sign(is_negative, self.divide("mod", size(&a), size(&b))))
            }
            Op::AddMod => unless_zero(&c, self.divide("mod", format!("(+ {a} {b})"), c.clone())),
            Op::MulMod => {
                let product = self.product(a, b);
                unless_zero(&c, self.divide("mod", product, c.clone()))
            }
            Op::SignExtend(bits) => {
                format!("(ite (< {a} {}) {a} (+ {a} (- M {})))", power(bits - 1), power(bits))
            }
            Op::And => self.and(&a, &b),
            Op::Or => format!("(- (+ {a} {b}) {})", self.and(&a, &b)),
            Op::Xor => format!("(- (+ {a} {b}) (* 2 {}))", self.and(&a, &b)),
            Op::Shl => {
                let factor = self.two_to(args[0]);
                format!("(mod {} M)", self.product(b, factor))
            }
            Op::Shr => {
                let divisor = self.two_to(args[0]);
                self.divide("div", b, divisor)
            }
            Op::Sar => {
                // A negative number shifts as its complement does.
                let (divisor, is_negative) = (self.two_to(args[0]), format!("(< (signed {b}) 0)"));
                let shifted =
                    self.divide("div", format!("(ite {is_negative} (- M 1 {b}) {b})"), divisor);
                format!("(ite {is_negative} (- M 1 {shifted}) {shifted})")
            }
            Op::Ite => format!("(ite {} {b} {c})", self.bool(args[0])),
            Op::Exp | Op::Clz | Op::Keccak(_) | Op::Lt | Op::IsZero | Op::All | Op::Overflows => {
                unreachable!("`declare` handles these")
            }
        }
    }

    fn and(&mut self, a: &str, b: &str) -> String {
        let [and, swapped] =
            [[a, b], [b, a]].map(|args| self.apply("and", &args.map(String::from)));
        self.assert(format!(
            "(and (= {and} {swapped}) (<= 0 {and} {a}) (<= {and} {b}) (< (- (+ {a} {b}) {and}) M) \
             (=> (= {a} {b}) (= {and} {a})))"
        ));
        and
    }

    /// Whether an operation on this operand may be written as it is.
    fn is_exact(&mut self, operand: &str) -> bool {
        let is_number = operand.bytes().all(|byte| byte.is_ascii_digit());
        self.is_nonlinear |= !is_number;
        is_number || self.encoding == Encoding::Integers
    }

    fn product(&mut self, a: String, b: String) -> String {
        if self.is_exact(&a) || self.is_exact(&b) {
            return format!("(* {a} {b})");
        }
        let [product, swapped] =
            [[&a, &b], [&b, &a]].map(|args| self.apply("*", &args.map(String::clone)));
        self.assert(format!(
            "(and (= {product} {swapped}) (ite (or (= {a} 0) (= {b} 0)) (= {product} 0) \
             (and (>= {product} {a}) (>= {product} {b}))))"
        ));
        product
    }

    /// A quotient or a remainder of numbers that are not negative. It is free for a divisor of 0.
    fn divide(&mut self, operation: &str, a: String, b: String) -> String {
        if self.is_exact(&b) {
            return format!("({operation} {a} {b})");
        }
        let result = self.apply(operation, &[a.clone(), b.clone()]);
        let is_less = if operation == "mod" { format!("(< {result} {b})") } else { "true".into() };
        self.assert(format!("(=> (> {b} 0) (and (<= 0 {result} {a}) {is_less}))"));
        result
    }

    /// The factor of a shift.
    fn two_to(&mut self, exponent: Term) -> String {
        let (name, most) =
            (self.word(exponent), self.terms.range(exponent).hi.saturating_to::<usize>());
        if let Some(exponent) = self.terms.value(exponent) {
            return power(exponent.saturating_to::<usize>().min(256));
        } else if !self.is_exact(&name) {
            let factor = self.apply("2^", &[name]);
            self.assert(format!("(<= 1 {factor} M)"));
            return factor;
        }
        let cases = (0..most.min(256)).map(|it| format!("(ite (= {name} {it}) {} ", power(it)));
        format!("{}{}{}", cases.format(""), power(most.min(256)), ")".repeat(most.min(256)))
    }
}

fn power(exponent: usize) -> String {
    (Wide::ONE << exponent).to_string()
}

fn integer(number: Wide) -> String {
    if is_negative(number) { format!("(- {})", number.wrapping_neg()) } else { number.to_string() }
}
