//! A port's totals in words: its summary and its gas.

use std::fmt::Write;

use alloy_primitives::Selector;
use itertools::Itertools;
use revm::bytecode::opcode::OpCode;
use shadowtest_evm::Sides;
use shadowtest_recording::report::count;

use crate::coverage::{Coverage, Covered};
use crate::entry_point::EntryPoint;
use crate::fuzz::Totals;
use crate::port::Port;
use crate::shadow::{GasProfile, OpcodeGas, Summary};

/// A few lines for the end of a run.
/// `fuzzed` and `untested` tell which other accepted differences were needed.
pub fn summary(
    summary: &Summary,
    fuzzed: &[Totals],
    untested: &[EntryPoint],
    port: &Port,
) -> String {
    let mut lines = vec![
        format!(
            "{} transactions load it, {} ran the port",
            count(summary.transactions),
            count(summary.ran)
        ),
        format!(
            "{} identical, {} settled, {} rescued, {} different, {} unchecked",
            count(summary.identical),
            count(summary.settled),
            count(summary.rescued),
            count(summary.different),
            count(summary.unchecked())
        ),
    ];
    lines.extend(
        summary
            .readers
            .iter()
            .map(|(reader, times)| format!("settled in {}: {reader}", count(times))),
    );
    for (position, accept) in port.accepts.iter().enumerate() {
        lines.push(match summary.accepted.get(&position) {
            Some(times) => format!("accepted in {}: {accept} ({})", count(times), accept.reason),
            None if fuzzed.iter().any(|totals| totals.accepted.contains_key(&position)) => {
                format!("accepted in fuzzing: {accept} ({})", accept.reason)
            }
            None if untested.iter().any(|entry| port.untested(*entry) == Some(position)) => {
                format!("accepted: {accept} ({})", accept.reason)
            }
            None if accept.unproved().is_some() => continue,
            None => format!("accepted but matches nothing: {accept}"),
        });
    }
    if let gas @ Sides { expected: 1.., .. } = summary.gas.total {
        lines.push(format!(
            "gas: {} deployed, {} with the port ({})",
            count(gas.expected),
            count(gas.actual),
            change(gas)
        ));
    }
    if summary.ran > 0 {
        lines.extend(coverage(&summary.coverage, port));
    }
    format!("port {} replaces {}\n  {}\n", port.name, port.target, lines.join("\n  "))
}

/// What ran of each code, and the names of the functions that never ran in one of them.
pub(crate) fn covered(coverage: &Sides<Coverage>, port: &Port) -> (Sides<Covered>, Vec<String>) {
    let deployed = coverage.expected.figures([]);
    let own = coverage.actual.figures(port.abi.functions().keys().copied());
    let never = deployed.never_ran.union(&own.never_ran);
    let names = never.map(|selector| port.abi.function_name(Some(*selector))).sorted().collect();
    (Sides::new(deployed, own), names)
}

pub(super) fn coverage(coverage: &Sides<Coverage>, port: &Port) -> Vec<String> {
    let (Sides { expected: deployed, actual: own }, never) = covered(coverage, port);
    let mut lines = vec![format!(
        "coverage: deployed {} of instructions and {} of branches, port {} and {}",
        deployed.instructions, deployed.branches, own.instructions, own.branches
    )];
    if !never.is_empty() {
        lines.push(format!("never ran: {}", never.join(", ")));
    }
    lines
}

/// Mean and worst gas by function, and the transactions with the least headroom.
pub fn gas(profile: &GasProfile, port: &Port) -> String {
    let functions = profile.functions.iter().sorted_by_key(|(_, gas)| std::cmp::Reverse(gas.calls));
    let functions = functions.map(|(selector, gas)| {
        let (name, mean, worst) = (port.abi.function_name(*selector), gas.mean(), gas.worst);
        let gas = [mean, worst].map(|gas| [count(gas.expected), count(gas.actual), change(gas)]);
        [[name, count(profile.functions[selector].calls)].as_slice(), gas.as_flattened()].concat()
    });
    let tightest = profile.tightest.iter().map(|tx| {
        vec![
            format!("{}::{}::{}", tx.block, tx.index, tx.hash),
            count(tx.gas.expected),
            count(tx.gas.actual),
        ]
    });
    format!(
        "{}\n{}",
        table(
            &[
                "function",
                "calls",
                "mean deployed",
                "port",
                "change",
                "worst deployed",
                "port",
                "change"
            ],
            functions
        ),
        table(&["least headroom", "deployed", "port"], tightest)
    )
}

/// The gas of one function by instruction, as a mean over its `calls`.
pub fn opcode_gas(
    gas: &Sides<OpcodeGas>,
    selector: Option<Selector>,
    calls: u64,
    port: &Port,
) -> String {
    let mean = |total: u64| format!("{:.1}", total as f64 / calls.max(1) as f64);
    let row = |name: String, sides: Sides<(u64, u64)>| {
        let Sides { expected, actual } = sides;
        let saved = (actual.1 as f64 - expected.1 as f64) / calls.max(1) as f64;
        vec![
            name,
            mean(expected.0),
            mean(actual.0),
            mean(expected.1),
            mean(actual.1),
            format!("{saved:+.1}"),
        ]
    };
    let opcodes = gas.expected.opcodes.keys().chain(gas.actual.opcodes.keys()).sorted().dedup();
    let opcodes = opcodes.map(|opcode| {
        (*opcode, gas.map(|side| side.opcodes.get(opcode).copied().unwrap_or_default()))
    });
    let opcodes =
        opcodes.sorted_by_key(|(_, sides)| std::cmp::Reverse(sides.expected.1.max(sides.actual.1)));
    let total = gas.map(|side| {
        side.opcodes.values().fold((0, 0), |sum, (times, gas)| (sum.0 + times, sum.1 + gas))
    });
    let rows = opcodes
        .map(|(opcode, sides)| row(OpCode::name_by_op(opcode).into(), sides))
        .chain([row("total".into(), total)]);
    format!(
        "{}, mean of {} calls\n{}",
        port.abi.function_name(selector),
        count(calls),
        table(&["opcode", "count deployed", "port", "gas deployed", "port", "change"], rows)
    )
}

fn change(gas: Sides<u64>) -> String {
    format!(
        "{:+.2}%",
        100.0 * (gas.actual as f64 - gas.expected as f64) / gas.expected.max(1) as f64
    )
}

/// Names on the left, and figures aligned on the right.
pub(super) fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows = std::iter::once(headings.iter().map(ToString::to_string).collect())
        .chain(rows)
        .collect_vec();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = (0..headings.len()).map(width).collect_vec();
    let mut text = String::new();
    for row in &rows {
        let figures =
            row.iter().zip(&widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}"));
        let _ = writeln!(text, "{:<width$}{}", row[0], figures.format(""), width = widths[0]);
    }
    text
}
