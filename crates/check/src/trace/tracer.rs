//! The observer behind every run of a shadow: it puts the port in place, records the calls, and
//! steers gas and code reads for the experiments.

use alloy_primitives::map::HashMap;
use alloy_primitives::{Address, Bytes, Log, U256};
use revm::bytecode::Bytecode;
use revm::interpreter::{InstructionResult, InterpreterResult};
use shadowtest_evm::exec::{Call, CodeRead, JournalView, Message, MutantOpcode, Observer, Payment};
use shadowtest_evm::{EvmEnv, Result, World, exec};
use shadowtest_recording::{Case, Target};

use super::matcher::CallMatcher;
use super::placement::{Placement, Replaced};
use super::{End, Frame, Observable, Reader, Trace};

/// What a transaction, and each call into the replaced code, gets on top of its gas in a run with
/// ample gas. It is the most that a transaction may have (EIP-7825).
pub(crate) const AMPLE_GAS: u64 = 1 << 24;

/// The most extra gas that one run may use up in all, so that endless loops still end soon.
const SPARE_GAS: u64 = 8 * AMPLE_GAS;

/// How to run a transaction.
#[derive(Clone, Copy)]
pub(crate) struct RunSetup<'a> {
    pub(crate) world: &'a World,
    pub(crate) env: &'a EvmEnv,
    pub(crate) tx: &'a Message,
    pub(crate) payment: Payment,
    pub(crate) replaced: Replaced,
    /// The port's code, or `None` to leave the deployed code in place.
    pub(crate) port: Option<&'a Placement>,
    /// The deployed code's run, to match calls with.
    pub(crate) deployed: Option<&'a Trace>,
    pub(crate) gas: GasMode<'a>,
    /// Whether this is a generated call. The calls that the two codes make are then compared too,
    /// and the fuzzer answers for any state that the world lacks.
    pub(crate) generated: bool,
}

/// Where calls get their gas from.
#[derive(Clone, Copy)]
pub(crate) enum GasMode<'a> {
    /// From their callers.
    Natural,
    /// From their callers, with [`AMPLE_GAS`] on top for the transaction and each replaced call.
    Ample,
    /// From their counterparts. The replaced code also looks as deployed, so all other code sees
    /// what it saw in the deployed code's run.
    Pinned {
        /// The gas that the replaced code gets beyond its counterpart's.
        extra: u64,
        /// The exceptions: these readers get these answers instead, in order.
        reads: &'a [(Reader, u64)],
    },
    /// The reverse of `Pinned`: the deployed code runs, and all other code sees what it saw in the
    /// port's real run. The replaced code gets ample gas, or none where the port ran out.
    Converse,
}

/// Hears each instruction of the replaced code.
pub(crate) trait Steps {
    /// The replaced code starts or resumes in this frame.
    fn enter(&mut self, frame: &Frame);
    /// As [`Observer::step`].
    fn step(&mut self, pc: usize, opcode: u8, cost: u64, next: usize);
    /// The last instruction made this call, and its cost included the callee's gas.
    fn called(&mut self, _call: &Call) {}
}

impl<'a> RunSetup<'a> {
    /// A recorded transaction, as the chain ran it.
    pub(crate) fn faithful(case: &'a Case, target: Target) -> Self {
        Self {
            world: &case.recorded.pre,
            env: &case.env,
            tx: &case.tx,
            payment: Payment::Real,
            replaced: target.into(),
            port: None,
            deployed: None,
            gas: GasMode::Natural,
            generated: false,
        }
    }

    pub(crate) fn run(self) -> Result<Trace> {
        self.run_with(None)
    }

