//! A sequence of calls, the state that it has reached, and its place in the corpus.

use std::rc::Rc;

use super::Step;
use super::executor::{ComparedCall, DifferentialExecutor};
use super::generate::Dictionary;
use crate::judge::Worlds;

/// Calls in one world, in order.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub(crate) struct CallSequence {
    /// The position of the world's group. `initial` is the position of the world in that group.
    pub(super) group: usize,
    pub(super) initial: usize,
    pub(super) steps: Vec<Step>,
}

/// A sequence under way. Its steps are only those that changed something.
#[derive(Clone)]
pub(super) struct SequenceState {
    pub(super) sequence: CallSequence,
    pub(super) worlds: Worlds<'static>,
    pub(super) dictionary: Dictionary,
    pub(super) time: u64,
}

/// A call that did something new, and the sequence state in which it did.
#[derive(Clone)]
pub(super) struct CorpusEntry {
    pub(super) state: Rc<SequenceState>,
    pub(super) step: Step,
}

impl CorpusEntry {
    /// The calls before it, and then its own.
    pub(super) fn sequence(&self) -> CallSequence {
        let mut sequence = self.state.sequence.clone();
        sequence.steps.push(self.step.clone());
        sequence
    }

    pub(super) fn new(state: &SequenceState, step: &Step, compared: &ComparedCall) -> Self {
        Self { state: Rc::new(state.clone()), step: step.without_unasked(&compared.noted) }
    }
}

impl CallSequence {
    pub(crate) fn len(&self) -> usize {
        self.steps.len()
    }
}

impl SequenceState {
    pub(super) fn new(group: usize, initial: usize, executor: &DifferentialExecutor<'_>) -> Self {
        Self {
            sequence: CallSequence { group, initial, steps: Vec::new() },
            worlds: executor.start(),
            dictionary: Dictionary::default(),
            time: 0,
        }
    }

    pub(super) fn advance(&mut self, step: Step, compared: &ComparedCall) {
        self.time = step.time;
        if compared.succeeds() {
            self.dictionary.learn(&step, compared);
        }
        if compared.moves(&self.worlds) {
            compared.apply_to(&mut self.worlds);
            self.sequence.steps.push(step);
        }
    }
}
