//! The guided search of one seed. A call that does something new is kept with the state that it
//! ran on, and later sequences go on from there.

mod choose;
mod known_callees;
mod progress;
mod repeat;
mod run;

use std::cmp::Reverse;
use std::collections::VecDeque;

use alloy_primitives::map::{HashMap, HashSet};
use itertools::Itertools;
use shadowtest_evm::{Error, Result, Unknown};

pub(super) use self::progress::Progress;
use super::executor::DifferentialExecutor;
use super::experiment::{Agreed, Experiments, rests_on_a_guess};
use super::failure::Counterexample;
use super::feedback::Feedback;
use super::generate::{Callees, Generator};
use super::initial_state::{Basis, InitialStates};
use super::rng::Rng;
use super::sequence::{CallSequence, CorpusEntry, SequenceState};
use super::totals::{Tally, Totals};
use super::variant::CorpusSequence;
use super::{Fuzzed, Step};
use crate::coverage::{Reach, merge_sides};
use crate::entry_point::EntryPoint;
use crate::verdict::Verdict;

/// A call that uses more gas than this is compared, but is too slow to search around.
pub(super) const SLOW_GAS: u64 = 1_500_000;

/// A function that has changed something less often than this is still worth more calls.
const FEW_CHANGES: usize = 100;

/// Why a search ends early.
pub(super) enum Stop {
    /// The last step of this sequence fails.
    Failed(CallSequence),
    Spent,
    /// This line of search is not worth going on with.
    Runaway,
    Error(Error),
}

pub(super) struct Search<'a> {
    pub(super) states: &'a InitialStates,
    pub(super) executors: Vec<DifferentialExecutor<'a>>,
    pub(super) rng: Rng,
    pub(super) feedback: Feedback,
    pub(super) corpus: Vec<CorpusEntry>,
    /// The corpus entries that were the first to take a branch.
    pub(super) frontier: Vec<CorpusEntry>,
    /// The value of `calls` when a branch was last taken for the first time.
    last_branch: u64,
    callees: Callees,
    /// The call that the next calls are meant to prepare for.
    goal: Option<Step>,
    /// Sequences of an earlier run, for the next [`Self::run`] to start with.
    pub(super) recalled: Vec<CallSequence>,
    pub(super) progress: Progress,
    pub(super) unsolved: VecDeque<CorpusEntry>,
    /// How often the solver has worked on each site.
    pub(super) attempts: HashMap<usize, u8>,
    /// The sites where the solver has found an edge, which is worth finding again in other states.
    pub(super) edges: HashSet<usize>,
    /// Whether the solver is now looking for known edges again, in another state.
    pub(super) revisiting: bool,
    /// The sites of the call in hand at which the two codes seem to have different edges.
    pub(super) suspects: HashSet<usize>,
    /// The sites of the call in hand that seem to make it fail.
    pub(super) blocking: Vec<usize>,
    /// The sites at which an operand has been put in the place of the other, and how often.
    pub(super) substituted: HashMap<usize, u8>,
    pub(super) steps: u64,
    calls: u64,
    solver_calls: u64,
    budget: u64,
    functions: Vec<FunctionStats>,
    /// The entry points that have yet to succeed, once the search is for their sake.
    sought: Vec<EntryPoint>,
    /// The positions of the `sought` entry points among the functions.
    wanted: Vec<usize>,
    /// The totals of the calls since the last [`Self::run`].
    totals: Totals,
    /// How many corpus entries have been counted in the coverage.
    covered: usize,
    /// Calls in which the codes read different unknown state, beside those of the corpus.
    one_sided: Vec<CorpusEntry>,
    experiments: Experiments,
    /// How many calls have read each piece of unknown state, if that is being counted.
    reads: Option<HashMap<Unknown, u64>>,
}

