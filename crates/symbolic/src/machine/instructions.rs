//! What each instruction does with its operands, apart from those that only move them or jump.

use alloy_primitives::U256;
use revm::bytecode::opcode as op;

use super::{Log, Machine, Status};
use crate::data::{Chunk, Data};
use crate::outcome::Obstacle;
use crate::path::{Path, Stop};
use crate::term::{Buffer, Input, Op, Term, Terms, ZERO};

impl Machine<'_> {
    /// Runs `opcode` on `args`, the top of the stack first, and returns what it pushes.
    pub(super) fn execute(
        &mut self,
        path: &Path<'_>,
        opcode: u8,
        args: &[Term],
    ) -> Result<Option<Term>, Stop> {
        if let Some(word) =
            compute(path, opcode, args)?.or_else(|| self.look_up(path, opcode, args))
        {
            return Ok(Some(word));
        }
        let (terms, word_size) = (path.terms, path.terms.number(32));
        match (opcode, args) {
            (op::MLOAD, &[at]) => {
                return Ok(Some(
                    self.read(path, at, word_size)?.words(path)?.first().copied().unwrap_or(ZERO),
                ));
            }
            (op::KECCAK256, &[at, length]) => {
                return self.read(path, at, length)?.keccak(path).map(Some);
            }
            (op::MSTORE, &[at, word]) => {
                self.write(path, at, word_size, &[Chunk::word(word, word_size)])?
            }
            (op::MSTORE8, &[at, word]) => {
                let one = terms.number(1);
                self.write(path, at, one, &[Chunk::word(terms.slice(word, 0, 8, 248), one)])?;
            }
            (op::MCOPY, &[to, from, length]) => {
                self.effects.memory.region(path, to, length)?;
                let data = self.read(path, from, length)?;
                self.write(path, to, length, &data.0)?;
            }
            (op::CALLDATACOPY, &[to, from, length]) => {
                self.copy_calldata(path, to, from, length)?
            }
            (op::CODECOPY, &[to, from, length]) => self.copy_code(path, to, from, length)?,
            (op::RETURNDATACOPY, &[to, from, length]) => {
                self.copy_returned(path, to, from, length)?
            }
            (op::SSTORE, &[slot, value]) => self.effects.storage.write(path.simplify(slot), value),
            (op::TSTORE, &[slot, value]) => {
                self.effects.transient.write(path.simplify(slot), value)
            }
            (op::LOG0..=op::LOG4, &[at, length, ref topics @ ..]) => {
                let data = self.read(path, at, length)?;
                self.effects.logs.push(Log { topics: topics.into(), data });
            }
            (op::CALL | op::CALLCODE | op::DELEGATECALL | op::STATICCALL, _) => {
                return self.call(path, opcode, args);
            }
            (op::STOP, _) => self.status = Status::Returned(Data::default()),
            (op::RETURN, &[at, length]) => {
                self.status = Status::Returned(self.read(path, at, length)?)
            }
            (op::REVERT, &[at, length]) => {
                self.status = Status::Reverted(self.read(path, at, length)?)
            }
            (op::INVALID, _) => return Err(Stop::Halt),
            _ => return Err(Stop::Open(Obstacle::Opcode(opcode))),
        }
        self.effects.has_written |= matches!(opcode, op::SSTORE | op::TSTORE | op::LOG0..=op::LOG4);
        Ok(None)
    }

    /// What an instruction pushes that reads the call, the block or the chain's state.
    fn look_up(&mut self, path: &Path<'_>, opcode: u8, args: &[Term]) -> Option<Term> {
        let (terms, problem, code) = (path.terms, self.problem, self.code());
        let epoch = self.effects.storage.epoch;
        let account =
            |opcode, address| terms.input(Input::Account(opcode, epoch), &[terms.address(address)]);
        // The two codes are different code, and each can see that of any account that has it.
        let own_or_other = |own: U256| {
            let is_own = terms.input(Input::HasOwnCode, &[terms.address(args[0])]);
            terms.ite(is_own, terms.constant(own), account(opcode, args[0]))
        };
        Some(match opcode {
            op::ADDRESS => problem.address(terms),
            op::CALLER
            | op::CALLVALUE
            | op::ORIGIN
            | op::GASPRICE
            | op::BLOCKHASH..=op::CHAINID => terms.input(Input::Environment(opcode), args),
            op::BASEFEE..=op::SLOTNUM => terms.input(Input::Environment(opcode), args),
            op::BALANCE => account(op::BALANCE, args[0]),
            op::SELFBALANCE => account(op::BALANCE, problem.address(terms)),
            op::EXTCODESIZE => own_or_other(U256::from(code.bytes().len())),
            op::EXTCODEHASH => own_or_other(code.bytecode.hash_slow().into()),
            op::CALLDATALOAD => terms.input(Input::Word(Buffer::Calldata), args),
            op::CALLDATASIZE => terms.size_of(Buffer::Calldata),
            op::RETURNDATASIZE => self.effects.returned.length(terms),
            op::CODESIZE => terms.number(code.bytes().len()),
            op::MSIZE => self.effects.memory.size(terms)?,
            op::PC => terms.number(self.pc),
            op::GAS => {
                self.gas_reads += 1;
                terms.input(Input::Gas(self.side, self.gas_reads), &[])
            }
            op::SLOAD => {
                let slot = path.simplify(args[0]);
                if epoch == 0 && !problem.assumptions.is_empty() {
                    self.first_reads.push(slot);
                }
                self.effects.storage.read(path, &problem.tolerance, slot)
            }
            op::TLOAD => {
                self.effects.transient.read(path, &problem.tolerance, path.simplify(args[0]))
            }
            _ => return None,
        })
    }

    pub(super) fn read(&mut self, path: &Path<'_>, at: Term, length: Term) -> Result<Data, Stop> {
        let region = self.effects.memory.region(path, at, length)?;
        self.effects.memory.read(path, region)
    }

    fn write(
        &mut self,
        path: &Path<'_>,
        at: Term,
        length: Term,
        data: &[Chunk],
    ) -> Result<(), Stop> {
        let region = self.effects.memory.region(path, at, length)?;
        let data = if region.length == ZERO { &[] } else { data };
        self.effects.memory.write(path.terms, region.start, data)
    }

    fn copy_calldata(
        &mut self,
        path: &Path<'_>,
        to: Term,
        from: Term,
        length: Term,
    ) -> Result<(), Stop> {
        let (terms, from) = (path.terms, path.simplify(from));
        let length = self.effects.memory.region(path, to, length)?.length;
        // Offsets into the chunk must not wrap, and so far out there are only zeros anyway.
        let is_near = terms.lt(from, terms.constant(U256::ONE << 128));
        let is_past = from == path.simplify(terms.size_of(Buffer::Calldata));
        let chunk = match !is_past && path.decide(is_near, Stop::Ask)? {
            true => Chunk::buffer(Buffer::Calldata, from, length),
            false => Chunk::zeros(length),
        };
        self.write(path, to, length, &[chunk])
    }

    fn copy_code(
        &mut self,
        path: &Path<'_>,
        to: Term,
        from: Term,
        length: Term,
    ) -> Result<(), Stop> {
        let length = self.effects.memory.region(path, to, length)?.length;
        let rest = self.code().bytes().get(path.value(from)?.saturating_to()..).unwrap_or_default();
        let taken = if rest.is_empty() { 0 } else { path.small(length)?.min(rest.len()) };
        let mut data = Data::constant(path.terms, &rest[..taken]);
        data.0.push(Chunk::zeros(path.simplify(path.terms.sub(length, path.terms.number(taken)))));
        self.write(path, to, length, &data.0)
    }

    fn copy_returned(
        &mut self,
        path: &Path<'_>,
        to: Term,
        from: Term,
        length: Term,
    ) -> Result<(), Stop> {
        let (terms, size) = (path.terms, self.effects.returned.length(path.terms));
        if !(path.decide(terms.le(from, size), Stop::Ask)?
            && path.decide(terms.le(length, terms.sub(size, from)), Stop::Ask)?)
        {
            return Err(Stop::Halt);
        }
        let data = super::memory::part(path, &self.effects.returned, from, length)?;
        self.write(path, to, length, &data.0)
    }
}

