//! The verdict on a port's run. A difference is never excused by a label: it is settled by running
//! again so that all other code sees what it saw on the chain.

mod alignment;
mod compare;
#[cfg(test)]
mod tests;
mod worlds;

use std::collections::BTreeSet;

use alloy_primitives::U256;
use itertools::Itertools;
use shadowtest_evm::exec::CallGas;
use shadowtest_evm::{Key, Result, Sides, Unknown};

pub(crate) use self::alignment::frame_of;
pub use self::alignment::{Alignment, Row};
pub use self::compare::RunDifferences;
pub(crate) use self::compare::effects_agree;
use self::compare::guessed;
pub(crate) use self::worlds::{OpenTransaction, Worlds};
use crate::entry_point::EntryPoint;
use crate::port::Accept;
use crate::trace::{
    AMPLE_GAS, End, Frame, GasMode, Observable, Placement, Reader, RunSetup, Steps, Trace,
};

/// Two runs of a transaction, and the verdict on them.
#[derive(Debug)]
pub struct Judged {
    /// The verdict.
    pub verdict: Result<Pass, Fault>,
    /// The runs as they would happen on the chain.
    pub runs: Sides<Trace>,
    /// The runs of the experiment that showed the fault, if one did.
    pub experiment: Option<Sides<Trace>>,
    /// The positions, among the port's accepted differences, of those that were needed.
    pub accepted: BTreeSet<usize>,
    /// What the port's runs took for empty without knowing.
    pub guessed: BTreeSet<Unknown>,
    /// The port's entry points that its migration called.
    pub(crate) migrations: Vec<EntryPoint>,
    /// What its migration wrote.
    pub(crate) migrated: Vec<(Key, U256)>,
}

/// The ways to pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pass {
    /// All is the same but the gas.
    Identical,
    /// It differs only because these contracts read the gas left or the port's code.
    Settled(Vec<Reader>),
    /// The deployed code ran out of gas and the port did not. With ample gas they agree.
    Rescued,
}

/// The ways to fail. A position is one in the frames of the decisive run of the port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The port behaves differently.
    Differs(RunDifferences),
    /// The port behaves differently, but only with the gas that it really gets.
    DependsOnGas(RunDifferences),
    /// The call at this position runs out of gas, and did not with the deployed code.
    OutOfGas(usize),
    /// The port gives the call at this position another gas limit. `None` grows with the gas left.
    CallGas(usize, Sides<Option<u64>>),
    /// A call that used to succeed now fails, because of what these contracts read.
    RevertsOnCheck(Vec<Reader>),
    /// The runs agree, but only the port read this state, which nobody knows.
    Unknown(Vec<Unknown>),
}

/// Judges a port on one transaction.
pub(crate) struct Judge<'a> {
    /// How the deployed code runs.
    pub(crate) setup: RunSetup<'a>,
    /// The state of each side. The deployed code's world is also that of `setup`.
    pub(crate) worlds: &'a Worlds<'a>,
    pub(crate) placement: &'a Placement,
    pub(crate) accepts: &'a [Accept],
}

const PINNED: GasMode<'_> = GasMode::Pinned { extra: 0, reads: &[] };

