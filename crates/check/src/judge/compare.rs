//! What differs between the deployed code's run and the port's, less what the manifest accepts.

use std::collections::BTreeSet;

use alloy_primitives::{Address, Log};
use itertools::Itertools;
use shadowtest_evm::{Difference, Field, Outcome, Sides, Unknown};

use crate::port::Accept;
use crate::trace::{End, Placement, RunSetup, Trace};

/// All that is wrong with a run of the port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunDifferences {
    /// Differences in status, logs and state.
    pub differences: Vec<Difference>,
    /// The positions of the calls that end differently, even if their callers do not care.
    pub calls: Vec<usize>,
    /// State that only the port's run read, and that the recording lacks.
    pub unknown: Vec<Unknown>,
    /// The positions of the first outgoing calls that differ. Only generated calls compare these.
    pub outgoing: Option<Sides<Option<usize>>>,
}

impl RunDifferences {
    /// Compares two runs, and returns the positions of the `accepts` that it needed as well.
    /// `setup` is that of the deployed code's run.
    pub(super) fn new(
        setup: &RunSetup<'_>,
        placement: &Placement,
        accepts: &[Accept],
        deployed: &Trace,
        port: &Trace,
    ) -> (Self, BTreeSet<usize>) {
        let mut used = placement.accepted.clone();
        let mut accepted = |covers: &dyn Fn(&Accept) -> bool| {
            accepts.iter().position(covers).inspect(|at| _ = used.insert(*at)).is_some()
        };
        let replaced = port.frames.iter().filter(|frame| frame.replaced);
        let owns = |address: Address| {
            placement.holds(address) || replaced.clone().any(|frame| frame.call.runs_as == address)
        };
        let covers_slot = |accept: &Accept, address, slot| {
            let preimage = |hash| {
                let sources = [&port.preimages, &deployed.preimages, &placement.preimages];
                sources.into_iter().find_map(|preimages| preimages.get(&hash).copied())
            };
            accept.covers_slot(slot, preimage) && owns(address)
        };

        let mut differences = differences(&deployed.run.outcome, &port.run.outcome, placement);
        differences.retain_mut(|difference| match difference {
            Difference::State((address, Field::Slot(slot)), _) => {
                !accepted(&|accept| covers_slot(accept, *address, *slot))
            }
            Difference::Logs(logs) => {
                let mut counts =
                    |log: &Log| !accepted(&|accept| accept.covers_log(log) && owns(log.address));
                logs.expected.retain(&mut counts);
                logs.actual.retain(&mut counts);
                logs.expected != logs.actual
            }
            _ => true,
        });

        let mut calls = Vec::new();
        for (position, frame, counterpart) in port.pairs(deployed) {
            if frame.replaced
                && !frame.ends_like(counterpart)
                && !accepted(&|accept| accept.covers_end(counterpart, frame))
            {
                calls.push(position);
            }
        }

        if calls.is_empty() && differences.is_empty() && !setup.generated {
            // A caller may catch a failure and leave no trace of it.
            calls.extend(port.newly_failing(deployed));
        }

        let unknown = (!setup.generated).then(|| guessed(placement, deployed, port));
        let unknown = unknown.into_iter().flatten().filter(|unknown| {
            !matches!(*unknown, Unknown::Slot(address, slot) if accepted(&|accept| accept.is_new && covers_slot(accept, address, slot)))
        });
        let unknown = unknown.collect();
        let outgoing = setup.generated.then(|| first_other_call(deployed, port)).flatten();
        let outgoing =
            outgoing.filter(|_| !accepted(&|accept| accept.covers_outgoing(&port.frames[0].call)));
        (Self { differences, calls, unknown, outgoing }, used)
    }

    /// Whether nothing is wrong.
    pub fn is_empty(&self) -> bool {
        !self.shows_difference() && self.unknown.is_empty()
    }

    /// Whether the runs did something different, beyond reading other state.
    pub(super) fn shows_difference(&self) -> bool {
        !self.differences.is_empty() || !self.calls.is_empty() || self.outgoing.is_some()
    }
}

/// Whether two runs have the same effects, with no accepted difference needed.
pub(crate) fn effects_agree(deployed: &Outcome, port: &Outcome, placement: &Placement) -> bool {
    differences(deployed, port, placement).is_empty()
}

/// How the effects of two runs differ, gas aside. What the migration wrote counts as the port's.
fn differences(deployed: &Outcome, port: &Outcome, placement: &Placement) -> Vec<Difference> {
    let mut differences = deployed.differences(port);
    differences.retain(|difference| !matches!(difference, Difference::Gas(_)));
    for &(key, value) in &placement.unaccepted {
        if differences.iter().all(|difference| difference.key() != Some(key)) {
            differences.push(Difference::State(key, Sides::new(None, Some(value))));
        }
    }
    differences
}

/// The first outgoing calls that differ. Calls to precompiles are left out as a detail of how the
/// code works, and so are the calls of a frame that fails, since they are undone with it.
fn first_other_call(deployed: &Trace, port: &Trace) -> Option<Sides<Option<usize>>> {
    let outgoing = |trace: &Trace| {
        let succeeded = (0..trace.frames.len())
            .filter(|&at| trace.frames[at].replaced && trace.frames[at].end == End::Ok);
        let made = succeeded.flat_map(|at| trace.children(at));
        made.filter(|&at| !trace.frames[at].call.is_to_precompile()).sorted().collect_vec()
    };
    fn what(trace: &Trace, at: Option<usize>) -> Option<impl PartialEq> {
        at.map(|at| trace.frames[at].call.identity())
    }
    let pairs = outgoing(deployed)
        .into_iter()
        .zip_longest(outgoing(port))
        .map(|pair| pair.left_and_right());
    pairs
        .map(|(expected, actual)| Sides::new(expected, actual))
        .find(|at| what(deployed, at.expected) != what(port, at.actual))
}

/// What the port took for empty without knowing, less what the deployed code's run also lacked.
pub(super) fn guessed(placement: &Placement, deployed: &Trace, port: &Trace) -> BTreeSet<Unknown> {
    let mut unknown: BTreeSet<_> =
        port.unknown().chain(placement.unknown.iter().copied()).collect();
    deployed.run.unknown.iter().for_each(|empty| _ = unknown.remove(empty));
    unknown
}
