//! The values of terms in a model.

use alloy_primitives::U256;
use alloy_primitives::map::HashMap;

use super::{Term, Terms};

/// The values of some terms and of all their parts.
pub(crate) struct Values(HashMap<Term, U256>);

impl Values {
    /// A hash has the value that the model gives it, unless it `is_real`.
    pub(crate) fn new(
        terms: &Terms,
        closure: &[Term],
        model: &HashMap<Term, U256>,
        is_real: impl Fn(Term) -> bool,
    ) -> Self {
        let mut values = Self(HashMap::default());
        for &term in closure {
            let given = model.get(&term).copied();
            let value = terms.node(term).evaluate(|part| values.of(part));
            let value = if is_real(term) { value.or(given) } else { given.or(value) };
            values.0.insert(term, value.unwrap_or_default());
        }
        values
    }

    pub(crate) fn of(&self, term: Term) -> U256 {
        self.0.get(&term).copied().unwrap_or_default()
    }
}
