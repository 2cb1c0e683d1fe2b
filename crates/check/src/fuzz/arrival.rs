//! The state in which the calls of a real transaction arrived.

use std::collections::BTreeSet;

use revm::bytecode::Bytecode;
use shadowtest_evm::exec::{Call, JournalView, Observer, Payment};
use shadowtest_evm::{Outcome, Result, Transient, exec};
use shadowtest_recording::Case;

/// A call, and what its transaction had done before it.
pub(super) struct Arrival {
    /// The call's position in the transaction's trace.
    pub(super) at: usize,
    pub(super) call: Call,
    pub(super) changes: Outcome,
    pub(super) transient: Vec<Transient>,
}

struct Arrivals<'a> {
    wanted: &'a BTreeSet<usize>,
    seen: usize,
    found: Vec<Arrival>,
}

/// The arrivals of the calls at the `wanted` positions.
pub(super) fn arrivals(case: &Case, wanted: &BTreeSet<usize>) -> Result<Vec<Arrival>> {
    let mut arrivals = Arrivals { wanted, seen: 0, found: Vec::new() };
    exec::run(&case.recorded.pre, &case.env, &case.tx, Some(&mut arrivals), Payment::Real)?;
    Ok(arrivals.found)
}

impl Observer for Arrivals<'_> {
    fn enter(&mut self, call: Call, so_far: JournalView<'_>) -> (u64, Option<&Bytecode>) {
        let (at, gas) = (self.seen, call.gas);
        if self.wanted.contains(&at) {
            let (changes, transient) = (so_far.changes(), so_far.transient());
            self.found.push(Arrival { at, call, changes, transient });
        }
        self.seen += 1;
        (gas, None)
    }
}
