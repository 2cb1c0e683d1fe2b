//! Looking for a difference in a mutant of the port, from calls that the unchanged port passed.

use std::sync::OnceLock;

use shadowtest_evm::Result;

use super::executor::DifferentialExecutor;
use super::failure::Cause;
use super::feedback::Feedback;
use super::fuzzer::{Fuzzer, executors};
use super::initial_state::InitialStates;
use super::search::{CallSequence, CorpusEntry, Search, SequenceState, Stop};
use crate::coverage::Reach;
use crate::port::Port;

/// A sequence from a corpus. The state before its last call is worked out when it is first needed.
pub(crate) struct PreparedSequence {
    sequence: CallSequence,
    point: OnceLock<Result<SequenceState>>,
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
        Self { sequence, point: OnceLock::new() }
    }
}

impl Fuzzer {
    /// Runs the corpus sequences in `samples` on the mutant `changed`, and then searches with this
    /// many `calls`: around those sequences if `near`, or else anywhere.
    pub(crate) fn try_mutant(
        &self,
        changed: &Port,
        samples: &[&PreparedSequence],
        calls: u64,
        near: bool,
    ) -> Result<Option<Cause>> {
        let known = self.known();
        for states in &known.groups {
            let samples = samples.iter().filter(|sample| sample.sequence.group == states.group);
            // Spare worlds are not searched: there, even the unchanged port may fail other calls.
            let calls = if states.group == 0 { calls } else { 0 };
            if let Some(cause) =
                self.hunt_in(states, changed, samples.copied().collect(), calls, near)?
            {
                return Ok(Some(cause));
            }
        }
        Ok(None)
    }

    fn hunt_in(
        &self,
        states: &InitialStates,
        changed: &Port,
        samples: Vec<&PreparedSequence>,
        calls: u64,
        near: bool,
    ) -> Result<Option<Cause>> {
        if samples.is_empty() && states.group > 0 {
            return Ok(None);
        }
        let mut executors = executors(states, changed, &self.extension)?;
        let mut finds = Vec::new();
        for sample in samples {
            let (mut point, step) = self.point(states, sample)?;
            let compared = executors[point.sequence.initial].compare(
                &mut point.worlds,
                &step,
                &mut Feedback::deaf(),
            )?;
            if compared.failure.is_some() {
                return Ok(compared.failure);
            }
            finds.push(CorpusEntry { point: point.into(), step });
        }
        if calls == 0 || (finds.is_empty() && near) {
            return Ok(None);
        }

        let mut search = Search::new(states, executors, 0, self.spec.steps());
        let found = if near {
            search.spend(calls, |search| search.around(&finds))?
        } else {
            search.explore(calls)?
        };
        let Some(CallSequence { initial, mut steps, .. }) = found else { return Ok(None) };
        Ok(search.executors[initial].first_failure(&mut steps, &mut 0)?.map(|(.., cause)| cause))
    }

    fn point(
        &self,
        states: &InitialStates,
        sample: &PreparedSequence,
    ) -> Result<(SequenceState, super::Step)> {
        let CallSequence { group, initial, steps } = &sample.sequence;
        let (last, history) =
            steps.split_last().map(|(last, history)| (last.clone(), history)).unwrap_or_default();
        let point = sample.point.get_or_init(|| {
            let mut executor = DifferentialExecutor::new(
                &states.all[*initial],
                &states.targets,
                &self.port,
                &self.extension,
            )?;
            let mut point = SequenceState::new(*group, *initial, &executor);
            for step in history {
                let compared = executor.compare(&mut point.worlds, step, &mut Feedback::deaf())?;
                point.advance(step.clone(), &compared);
            }
            Ok(point)
        });
        Ok((point.clone()?, last))
    }
}

impl Search<'_> {
    /// Varies one of these corpus entries, in its own state or in the state a few calls later.
    fn around(&mut self, finds: &[CorpusEntry]) -> Result<(), Stop> {
        // The earlier of two draws favours the first entries, the likeliest to catch a mutant.
        let find = &finds[self.rng.below(finds.len()).min(self.rng.below(finds.len()))];
        if self.rng.one_in(16) {
            self.attempts.clear();
            return self.solve(find);
        }
        let mut point = SequenceState::clone(&find.point);
        for _ in 0..self.rng.below(6) {
            self.wander(&mut point)?;
        }
        for _ in 0..8 {
            let step = super::Step { time: find.step.time.max(point.time), ..find.step.clone() };
            let mut varied = self.vary(&point, step);
            if let Some(earlier) =
                self.rng.pick(&point.sequence.steps).filter(|_| self.rng.one_in(3))
            {
                self.generator(&point).follow(earlier, &mut varied);
            }
            self.take_step(&mut point, varied)?;
        }
        Ok(())
    }
}
