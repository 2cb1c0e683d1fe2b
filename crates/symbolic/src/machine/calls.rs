//! Outgoing calls. The common precompiles are functions of their input. Any other call waits for
//! the prover, which compares it with the other code's and makes up an answer.

use std::rc::Rc;

use alloy_primitives::U256;
use revm::bytecode::opcode as op;

use super::memory::{self, Region};
use super::{Machine, Status, Writable};
use crate::data::{Chunk, Data};
use crate::outcome::Obstacle;
use crate::path::{Path, Stop};
use crate::term::{Buffer, FALSE, Input, Node, Sum, TRUE, Term, ZERO};

/// Old compilers keep back up to this much of the gas left, to pay for the call itself.
const MAX_MARGIN: u64 = 40_000;

const ECRECOVER: usize = 1;
const SHA256: usize = 2;
const IDENTITY: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub(crate) opcode: u8,
    /// `None` if the callee gets all the gas that is left.
    pub(crate) gas: Option<Term>,
    pub(crate) to: Term,
    pub(crate) value: Term,
    pub(crate) input: Data,
    output: Region,
    /// The number of its answer, once the prover has given it one.
    pub(crate) answer: Option<u32>,
    /// What it can change in storage and in transient storage, if that is known not to be all.
    pub(crate) writable: Option<[Rc<Writable>; 2]>,
}

impl Machine<'_> {
    pub(super) fn call(
        &mut self,
        path: &Path<'_>,
        opcode: u8,
        args: &[Term],
    ) -> Result<Option<Term>, Stop> {
        let terms = path.terms;
        let (value, places) =
            if args.len() == 7 { (args[2], &args[3..]) } else { (ZERO, &args[2..]) };
        let output = self.effects.memory.region(path, places[2], places[3])?;
        let input = self.read(path, places[0], places[1])?;
        let [to, value] = [terms.address(args[1]), value].map(|it| path.simplify(it));
        let call = Call {
            opcode,
            gas: allowance(path, args[0])?,
            to,
            value,
            input,
            output,
            answer: None,
            writable: None,
        };
        if let Some(returned) = precompile(path, &call)? {
            self.receive(path, output, returned)?;
            return Ok(Some(TRUE));
        }
        self.status = Status::Calling(call);
        Ok(None)
    }

    /// Goes on after a call that has been given its answer.
    pub(crate) fn resume(&mut self, path: &Path<'_>) -> Result<(), Stop> {
        let Status::Calling(Call { opcode, output, answer: Some(number), ref writable, .. }) =
            self.status
        else {
            return Ok(());
        };
        let [storage, transient] = writable.clone().map_or([None, None], |both| both.map(Some));
        let (terms, buffer) = (path.terms, Buffer::Answer(number));
        self.receive(path, output, Data(vec![Chunk::buffer(buffer, ZERO, terms.size_of(buffer))]))?;
        if opcode != op::STATICCALL {
            self.effects.storage.begin(number, storage);
            self.effects.transient.begin(number, transient);
            self.effects.logs.clear();
        }
        self.stack.push(terms.input(Input::Success(number), &[]));
        self.status = Status::Running;
        Ok(())
    }

    fn receive(&mut self, path: &Path<'_>, output: Region, returned: Data) -> Result<(), Stop> {
        let size = returned.length(path.terms);
        let fills = path.decide(path.terms.le(output.length, size), Stop::Split)?;
        let copied = memory::part(path, &returned, ZERO, if fills { output.length } else { size })?;
        self.effects.memory.write(path.terms, output.start, &copied.0)?;
        self.effects.returned = returned;
        Ok(())
    }
}

/// The gas that a call's operand gives the callee, or `None` for all that is left.
fn allowance(path: &Path<'_>, operand: Term) -> Result<Option<Term>, Stop> {
    let (terms, operand) = (path.terms, path.simplify(operand));
    let Sum { constant, terms: parts } = terms.sum(operand);
    match parts[..] {
        [] if constant > U256::from(u32::MAX) => Ok(None),
        [(gas, U256::ONE)]
            if matches!(*terms.node(gas), Node::Input(Input::Gas(..), _))
                && constant.wrapping_neg() <= U256::from(MAX_MARGIN) =>
        {
            Ok(None)
        }
        _ if terms.reads_gas(operand) => Err(Stop::Open(Obstacle::Gas)),
        _ => Ok(Some(operand)),
    }
}

/// What `call` returns, if it goes to a precompile that is modelled and surely succeeds.
fn precompile(path: &Path<'_>, call: &Call) -> Result<Option<Data>, Stop> {
    let terms = path.terms;
    let word = |word, length| Some(Data(vec![Chunk::word(word, terms.number(length))]));
    if call.gas.is_some() || call.value != ZERO {
        return Ok(None);
    }
    Ok(match (terms.small(call.to), call.input.constant_length(path)) {
        (Some(IDENTITY), _) => Some(call.input.clone()),
        (Some(SHA256), Some(length)) => {
            word(terms.input(Input::Sha256(length), &call.input.words(path)?), 32)
        }
        (Some(ECRECOVER), Some(_)) => {
            let mut words = call.input.words(path)?;
            words.resize(4, FALSE);
            let signer = terms.input(Input::Signer, &words);
            word(signer, if path.decide(terms.is_zero(signer), Stop::Split)? { 0 } else { 32 })
        }
        _ => None,
    })
}
