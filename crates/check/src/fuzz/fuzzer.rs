//! What all seeds of a port share, and the course of one seed.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use alloy_primitives::{B256, keccak256};
use itertools::Itertools;
use shadowtest_evm::{Error, Result, Sides, Unknown, World, lock};
use shadowtest_recording::{Backfill, RecordingSet};
use shadowtest_symbolic::Problem;

use super::deployed::Deployed;
use super::executor::DifferentialExecutor;
use super::extension::Extension;
use super::fetch::Fetcher;
use super::initial_state::{Basis, InitialStates, is_hash};
use super::kept::KeptCorpus;
use super::saved::Saved;
use super::search::Search;
use super::spec::FuzzSpec;
use super::totals::Totals;
use super::{Fuzzed, saved, witness};
use crate::entry_point::{EntryPoint, Functions};
use crate::port::{Port, Unplaced};
use crate::verdict::Verdict;

/// The calls in each of the short searches that find out what is worth fetching from a node. Each
/// round reveals the reads that depend on what the round before it fetched.
const WARM_UP: [u64; 6] = [1_000, 1_000, 2_000, 4_000, 8_000, 16_000];
const READS_PER_ROUND: usize = 192;

/// How often a search that still finds new branches gets a quarter as many calls again.
const MAX_EXTENSIONS: usize = 3;

/// How often a seed may start again because it has fetched state that its result rested on.
const MAX_RESTARTS: usize = 8;

/// A port with the worlds that it is fuzzed in.
#[derive(Debug)]
pub struct Fuzzer {
    /// The port.
    pub port: Arc<Port>,
    pub(super) spec: FuzzSpec,
    pub(super) extension: Extension,
    deployed: Arc<Deployed>,
    /// The functions of each code.
    functions: Sides<Functions>,
    /// Only a recorded world has state to fetch.
    fetcher: Option<Mutex<Fetcher>>,
    known: Mutex<Arc<BuiltStates>>,
}

/// What proofs have covered in full, and what they have not.
#[derive(Debug, Default)]
pub(crate) struct Proved {
    pub(crate) entries: Vec<EntryPoint>,
    pub(crate) others: Vec<Problem>,
}

/// The worlds, and the fetched state that they were built with.
#[derive(Debug, Default)]
pub(super) struct BuiltStates {
    pub(super) groups: Vec<InitialStates>,
    fetched: World,
}

impl Fuzzer {
    /// Builds the worlds. The deployed code comes from a file, from `recordings` or from a node.
    pub fn new(
        spec: &FuzzSpec,
        port: Arc<Port>,
        recordings: &RecordingSet,
        backfill: &Backfill,
        extension: Extension,
    ) -> Result<Self> {
        let deployed = Deployed::find(spec, port.target, recordings, backfill)?;
        Self::against(deployed.into(), spec, port, backfill, extension)
    }

    pub(crate) fn against(
        deployed: Arc<Deployed>,
        spec: &FuzzSpec,
        port: Arc<Port>,
        backfill: &Backfill,
        extension: Extension,
    ) -> Result<Self> {
        let functions = Sides::new(
            Functions::of([&deployed.code], []),
            Functions::of([&port.artifact.runtime], port.declared()),
        );
        let mut accepts = port.accepts.iter();
        if let Some(accept) =
            accepts.find(|it| functions.expected.all.iter().any(|old| it.calls_new(*old)))
        {
            let cause = format!("`{accept}` names a function that the deployed code has");
            return Err(Error::Config(cause));
        }
        let recorded = deployed.state(spec, port.target);
        let fetcher = recorded.map(|it| Fetcher::new(it, backfill).map(Mutex::new)).transpose()?;
        let (spec, known) = (spec.clone(), Mutex::default());
        let fuzzer = Self { port, spec, extension, deployed, functions, fetcher, known };
        let mut fetched = World::default();
        if let Some(mut fetcher) = fuzzer.fetcher.as_ref().map(lock) {
            fuzzer.warm_up(&mut fetcher)?;
            fetched = fetcher.saved()?;
        }
        fuzzer.rebuild(fetched)?;
        Ok(fuzzer)
    }

