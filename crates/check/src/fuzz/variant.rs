//! Looking for a difference in a mutant of the port, from calls that the unchanged port passed.

use std::sync::OnceLock;

use shadowtest_evm::Result;

use super::executor::DifferentialExecutor;
use super::failure::Cause;
use super::feedback::Feedback;
use super::fuzzer::{Fuzzer, executors};
use super::initial_state::InitialStates;
use super::search::{Search, Stop};
use super::sequence::{CallSequence, CorpusEntry, SequenceState};
use crate::coverage::Reach;
use crate::port::Port;

/// A sequence from a corpus. The state before its last call is worked out when it is first needed.
pub(crate) struct PreparedSequence {
    sequence: CallSequence,
    state: OnceLock<Result<SequenceState>>,
}

/// A sequence from a corpus, with what its last call ran of the port.
#[derive(Debug)]
pub(crate) struct CorpusSequence {
    pub(crate) sequence: CallSequence,
    pub(crate) reach: Reach,
    /// 0 if the last call writes, 1 if it only succeeds, 2 if it fails. The lowest go first.
    pub(crate) rank: u8,
}

impl PreparedSequence {
    pub(crate) fn new(sequence: CallSequence) -> Self {
        Self { sequence, state: OnceLock::new() }
    }
}

impl Fuzzer {
    /// Runs the corpus sequences in `prepared` on the mutant `changed`, and then searches with this
    /// many `calls`: around those sequences if `near`, or else anywhere.
    pub(crate) fn try_mutant(
        &self,
        changed: &Port,
        prepared: &[&PreparedSequence],
        calls: u64,
        near: bool,
    ) -> Result<Option<Cause>> {
        let known = self.known();
        for states in &known.groups {
            let prepared =
                prepared.iter().filter(|prepared| prepared.sequence.group == states.group);
            // Spare worlds are not searched: there, even the unchanged port may fail other calls.
            let calls = if states.group == 0 { calls } else { 0 };
            if let Some(cause) =
                self.try_mutant_in(states, changed, prepared.copied().collect(), calls, near)?
            {
                return Ok(Some(cause));
            }
        }
        Ok(None)
    }

    fn try_mutant_in(
        &self,
        states: &InitialStates,
        changed: &Port,
        prepared: Vec<&PreparedSequence>,
        calls: u64,
        near: bool,
    ) -> Result<Option<Cause>> {
        if prepared.is_empty() && states.group > 0 {
            return Ok(None);
        }
        let mut executors = executors(states, changed, &self.extension)?;
        let mut entries = Vec::new();
        for prepared in prepared {
            let (mut state, step) = self.state(states, prepared)?;
            let compared = executors[state.sequence.initial].compare(
                &mut state.worlds,
                &step,
                &mut Feedback::disabled(),
            )?;
            if compared.failure.is_some() {
                return Ok(compared.failure);
            }
            entries.push(CorpusEntry { state: state.into(), step });
        }
        if calls == 0 || (entries.is_empty() && near) {
            return Ok(None);
        }

        let mut search = Search::new(states, executors, 0, self.spec.steps());
        let found = if near {
            search.spend(calls, |search| search.around(&entries))?
        } else {
            search.explore(calls)?
        };
        let Some(CallSequence { initial, mut steps, .. }) = found else { return Ok(None) };
        Ok(search.executors[initial].first_failure(&mut steps, &mut 0)?.map(|(.., cause)| cause))
    }

    fn state(
        &self,
        states: &InitialStates,
        prepared: &PreparedSequence,
    ) -> Result<(SequenceState, super::Step)> {
        let CallSequence { group, initial, steps } = &prepared.sequence;
        let (last, history) =
            steps.split_last().map(|(last, history)| (last.clone(), history)).unwrap_or_default();
        let state = prepared.state.get_or_init(|| {
            let mut executor = DifferentialExecutor::new(
                &states.all[*initial],
                &states.targets,
                &self.port,
                &self.extension,
            )?;
            let mut state = SequenceState::new(*group, *initial, &executor);
            for step in history {
                let compared =
                    executor.compare(&mut state.worlds, step, &mut Feedback::disabled())?;
                state.advance(step.clone(), &compared);
            }
            Ok(state)
        });
        Ok((state.clone()?, last))
    }
}

impl Search<'_> {
    /// Varies one of these corpus entries, in its own state or in the state a few calls later.
    fn around(&mut self, entries: &[CorpusEntry]) -> Result<(), Stop> {
        // The earlier of two draws favours the first entries, the likeliest to catch a mutant.
        let entry = &entries[self.rng.below(entries.len()).min(self.rng.below(entries.len()))];
        if self.rng.one_in(16) {
            self.attempts.clear();
            return self.solve(entry);
        }
        let mut state = SequenceState::clone(&entry.state);
        for _ in 0..self.rng.below(6) {
            self.extend_sequence(&mut state)?;
        }
        for _ in 0..8 {
            let step = super::Step { time: entry.step.time.max(state.time), ..entry.step.clone() };
            let mut varied = self.vary(&state, step);
            if let Some(earlier) =
                self.rng.pick(&state.sequence.steps).filter(|_| self.rng.one_in(3))
            {
                self.generator(&state).follow(earlier, &mut varied);
            }
            self.take_step(&mut state, varied)?;
        }
        Ok(())
    }
}
