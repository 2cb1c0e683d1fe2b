//! Call trees in words and in JSON.

use std::fmt::{self, Write};

use itertools::Itertools;
use serde_json::{Value, json};
use shadowtest_evm::abi::Abi;
use shadowtest_evm::exec::Call;
use shadowtest_recording::Case;

use crate::judge::{Alignment, Fault, Judged, Pass, Row, frame_of};
use crate::trace::{End, Frame, Observable, Reader};

/// How much of a call's data fits on a line of a tree.
const LINE_DATA: usize = 140;

/// The path from the transaction to the call at which two runs part.
pub(super) fn parting(alignment: &Alignment<'_>, steered: bool, abi: &Abi) -> String {
    let Some(parting) = alignment.parting else { return String::new() };
    let mut depth = frame_of(&alignment.rows[parting]).depth;
    let mut path: Vec<_> = alignment.rows[..parting]
        .iter()
        .rev()
        .map(frame_of)
        .filter(|frame| {
            let above = frame.depth < depth;
            depth = depth.min(frame.depth);
            above
        })
        .collect();
    path.reverse();
    let mut text = format!(
        "\nThe runs part at this call{}:\n",
        if steered { " (with the gas of the experiment)" } else { "" }
    );
    for frame in path {
        let _ = writeln!(text, "    {}{}", indent(frame), heading(&frame.call, abi));
    }
    text + &row(&alignment.rows[parting], true, abi)
}

/// Both call trees, aligned, with `>` at the call at which they part.
pub fn trace_text(case: &Case, judged: &Judged, alignment: &Alignment<'_>, abi: &Abi) -> String {
    let (block, tx) = (case.block.header.number, &case.recorded);
    let rows = alignment.rows.iter().enumerate();
    let rows: String = rows
        .map(|(position, sides)| row(sides, alignment.parting == Some(position), abi))
        .collect();
    let parting = if alignment.parting.is_some() { "> where they part" } else { "no call differs" };
    format!(
        "{block}::{}::{}: {}\n(- deployed, + port, {parting})\n\n{rows}",
        tx.index,
        tx.hash,
        verdict(judged)
    )
}

/// Both call trees, aligned. A call that one run lacks is `null` on that side.
pub fn trace_json(case: &Case, judged: &Judged, alignment: &Alignment<'_>, abi: &Abi) -> Value {
    let frame = |frame: &Frame| {
        let call = &frame.call;
        json!({
            "depth": frame.depth,
            "kind": call.kind,
            "from": call.from,
            "runsAs": call.runs_as,
            "target": call.to,
            "replaced": frame.replaced,
            "value": call.value,
            "gasGiven": frame.gas_given,
            "gasUsed": frame.gas_used,
            "status": frame.end,
            "calldata": call.input,
            "output": frame.output,
            "call": short(abi.call(&call.input)),
            "result": short(ending(frame, abi)),
        })
    };
    let rows = alignment
        .rows
        .iter()
        .map(|row| json!({ "deployed": row.expected.map(frame), "port": row.actual.map(frame) }));
    json!({
        "block": case.block.header.number,
        "index": case.recorded.index,
        "hash": case.recorded.hash,
        "passed": judged.verdict.is_ok(),
        "verdict": verdict(judged),
        "parting": alignment.parting,
        "calls": rows.collect::<Vec<_>>(),
    })
}

pub(super) fn verdict(judged: &Judged) -> String {
    match &judged.verdict {
        Ok(Pass::Identical) if judged.accepted.is_empty() => "identical".into(),
        Ok(Pass::Identical) => "identical but for accepted differences".into(),
        Ok(Pass::Settled(readers)) => format!("settled, since {}", readers.iter().join(" and ")),
        Ok(Pass::Rescued) => "rescued: only the deployed code runs out of gas".into(),
        Err(Fault::Differs(_)) => "different".into(),
        Err(Fault::DependsOnGas(_)) => "different: the port depends on the gas that it gets".into(),
        Err(Fault::OutOfGas(_)) => "different: a call newly runs out of gas".into(),
        Err(Fault::CallGas(..)) => "different: a callee gets another gas allowance".into(),
        Err(Fault::RevertsOnCheck(readers)) => {
            format!("different: a call now fails, since {}", readers.iter().join(" and "))
        }
        Err(Fault::Unknown(_)) => "unchecked: the port reads state that the recording lacks".into(),
    }
}

fn row(row: &Row<'_>, marked: bool, abi: &Abi) -> String {
    let indent = indent(frame_of(row));
    let headings = row.map(|side| side.map(|frame| heading(&frame.call, abi)));
    let same = headings.expected == headings.actual;
    let mark = if marked { '>' } else { ' ' };
    let mut text = String::new();
    if let (Some(heading), true) = (&headings.expected, same) {
        let _ = writeln!(text, "  {mark} {indent}{heading}");
    }
    for (sign, side, heading) in
        [('-', row.expected, &headings.expected), ('+', row.actual, &headings.actual)]
    {
        let (Some(frame), Some(heading)) = (side, heading) else { continue };
        if !same {
            let _ = writeln!(text, "{sign} {mark} {indent}{heading}");
        }
        let (used, given, ending) = (frame.gas_used, frame.gas_given, short(ending(frame, abi)));
        let _ = writeln!(text, "{sign}   {indent}  uses {used} of {given} gas, {ending}");
    }
    text
}

fn indent(frame: &Frame) -> String {
    match frame.depth {
        depth @ ..20 => "  ".repeat(depth),
        depth => format!("{:<40}", format!("[depth {depth}]")),
    }
}

pub(super) fn heading(call: &Call, abi: &Abi) -> String {
    heading_with(call, short(abi.call(&call.input)))
}

pub(super) fn whole_heading(call: &Call, abi: &Abi) -> String {
    heading_with(call, abi.call(&call.input))
}

fn heading_with(call: &Call, input: String) -> String {
    let mut text = format!("{} {:#x}", format!("{:?}", call.kind).to_uppercase(), call.to);
    if call.runs_as != call.to {
        let _ = write!(text, " as {:#x}", call.runs_as);
    }
    if !call.input.is_empty() {
        let _ = write!(text, " {input}");
    }
    if !call.value.is_zero() {
        let _ = write!(text, " with {} wei", call.value);
    }
    text
}

pub(super) fn ending(frame: &Frame, abi: &Abi) -> String {
    match frame.end {
        End::Ok => format!("returns {}", abi.output(&frame.call.input, &frame.output)),
        End::Revert => format!("reverts with {}", abi.revert(&frame.output)),
        End::OutOfGas => "runs out of gas".into(),
        End::Halt if frame.too_new => {
            "halts on an instruction that this block's fork lacks; build for an older EVM version"
                .into()
        }
        End::Halt => "halts".into(),
    }
}

fn short(mut text: String) -> String {
    if text.len() > LINE_DATA {
        text.truncate(text.floor_char_boundary(LINE_DATA));
        text.push('…');
    }
    text
}

impl fmt::Display for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.reads {
            Observable::Gas => "the gas left",
            Observable::Code => "the port's code",
        };
        write!(f, "{:#x} reads {what}", self.address)
    }
}