    /// Runs the failures that this seed has saved, and then its sequences. A new failure is saved.
    /// With `for_mutants`, the result also holds the corpus.
    pub fn seed(&self, seed: u64, for_mutants: bool) -> Result<Fuzzed> {
        self.seed_beside(&Proved::default(), seed, for_mutants)
    }

    /// As [`Self::seed`], with more of the calls going to what is not `proved`.
    pub(crate) fn seed_beside(
        &self,
        proved: &Proved,
        seed: u64,
        for_mutants: bool,
    ) -> Result<Fuzzed> {
        let mut restarts = 0..MAX_RESTARTS;
        let deadline = self.spec.time().map(|time| Instant::now() + time);
        let mut fuzzed = loop {
            let known = self.known();
            let (fuzzed, lacks) =
                self.search(&known.groups, proved, seed, for_mutants, deadline)?;
            if restarts.next().is_none() || !self.learn(&known, lacks, fuzzed.failure.is_some())? {
                break fuzzed;
            }
        };
        match &mut fuzzed.failure {
            Some(failure) => {
                failure.unfetched = self.fetcher.as_ref().and_then(|it| lock(it).stopped.clone());
                if failure.verdict == Verdict::Differs && failure.files.is_empty() {
                    failure.save(self.spec.failures_folder(&self.port), seed);
                }
            }
            None if fuzzed.totals.ran == 0 => {
                return Err(Error::Port(format!(
                    "no generated call ran the port: in {}, calls to {:#x} do not get as far as {}. \
                     Record a transaction after which they do, or give the fuzzer a world in which \
                     they do, under [port.{}.fuzz]",
                    self.known().groups[0].all[0].name,
                    self.known().groups[0].all[0].contract,
                    self.port.target,
                    self.port.name
                )));
            }
            None => {}
        }
        Ok(fuzzed)
    }

    /// A hash that changes when the rules or any world do. Fetched state is left out, since a
    /// worker may have a node while the run that makes the certificate has none.
    pub(crate) fn fingerprint(&self) -> Result<B256> {
        let states =
            InitialStates::new(&self.spec, &self.port, &self.deployed, &World::default())?.all;
        let words = states
            .iter()
            .map(|it| (it.env.cfg_env.spec, it.gas, it.world.words().sorted().collect_vec()));
        Ok(keccak256(format!("{:?}", words.collect_vec())))
    }

    pub(super) fn known(&self) -> Arc<BuiltStates> {
        lock(&self.known).clone()
    }

