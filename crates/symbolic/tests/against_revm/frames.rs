//! What each call frame reads and does on revm, as the inputs of a symbolic run and its due result.

use std::cell::RefCell;
use std::collections::BTreeMap;

use alloy_primitives::{Address, Bytes, LogData, U256};
use revm::bytecode::Bytecode;
use revm::bytecode::opcode::{self as op, OpCode};
use revm::context::ContextTr;
use revm::inspector::Inspector;
use revm::interpreter::interpreter_types::{Jumps, LegacyBytecode};
use revm::interpreter::{
    CallInputs, CallOutcome, CreateInputs, CreateOutcome, InstructionResult, Interpreter,
};
use revm::precompile::{hash, secp256k1};
use revm::primitives::Log;
use revm::primitives::hardfork::SpecId;
use shadowtest_evm::exec::{Message, Payment, inspect};
use shadowtest_evm::{EvmEnv, World, bytecode};
use shadowtest_symbolic::{
    Buffer, Calls, Code, Input, Inputs, Obstacle, Problem, Space, Tolerance, replay,
};

/// One call's run.
#[derive(Debug, Default)]
pub(crate) struct Frame {
    code: Bytecode,
    address: Address,
    input: Bytes,
    events: Vec<Event>,
    /// Whether it succeeded and its output, or `None` if it halted.
    pub(crate) end: Option<(bool, Bytes)>,
    /// Whether it halted for a reason that proofs leave out, such as gas.
    pub(crate) is_cut_short: bool,
    pub(crate) stores: BTreeMap<U256, U256>,
    pub(crate) logs: Vec<LogData>,
    /// The position among the events of each call that the symbolic run has numbered.
    numbered: RefCell<Vec<usize>>,
}

#[derive(Debug)]
enum Event {
    /// An opcode, its operand and its result.
    Read(u8, Option<U256>, U256),
    /// The opcode that would read what has been written, and the slot.
    Write(u8, U256),
    Call {
        to: Address,
        value: U256,
        input: Bytes,
        succeeds: bool,
        output: Bytes,
    },
}

#[derive(Default)]
struct Recorder {
    open: Vec<Frame>,
    ended: Vec<Frame>,
    reading: Option<(u8, Option<U256>)>,
}

/// The frames of a transaction that run code, the outermost last.
pub(crate) fn frames(world: &World, env: &EvmEnv, tx: &Message, payment: Payment) -> Vec<Frame> {
    let mut recorder = Recorder::default();
    inspect(world, env, tx, payment, &mut recorder).unwrap();
    recorder.ended
}

pub(crate) fn problem(codes: [&Bytecode; 2], spec: SpecId) -> Problem {
    Problem {
        codes: codes.map(|code| Code { bytecode: code.clone(), mutant_opcode: None }),
        spec,
        address: None,
        is_only_code: true,
        calls: Calls::Other(Vec::new()),
        tolerance: Tolerance::default(),
        assumptions: Vec::new(),
        change: None,
    }
}

impl Frame {
    /// Runs it symbolically, and panics unless that gives what revm did.
    pub(crate) fn check(&self, spec: SpecId, name: &dyn Fn() -> String) -> Result<(), Obstacle> {
        let replayed = replay(&problem([&self.code; 2], spec), 1_000_000, self);
        assert_ne!(replayed, Err(Obstacle::Contradiction), "{}", name());
        let replayed = replayed?;
        assert_eq!(replayed.end, self.end, "{}", name());
        assert_eq!(BTreeMap::from_iter(replayed.stores), self.stores, "{}", name());
        assert_eq!(replayed.logs, self.logs, "{}", name());
        let numbered = self.numbered.borrow();
        let calls = self.events.iter().enumerate().filter_map(|(at, event)| match event {
            Event::Call { to, value, input, .. }
                if numbered.contains(&at) || !is_precompile(*to) =>
            {
                Some((*to, *value, input.clone()))
            }
            _ => None,
        });
        assert_eq!(replayed.calls, Vec::from_iter(calls), "{}", name());
        Ok(())
    }

    fn answer(&self, number: u32) -> (bool, &[u8]) {
        match &self.events[self.numbered.borrow()[number as usize - 1]] {
            Event::Call { succeeds, output, .. } => (*succeeds, output),
            _ => unreachable!(),
        }
    }

    fn buffer(&self, buffer: Buffer) -> &[u8] {
        if let Buffer::Answer(number) = buffer { self.answer(number).1 } else { &self.input }
    }

    /// What `opcode` first read since an epoch began. What it never read cannot matter.
    fn read(&self, opcode: u8, operand: Option<U256>, epoch: u32) -> U256 {
        let start = epoch.checked_sub(1).map_or(0, |at| self.numbered.borrow()[at as usize]);
        let first = self.events[start..].iter().find_map(|event| match *event {
            Event::Read(by, of, value) if (by, of) == (opcode, operand) => Some(value),
            Event::Write(by, of) if (by, Some(of)) == (opcode, operand) => Some(U256::from(0xbad)),
            _ => None,
        });
        first.unwrap_or_default()
    }
}

