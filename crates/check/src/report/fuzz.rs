//! Fuzzing in words: a failure, and the totals.

use std::fmt::Write;

use itertools::Itertools;
use shadowtest_evm::{Unknown, abi};
use shadowtest_recording::report::{FETCH, count, list};

use super::conclusion::untested_entries;
use super::fault;
use super::proofs::broken_assumption;
use super::totals::{coverage, table};
use crate::calldata::Form;
use crate::fuzz::{
    Answer, Basis, BlockFields, Callback, Cause, Counterexample, Delivery, Step, Totals,
};
use crate::port::Port;
use crate::verdict::Verdict;

/// The calls that lead to a failure, and what is wrong with the last.
pub(crate) fn counterexample(failure: &Counterexample, port: &Port) -> String {
    let doubt = match (failure.verdict, failure.invented.is_empty()) {
        _ if !matches!(failure.cause, Cause::Differs(_)) => "",
        (Verdict::Incomplete, true) => {
            "the codes may differ only because state that nobody knows is taken for zero, after "
        }
        (Verdict::Incomplete, false) => {
            "the codes agree only as long as state that nobody knows is taken for zero. With other \
             values there, they differ after "
        }
        _ => "",
    };
    described(failure, port, doubt, &made_up(failure, port))
}

/// The calls of `failure` and what is wrong, between an `opening` and a word on its `state`.
pub(super) fn described(
    failure: &Counterexample,
    port: &Port,
    opening: &str,
    state: &str,
) -> String {
    let (mut calls, mut number) = (String::new(), 1);
    for (times, step) in failure.steps.iter().dedup_with_count() {
        let repeated = if times > 1 { format!("{times} times: ") } else { String::new() };
        let _ = writeln!(calls, "  {number}. {repeated}{}", call(step, failure, port));
        number += times;
    }
    let what = match &failure.cause {
        Cause::Differs(judged) => {
            judged.verdict.as_ref().err().map(|found| fault(&failure.before, judged, found, port))
        }
        Cause::Invariant(name) => Some(format!("the port breaks the invariant: {name}")),
        Cause::Assumption(assumption) => Some(broken_assumption(assumption)),
    };
    let mut text = format!(
        "{opening}{} {} from {}:\n{calls}\nIn the last, {}",
        failure.steps.len(),
        if failure.steps.len() == 1 { "call" } else { "calls" },
        failure.world,
        what.unwrap_or_default()
    );
    if failure.joined {
        text += "\n\nThat call is in one transaction with the one before, and finds what that left in transient storage.";
    }
    let made_up_accounts = [
        (
            &failure.stand_ins,
            "These have no known code, and were made tokens that answer as shown, or else with 1",
        ),
        (&failure.forged, "These were taken to have signed"),
    ];
    for (accounts, what) in made_up_accounts.into_iter().filter(|it| !it.0.is_empty()) {
        let _ = write!(text, "\n\n{what}: {:#x}", accounts.iter().format(", "));
    }
    text += state;
    for (address, name) in &failure.names {
        text = text.replace(&format!("{address:#x}"), name);
    }
    if failure.form != Form::WellFormed {
        let _ = write!(
            text,
            "\n\nThat call is not well formed, and real bots send such calls. To accept the whole group:\n\n  \
             [[port.{}.accept]]\n  calls = \"{}\"\n  reason = \"...\"",
            port.name, failure.form
        );
    }
    for (file, role) in
        failure.files.iter().zip(["\n\nSaved, to be run first next time", "\nAs a Foundry test"])
    {
        let _ = write!(text, "{role}: {}", file.display());
    }
    if let Some(error) = &failure.unsaved {
        let _ = write!(text, "\n\nIt could not be saved: {error}");
    }
    text
}

/// The state of a failure that is not the chain's, and how to put the chain's in its place.
fn made_up(failure: &Counterexample, port: &Port) -> String {
    let invented = failure.invented.iter().map(|(unknown, value)| match unknown {
        Unknown::Account(_) => format!("{unknown} has {value} wei"),
        _ => format!("{unknown} is {value:#x}"),
    });
    // In a world that is made up as a whole, it goes without saying that the rest is empty.
    let guessed = failure.guessed.iter().filter(|_| failure.basis == Basis::Recorded);
    let state = list(invented.chain(guessed.map(|unknown| format!("{unknown} is read as empty"))));
    let mut text = match (failure.basis, state.is_empty()) {
        (Basis::Recorded | Basis::Described, true) => return String::new(),
        (Basis::Recorded, false) => {
            format!(
                "\n\nThis state is not in the recordings and was made up, so the chain may never have it:\n{state}"
            )
        }
        (Basis::Described, false) => {
            format!("\n\nThis state is not in the manifest and was made up:\n{state}")
        }
        (Basis::Empty | Basis::Spare, true) => {
            "\n\nThe contract's empty storage was made up.\n".into()
        }
        (Basis::Empty | Basis::Spare, false) => {
            format!("\n\nThe contract's empty storage was made up, and so was this:\n{state}")
        }
    };
    let describe = format!(
        "Give the real values in `storage`, under [port.{}.fuzz.accounts.contract].",
        port.name
    );
    text += &match (failure.basis, &failure.unfetched) {
        (Basis::Recorded, None) => FETCH.into(),
        (Basis::Recorded, Some(error)) => format!("The node did not supply it: {error}"),
        (Basis::Described, _) => describe,
        (Basis::Empty, _) => {
            format!("Record a transaction, to start from the chain's state. {describe}")
        }
        (Basis::Spare, _) => last_resort(failure, port),
    };
    if failure.verdict == Verdict::Incomplete && matches!(failure.cause, Cause::Differs(_)) {
        text += "\n\nA node cannot settle a whole mapping. If the chain has never used a slot or a \
                 mapping, accept it with `new = true`, and name a mapping's `layout`.";
    } else if failure.basis == Basis::Recorded && !failure.files.is_empty() {
        text += "\n\nA saved failure keeps that state. Delete it if the chain has never had it.";
    }
    text
}

