//! The call tree of a run.

mod matcher;
mod placement;
mod tracer;

use alloy_primitives::map::HashMap;
use alloy_primitives::{Address, Bytes, Log, U256};
use revm::interpreter::InstructionResult;
use serde::{Deserialize, Serialize};
use shadowtest_evm::Unknown;
use shadowtest_evm::exec::{Call, Run};

pub(crate) use self::placement::{Placement, Replaced};
pub(crate) use self::tracer::{AMPLE_GAS, GasMode, RunSetup, Steps};
use crate::entry_point::EntryPoint;

/// A run with its calls.
#[derive(Clone, Debug)]
pub struct Trace {
    /// What came of it.
    pub run: Run,
    /// Its calls, in the order in which they started.
    pub frames: Vec<Frame>,
    /// The input of each hash that the replaced code took of two words, by that hash.
    pub preimages: HashMap<U256, [U256; 2]>,
    /// Each read of the gas left or of the port's code by another contract, in order.
    pub(crate) reads: Vec<(Reader, u64)>,
}

/// One call and how it went.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The call as it was made.
    pub call: Call,
    /// Zero for the transaction itself.
    pub depth: usize,
    /// Whether it runs the replaced code, or the port in its place.
    pub replaced: bool,
    /// Whether the replaced code, or the port, made it.
    pub outgoing: bool,
    /// The same call in the deployed code's run.
    pub counterpart: Option<usize>,
    /// The gas that it ran with, which an experiment may have set.
    pub gas_given: u64,
    /// The gas that it used, its callees' included.
    pub gas_used: u64,
    /// How it ended.
    pub end: End,
    /// Whether it halted on an instruction from a later fork than its block's.
    pub too_new: bool,
    /// What it returned or reverted with.
    pub output: Bytes,
    /// The writes that it made itself.
    pub stores: Vec<(U256, U256)>,
    /// The logs that it made itself.
    pub logs: Vec<Log>,
    /// How many writes its caller had made itself when this call began.
    pub(crate) callers_stores: usize,
    /// The gas that its caller got back.
    pub(crate) gas_returned: u64,
    /// The position of the first later frame that is not nested in this one.
    pub(crate) after: usize,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum End {
    /// It succeeded.
    Ok,
    /// It failed and kept its gas.
    Revert,
    /// It needed more gas than it had.
    OutOfGas,
    /// It failed in another way that takes all gas, such as `INVALID`.
    Halt,
}

/// A contract that notices a port even if the port is right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Reader {
    /// The account that reads.
    pub address: Address,
    /// What it reads.
    pub reads: Observable,
}

/// What a [`Reader`] looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Observable {
    /// The gas left.
    Gas,
    /// The hash, size or bytes of the replaced code.
    Code,
}

impl Trace {
    /// The positions of the calls that the frame at `position` made itself.
    pub(crate) fn children(&self, position: usize) -> impl Iterator<Item = usize> {
        let after = self.frames[position].after;
        let within = move |child: usize| (child < after).then_some(child);
        std::iter::successors(within(position + 1), move |&child| within(self.frames[child].after))
    }

    /// Whether the frame at `position`, or one below it, has written to storage.
    pub(crate) fn stores_within(&self, position: usize) -> bool {
        let within = &self.frames[position..self.frames[position].after];
        within.iter().any(|frame| !frame.stores.is_empty())
    }

    /// The gas that a frame used without what other code used when called by it.
    pub(crate) fn own_gas(&self, position: usize) -> u64 {
        let callees = self.children(position).map(|child| &self.frames[child]);
        let callees: u64 =
            callees.filter(|child| child.call.code.is_some()).map(|child| child.gas_used).sum();
        self.frames[position].gas_used.saturating_sub(callees)
    }

    /// Each frame that has a counterpart in `deployed`, with its position and that counterpart.
    pub fn pairs<'a>(
        &'a self,
        deployed: &'a Self,
    ) -> impl Iterator<Item = (usize, &'a Frame, &'a Frame)> {
        let frames = self.frames.iter().enumerate();
        frames.filter_map(|(at, frame)| Some((at, frame, &deployed.frames[frame.counterpart?])))
    }

    /// The positions of the calls that fail, and that succeeded in `deployed`. A call that the port
    /// makes with other data is another call.
    pub(crate) fn newly_failing<'a>(&'a self, deployed: &'a Self) -> impl Iterator<Item = usize> {
        self.pairs(deployed).filter_map(|(at, frame, counterpart)| {
            let is_same = !frame.outgoing || frame.call.input == counterpart.call.input;
            (is_same && counterpart.end == End::Ok && frame.end != End::Ok).then_some(at)
        })
    }

    /// The calls into the replaced code that succeeded, and that no failure around them undid.
    pub(crate) fn successes(&self) -> impl Iterator<Item = EntryPoint> {
        let next = |&at: &usize| {
            let frame = self.frames.get(at)?;
            Some(if frame.end == End::Ok { at + 1 } else { frame.after })
        };
        let visited = std::iter::successors(Some(0), next).filter_map(|at| self.frames.get(at));
        let succeeded = visited.filter(|frame| frame.replaced && frame.end == End::Ok);
        succeeded.map(|frame| EntryPoint::of(&frame.call.input))
    }

    /// What it read that its state did not hold. A precompile is known without its account.
    pub(crate) fn unknown(&self) -> impl Iterator<Item = Unknown> {
        let called = |address| {
            self.frames
                .iter()
                .any(|frame| frame.call.is_to_precompile() && frame.call.to == address)
        };
        self.run.unknown.iter().copied().filter(
            move |unknown| !matches!(*unknown, Unknown::Account(address) if called(address)),
        )
    }

    /// Whether a frame failed with all its gas gone, or after a call below it ran out.
    pub(crate) fn starved(&self, position: usize) -> bool {
        let frame = &self.frames[position];
        let ran_out = |frame: &Frame| frame.end == End::OutOfGas;
        frame.end.is_exceptional()
            || (frame.end == End::Revert && self.frames[position..frame.after].iter().any(ran_out))
    }
}

impl Frame {
    /// Whether a caller would find that `other` ended the same way.
    pub(crate) fn ends_like(&self, other: &Self) -> bool {
        self.end.as_seen(&self.output) == other.end.as_seen(&other.output)
    }
}

impl End {
    /// What a caller learns of a call that ends so with this `output`. All halts look alike to it.
    pub(crate) fn as_seen(self, output: &[u8]) -> (Self, &[u8]) {
        if self.is_exceptional() { (Self::Halt, &[]) } else { (self, output) }
    }

    /// Whether all the call's gas is gone.
    pub(crate) fn is_exceptional(self) -> bool {
        matches!(self, Self::OutOfGas | Self::Halt)
    }
}

impl From<InstructionResult> for End {
    fn from(result: InstructionResult) -> Self {
        use InstructionResult::{MemoryOOG, OutOfGas, PrecompileOOG, ReentrancySentryOOG};
        match result {
            OutOfGas | MemoryOOG | PrecompileOOG | ReentrancySentryOOG => Self::OutOfGas,
            _ if result.is_ok() => Self::Ok,
            _ if result.is_revert() => Self::Revert,
            _ => Self::Halt,
        }
    }
}
