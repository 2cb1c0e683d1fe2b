//! A model of a path that is as ordinary as it can be: from the scene's own state, with well-formed
//! calldata, and with callees that change nothing.

use std::collections::BTreeMap;

use alloy_primitives::U256;
use alloy_primitives::map::{HashMap, HashSet};
use itertools::Itertools;
use revm::bytecode::opcode as op;

use super::{MAX_SIZE, Scene};
use crate::prover::state::State;
use crate::solver::{Answer, Session};
use crate::term::{Buffer, Input, Node, Op, Space, TRUE, Term, Terms, Values, ZERO};

/// How many wishes may be given up for one witness.
const MAX_CONCESSIONS: usize = 24;

/// How often the solver is told the real hashes of the data that it has chosen.
const HASH_ROUNDS: usize = 3;

/// A model of the path that grants as many wishes as it can, and the terms that it is about.
pub(super) fn solve(
    state: &State<'_>,
    session: &mut Session<'_>,
    scene: &dyn Scene,
    caller: U256,
) -> Option<(Vec<Term>, HashMap<Term, U256>)> {
    let terms = state.path.terms;
    let mut watched = vec![terms.size_of(Buffer::Calldata), terms.input(Input::Selector, &[])];
    watched.extend([op::CALLER, op::CALLVALUE].map(|it| terms.environment(it)));
    for (number, answered) in (1..).zip(&state.calls) {
        watched.extend([
            answered.call.to,
            answered.call.input.selector(terms),
            terms.input(Input::Success(number), &[]),
        ]);
        watched.push(terms.size_of(Buffer::Answer(number)));
    }
    let mut facts = state.path.facts.clone();
    let mut wishes =
        unchanged_by_callees(state, &terms.closure(facts.iter().chain(&watched).copied()));
    let closure = terms.closure(facts.iter().chain(&watched).chain(&wishes).copied());
    wishes.extend(ordinary(state, &closure, scene, caller));

    let mut model = None;
    for _ in 0..HASH_ROUNDS {
        let Some(found) = grant(terms, session, &facts, &mut wishes, &closure) else { break };
        let values = Values::new(terms, &closure, &found, |_| true);
        let (known, wished) = (facts.len(), wishes.len());
        for &term in &closure {
            let stays = |it: &Term| terms.eq(*it, terms.constant(values.of(*it)));
            match &*terms.node(term) {
                Node::Op(Op::Keccak(_), words) if found.get(&term) != Some(&values.of(term)) => {
                    let is_same = terms.all(words.iter().map(stays));
                    facts.push(terms.any([terms.not(is_same), stays(&term)]));
                    wishes.push(is_same);
                }
                Node::Input(Input::Slot(Space::Storage, 0), slot)
                    if terms.value(slot[0]).is_none() =>
                {
                    let real = scene.slot(values.of(slot[0])).unwrap_or_default();
                    wishes.extend(
                        (real != values.of(term)).then(|| terms.eq(term, terms.constant(real))),
                    );
                }
                _ => {}
            }
        }
        model = Some(found);
        if (known, wished) == (facts.len(), wishes.len()) {
            break;
        }
    }
    Some((closure, model?))
}

/// Solves for `facts` and `wishes`. Of wishes that cannot all be granted, the last is given up.
fn grant(
    terms: &Terms,
    session: &mut Session<'_>,
    facts: &[Term],
    wishes: &mut Vec<Term>,
    watched: &[Term],
) -> Option<HashMap<Term, U256>> {
    wishes.retain(|wish| terms.value(*wish).is_none());
    for concessions in 0.. {
        match session.check(terms, &[facts, wishes].concat(), watched) {
            Answer::Possible(model) => return Some(model),
            Answer::Impossible(core) if concessions < MAX_CONCESSIONS => {
                wishes.remove(wishes.iter().rposition(|wish| core.contains(wish))?);
            }
            _ if wishes.is_empty() => break,
            _ => wishes.clear(),
        }
    }
    None
}

