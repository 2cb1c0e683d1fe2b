//! What a port costs beside the deployed code, on the transactions where the two are identical.

use std::collections::BTreeMap;

use alloy_primitives::{B256, Selector};
use serde::{Deserialize, Serialize};
use shadowtest_evm::Sides;
use shadowtest_evm::exec::Call;
use shadowtest_recording::Case;

use crate::trace::{Frame, Steps, Trace};

/// How many of the tightest transactions are kept.
const TIGHTEST: usize = 10;

/// Gas by function, and the transactions that have the least to spare.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GasProfile {
    /// The gas of whole transactions, added up.
    pub total: Sides<u64>,
    /// By selector, where `None` is a call without one.
    pub functions: BTreeMap<Option<Selector>, FunctionGas>,
    /// Tightest first.
    pub tightest: Vec<Headroom>,
}

/// The gas of one function's calls, without that of the contracts that they call. A call that
/// halts uses all that it was given, and so is left out.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct FunctionGas {
    /// How many calls.
    pub calls: u64,
    /// The gas of all calls together.
    pub total: Sides<u64>,
    /// The gas of the dearest call.
    pub worst: Sides<u64>,
}

/// The least gas left at the end of any call into the replaced code, or of any call around one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Headroom {
    /// With each code.
    pub gas: Sides<u64>,
    /// The transaction's block.
    pub block: u64,
    /// Its place there.
    pub index: u64,
    /// Its hash.
    pub hash: B256,
}

/// The count and gas of each instruction in the calls of one function.
#[derive(Clone, Debug)]
pub struct OpcodeGas {
    /// For each opcode, how often it ran and the gas that it took.
    pub opcodes: BTreeMap<u8, (u64, u64)>,
    selector: Option<Selector>,
    counting: bool,
    last: u8,
}

impl GasProfile {
    pub(super) fn add(&mut self, runs: &Sides<Trace>) {
        let Sides { expected: deployed, actual: port } = runs;
        self.total.expected += deployed.run.outcome.gas_used;
        self.total.actual += port.run.outcome.gas_used;
        for (position, frame, counterpart) in port.pairs(deployed) {
            if let (Some(at), true, false) =
                (frame.counterpart, frame.replaced, counterpart.end.is_exceptional())
            {
                let gas = Sides::new(deployed.own_gas(at), port.own_gas(position));
                let call = FunctionGas { calls: 1, total: gas, worst: gas };
                self.functions.entry(frame.call.selector()).or_default().merge(&call);
            }
        }
    }

    pub(super) fn add_headroom(&mut self, case: &Case, runs: &Sides<Trace>) {
        let Some(expected) = headroom(&runs.expected) else { return };
        let gas = Sides::new(expected, headroom(&runs.actual).unwrap_or(0));
        let (block, index, hash) =
            (case.block.header.number, case.recorded.index, case.recorded.hash);
        self.tightest.push(Headroom { gas, block, index, hash });
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.total = self.total.with(other.total, u64::saturating_add);
        for (selector, gas) in &other.functions {
            self.functions.entry(*selector).or_default().merge(gas);
        }
        self.tightest.extend(&other.tightest);
        self.tightest.sort_by_key(|tx| (tx.gas.actual, tx.block, tx.index));
        self.tightest.truncate(TIGHTEST);
    }
}

fn headroom(trace: &Trace) -> Option<u64> {
    let mut next_replaced = usize::MAX;
    let around = trace.frames.iter().enumerate().rev().filter(|(position, frame)| {
        next_replaced = if frame.replaced { *position } else { next_replaced };
        next_replaced < frame.after && !frame.end.is_exceptional()
    });
    around.map(|(_, frame)| frame.gas_given - frame.gas_used).min()
}

impl FunctionGas {
    fn merge(&mut self, other: &Self) {
        self.calls += other.calls;
        self.total = self.total.with(other.total, u64::saturating_add);
        self.worst = self.worst.with(other.worst, u64::max);
    }

    /// The mean gas of one call.
    pub fn mean(&self) -> Sides<u64> {
        self.total.map(|total| (total + self.calls / 2) / self.calls.max(1))
    }
}

impl OpcodeGas {
    /// An empty tally for the function with this selector.
    pub fn new(selector: Option<Selector>) -> Self {
        Self { opcodes: BTreeMap::new(), selector, counting: false, last: 0 }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (opcode, (count, gas)) in &other.opcodes {
            let entry = self.opcodes.entry(*opcode).or_default();
            *entry = (entry.0 + count, entry.1 + gas);
        }
    }
}

impl Steps for OpcodeGas {
    fn enter(&mut self, frame: &Frame) {
        self.counting = frame.call.selector() == self.selector;
    }

    fn step(&mut self, _: usize, opcode: u8, cost: u64, _: usize) {
        if self.counting {
            let entry = self.opcodes.entry(opcode).or_default();
            (*entry, self.last) = ((entry.0 + 1, entry.1 + cost), opcode);
        }
    }

    fn called(&mut self, call: &Call) {
        if let Some((_, gas)) = self.opcodes.get_mut(&self.last).filter(|_| self.counting) {
            *gas = gas.saturating_sub(call.gas);
        }
    }
}
