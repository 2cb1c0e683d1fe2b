//! Worlds of last resort, for functions that cannot succeed in the contract's present state: an
//! initialiser needs empty storage, and some functions refuse to run behind a proxy.

use alloy_primitives::Address;
use itertools::Itertools;
use shadowtest_evm::{Result, Unknown};
use shadowtest_recording::Target;

use super::{Basis, InitialState, InitialStates, gates};
use crate::fuzz::Step;
use crate::fuzz::executor::DifferentialExecutor;
use crate::fuzz::extension::Extension;
use crate::fuzz::feedback::Feedback;
use crate::fuzz::targets::FuzzTargets;
use crate::port::{Port, Sites};

/// A proxy reads this many of its own slots at most before it forwards a call.
const MAX_PROXY_SLOTS: usize = 8;

const MAX_SINGLE_GATES: usize = 4;

/// The spare groups that go with the `first` group. A world is left out if the port cannot be put
/// in place there, as when its constructor needs the real state.
pub(super) fn groups(first: &InitialStates, port: &Port) -> Result<Vec<InitialStates>> {
    let (main, targets) = (&first.all[0], &first.targets);
    let mut groups = Vec::new();
    let mut add = |states: Vec<InitialState>, targets: FuzzTargets, only_wanted| {
        let is_placed = |it: &InitialState| DifferentialExecutor::can_place(it, &targets, port);
        let mut all: Vec<_> = states.into_iter().filter(is_placed).collect();
        all.iter_mut().for_each(InitialState::note_stored);
        if !all.is_empty() {
            let group = groups.len() + 1;
            groups.push(InitialStates { all, targets, group, only_wanted, lacks: Vec::new() });
        }
    };

    let empty = emptied(main, targets, port)?;
    let mut opened = empty.clone();
    let is_opened =
        gates::open(&mut opened, targets, port).is_ok() && opened.invented != empty.invented;
    // One role may be needed to give out another, which must then still be free.
    let gates = opened.invented.iter().filter(|(gate, _)| !empty.invented.contains_key(gate));
    let gates = gates.take(MAX_SINGLE_GATES).collect_vec();
    let singly = gates.iter().filter(|_| gates.len() > 1).map(|&(&gate, &value)| {
        let mut state = empty.clone();
        state.invent(gate, value);
        state
    });
    let singly = singly.collect_vec();
    let mut states = match main.basis {
        Basis::Empty if main.invented.is_empty() => Vec::new(),
        Basis::Empty => vec![empty],
        _ => [empty].into_iter().chain(is_opened.then_some(opened)).collect(),
    };
    states.extend(singly);
    // Other functions may need what the migration sets, which these worlds lack.
    add(states, targets.clone(), port.has_migration());

    if let Some(implementation) = main.sites.implementation.filter(|it| *it != main.contract) {
        add(vec![direct(main, implementation)], targets.at(implementation), true);
    }
    Ok(groups)
}

/// `main` without the contract's storage, except what a proxy needs to find the replaced code. This
/// world stands for a fresh deployment, so the migration does not run in it.
fn emptied(main: &InitialState, targets: &FuzzTargets, port: &Port) -> Result<InitialState> {
    let mut initial =
        InitialState { name: "empty storage".into(), basis: Basis::Spare, ..main.clone() };
    let own = initial.world.slots.extract_if(|(owner, _), _| *owner == main.contract);
    // These slots are emptied on purpose, so the experiments must not doubt them as unknown.
    initial.zeros.extend(own.map(|(slot, _)| slot));
    initial.invented.retain(|unknown, _| unknown.slot().is_some_and(|it| it.0 != main.contract));
    initial.sites.accounts.clear();

    let input = targets.functions.first().map(|it| it.plain_input(Address::ZERO, None));
    let step = Step { to: main.contract, input: input.unwrap_or_default(), ..Step::default() };
    for _ in 0..MAX_PROXY_SLOTS {
        let extension = Extension::default();
        let Ok(mut executor) = DifferentialExecutor::new(&initial, targets, port, &extension)
        else {
            break;
        };
        let compared = executor.compare(&mut executor.start(), &step, &mut Feedback::disabled())?;
        let mut read = compared.deployed.unknown.iter().filter_map(Unknown::slot).rev();
        match read.find_map(|slot| Some((slot, *main.world.slots.get(&slot)?))) {
            Some((slot, value)) if !compared.ran => _ = initial.world.slots.insert(slot, value),
            _ => break,
        }
    }
    Ok(initial)
}

/// `main` with calls going to the implementation itself, whose own storage is never migrated.
fn direct(main: &InitialState, implementation: Address) -> InitialState {
    let target = match main.target {
        Target::Proxy(_) => Target::Address(implementation),
        target => target,
    };
    let sites = Sites { implementation: Some(implementation), accounts: Vec::new() };
    let name = "the implementation's own storage".into();
    InitialState { name, basis: Basis::Spare, ..main.at(implementation, target, sites) }
}