/// Wishes that each call leaves the contract's storage as it was.
fn unchanged_by_callees(state: &State<'_>, closure: &[Term]) -> Vec<Term> {
    let (terms, mut pending, mut wishes) = (state.path.terms, closure.to_vec(), Vec::new());
    let mut seen: HashSet<_> = closure.iter().copied().collect();
    while let Some(term) = pending.pop() {
        if let Node::Input(Input::Slot(space, epoch @ 1..), slot) = &*terms.node(term) {
            let before =
                &state.calls[*epoch as usize - 1].before[usize::from(*space == Space::Transient)];
            let value = before.read(&state.path, &state.problem.tolerance, slot[0]);
            wishes.push(terms.eq(term, value));
            pending.extend(terms.closure([value]).into_iter().filter(|it| seen.insert(*it)));
        }
    }
    wishes
}

/// Wishes for a call that the scene can make, the most important first.
fn ordinary(state: &State<'_>, closure: &[Term], scene: &dyn Scene, caller: U256) -> Vec<Term> {
    let terms = state.path.terms;
    let is = |term, value: U256| terms.eq(term, terms.constant(value));
    let at_most = |term, most: usize| terms.le(term, terms.number(most));
    let own = scene.environment(op::ADDRESS).unwrap_or_default();
    let (mut needed, mut stored, mut liked) = (Vec::new(), Vec::new(), Vec::new());
    let mut last_offsets = BTreeMap::new();
    for &term in closure {
        let Node::Input(input, args) = &*terms.node(term) else { continue };
        match *input {
            Input::Size(_) => {
                needed.push(at_most(term, MAX_SIZE));
                liked.push(at_most(term, 1024));
            }
            Input::Word(buffer) => {
                let end = terms.add(args[0], terms.number(32));
                let last = last_offsets.entry(buffer).or_insert(ZERO);
                if terms.value(args[0]).is_none() {
                    needed.push(terms.le(*last, args[0]));
                    liked.push(at_most(args[0], 1024));
                }
                *last = terms.ite(terms.lt(*last, end), end, *last);
                needed.push(terms.le(end, terms.size_of(buffer)));
            }
            Input::HasOwnCode => needed.push(terms.eq(term, is(args[0], own))),
            Input::Slot(Space::Transient, 0) => needed.push(terms.is_zero(term)),
            Input::Slot(Space::Storage | Space::Drifting(_), 0) => {
                let real = terms.value(args[0]).map(|slot| scene.slot(slot).unwrap_or_default());
                stored.extend(real.map(|real| is(term, real)));
            }
            Input::Signer => {
                let r = terms.add(term, terms.constant(scene.forged_signature()));
                let signature =
                    [is(args[1], U256::from(27)), terms.eq(args[2], r), is(args[3], U256::ONE)];
                needed.push(
                    terms.all(signature.into_iter().chain([terms.not(at_most(term, 1 << 16))])),
                );
            }
            Input::Environment(op::ADDRESS) => needed.insert(0, is(term, own)),
            Input::Environment(op::CALLER) => liked.insert(0, is(term, caller)),
            Input::Environment(op::CALLVALUE) => {
                liked.extend([at_most(term, 1 << 60), terms.is_zero(term)])
            }
            Input::Environment(opcode) => {
                stored.extend(
                    scene
                        .environment(opcode)
                        .filter(|_| opcode == op::TIMESTAMP)
                        .map(|now| terms.le(terms.constant(now), term)),
                );
                liked.extend(scene.environment(opcode).map(|usual| is(term, usual)));
            }
            Input::Account(op::BALANCE, _) => liked.push(at_most(term, 1 << 62)),
            Input::Success(_) => liked.push(term),
            _ => {}
        }
    }
    // The lowest addresses are precompiles, which cannot be made to answer otherwise.
    let parties = state.calls.iter().map(|it| it.call.to).chain([terms.environment(op::CALLER)]);
    let parties =
        parties.map(|it| terms.all([terms.not(at_most(it, 1 << 16)), terms.not(is(it, own))]));
    needed
        .into_iter()
        .chain(stored)
        .chain(parties)
        .chain(liked)
        .filter(|it| *it != TRUE)
        .unique()
        .collect()
}
