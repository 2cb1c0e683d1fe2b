//! Roles and flags that a constructor would have set are missing from empty or partly known
//! storage. Where a function fails on such a slot, a value is made up that lets `alice` through.

use alloy_primitives::U256;
use shadowtest_evm::{Field, Result, Unknown};

use super::InitialState;
use crate::fuzz::Step;
use crate::fuzz::actors::ACTORS;
use crate::fuzz::executor::{ComparedCall, DifferentialExecutor};
use crate::fuzz::extension::Extension;
use crate::fuzz::feedback::Feedback;
use crate::fuzz::targets::FuzzTargets;
use crate::judge::Worlds;
use crate::port::{Port, Sites, Unplaced};

/// Opens the gate of each of the contract's functions that has one.
pub(super) fn open(
    initial: &mut InitialState,
    targets: &FuzzTargets,
    port: &Port,
) -> Result<(), Unplaced> {
    // The migration may itself need a gate opened, so it is left out here.
    let sites = Sites { accounts: Vec::new(), ..initial.sites.clone() };
    let (unmigrated, extension) = (InitialState { sites, ..initial.clone() }, Extension::default());
    let mut executor = DifferentialExecutor::new(&unmigrated, targets, port, &extension)?;
    let mut worlds = executor.start();
    for function in &targets.functions[..targets.own] {
        let input = function.plain_input(ACTORS[1].address);
        let step = Step { from: ACTORS[0].address, to: initial.contract, input, ..Step::default() };
        if let Some((gate, value)) = gate(&mut executor, &worlds, &step)? {
            worlds.assume(gate, value);
            initial.invent(gate, value);
        }
    }
    Ok(())
}

/// The unknown slot that `step` fails on, and the value with which it succeeds.
fn gate(
    executor: &mut DifferentialExecutor<'_>,
    worlds: &Worlds<'_>,
    step: &Step,
) -> Result<Option<(Unknown, U256)>> {
    let mut run = |assumed: Option<(Unknown, U256)>| {
        let mut worlds = worlds.clone();
        assumed.into_iter().for_each(|(slot, value)| worlds.assume(slot, value));
        executor.compare(&mut worlds, step, &mut Feedback::disabled())
    };
    let succeeds = |compared: &ComparedCall| compared.deployed.outcome.success == Some(true);
    let closed = run(None)?;
    let slots = closed.deployed.unknown.iter().filter_map(Unknown::slot);
    let last = slots.rev().find(|(owner, _)| *owner == step.to).filter(|_| !succeeds(&closed));
    let Some((owner, position)) = last else { return Ok(None) };
    let slot = Unknown::Slot(owner, position);
    // A slot that one code alone reads would let that code alone through.
    if closed.one_sided().contains(&slot) {
        return Ok(None);
    }

    // The slot is a flag if the function acts and leaves it alone. A balance would be spent.
    let flagged = run(Some((slot, U256::ONE)))?;
    let outcome = &flagged.deployed.outcome;
    if succeeds(&flagged) {
        let acts = !outcome.writes.is_empty() || !outcome.logs.is_empty();
        let stays = outcome.written((owner, Field::Slot(position))).is_none();
        return Ok((acts && stays).then_some((slot, U256::ONE)));
    }
    // A role lets only the account that it names through.
    let alice = step.from.into_word().into();
    let is_role =
        succeeds(&run(Some((slot, alice)))?) && !succeeds(&run(Some((slot, alice + U256::ONE)))?);
    Ok(is_role.then_some((slot, alice)))
}
