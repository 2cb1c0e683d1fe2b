//! The search through all paths that the two codes can take together.
//!
//! A branch is followed both ways without asking whether it can be, since an impossible path on
//! which the codes agree does no harm. The solver is asked only where they seem to disagree.

mod compare;
mod induction;
mod lemmas;
mod reentry;
mod state;
mod witness;

use std::ops::ControlFlow;

use self::lemmas::Lemmas;
use self::reentry::Reentry;
pub use self::reentry::constant_slots;
use self::state::{End, State};
pub use self::witness::{Reply, Scene, Stored, Witness};
use crate::machine::Status;
use crate::outcome::{Aspect, Obstacle, Outcome};
use crate::path::Stop;
use crate::problem::Problem;
use crate::solver::{Session, Solver};
use crate::term::{Term, Terms};

/// How often a loop may run: at first, if that was too much work, and if it was little.
const BOUNDS: [u32; 3] = [2, 1, 8];

/// The number of paths with a difference after which the search gives up on finding a better one.
const MAX_DIFFERENCES: usize = 6;

/// What a branch costs, in instructions.
const FUEL_PER_BRANCH: u64 = 100;

/// How much work a proof may take. The same budget gives the same result on any machine.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// Instructions and looks at a term, on all paths of both codes together.
    pub fuel: u64,
    /// Steps of the solver.
    pub solver_steps: u64,
}

/// How loops are dealt with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loops {
    /// Paths on which a loop runs more often than this are left out.
    Unrolled(u32),
    /// A loop that steps together in both codes is covered by induction. Any other ends the search.
    Inductive,
}

struct Search<'a, 's> {
    problem: &'a Problem,
    terms: &'a Terms,
    reentry: &'a Reentry,
    lemmas: Lemmas<'a>,
    scene: Option<&'s mut dyn Scene>,
    loops: Loops,
    /// Whether the cases of a branch are joined again. That saves paths, but hides what each knew.
    joins: bool,
    fuel: u64,
    outcome: Outcome,
    differences: usize,
    /// Whether a path has been left out for its loops.
    has_cut: bool,
    /// Whether a path has been followed on which the call succeeds.
    has_succeeded: bool,
}

/// Tries to prove `problem`. Each call on which the codes may differ is shown to the `scene`.
pub fn prove(
    problem: &Problem,
    budget: Budget,
    solver: Option<&Solver>,
    scene: Option<&mut dyn Scene>,
) -> Outcome {
    let (terms, reentry) = (&Terms::new(), &Reentry::default());
    let lemmas = Lemmas::new(terms, Session::new(solver, budget.solver_steps));
    let (loops, outcome) = (Loops::Inductive, Outcome::Proved);
    let mut search = Search {
        problem,
        terms,
        reentry,
        lemmas,
        scene,
        loops,
        joins: false,
        fuel: 0,
        outcome,
        differences: 0,
        has_cut: false,
        has_succeeded: false,
    };
    let [usual, least, most] = BOUNDS;
    let (third, little) = (budget.fuel / 3, budget.fuel / 8);
    let mut outcome = search.run(Loops::Unrolled(usual), third);
    let was_quick = third - search.fuel < little / 16;
    if outcome == Outcome::Open(Obstacle::Budget) {
        search.joins = true;
        outcome =
            search.run(Loops::Unrolled(if search.has_cut { least } else { usual }), 2 * third);
        search.joins = false;
    }
    if !matches!(outcome, Outcome::Bounded(_) | Outcome::Open(Obstacle::Loop)) {
        return outcome;
    } else if search.run(Loops::Inductive, budget.fuel) == Outcome::Proved {
        return Outcome::Proved;
    }
    match was_quick.then(|| search.run(Loops::Unrolled(most), little)) {
        Some(Outcome::Open(obstacle)) if obstacle < Obstacle::Difference(Aspect::StateAtCall) => {
            outcome
        }
        further => further.unwrap_or(outcome),
    }
}

