//! Which sequence a search goes on with, and which call it makes next.

use itertools::Itertools;
use shadowtest_evm::{Error, Result};

use super::{FEW_CHANGES, Search, Stop};
use crate::fuzz::extension::Scene;
use crate::fuzz::generate::{STRUCT_WORDS, edit};
use crate::fuzz::sequence::{CallSequence, CorpusEntry, SequenceState};
use crate::fuzz::{Delivery, Step};

impl Search<'_> {
    pub(super) fn sequence(&mut self) -> Result<(), Stop> {
        let end = self.calls + self.steps;
        let among = match self.rng.below(if self.wanted.is_empty() { 6 } else { 12 }) {
            0 | 1 => &self.frontier,
            2 => &self.corpus,
            // A function that seldom works, or never has, gets more than an equal share.
            3.. => {
                let is_rare = !self.rng.one_in(3);
                let functions =
                    self.functions.iter().filter(|it| it.changes > 0 || it.tally.successes == 0);
                let functions = functions.filter(|it| !is_rare || it.changes < 4 * FEW_CHANGES);
                let places = functions.map(|it| &it.places).filter(|it| !it.is_empty());
                self.rng.pick(&places.collect_vec()).copied().unwrap_or(&self.corpus)
            }
        };
        // New entries are the least explored.
        let resumed =
            if self.rng.one_in(2) { self.rng.pick_late(among) } else { self.rng.pick(among) };
        let resumed =
            resumed.filter(|it| (it.state.sequence.len() as u64) < 3 * self.steps).cloned();
        let function = resumed.as_ref().and_then(|it| self.states.targets.position(&it.step));
        let resumed = resumed.filter(|_| function.is_none_or(|at| self.affords(at)));
        let (mut state, step) = match resumed.filter(|_| !self.rng.one_in(5)) {
            Some(entry) if entry.state.sequence.len() > 0 && self.rng.one_in(8) => {
                let CallSequence { initial, mut steps, .. } = entry.sequence();
                self.generator(&entry.state).change_throughout(&mut steps);
                let last = steps.pop();
                (self.replay(initial, steps)?, last)
            }
            Some(CorpusEntry { state, step }) => (SequenceState::clone(&state), Some(step)),
            None => {
                let all = &self.states.all;
                let at = self.rng.below(all.len());
                let at = if all[at].opening.is_some() && self.rng.one_in(3) { 0 } else { at };
                (self.start(at), all[at].opening.clone())
            }
        };
        if let Some(step) = step {
            self.vary_from(&mut state, step)?;
        }
        // However long the variations took, other calls get to see what the last has left.
        let end = end.max(self.calls + self.steps / 4);
        while self.calls < end {
            self.extend_sequence(&mut state)?;
        }
        Ok(())
    }

    /// Tries variations of `step`, and goes on past it or past one of them that has succeeded.
    fn vary_from(&mut self, state: &mut SequenceState, mut step: Step) -> Result<(), Stop> {
        // What the call lacks may be something that other calls have yet to do.
        let changes = self.states.targets.position(&step).map(|at| self.functions[at].changes);
        let [is_stuck, is_rare] =
            [1, 8].map(|times| changes.is_some_and(|it| it < times * FEW_CHANGES));
        for _ in 0..self.rng.below(12).saturating_sub(if is_stuck { 2 } else { 7 }) {
            let length = state.sequence.len();
            self.goal = Some(step.clone());
            let extended = self.extend_sequence(state);
            self.goal = None;
            extended?;
            if is_stuck && state.sequence.len() > length {
                step.time = step.time.max(state.time);
                self.try_step(state, &step)?;
            }
        }
        step.time = step.time.max(state.time);
        // A call with many arguments has more ways to change.
        let size = step.parts().map(|(.., bytes)| bytes.len() as u64 / 256).sum::<u64>();
        for _ in 0..self.steps / 4 * (1 + size.min(5)) {
            let varied = self.vary(state, step.clone());
            let acts = !self.try_step(state, &varied)?.deployed.outcome.writes.is_empty();
            if acts && self.rng.one_in(3) {
                step = varied;
            }
        }
        let has_worked = !self.take_step(state, step.clone())?.deployed.outcome.writes.is_empty();
        // A second call finds what the first has left, and what time has made of it.
        for _ in (0..self.steps / 4).filter(|_| has_worked && is_rare) {
            let mut generator = self.generator(state);
            let mut again = Step { time: state.time + generator.wait().max(1), ..step.clone() };
            generator.mutate(&mut again);
            self.take_step(state, again)?;
        }
        Ok(())
    }

    /// Makes the next call of a sequence, or the next few.
    pub(in crate::fuzz) fn extend_sequence(
        &mut self,
        state: &mut SequenceState,
    ) -> Result<(), Stop> {
        let time = state.time + self.generator(state).wait();
        let has_strategies = !self.executors[0].extension.strategies.is_empty();
        if has_strategies && self.states.group == 0 && self.rng.one_in(10) {
            for step in self.ask_strategy(state)? {
                self.take_step(state, Step { time, ..step })?;
            }
        }
        let step = Step { time, ..self.next_step(state) };
        let mut generator = self.generator(state);
        let before = match generator.rng.below(200) {
            0 => vec![generator.forced_ether()],
            1..50 => generator.payments(&step),
            _ => Vec::new(),
        };
        for step in before {
            self.take_step(state, Step { time, ..step })?;
        }
        let length = state.sequence.len();
        let function = self.take_step(state, step)?.function;
        match function.filter(|_| state.sequence.len() > length && self.rng.one_in(16)) {
            Some(function) => self.try_repeating(state, function),
            None => Ok(()),
        }
    }

    pub(in crate::fuzz) fn vary(&mut self, state: &SequenceState, mut step: Step) -> Step {
        let mut generator = self.generator(state);
        step.delivery = Delivery::Call;
        generator.mutate(&mut step);
        match generator.rng.below(16) {
            0 | 1 => generator.malform(&mut step),
            2..6 => generator.mutate(&mut step),
            6 => step.time += generator.wait(),
            // Good arguments under another selector, for a dispatcher that lets too much through.
            7 if step.selector().is_some() => {
                edit(&mut step.input, |input| generator.miss_selector(input))
            }
            8 if generator.rng.one_in(2) => generator.relay(&mut step, state.worlds.deployed()),
            _ => {}
        }
        step
    }

    fn next_step(&mut self, state: &SequenceState) -> Step {
        let targets = &self.states.targets;
        if self.rng.one_in(20)
            && !self.states.only_wanted
            && let Some(real) = self.rng.pick(&targets.real)
        {
            return if self.rng.one_in(3) { real.clone() } else { self.vary(state, real.clone()) };
        }
        let at = self.choose_function();
        let stats = &self.functions[at];
        if self.rng.one_in(if self.goal.is_some() { 2 } else { 3 })
            && let Some(mut model) = self.rng.pick(&stats.models).cloned()
        {
            // What it names may be something that only its own sequence had.
            self.generator(state).retarget(&mut model);
            return if self.rng.one_in(4) { model } else { self.vary(state, model) };
        }
        let pays = if stats.takes_ether { !self.rng.one_in(4) } else { self.rng.one_in(25) };
        let is_stuck = stats.changes == 0 && stats.tally.reverts > stats.tally.successes + 100;
        let mut generator = self.generator(state);
        let mut step = generator.step(targets.functions.get(at), pays);
        if at < targets.own && generator.rng.one_in(8) {
            generator.malform(&mut step);
        } else if is_stuck
            && generator.rng.one_in(3)
            && let Some(earlier) = generator.rng.pick(&state.sequence.steps)
        {
            generator.mirror(earlier, &mut step);
        } else if let Some(last) = state.sequence.steps.last().filter(|_| generator.rng.one_in(4)) {
            generator.follow(last, &mut step);
        }
        step
    }

    /// Picks a function: mostly one of the contract's own, and seldom one that has only ever read.
    fn choose_function(&mut self) -> usize {
        let is_wanted = self.states.only_wanted || (self.goal.is_none() && self.rng.one_in(2));
        if !self.wanted.is_empty() && is_wanted {
            return self.wanted[self.rng.below(self.wanted.len())];
        }
        let targets = &self.states.targets;
        let (own, all) = (targets.own, targets.functions.len());
        // What prepares for a call is most likely a function that starts with the same arguments.
        if let Some(goal) = self.goal.as_ref().and_then(|it| targets.function(it.to, &it.input)) {
            let is_akin = |at: &usize| {
                let pairs = targets.functions[*at].types.iter().zip(&goal.types);
                let alike = pairs.take_while(|(a, b)| a == b).map(|(kind, _)| kind.minimum_words());
                self.functions[*at].changes > 0 && alike.sum::<usize>() >= STRUCT_WORDS
            };
            let akin = (0..own).filter(is_akin).collect_vec();
            if let Some(at) = self.rng.pick(&akin).filter(|_| !self.rng.one_in(4)) {
                return *at;
            }
        }
        let among = match self.rng.below(30) {
            0 => return all,
            1..10 if all > own => own..all,
            _ if own == 0 => return all,
            _ => 0..own,
        };
        loop {
            let at = among.start + self.rng.below(among.len());
            let stats = &self.functions[at];
            let is_open = match stats.changes {
                0 if self.goal.is_some() => self.rng.one_in(8),
                0 => stats.tally.successes < 20 || self.rng.one_in(6),
                1..500 => true,
                _ => self.rng.one_in(2),
            };
            // A proved function still has to succeed, and to prepare the state for others.
            let is_spared =
                stats.is_neglected && self.goal.is_none() && stats.tally.successes >= 20;
            if is_open && !(is_spared && self.rng.one_in(2)) && self.affords(at) {
                return at;
            }
        }
    }

    /// Whether to go on with a function this time, which is the less often the more it costs.
    fn affords(&mut self, function: usize) -> bool {
        let stats = &self.functions[function];
        let calls = stats.tally.successes + stats.tally.reverts + 1;
        let cost = (stats.cost / calls).min(800);
        self.rng.one_in((cost / 4).max(cost * cost / 64) as usize)
    }

    fn ask_strategy(&mut self, state: &SequenceState) -> Result<Vec<Step>> {
        let initial = self.executors[state.sequence.initial].initial;
        let scene =
            Scene { contract: initial.contract, world: state.worlds.deployed(), env: &initial.env };
        let strategies = &self.executors[0].extension.strategies;
        strategies[self.rng.below(strategies.len())](&scene, &self.rng.bytes(16))
            .map_err(|reason| Error::Config(format!("a strategy gives no calls: {reason}")))
    }
}
