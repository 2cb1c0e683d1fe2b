//! Calls that take the branches which a search could not. The deployed code differs from a copy that
//! halts at such a branch exactly on those calls, so the prover finds them as counterexamples.

use itertools::Itertools;
use revm::bytecode::opcode::INVALID;
use shadowtest_symbolic::{Budget, FlowGraph, Problem, Tolerance, prove};

use super::{WitnessScene, alone};
use crate::fuzz::CallSequence;
use crate::fuzz::initial_state::InitialStates;
use crate::port::{CodePatch, Port};
use crate::solver::solver;

const MAX_BRANCHES: usize = 12;

/// Most untaken branches cannot be taken, so each gets a small share of a proof's budget.
const BUDGET: Budget = Budget { fuel: 300_000, solver_steps: 600_000 };

/// Calls of the `unproved` functions that come to some of the `untaken` offsets.
pub(in crate::fuzz) fn leading_to(
    states: &InitialStates,
    port: &Port,
    unproved: &[Problem],
    untaken: &[usize],
) -> Vec<CallSequence> {
    let mut scene = WitnessScene { states, port, steps: Vec::new(), judges: false, best: None };
    let graphs = unproved
        .iter()
        .filter(|_| solver().is_some())
        .map(|it| (it, FlowGraph::new(&it.codes[0], &it.calls)));
    let graphs = graphs.collect_vec();
    let targets = untaken
        .iter()
        .filter_map(|&at| Some((at, graphs.iter().find(|it| it.1.reaches(at))?)))
        .collect_vec();
    for &(at, (problem, graph)) in
        targets.iter().step_by(targets.len().div_ceil(MAX_BRANCHES).max(1))
    {
        let mut codes = [problem.codes[0].clone(), problem.codes[0].clone()];
        codes[1].bytecode =
            CodePatch { at, bytes: vec![INVALID], mutant_opcode: None }.apply(&codes[1].bytecode);
        let problem = Problem {
            codes,
            tolerance: Tolerance::default(),
            change: graph.change(at),
            ..(*problem).clone()
        };
        prove(&problem, BUDGET, solver(), Some(&mut scene));
    }
    scene.steps.into_iter().map(alone).collect()
}
