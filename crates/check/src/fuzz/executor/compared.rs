//! What came of one call on both codes.

use std::collections::BTreeSet;

use alloy_primitives::Bytes;
use alloy_primitives::map::HashSet;
use shadowtest_evm::exec::Run;
use shadowtest_evm::{Outcome, Sides, Unknown};
use smallvec::SmallVec;

use crate::calldata::Form;
use crate::entry_point::EntryPoint;
use crate::fuzz::failure::Cause;
use crate::fuzz::feedback::Hashed;
use crate::fuzz::stand_in::Noted;
use crate::judge::{OpenTransaction, Pass, Worlds};
use crate::trace::End;

/// A call that has been run by both codes.
pub(in crate::fuzz) struct ComparedCall {
    pub(in crate::fuzz) deployed: Run,
    /// The port's own outcome, if the judge had to look at the call and found it identical.
    pub(super) port: Option<Outcome>,
    pub(in crate::fuzz) failure: Option<Cause>,
    pub(in crate::fuzz) pass: Pass,
    pub(in crate::fuzz) accepted: BTreeSet<usize>,
    /// Whether the codes differ on this call, and the manifest accepts that for all such calls.
    pub(in crate::fuzz) excused: bool,
    /// How many call frames the deployed code's run had, the outermost included.
    pub(in crate::fuzz) frames: usize,
    pub(in crate::fuzz) form: Form,
    /// The position of the called function in [`crate::fuzz::targets::FuzzTargets::functions`].
    pub(in crate::fuzz) function: Option<usize>,
    pub(in crate::fuzz) reached: bool,
    /// Whether the port ran.
    pub(in crate::fuzz) ran: bool,
    /// The entry points of each code that this call has exercised.
    pub(in crate::fuzz) succeeded: Sides<SmallVec<[EntryPoint; 2]>>,
    /// What the port's run took for empty without knowing.
    pub(super) port_unknown: Vec<Unknown>,
    pub(in crate::fuzz) recovered: Option<Bytes>,
    pub(in crate::fuzz) hashed: Hashed,
    /// As [`crate::fuzz::feedback::Seen::depth`], of the deployed code.
    pub(in crate::fuzz) depth: u64,
    /// What either code asked of the step's surroundings.
    pub(in crate::fuzz) noted: Noted,
    /// The gas that the deployed code's run spent on work, which leaves out what halts burnt.
    pub(in crate::fuzz) gas_worked: u64,
    pub(super) open: Option<OpenTransaction>,
}

impl ComparedCall {
    /// Whether the deployed code's run succeeded.
    pub(in crate::fuzz) fn succeeds(&self) -> bool {
        self.deployed.outcome.success == Some(true)
    }

    /// Whether applying this call would change anything in `worlds`.
    pub(in crate::fuzz) fn moves(&self, worlds: &Worlds<'_>) -> bool {
        let mut outcomes = self.port.iter().chain([&self.deployed.outcome]);
        outcomes.any(|outcome| !outcome.writes.is_empty()) || worlds.open != self.open
    }

    pub(in crate::fuzz) fn apply_to(&self, worlds: &mut Worlds<'_>) {
        let deployed = &self.deployed.outcome;
        worlds
            .apply(Sides::new(deployed, self.port.as_ref().unwrap_or(deployed)), self.open.clone());
    }

    /// What either code took for empty without knowing.
    pub(in crate::fuzz) fn unknown(&self) -> impl Iterator<Item = Unknown> + Clone {
        let deployed = &self.deployed.unknown;
        let port = if *deployed == self.port_unknown { &[][..] } else { &self.port_unknown };
        let seen: HashSet<_> = deployed.iter().filter(|_| !port.is_empty()).collect();
        deployed.iter().chain(port.iter().filter(move |it| !seen.contains(it))).copied()
    }

    /// The unknown state that only one of the codes read.
    pub(in crate::fuzz) fn one_sided(&self) -> Vec<Unknown> {
        let (deployed, port) = (&self.deployed.unknown, &self.port_unknown);
        if !self.ran || self.excused || deployed == port {
            return Vec::new();
        }
        let [deployed, port] = [deployed, port].map(BTreeSet::from_iter);
        deployed.symmetric_difference(&port).map(|unknown| **unknown).collect()
    }

    /// A rough measure, in gas, of the time that the call took. Gas burnt by a halt takes no time.
    pub(in crate::fuzz) fn work(&self) -> u64 {
        let Some(Cause::Differs(judged)) = &self.failure else {
            return (20_000 * self.frames as u64).max(self.gas_worked / 4);
        };
        let frames = judged.runs.actual.frames.iter();
        frames
            .map(|frame| if frame.end == End::OutOfGas { 8 * frame.gas_used } else { 200_000 })
            .sum()
    }
}