/// What an instruction pushes that depends on its operands alone.
fn compute(path: &Path<'_>, opcode: u8, args: &[Term]) -> Result<Option<Term>, Stop> {
    let terms = path.terms;
    let applied = match (opcode, args) {
        (op::ADD, &[a, b]) => return Ok(Some(terms.add(a, b))),
        (op::SUB, &[a, b]) => return Ok(Some(terms.sub(a, b))),
        (op::NOT, &[a]) => return Ok(Some(terms.complement(a))),
        (op::EQ, &[a, b]) => return Ok(Some(terms.eq(a, b))),
        (op::GT, &[a, b]) => return Ok(Some(terms.lt(b, a))),
        (op::SLT, &[a, b]) | (op::SGT, &[b, a]) => return Ok(Some(terms.slt(a, b))),
        (op::BYTE, &[index, word]) => return Ok(Some(terms.byte(index, word))),
        (op::SIGNEXTEND, &[index, word]) => {
            let is_narrow = path.decide(terms.lt(index, terms.number(31)), Stop::Split)?;
            let bits = is_narrow.then(|| path.small(index)).transpose()?.map(|it| 8 * it + 8);
            return Ok(Some(bits.map_or(word, |bits| terms.op(Op::SignExtend(bits), &[word]))));
        }
        (op::AND, &[a, b]) if let Some(choice) = chooses(terms, a, b).or(chooses(terms, b, a)) => {
            path.decide(choice, Stop::Split)?;
            return Ok(Some(terms.and(path.simplify(a), path.simplify(b))));
        }
        (op::MUL, _) => Op::Mul,
        (op::DIV, _) => Op::Div,
        (op::SDIV, _) => Op::SDiv,
        (op::MOD, _) => Op::Mod,
        (op::SMOD, _) => Op::SMod,
        (op::ADDMOD, _) => Op::AddMod,
        (op::MULMOD, _) => Op::MulMod,
        (op::EXP, _) => Op::Exp,
        (op::LT, _) => Op::Lt,
        (op::ISZERO, _) => Op::IsZero,
        (op::AND, _) => Op::And,
        (op::OR, _) => Op::Or,
        (op::XOR, _) => Op::Xor,
        (op::SHL, _) => Op::Shl,
        (op::SHR, _) => Op::Shr,
        (op::SAR, _) => Op::Sar,
        (op::CLZ, _) => Op::Clz,
        _ => return Ok(None),
    };
    Ok(Some(terms.op(applied, args)))
}

/// The condition that picks one of two constant masks for `word`, as it does for a stored string.
fn chooses(terms: &Terms, mask: Term, word: Term) -> Option<Term> {
    terms.value(word).is_none().then_some(())?;
    match terms.sum(mask).terms[..] {
        [(choice, _)] if terms.is_condition(choice) && !terms.is_condition(mask) => Some(choice),
        _ => None,
    }
}
