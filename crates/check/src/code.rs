//! Bytecode as instructions, and which of them can run.

use std::collections::BTreeSet;

use alloy_dyn_abi::DynSolType;
use alloy_primitives::{Bytes, Selector, U256};
use revm::bytecode::Bytecode;
use revm::bytecode::opcode::{CODECOPY, JUMP, JUMPDEST, MLOAD, OpCode, PUSH0, PUSH1, PUSH32};

/// Disassembled code.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    code: Bytes,
    /// In order, data and metadata included, as source maps count them.
    pub(crate) instructions: Vec<Instruction>,
}

/// One instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    /// Its offset.
    pub(crate) pc: usize,
    /// Its first byte.
    pub(crate) opcode: u8,
    /// Whether execution can fall or jump to it. Data, metadata and dead code cannot be reached.
    pub(crate) reachable: bool,
}

impl Program {
    /// Disassembles `code`.
    pub(crate) fn new(code: &Bytecode) -> Self {
        let code = code.original_bytes();
        let next = |&pc: &usize| Some(pc + 1 + immediate_len(*code.get(pc)?));
        let offsets = std::iter::successors(Some(0), next).take_while(|pc| *pc < code.len());
        let instructions =
            offsets.map(|pc| Instruction { pc, opcode: code[pc], reachable: false }).collect();
        let mut program = Self { code, instructions };
        program.mark_reachable();
        program
    }

    /// The instructions that can run.
    pub(crate) fn reachable(&self) -> impl Iterator<Item = &Instruction> {
        self.instructions.iter().filter(|instruction| instruction.reachable)
    }

    /// The position of the instruction that starts at `pc`.
    pub(crate) fn position(&self, pc: usize) -> Option<usize> {
        self.instructions.binary_search_by_key(&pc, |instruction| instruction.pc).ok()
    }

    /// What a `PUSH` pushes.
    pub(crate) fn pushed(&self, instruction: &Instruction) -> Option<U256> {
        let start = instruction.pc + 1;
        let bytes = self.code.get(start..start + immediate_len(instruction.opcode))?;
        (PUSH0..=PUSH32).contains(&instruction.opcode).then(|| U256::from_be_slice(bytes))
    }

    /// The position of the `JUMPDEST` whose offset is `value`.
    pub(crate) fn destination(&self, value: U256) -> Option<usize> {
        self.position(value.try_into().ok()?).filter(|&at| self.instructions[at].opcode == JUMPDEST)
    }

    /// The selectors that its dispatcher tests for.
    pub(crate) fn selectors(&self) -> BTreeSet<Selector> {
        let info =
            evmole::contract_info(evmole::ContractInfoArgs::new(&self.code).with_selectors());
        info.functions.into_iter().flatten().map(|function| function.selector.into()).collect()
    }

    /// The dispatcher's selectors, each with whether its function is known to be more than a view.
    /// That is not known of a function that takes ether.
    pub(crate) fn selectors_with_mutability(&self) -> Vec<(Selector, bool)> {
        let asked = evmole::ContractInfoArgs::new(&self.code).with_state_mutability();
        let functions = evmole::contract_info(asked).functions.into_iter().flatten();
        let writes = Some(evmole::StateMutability::NonPayable);
        functions.map(|it| (it.selector.into(), it.state_mutability == writes)).collect()
    }

    /// The functions that its dispatcher tests for, with the types of their arguments.
    pub(crate) fn functions(&self) -> Vec<(Selector, Vec<DynSolType>)> {
        let info =
            evmole::contract_info(evmole::ContractInfoArgs::new(&self.code).with_arguments());
        let functions = info.functions.into_iter().flatten();
        functions
            .map(|function| (function.selector.into(), function.arguments.unwrap_or_default()))
            .collect()
    }

    /// The numbers that it pushes, but for the offsets of its own jumps.
    pub(crate) fn constants(&self) -> impl Iterator<Item = U256> {
        let pushed = self.reachable().filter_map(|instruction| self.pushed(instruction));
        pushed.filter(|value| self.destination(*value).is_none())
    }

    /// A jump can go to any `JUMPDEST` whose offset reachable code pushes.
    fn mark_reachable(&mut self) {
        let mut pending = vec![0];
        // Vyper keeps the offsets of its functions in a table, which it copies out of its code.
        let has_table = self.instructions.windows(3).any(|run| {
            matches!(
                [run[0].opcode, run[1].opcode, run[2].opcode],
                [CODECOPY, PUSH0 | PUSH1, MLOAD]
            )
        });
        if has_table {
            pending.extend(
                self.code
                    .windows(2)
                    .filter_map(|offset| self.destination(U256::from_be_slice(offset))),
            );
        }
        while let Some(start) = pending.pop() {
            for at in start..self.instructions.len() {
                let instruction = self.instructions[at];
                if instruction.reachable {
                    break;
                }
                self.instructions[at].reachable = true;
                pending.extend(self.pushed(&instruction).and_then(|value| self.destination(value)));
                let ends = OpCode::new(instruction.opcode)
                    .is_none_or(|opcode| opcode.info().is_terminating());
                if ends || instruction.opcode == JUMP {
                    break;
                }
            }
        }
    }
}

fn immediate_len(opcode: u8) -> usize {
    if (PUSH1..=PUSH32).contains(&opcode) { usize::from(opcode - PUSH0) } else { 0 }
}