    /// Runs a seed once, and returns its result with the unknown state that the result rests on.
    fn search(
        &self,
        groups: &[InitialStates],
        proved: &Proved,
        seed: u64,
        for_mutants: bool,
        deadline: Option<Instant>,
    ) -> Result<(Fuzzed, Vec<Unknown>)> {
        let (port, main) = (&*self.port, &groups[0]);
        let mut first = self.new_search(main, port, seed)?;
        // Saved failures of seeds that no longer run are shared out among the seeds that do.
        let is_own =
            |path: &PathBuf| saved::seed_of(path).unwrap_or(0) % self.spec.seeds().max(1) == seed;
        for path in self.spec.saved_failures(port)?.into_iter().filter(is_own) {
            if let Some(failure) = Saved::read(path)?.rerun(main, port, &self.extension)? {
                let lacks = failure.lacks().filter(|_| failure.basis == Basis::Recorded).collect();
                return Ok((Fuzzed { failure: Some(failure), ..Fuzzed::default() }, lacks));
            }
        }

        let (calls, mut fuzzed) = (self.spec.runs() * self.spec.steps(), Fuzzed::default());
        let placement = &first.executors[0].placement;
        fuzzed.totals.coverage.actual.exercised.add_migrations(&placement.migrations);
        fuzzed.totals.accepted.extend(placement.accepted.iter().map(|at| (*at, 1)));
        first.count_reads(self.is_online());
        first.neglect(&proved.entries);
        first.progress.show_as(format!("fuzz::{}::seed_{seed}", port.name));
        let kept = KeptCorpus::of(port.target, &self.deployed.code);
        first.recalled = kept.as_ref().map(|it| it.read(main, is_own)).unwrap_or_default();
        // Unless the user has said how much to do, a search goes on while it finds new branches.
        let run = |search: &mut Search<'_>, first: u64, fuzzed: &mut Fuzzed| {
            search.run(first, for_mutants, fuzzed)?;
            let is_settled = !proved.entries.is_empty()
                && proved.others.is_empty()
                && !for_mutants
                && !search.has_wants();
            let extends = !self.spec.has_runs() && search.states.group == 0 && !is_settled;
            for _ in (0..MAX_EXTENSIONS).filter(|_| extends) {
                if fuzzed.failure.is_none() && search.is_growing(calls / 4) {
                    search.run(calls / 4, for_mutants, fuzzed)?;
                }
            }
            Ok::<_, Error>(())
        };
        run(&mut first, calls, &mut fuzzed)?;
        if fuzzed.failure.is_none() && !proved.others.is_empty() {
            let untaken = fuzzed.totals.coverage.expected.untaken(&self.deployed.code);
            let own = untaken
                .into_iter()
                .unique()
                .skip(seed as usize)
                .step_by(self.spec.seeds().max(1) as usize);
            first.recalled = witness::leading_to(main, port, &proved.others, &own.collect_vec());
            if !first.recalled.is_empty() {
                first.run(calls / 8, for_mutants, &mut fuzzed)?;
            }
        }
        if deadline.is_some() {
            if fuzzed.failure.is_none() {
                first.progress.deadline = deadline;
                first.run(u64::MAX, for_mutants, &mut fuzzed)?;
                first.progress.deadline = None;
            }
            kept?.write(seed, main, first.kept())?;
        }
        // Before a function is given up, each group of worlds gets a quarter as many calls for it.
        let mut spares = Vec::new();
        for states in groups {
            let wanted = self.wanted(&fuzzed.totals);
            if wanted.is_empty() || fuzzed.failure.is_some() {
                break;
            }
            if states.group > 0 {
                spares.push(self.new_search(states, port, seed)?);
            }
            let search = spares.last_mut().unwrap_or(&mut first);
            search.want(wanted);
            run(search, calls / 4, &mut fuzzed)?;
        }
        // A real difference says more than one on made-up state, so the experiments come last.
        for search in std::iter::once(&mut first).chain(&mut spares) {
            if fuzzed.failure.is_none() {
                fuzzed.failure = search.doubt()?;
            }
        }

        if fuzzed.failure.is_none() && main.all[0].basis == Basis::Recorded {
            // Shrinking may show that the difference needs no such answer after all.
            let found = first.replace_known_callees()?;
            match found.as_ref().is_some_and(|it| it.replaces_known_code()) {
                true => fuzzed.supposed = found,
                false => fuzzed.failure = found,
            }
        }

