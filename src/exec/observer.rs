//! Watching and steering a run. Only the few instructions of interest are hooked, so that an
//! observed run is nearly as fast as a plain one.

use alloy_primitives::{Address, B256, Bytes, Log, U256};
use revm::bytecode::Bytecode;
use revm::bytecode::opcode::{
    CALL, CALLCODE, DELEGATECALL, EXTCODECOPY, EXTCODEHASH, EXTCODESIZE, GAS, ISZERO, KECCAK256,
    SSTORE, STATICCALL, SUB,
};
use revm::context::result::EVMError;
use revm::handler::{EthFrame, FrameInitOrResult, FrameResult};
use revm::interpreter::instructions::{InstructionTable, contract, host, system};
use revm::interpreter::interpreter::EthInterpreter;
use revm::interpreter::interpreter_types::{Jumps, LoopControl};
use revm::interpreter::{
    CallScheme, CreateScheme, FrameInput, Instruction, InstructionContext, InstructionExecResult,
    Interpreter, InterpreterResult,
};
use serde::Serialize;

use super::{Ctx, Evm};
use crate::error::Error;

/// Sees a run, and may change what its code learns about gas and about other code.
pub(crate) trait Observer {
    /// A call starts, after these `logs`. Returns its gas, and code to run in place of its own.
    fn enter(&mut self, call: Call, logs: &[Log]) -> (u64, Option<&Bytecode>);

    /// The innermost call ends. Returns the gas that its caller gets back.
    fn exit(&mut self, result: &InterpreterResult, logs: &[Log]) -> u64;

    /// The running code writes to its storage.
    fn store(&mut self, slot: U256, value: U256);

    /// The running code hashes two words, as it does to find the slot of a mapping's entry.
    fn hash(&mut self, words: [U256; 2], hash: U256);

    /// The running code asks how much gas is `left`, other than to pass it on. Returns the answer.
    fn read_gas(&mut self, left: u64) -> u64;

    /// The running code looks at the code of an account. Returns the code to show it instead.
    fn read_code(&mut self, of: Address, read: CodeRead) -> Option<&Bytecode>;

    /// Whether [`Self::step`] is to be called for the running code.
    fn wants_steps(&self) -> bool;

    /// An instruction ran and took `cost` gas, which includes what it gave to a callee. Execution
    /// goes on at `next`.
    fn step(&mut self, pc: usize, opcode: u8, cost: u64, next: usize);
}

/// A call or a creation, as its caller made it.
#[derive(Clone, Debug)]
pub struct Call {
    /// The instruction that made it.
    pub kind: CallKind,
    /// Its `msg.sender`.
    pub from: Address,
    /// The account that was called.
    pub to: Address,
    /// The account whose storage and balance it uses.
    pub runs_as: Address,
    /// The account whose code runs, which is not `to` after an EIP-7702 delegation. `None` for
    /// init code and precompiles.
    pub code: Option<Address>,
    /// Its `msg.value`.
    pub value: U256,
    /// Its calldata or init code.
    pub input: Bytes,
    /// The gas that the caller gave it.
    pub gas: u64,
    /// The gas that the caller asked to give it.
    pub allowance: Allowance,
}

/// How a call was made. A transaction is a `Call` or a `Create`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
#[expect(missing_docs, reason = "named after the instructions")]
pub enum CallKind {
    Call,
    CallCode,
    DelegateCall,
    StaticCall,
    Create,
    Create2,
}

/// The gas operand of a call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    /// Straight from `GAS`, at most less a margin, or more than any transaction has.
    Rest,
    /// Any other number, with the stipend of a call that sends value. It may be a constant or
    /// may have been worked out from the gas left.
    Amount(u64),
}

/// What is learnt about an account's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CodeRead {
    /// Only that there is some, as compilers check before a call.
    Exists,
    /// Its size, hash or bytes.
    Content,
}

/// The observer, and what the hooks remember between two instructions.
pub(super) struct Watch<'a> {
    observer: Option<&'a mut (dyn Observer + 'a)>,
    forwarding: bool,
    allowance: Allowance,
}

type Step<'s, 'a> = InstructionContext<'s, Ctx<'a>, EthInterpreter>;

