//! Two call trees side by side, and the call at which they part.

use std::collections::BTreeMap;

use super::trace::{Frame, Trace};
use super::{Fault, Judged};
use crate::exec::CallKind;
use crate::outcome::{Difference, Sides};
use crate::world::Field;

/// The calls of two runs, with twins in one row.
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
    /// Aligns two runs, and marks the first call that is made or ends differently.
    pub fn new(runs: &'a Sides<Trace>) -> Self {
        let Sides { expected: deployed, actual: port } = runs;
        let mut alone = vec![true; deployed.frames.len()];
        port.frames.iter().filter_map(|frame| frame.twin).for_each(|twin| alone[twin] = false);
        let mut dropped = (0..alone.len()).filter(|&at| alone[at]).peekable();
        let only_deployed = |at: usize| Sides::new(Some(&deployed.frames[at]), None);
        let mut rows = Vec::new();
        for frame in &port.frames {
            while let Some(at) = dropped.next_if(|&at| Some(at) < frame.twin) {
                rows.push(only_deployed(at));
            }
            rows.push(Sides::new(frame.twin.map(|twin| &deployed.frames[twin]), Some(frame)));
        }
        rows.extend(dropped.map(only_deployed));
        let mut alignment = Self { rows, parting: None };
        alignment.parting =
            alignment.first(starts_differently, |row| both(row, |a, b| !a.ends_like(b)));
        alignment
    }

    /// Aligns the runs that a verdict rests on, and marks the call that is to blame for a fault.
    pub fn of(judged: &'a Judged) -> Self {
        let runs = judged.decisive();
        let mut alignment = Self::new(runs);
        let is_at = |row: &Row<'_>, position: usize| {
            row.actual.is_some_and(|frame| std::ptr::eq(frame, &runs.actual.frames[position]))
        };
        let blamed = match &judged.verdict {
            Err(Fault::OutOfGas(position) | Fault::Allowance(position, _)) => {
                alignment.rows.iter().position(|row| is_at(row, *position))
            }
            Err(Fault::Differs(findings) | Fault::DependsOnGas(findings)) => {
                // A view call more or less is rarely the cause.
                let writes = |row: &Row<'_>| row.frame().call.kind != CallKind::StaticCall;
                alignment.first(
                    |row| writes(row) && starts_differently(row),
                    |row| {
                        findings.calls.iter().any(|&position| is_at(row, position))
                            || findings
                                .differences
                                .iter()
                                .any(|difference| both(row, |a, b| causes(a, b, difference)))
                    },
                )
            }
            _ => None,
        };
        alignment.parting = blamed.or(alignment.parting);
        alignment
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
                open.pop_if(|at| self.rows[*at].frame().depth >= row.frame().depth)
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

impl<'a> Row<'a> {
    /// The port's frame, or else the deployed code's.
    pub fn frame(&self) -> &'a Frame {
        self.actual.or(self.expected).expect("a row has at least one side")
    }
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
