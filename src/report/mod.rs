//! Verdicts in words: what differs, expected above actual, and what to do about it.

mod calls;
mod conclusion;
mod diff;
#[cfg(feature = "mirage-node")]
mod fork;
mod fuzz;
mod mutants;
mod totals;

use std::fmt::Write;

use alloy_primitives::map::HashMap;
use itertools::Itertools;

pub use self::calls::{trace_json, trace_text};
pub use self::conclusion::NO_RECORDINGS;
pub(crate) use self::conclusion::conclusion;
#[cfg(feature = "certificate")]
pub(crate) use self::conclusion::finding;
use self::diff::{Diff, pair};
#[cfg(feature = "mirage-node")]
pub use self::fork::fork_status;
pub(crate) use self::fuzz::counterexample;
pub use self::fuzz::fuzz_summary;
pub use self::mutants::mutant_summary;
pub(crate) use self::mutants::{stale_mark, survivor};
#[cfg(feature = "certificate")]
pub(crate) use self::totals::covered;
pub use self::totals::{gas, opcode_gas, summary};
use crate::abi::Abi;
use crate::chain::ChainFault;
use crate::outcome::{Difference, Sides};
use crate::port::Port;
use crate::recording::Case;
use crate::replay::Mismatch;
use crate::shadow::{Alignment, Fault, Findings, Judged, Shadow};
use crate::world::{Unknown, World};

/// A longer list ends with a count.
const LONGEST_LIST: usize = 20;

const FETCH: &str = "With a node in ETH_RPC_URL or --rpc-url, it is fetched once and saved.";

/// Why a replay failed.
pub(crate) fn mismatch(case: &Case, mismatch: &Mismatch, abi: &Abi) -> String {
    let source = case.source.display();
    match mismatch {
        Mismatch::Lacks(unknown) => {
            let lines = list(unknown.iter().map(|unknown| match *unknown {
                Unknown::Code(hash) => {
                    let owner = case.recorded.pre.contracts().find(|(_, code)| *code == hash);
                    let owner = owner.map(|(owner, _)| owner).unwrap_or_default();
                    format!("prestate.{owner:#x}.code: missing, only its codeHash is there")
                }
                Unknown::BlockHash(_) => format!("blockHashes: missing {unknown}"),
                _ => format!("prestate: missing {unknown}"),
            }));
            format!("{source}: the transaction reads what the recording lacks:\n{lines}{FETCH}")
        }
        Mismatch::LacksDelegates(targets) => {
            let lines = list(
                targets.iter().map(|target| format!("delegates: missing the code of {target:#x}")),
            );
            format!(
                "{source}: the transaction calls an EIP-7702 account whose target the trace left \
                 out, and does not replay without it:\n{lines}{FETCH}"
            )
        }
        Mismatch::DeletedAfterCancun(address) => format!(
            "{source}: diff: the node's trace is at fault: it shows contract {address:#x} as deleted, \
             but since Cancun SELFDESTRUCT deletes only a contract created in the same transaction \
             (EIP-6780). geth before 1.16.6 does this; record it again from a newer node."
        ),
        Mismatch::Differs(differences) => {
            let preimages = HashMap::default();
            let diff = Diff {
                abi,
                pre: &case.recorded.pre,
                preimages: Sides::new(&preimages, &preimages),
            };
            format!(
                "the replay differs from {source} (- chain, + replay):\n{}",
                diff.of(differences).trim_end()
            )
        }
    }
}

/// Why a block failed as a whole.
pub(crate) fn chain_faults(faults: &[ChainFault]) -> String {
    let abi = Abi::default();
    let at = |case: &Case| format!("transaction {} ({})", case.recorded.index, case.recorded.hash);
    let explain = |fault: &ChainFault| match fault {
        ChainFault::Transaction(case, cause) => {
            format!("{}: {}", at(case), mismatch(case, cause, &abi))
        }
        ChainFault::Discontinuity(case, words) => {
            let differences = words
                .iter()
                .map(|(key, sides)| Difference::State(*key, sides.map(|value| Some(*value))));
            let preimages = HashMap::default();
            let diff = Diff {
                abi: &abi,
                pre: &case.recorded.pre,
                preimages: Sides::new(&preimages, &preimages),
            };
            format!(
                "{}: its prestate in {} is not what the block had left (- prestate, + left):\n{}",
                at(case),
                case.source.display(),
                diff.of(&differences.collect_vec()).trim_end()
            )
        }
        ChainFault::Unrunnable(case, error) => format!("{}: {error}", at(case)),
        ChainFault::Header(cause) => format!("the replay does not give the header: {cause}"),
        ChainFault::Withdrawal(address, sides) => format!(
            "after withdrawals the node has another balance (- node, + replay):\n{}",
            pair(&format!("balance of {address:#x}"), sides.map(ToString::to_string)).trim_end()
        ),
    };
    let mut reports = faults.iter().take(LONGEST_LIST).map(explain).collect_vec();
    reports.extend(
        faults
            .get(LONGEST_LIST..)
            .filter(|rest| !rest.is_empty())
            .map(|rest| format!("and {} more", rest.len())),
    );
    reports.join("\n\n")
}

/// Why a shadow failed, or `None` if it passed.
pub fn failure(case: &Case, shadow: &Shadow, port: &Port) -> Option<String> {
    match shadow {
        Shadow::Unreplayable(cause) => Some(format!(
            "the deployed code does not replay this transaction, so the port was not tried: {}",
            mismatch(case, cause, &port.abi)
        )),
        Shadow::Unprepared(unknown) => Some(format!(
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
        Fault::Allowance(position, sides) => format!(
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

fn findings(pre: &World, judged: &Judged, found: &Findings, port: &Port) -> String {
    let runs = judged.decisive();
    let preimages = Sides::new(&runs.expected.preimages, &runs.actual.preimages);
    let diff = Diff { abi: &port.abi, pre, preimages };
    let mut text = diff.of(&found.differences);
    let calls =
        runs.actual.pairs(&runs.expected).filter(|(position, ..)| found.calls.contains(position));
    for (_, frame, twin) in calls.take(LONGEST_LIST) {
        let title = format!("result of {}", calls::heading(&frame.call, &port.abi));
        text += &pair(&title, Sides::new(twin, frame).map(|frame| calls::ending(frame, &port.abi)));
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

/// One indented line for each item.
fn list(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut items = items.into_iter();
    let mut text = items.by_ref().take(LONGEST_LIST).map(|item| format!("  {item}\n")).join("");
    if let more @ 1.. = items.count() {
        let _ = writeln!(text, "  and {more} more");
    }
    text
}

/// A number with its thousands set off.
pub fn count(number: impl ToString) -> String {
    let digits = number.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}
