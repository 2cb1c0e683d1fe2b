//! Fuzzing in words: a failure, and the totals.

use std::fmt::Write;

use itertools::Itertools;
use shadowtest_evm::Unknown;
use shadowtest_recording::report::{FETCH, count, list};

use super::conclusion::untested_entries;
use super::fault;
use super::totals::{coverage, table};
use crate::calldata::Form;
use crate::fuzz::{Basis, Cause, Counterexample, Step, Totals};
use crate::port::Port;
use crate::verdict::Verdict;

/// The calls that lead to a failure, and what is wrong with the last.
pub(crate) fn counterexample(failure: &Counterexample, port: &Port) -> String {
    let calls = failure
        .steps
        .iter()
        .enumerate()
        .map(|(at, step)| format!("  {}. {}\n", at + 1, call(step, failure, port)))
        .join("");
    let what = match &failure.cause {
        Cause::Differs(judged) => {
            judged.verdict.as_ref().err().map(|found| fault(&failure.before, judged, found, port))
        }
        Cause::Invariant(name) => Some(format!("the port breaks the invariant: {name}")),
    };
    let doubt = match (failure.verdict, failure.invented.is_empty()) {
        (Verdict::Incomplete, true) => {
            "the codes may differ only because state that nobody knows is taken for zero, after "
        }
        (Verdict::Incomplete, false) => {
            "the codes agree only as long as state that nobody knows is taken for zero. With other \
             values there, they differ after "
        }
        _ => "",
    };
    let mut text = format!(
        "{doubt}{} {} from {}:\n{calls}\nIn the last, {}",
        failure.steps.len(),
        if failure.steps.len() == 1 { "call" } else { "calls" },
        failure.world,
        what.unwrap_or_default()
    );
    if failure.joined {
        text += "\n\nThat call is in one transaction with the one before, and finds what that left in transient storage.";
    }
    text += &made_up(failure, port);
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
        (Basis::Recorded | Basis::Described, true) => return self_call(failure, port),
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
        (Basis::Spare, _) => last_resort("That world was tried", failure, port),
    };
    if failure.verdict == Verdict::Incomplete {
        text += "\n\nA node cannot settle a whole mapping. If the chain has never used a slot or a \
                 mapping, accept it with `new = true`, and name a mapping's `layout`.";
    } else if failure.basis == Basis::Recorded && !failure.files.is_empty() {
        text += "\n\nA saved failure keeps that state. Delete it if the chain has never had it.";
    }
    text
}

fn self_call(failure: &Counterexample, port: &Port) -> String {
    match failure.steps.iter().any(|step| step.from == step.to) && !failure.sought.is_empty() {
        true => last_resort("\n\nThe contract was made to call itself", failure, port),
        false => String::new(),
    }
}

fn last_resort(what: &str, failure: &Counterexample, port: &Port) -> String {
    let cure = match &failure.sought[..] {
        [] => "delete the saved failure.".into(),
        sought => format!(
            "delete the saved failure, and accept the gap:\n{}",
            untested_entries(sought, port)
        ),
    };
    format!(
        "{what} since a function never succeeded otherwise. If the contract cannot get there, {cure}"
    )
}

fn call(step: &Step, failure: &Counterexample, port: &Port) -> String {
    let theirs =
        step.selector().is_some_and(|selector| failure.abi.functions().contains_key(&selector));
    let abi = if theirs { &failure.abi } else { &port.abi };
    let mut text = format!("{:#x} calls {:#x} {}", step.from, step.to, abi.call(&step.input));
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
    if lines.is_empty() {
        String::new()
    } else {
        format!("port {} under fuzzing\n  {}\n", port.name, lines.join("\n  "))
    }
}
