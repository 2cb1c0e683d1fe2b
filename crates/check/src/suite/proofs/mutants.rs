//! Proofs about the mutants that the other checks have missed.

use shadowtest_evm::Result;
use shadowtest_symbolic::{Budget, FlowGraph, Obstacle, Outcome, Problem, Tolerance, prove};

use super::{Listed, Proofs, is_new, placed_code};
use crate::fuzz::Refutation;
use crate::mutant::{CaughtBy, Mutant, MutantOutcome};
use crate::port::Port;
use crate::solver::solver;
use crate::suite::Suite;

/// Most survivors that a proof can settle are settled soon, so each gets this share of the budget.
const SHARE: u64 = 4;

/// A function that was too much for a whole budget gets only enough for a change near its start.
const LARGE_SHARE: u64 = 16;

/// A mutant in a subroutine is given up once this many functions have not been proved with it.
const MAX_UNPROVED: usize = 3;

/// A function that can reach a mutant's change.
struct Affected {
    at: usize,
    /// That the mutant does what the deployed code does.
    problem: Problem,
    /// What has come of holding the mutant to the unchanged port.
    outcome: Outcome,
    budget: Budget,
}

impl Proofs {
    /// Whether `mutant` is proved to do what the unchanged port does.
    pub fn is_equal(&self, suite: &Suite, mutant: &Mutant) -> Result<bool> {
        let changed = mutant.apply(suite.port()?);
        Ok(!self.entries(suite).is_empty()
            && self.affected(suite, mutant, &changed)?.all(|it| it.outcome == Outcome::Proved))
    }

    /// What proofs make of `mutant`, if anything.
    pub(in crate::suite) fn try_mutant(
        &self,
        suite: &Suite,
        mutant: &Mutant,
    ) -> Result<Option<MutantOutcome>> {
        let (entries, changed) = (self.entries(suite), &mutant.apply(suite.port()?));
        if entries.is_empty() {
            return Ok(None);
        }
        let mut is_equal = true;
        let unproved =
            self.affected(suite, mutant, changed)?.filter(|it| it.outcome != Outcome::Proved);
        for Affected { at, problem, outcome, budget } in unproved.take(MAX_UNPROVED) {
            is_equal = false;
            // A difference counts as the mutant's only where the unchanged port shows none.
            if let Outcome::Open(obstacle @ Obstacle::Difference(_)) = outcome
                && !matches!(self.outcome(suite, at)?, Outcome::Open(Obstacle::Difference(_)))
                && !is_new(changed, entries[at])
                && let Refutation::Reached(_) | Refutation::Unreached(_) =
                    suite.fuzzing.fuzzer(suite)?.refute(changed, &problem, budget, obstacle).0
            {
                return Ok(Some(MutantOutcome::Caught(CaughtBy::Proof)));
            }
        }
        Ok(is_equal.then_some(MutantOutcome::ProvedEqual))
    }

    /// Each function is tried only when the iterator comes to it.
    fn affected(
        &self,
        suite: &Suite,
        mutant: &Mutant,
        changed: &Port,
    ) -> Result<impl Iterator<Item = Affected>> {
        let (Listed { subject, results }, code) =
            (self.listed(suite)?, placed_code(suite, changed)?);
        let unchanged = self.problem(suite, 0)?.codes[1].clone();
        Ok(subject.entries.iter().enumerate().filter_map(move |(at, entry)| {
            let problem = subject.problem(*entry, changed, &code);
            let graph =
                || results[at].graph.get_or_init(|| FlowGraph::new(&unchanged, &problem.calls));
            mutant.instruction().is_none_or(|pc| graph().reaches(pc)).then_some(())?;
            let against_port = Problem {
                codes: [unchanged.clone(), problem.codes[1].clone()],
                tolerance: Tolerance {
                    slots: Vec::new(),
                    mappings: Vec::new(),
                    ..problem.tolerance.clone()
                },
                change: mutant.instruction().and_then(|pc| graph().change(pc)),
                ..problem.clone()
            };
            let is_large =
                self.outcome(suite, at).is_ok_and(|it| it == Outcome::Open(Obstacle::Budget));
            let (whole, share) =
                (suite.spec.proofs.budget(), if is_large { LARGE_SHARE } else { SHARE });
            let budget =
                Budget { fuel: whole.fuel / share, solver_steps: whole.solver_steps / share };
            Some(Affected {
                at,
                problem,
                budget,
                outcome: prove(&against_port, budget, solver(), None),
            })
        }))
    }
}
