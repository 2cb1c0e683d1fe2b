//! Other answers from contracts whose code is known. That code may never give them, so what they
//! show is kept apart from the verdict.

use alloy_primitives::map::HashSet;
use shadowtest_evm::Result;

use super::Search;
use crate::fuzz::Step;
use crate::fuzz::actors::ACTORS;
use crate::fuzz::failure::{Cause, Counterexample};
use crate::fuzz::feedback::Feedback;
use crate::fuzz::sequence::CorpusEntry;
use crate::fuzz::stand_in::Question;

/// How many answers are tried for each question of a function.
const ANSWERS: usize = 32;
const MAX_QUESTIONS: usize = 64;

impl Search<'_> {
    /// A difference that shows only if a known contract answers as a stand-in might.
    pub(in crate::fuzz) fn replace_known_callees(&mut self) -> Result<Option<Box<Counterexample>>> {
        let (mut tried, mut feedback) = (HashSet::<_>::default(), Feedback::disabled());
        for entry in self.frontier.clone().iter().rev() {
            let CorpusEntry { state, step } = entry;
            let step = &Step { answers: Some(step.answers().into()), ..step.clone() };
            let (initial, mut worlds) = (state.sequence.initial, state.worlds.clone());
            let plain = self.executors[initial].compare(&mut worlds, step, &mut feedback)?;
            let contract = self.states.all[initial].contract;
            let is_replaceable = |it: &&Question| {
                let is_other =
                    it.to != contract && ACTORS.iter().all(|actor| actor.address != it.to);
                is_other && state.worlds.deployed().code_of(it.to).is_some()
            };
            let succeeds = plain.succeeds();
            for question in plain.noted.questions.iter().filter(is_replaceable) {
                if !succeeds
                    || tried.len() == MAX_QUESTIONS
                    || !tried.insert((plain.function, question.selector))
                {
                    continue;
                }
                for _ in 0..ANSWERS {
                    let (mut step, answer) =
                        (step.clone(), self.generator(state).answer(step, question));
                    step.answers.get_or_insert_default().insert(0, answer);
                    let executor = &mut self.executors[initial];
                    if let Some(Cause::Differs(_)) =
                        executor.compare(&mut worlds, &step, &mut feedback)?.failure
                    {
                        let steps = [&state.sequence.steps[..], &[step]].concat();
                        return executor.shrink(steps).map(Some);
                    }
                }
            }
        }
        Ok(None)
    }
}
