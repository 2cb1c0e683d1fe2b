//! The guided search of one seed. A call that does something new is kept with the state that it
//! ran on, and later sessions go on from there.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::rc::Rc;

use alloy_primitives::map::{HashMap, HashSet};
use itertools::Itertools;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::dice::Dice;
use super::doubt::{Agreed, Doubts, rests_on_a_guess};
use super::extension::Scene;
use super::generate::{Generator, Memory, edit};
use super::probe::Feedback;
use super::rig::{Compared, Rig, Worlds};
use super::stage::{Basis, Stages};
use super::totals::{Tally, Totals};
use super::{Counterexample, Fuzzed, Step, Witness, sign};
use crate::entry_point::EntryPoint;
use crate::error::{Error, Result};
use crate::mutant::Reach;
use crate::verdict::Verdict;
use crate::world::Unknown;

/// Bounds memory on a contract with endless variety.
const MAX_CORPUS: usize = 20_000;

/// A call with more frames than this is a runaway recursion, and takes a thousand times as long as
/// most. It is compared, and then the search goes elsewhere.
const RUNAWAY_FRAMES: usize = 100;

/// How many calls of a function are kept for reading different unknown state, of those that fail and
/// of those that succeed.
const MAX_ONE_SIDED: usize = 16;

/// A call that reads more unknown state than this is walking through storage.
const MAX_READS_COUNTED: usize = 32;

/// Calls in one world, in order.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub(crate) struct Session {
    /// The position of the world's group, and of the world in it.
    pub(super) group: usize,
    pub(super) stage: usize,
    pub(super) steps: Vec<Step>,
}

/// A session under way. Its steps are only those that changed something.
#[derive(Clone)]
pub(super) struct Point {
    pub(super) session: Session,
    pub(super) worlds: Worlds,
    memory: Memory,
    pub(super) time: u64,
}

/// A call that did something new, and where it did.
#[derive(Clone)]
pub(super) struct Find {
    pub(super) point: Rc<Point>,
    pub(super) step: Step,
}

/// Why a search ends early.
pub(super) enum Stop {
    /// The last step of this session fails.
    Failed(Session),
    Spent,
    /// This line of search is not worth going on with.
    Runaway,
    Error(Error),
}

pub(super) struct Search<'a> {
    pub(super) stages: &'a Stages,
    pub(super) rigs: Vec<Rig<'a>>,
    pub(super) dice: Dice,
    pub(super) feedback: Feedback,
    pub(super) corpus: Vec<Find>,
    pub(super) unsolved: VecDeque<Find>,
    /// How often the solver has worked on each site.
    pub(super) attempts: HashMap<usize, u8>,
    /// The sites at which it has found an edge, which is worth finding again in other states.
    pub(super) edges: HashSet<usize>,
    /// Whether it is doing that.
    pub(super) revisiting: bool,
    /// The sites of the call in hand at which the two codes seem to have different edges.
    pub(super) suspects: HashSet<usize>,
    steps: u64,
    calls: u64,
    solver_calls: u64,
    budget: u64,
    functions: Vec<Learnt>,
    /// The entry points that have yet to succeed, once the search is for their sake.
    sought: Vec<EntryPoint>,
    /// Their positions among the functions.
    wanted: Vec<usize>,
    /// Of the calls since the last [`Self::run`].
    totals: Totals,
    /// How many of the corpus have been counted in the coverage.
    covered: usize,
    /// Calls in which the codes read different unknown state, beside those of the corpus.
    one_sided: Vec<Find>,
    doubts: Doubts,
    /// How many calls have read each piece of unknown state, if that is being counted.
    reads: Option<HashMap<Unknown, u64>>,
}

/// What is known of a function. The last entry is for calls of none.
#[derive(Clone, Default)]
struct Learnt {
    tally: Tally,
    /// What of that has been reported.
    reported: Tally,
    /// How many of its failing and succeeding calls are among the one-sided.
    one_sided: [usize; 2],
    writes: bool,
    takes_ether: bool,
    /// One bit for each number of writes that it has made, with and without an answer other than zero.
    shapes: u64,
    /// Calls that succeeded and changed something, to be varied.
    models: Vec<Step>,
    /// A recent one of those, with its state.
    recent: Option<Find>,
}

impl Session {
    pub(crate) fn len(&self) -> usize {
        self.steps.len()
    }
}

impl Point {
    pub(super) fn new(group: usize, stage: usize, rig: &Rig<'_>) -> Self {
        Self {
            session: Session { group, stage, steps: Vec::new() },
            worlds: rig.start(),
            memory: Memory::default(),
            time: 0,
        }
    }