impl<'a> Watch<'a> {
    pub(super) fn new(observer: Option<&'a mut (dyn Observer + 'a)>) -> Self {
        Self { observer, forwarding: false, allowance: Allowance::Rest }
    }

    pub(super) fn wants_steps(&self) -> bool {
        self.observer.as_ref().is_some_and(|observer| observer.wants_steps())
    }
}

pub(super) fn enter(evm: &mut Evm<'_>, frame: &mut FrameInput) {
    let ctx = &mut evm.ctx;
    let Some(observer) = &mut ctx.chain.observer else { return };
    let account = |address| ctx.journaled_state.inner.state.get(&address).map(|found| &found.info);
    let logs = &ctx.journaled_state.inner.logs;
    match frame {
        FrameInput::Call(call) => {
            let to = call.bytecode_address;
            let delegation = account(to).and_then(|info| info.code.as_ref()?.eip7702_address());
            let allowance = match ctx.chain.allowance {
                Allowance::Amount(gas) if call.transfers_value() => {
                    Allowance::Amount(gas + ctx.cfg.gas_params.call_stipend())
                }
                other => other,
            };
            let entered = Call {
                kind: match call.scheme {
                    CallScheme::Call => CallKind::Call,
                    CallScheme::CallCode => CallKind::CallCode,
                    CallScheme::DelegateCall => CallKind::DelegateCall,
                    CallScheme::StaticCall => CallKind::StaticCall,
                },
                from: call.caller,
                to,
                runs_as: call.target_address,
                code: (!evm.precompiles.contains(&to)).then(|| delegation.unwrap_or(to)),
                value: call.call_value(),
                input: call.input.bytes_local(&ctx.local),
                gas: call.gas_limit,
                allowance,
            };
            let (gas, code) = observer.enter(entered, logs);
            call.gas_limit = gas;
            if let Some(code) = code {
                call.known_bytecode.1 = code.clone();
            }
        }
        FrameInput::Create(create) => {
            let nonce = account(create.caller()).map_or(0, |info| info.nonce);
            let created = create.created_address(nonce);
            let salted = matches!(create.scheme(), CreateScheme::Create2 { .. });
            let entered = Call {
                kind: if salted { CallKind::Create2 } else { CallKind::Create },
                from: create.caller(),
                to: created,
                runs_as: created,
                code: None,
                value: create.value(),
                input: create.init_code().clone(),
                gas: create.gas_limit(),
                allowance: Allowance::Rest,
            };
            create.set_gas_limit(observer.enter(entered, logs).0);
        }
        FrameInput::Empty => {}
    }
}

pub(super) fn exit(ctx: &mut Ctx<'_>, result: &mut FrameResult) {
    if let Some(observer) = &mut ctx.chain.observer {
        let returned = observer.exit(result.interpreter_result(), &ctx.journaled_state.inner.logs);
        result.gas_mut().set_remaining(returned);
    }
}

/// Runs the innermost frame until it calls or ends, reporting each instruction.
pub(super) fn run_stepwise(
    evm: &mut Evm<'_>,
) -> Result<FrameInitOrResult<EthFrame>, EVMError<Error>> {
    let (table, costs) = (evm.instruction.instruction_table(), evm.instruction.gas_table());
    let frame = evm.frame_stack.get();
    let interpreter = &mut frame.interpreter;
    let end = loop {
        let (pc, opcode) = (interpreter.bytecode.pc(), interpreter.bytecode.opcode());
        let gas = interpreter.gas.remaining();
        let stepped = interpreter.step(table, costs, &mut evm.ctx);
        if let Some(observer) = &mut evm.ctx.chain.observer {
            let cost = gas.saturating_sub(interpreter.gas.remaining());
            observer.step(pc, opcode, cost, interpreter.bytecode.pc());
        }
        if let Err(end) = stepped {
            break end;
        }
    };
    if interpreter.bytecode.action().is_none() {
        interpreter.halt(end);
    }
    let action = interpreter.take_next_action();
    let next = frame.process_next_action::<_, EVMError<Error>>(&mut evm.ctx, action)?;
    frame.set_finished(next.is_result());
    Ok(next)
}

