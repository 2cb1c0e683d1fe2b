//! Running a call within the budget, and what the search learns from it.

use shadowtest_evm::Result;

use super::{FEW_CHANGES, FunctionStats, SLOW_GAS, Search, Stop};
use crate::calldata::Form;
use crate::fuzz::executor::ComparedCall;
use crate::fuzz::sequence::{CorpusEntry, SequenceState};
use crate::fuzz::{Delivery, Step, sign};

/// Bounds memory on a contract with endless variety.
const MAX_CORPUS: usize = 20_000;

/// A call with more frames than this is a runaway recursion, and takes a thousand times as long as
/// most. It is compared, and then the search goes elsewhere.
const RUNAWAY_FRAMES: usize = 100;

/// A call counts against the budget once more for each time that it uses this much gas, and that
/// the codes make this many decisions. Gas alone would not do, since arithmetic takes little of it.
const GAS_PER_CALL: u64 = 150_000;
const DECISIONS_PER_CALL: u64 = 600;

/// How many calls of a function are kept because the two codes read different unknown state in
/// them. Failing and succeeding calls each have this limit.
const MAX_ONE_SIDED: usize = 16;

/// A call that reads more unknown state than this is walking through storage.
const MAX_READS_COUNTED: usize = 32;

impl Search<'_> {
    /// Runs `step` in a sequence state and learns from it, without advancing the sequence.
    pub(in crate::fuzz) fn try_step(
        &mut self,
        state: &mut SequenceState,
        step: &Step,
    ) -> Result<ComparedCall, Stop> {
        if self.calls >= self.budget {
            return Err(Stop::Spent);
        }
        let compared = self.executors[state.sequence.initial].compare(
            &mut state.worlds,
            step,
            &mut self.feedback,
        )?;
        let decisions = std::mem::take(&mut self.feedback.decisions);
        let cost = 1 + compared.gas_worked / GAS_PER_CALL + decisions / DECISIONS_PER_CALL;
        self.calls += cost;
        self.totals.add(&compared);
        if let Some(reads) = self.reads.as_mut().filter(|_| compared.reached) {
            // A failure ends the search, so its reads cannot add up and get extra weight instead.
            let weight = if compared.failure.is_some() { self.calls + self.steps } else { 1 };
            let unknown = compared.unknown().take(MAX_READS_COUNTED);
            unknown.for_each(|unknown| *reads.entry(unknown).or_default() += weight);
        }
        if compared.failure.is_some() {
            let mut sequence = state.sequence.clone();
            sequence.steps.push(step.clone());
            return Err(Stop::Failed(sequence));
        }

        let function = compared.function.unwrap_or(self.states.targets.functions.len());
        // Payments and forced ether are not calls of any function that is searched.
        let is_own =
            compared.reached || (compared.function.is_some() && step.delivery == Delivery::Call);
        if is_own {
            let FunctionStats { cost: spent, tally, .. } = &mut self.functions[function];
            let succeeds = compared.succeeds();
            *if succeeds { &mut tally.successes } else { &mut tally.reverts } += 1;
            *spent += cost;
        }
        if compared.frames > RUNAWAY_FRAMES || compared.gas_worked > SLOW_GAS {
            // It is kept if it has taken a new branch, since coverage is measured on the corpus.
            if std::mem::take(&mut self.feedback.found_branch) {
                self.corpus.push(CorpusEntry::new(state, step, &compared));
            }
            self.feedback.found_new = false;
            return Err(Stop::Runaway);
        }
        if is_own {
            self.learn(state, step, &compared, function);
        }
        Ok(compared)
    }

    fn learn(
        &mut self,
        state: &SequenceState,
        step: &Step,
        compared: &ComparedCall,
        function: usize,
    ) {
        let (outcome, stats) = (&compared.deployed.outcome, &mut self.functions[function]);
        let worked = if outcome.success == Some(true) { step.answers() } else { &[] };
        self.callees.learn(&mut self.rng, function, &compared.noted.questions, worked);
        let entry = || CorpusEntry::new(state, step, compared);
        if outcome.success == Some(true) {
            stats.takes_ether |= !step.value.is_zero();
            // A zero amount takes the same path as any other but shows far less, so a new number of
            // writes, or a first non-zero answer, also counts as new.
            let answers = compared.deployed.output.iter().any(|byte| *byte != 0);
            let shape = 1 << (2 * outcome.writes.len().min(31) + usize::from(answers));
            self.feedback.found_new |= stats.shapes & shape == 0;
            stats.shapes |= shape;
        } else if stats.tally.successes == 0 && compared.form == Form::WellFormed {
            // The mark sinks, so that one call that went a long way round does not keep out the rest.
            stats.furthest =
                compared.depth.max(stats.furthest.saturating_sub(self.rng.one_in(256).into()));
            let is_far = compared.depth + 1 + stats.furthest / 16 >= stats.furthest;
            if is_far
                && compared.function.is_some()
                && (self.feedback.found_new || self.rng.one_in(4))
            {
                self.rng.keep(&mut stats.places, 8, entry());
            }
        }
        let kept = &mut stats.one_sided[usize::from(outcome.success == Some(true))];
        if *kept < MAX_ONE_SIDED && !compared.one_sided().is_empty() {
            *kept += 1;
            self.one_sided.push(entry());
        }
        if !outcome.writes.is_empty() {
            stats.changes += 1;
            // A function that has only begun to work has as much left to show as a new branch.
            if stats.changes < FEW_CHANGES {
                self.last_branch = self.calls;
            }
            if self.rng.one_in(1 + stats.changes / 16) {
                self.rng.keep(&mut stats.places, 8, entry());
            }
            if stats.recent.is_none() && self.feedback.comparisons.is_none() {
                stats.recent = Some(entry());
            }
            self.rng.keep(&mut stats.models, 16, step.without_unasked(&compared.noted));
        }
        let is_branch = std::mem::take(&mut self.feedback.found_branch);
        let is_new = std::mem::take(&mut self.feedback.found_new) && self.corpus.len() < MAX_CORPUS;
        if is_branch {
            self.last_branch = self.calls;
            self.unsolved.push_front(self.frontier.push_mut(entry()).clone());
            self.corpus.extend(self.frontier.last().cloned());
        } else if is_new {
            self.unsolved.push_back(self.corpus.push_mut(entry()).clone());
        }
    }

    /// Runs `step`, mended if it lacks a known key or a signature, and moves `state` past it.
    pub(in crate::fuzz) fn take_step(
        &mut self,
        state: &mut SequenceState,
        mut step: Step,
    ) -> Result<ComparedCall, Stop> {
        let mut compared = self.try_step(state, &step)?;
        for _ in 0..self.rng.below(4) {
            if compared.deployed.outcome.success == Some(false)
                && let Some(changed) = self.generator(state).with_known_key(&step, &compared.hashed)
            {
                compared = self.try_step(state, &changed)?;
                step = changed;
            }
        }
        let failed = compared.deployed.outcome.success == Some(false);
        if let Some(signed) = compared
            .recovered
            .as_ref()
            .filter(|_| failed)
            .and_then(|asked| sign::sign(&step, asked))
        {
            compared = self.try_step(state, &signed)?;
            step = signed;
        }
        state.advance(step, &compared);
        Ok(compared)
    }

    /// The state that `steps` leave, from the start of the world `initial`.
    pub(in crate::fuzz) fn replay(
        &mut self,
        initial: usize,
        steps: impl IntoIterator<Item = Step>,
    ) -> Result<SequenceState, Stop> {
        let mut state = self.start(initial);
        for step in steps {
            self.take_step(&mut state, step)?;
        }
        Ok(state)
    }
}
