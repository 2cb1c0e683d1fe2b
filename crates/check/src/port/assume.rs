//! The manifest's assumptions, and holding a real or a generated call to them.

use alloy_primitives::map::HashMap;
use alloy_primitives::{Address, U256};
use itertools::Itertools;
use revm::bytecode::opcode::{CALLER, CALLVALUE, CHAINID, GASLIMIT, TIMESTAMP};
use serde::Deserialize;
use shadowtest_evm::{EvmEnv, Field, Outcome, Slot, World};
use shadowtest_symbolic::{Assumption, Layout, State};

use super::Port;
use crate::trace::{Frame, Trace};

/// An entry of `assume`.
#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a comparison as text, or a table with `that` and `layout`"
)]
pub(crate) enum Assume {
    Text(String),
    Table { that: String, layout: Layout },
}

/// A callee with no more gas than this cannot write, and so cannot do harm by calling back.
const STIPEND: u64 = 2_300;

/// The state that the port's run of a transaction began with, and what the run did to it.
#[derive(Clone, Copy)]
pub(crate) struct CallState<'a> {
    pub(crate) world: &'a World,
    pub(crate) env: &'a EvmEnv,
    pub(crate) outcome: &'a Outcome,
    pub(crate) preimages: &'a HashMap<U256, [U256; 2]>,
    /// Whether a slot's value was made up, and so cannot speak against an assumption.
    pub(crate) is_made_up: &'a dyn Fn(Slot) -> bool,
    /// Whether the slots that the world lacks are zero.
    pub(crate) is_complete: bool,
    /// Whether the world may be one that the chain never had, so that only what the calls do to it
    /// can speak against an assumption.
    pub(crate) is_supposed: bool,
}

/// A time in a call of the port.
#[derive(Clone, Copy)]
pub(crate) struct Moment<'a> {
    account: Address,
    from: Address,
    value: U256,
    when: When<'a>,
}

#[derive(Clone, Copy)]
enum When<'a> {
    Before,
    /// While a callee can call back, after these writes.
    During(&'a [(U256, U256)]),
    After,
}

/// The state at a moment.
struct StateAt<'a>(&'a CallState<'a>, Moment<'a>);

impl Assume {
    pub(crate) fn parse(&self) -> Result<Assumption, String> {
        match self {
            Self::Text(that) => Assumption::parse(that, Layout::default()),
            Self::Table { that, layout } => Assumption::parse(that, *layout),
        }
    }
}

impl<'a> Moment<'a> {
    /// Before and after a call to `account`.
    pub(crate) fn around(account: Address, from: Address, value: U256) -> [Self; 2] {
        [When::Before, When::After].map(|when| Self { account, from, value, when })
    }

    /// Before and after the transaction, and while the port's first call waits for each callee.
    pub(crate) fn all(trace: &'a Trace) -> Vec<Self> {
        let around =
            |frame: &Frame| Self::around(frame.call.runs_as, frame.call.from, frame.call.value);
        let own = trace.frames.iter().positions(|frame| frame.replaced).collect_vec();
        let mut moments = own.iter().flat_map(|at| around(&trace.frames[*at])).collect_vec();
        if let Some(&first) = own.first() {
            // Once the port has been re-entered, its first call's writes are no longer all there are.
            let callees =
                trace.children(first).filter(|at| own.get(1).is_none_or(|second| at <= second));
            let callees = callees
                .map(|at| &trace.frames[at])
                .filter(|it| !it.call.is_to_precompile() && it.call.gas > STIPEND);
            let (frame, start) = (&trace.frames[first], moments[0]);
            moments.extend(callees.map(|callee| Self {
                when: When::During(&frame.stores[..callee.callers_stores]),
                ..start
            }));
        }
        moments
    }
}

impl Port {
    /// An assumption that does not hold at one of these `moments`, and when, in words.
    pub(crate) fn broken_assumption(
        &self,
        state: &CallState<'_>,
        moments: &[Moment<'_>],
    ) -> Option<String> {
        moments.iter().find_map(|&moment| {
            let before = StateAt(state, Moment { when: When::Before, ..moment });
            let is_broken = |it: &&Assumption| {
                it.is_broken(&StateAt(state, moment))
                    && !(state.is_supposed && it.is_broken(&before))
            };
            let when = match moment.when {
                When::Before => "before this call",
                When::During(_) => "while a callee can call back",
                When::After => "after this call",
            };
            Some(format!(
                "`{}`, which does not hold {when}",
                self.assumptions.iter().find(is_broken)?
            ))
        })
    }

    /// Whether a run has begun in a state that an assumption rules out.
    pub(crate) fn rules_out(&self, state: &CallState<'_>, moments: &[Moment<'_>]) -> bool {
        let mut starts = moments.iter().filter(|it| matches!(it.when, When::Before));
        starts.any(|start| self.assumptions.iter().any(|it| it.is_broken(&StateAt(state, *start))))
    }
}

impl State for StateAt<'_> {
    fn slot(&self, slot: U256) -> Option<U256> {
        let Self(state, Moment { account, when, .. }) = *self;
        let key = (account, Field::Slot(slot));
        let written = match when {
            When::Before => None,
            When::During(stores) => stores.iter().rfind(|it| it.0 == slot).map(|it| it.1),
            When::After => state.outcome.written(key),
        };
        let known = written.or(state.world.word(key)).or(state.is_complete.then_some(U256::ZERO));
        known.filter(|_| !(state.is_made_up)((account, slot)))
    }

    fn environment(&self, opcode: u8) -> U256 {
        let Self(CallState { env, .. }, moment) = self;
        match opcode {
            CALLER => moment.from.into_word().into(),
            CALLVALUE => moment.value,
            CHAINID => U256::from(env.cfg_env.chain_id),
            TIMESTAMP => env.block_env.timestamp,
            GASLIMIT => U256::from(env.block_env.gas_limit),
            _ => env.block_env.number,
        }
    }

    fn hashes(&self) -> &HashMap<U256, [U256; 2]> {
        self.0.preimages
    }
}