    pub(crate) fn run_with(self, steps: Option<&mut (dyn Steps + '_)>) -> Result<Trace> {
        let mut answers = HashMap::<_, Vec<_>>::default();
        if let GasMode::Pinned { reads, .. } = self.gas {
            for &(reader, value) in reads.iter().rev() {
                answers.entry(reader).or_default().push(value);
            }
        }
        let mut tracer = Tracer {
            setup: self,
            steps: steps.map(|steps| steps as _),
            matcher: self.deployed.map(|deployed| CallMatcher::new(&deployed.frames)),
            answers,
            spare: SPARE_GAS,
            open: Vec::new(),
            logs_seen: 0,
            frames: Vec::new(),
            preimages: HashMap::default(),
            reads: Vec::new(),
        };
        let mut run = exec::run(self.world, self.env, self.tx, Some(&mut tracer), self.payment)?;
        // No recording can hold what only ample gas reaches, so that too is empty for both codes.
        if matches!(self.gas, GasMode::Ample) {
            run.unknown.clear();
        }
        let Tracer { frames, preimages, reads, .. } = tracer;
        Ok(Trace { run, frames, preimages, reads })
    }
}

struct Tracer<'a> {
    setup: RunSetup<'a>,
    steps: Option<&'a mut dyn Steps>,
    matcher: Option<CallMatcher<'a>>,
    /// The answers still to be given to each reader, last first.
    answers: HashMap<Reader, Vec<u64>>,
    spare: u64,
    open: Vec<Open>,
    logs_seen: usize,
    frames: Vec<Frame>,
    preimages: HashMap<U256, [U256; 2]>,
    reads: Vec<(Reader, u64)>,
}

/// A frame that has not ended.
#[derive(Clone, Copy)]
struct Open {
    frame: usize,
    /// The frame of the deployed code's run under which its calls' counterparts are.
    scope: Option<usize>,
    /// Whether it is the replaced code, or a library that only the port has.
    inside: bool,
    read_gas: bool,
}

impl Tracer<'_> {
    fn running(&mut self) -> Option<&mut Frame> {
        Some(&mut self.frames[self.open.last()?.frame])
    }

    /// The running frame as a reader, unless it is the replaced code.
    fn reader(&self, reads: Observable) -> Option<Reader> {
        let open = self.open.last().filter(|open| !open.inside)?;
        Some(Reader { address: self.frames[open.frame].call.runs_as, reads })
    }

    fn pinned_to(&self, counterpart: Option<usize>) -> Option<&Frame> {
        let deployed = self
            .setup
            .deployed
            .filter(|_| matches!(self.setup.gas, GasMode::Pinned { .. } | GasMode::Converse));
        Some(&deployed?.frames[counterpart?])
    }

    fn collect(&mut self, logs: &[Log]) {
        let new = logs.get(std::mem::replace(&mut self.logs_seen, logs.len())..);
        if let Some(frame) = self.running() {
            frame.logs.extend_from_slice(new.unwrap_or_default());
        }
    }

    fn resume_steps(&mut self) {
        if let (Some(steps), Some(open)) = (&mut self.steps, self.open.last())
            && self.frames[open.frame].replaced
        {
            steps.enter(&self.frames[open.frame]);
        }
    }
}