impl<'a> Search<'a, '_> {
    fn run(&mut self, loops: Loops, fuel: u64) -> Outcome {
        (self.loops, self.fuel, self.outcome) = (loops, fuel, Outcome::Proved);
        let paths = self.problem.calls.paths(self.terms).into_iter().rev();
        let mut pending =
            Vec::from_iter(paths.map(|path| State::new(self.problem, self.reentry, path)));
        if pending.iter().any(State::is_contradictory) {
            return Outcome::Open(Obstacle::Contradiction);
        }
        while let Some(state) = pending.pop() {
            let is_hopeless = loops == Loops::Inductive && self.outcome != Outcome::Proved;
            if is_hopeless || self.follow(state, &mut pending).is_break() {
                break;
            }
        }
        if matches!(self.outcome, Outcome::Bounded(_)) && !self.has_succeeded {
            self.note(Obstacle::Loop);
        }
        self.outcome
    }

    /// Follows a path until it ends or splits. Breaks if the search is over.
    fn follow(&mut self, mut state: State<'a>, pending: &mut Vec<State<'a>>) -> ControlFlow<()> {
        if self.lemmas.rule_out(&state.path) {
            return ControlFlow::Continue(());
        }
        self.fuel = self.fuel.saturating_sub(FUEL_PER_BRANCH);
        match state.advance(&mut self.fuel) {
            End::Converged => self.has_succeeded = true,
            End::Alike if state.has_delegated() => self.obstruct(&state, Obstacle::Delegation),
            End::Alike if state.has_broken_assumption => self.obstruct(&state, Obstacle::Reentry),
            End::Alike => {
                self.has_succeeded |= matches!(state.machines[0].status, Status::Returned(_))
            }
            End::Parted(aspect) => {
                if self.is_surely_possible(&state, aspect)? {
                    pending.push(state);
                }
            }
            End::Differs(aspect) => return self.differ(&state, aspect),
            End::Stopped(side, Stop::Branch(condition)) => {
                self.branch(state, side, condition, pending)
            }
            End::Stopped(side, Stop::Split(condition)) => {
                self.split(state, side, condition, pending)
            }
            End::Stopped(side, Stop::Ask(condition)) => {
                let cases = [self.terms.not(condition), condition];
                match cases.into_iter().find(|case| self.lemmas.refute(&state.path, *case)) {
                    Some(refuted) => pending.push(state.assuming(self.terms.not(refuted))),
                    None => self.split(state, side, condition, pending),
                }
            }
            End::Stopped(_, Stop::Open(Obstacle::Budget)) => {
                self.note(Obstacle::Budget);
                return ControlFlow::Break(());
            }
            End::Stopped(_, Stop::Open(obstacle)) => self.obstruct(&state, obstacle),
            End::Stopped(_, Stop::Halt | Stop::Exhausted) => unreachable!("a machine ends itself"),
        }
        ControlFlow::Continue(())
    }

    fn branch(
        &mut self,
        mut state: State<'a>,
        side: usize,
        condition: Term,
        pending: &mut Vec<State<'a>>,
    ) {
        match (self.loops == Loops::Inductive).then(|| state.generalise()) {
            Some(ControlFlow::Break(())) => {}
            Some(ControlFlow::Continue(Some(condition))) => pending.extend(state.split(condition)),
            _ if !self.joins => self.split(state, side, condition, pending),
            _ if self.may_split(&mut state, side) => {
                pending.extend(state.branch(condition, &mut self.fuel))
            }
            _ => {}
        }
    }

    fn split(
        &mut self,
        mut state: State<'a>,
        side: usize,
        condition: Term,
        pending: &mut Vec<State<'a>>,
    ) {
        if self.may_split(&mut state, side) {
            pending.extend(state.split(condition));
        }
    }

    /// Whether this side has not been here too often. If it has, its path is left out.
    fn may_split(&mut self, state: &mut State<'a>, side: usize) -> bool {
        let bound = if let Loops::Unrolled(bound) = self.loops { bound } else { BOUNDS[0] };
        // A loop that runs n times is tested once more than that.
        if state.visit(side) <= bound + 1 {
            return true;
        }
        self.has_cut = true;
        if self.outcome == Outcome::Proved && !self.lemmas.is_impossible(&state.path) {
            self.outcome = Outcome::Bounded(bound);
        }
        false
    }

    /// Notes an obstacle, unless its path is impossible.
    fn obstruct(&mut self, state: &State<'_>, obstacle: Obstacle) {
        let is_known = matches!(self.outcome, Outcome::Open(known) if known >= obstacle);
        if !is_known && !self.lemmas.is_impossible(&state.path) {
            self.note(obstacle);
        }
    }

    fn note(&mut self, obstacle: Obstacle) {
        self.outcome = match self.outcome {
            Outcome::Open(known) => Outcome::Open(known.max(obstacle)),
            _ => Outcome::Open(obstacle),
        };
    }

    /// Whether a path on which the codes differ in `aspect` can be taken. If nobody can tell, the
    /// function stays open.
    fn is_surely_possible(&mut self, state: &State<'_>, aspect: Aspect) -> ControlFlow<(), bool> {
        match self.lemmas.is_possible(&state.path) {
            Some(answer) => return ControlFlow::Continue(answer),
            None if self.lemmas.session.has_solver() => self.note(Obstacle::Undecided(aspect)),
            None => self.note(Obstacle::NoSolver(aspect)),
        }
        let can_ask = self.lemmas.session.has_solver() && self.lemmas.session.steps > 0;
        if can_ask { ControlFlow::Continue(false) } else { ControlFlow::Break(()) }
    }

    fn differ(&mut self, state: &State<'a>, aspect: Aspect) -> ControlFlow<()> {
        if !self.is_surely_possible(state, aspect)? {
            return ControlFlow::Continue(());
        } else if state.path.facts.iter().any(|fact| self.terms.reads_gas(*fact)) {
            self.note(Obstacle::Gas);
            return ControlFlow::Continue(());
        }
        self.note(Obstacle::Difference(aspect));
        self.differences += usize::from(self.loops != Loops::Inductive);
        let Some(scene) = self.scene.as_deref_mut().filter(|_| self.loops != Loops::Inductive)
        else {
            return ControlFlow::Break(());
        };
        if witness::show(state, aspect, &mut self.lemmas.session, scene)? {
            self.note(Obstacle::Preimage(aspect));
        }
        if self.differences < MAX_DIFFERENCES {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }
}