        let contract = main.all[0].contract;
        let is_variable = |it: &Unknown| {
            it.slot().is_some_and(|(owner, slot)| owner == contract && !is_hash(slot))
        };
        let lacks = match &fuzzed.failure {
            Some(failure) if failure.basis == Basis::Spare => Vec::new(),
            Some(failure) => failure.lacks().collect(),
            None => first.most_read().filter(is_variable).collect(),
        };
        Ok((fuzzed, lacks))
    }

    /// The entry points that have succeeded in neither fuzzed nor real calls, and that have no
    /// `untested` entry in the manifest.
    fn wanted(&self, totals: &Totals) -> Vec<EntryPoint> {
        let Sides { expected, actual } = &totals.coverage;
        let missing = [(expected, &self.functions.expected), (actual, &self.functions.actual)].map(
            |(coverage, functions)| {
                let mut exercised = coverage.exercised.clone();
                let real = self.deployed.recorded.iter().flat_map(|it| &it.succeeded);
                exercised.succeeded.extend(real.clone());
                exercised.acted.extend(real);
                exercised.missing(functions)
            },
        );
        missing[0]
            .union(&missing[1])
            .copied()
            .filter(|it| self.port.untested(*it).is_none())
            .collect()
    }

    pub(super) fn new_search<'a>(
        &'a self,
        states: &'a InitialStates,
        port: &'a Port,
        seed: u64,
    ) -> Result<Search<'a>> {
        Ok(Search::new(states, executors(states, port, &self.extension)?, seed, self.spec.steps()))
    }

    /// Fetches what short searches read most. Each round knows only what earlier rounds asked for,
    /// so that the next run asks for exactly the same state, and finds it saved.
    fn warm_up(&self, fetcher: &mut Fetcher) -> Result<()> {
        let (mut fetched, extension) = (World::default(), Extension::default());
        for (seed, calls) in (0..).zip(WARM_UP) {
            if !fetcher.is_online() {
                break;
            }
            let lacks = || -> Result<Vec<Unknown>, Unplaced> {
                let groups =
                    InitialStates::groups(&self.spec, &self.port, &self.deployed, &fetched)?;
                let executors = executors(&groups[0], &self.port, &extension)?;
                let mut lacks = [&groups[0].lacks[..], &executors[0].placement.unknown].concat();
                let mut search = Search::new(&groups[0], executors, seed, self.spec.steps());
                search.count_reads(true);
                search.explore(calls.min(self.spec.runs() * self.spec.steps()))?;
                lacks.extend(search.most_read());
                Ok(lacks)
            };
            let lacks = lacks().unwrap_or_else(|unplaced| unplaced.lacks).into_iter().unique();
            let lacks = lacks.filter(|it| !fetched.knows(*it)).take(READS_PER_ROUND).collect_vec();
            fetched.fill(&fetcher.supply(&lacks)?);
        }
        Ok(())
    }

    /// Fetches what a search in the `known` worlds lacked, and returns whether the search must
    /// start again. A search that has not `failed` need not, if every fetched slot is zero.
    fn learn(&self, known: &BuiltStates, mut lacks: Vec<Unknown>, failed: bool) -> Result<bool> {
        let Some(mut fetcher) = self.fetcher.as_ref().filter(|_| self.is_online()).map(lock) else {
            return Ok(false);
        };
        lacks.retain(|unknown| !known.fetched.knows(*unknown));
        lacks.truncate(READS_PER_ROUND);
        let supplied = fetcher.supply(&lacks)?;
        let matters = match failed {
            true => supplied != World::default(),
            false => supplied.slots.values().any(|value| !value.is_zero()),
        };
        if matters {
            self.rebuild(fetcher.saved()?)?;
        }
        Ok(matters)
    }

    fn rebuild(&self, fetched: World) -> Result<()> {
        let groups = InitialStates::groups(&self.spec, &self.port, &self.deployed, &fetched)?;
        *lock(&self.known) = Arc::new(BuiltStates { groups, fetched });
        Ok(())
    }

    fn is_online(&self) -> bool {
        self.fetcher.as_ref().is_some_and(|fetcher| lock(fetcher).is_online())
    }
}

pub(super) fn executors<'a>(
    states: &'a InitialStates,
    port: &'a Port,
    extension: &'a Extension,
) -> Result<Vec<DifferentialExecutor<'a>>, Unplaced> {
    states
        .all
        .iter()
        .map(|initial| DifferentialExecutor::new(initial, &states.targets, port, extension))
        .collect()
}