impl Observer for Tracer<'_> {
    fn enter(&mut self, mut call: Call, so_far: JournalView<'_>) -> (u64, Option<&Bytecode>) {
        self.collect(so_far.logs());
        let parent = self.open.last().copied();
        let caller = parent.map(|parent| &self.frames[parent.frame]);
        if let (Some(steps), true) = (&mut self.steps, caller.is_some_and(|caller| caller.replaced))
        {
            steps.called(&call);
        }
        let replaced =
            self.setup.replaced.runs_in(&call, caller.map(|frame| &frame.call), self.setup.world);
        let scope = parent.and_then(|parent| parent.scope);
        let counterpart = match (&mut self.matcher, parent) {
            (None, _) => None,
            (Some(_), None) => {
                self.setup.deployed.and_then(|deployed| deployed.frames.first()).map(|_| 0)
            }
            (Some(matcher), Some(_)) => scope.and_then(|scope| matcher.claim(scope, &call)),
        };
        let outgoing = parent.is_some_and(|parent| parent.inside);
        let library =
            outgoing && self.matcher.is_some() && counterpart.is_none() && call.delegates();
        call.call_gas = call.call_gas_after(parent.is_some_and(|parent| parent.read_gas));

        let pinned = self.pinned_to(counterpart);
        let base = pinned.map_or(call.gas, |counterpart| counterpart.gas_given);
        let gas_given = match self.setup.gas {
            GasMode::Ample if replaced || parent.is_none() => base + AMPLE_GAS.min(self.spare),
            GasMode::Pinned { extra, .. } if replaced => base + extra,
            GasMode::Converse
                if replaced
                    && pinned.is_some_and(|counterpart| counterpart.end == End::OutOfGas) =>
            {
                0
            }
            GasMode::Converse if replaced => base + AMPLE_GAS.min(self.spare),
            _ => base,
        };
        let callers_stores = parent.map_or(0, |parent| self.frames[parent.frame].stores.len());
        let swaps = replaced && !matches!(self.setup.gas, GasMode::Converse);
        let code = self.setup.port.filter(|_| swaps).and_then(|port| port.code_for(&call));
        self.open.push(Open {
            frame: self.frames.len(),
            scope: if library { scope } else { counterpart },
            inside: replaced || library,
            read_gas: false,
        });
        self.frames.push(Frame {
            call,
            depth: self.open.len() - 1,
            replaced,
            outgoing,
            counterpart,
            gas_given,
            gas_used: 0,
            end: End::Ok,
            too_new: false,
            output: Bytes::new(),
            stores: Vec::new(),
            logs: Vec::new(),
            callers_stores,
            gas_returned: 0,
            after: 0,
        });
        self.resume_steps();
        (gas_given, code)
    }

    fn exit(&mut self, result: &InterpreterResult, so_far: JournalView<'_>) -> u64 {
        self.collect(so_far.logs());
        let Some(open) = self.open.pop() else { return result.gas.remaining() };
        let end = End::from(result.result);
        let left = if end.is_exceptional() { 0 } else { result.gas.remaining() };
        let frame = &self.frames[open.frame];
        let gas_used = frame.gas_given.saturating_sub(left);
        let gas_returned = match self.pinned_to(frame.counterpart) {
            Some(counterpart) if frame.replaced => counterpart.gas_returned.min(frame.call.gas),
            _ => frame.call.gas.saturating_sub(gas_used),
        };
        self.spare = self.spare.saturating_sub(gas_used.saturating_sub(frame.call.gas));

        let after = self.frames.len();
        let frame = &mut self.frames[open.frame];
        (frame.gas_used, frame.gas_returned, frame.after) = (gas_used, gas_returned, after);
        frame.too_new = result.result == InstructionResult::NotActivated;
        (frame.end, frame.output) = (end, result.output.clone());
        self.resume_steps();
        gas_returned
    }

    fn store(&mut self, slot: U256, value: U256) {
        if let Some(frame) = self.running() {
            frame.stores.push((slot, value));
        }
    }

    fn hash(&mut self, words: [U256; 2], hash: U256) {
        if self.open.last().is_some_and(|open| open.inside) {
            self.preimages.insert(hash, words);
        }
    }

    fn read_gas(&mut self, left: u64) -> u64 {
        let Some(reader) = self.reader(Observable::Gas) else {
            self.open.last_mut().into_iter().for_each(|open| open.read_gas = true);
            return left;
        };
        self.reads.push((reader, left));
        self.answers.get_mut(&reader).and_then(Vec::pop).unwrap_or(left)
    }

    fn read_code(&mut self, of: Address, read: CodeRead) -> Option<&Bytecode> {
        let port = self.setup.port?.code_at(of).filter(|_| read == CodeRead::Content)?;
        let Some(reader) = self.reader(Observable::Code) else {
            return (!matches!(self.setup.gas, GasMode::Converse)).then_some(port);
        };
        self.reads.push((reader, 0));
        let masked =
            matches!(self.setup.gas, GasMode::Pinned { .. }) && !self.answers.contains_key(&reader);
        (!masked).then_some(port)
    }

    fn mutant_opcode(&self) -> Option<MutantOpcode> {
        self.setup.port?.mutant_opcode.filter(|_| self.open.last().is_some_and(|open| open.inside))
    }

    fn wants_steps(&self) -> bool {
        self.steps.is_some()
            && self.open.last().is_some_and(|open| self.frames[open.frame].replaced)
    }

    fn step(&mut self, pc: usize, opcode: u8, cost: u64, next: usize) {
        if let Some(steps) = &mut self.steps {
            steps.step(pc, opcode, cost, next);
        }
    }
}
