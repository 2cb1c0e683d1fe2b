//! What recordings know of a contract: its code, its latest state, and the calls that it got.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use alloy_primitives::{Address, B256};
use itertools::Itertools;
use revm::bytecode::Bytecode;
use shadowtest_evm::World;
use shadowtest_recording::{Block, Case, RecordingSet, Target};

use super::Step;
use super::arrival::arrivals;
use crate::entry_point::EntryPoint;
use crate::trace::{End, RunSetup, Trace};

/// Only the newest transactions are read, so that start-up does not grow with the recordings.
const NEWEST: usize = 100;

const MAX_OPENINGS: usize = 12;

#[derive(Debug)]
pub(super) struct RecordedState {
    /// The account that was called most.
    pub(super) contract: Address,
    /// The code that the port replaces.
    pub(super) code: Bytecode,
    /// The account that has that code, which is another if `contract` is a proxy.
    pub(super) implementation: Address,
    /// The contract and the accounts that it called, as the last transaction left them.
    pub(super) world: World,
    pub(super) calls: Vec<Step>,
    /// Some of those calls, each unlike the others.
    pub(super) openings: Vec<Opening>,
    /// The contracts that `contract` called, each with whether it ran as a library.
    pub(super) callees: BTreeMap<Address, bool>,
    /// The entry points that real calls have succeeded in.
    pub(super) succeeded: BTreeSet<EntryPoint>,
    /// The block of the last transaction, and where it is recorded.
    pub(super) block: Arc<Block>,
    pub(super) source: Arc<Path>,
}

/// A real call, with the state in which it arrived.
#[derive(Debug)]
pub(super) struct Opening {
    pub(super) step: Step,
    pub(super) world: World,
    pub(super) transaction: B256,
    pub(super) block: Arc<Block>,
}

/// The positions in `trace` of the calls that the contract received. Where the replaced code runs
/// by delegation, the call that counts is the one to the delegating account.
pub(super) fn received(trace: &Trace) -> Vec<usize> {
    let replaced = (0..trace.frames.len()).filter(|&at| trace.frames[at].replaced);
    let called = replaced.filter_map(|at| {
        (0..=at)
            .rev()
            .find(|&outer| trace.frames[outer].after > at && !trace.frames[outer].call.delegates())
    });
    called.filter(|&at| !trace.frames[at].call.creates()).dedup().collect()
}

impl RecordedState {
    pub(super) fn find(target: Target, recordings: &RecordingSet) -> Option<Self> {
        let loading = target.transactions(recordings).collect_vec();
        // A recording that cannot be run fails its own trial.
        let runs = loading.iter().rev().filter_map(|(stored, position)| {
            let case = stored.case(*position).ok()?;
            let trace = RunSetup::faithful(&case, target).run().ok()?;
            let received = received(&trace);
            (!received.is_empty()).then_some((case, trace, received))
        });
        let mut runs = runs.take(NEWEST).collect_vec();
        runs.reverse();
        let called = runs
            .iter()
            .flat_map(|(_, trace, received)| received.iter().map(|&at| &trace.frames[at].call));
        // An account that only delegates to the code is the last choice.
        let counts = called.map(|call| (call.code == Some(call.to), call.to)).counts();
        let (_, contract) =
            counts.into_iter().max_by_key(|&((own, address), count)| (own, count, address))?.0;

        let (mut world, mut calls, mut callees) = (World::default(), Vec::new(), BTreeMap::new());
        let mut code = None;
        for (case, trace, received) in &runs {
            let mut involved = BTreeSet::new();
            for &at in received {
                let call = &trace.frames[at].call;
                calls.push(Step { to: contract, answers: Some(Vec::new()), ..call.into() });
                involved.extend((call.to == contract).then_some(call.from));
                for frame in
                    trace.frames[at..trace.frames[at].after].iter().filter(|_| call.to == contract)
                {
                    involved.extend(frame.call.code.into_iter().chain([frame.call.to]));
                    let own = frame
                        .call
                        .code
                        .filter(|_| frame.call.runs_as == contract || frame.outgoing);
                    callees.extend(
                        own.filter(|callee| *callee != contract)
                            .map(|callee| (callee, frame.call.runs_as == contract)),
                    );
                    let replaced = frame.call.code.filter(|_| frame.replaced);
                    code =
                        replaced.and_then(|at| Some((at, case.recorded.pre.code_of(at)?))).or(code);
                }
            }
            let mut after = case.recorded.pre.clone();
            after.apply(&case.recorded.outcome);
            for (address, account) in
                involved.iter().filter_map(|&address| Some((address, after.get(address)?)))
            {
                world.accounts.insert(address, account);
                world.codes.extend(
                    after
                        .codes
                        .get(&account.code_hash)
                        .map(|code| (account.code_hash, code.clone())),
                );
            }
            world.slots.extend(
                after.slots.into_iter().filter(|((address, _), _)| involved.contains(address)),
            );
        }
        let ((implementation, code), (last, ..)) = (code?, runs.last()?);
        Some(Self {
            contract,
            code: code.clone(),
            implementation,
            world,
            calls,
            openings: openings(&runs, contract),
            callees,
            succeeded: runs.iter().flat_map(|(_, trace, _)| trace.successes()).collect(),
            block: last.block.clone(),
            source: last.source.clone(),
        })
    }
}

/// Successful calls of as many functions, and then of as many shapes, as the `runs` have.
fn openings(runs: &[(Case, Trace, Vec<usize>)], contract: Address) -> Vec<Opening> {
    let calls = runs.iter().rev().flat_map(|(case, trace, received)| {
        let frame = |at: usize| &trace.frames[at];
        // No sequence can begin while the contract is in the middle of another call.
        let is_outermost = move |at| !received.iter().any(|&it| it < at && frame(it).after > at);
        let is_fit = move |&at: &usize| {
            frame(at).call.to == contract
                && frame(at).end == End::Ok
                && is_outermost(at)
                && trace.stores_within(at)
        };
        received.iter().copied().filter(is_fit).map(move |at| (case, at, frame(at)))
    });
    let shapes =
        calls.unique_by(|(_, at, it)| (it.call.selector(), it.call.input.len(), it.after - at));
    let mut seen = BTreeMap::new();
    let ranked = shapes.map(|call| {
        let earlier: &mut usize = seen.entry(call.2.call.selector()).or_default();
        *earlier += 1;
        (*earlier, call)
    });
    let chosen = ranked.sorted_by_key(|(rank, _)| *rank).take(MAX_OPENINGS);
    let openings = chosen.filter_map(|(_, (case, at, _))| {
        let arrival = arrivals(case, &[at].into()).ok()?.pop()?;
        // What the contract itself has left in transient storage would last for no later call.
        let mut world = case.recorded.pre.clone();
        world.apply(&arrival.changes);
        world.transient = arrival.transient.into_iter().filter(|it| it.0 != contract).collect();
        let origin = Some(case.recorded.sender).filter(|sender| *sender != arrival.call.from);
        let step = Step { origin, answers: Some(Vec::new()), ..(&arrival.call).into() };
        Some(Opening { step, world, transaction: case.recorded.hash, block: case.block.clone() })
    });
    openings.collect()
}
