//! Where calls can go in a code, judged by the jumps alone.
//!
//! Only constants are followed, so every branch on anything else goes both ways. That covers loops
//! of any length, and instructions that a proof does not model.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use alloy_primitives::U256;
use alloy_primitives::map::HashMap;
use revm::bytecode::opcode::{self as op, OpCode};
use shadowtest_evm::exec::MUTANT_OPCODE;

use crate::machine::Machine;
use crate::problem::{Calls, Change, Code};
use crate::term::{Op, Terms};

/// With more blocks than this, any instruction is taken to be within reach.
const MAX_BLOCKS: usize = 50_000;

/// The blocks that some calls can run, once for each list of places that they would return to.
#[derive(Debug)]
pub struct FlowGraph {
    /// `None` if a jump could not be followed.
    blocks: Option<Vec<Block>>,
}

#[derive(Debug)]
struct Block {
    offsets: RangeInclusive<usize>,
    /// The offset from which on it may read the code as data.
    reads_from: usize,
    predecessors: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Word {
    Unknown,
    /// A constant that the code pushed, or that the dispatcher worked out.
    Known(U256),
    /// The first word of the calldata.
    Head,
    /// The selector of a call that names none of the functions.
    Other,
}

/// An offset, and the stack there.
type Start = (usize, Vec<Word>);

struct Walk<'a> {
    code: &'a Code,
    calls: &'a Calls,
    selector: Word,
    /// The walk gives up at any of these.
    forbidden: &'a [u8],
}

impl FlowGraph {
    /// That of these `calls` of `code`.
    pub fn new(code: &Code, calls: &Calls) -> Self {
        let selector = match calls {
            Calls::Function { selector, .. } => Word::Known(U256::from_be_slice(&selector[..])),
            Calls::Other(_) => Word::Other,
        };
        Self { blocks: Walk { code, calls, selector, forbidden: &[] }.blocks((0, Vec::new())) }
    }

    /// False only if no call runs the instruction at `target`, or reads it as data.
    pub fn reaches(&self, target: usize) -> bool {
        self.blocks.as_ref().is_none_or(|blocks| blocks.iter().any(|it| it.depends_on(target)))
    }

    /// What is known of a change to the instruction at `target`, if anything.
    pub fn change(&self, target: usize) -> Option<Change> {
        let blocks = self.blocks.as_ref()?;
        let (mut leads, mut branches_before) = (vec![false; blocks.len()], BTreeSet::new());
        let mut pending = Vec::from_iter(blocks.iter().filter(|it| it.depends_on(target)));
        // The instruction may itself be a branch.
        branches_before.insert(target);
        while let Some(block) = pending.pop() {
            for &at in &block.predecessors {
                branches_before.insert(*blocks[at].offsets.end());
                pending.extend((!std::mem::replace(&mut leads[at], true)).then_some(&blocks[at]));
            }
        }
        Some(Change { branches_before })
    }
}

impl Block {
    fn depends_on(&self, instruction: usize) -> bool {
        self.offsets.contains(&instruction) || self.reads_from <= instruction + 32
    }
}

/// False only if `machine` can run none of these `opcodes` from where it is.
pub(crate) fn can_go_on_to(machine: &Machine<'_>, terms: &Terms, opcodes: &[u8]) -> bool {
    let stack =
        machine.stack.iter().map(|word| terms.value(*word).map_or(Word::Unknown, Word::Known));
    let walk = Walk {
        code: machine.code(),
        calls: &Calls::Other(Vec::new()),
        selector: Word::Unknown,
        forbidden: opcodes,
    };
    walk.blocks((machine.pc, stack.collect())).is_none()
}

