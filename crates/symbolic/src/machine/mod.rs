//! One code's run on terms. It goes on until it makes a call, ends, or needs a condition settled.
//!
//! An instruction that stops has changed nothing that matters, so it is simply run again.

mod calls;
mod instructions;
mod memory;
mod slots;

use std::hash::{DefaultHasher, Hash, Hasher};

use revm::bytecode::opcode::{self as op, OpCode};
use revm::primitives::hardfork::SpecId;
use shadowtest_evm::exec::{MUTANT_OPCODE, MutantOpcode};

pub(crate) use self::calls::Call;
use self::memory::Memory;
pub(crate) use self::slots::{Slots, Writable};
use crate::data::Data;
use crate::outcome::Obstacle;
use crate::path::{Path, Stop};
use crate::problem::{Code, Problem};
use crate::term::{Args, Space, TRUE, Term, Terms};

const STACK_LIMIT: usize = 1024;

/// Terms are simplified by recursion, which must fit on a thread's stack.
const MAX_DEPTH: u32 = 400;

/// Each read looks through the writes before it, and each branch copies them and the logs.
const MAX_EFFECTS: usize = 512;

#[derive(Clone, Debug)]
pub(crate) struct Machine<'a> {
    problem: &'a Problem,
    side: usize,
    pub(crate) pc: usize,
    pub(crate) stack: Vec<Term>,
    pub(crate) effects: Effects,
    pub(crate) status: Status,
    /// How many instructions it has completed.
    pub(crate) steps: u64,
    gas_reads: u32,
    /// The slots that it has read of the storage that the call began with.
    pub(crate) first_reads: Vec<Term>,
}

/// All of a machine's state that later instructions can see, but for its stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Effects {
    pub(crate) memory: Memory,
    pub(crate) storage: Slots,
    pub(crate) transient: Slots,
    /// The logs since the last call that could make some.
    pub(crate) logs: Vec<Log>,
    /// Whether it has run an instruction that `STATICCALL` forbids.
    pub(crate) has_written: bool,
    returned: Data,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Log {
    pub(crate) topics: Args,
    pub(crate) data: Data,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Running,
    Calling(Call),
    Returned(Data),
    Reverted(Data),
    Halted,
    /// It has halted for lack of the gas that its memory needs.
    Exhausted,
}

impl<'a> Machine<'a> {
    pub(crate) fn new(problem: &'a Problem, side: usize) -> Self {
        // Unless storage can drift apart, both sides have the same.
        let owner = if problem.tolerance.lets_drift() { side } else { 0 };
        let effects = Effects {
            memory: Memory::new(problem.codes[side].has_opcode(op::MSIZE)),
            storage: Slots::new(Space::Storage, owner, 0),
            transient: Slots::new(Space::Transient, owner, 0),
            logs: Vec::new(),
            has_written: false,
            returned: Data::default(),
        };
        let (stack, first_reads, status) = (Vec::new(), Vec::new(), Status::Running);
        Self { problem, side, pc: 0, stack, effects, status, steps: 0, gas_reads: 0, first_reads }
    }

    /// Runs until its status is another, and takes its instructions and its work on terms from `fuel`.
    pub(crate) fn run(&mut self, path: &Path<'_>, fuel: &mut u64) -> Result<(), Stop> {
        while self.status == Status::Running {
            *fuel =
                fuel.checked_sub(1 + path.terms.work.take()).ok_or(Stop::Open(Obstacle::Budget))?;
            match self.step(path) {
                Err(Stop::Halt) => self.status = Status::Halted,
                Err(Stop::Exhausted) => self.status = Status::Exhausted,
                other => other?,
            }
            self.steps += 1;
        }
        Ok(())
    }