impl Judge<'_> {
    pub(crate) fn judge(
        &self,
        deployed: Trace,
        steps: Option<&mut (dyn Steps + '_)>,
    ) -> Result<Judged> {
        let port = self.with_port(&deployed, self.setup.gas).run_with(steps)?;
        let (findings, accepted) = self.findings(&deployed, &port);
        let starved = newly_starved(&deployed, &port);
        let guessed = guessed(self.placement, &deployed, &port);
        let runs = Sides::new(deployed, port);
        let (verdict, migrations) = (Ok(Pass::Identical), self.placement.migrations.clone());
        let migrated = self.placement.writes.clone();
        let mut judged =
            Judged { verdict, runs, experiment: None, accepted, guessed, migrations, migrated };
        if findings.is_empty() && starved.is_none() {
            let fault = self.changed_call_gas(&judged.runs.expected, &judged.runs.actual)?;
            judged.verdict = fault.map_or(Ok(Pass::Identical), Err);
        } else {
            self.settle(&mut judged, findings, starved)?;
        }
        Ok(judged)
    }

    fn settle(
        &self,
        judged: &mut Judged,
        seen: RunDifferences,
        starved: Option<usize>,
    ) -> Result<()> {
        let Sides { expected: deployed, actual: port } = &judged.runs;
        let pinned = self.with_port(deployed, PINNED).run()?;
        judged.guessed.extend(guessed(self.placement, deployed, &pinned));
        let dearer =
            pinned.pairs(deployed).any(|(_, frame, counterpart)| costs_more(frame, counterpart));
        let call_gas = self.changed_call_gas(deployed, &pinned)?;
        if let (None, Some(position), true) = (&call_gas, starved, dearer) {
            judged.verdict = Err(Fault::OutOfGas(position));
            return Ok(());
        }

        if call_gas.is_none() && !self.is_ample() && rescues(deployed, port) {
            let ample = Judge { setup: RunSetup { gas: GasMode::Ample, ..self.setup }, ..*self };
            let rerun = ample.judge(ample.setup.run()?, None)?;
            judged.verdict = rerun.verdict.map(|_| Pass::Rescued);
            judged.experiment =
                judged.verdict.is_err().then(|| rerun.experiment.unwrap_or(rerun.runs));
            judged.accepted = rerun.accepted;
            return self.confirm(judged);
        }

        let (staying, accepted) = self.findings(deployed, &pinned);
        judged.accepted = accepted;
        if let Some(fault) =
            call_gas.or((!staying.is_empty()).then(|| staying.into_fault(Fault::Differs)))
        {
            judged.verdict = Err(fault);
            judged.experiment = Some(Sides::new(deployed.clone(), pinned));
            return Ok(());
        }

        let readers = self.readers(deployed, port)?;
        let reverts = port.newly_failing(deployed).next().is_some();
        let mut checks = readers.clone();
        checks.retain(|reader| {
            // A generated call's gas is arbitrary, so a contract's check of the gas left counts
            // only against a port that costs more.
            let counts = !self.setup.generated || dearer || reader.reads == Observable::Code;
            let breaks = reverts && counts;
            let accept =
                self.accepts.iter().position(|accept| breaks && accept.covers_reader(reader));
            judged.accepted.extend(accept);
            breaks && accept.is_none()
        });
        judged.verdict = match (readers.is_empty(), starved) {
            (true, Some(position)) => Err(Fault::OutOfGas(position)),
            (true, None) => Err(seen.into_fault(Fault::DependsOnGas)),
            _ if checks.is_empty() => Ok(Pass::Settled(readers)),
            _ => Err(Fault::RevertsOnCheck(checks)),
        };
        self.confirm(judged)
    }

    /// The experiments so far vouch for the port with other gas than it really gets. A pass also
    /// needs the deployed code, put in the circumstances of the port's real run, to do the same.
    fn confirm(&self, judged: &mut Judged) -> Result<()> {
        if judged.verdict.is_err() {
            return Ok(());
        }
        let real = &judged.runs.actual;
        let setup = RunSetup {
            port: Some(self.placement),
            deployed: Some(real),
            gas: GasMode::Converse,
            ..self.setup
        };
        let deployed = setup.run()?;
        let mut port = real.clone();
        port.frames.iter_mut().for_each(|frame| frame.counterpart = None);
        for (at, frame) in deployed.frames.iter().enumerate() {
            frame
                .counterpart
                .into_iter()
                .for_each(|counterpart| port.frames[counterpart].counterpart = Some(at));
        }
        // Any unknown state that a reader went on to read was taken for empty in both runs.
        let findings = RunDifferences { unknown: Vec::new(), ..self.findings(&deployed, &port).0 };
        if !findings.is_empty() {
            (judged.verdict, judged.experiment) =
                (Err(Fault::DependsOnGas(findings)), Some(Sides::new(deployed, port)));
        }
        Ok(())
    }

    /// The contracts that bring a difference back when they alone see what the port changes. If
    /// none does alone, all of them may together.
    fn readers(&self, deployed: &Trace, port: &Trace) -> Result<Vec<Reader>> {
        let differs = |reads: &[(Reader, u64)]| -> Result<bool> {
            let run = self.with_port(deployed, GasMode::Pinned { extra: 0, reads }).run()?;
            Ok(!self.findings(deployed, &run).0.is_empty()
                || newly_starved(deployed, &run).is_some())
        };
        let candidates = port.reads.iter().copied().into_group_map_by(|(reader, _)| *reader);
        let mut readers = Vec::new();
        for (reader, reads) in &candidates {
            if differs(reads)? {
                readers.push(*reader);
            }
        }
        if readers.is_empty() && candidates.len() > 1 && differs(&port.reads)? {
            readers.extend(candidates.keys());
        }
        readers.sort();
        Ok(readers)
    }

    /// The first call to which the port gives another fixed gas limit than the deployed code does.
    fn changed_call_gas(&self, deployed: &Trace, port: &Trace) -> Result<Option<Fault>> {
        let mut suspects = port
            .pairs(deployed)
            .filter(|(_, frame, counterpart)| {
                frame.outgoing
                    && frame.call.code.is_some()
                    && frame.call.call_gas != counterpart.call.call_gas
            })
            .peekable();
        if suspects.peek().is_none() {
            return Ok(None);
        }
        // A call's gas limit is fixed if it is the same in two runs with different extra gas.
        let with_more = |setup: RunSetup<'_>| -> Result<[Trace; 2]> {
            let run =
                |extra| RunSetup { gas: GasMode::Pinned { extra, reads: &[] }, ..setup }.run();
            Ok([run(AMPLE_GAS)?, run(2 * AMPLE_GAS)?])
        };
        let richer = Sides::new(
            with_more(RunSetup { deployed: Some(deployed), ..self.setup })?,
            with_more(self.with_port(deployed, PINNED))?,
        );
        Ok(suspects.find_map(|(position, frame, counterpart)| {
            let fixed = |runs: &[Trace; 2], original: &Frame| {
                let [more, most] = runs.each_ref().map(|run| {
                    let again =
                        run.frames.iter().find(|again| again.counterpart == frame.counterpart);
                    again.unwrap_or(original).call.call_gas
                });
                if let (CallGas::Amount(gas), true) = (more, more == most) {
                    Some(gas)
                } else {
                    None
                }
            };
            let sides =
                Sides::new(fixed(&richer.expected, counterpart), fixed(&richer.actual, frame));
            (sides.expected != sides.actual).then_some(Fault::CallGas(position, sides))
        }))
    }

    fn with_port<'a>(&'a self, deployed: &'a Trace, gas: GasMode<'a>) -> RunSetup<'a> {
        let world = self.worlds.port();
        RunSetup { world, port: Some(self.placement), deployed: Some(deployed), gas, ..self.setup }
    }

    fn findings(&self, deployed: &Trace, port: &Trace) -> (RunDifferences, BTreeSet<usize>) {
        RunDifferences::new(&self.setup, self.placement, self.accepts, deployed, port)
    }

    fn is_ample(&self) -> bool {
        matches!(self.setup.gas, GasMode::Ample)
    }
}

