//! A concrete call that takes a path on which the codes differ.

mod wishes;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use alloy_primitives::{Address, Bytes, Selector, U256};
use revm::bytecode::opcode as op;

use self::wishes::solve;
use super::state::State;
use crate::outcome::Aspect;
use crate::solver::Session;
use crate::term::{Buffer, Input, Node, Space, Term, Terms, Values};

/// The most bytes that a witness has as its calldata, or as an answer.
const MAX_SIZE: usize = 1 << 14;

/// Where witnesses are tried.
pub trait Scene {
    /// The value of a slot, if the scene knows it.
    fn slot(&self, slot: U256) -> Option<U256>;
    /// What this opcode reads by default, if there is such a value.
    fn environment(&self, opcode: u8) -> Option<U256>;
    /// An account that can be made to answer calls in any way.
    fn contract(&self) -> Address;
    /// What the `r` of a signature must exceed its signer by, for the scene to take it for real.
    fn forged_signature(&self) -> U256;
    /// Runs a witness. Breaks if no other is wanted.
    fn run(&mut self, witness: &Witness) -> ControlFlow<()>;
}

/// A call, and what must hold around it. All else may have any value.
#[derive(Clone, Debug, Default)]
pub struct Witness {
    /// Its calldata.
    pub input: Bytes,
    /// Whether it is made by `STATICCALL`.
    pub is_static: bool,
    /// What each opcode reads that is about the call or its block.
    pub environment: BTreeMap<u8, U256>,
    /// The slots that matter.
    pub storage: Vec<Stored>,
    /// The balances that matter.
    pub balances: BTreeMap<Address, U256>,
    /// What the callees answer, in order.
    pub replies: Vec<Reply>,
}

/// A slot with its value.
#[derive(Clone, Debug)]
pub struct Stored {
    /// The slot.
    pub slot: U256,
    /// Its value.
    pub value: U256,
    /// How an assumption names it, if one can.
    pub name: Option<String>,
}

/// A callee's answer.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The callee.
    pub by: Address,
    /// The first four bytes of what it is sent, padded with zeros.
    pub selector: Selector,
    /// Whether it reverts.
    pub reverts: bool,
    /// What it returns or reverts with.
    pub output: Bytes,
}

/// Shows the scene witnesses of a path, and returns whether the path needs a preimage of a hash.
pub(super) fn show(
    state: &State<'_>,
    aspect: Aspect,
    session: &mut Session<'_>,
    scene: &mut dyn Scene,
) -> ControlFlow<(), bool> {
    let terms = state.path.terms;
    let mut needs_preimage = false;
    let usual = scene.environment(op::CALLER).unwrap_or_default();
    let parts = terms
        .closure(state.path.facts.iter().copied().chain(state.calls.iter().map(|it| it.call.to)));
    let may_need_code = parts.contains(&terms.environment(op::CALLER))
        && (!state.calls.is_empty()
            || parts.iter().any(|it| {
                matches!(
                    *terms.node(*it),
                    Node::Input(Input::Environment(op::ORIGIN) | Input::HasOwnCode, _)
                )
            }));
    for caller in [Some(usual), may_need_code.then(|| scene.contract().into_word().into())]
        .into_iter()
        .flatten()
    {
        let Some((closure, model)) = solve(state, session, scene, caller) else { continue };
        let real = Values::new(terms, &closure, &model, |_| true);
        if !real.satisfy(state) && state.parted.is_none() {
            // A hash that locates an entry is never the point: that would be a collision of slots.
            let slots = slots_of(state, &closure);
            needs_preimage |=
                Values::new(terms, &closure, &model, |hash| slots.contains(&hash)).satisfy(state);
        }
        scene.run(&real.witness(state, &closure, aspect))?;
    }
    ControlFlow::Continue(needs_preimage)
}

/// All terms that go into the number of a slot that is read or written.
fn slots_of(state: &State<'_>, closure: &[Term]) -> Vec<Term> {
    let terms = state.path.terms;
    let now = state.machines.iter().flat_map(|it| [&it.effects.storage, &it.effects.transient]);
    let written = state.calls.iter().flat_map(|it| &it.before).chain(now).flat_map(|it| &it.writes);
    let read = closure.iter().filter_map(|it| match &*terms.node(*it) {
        Node::Input(Input::Slot(..), slot) => Some(slot[0]),
        _ => None,
    });
    terms.closure(written.map(|(slot, _)| *slot).chain(read))
}

impl Values {
    fn satisfy(&self, state: &State<'_>) -> bool {
        state.path.facts.iter().all(|fact| !self.of(*fact).is_zero())
    }

    fn witness(&self, state: &State<'_>, closure: &[Term], aspect: Aspect) -> Witness {
        let terms = state.path.terms;
        let address = |term| Address::from_word(self.of(term).into());
        let mut witness = Witness { is_static: aspect == Aspect::Static, ..Witness::default() };
        witness.input = self.buffer(terms, closure, Buffer::Calldata);
        for &term in closure {
            let (Node::Input(input, args), value) = (&*terms.node(term), self.of(term)) else {
                continue;
            };
            match *input {
                Input::Environment(opcode) if args.is_empty() => {
                    _ = witness.environment.insert(opcode, value)
                }
                Input::Account(op::BALANCE, 0) => {
                    _ = witness.balances.insert(address(args[0]), value)
                }
                Input::Slot(Space::Storage, 0) => {
                    witness.storage.push(Stored {
                        slot: self.of(args[0]),
                        value,
                        name: name(terms, args[0]),
                    });
                }
                _ => {}
            }
        }
        witness.replies = Vec::from_iter((1..).zip(&state.calls).map(|(number, answered)| Reply {
            by: address(answered.call.to),
            selector: self.of(answered.call.input.selector(terms)).to::<u32>().into(),
            reverts: self.of(terms.input(Input::Success(number), &[])).is_zero(),
            output: self.buffer(terms, closure, Buffer::Answer(number)),
        }));
        witness
    }

    fn buffer(&self, terms: &Terms, closure: &[Term], buffer: Buffer) -> Bytes {
        let mut bytes = vec![0; self.of(terms.size_of(buffer)).to::<usize>().min(MAX_SIZE)];
        // Where words overlap, the one that was read first wins, since the others depend on it.
        for &term in closure.iter().rev() {
            let word = self.of(term).to_be_bytes::<32>();
            let (at, word) = match &*terms.node(term) {
                Node::Input(Input::Word(of), at) if *of == buffer => {
                    (self.of(at[0]).saturating_to(), &word[..])
                }
                Node::Input(Input::Selector, _) if buffer == Buffer::Calldata => (0, &word[28..]),
                _ => continue,
            };
            bytes.iter_mut().skip(at).zip(word).for_each(|(byte, new)| *byte = *new);
        }
        bytes.into()
    }
}

/// A slot in the words of an assumption, with Solidity's layout.
fn name(terms: &Terms, slot: Term) -> Option<String> {
    match terms.hashed(slot).filter(|it| it.length == 64 && it.offset.bit_len() < 16) {
        Some(entry) => {
            let parent = name(terms, entry.words[1]).filter(|it| !it.contains('.'))?;
            Some(format!(
                "{parent}[*]{}",
                if entry.offset.is_zero() { String::new() } else { format!(".{}", entry.offset) }
            ))
        }
        None => terms.value(slot).map(|it| {
            if it.bit_len() > 32 { format!("storage[{it:#x}]") } else { format!("storage[{it}]") }
        }),
    }
}