/// What is known of one function. The last of [`Search::functions`] is for calls of no function.
#[derive(Clone, Default)]
struct FunctionStats {
    tally: Tally,
    /// The part of `tally` that has already been added to the totals.
    reported: Tally,
    /// How many failing, and how many succeeding, calls of it are in [`Search::one_sided`].
    one_sided: [usize; 2],
    /// What its calls have counted against the budget.
    cost: u64,
    /// How often one of its calls has been tried for repeating.
    repeated: u8,
    takes_ether: bool,
    /// Whether it is called less often, since it is proved and others are not.
    is_neglected: bool,
    /// One bit for each number of writes that a call has made, with zero and with non-zero output.
    shapes: u64,
    /// Calls that succeeded and changed something, to be varied.
    models: Vec<Step>,
    /// Some of those calls with their states, to go on from. Until there are any, the calls that
    /// got furthest before they failed.
    places: Vec<CorpusEntry>,
    /// The greatest depth at which a well-formed call has failed.
    furthest: u64,
    /// How many of its calls have changed something.
    changes: usize,
    /// A recent call that changed something, with its state, for the solver to revisit.
    recent: Option<CorpusEntry>,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        states: &'a InitialStates,
        executors: Vec<DifferentialExecutor<'a>>,
        seed: u64,
        steps: u64,
    ) -> Self {
        Self {
            states,
            executors,
            rng: Rng::new(seed),
            feedback: Feedback::new(),
            corpus: Vec::new(),
            frontier: Vec::new(),
            last_branch: 0,
            goal: None,
            recalled: Vec::new(),
            progress: Progress::default(),
            callees: Callees::default(),
            unsolved: VecDeque::new(),
            attempts: HashMap::default(),
            edges: HashSet::default(),
            blocking: Vec::new(),
            substituted: HashMap::default(),
            revisiting: false,
            suspects: HashSet::default(),
            steps,
            calls: 0,
            solver_calls: 0,
            budget: 0,
            functions: vec![FunctionStats::default(); states.targets.functions.len() + 1],
            sought: Vec::new(),
            wanted: Vec::new(),
            totals: Totals::default(),
            covered: 0,
            one_sided: Vec::new(),
            experiments: Experiments::default(),
            reads: None,
        }
    }

    /// Makes this many calls, or fewer if one fails. Up to half are the solver's.
    pub(super) fn explore(&mut self, calls: u64) -> Result<Option<CallSequence>> {
        self.spend(calls, |search| {
            let before = search.calls;
            let mut next = search.unsolved.pop_front_if(|_| 2 * search.solver_calls < before);
            search.revisiting = next.is_none() && 3 * search.solver_calls < before;
            if search.revisiting {
                let function = search.rng.below(search.states.targets.own);
                let stats = &mut search.functions[function];
                let stuck = search.rng.pick(&stats.places).filter(|_| stats.tally.successes == 0);
                next = stuck.cloned().or_else(|| stats.recent.take());
            }
            match next {
                Some(entry) => {
                    let solved = search.solve(&entry);
                    search.solver_calls += search.calls - before;
                    solved
                }
                None => search.sequence(),
            }
        })
    }

    /// Repeats `work` until it has made this many calls, or one has failed.
    pub(super) fn spend(
        &mut self,
        calls: u64,
        mut work: impl FnMut(&mut Self) -> Result<(), Stop>,
    ) -> Result<Option<CallSequence>> {
        self.budget = self.calls.saturating_add(calls);
        loop {
            if !self.progress.goes_on(self.calls, self.frontier.len()) {
                return Ok(None);
            }
            match work(self) {
                Ok(()) | Err(Stop::Runaway) => {}
                Err(Stop::Spent) => return Ok(None),
                Err(Stop::Failed(sequence)) => return Ok(Some(sequence)),
                Err(Stop::Error(error)) => return Err(error),
            }
        }
    }

    /// Runs `sequences` again, beside the budget, so that the search goes on from what they find.
    fn recall(&mut self, sequences: Vec<CallSequence>) -> Result<Option<CallSequence>> {
        let mut sequences = sequences.into_iter();
        self.spend(u64::MAX, |search| {
            let CallSequence { initial, steps, .. } = sequences.next().ok_or(Stop::Spent)?;
            search.replay(initial, steps).map(drop)
        })
    }

    /// The sequences that are worth keeping for another run.
    pub(super) fn kept(&self) -> impl Iterator<Item = CallSequence> {
        let places = self.functions.iter().flat_map(|stats| &stats.places);
        self.frontier.iter().chain(places).map(CorpusEntry::sequence)
    }

    /// Explores with this many calls, and adds the results to `fuzzed`. Coverage is measured on the
    /// corpus alone, since that holds every path that the codes took.
    pub(super) fn run(&mut self, calls: u64, for_mutants: bool, fuzzed: &mut Fuzzed) -> Result<()> {
        let recalled = std::mem::take(&mut self.recalled);
        let failed = self.recall(recalled)?;
        if let Some(sequence) = failed.map_or_else(|| self.explore(calls), |it| Ok(Some(it)))? {
            let executor = &mut self.executors[sequence.initial];
            let mut failure = executor.shrink(sequence.steps)?;
            if rests_on_a_guess(executor, &failure)? {
                failure.verdict = Verdict::Incomplete;
            }
            failure.sought.clone_from(&self.sought);
            fuzzed.failure = Some(failure);
        }
        let covered = std::mem::replace(&mut self.covered, self.corpus.len());
        for entry @ CorpusEntry { state, step } in &self.corpus[covered..] {
            let (coverage, runs) =
                self.executors[state.sequence.initial].trace(&mut state.worlds.clone(), step)?;
            merge_sides(&mut self.totals.coverage, &coverage);
            self.experiments.note_writes(&runs);
            if for_mutants {
                let (sequence, outcome) = (entry.sequence(), &runs.expected.run.outcome);
                let rank =
                    u8::from(outcome.writes.is_empty()) + u8::from(outcome.success != Some(true));
                fuzzed.corpus.push(CorpusSequence {
                    sequence,
                    reach: Reach::of(&coverage.actual),
                    rank,
                });
            }
        }
        let targets = &self.states.targets;
        let own = targets.functions[..targets.own].iter().map(|function| Some(function.selector));
        for (at, selector) in own.enumerate().chain([(targets.functions.len(), None)]) {
            let FunctionStats { tally, reported, .. } = &mut self.functions[at];
            let Tally { successes, reverts } = std::mem::replace(reported, *tally);
            let new =
                Tally { successes: tally.successes - successes, reverts: tally.reverts - reverts };
            self.totals.functions.insert(selector, new);
        }
        fuzzed.totals.merge(&std::mem::take(&mut self.totals));
        Ok(())
    }

    /// Turns the search to these entry points, and the solver back to their checks.
    pub(super) fn want(&mut self, entries: Vec<EntryPoint>) {
        let targets = &self.states.targets;
        self.wanted = entries.iter().filter_map(|entry| targets.position_of(*entry)).collect();
        self.sought = entries;
        let entries = self.corpus.iter().rev().filter(|entry| self.is_wanted(&entry.step));
        self.unsolved = entries.cloned().collect();
        (self.attempts, self.solver_calls, self.calls) = (HashMap::default(), 0, 0);
        self.last_branch = 0;
    }

    pub(super) fn has_wants(&self) -> bool {
        !self.sought.is_empty()
    }

    /// Calls these `proved` entry points less often, unless they are all that there is to call.
    pub(super) fn neglect(&mut self, proved: &[EntryPoint]) {
        let targets = &self.states.targets;
        let proved = proved
            .iter()
            .filter_map(|entry| targets.position_of(*entry))
            .filter(|at| *at < targets.own)
            .collect_vec();
        if proved.len() < targets.own {
            proved.into_iter().for_each(|at| self.functions[at].is_neglected = true);
        }
    }

    /// Whether a branch was taken for the first time within the last so many `calls`.
    pub(super) fn is_growing(&self, calls: u64) -> bool {
        self.last_branch + calls > self.calls
    }

    fn is_wanted(&self, step: &Step) -> bool {
        let targets = &self.states.targets;
        self.wanted.contains(&targets.position(step).unwrap_or(targets.functions.len()))
    }

    /// Runs the experiments on the kept calls, to find a failure that unknown state is hiding.
    pub(super) fn doubt(&mut self) -> Result<Option<Box<Counterexample>>> {
        for CorpusEntry { state, step } in self.one_sided.iter().chain(&self.corpus) {
            let executor = &mut self.executors[state.sequence.initial];
            let call = Agreed { history: &state.sequence.steps, worlds: &state.worlds, step };
            // A spare world is meant to be empty.
            let tries_shared = executor.initial.basis != Basis::Spare;
            if let Some(doubt) =
                self.experiments.try_unknown_state(executor, &call, tries_shared)?
            {
                return Ok(Some(Counterexample { sought: self.sought.clone(), ..*doubt }.into()));
            }
        }
        Ok(None)
    }

    pub(super) fn count_reads(&mut self, counts: bool) {
        self.reads = counts.then(HashMap::default);
    }

    /// The unknown state that calls have read, the most often read first.
    pub(super) fn most_read(&self) -> impl Iterator<Item = Unknown> {
        let reads = self.reads.iter().flatten();
        reads.sorted_by_key(|(unknown, count)| (Reverse(**count), **unknown)).map(|(it, _)| *it)
    }

    pub(super) fn start(&self, initial: usize) -> SequenceState {
        SequenceState::new(self.states.group, initial, &self.executors[initial])
    }

    pub(super) fn generator<'g>(&'g mut self, state: &'g SequenceState) -> Generator<'g> {
        let executor = &self.executors[state.sequence.initial];
        Generator {
            rng: &mut self.rng,
            targets: &self.states.targets,
            dictionary: &state.dictionary,
            stored: &executor.initial.stored,
            contract: executor.initial.contract,
            now: executor.timestamp(state.time),
            history: &state.sequence.steps,
            goal: self.goal.as_ref(),
            callees: &self.callees,
            is_tame: false,
            parties: Default::default(),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}
