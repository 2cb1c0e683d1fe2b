//! Changes to one instruction that no other single instruction can make. A mutant has an unused
//! opcode in its place, so that no other byte of its code has to move.

use alloy_primitives::U256;
use revm::bytecode::opcode::{GT, LT, SLT};
use revm::interpreter::instructions::{bitwise, control};
use revm::interpreter::{InstructionExecResult, InstructionResult};

use super::hooks::Step;

/// No fork gives this opcode a meaning.
pub const MUTANT_OPCODE: u8 = 0x0c;

/// What [`MUTANT_OPCODE`] does in a mutant.
#[derive(Clone, Copy, Debug)]
pub enum MutantOpcode {
    /// Drops this many operands.
    Skip(usize),
    /// Takes this many operands and pushes 1, as a call that succeeds does.
    Succeed(usize),
    /// `JUMPI`, whatever its condition.
    Jump,
    /// This comparison, which now also holds for equal words.
    OrEqual(u8),
}

pub(super) fn mutant_opcode(Step { interpreter, host }: Step<'_, '_>) -> InstructionExecResult {
    let mutant_opcode = host.chain.observer.as_ref().and_then(|observer| observer.mutant_opcode());
    let mutant_opcode = mutant_opcode.ok_or(InstructionResult::OpcodeNotFound)?;
    // The opcode must cost gas, or a loop that it keeps going might never end.
    if !interpreter.gas.record_regular_cost(3) {
        return Err(InstructionResult::OutOfGas);
    }
    match mutant_opcode {
        MutantOpcode::Skip(operands) => {
            (0..operands).try_for_each(|_| interpreter.stack.pop().map(drop))
        }
        MutantOpcode::Succeed(operands) => {
            (1..operands).try_for_each(|_| interpreter.stack.pop().map(drop))?;
            interpreter.stack.set(0, U256::ONE)
        }
        MutantOpcode::Jump => {
            interpreter.stack.set(1, U256::ONE)?;
            control::jumpi(Step { interpreter, host })
        }
        MutantOpcode::OrEqual(opcode) => {
            let step = Step { interpreter, host };
            match opcode {
                LT => bitwise::gt(step),
                GT => bitwise::lt(step),
                SLT => bitwise::sgt(step),
                _ => bitwise::slt(step),
            }?;
            bitwise::iszero(Step { interpreter, host })
        }
    }
}