fn last_resort(failure: &Counterexample, port: &Port) -> String {
    let cure = match &failure.sought[..] {
        [] => "delete the saved failure.".into(),
        sought => format!(
            "delete the saved failure, and accept the gap:\n{}",
            untested_entries(sought, port)
        ),
    };
    format!(
        "That world was tried since a function never succeeded otherwise. If the contract cannot get there, {cure}"
    )
}

fn call(step: &Step, failure: &Counterexample, port: &Port) -> String {
    if step.delivery == Delivery::Forced {
        return format!("{} wei are forced into {:#x}", step.value, step.to);
    }
    let decoded = |input: &[u8]| {
        let ours = input.first_chunk().is_some_and(|it| port.abi.functions().contains_key(it));
        if ours { &port.abi } else { &failure.abi }.call(input)
    };
    let mut text = format!("{:#x} calls {:#x} {}", step.from, step.to, decoded(&step.input));
    if step.delivery == Delivery::Static {
        text += " by STATICCALL";
    }
    if let Some(origin) = step.origin {
        let _ = write!(text, " in a transaction of {origin:#x}");
    }
    if !step.value.is_zero() {
        let _ = write!(text, " with {} wei", step.value);
    }
    if step.time > 0 {
        let _ = write!(text, " at +{} s", step.time);
    }
    if !step.reentry.is_empty() {
        let _ = write!(text, ", re-entered with {}", port.abi.call(&step.reentry));
    }
    if let Some(block) = &step.block {
        let BlockFields { base_fee, blob_fee, coinbase, prevrandao, .. } = **block;
        let _ = write!(
            text,
            "\n       with base fee {base_fee}, gas price {}, blob fee {blob_fee}, coinbase {coinbase:#x} \
             and prevrandao {prevrandao}",
            block.gas_price()
        );
    }
    for answer in step.answers.iter().flatten() {
        let Answer { by, selector, arguments, after_change, callbacks, reverts, output } = answer;
        let by = by.map_or("a stand-in".into(), |by| format!("{by:#x}"));
        let asked = selector.map_or("any call".into(), |it| port.abi.function_name(Some(it)));
        let with = arguments.map(|[first, second]| format!(" with {first:#x} and {second:#x}"));
        let when = if *after_change { " after the change" } else { "" };
        let _ = write!(text, "\n       on {asked}{}{when}, {by} ", with.unwrap_or_default());
        for callback @ Callback { to, value, input } in callbacks {
            if callback.is_change() {
                let _ = write!(text, "changes the state of {to:#x}, then ");
                continue;
            }
            let sent = if value.is_zero() { String::new() } else { format!(" with {value} wei") };
            let _ = write!(text, "calls {to:#x} {}{sent}, then ", decoded(input));
        }
        let ends = if *reverts { "reverts with" } else { "returns" };
        let _ = write!(text, "{ends} {}", abi::bytes(output));
    }
    text
}

/// The totals of a port's seeds, and of its mutated real transactions.
pub fn fuzz_summary(seeds: &Totals, mutations: &Totals, port: &Port) -> String {
    let mut lines = Vec::new();
    for (what, totals) in [("generated calls", seeds), ("mutated real calls", mutations)]
        .into_iter()
        .filter(|(_, totals)| totals.calls() > 0)
    {
        let forms = Form::ALL
            .iter()
            .map(|form| format!("{} {form}", count(totals.forms.get(form).unwrap_or(&0))))
            .join(", ");
        lines.push(format!("{} {what}: {forms}", count(totals.calls())));
        let apart = [
            (totals.settled, "settled"),
            (totals.rescued, "rescued"),
            (totals.guessed, "read unknown state as empty"),
        ];
        let apart = apart
            .iter()
            .filter(|(times, _)| *times > 0)
            .map(|(times, how)| format!("{} {how}", count(times)))
            .join(", ");
        lines.extend((!apart.is_empty()).then(|| format!("  of which {apart}")));
        lines.extend(
            totals.accepted.iter().map(|(at, times)| {
                format!("  accepted in {}: {}", count(times), port.accepts[*at])
            }),
        );
    }
    if !seeds.functions.is_empty() {
        lines.extend(coverage(&seeds.coverage, port));
        let functions = seeds.functions.iter().map(|(selector, tally)| {
            vec![port.abi.function_name(*selector), count(tally.successes), count(tally.reverts)]
        });
        lines.extend(
            table(&["function", "successes", "reverts"], functions.sorted())
                .lines()
                .map(String::from),
        );
    }
    if let Some(report) = &seeds.supposed {
        let heading = "Apart from the verdict: the codes differ if a known contract gives an answer that it \
                       was not seen to give, and perhaps cannot.";
        lines.push(heading.into());
        lines.extend(report.lines().map(|line| format!("  {line}").trim_end().into()));
    }
    if lines.is_empty() {
        String::new()
    } else {
        format!("port {} under fuzzing\n  {}\n", port.name, lines.join("\n  "))
    }
}
