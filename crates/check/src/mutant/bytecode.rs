//! Mutants of one instruction, which need no compiler. Every other byte stays where it is.

use alloy_primitives::U256;
use revm::bytecode::opcode::{
    ADD, ADDMOD, AND, CALL, CALLCODE, DELEGATECALL, DIV, DUP1, EQ, EXP, GT, ISZERO, JUMP, JUMPDEST,
    JUMPI, LOG0, LOG4, LT, MLOAD, MOD, MSTORE, MUL, MULMOD, NOT, OR, OpCode, PUSH1, PUSH32, SAR,
    SDIV, SGT, SHL, SHR, SLT, SMOD, SSTORE, STATICCALL, SUB, TSTORE, XOR,
};
use shadowtest_evm::Result;
use shadowtest_evm::exec::{MUTANT_OPCODE, MutantOpcode};

use super::{Change, Mutant, spread};
use crate::build::{Artifact, SourceMap};
use crate::code::{Instruction, Program};
use crate::port::CodePatch;

/// The memory offset at which Solidity keeps its free memory pointer.
const FREE_MEMORY_POINTER: u32 = 0x40;

/// A way to change one instruction.
struct Edit {
    label: String,
    after: String,
    patch: CodePatch,
}

impl Edit {
    fn name(&self) -> String {
        format!("{:#06x}_{}", self.patch.at, self.label)
    }
}

pub(super) fn mutants(artifact: &Artifact, count: usize) -> Result<Vec<Mutant>> {
    let (program, map) = (Program::new(&artifact.runtime), SourceMap::new(artifact)?);
    let all = all_edits(&program, artifact);
    let mut chosen: Vec<_> = spread(all.len()).take(count).collect();
    chosen.sort_unstable();

    let mutant = |(position, edit): &(usize, Edit)| {
        let (pc, from) = (program.instructions[*position].pc, position.saturating_sub(3));
        let line = |(at, instruction): (usize, &Instruction)| {
            let text = format!("{:#06x}  {}", instruction.pc, show(&program, instruction));
            if from + at == *position {
                format!("- {text}\n+ {pc:#06x}  {}\n", edit.after)
            } else {
                format!("  {text}\n")
            }
        };
        let listing: String = program
            .instructions
            .iter()
            .skip(from)
            .take(position - from + 4)
            .enumerate()
            .map(line)
            .collect();
        let source = map.locate(*position).map(|at| {
            format!(
                "{}:{}: {}\n",
                at.file.path.file_name().unwrap_or_default().display(),
                at.line,
                at.line_text().trim()
            )
        });
        let (name, diff) = (edit.name(), source.unwrap_or_default() + &listing);
        Mutant { name, diff, offsets: vec![pc], change: Change::Patch(edit.patch.clone()) }
    };
    Ok(chosen.into_iter().map(|at| mutant(&all[at])).collect())
}

/// The names of all mutants that there are.
pub(super) fn names(artifact: &Artifact) -> impl Iterator<Item = String> + use<> {
    all_edits(&Program::new(&artifact.runtime), artifact).into_iter().map(|(_, edit)| edit.name())
}

/// Every possible edit, each with the position of its instruction.
fn all_edits(program: &Program, artifact: &Artifact) -> Vec<(usize, Edit)> {
    let instructions = program.instructions.iter().enumerate();
    let mutable = instructions.filter(|(at, it)| it.reachable && !is_bookkeeping(program, *at));
    let edits = mutable.flat_map(|(at, instruction)| {
        edits(program, instruction, artifact.has_immutables).into_iter().map(move |edit| (at, edit))
    });
    edits.collect()
}

/// Whether an instruction only keeps the compiler's own books: it masks a jump target, or says
/// where free memory is.
fn is_bookkeeping(program: &Program, position: usize) -> bool {
    let at = |offset: isize| program.instructions.get(position.checked_add_signed(offset)?);
    let is = |offset, opcode| at(offset).is_some_and(|instruction| instruction.opcode == opcode);
    let pushes = |offset, value: u32| {
        at(offset).and_then(|instruction| program.pushed(instruction)) == Some(U256::from(value))
    };
    let masks_target = |and| pushes(and - 2, u32::MAX) && is(and, AND) && is(and + 1, JUMP);
    let names_pointer = |offset| {
        let next = offset + 1 + isize::from(is(offset + 1, DUP1));
        pushes(offset, FREE_MEMORY_POINTER) && (is(next, MLOAD) || is(next, MSTORE) && position < 2)
    };
    masks_target(0) || masks_target(2) || names_pointer(0) || position == 0 && names_pointer(1)
}

