//! One code's symbolic run, steered by concrete inputs. Its results can be held against revm's,
//! which tests all that a proof rests on but the solver.

use alloy_primitives::{Address, Bytes, LogData, U256, keccak256};
use revm::bytecode::opcode::STATICCALL;

use crate::data::{Chunk, Data, Source};
use crate::machine::{Machine, Status};
use crate::outcome::Obstacle;
use crate::path::{Path, Stop};
use crate::problem::Problem;
use crate::term::{Input, Node, Term, Terms};

/// Longer data is not evaluated.
const MAX_BYTES: usize = 1 << 20;

/// What a run has done, by the values of its terms.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Replayed {
    /// Whether it succeeded, and its output. `None` if it halted.
    pub end: Option<(bool, Bytes)>,
    /// Each slot that it wrote with its value, in order, less those written again before a call.
    pub stores: Vec<(U256, U256)>,
    /// Its logs.
    pub logs: Vec<LogData>,
    /// The callee, the value and the input of each call but those to modelled precompiles.
    pub calls: Vec<(Address, U256, Bytes)>,
}

/// The surroundings of a concrete run.
pub trait Inputs {
    /// The value of an input, for these values of its arguments.
    fn value(&self, input: Input, args: &[U256]) -> U256;
    /// Hears of each call that gets a number, before anything is asked about its answer.
    fn called(&self, to: Address, input: &[u8]);
}

/// Evaluates terms as they are made.
struct Valuation<'a> {
    terms: &'a Terms,
    inputs: &'a dyn Inputs,
    values: Vec<U256>,
}

/// Runs the first code of `problem` on the path that `inputs` take, for at most `fuel` instructions.
pub fn replay(problem: &Problem, mut fuel: u64, inputs: &dyn Inputs) -> Result<Replayed, Obstacle> {
    let terms = &Terms::new();
    let (mut path, mut machine) = (Path::new(terms), Machine::new(problem, 0));
    let (mut values, mut replayed) =
        (Valuation { terms, inputs, values: Vec::new() }, Replayed::default());
    loop {
        match machine.resume(&path).and_then(|()| machine.run(&path, &mut fuel)) {
            Err(Stop::Branch(condition) | Stop::Split(condition) | Stop::Ask(condition)) => {
                path.assume(if values.of(condition).is_zero() {
                    terms.not(condition)
                } else {
                    condition
                });
                if path.is_impossible {
                    return Err(Obstacle::Contradiction);
                }
                continue;
            }
            Err(Stop::Open(obstacle)) => return Err(obstacle),
            Ok(()) | Err(Stop::Halt | Stop::Exhausted) => {}
        }
        let is_static = matches!(&machine.status, Status::Calling(it) if it.opcode == STATICCALL);
        if !is_static {
            let writes = machine.effects.storage.writes.iter();
            replayed.stores.extend(
                writes.map(|it| (values.of(path.simplify(it.0)), values.of(path.simplify(it.1)))),
            );
            for log in &machine.effects.logs {
                let topics =
                    log.topics.iter().map(|it| values.of(path.simplify(*it)).into()).collect();
                replayed.logs.push(LogData::new_unchecked(topics, values.bytes(&path, &log.data)?));
            }
        }
        replayed.end = match &mut machine.status {
            Status::Calling(call) => {
                let to = Address::from_word(values.of(call.to).into());
                let input = values.bytes(&path, &call.input)?;
                inputs.called(to, &input);
                replayed.calls.push((to, values.of(call.value), input));
                call.answer = Some(replayed.calls.len() as u32);
                continue;
            }
            Status::Returned(data) => Some((true, values.bytes(&path, data)?)),
            Status::Reverted(data) => Some((false, values.bytes(&path, data)?)),
            _ => None,
        };
        return Ok(replayed);
    }
}

impl Valuation<'_> {
    fn of(&mut self, term: Term) -> U256 {
        for next in self.values.len() as u32..=term.0 {
            let (node, value_of) =
                (self.terms.node(Term(next)), |it: Term| self.values[it.0 as usize]);
            let value = node.evaluate(value_of).unwrap_or_else(|| match &*node {
                Node::Input(Input::Digest, parts) => self.digest(parts),
                Node::Input(input, args) => {
                    self.inputs.value(*input, &Vec::from_iter(args.iter().copied().map(value_of)))
                }
                _ => U256::ZERO,
            });
            self.values.push(value);
        }
        self.values[term.0 as usize]
    }

    fn digest(&self, parts: &[Term]) -> U256 {
        let chunks = parts.as_chunks().0.iter().map(|parts| Chunk::described_by(self.terms, parts));
        keccak256(Vec::from_iter(chunks.flat_map(|chunk| self.chunk(chunk)))).into()
    }

    /// The bytes of a chunk whose terms have been evaluated.
    fn chunk(&self, chunk: Chunk) -> Vec<u8> {
        let value = |term: Term| self.values[term.0 as usize];
        let length = value(chunk.length).saturating_to::<usize>().min(MAX_BYTES);
        let words = (0..length).step_by(32).map(|at| match chunk.source {
            Source::Zeros => U256::ZERO,
            Source::Word(word) => value(word) << value(chunk.offset).saturating_mul(U256::from(8)),
            Source::Buffer(buffer) => self
                .inputs
                .value(Input::Word(buffer), &[value(chunk.offset).wrapping_add(U256::from(at))]),
        });
        words.flat_map(|word| word.to_be_bytes::<32>()).take(length).collect()
    }

    /// Short data is read in the ways in which the prover compares it, so that those are tested too.
    fn bytes(&mut self, path: &Path<'_>, data: &Data) -> Result<Bytes, Obstacle> {
        let terms = self.terms;
        let data = data.normal(path).map_err(|_| Obstacle::NotConstant)?;
        let length = self.of(data.length(terms)).saturating_to::<usize>();
        Ok(match data.words(path) {
            _ if length > MAX_BYTES => return Err(Obstacle::TooLarge),
            Ok(words) => words
                .into_iter()
                .flat_map(|it| self.of(it).to_be_bytes::<32>())
                .take(length)
                .collect(),
            Err(_) if length <= 64 => (0..length)
                .map(|at| self.of(data.byte(terms, terms.number(at))).to::<u8>())
                .collect(),
            Err(_) => {
                self.of(terms.newest());
                data.0.iter().flat_map(|chunk| self.chunk(*chunk)).collect()
            }
        })
    }
}
