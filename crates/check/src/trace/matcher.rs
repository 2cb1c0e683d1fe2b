//! Matching each call of a run, as it starts, with the same call in the deployed code's run.
//! A port may add, drop or reorder calls, and move code into or out of a library.

use shadowtest_evm::exec::{Call, CallKind};

use super::Frame;

/// How many unmatched calls are searched, so that a run that has gone its own way stays linear.
const LOOKAHEAD: usize = 64;

pub(super) struct CallMatcher<'a> {
    frames: &'a [Frame],
    taken: Vec<bool>,
    /// For each frame, where the calls below it that may still be unmatched start.
    cursors: Vec<usize>,
}

impl<'a> CallMatcher<'a> {
    pub(super) fn new(frames: &'a [Frame]) -> Self {
        Self { frames, taken: vec![false; frames.len()], cursors: (1..=frames.len()).collect() }
    }

    /// Claims the call under the frame `scope` that is most like `call`.
    pub(super) fn claim(&mut self, scope: usize, call: &Call) -> Option<usize> {
        let end = self.frames[scope].after;
        let cursor = &mut self.cursors[scope];
        while *cursor < end && self.taken[*cursor] {
            *cursor = self.frames[*cursor].after;
        }
        let start = *cursor;
        let next = |&at: &usize| {
            let inlined = !self.taken[at] && self.frames[at].call.delegates();
            Some(if inlined { at + 1 } else { self.frames[at].after }).filter(|&next| next < end)
        };
        let open = std::iter::successors((start < end).then_some(start), next)
            .filter(|&at| !self.taken[at])
            .take(LOOKAHEAD);
        let alike = open.filter(|&at| {
            let other = &self.frames[at].call;
            (other.to, other.delegates()) == (call.to, call.delegates())
        });
        let find =
            |same: &dyn Fn(&Call) -> bool| alike.clone().find(|&at| same(&self.frames[at].call));
        let counterpart = find(&|other| other.input == call.input)
            .or_else(|| find(&|other| other.selector() == call.selector()))
            .or_else(|| find(&|other| [other.kind, call.kind] == [CallKind::Call; 2]))?;
        self.taken[counterpart] = true;
        Some(counterpart)
    }
}
