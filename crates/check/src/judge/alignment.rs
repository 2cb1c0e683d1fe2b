//! Two call trees side by side, and the call at which they part.

use std::collections::BTreeMap;

use shadowtest_evm::exec::CallKind;
use shadowtest_evm::{Difference, Field, Sides};

use super::{Fault, Judged};
use crate::trace::{Frame, Trace};

/// The calls of two runs, with counterparts in one row.
#[derive(Clone, Debug)]
pub struct Alignment<'a> {
    /// In the order in which the calls started.
    pub rows: Vec<Row<'a>>,
    /// The position of the row at which the runs part, if they do.
    pub parting: Option<usize>,
}

/// A call of either run, or of both.
pub type Row<'a> = Sides<Option<&'a Frame>>;

impl<'a> Alignment<'a> {
    /// Aligns `runs`, which are the real ones of `judged` or its experiment's.
    pub fn new(runs: &'a Sides<Trace>, judged: &Judged) -> Self {
        let Sides { expected: deployed, actual: port } = runs;
        let mut alone = vec![true; deployed.frames.len()];
        port.frames
            .iter()
            .filter_map(|frame| frame.counterpart)
            .for_each(|counterpart| alone[counterpart] = false);
        let mut dropped = (0..alone.len()).filter(|&at| alone[at]).peekable();
        let only_deployed = |at: usize| Sides::new(Some(&deployed.frames[at]), None);
        let mut rows = Vec::new();
        for frame in &port.frames {
            while let Some(at) = dropped.next_if(|&at| Some(at) < frame.counterpart) {
                rows.push(only_deployed(at));
            }
            rows.push(Sides::new(
                frame.counterpart.map(|counterpart| &deployed.frames[counterpart]),
                Some(frame),
            ));
        }
        rows.extend(dropped.map(only_deployed));
        let mut alignment = Self { rows, parting: None };
        alignment.parting = alignment.blamed(runs, judged).or_else(|| {
            alignment.first(starts_differently, |row| both(row, |a, b| !a.ends_like(b)))
        });
        alignment
    }

    /// Drops all but this many rows, the parting among them.
    #[cfg(feature = "certificate")]
    pub(crate) fn keep_around_parting(&mut self, rows: usize) {
        let start = self
            .parting
            .unwrap_or(0)
            .saturating_sub(rows / 2)
            .min(self.rows.len().saturating_sub(rows));
        self.rows = self.rows.drain(start..).take(rows).collect();
        self.parting = self.parting.map(|parting| parting - start);
    }

    /// The call that a fault is about, or else the first that leads to a difference.
    fn blamed(&self, runs: &Sides<Trace>, judged: &Judged) -> Option<usize> {
        let is_at = |row: &Row<'_>, position: usize| {
            let faulty = &judged.decisive().actual.frames[position];
            row.actual.is_some_and(|frame| {
                std::ptr::eq(frame, faulty)
                    || (frame.counterpart.is_some() && frame.counterpart == faulty.counterpart)
            })
        };
        let (calls, differences) = match &judged.verdict {
            Err(Fault::OutOfGas(position) | Fault::CallGas(position, _)) => {
                return self.rows.iter().position(|row| is_at(row, *position));
            }
            Err(Fault::RevertsOnCheck(_)) => {
                let failing = runs.actual.newly_failing(&runs.expected).last()?;
                return self.rows.iter().position(|row| is_at(row, failing));
            }
            Err(Fault::Differs(found) | Fault::DependsOnGas(found)) => {
                (&found.calls[..], found.differences.clone())
            }
            _ => (&[][..], runs.expected.run.outcome.differences(&runs.actual.run.outcome)),
        };
        // A view call more or less is rarely the cause.
        let writes = |row: &Row<'_>| frame_of(row).call.kind != CallKind::StaticCall;
        self.first(
            |row| writes(row) && starts_differently(row),
            |row| {
                calls.iter().any(|&position| is_at(row, position))
                    || differences
                        .iter()
                        .any(|difference| both(row, |a, b| causes(a, b, difference)))
            },
        )
    }

    /// The row that is first in time to differ as it starts or as it ends.
    fn first(
        &self,
        starts: impl Fn(&Row<'_>) -> bool,
        ends: impl Fn(&Row<'_>) -> bool,
    ) -> Option<usize> {
        let mut open: Vec<usize> = Vec::new();
        for (position, row) in self.rows.iter().enumerate() {
            while let Some(ended) =
                open.pop_if(|at| frame_of(&self.rows[*at]).depth >= frame_of(row).depth)
            {
                if ends(&self.rows[ended]) {
                    return Some(ended);
                }
            }
            if starts(row) {
                return Some(position);
            }
            open.push(position);
        }
        open.into_iter().rfind(|&at| ends(&self.rows[at]))
    }
}

/// The port's frame, or else the deployed code's.
pub(crate) fn frame_of<'a>(row: &Row<'a>) -> &'a Frame {
    row.actual.or(row.expected).expect("a row has at least one side")
}

fn both(row: &Row<'_>, differ: impl Fn(&Frame, &Frame) -> bool) -> bool {
    row.expected.zip(row.actual).is_some_and(|(deployed, port)| differ(deployed, port))
}

fn starts_differently(row: &Row<'_>) -> bool {
    let sides = row.map(|side| side.map(|frame| (frame.call.value, &frame.call.input)));
    sides.expected != sides.actual
}

/// Whether two frames themselves wrote or logged what a difference is about differently.
fn causes(deployed: &Frame, port: &Frame, difference: &Difference) -> bool {
    match difference {
        Difference::Status(_) => !deployed.ends_like(port),
        Difference::Logs(_) => deployed.logs != port.logs,
        Difference::State((address, Field::Slot(slot)), _) => {
            let last = |frame: &Frame| {
                frame.stores.iter().copied().collect::<BTreeMap<_, _>>().remove(slot)
            };
            port.call.runs_as == *address && last(deployed) != last(port)
        }
        _ => false,
    }
}