fn edits(program: &Program, instruction: &Instruction, has_immutables: bool) -> Vec<Edit> {
    let Instruction { pc, opcode, .. } = *instruction;
    let name = OpCode::name_by_op(opcode);
    let edit = |label: &str, after: &str, bytes, mutant_opcode| Edit {
        label: format!("{name}_{label}").to_lowercase(),
        after: after.into(),
        patch: CodePatch { at: pc, bytes, mutant_opcode },
    };
    let swap = |other| {
        edit(
            &format!("to_{}", OpCode::name_by_op(other)),
            OpCode::name_by_op(other),
            vec![other],
            None,
        )
    };
    let mutant_opcode =
        |label, after, mutant_opcode| edit(label, after, vec![MUTANT_OPCODE], Some(mutant_opcode));
    let operands = || OpCode::new(opcode).map_or(0, |opcode| opcode.inputs().into());
    let or_equal = |after| mutant_opcode("or_equal", after, MutantOpcode::OrEqual(opcode));
    match opcode {
        ADD => vec![swap(SUB)],
        SUB => vec![swap(ADD)],
        MUL => vec![swap(ADD)],
        DIV | SDIV | EXP => vec![swap(MUL)],
        MOD | SMOD => vec![swap(DIV)],
        ADDMOD => vec![swap(MULMOD)],
        MULMOD => vec![swap(ADDMOD)],
        AND => vec![swap(OR)],
        OR | XOR => vec![swap(AND)],
        SHL => vec![swap(SHR)],
        SHR | SAR => vec![swap(SHL)],
        LT => vec![swap(GT), or_equal("(less or equal)")],
        GT => vec![swap(LT), or_equal("(greater or equal)")],
        SLT => vec![swap(SGT), or_equal("(less or equal)")],
        SGT => vec![swap(SLT), or_equal("(greater or equal)")],
        EQ => vec![swap(LT)],
        ISZERO | NOT => vec![edit("dropped", "(nothing)", vec![JUMPDEST], None)],
        JUMPI => vec![
            mutant_opcode("always", "(always jumps)", MutantOpcode::Jump),
            mutant_opcode("never", "(never jumps)", MutantOpcode::Skip(2)),
        ],
        SSTORE | TSTORE | LOG0..=LOG4 => {
            vec![mutant_opcode("dropped", "(nothing)", MutantOpcode::Skip(operands()))]
        }
        CALL | CALLCODE | DELEGATECALL | STATICCALL => {
            vec![mutant_opcode(
                "dropped",
                "(succeeds without calling)",
                MutantOpcode::Succeed(operands()),
            )]
        }
        PUSH1..=PUSH32 => {
            let width = usize::from(opcode - PUSH1) + 1;
            let placeholder = |value: &U256| has_immutables && opcode == PUSH32 && value.is_zero();
            let constant = program
                .pushed(instruction)
                .filter(|value| program.destination(*value).is_none() && !placeholder(value));
            let Some(value) = constant else { return Vec::new() };
            let most = U256::MAX >> (256 - 8 * width);
            // The zeros after a selector or a string are padding, which nothing reads.
            let padding = if opcode == PUSH32 { value.trailing_zeros() / 8 % 32 } else { 0 };
            let step = U256::ONE << (8 * padding);
            let (label, new) = if most - value < step {
                ("minus_1", value - step)
            } else {
                ("plus_1", value + step)
            };
            let bytes = [&[opcode], &new.to_be_bytes::<32>()[32 - width..]].concat();
            vec![edit(label, &format!("{name} {new:#x}"), bytes, None)]
        }
        _ => Vec::new(),
    }
}

fn show(program: &Program, instruction: &Instruction) -> String {
    let name = OpCode::name_by_op(instruction.opcode);
    program
        .pushed(instruction)
        .filter(|_| instruction.opcode >= PUSH1)
        .map_or(name.into(), |value| format!("{name} {value:#x}"))
}