    pub(super) fn advance(&mut self, step: Step, compared: &Compared) {
        self.time = step.time;
        if compared.deployed.outcome.success == Some(true) {
            self.memory.learn(&step, &compared.deployed);
        }
        if self.worlds.are_moved_by(compared) {
            self.worlds.apply(compared);
            self.session.steps.push(step);
        }
    }
}

impl<'a> Search<'a> {
    pub(super) fn new(stages: &'a Stages, rigs: Vec<Rig<'a>>, seed: u64, steps: u64) -> Self {
        Self {
            stages,
            rigs,
            dice: Dice::new(seed),
            feedback: Feedback::new(),
            corpus: Vec::new(),
            unsolved: VecDeque::new(),
            attempts: HashMap::default(),
            edges: HashSet::default(),
            revisiting: false,
            suspects: HashSet::default(),
            steps,
            calls: 0,
            solver_calls: 0,
            budget: 0,
            functions: vec![Learnt::default(); stages.catalog.functions.len() + 1],
            sought: Vec::new(),
            wanted: Vec::new(),
            totals: Totals::default(),
            covered: 0,
            one_sided: Vec::new(),
            doubts: Doubts::default(),
            reads: None,
        }
    }

    /// Makes this many calls, or fewer if one fails. Up to half are the solver's.
    pub(super) fn explore(&mut self, calls: u64) -> Result<Option<Session>> {
        self.spend(calls, |search| {
            let before = search.calls;
            let mut next = search.unsolved.pop_front_if(|_| 2 * search.solver_calls < before);
            search.revisiting = next.is_none() && 3 * search.solver_calls < before;
            if search.revisiting {
                let function = search.dice.below(search.stages.catalog.own);
                next = search.functions[function].recent.take();
            }
            match next {
                Some(find) => {
                    let solved = search.solve(&find);
                    search.solver_calls += search.calls - before;
                    solved
                }
                None => search.session(),
            }
        })
    }

    /// Repeats `work` until it has made this many calls, or one has failed.
    pub(super) fn spend(
        &mut self,
        calls: u64,
        mut work: impl FnMut(&mut Self) -> Result<(), Stop>,
    ) -> Result<Option<Session>> {
        self.budget = self.calls + calls;
        loop {
            match work(self) {
                Ok(()) | Err(Stop::Runaway) => {}
                Err(Stop::Spent) => return Ok(None),
                Err(Stop::Failed(session)) => return Ok(Some(session)),
                Err(Stop::Error(error)) => return Err(error),
            }
        }
    }

