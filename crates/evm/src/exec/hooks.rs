//! The instructions that tell an observer what they do. Only these are replaced, so that an
//! observed run is nearly as fast as a plain one.

use alloy_primitives::{Address, B256, U256};
use revm::bytecode::opcode::{
    CALL, CALLCODE, DELEGATECALL, EQ, EXTCODECOPY, EXTCODEHASH, EXTCODESIZE, GAS, GT, ISZERO, JUMP,
    JUMPI, KECCAK256, LT, PUSH1, PUSH2, SGT, SLT, SSTORE, STATICCALL, SUB, XOR,
};
use revm::interpreter::instructions::{
    InstructionTable, arithmetic, bitwise, contract, control, host, system,
};
use revm::interpreter::interpreter::EthInterpreter;
use revm::interpreter::interpreter_types::Jumps;
use revm::interpreter::{Instruction, InstructionContext, InstructionExecResult, Interpreter};

use super::Ctx;
use super::call::CallGas;
use super::mocks::is_blank;
use super::mutant_opcode::{MUTANT_OPCODE, mutant_opcode};
use super::observer::CodeRead;

pub(super) type Step<'s, 'a> = InstructionContext<'s, Ctx<'a>, EthInterpreter>;

pub(super) fn install(table: &mut InstructionTable<EthInterpreter, Ctx<'_>>, decisions: bool) {
    if decisions {
        table[JUMP as usize] = Instruction::new(jump::<JUMP>);
        table[JUMPI as usize] = Instruction::new(jump::<JUMPI>);
        table[LT as usize] = Instruction::new(compare::<LT>);
        table[GT as usize] = Instruction::new(compare::<GT>);
        table[SLT as usize] = Instruction::new(compare::<SLT>);
        table[SGT as usize] = Instruction::new(compare::<SGT>);
        table[EQ as usize] = Instruction::new(compare::<EQ>);
        table[SUB as usize] = Instruction::new(compare::<SUB>);
        table[XOR as usize] = Instruction::new(compare::<XOR>);
        table[ISZERO as usize] = Instruction::new(compare::<ISZERO>);
    }
    table[MUTANT_OPCODE as usize] = Instruction::new(mutant_opcode);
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

fn jump<const OPCODE: u8>(Step { interpreter, host }: Step<'_, '_>) -> InstructionExecResult {
    let step = Step { interpreter, host };
    if OPCODE == JUMP {
        control::jump(step)?
    } else {
        control::jumpi(step)?
    }
    if let Some(observer) = &mut host.chain.observer {
        observer.jumped_to(interpreter.bytecode.pc());
    }
    Ok(())
}

fn compare<const OPCODE: u8>(step: Step<'_, '_>) -> InstructionExecResult {
    let [a, b] = [0, 1].map(|depth| operand(step.interpreter, depth));
    let sign = U256::ONE << 255;
    let words = match OPCODE {
        SLT | SGT => Some([a ^ sign, b ^ sign]),
        // An `ISZERO` of 0 or 1 mostly negates a truth value, so it is not reported.
        ISZERO => (a > U256::ONE).then_some([a, U256::ZERO]),
        // Compilers test for inequality with `SUB` or `XOR` before an `ISZERO` or a branch.
        SUB | XOR => matches!(
            upcoming(step.interpreter),
            [ISZERO, ..] | [PUSH1, _, JUMPI, ..] | [PUSH2, _, _, JUMPI, ..]
        )
        .then_some([a, b]),
        _ => Some([a, b]),
    };
    if let (Some(observer), Some(words)) = (&mut step.host.chain.observer, words) {
        observer.compare(
            step.interpreter.bytecode.pc() - 1,
            words,
            matches!(OPCODE, LT | GT | SLT | SGT),
        );
    }
    match OPCODE {
        LT => bitwise::lt(step),
        GT => bitwise::gt(step),
        SLT => bitwise::slt(step),
        SGT => bitwise::sgt(step),
        EQ => bitwise::eq(step),
        SUB => arithmetic::sub(step),
        XOR => bitwise::bitxor(step),
        _ => bitwise::iszero(step),
    }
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
    // Old compilers put a `SUB` after `GAS`, to keep back the cost of the call itself.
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
    step.host.chain.call_gas = match u32::try_from(operand(step.interpreter, 0)) {
        Ok(gas) if !forwarding => CallGas::Amount(gas.into()),
        _ => CallGas::Rest,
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
    let (observer, journal) = (host.chain.observer.as_mut(), &host.journaled_state);
    let blank = || journal.inner.state.get(&address).is_some_and(|it| is_blank(&it.info));
    let mocked = || journal.database.mocks.filter(|_| blank())?.code(address);
    let Some(code) = observer.and_then(|it| it.read_code(address, read)).or_else(mocked) else {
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
