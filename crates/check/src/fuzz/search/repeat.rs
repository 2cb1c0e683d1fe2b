//! Making one call again and again, to bring a counter to its limit.

use alloy_primitives::map::HashMap;
use shadowtest_evm::Field;

use super::{Search, Stop};
use crate::fuzz::sequence::SequenceState;

/// How many calls of a function are tried for repeating, and how many of them may be repeated.
const TRIES: u8 = 24;
const REPEATED: u8 = 2;

/// Enough for a counter to pass the end of a byte, where no comparison shows a limit.
const WRAPPING: usize = 260;
const MAX_REPEATS: usize = 1100;

impl Search<'_> {
    /// Repeats the last call of `state`, if that counts up or brings a comparison closer to its
    /// edge. Other calls then get to see what it has left.
    pub(super) fn try_repeating(
        &mut self,
        state: &SequenceState,
        function: usize,
    ) -> Result<(), Stop> {
        let is_due = self.functions[function].repeated < TRIES;
        let Some(step) = state.sequence.steps.last().filter(|_| is_due) else { return Ok(()) };
        self.functions[function].repeated += 1;
        let (mut state, mut gaps) = (state.clone(), HashMap::<_, _>::default());
        let (mut counts, mut needed) = (false, usize::MAX);
        for _ in 0..2 {
            let (compared, made) = self.try_watched(&mut state, step)?;
            counts = compared.deployed.outcome.writes.iter().any(|&(key, new)| {
                let gain = new.wrapping_sub(state.worlds.deployed().word(key).unwrap_or_default());
                matches!(key.1, Field::Slot(_))
                    && gain.is_power_of_two()
                    && gain.trailing_zeros() % 8 == 0
            });
            for it in made {
                let gap = it.words[0].abs_diff(it.words[1]);
                let first = *gaps.entry((it.site, it.by_port)).or_insert(gap);
                if gap < first && !gap.is_zero() && self.feedback.is_open(&it) {
                    needed = needed.min((gap / (first - gap)).saturating_to());
                }
            }
            state.advance(step.clone(), &compared);
        }
        let needed = if (4..MAX_REPEATS).contains(&needed) { needed + 2 } else { 0 };
        let times = needed.max(if counts { WRAPPING } else { 0 });
        if times == 0 {
            return Ok(());
        }
        self.functions[function].repeated += TRIES / REPEATED;
        for _ in 0..times {
            if self.take_step(&mut state, step.clone())?.deployed.outcome.writes.is_empty() {
                break;
            }
        }
        (0..self.steps).try_for_each(|_| self.extend_sequence(&mut state))
    }
}
