//! Holding generated calls, and made-up states, to the manifest's assumptions.

use alloy_primitives::map::HashMap;
use shadowtest_evm::exec::Message;
use shadowtest_evm::{Field, Outcome, Result, Unknown};

use super::DifferentialExecutor;
use crate::fuzz::Step;
use crate::fuzz::failure::Cause;
use crate::fuzz::initial_state::{Basis, is_hash};
use crate::judge::Worlds;
use crate::port::{CallState, Moment};
use crate::trace::RunSetup;

impl DifferentialExecutor<'_> {
    /// A made-up slot cannot speak against an assumption, nor can what has been made from it.
    pub(super) fn broken_assumption(
        &self,
        worlds: &Worlds<'_>,
        step: &Step,
        tx: &Message,
        outcome: &Outcome,
        frames: usize,
    ) -> Result<Option<Cause>> {
        let (initial, world) = (self.initial, worlds.port());
        if initial.basis == Basis::Spare {
            return Ok(None);
        }
        // Tracing costs more than both runs have, and only callees and written entries need it.
        let has_entries = !outcome.writes.is_empty()
            && self.port.assumptions.iter().any(|it| it.is_about_entries());
        let setup = RunSetup { port: Some(&self.placement), ..self.setup(world, tx, step) };
        let (trace, none) =
            ((has_entries || frames > 1).then(|| setup.run()).transpose()?, HashMap::default());
        let (moments, preimages) = match &trace {
            Some(trace) => (Moment::all(trace), &trace.preimages),
            None => (Moment::around(step.to, step.from, step.value).into(), &none),
        };
        let mut invented =
            initial.invented.iter().filter_map(|(unknown, value)| Some((unknown.slot()?, *value)));
        // Roles and locks are plain variables, and no amount comes from them.
        let has_spread = invented.any(|((owner, slot), value)| {
            let key = (owner, Field::Slot(slot));
            owner == initial.contract
                && is_hash(slot)
                && outcome.written(key).or(world.word(key)) != Some(value)
        });
        let is_made_up = &|(owner, slot)| {
            let unknown = Unknown::Slot(owner, slot);
            // What calls write to a variable that the recordings lack starts from a guess of zero.
            let start = self.placement.migrated.as_ref().unwrap_or(&initial.world);
            let is_guessed =
                initial.basis == Basis::Recorded && !is_hash(slot) && !start.knows(unknown);
            has_spread || is_guessed || initial.invented.contains_key(&unknown)
        };
        let state = CallState {
            world,
            env: &self.env,
            outcome,
            preimages,
            is_made_up,
            is_complete: initial.basis == Basis::Empty,
            // Recorded state is put together from several moments, and the shadows check each.
            is_supposed: initial.basis != Basis::Described,
        };
        Ok(self.port.broken_assumption(&state, &moments).map(Cause::Assumption))
    }

    /// Whether an assumption rules out the state in which `step` would begin.
    pub(in crate::fuzz) fn rules_out(
        &mut self,
        worlds: &mut Worlds<'_>,
        step: &Step,
    ) -> Result<bool> {
        if self.port.assumptions.is_empty() {
            return Ok(false);
        }
        let trace = &self.trace(worlds, step)?.1.actual;
        let (world, env, outcome, preimages) =
            (worlds.port(), &self.env, &trace.run.outcome, &trace.preimages);
        // A slot that nobody knows and that the call does not read could have any value.
        let is_made_up = &|(owner, slot)| {
            let unknown = Unknown::Slot(owner, slot);
            !world.knows(unknown) && !trace.unknown().any(|it| it == unknown)
        };
        let state = CallState {
            world,
            env,
            outcome,
            preimages,
            is_made_up,
            is_complete: true,
            is_supposed: true,
        };
        Ok(self.port.rules_out(&state, &Moment::all(trace)))
    }
}
