//! Which sequence a search goes on with, and which call it makes next.

use shadowtest_evm::{Error, Result};

use super::{Search, Stop};
use crate::fuzz::Step;
use crate::fuzz::extension::Scene;
use crate::fuzz::generate::edit;
use crate::fuzz::sequence::{CorpusEntry, SequenceState};

impl Search<'_> {
    pub(super) fn sequence(&mut self) -> Result<(), Stop> {
        let end = self.calls + self.steps;
        // The later of two draws favours new corpus entries, which are the least explored.
        let at = self.rng.below(self.corpus.len()).max(self.rng.below(self.corpus.len()));
        let resumed = self
            .corpus
            .get(at)
            .filter(|entry| (entry.state.sequence.steps.len() as u64) < self.steps);
        let mut state = match resumed.cloned().filter(|_| !self.rng.one_in(4)) {
            Some(CorpusEntry { state, step }) => {
                let mut state = SequenceState::clone(&state);
                for _ in 0..self.steps / 6 {
                    let varied = self.vary(&state, step.clone());
                    self.try_step(&mut state, &varied)?;
                }
                self.take_step(&mut state, step)?;
                state
            }
            None => {
                let initial = self.rng.below(self.executors.len());
                self.start(initial)
            }
        };
        while self.calls < end {
            self.extend_sequence(&mut state)?;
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
        let step = self.next_step(state);
        self.take_step(state, Step { time, ..step })
    }

    pub(in crate::fuzz) fn vary(&mut self, state: &SequenceState, mut step: Step) -> Step {
        let mut generator = self.generator(state);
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
        if self.rng.one_in(3)
            && let Some(model) = self.rng.pick(&stats.models).cloned()
        {
            return if self.rng.one_in(4) { model } else { self.vary(state, model) };
        }
        let pays = if stats.takes_ether { !self.rng.one_in(4) } else { self.rng.one_in(25) };
        let mut generator = self.generator(state);
        let mut step = generator.step(targets.functions.get(at), pays);
        if at < targets.own && generator.rng.one_in(8) {
            generator.malform(&mut step);
        } else if let Some(last) = state.sequence.steps.last().filter(|_| generator.rng.one_in(4)) {
            generator.follow(last, &mut step);
        }
        step
    }

    /// Picks a function: mostly one of the contract's own, and seldom one that has only ever read.
    fn choose_function(&mut self) -> usize {
        if !self.wanted.is_empty() && (self.states.only_wanted || self.rng.one_in(2)) {
            return self.wanted[self.rng.below(self.wanted.len())];
        }
        let targets = &self.states.targets;
        let (own, all) = (targets.own, targets.functions.len());
        let among = match self.rng.below(30) {
            0 => return all,
            1..10 if all > own => own..all,
            _ if own == 0 => return all,
            _ => 0..own,
        };
        loop {
            let at = among.start + self.rng.below(among.len());
            let stats = &self.functions[at];
            if stats.writes || stats.tally.successes < 20 || self.rng.one_in(5) {
                return at;
            }
        }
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
