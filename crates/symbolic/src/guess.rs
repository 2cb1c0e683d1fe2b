//! Values to try where the solver cannot find any, since unknowns are multiplied or divided.
//! With one operand of each such operation fixed, what is left is linear.

use alloy_primitives::U256;

use crate::term::{Node, Op, Term, Terms};

/// This many steps of Pollard's method find most factors of up to 34 bits.
const FACTORING_STEPS: usize = 1 << 17;

/// Sets of facts that fix operands, the likeliest first. `closure` is that of the `facts`, and
/// `value_of` gives a term's value in a model that ignores what products and quotients are.
pub(crate) fn guesses(
    terms: &Terms,
    facts: &[Term],
    closure: &[Term],
    value_of: &dyn Fn(Term) -> U256,
) -> Vec<Vec<Term>> {
    let is = |term, value| terms.eq(term, terms.constant(value));
    let mut guesses = Vec::new();
    for (operands, product) in facts.iter().filter_map(|fact| known_product(terms, *fact)) {
        let factors = factor(product).into_iter().flat_map(|factor| [factor, product / factor]);
        guesses.extend(factors.map(|factor| vec![is(operands[0], factor)]));
    }
    for side in [1, 0] {
        let fixed = closure.iter().filter_map(|term| match &*terms.node(*term) {
            Node::Op(Op::Mul | Op::Overflows | Op::MulMod, args) => Some(args[side]),
            Node::Op(Op::Div | Op::Mod | Op::SDiv | Op::SMod, args) => Some(args[1]),
            _ => None,
        });
        let is_plain = |term: &Term| {
            !terms
                .closure([*term])
                .iter()
                .any(|it| matches!(*terms.node(*it), Node::Op(Op::Mul | Op::Div, _)))
        };
        guesses
            .push(fixed.filter(is_plain).map(|operand| is(operand, value_of(operand))).collect());
    }
    guesses.retain(|guess| !guess.is_empty());
    guesses
}

/// The operands of a product that `fact` says is a constant, and that constant.
fn known_product(terms: &Terms, fact: Term) -> Option<([Term; 2], U256)> {
    let difference = terms.sum(terms.operands(Op::IsZero, fact)?[0]);
    let [(product, U256::ONE)] = difference.terms[..] else { return None };
    Some((
        terms.operands(Op::Mul, product)?[..].try_into().ok()?,
        difference.constant.wrapping_neg(),
    ))
}

/// A proper divisor of `number`, if one is soon found.
fn factor(number: U256) -> Option<U256> {
    let small = (2..256).map(U256::from).find(|it| *it < number && (number % *it).is_zero());
    small.or_else(|| {
        let next = |x: U256| x.mul_mod(x, number).add_mod(U256::ONE, number);
        let walks = std::iter::successors(Some((U256::ONE, next(U256::ONE))), |&(a, b)| {
            Some((next(a), next(next(b))))
        });
        let divisors =
            walks.take(FACTORING_STEPS).map(|(slow, fast)| slow.abs_diff(fast).gcd(number));
        divisors.take_while(|it| *it != number).find(|it| *it != U256::ONE)
    })
}