impl Judged {
    /// The runs that the verdict rests on.
    pub(crate) fn decisive(&self) -> &Sides<Trace> {
        self.experiment.as_ref().unwrap_or(&self.runs)
    }
}

impl RunDifferences {
    /// `fault`, unless unknown state is all that was found.
    fn into_fault(self, fault: fn(Self) -> Fault) -> Fault {
        if self.shows_difference() { fault(self) } else { Fault::Unknown(self.unknown) }
    }
}

/// With equal gas on entry: whether the port used more, or had less to give to a callee.
fn costs_more(frame: &Frame, counterpart: &Frame) -> bool {
    let falls_short = frame.end == End::OutOfGas && !counterpart.end.is_exceptional();
    (frame.replaced && (frame.gas_used > counterpart.gas_used || falls_short))
        || (frame.outgoing && frame.call.gas < counterpart.call.gas)
}

/// Whether a call that ran out of gas with the deployed code does not with the port.
fn rescues(deployed: &Trace, port: &Trace) -> bool {
    port.pairs(deployed).any(|(_, frame, counterpart)| {
        counterpart.end == End::OutOfGas && frame.end != End::OutOfGas
    })
}

/// The innermost of the first calls that run out of gas only with the port. Calls that the
/// deployed code's run never got to for lack of gas do not count.
fn newly_starved(deployed: &Trace, port: &Trace) -> Option<usize> {
    let cut_short = |position: usize| {
        let mut around = port.frames[..position]
            .iter()
            .filter(|outer| outer.after > position)
            .filter_map(|outer| outer.counterpart);
        around
            .next_back()
            .is_some_and(|counterpart| deployed.frames[counterpart].end == End::OutOfGas)
            || rescues(deployed, port)
    };
    let new = port.frames.iter().enumerate().filter(|(position, frame)| {
        frame.end == End::OutOfGas
            && frame
                .counterpart
                .map_or_else(|| !cut_short(*position), |counterpart| !deployed.starved(counterpart))
    });
    new.min_by_key(|(_, frame)| (frame.after, std::cmp::Reverse(frame.depth)))
        .map(|(position, _)| position)
}