impl Walk<'_> {
    fn blocks(&self, first: Start) -> Option<Vec<Block>> {
        let (mut blocks, mut positions) = (Vec::<Block>::new(), HashMap::<Start, usize>::default());
        let mut pending = vec![(None, first)];
        while let Some((predecessor, start)) = pending.pop() {
            let at = *positions.entry(start.clone()).or_insert(blocks.len());
            if at == blocks.len() {
                let (block, next) = self.block(start).filter(|_| at < MAX_BLOCKS)?;
                blocks.push(block);
                pending.extend(next.into_iter().map(|start| (Some(at), start)));
            }
            blocks[at].predecessors.extend(predecessor);
        }
        Some(blocks)
    }

    /// The block that begins at `start`, and where it can go on.
    fn block(&self, (start, mut stack): Start) -> Option<(Block, Vec<Start>)> {
        let (code, mut pc, mut reads_from, mut next) = (self.code, start, usize::MAX, Vec::new());
        while let Some(&opcode) = code.bytes().get(pc) {
            let is_unknown = matches!(opcode, op::DUPN | op::SWAPN | op::EXCHANGE)
                || (opcode == MUTANT_OPCODE && code.mutant_opcode.is_some());
            (!is_unknown && !self.forbidden.contains(&opcode)).then_some(())?;
            let Some(info) = OpCode::new(opcode).filter(|it| !it.info().is_terminating()) else {
                break;
            };
            let inputs = usize::from(info.inputs());
            let Some(below) = stack.len().checked_sub(inputs).filter(|it| *it <= 1024) else {
                break;
            };
            reads_from = reads_from.min(match (opcode, &stack[below..]) {
                (op::CODECOPY, [_, Word::Known(from), _]) => from.saturating_to(),
                (op::CODECOPY | op::EXTCODECOPY | op::EXTCODEHASH, _) => 0,
                _ => usize::MAX,
            });
            match opcode {
                op::PUSH0..=op::PUSH32 => stack.push(Word::Known(code.pushed(pc))),
                op::DUP1..=op::DUP16 => stack.push(stack[below]),
                op::SWAP1..=op::SWAP16 => stack.swap(below, below + inputs - 1),
                op::JUMP | op::JUMPI => {
                    let operands = stack.split_off(below);
                    let jumps = match operands[..] {
                        [Word::Known(condition), _] => Some(!condition.is_zero()),
                        _ => (opcode == op::JUMP).then_some(true),
                    };
                    let Word::Known(to) = operands[inputs - 1] else { return None };
                    let to = Some(to.saturating_to())
                        .filter(|it| jumps != Some(false) && code.is_destination(*it));
                    let ways = to.into_iter().chain((jumps != Some(true)).then_some(pc + 1));
                    next.extend(ways.map(|pc| (pc, forgetting_data(code, self.selector, &stack))));
                    break;
                }
                _ => {
                    let operands = Vec::from_iter(stack.drain(below..).rev());
                    stack.extend(
                        (info.outputs() > 0)
                            .then(|| compute(code, self.calls, self.selector, opcode, &operands)),
                    );
                }
            }
            pc += 1 + usize::from(info.info().immediate_size());
        }
        Some((Block { offsets: start..=pc, reads_from, predecessors: Vec::new() }, next))
    }
}

/// Keeps only what jumps depend on, so that few stacks differ.
fn forgetting_data(code: &Code, selector: Word, stack: &[Word]) -> Vec<Word> {
    let is_kept =
        |value: U256| code.is_destination(value.saturating_to()) || selector == Word::Known(value);
    stack
        .iter()
        .map(
            |word| {
                if matches!(*word, Word::Known(it) if !is_kept(it)) { Word::Unknown } else { *word }
            },
        )
        .collect()
}

/// Follows what dispatchers do to find and test the selector, and the masks on jump targets.
fn compute(code: &Code, calls: &Calls, selector: Word, opcode: u8, operands: &[Word]) -> Word {
    use Word::{Head, Known, Other, Unknown};
    // Calldata that is too short for a selector can still pass for one that ends in a zero byte.
    let is_excluded = |tested: U256| matches!(calls, Calls::Other(all) if all.iter().any(|it| it[3] != 0 && U256::from_be_slice(&it[..]) == tested));
    match (opcode, operands) {
        (op::CODESIZE, _) => Known(U256::from(code.bytes().len())),
        (op::CALLDATALOAD, [Known(U256::ZERO)]) => Head,
        (op::SHR, [Known(by), Head]) if *by == U256::from(224) => selector,
        (op::DIV, [Head, Known(by)]) if *by == U256::ONE << 224 => selector,
        (op::AND, [Other, Known(mask)] | [Known(mask), Other]) if *mask == U256::from(u32::MAX) => {
            Other
        }
        (op::EQ, [Other, Known(tested)] | [Known(tested), Other]) if is_excluded(*tested) => {
            Known(U256::ZERO)
        }
        (op::ISZERO, [Known(a)]) => Known(U256::from(a.is_zero())),
        (_, &[Known(a), Known(b)]) => match opcode {
            op::EQ => Known(U256::from(a == b)),
            op::LT => Known(U256::from(a < b)),
            op::GT => Known(U256::from(a > b)),
            op::SUB => Known(a.wrapping_sub(b)),
            op::AND => Known(a & b),
            op::XOR => Known(a ^ b),
            op::EXP => Known(Op::Exp.apply(&[a, b])),
            op::SHL => Known(Op::Shl.apply(&[a, b])),
            _ => Unknown,
        },
        _ => Unknown,
    }
}
