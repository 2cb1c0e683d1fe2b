//! Roles, flags and callees that a constructor would have set are missing from empty or partly known
//! storage. Where a function fails on such a slot, a value is made up that lets `alice` through.

use alloy_primitives::{Address, U256};
use itertools::Itertools;
use shadowtest_evm::{Field, Result, Unknown};

use super::{InitialState, is_hash};
use crate::fuzz::Step;
use crate::fuzz::actors::{ACTORS, address_of};
use crate::fuzz::executor::{ComparedCall, DifferentialExecutor};
use crate::fuzz::extension::Extension;
use crate::fuzz::feedback::Feedback;
use crate::fuzz::targets::FuzzTargets;
use crate::judge::Worlds;
use crate::port::{Port, Sites, Unplaced};

/// How many of the last slots that a call has read may be its gate, and how many gates it may have.
const MAX_SLOTS: usize = 4;

/// Unknown slots with made-up values.
type Opened = Vec<(Unknown, U256)>;

struct Gates<'a> {
    executor: DifferentialExecutor<'a>,
    worlds: Worlds<'static>,
    opened: Opened,
}

/// Opens the gates of each of the contract's functions that has any.
pub(super) fn open(
    initial: &mut InitialState,
    targets: &FuzzTargets,
    port: &Port,
) -> Result<(), Unplaced> {
    // The migration may itself need a gate opened, so it is left out here.
    let sites = Sites { accounts: Vec::new(), ..initial.sites.clone() };
    let (unmigrated, extension) = (InitialState { sites, ..initial.clone() }, Extension::default());
    let executor = DifferentialExecutor::new(&unmigrated, targets, port, &extension)?;
    let mut gates = Gates { worlds: executor.start(), executor, opened: Vec::new() };
    let (alice, bob) = (ACTORS[0].address, ACTORS[1].address);
    let inputs = targets.functions[..targets.own]
        .iter()
        .flat_map(|function| [None, Some(alice)].map(|signer| function.plain_input(bob, signer)));
    let answers = Some(Vec::new());
    let step = |input| Step {
        from: alice,
        to: initial.contract,
        input,
        answers: answers.clone(),
        ..Step::default()
    };
    let steps = inputs.dedup().map(step).collect_vec();
    for step in &steps {
        let found = gates.find(step, &[])?;
        gates.opened.extend(found);
    }
    // Whoever has a role may also be called, as a factory is, and `alice` cannot answer.
    for at in (0..gates.opened.len()).filter(|at| gates.opened[*at].1 == word(alice)).collect_vec()
    {
        let callee = callee_in(gates.opened[at].0);
        gates.opened[at].1 = word(callee);
        let is_called = steps
            .iter()
            .map(|step| gates.run(step, &[]))
            .process_results(|mut runs| runs.any(|it| calls(&it, callee)))?;
        gates.opened[at].1 = word(if is_called { callee } else { alice });
    }
    for (slot, value) in gates.opened {
        initial.invent(slot, value);
        if value == word(callee_in(slot)) {
            let name = format!("stand-in-{}", initial.names.len() + 1 - ACTORS.len());
            initial.names.entry(callee_in(slot)).or_insert(name);
        }
    }
    Ok(())
}

impl Gates<'_> {
    /// The unknown slots that `step` fails on once it is `past` those given, with values that let it
    /// get further.
    fn find(&mut self, step: &Step, past: &[(Unknown, U256)]) -> Result<Opened> {
        let closed = self.run(step, past)?;
        if past.len() == MAX_SLOTS || (closed.succeeds() && !calls(&closed, Address::ZERO)) {
            return Ok(Vec::new());
        }
        // A slot that one code alone reads would let that code alone through.
        let one_sided = closed.one_sided();
        let is_own = |it: &Unknown| it.slot().is_some_and(|(owner, _)| owner == step.to);
        let slots = closed.deployed.unknown.iter().rev().copied().filter(is_own).take(MAX_SLOTS);
        for (nth, slot) in slots.enumerate().filter(|(_, slot)| !one_sided.contains(slot)) {
            let with = |value| [past, &[(slot, value)]].concat();
            let progress =
                |it: &ComparedCall| (it.succeeds(), it.deployed.unknown.len() + it.frames);
            let gets_further =
                |it: &ComparedCall| progress(it) >= progress(&closed) && !closed.succeeds();
            let mut lets_only = |value: U256| -> Result<bool> {
                Ok(gets_further(&self.run(step, &with(value))?)
                    && !gets_further(&self.run(step, &with(value + U256::ONE))?))
            };
            let (is_role, is_lock) = (lets_only(word(step.from))?, lets_only(U256::ONE)?);
            let callee = callee_in(slot);
            let value = if calls(&self.run(step, &with(word(callee)))?, callee) {
                word(callee)
            } else if is_role {
                word(step.from)
            } else if nth == 0
                && !closed.succeeds()
                && self.is_flag(step, &with(U256::ONE), is_lock)?
            {
                U256::ONE
            } else {
                continue;
            };
            return Ok([vec![(slot, value)], self.find(step, &with(value))?].concat());
        }
        Ok(Vec::new())
    }

    /// Whether the last of `assumed` is a flag: the function acts and leaves it alone, where a
    /// balance would be spent. A variable that no other value gets past is one too.
    fn is_flag(&mut self, step: &Step, assumed: &[(Unknown, U256)], is_lock: bool) -> Result<bool> {
        let Some((owner, position)) = assumed.last().and_then(|it| it.0.slot()) else {
            return Ok(false);
        };
        let flagged = self.run(step, assumed)?;
        let outcome = &flagged.deployed.outcome;
        let acts = !outcome.writes.is_empty() || !outcome.logs.is_empty();
        let stays = outcome.written((owner, Field::Slot(position))).is_none();
        Ok(if flagged.succeeds() { acts && stays } else { is_lock && !is_hash(position) })
    }

    fn run(&mut self, step: &Step, assumed: &[(Unknown, U256)]) -> Result<ComparedCall> {
        let mut worlds = self.worlds.clone();
        self.opened.iter().chain(assumed).for_each(|&(slot, value)| worlds.assume(slot, value));
        self.executor.compare(&mut worlds, step, &mut Feedback::disabled())
    }
}

fn calls(compared: &ComparedCall, callee: Address) -> bool {
    compared.noted.questions.iter().any(|question| question.to == callee)
}

/// The stand-in that is made up for a slot.
fn callee_in(slot: Unknown) -> Address {
    address_of(&slot.to_string())
}

fn word(address: Address) -> U256 {
    address.into_word().into()
}
