//! Finding the solver.

use std::sync::LazyLock;

use shadowtest_symbolic::Solver;

/// The `z3` on the path, if there is one.
pub(crate) fn solver() -> Option<&'static Solver> {
    static SOLVER: LazyLock<Option<Solver>> =
        LazyLock::new(|| which::which("z3").ok().map(|program| Solver { program }));
    SOLVER.as_ref()
}
