//! The state in which the calls of a real transaction arrived.

use std::collections::BTreeSet;

use itertools::Itertools;
use revm::bytecode::Bytecode;
use revm::context::transaction::{AccessList, AccessListItem};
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
    pub(super) warm: AccessList,
}

struct Arrivals<'a> {
    wanted: &'a BTreeSet<usize>,
    declared: &'a AccessList,
    seen: usize,
    found: Vec<Arrival>,
}

/// The arrivals of the calls at the `wanted` positions.
pub(super) fn arrivals(case: &Case, wanted: &BTreeSet<usize>) -> Result<Vec<Arrival>> {
    let mut arrivals =
        Arrivals { wanted, declared: &case.tx.access_list, seen: 0, found: Vec::new() };
    exec::run(&case.recorded.pre, &case.env, &case.tx, Some(&mut arrivals), Payment::Real)?;
    Ok(arrivals.found)
}

impl Observer for Arrivals<'_> {
    fn enter(&mut self, call: Call, so_far: JournalView<'_>) -> (u64, Option<&Bytecode>) {
        let (at, gas) = (self.seen, call.gas);
        if self.wanted.contains(&at) {
            let (changes, transient) = (so_far.changes(), so_far.transient());
            // An address can be listed only once, and its slots may be in both lists.
            let items = so_far.warm().chain(self.declared.iter().cloned());
            let keys = items
                .map(|it| (it.address, it.storage_keys))
                .into_grouping_map()
                .reduce(|a, _, b| [a, b].concat());
            let warm = keys
                .into_iter()
                .map(|(address, storage_keys)| AccessListItem { address, storage_keys });
            let warm = AccessList(warm.collect());
            self.found.push(Arrival { at, call, changes, transient, warm });
        }
        self.seen += 1;
        (gas, None)
    }
}
