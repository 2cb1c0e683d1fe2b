//! Worlds of last resort, for functions that cannot succeed in the contract's present state: an
//! initialiser needs empty storage, and some functions refuse to run behind a proxy.

use alloy_primitives::Address;

use super::{Basis, Stage, Stages, gates};
use crate::error::Result;
use crate::fuzz::catalog::Catalog;
use crate::fuzz::probe::Feedback;
use crate::fuzz::rig::Rig;
use crate::fuzz::{Extension, Step};
use crate::port::{Port, Sites, Target};
use crate::world::Unknown;

/// A proxy reads this many of its own slots at most before it forwards a call.
const MAX_PROXY_SLOTS: usize = 8;

/// The spare groups that go with the `first`. A world in which the port cannot be put in place,
/// since its constructor needs the real state, is left out.
pub(super) fn groups(first: &Stages, port: &Port) -> Result<Vec<Stages>> {
    let (main, catalog) = (&first.all[0], &first.catalog);
    let mut groups = Vec::new();
    let mut add = |stages: Vec<Stage>, catalog: Catalog, only_wanted| {
        let is_placed = |it: &Stage| Rig::new(it, &catalog, port, &Extension::default()).is_ok();
        let mut all: Vec<_> = stages.into_iter().filter(is_placed).collect();
        all.iter_mut().for_each(Stage::note_stored);
        if !all.is_empty() {
            let group = groups.len() + 1;
            groups.push(Stages { all, catalog, group, only_wanted, lacks: Vec::new() });
        }
    };

    let empty = emptied(main, catalog, port)?;
    let mut opened = empty.clone();
    let is_opened = gates::open(&mut opened, catalog, port).is_ok() && !opened.invented.is_empty();
    let stages = match main.basis {
        Basis::Empty if main.invented.is_empty() => Vec::new(),
        Basis::Empty => vec![empty],
        _ => [empty].into_iter().chain(is_opened.then_some(opened)).collect(),
    };
    // Other functions may need what the migration sets, which these worlds lack.
    add(stages, catalog.clone(), port.has_migration());

    if let Some(implementation) = main.sites.implementation.filter(|it| *it != main.contract) {
        add(vec![direct(main, implementation)], catalog.at(implementation), true);
    }
    Ok(groups)
}

/// `main` without the contract's storage, but for what a proxy needs to find the replaced code. It
/// stands for a fresh deployment, which no upgrade migrates.
fn emptied(main: &Stage, catalog: &Catalog, port: &Port) -> Result<Stage> {
    let mut stage = Stage { name: "empty storage".into(), basis: Basis::Spare, ..main.clone() };
    let own = stage.world.slots.extract_if(|(owner, _), _| *owner == main.contract);
    // What the chain has there is known, so it is no cause for doubt that it is left out here.
    stage.zeros.extend(own.map(|(slot, _)| slot));
    stage.invented.clear();
    stage.sites.accounts.clear();

    let input = catalog.functions.first().map(|it| it.plain_input(Address::ZERO));
    let step = Step { to: main.contract, input: input.unwrap_or_default(), ..Step::default() };
    for _ in 0..MAX_PROXY_SLOTS {
        let extension = Extension::default();
        let Ok(mut rig) = Rig::new(&stage, catalog, port, &extension) else { break };
        let compared = rig.compare(&mut rig.start(), &step, &mut Feedback::deaf())?;
        let mut read = compared.deployed.unknown.iter().filter_map(Unknown::slot).rev();
        match read.find_map(|slot| Some((slot, *main.world.slots.get(&slot)?))) {
            Some((slot, value)) if !compared.ran => _ = stage.world.slots.insert(slot, value),
            _ => break,
        }
    }
    Ok(stage)
}

/// `main` with calls going to the implementation itself. No upgrade migrates its own storage.
fn direct(main: &Stage, implementation: Address) -> Stage {
    let target = match main.target {
        Target::Proxy(_) => Target::Address(implementation),
        target => target,
    };
    let sites = Sites { implementation: Some(implementation), accounts: Vec::new() };
    let name = "the implementation's own storage".into();
    Stage { name, basis: Basis::Spare, ..main.at(implementation, target, sites) }
}
