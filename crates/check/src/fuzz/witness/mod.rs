//! Running the calls that a proof has found. A difference counts only once revm has shown it: from
//! one of the fuzzer's worlds, from a state that a search reaches, or else from made-up state.

mod branches;
mod scene;

use alloy_primitives::U256;
use revm::bytecode::Bytecode;
use shadowtest_evm::{Field, Result, Unknown};
use shadowtest_symbolic::{Budget, Obstacle, Outcome, Problem, prove};

pub(super) use self::branches::leading_to;
use self::scene::WitnessScene;
use super::executor::DifferentialExecutor;
use super::failure::{Cause, Counterexample};
use super::initial_state::Basis;
use super::sequence::CallSequence;
use super::{Extension, Fuzzed, Fuzzer, Step};
use crate::entry_point::EntryPoint;
use crate::judge::Fault;
use crate::port::Port;
use crate::solver::solver;
use crate::verdict::Verdict;

/// What has come of a path on which the codes seem to differ.
pub(crate) enum Refutation {
    /// These calls show a difference.
    Reached(Box<Counterexample>),
    Unreached(Unreached),
    /// It needs an answer that a known contract was not seen to give.
    Supposed,
    /// No call shows it.
    Unconfirmed(Obstacle),
}

/// A call that shows a difference, but only on made-up state.
pub(crate) struct Unreached {
    pub(crate) failure: Box<Counterexample>,
    pub(crate) needs: Vec<Need>,
}

/// A slot, or a part of the call or its block, that must have an unusual value.
pub(crate) struct Need {
    /// What an assumption calls it, if one can name it.
    pub(crate) name: Option<String>,
    pub(crate) slot: Option<U256>,
    pub(crate) value: U256,
    pub(crate) usual: U256,
}

impl Fuzzer {
    /// The code that `port` has once its constructor has run.
    pub(crate) fn placed_code(&self, port: &Port) -> Result<Bytecode> {
        let (known, extension) = (self.known(), Extension::default());
        let (states, initial) = (&known.groups[0], &known.groups[0].all[0]);
        let placement =
            DifferentialExecutor::new(initial, &states.targets, port, &extension)?.placement;
        let placed = initial.sites.implementation.and_then(|address| placement.codes.get(&address));
        let placed = placement.behind_proxy.as_ref().map(|(_, code)| code).or(placed);
        Ok(placed.unwrap_or(&port.artifact.runtime).clone())
    }

    /// Tries to show the difference that `obstacle` hints at. Also returns the calls that were tried.
    pub(crate) fn refute(
        &self,
        port: &Port,
        problem: &Problem,
        budget: Budget,
        mut obstacle: Obstacle,
    ) -> (Refutation, Vec<Step>) {
        let known = self.known();
        let mut scene = WitnessScene {
            states: &known.groups[0],
            port,
            steps: Vec::new(),
            judges: true,
            best: None,
        };
        if let Obstacle::Difference(_) = obstacle
            && let Outcome::Open(found) = prove(problem, budget, solver(), Some(&mut scene))
        {
            obstacle = found.max(obstacle);
        }
        (scene.best.unwrap_or(Refutation::Unconfirmed(obstacle)), scene.steps)
    }

    /// Searches for a state in which `entry` differs, with this many `calls`, starting from `steps`.
    pub(crate) fn seek(
        &self,
        entry: EntryPoint,
        steps: Vec<Step>,
        calls: u64,
    ) -> Result<Option<Box<Counterexample>>> {
        let known = self.known();
        let states = &known.groups[0];
        let (mut search, mut fuzzed) = (self.new_search(states, &self.port, 0)?, Fuzzed::default());
        search.recalled = steps.into_iter().map(alone).collect();
        search.want(vec![entry]);
        search.run(calls, false, &mut fuzzed)?;
        // A failure of another function is for that function's trial, or for the seeds.
        let is_own = |step: &Step| {
            EntryPoint::of(&step.input).among(|it| states.targets.has(step.to, it)).as_proved()
                == entry
        };
        let failure = fuzzed.failure.filter(|it| {
            it.verdict == Verdict::Differs
                && is_behaviour(it)
                && it.steps.last().is_some_and(is_own)
        });
        Ok(failure.map(|failure| Counterexample { sought: Vec::new(), ..*failure }.into()))
    }

    /// Saves and exports a failure that a proof has led to, for the first seed to run from now on.
    pub(crate) fn keep(&self, failure: &mut Counterexample) {
        if self.spec.seeds() > 0 {
            failure.save(self.spec.failures_folder(&self.port), 0);
        }
    }

    /// What the chain has in one of the contract's slots.
    pub(crate) fn real_value(&self, slot: U256) -> Option<U256> {
        let known = self.known();
        let initial = &known.groups[0].all[0];
        let is_real = initial.basis == Basis::Recorded
            && !initial.invented.contains_key(&Unknown::Slot(initial.contract, slot));
        initial.world.word((initial.contract, Field::Slot(slot))).filter(|_| is_real)
    }
}

fn alone(step: Step) -> CallSequence {
    CallSequence { group: 0, initial: 0, steps: vec![step] }
}

/// Whether the codes do different things, and do not merely need different gas.
fn is_behaviour(failure: &Counterexample) -> bool {
    matches!(&failure.cause, Cause::Differs(judged) if matches!(judged.verdict, Err(Fault::Differs(_) | Fault::CallGas(..))))
}