impl Inputs for Frame {
    fn value(&self, input: Input, args: &[U256]) -> U256 {
        let bytes = || Vec::from_iter(args.iter().flat_map(U256::to_be_bytes::<32>));
        let operand = args.first().copied();
        match input {
            Input::Environment(op::ADDRESS) => self.address.into_word().into(),
            Input::Environment(opcode) => self.read(opcode, operand, 0),
            Input::Account(opcode, epoch) => self.read(opcode, operand, epoch),
            Input::Slot(Space::Transient, epoch) => self.read(op::TLOAD, operand, epoch),
            Input::Slot(_, epoch) => self.read(op::SLOAD, operand, epoch),
            Input::Selector => word(&self.input, U256::ZERO) >> 224,
            Input::Size(buffer) => U256::from(self.buffer(buffer).len()),
            Input::Word(buffer) => word(self.buffer(buffer), args[0]),
            Input::Success(number) => U256::from(self.answer(number).0),
            Input::Signer => {
                U256::from_be_slice(&secp256k1::ec_recover_run(&bytes(), u64::MAX).unwrap().bytes)
            }
            Input::Sha256(length) => {
                U256::from_be_slice(&hash::sha256_run(&bytes()[..length], u64::MAX).unwrap().bytes)
            }
            Input::Gas(_, nth) => {
                let mut reads =
                    self.events.iter().filter(|it| matches!(it, Event::Read(op::GAS, ..)));
                if let Some(Event::Read(.., gas)) = reads.nth(nth as usize - 1) {
                    *gas
                } else {
                    U256::ZERO
                }
            }
            _ => U256::ZERO,
        }
    }

    fn called(&self, callee: Address, data: &[u8]) {
        let start = self.numbered.borrow().last().map_or(0, |at| at + 1);
        let is_it = |it: &Event| matches!(it, Event::Call { to, input, .. } if !is_precompile(*to) || (*to == callee && input[..] == *data));
        let found =
            self.events[start..].iter().position(is_it).expect("revm has made the call too");
        self.numbered.borrow_mut().push(start + found);
    }
}

fn is_precompile(address: Address) -> bool {
    [1, 2, 4].map(Address::with_last_byte).contains(&address)
}

fn word(bytes: &[u8], at: U256) -> U256 {
    let rest = bytes.iter().copied().skip(at.saturating_to()).chain([0; 32]);
    U256::from_be_slice(&Vec::from_iter(rest.take(32)))
}

impl Recorder {
    fn frame(&mut self) -> &mut Frame {
        self.open.last_mut().unwrap()
    }
}

impl<Context: ContextTr> Inspector<Context> for Recorder {
    fn call(&mut self, context: &mut Context, inputs: &mut CallInputs) -> Option<CallOutcome> {
        self.open.push(Frame {
            address: inputs.target_address,
            input: inputs.input.bytes(context),
            ..Frame::default()
        });
        None
    }

    fn create(&mut self, _: &mut Context, _: &mut CreateInputs) -> Option<CreateOutcome> {
        self.open.push(Frame::default());
        None
    }

    fn create_end(&mut self, _: &mut Context, _: &CreateInputs, _: &mut CreateOutcome) {
        self.open.pop();
    }

    fn initialize_interp(&mut self, interpreter: &mut Interpreter, _: &mut Context) {
        self.frame().code = bytecode(interpreter.bytecode.bytecode_slice().to_vec().into());
    }

    fn step(&mut self, interpreter: &mut Interpreter, _: &mut Context) {
        let (opcode, frame) = (interpreter.bytecode.opcode(), self.open.last_mut().unwrap());
        let [top, next] = [0, 1].map(|at| interpreter.stack.peek(at).unwrap_or_default());
        let has_operand = OpCode::new(opcode).is_some_and(|it| it.inputs() > 0);
        self.reading = match opcode {
            op::BALANCE | op::EXTCODESIZE | op::EXTCODEHASH => {
                Some((opcode, Some(top << 96 >> 96)))
            }
            op::SELFBALANCE => Some((op::BALANCE, Some(frame.address.into_word().into()))),
            op::ORIGIN..=op::CALLVALUE
            | op::GASPRICE
            | op::BLOCKHASH..=op::SLOTNUM
            | op::SLOAD
            | op::TLOAD
            | op::GAS => Some((opcode, has_operand.then_some(top))),
            _ => None,
        };
        if let op::SSTORE | op::TSTORE = opcode {
            frame.events.push(Event::Write(opcode - 1, top));
            frame.stores.extend(
                (opcode == op::SSTORE && interpreter.stack.len() > 1).then_some((top, next)),
            );
        }
    }

    fn step_end(&mut self, interpreter: &mut Interpreter, _: &mut Context) {
        if let (Some((opcode, operand)), Ok(value)) =
            (self.reading.take(), interpreter.stack.peek(0))
        {
            self.frame().events.push(Event::Read(opcode, operand, value));
        }
    }

    fn log_full(&mut self, _: &mut Interpreter, _: &mut Context, log: Log) {
        self.frame().logs.push(log.data);
    }

    fn call_end(&mut self, _: &mut Context, inputs: &CallInputs, outcome: &mut CallOutcome) {
        use InstructionResult::*;
        let (mut frame, result) = (self.open.pop().unwrap(), outcome.result.result);
        let (succeeds, output) = (result.is_ok(), outcome.result.output.clone());
        if let Some(caller) = self.open.last_mut() {
            let value = inputs.value.transfer().unwrap_or_default();
            caller.events.push(Event::Call {
                to: inputs.bytecode_address,
                value,
                input: frame.input.clone(),
                succeeds,
                output: output.clone(),
            });
        }
        frame.end = (succeeds || result == Revert).then_some((succeeds, output));
        frame.is_cut_short = frame.end.is_none()
            && !matches!(
                result,
                InvalidFEOpcode
                    | InvalidJump
                    | OpcodeNotFound
                    | NotActivated
                    | StackUnderflow
                    | StackOverflow
                    | OutOfOffset
            );
        self.ended.extend((!frame.code.is_empty()).then_some(frame));
    }
}