pub(super) fn hook(table: &mut InstructionTable<EthInterpreter, Ctx<'_>>) {
    table[SSTORE as usize] = Instruction::new(store);
    table[KECCAK256 as usize] = Instruction::new(hash);
    table[GAS as usize] = Instruction::new(gas);
    table[CALL as usize] = Instruction::new(call::<CALL>);
    table[CALLCODE as usize] = Instruction::new(call::<CALLCODE>);
    table[DELEGATECALL as usize] = Instruction::new(call::<DELEGATECALL>);
    table[STATICCALL as usize] = Instruction::new(call::<STATICCALL>);
    table[EXTCODESIZE as usize] = Instruction::new(read_code::<EXTCODESIZE>);
    table[EXTCODEHASH as usize] = Instruction::new(read_code::<EXTCODEHASH>);
    table[EXTCODECOPY as usize] = Instruction::new(read_code::<EXTCODECOPY>);
}

fn store(step: Step<'_, '_>) -> InstructionExecResult {
    if let Some(observer) = &mut step.host.chain.observer {
        observer.store(operand(step.interpreter, 0), operand(step.interpreter, 1));
    }
    host::sstore(step)
}

fn hash(Step { interpreter, host }: Step<'_, '_>) -> InstructionExecResult {
    let [offset, length] = [0, 1].map(|n| operand(interpreter, n));
    system::keccak256(Step { interpreter, host })?;
    if length == U256::from(64)
        && let Some(observer) = &mut host.chain.observer
    {
        let words = [0, 32].map(|at| interpreter.memory.get_u256(offset.to::<usize>() + at));
        observer.hash(words, operand(interpreter, 0));
    }
    Ok(())
}

fn gas(Step { interpreter, host }: Step<'_, '_>) -> InstructionExecResult {
    system::gas(Step { interpreter, host })?;
    // Old compilers keep back the cost of the call itself.
    host.chain.forwarding = matches!(
        upcoming(interpreter),
        [CALL | CALLCODE | DELEGATECALL | STATICCALL, ..]
            | [SUB, CALL | CALLCODE | DELEGATECALL | STATICCALL, ..]
    );
    if !host.chain.forwarding
        && let Some(observer) = &mut host.chain.observer
    {
        interpreter.stack.set(0, U256::from(observer.read_gas(interpreter.gas.remaining())))?;
    }
    Ok(())
}

fn call<const OPCODE: u8>(step: Step<'_, '_>) -> InstructionExecResult {
    let forwarding = std::mem::take(&mut step.host.chain.forwarding);
    step.host.chain.allowance = match u32::try_from(operand(step.interpreter, 0)) {
        Ok(gas) if !forwarding => Allowance::Amount(gas.into()),
        _ => Allowance::Rest,
    };
    contract::call::<OPCODE, _, _>(step)
}

fn read_code<const OPCODE: u8>(Step { interpreter, host }: Step<'_, '_>) -> InstructionExecResult {
    let [address, destination, offset, length] = [0, 1, 2, 3].map(|n| operand(interpreter, n));
    match OPCODE {
        EXTCODESIZE => host::extcodesize(Step { interpreter, host })?,
        EXTCODEHASH => host::extcodehash(Step { interpreter, host })?,
        _ => host::extcodecopy(Step { interpreter, host })?,
    }
    let exists = OPCODE == EXTCODESIZE && matches!(upcoming(interpreter), [ISZERO, ..]);
    let read = if exists { CodeRead::Exists } else { CodeRead::Content };
    let address = Address::from_word(B256::from(address));
    let observer = host.chain.observer.as_mut();
    let Some(code) = observer.and_then(|observer| observer.read_code(address, read)) else {
        return Ok(());
    };
    match OPCODE {
        EXTCODESIZE => interpreter.stack.set(0, U256::from(code.len()))?,
        EXTCODEHASH => interpreter.stack.set(0, code.hash_slow().into())?,
        _ if length.is_zero() => {}
        _ => interpreter.memory.set_data(
            destination.saturating_to(),
            offset.saturating_to::<usize>().min(code.len()),
            length.saturating_to(),
            code.original_byte_slice(),
        ),
    }
    Ok(())
}

/// A stack item, or zero where the instruction itself is about to fail for lack of it.
fn operand(interpreter: &Interpreter, depth: usize) -> U256 {
    interpreter.stack.peek(depth).unwrap_or_default()
}

fn upcoming(interpreter: &Interpreter) -> &[u8] {
    interpreter.bytecode.bytes_slice().get(interpreter.bytecode.pc()..).unwrap_or_default()
}