    /// Where it is, with the places that its subroutines will return to. A place that is met again
    /// on one path lies in a loop.
    pub(crate) fn place(&self, terms: &Terms) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.side, self.pc, self.stack.len()).hash(&mut hasher);
        let numbers = self.stack.iter().filter_map(|word| terms.small(*word));
        numbers.filter(|it| self.code().is_destination(*it)).for_each(|it| it.hash(&mut hasher));
        hasher.finish()
    }

    /// Whether `other` differs only by words on its stack that are not about to be used as places.
    pub(crate) fn can_join(&self, other: &Self, terms: &Terms) -> bool {
        let is_place = |word: Term| terms.small(word).is_some_and(|it| it > 1 && it < 1 << 16);
        let mut changed = self.stack.iter().zip(&other.stack).filter(|(a, b)| a != b);
        (self.pc, self.stack.len(), self.gas_reads)
            == (other.pc, other.stack.len(), other.gas_reads)
            && changed.all(|(a, b)| {
                !is_place(*a) && !is_place(*b) && terms.depth(*a).max(terms.depth(*b)) < MAX_DEPTH
            })
            && self.effects == other.effects
    }

    pub(crate) fn code(&self) -> &'a Code {
        &self.problem.codes[self.side]
    }

    fn step(&mut self, path: &Path<'_>) -> Result<(), Stop> {
        let (terms, code) = (path.terms, self.code());
        let opcode = code.bytes().get(self.pc).copied().unwrap_or(op::STOP);
        if let (MUTANT_OPCODE, Some(mutant)) = (opcode, code.mutant_opcode) {
            return self.mutant(path, mutant);
        }
        if matches!(opcode, op::DUPN | op::SWAPN | op::EXCHANGE)
            && self.problem.spec > SpecId::OSAKA
        {
            return Err(Stop::Open(Obstacle::Opcode(opcode)));
        }
        let info = OpCode::new(opcode).filter(|_| self.problem.spec >= introduced(opcode));
        let (inputs, outputs) = info.ok_or(Stop::Halt)?.input_output();
        let (height, inputs) = (self.stack.len(), usize::from(inputs));
        if height < inputs || height - inputs + usize::from(outputs) > STACK_LIMIT {
            return Err(Stop::Halt);
        }
        match opcode {
            op::PUSH0..=op::PUSH32 => {
                self.stack.push(terms.constant(code.pushed(self.pc)));
                self.pc += usize::from(opcode - op::PUSH0);
            }
            op::DUP1..=op::DUP16 => self.stack.push(self.stack[height - inputs]),
            op::SWAP1..=op::SWAP16 => self.stack.swap(height - 1, height - inputs),
            op::JUMP => return self.jump(path, 1),
            op::JUMPI if path.decide(terms.is_set(self.stack[height - 2]), Stop::Branch)? => {
                return self.jump(path, 2);
            }
            op::JUMPI | op::POP | op::JUMPDEST => self.stack.truncate(height - inputs),
            _ => {
                let args: Args = self.stack[height - inputs..].iter().rev().copied().collect();
                let result = self.execute(path, opcode, &args)?;
                let Effects { storage, transient, logs, .. } = &self.effects;
                let effects = storage.writes.len() + transient.writes.len() + logs.len();
                if effects > MAX_EFFECTS || result.is_some_and(|word| terms.depth(word) > MAX_DEPTH)
                {
                    return Err(Stop::Open(Obstacle::TooLarge));
                }
                self.stack.truncate(height - inputs);
                self.stack.extend(result);
            }
        }
        self.pc += 1;
        Ok(())
    }

    fn jump(&mut self, path: &Path<'_>, operands: usize) -> Result<(), Stop> {
        let below = self.stack.len().checked_sub(operands).ok_or(Stop::Halt)?;
        let to = path.value(self.stack[self.stack.len() - 1])?.saturating_to();
        self.stack.truncate(below);
        self.pc = to;
        if self.code().is_destination(to) { Ok(()) } else { Err(Stop::Halt) }
    }

    fn mutant(&mut self, path: &Path<'_>, mutant: MutantOpcode) -> Result<(), Stop> {
        let (operands, result) = match (mutant, &self.stack[..]) {
            (MutantOpcode::Jump, _) => return self.jump(path, 2),
            (MutantOpcode::Skip(operands), _) => (operands, None),
            (MutantOpcode::Succeed(operands), _) => (operands, Some(TRUE)),
            (MutantOpcode::OrEqual(opcode), &[.., b, a]) => {
                let strictly = self.execute(path, opcode, &[a, b])?;
                (2, strictly.map(|it| path.terms.any([it, path.terms.eq(a, b)])))
            }
            (MutantOpcode::OrEqual(_), _) => return Err(Stop::Halt),
        };
        self.stack.truncate(self.stack.len().checked_sub(operands).ok_or(Stop::Halt)?);
        self.stack.extend(result);
        self.pc += 1;
        Ok(())
    }
}

/// The fork that gave `opcode` its meaning.
fn introduced(opcode: u8) -> SpecId {
    match opcode {
        op::DELEGATECALL => SpecId::HOMESTEAD,
        op::RETURNDATASIZE | op::RETURNDATACOPY | op::STATICCALL | op::REVERT => SpecId::BYZANTIUM,
        op::SHL | op::SHR | op::SAR | op::EXTCODEHASH | op::CREATE2 => SpecId::PETERSBURG,
        op::CHAINID | op::SELFBALANCE => SpecId::ISTANBUL,
        op::BASEFEE => SpecId::LONDON,
        op::PUSH0 => SpecId::SHANGHAI,
        op::TLOAD | op::TSTORE | op::MCOPY | op::BLOBHASH | op::BLOBBASEFEE => SpecId::CANCUN,
        op::CLZ => SpecId::OSAKA,
        op::DUPN | op::SWAPN | op::EXCHANGE | op::SLOTNUM => SpecId::AMSTERDAM,
        _ => SpecId::FRONTIER,
    }
}
