//! Verdicts in words: what differs, expected above actual, and what to do about it.

mod calls;
mod conclusion;
mod fuzz;
mod mutants;
mod proofs;
mod totals;

use std::fmt::Write;

use itertools::Itertools;
use shadowtest_evm::{Sides, Unknown, World};
use shadowtest_recording::Case;
pub use shadowtest_recording::report::count;
use shadowtest_recording::report::{Diff, FETCH, LONGEST_LIST, list, mismatch, pair};

pub use self::calls::{trace_json, trace_text};
pub use self::conclusion::NO_RECORDINGS;
pub(crate) use self::conclusion::conclusion;
#[cfg(feature = "certificate")]
pub(crate) use self::conclusion::finding;
pub(crate) use self::fuzz::counterexample;
pub use self::fuzz::fuzz_summary;
pub use self::mutants::mutant_summary;
pub(crate) use self::mutants::{stale_mark, survivor};
pub use self::proofs::proof_summary;
pub(crate) use self::proofs::{broken_assumption, needs_preimage, unreached};
#[cfg(feature = "certificate")]
pub(crate) use self::totals::covered;
pub use self::totals::{gas, opcode_gas, summary};
use crate::judge::{Alignment, Fault, Judged, RunDifferences};
use crate::port::Port;
use crate::shadow::Shadow;

/// Why a shadow failed, or `None` if it passed.
pub fn failure(case: &Case, shadow: &Shadow, port: &Port) -> Option<String> {
    match shadow {
        Shadow::Unreplayable(cause) => Some(format!(
            "the deployed code does not replay this transaction, so the port was not tried: {}",
            mismatch(case, cause, &port.abi)
        )),
        Shadow::PlacementLacksState(unknown) => Some(format!(
            "the port's constructor or migration reads state that the recording lacks:\n{}{FETCH}",
            list(unknown)
        )),
        Shadow::Judged(judged) => {
            Some(fault(&case.recorded.pre, judged, judged.verdict.as_ref().err()?, port))
        }
    }
}

fn fault(pre: &World, judged: &Judged, fault: &Fault, port: &Port) -> String {
    let runs = judged.decisive();
    let mut text = match fault {
        Fault::Differs(found) => format!(
            "the port differs from the deployed code (- deployed, + port):\n{}",
            findings(pre, judged, found, port)
        ),
        Fault::DependsOnGas(found) => format!(
            "the port's behaviour depends on the gas that it gets. No other contract explains this \
             difference (- deployed, + port):\n{}",
            findings(pre, judged, found, port)
        ),
        Fault::OutOfGas(position) => {
            let broken = runs.expected.run.outcome.success > runs.actual.run.outcome.success;
            format!(
                "a call to {:#x} newly runs out of gas because the port costs more; the transaction {}.\n",
                runs.actual.frames[*position].call.to,
                if broken { "now fails" } else { "keeps its status" }
            )
        }
        Fault::CallGas(position, sides) => format!(
            "the port hands {:#x} another gas allowance (- deployed, + port):\n{}",
            runs.actual.frames[*position].call.to,
            pair(
                "gas allowance, any stipend included",
                sides.map(|side| match side {
                    Some(gas) => format!("a fixed {gas} gas"),
                    None => "gas that grows with the transaction's".into(),
                })
            )
        ),
        Fault::Unknown(unknown) => {
            return format!(
                "the runs agree, but on a guess.{}",
                only_the_port_reads(unknown).trim_end()
            );
        }
        Fault::RevertsOnCheck(readers) => format!(
            "a call newly reverts on a check by another contract:\n{}If that is \
             acceptable, say so in the manifest:\n{}",
            list(readers),
            readers
                .iter()
                .map(|reader| reader.address)
                .dedup()
                .map(|address| {
                    format!(
                        "\n  [[port.{}.accept]]\n  reader = \"{address:#x}\"\n  reason = \"...\"\n",
                        port.name
                    )
                })
                .join("")
        ),
    };
    let _ = write!(
        text,
        "{}",
        calls::parting(&Alignment::new(runs, judged), judged.experiment.is_some(), &port.abi)
    );
    text.trim_end().into()
}

fn findings(pre: &World, judged: &Judged, found: &RunDifferences, port: &Port) -> String {
    let runs = judged.decisive();
    let preimages = Sides::new(&runs.expected.preimages, &runs.actual.preimages);
    let diff = Diff { abi: &port.abi, pre, preimages };
    let mut text = diff.of(&found.differences);
    let calls =
        runs.actual.pairs(&runs.expected).filter(|(position, ..)| found.calls.contains(position));
    for (_, frame, counterpart) in calls.take(LONGEST_LIST) {
        let title = format!("result of {}", calls::heading(&frame.call, &port.abi));
        text += &pair(
            &title,
            Sides::new(counterpart, frame).map(|frame| calls::ending(frame, &port.abi)),
        );
    }
    if let Some(at) = found.outgoing {
        let made = Sides::new((at.expected, &runs.expected), (at.actual, &runs.actual));
        text += &pair(
            "outgoing call",
            made.map(|(at, run)| {
                at.map_or("none".into(), |at| calls::whole_heading(&run.frames[at].call, &port.abi))
            }),
        );
    }
    if !found.unknown.is_empty() {
        text += &only_the_port_reads(&found.unknown);
    }
    text
}

fn only_the_port_reads(unknown: &[Unknown]) -> String {
    format!(
        "\nOnly the port touches this state, which the recording lacks, so it was read as empty:\n{}{FETCH}\n",
        list(unknown)
    )
}