    /// Explores with this many calls, and adds what came of it to `fuzzed`. The coverage is that of
    /// the corpus, which has every way that the codes went.
    pub(super) fn run(&mut self, calls: u64, for_mutants: bool, fuzzed: &mut Fuzzed) -> Result<()> {
        if let Some(session) = self.explore(calls)? {
            let rig = &mut self.rigs[session.stage];
            let mut failure = rig.shrink(session.steps)?;
            if rests_on_a_guess(rig, &failure)? {
                failure.verdict = Verdict::Incomplete;
            }
            failure.sought.clone_from(&self.sought);
            fuzzed.failure = Some(failure);
        }
        let covered = std::mem::replace(&mut self.covered, self.corpus.len());
        for Find { point, step } in &self.corpus[covered..] {
            let (coverage, runs) =
                self.rigs[point.session.stage].trace(&mut point.worlds.clone(), step)?;
            self.totals.coverage.merge(&coverage);
            self.doubts.note_writes(&runs);
            if for_mutants {
                let (mut session, outcome) = (point.session.clone(), &runs.expected.run.outcome);
                session.steps.push(step.clone());
                let rank =
                    u8::from(outcome.writes.is_empty()) + u8::from(outcome.success != Some(true));
                fuzzed.witnesses.push(Witness {
                    session,
                    reach: Reach::of(&coverage.actual),
                    rank,
                });
            }
        }
        let catalog = &self.stages.catalog;
        let own = catalog.functions[..catalog.own].iter().map(|function| Some(function.selector));
        for (at, selector) in own.enumerate().chain([(catalog.functions.len(), None)]) {
            let Learnt { tally, reported, .. } = &mut self.functions[at];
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
        let catalog = &self.stages.catalog;
        self.wanted = entries.iter().filter_map(|entry| catalog.position_of(*entry)).collect();
        self.sought = entries;
        let finds = self.corpus.iter().rev().filter(|find| self.is_wanted(&find.step));
        self.unsolved = finds.cloned().collect();
        (self.attempts, self.solver_calls, self.calls) = (HashMap::default(), 0, 0);
    }

    pub(super) fn is_wanted(&self, step: &Step) -> bool {
        let catalog = &self.stages.catalog;
        self.wanted.contains(&catalog.position(step).unwrap_or(catalog.functions.len()))
    }

    /// A failure that unknown slots may be hiding.
    pub(super) fn doubt(&mut self) -> Result<Option<Box<Counterexample>>> {
        for Find { point, step } in self.one_sided.iter().chain(&self.corpus) {
            let rig = &mut self.rigs[point.session.stage];
            let call = Agreed { history: &point.session.steps, worlds: &point.worlds, step };
            // A spare world is meant to be empty.
            let tries_shared = rig.stage.basis != Basis::Spare;
            if let Some(doubt) = self.doubts.probe(rig, &call, tries_shared)? {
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

    pub(super) fn start(&self, stage: usize) -> Point {
        Point::new(self.stages.group, stage, &self.rigs[stage])
    }

    /// Runs `step` at `point` and learns from it. `point` stays where it is.
    pub(super) fn try_step(&mut self, point: &mut Point, step: &Step) -> Result<Compared, Stop> {
        if self.calls == self.budget {
            return Err(Stop::Spent);
        }
        self.calls += 1;
        let compared =
            self.rigs[point.session.stage].compare(&mut point.worlds, step, &mut self.feedback)?;
        self.totals.add(&compared);
        if let Some(reads) = self.reads.as_mut().filter(|_| compared.reached) {
            // A search ends with a failure, so what that read has no time to come up often.
            let weight = if compared.failure.is_some() { self.budget } else { 1 };
            let unknown = compared.unknown().take(MAX_READS_COUNTED);
            unknown.for_each(|unknown| *reads.entry(unknown).or_default() += weight);
        }
        if compared.failure.is_some() {
            let mut session = point.session.clone();
            session.steps.push(step.clone());
            return Err(Stop::Failed(session));
        }

        if compared.frames > RUNAWAY_FRAMES {
            self.feedback.news = false;
            self.calls = self.budget.min(self.calls + compared.frames as u64);
            return Err(Stop::Runaway);
        }

        let outcome = &compared.deployed.outcome;
        let learnt =
            &mut self.functions[compared.function.unwrap_or(self.stages.catalog.functions.len())];
        if outcome.success == Some(true) {
            learnt.tally.successes += 1;
            learnt.takes_ether |= !step.value.is_zero();
            // Moving nothing takes the same path as moving something, and shows far less.
            let answers = compared.deployed.output.iter().any(|byte| *byte != 0);
            let shape = 1 << (2 * outcome.writes.len().min(31) + usize::from(answers));
            self.feedback.news |= learnt.shapes & shape == 0;
            learnt.shapes |= shape;
        } else {
            learnt.tally.reverts += 1;
        }
        let kept = &mut learnt.one_sided[usize::from(outcome.success == Some(true))];
        if *kept < MAX_ONE_SIDED && !compared.one_sided().is_empty() {
            *kept += 1;
            self.one_sided.push(Find { point: Rc::new(point.clone()), step: step.clone() });
        }
        if !outcome.writes.is_empty() {
            learnt.writes = true;
            if learnt.recent.is_none() && self.feedback.comparisons.is_none() {
                learnt.recent = Some(Find { point: Rc::new(point.clone()), step: step.clone() });
            }
            match learnt.models.get_mut(self.dice.below(16)) {
                Some(model) => model.clone_from(step),
                None => learnt.models.push(step.clone()),
            }
        }
        if std::mem::take(&mut self.feedback.news) && self.corpus.len() < MAX_CORPUS {
            let find = Find { point: Rc::new(point.clone()), step: step.clone() };
            self.unsolved.push_back(find.clone());
            self.corpus.push(find);
        }
        Ok(compared)
    }

    /// Runs `step`, signed if it asks for a signature, and moves `point` past it.
    pub(super) fn take_step(&mut self, point: &mut Point, mut step: Step) -> Result<(), Stop> {
        let mut compared = self.try_step(point, &step)?;
        let failed = compared.deployed.outcome.success == Some(false);
        if let Some(signed) = compared
            .recovered
            .as_ref()
            .filter(|_| failed)
            .and_then(|asked| sign::sign(&step, asked))
        {
            compared = self.try_step(point, &signed)?;
            step = signed;
        }
        point.advance(step, &compared);
        Ok(())
    }

    pub(super) fn generator<'g>(&'g mut self, point: &'g Point) -> Generator<'g> {
        let rig = &self.rigs[point.session.stage];
        Generator {
            dice: &mut self.dice,
            catalog: &self.stages.catalog,
            memory: &point.memory,
            stored: &rig.stage.stored,
            contract: rig.stage.contract,
            now: rig.timestamp(point.time),
        }
    }

    fn session(&mut self) -> Result<(), Stop> {
        let end = self.calls + self.steps;
        // New finds are the least explored.
        let at = self.dice.below(self.corpus.len()).max(self.dice.below(self.corpus.len()));
        let resumed =
            self.corpus.get(at).filter(|find| (find.point.session.steps.len() as u64) < self.steps);
        let mut point = match resumed.cloned().filter(|_| !self.dice.one_in(4)) {
            Some(Find { point, step }) => {
                let mut point = Point::clone(&point);
                for _ in 0..self.steps / 6 {
                    let varied = self.vary(&point, step.clone());
                    self.try_step(&mut point, &varied)?;
                }
                self.take_step(&mut point, step)?;
                point
            }
            None => {
                let stage = self.dice.below(self.rigs.len());
                self.start(stage)
            }
        };
        while self.calls < end {
            self.wander(&mut point)?;
        }
        Ok(())
    }

    /// Makes the next call of a session, or the next few.
    pub(super) fn wander(&mut self, point: &mut Point) -> Result<(), Stop> {
        let time = point.time + self.generator(point).wait();
        let has_strategies = !self.rigs[0].extension.strategies.is_empty();
        if has_strategies && self.stages.group == 0 && self.dice.one_in(10) {
            for step in self.ask_strategy(point)? {
                self.take_step(point, Step { time, ..step })?;
            }
        }
        let step = self.next_step(point);
        self.take_step(point, Step { time, ..step })
    }

    pub(super) fn vary(&mut self, point: &Point, mut step: Step) -> Step {
        let mut generator = self.generator(point);
        generator.mutate(&mut step);
        match generator.dice.below(16) {
            0 | 1 => generator.malform(&mut step),
            2..6 => generator.mutate(&mut step),
            6 => step.time += generator.wait(),
            // Good arguments under another selector, for a dispatcher that lets too much through.
            7 if step.selector().is_some() => {
                edit(&mut step.input, |input| generator.miss_selector(input))
            }
            8 if generator.dice.one_in(2) => generator.relay(&mut step, &point.worlds.deployed),
            _ => {}
        }
        step
    }

    fn next_step(&mut self, point: &Point) -> Step {
        let catalog = &self.stages.catalog;
        if self.dice.one_in(20)
            && !self.stages.only_wanted
            && let Some(real) = self.dice.pick(&catalog.real)
        {
            return if self.dice.one_in(3) { real.clone() } else { self.vary(point, real.clone()) };
        }
        let at = self.choose_function();
        let learnt = &self.functions[at];
        if self.dice.one_in(3)
            && let Some(model) = self.dice.pick(&learnt.models).cloned()
        {
            return if self.dice.one_in(4) { model } else { self.vary(point, model) };
        }
        let pays = if learnt.takes_ether { !self.dice.one_in(4) } else { self.dice.one_in(25) };
        let mut generator = self.generator(point);
        let mut step = generator.step(catalog.functions.get(at), pays);
        if at < catalog.own && generator.dice.one_in(8) {
            generator.malform(&mut step);
        } else if let Some(last) = point.session.steps.last().filter(|_| generator.dice.one_in(4)) {
            generator.follow(last, &mut step);
        }
        step
    }

    /// Mostly the contract's own, and seldom one that has only ever read.
    fn choose_function(&mut self) -> usize {
        if !self.wanted.is_empty() && (self.stages.only_wanted || self.dice.one_in(2)) {
            return self.wanted[self.dice.below(self.wanted.len())];
        }
        let catalog = &self.stages.catalog;
        let (own, all) = (catalog.own, catalog.functions.len());
        let among = match self.dice.below(30) {
            0 => return all,
            1..10 if all > own => own..all,
            _ if own == 0 => return all,
            _ => 0..own,
        };
        loop {
            let at = among.start + self.dice.below(among.len());
            let learnt = &self.functions[at];
            if learnt.writes || learnt.tally.successes < 20 || self.dice.one_in(5) {
                return at;
            }
        }
    }

    fn ask_strategy(&mut self, point: &Point) -> Result<Vec<Step>> {
        let stage = self.rigs[point.session.stage].stage;
        let scene =
            Scene { contract: stage.contract, world: &point.worlds.deployed, env: &stage.env };
        let strategies = &self.rigs[0].extension.strategies;
        let strategy = strategies[self.dice.below(strategies.len())](&scene);
        let rng = TestRng::from_seed(RngAlgorithm::XorShift, &self.dice.bytes(16));
        let tree = strategy.new_tree(&mut TestRunner::new_with_rng(Config::default(), rng));
        Ok(tree
            .map_err(|reason| Error::Config(format!("a strategy gives no calls: {reason}")))?
            .current())
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}
