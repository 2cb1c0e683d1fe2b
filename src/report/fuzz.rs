//! Fuzzing in words: a failure, and the totals.

use std::fmt::Write;

use itertools::Itertools;

use super::totals::{coverage, table};
use super::{FETCH, count, fault, list};
use crate::fuzz::{Cause, Counterexample, Form, Step, Totals};
use crate::port::Port;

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
    let mut text = format!(
        "{} {} from {}:\n{calls}\nIn the last, {}",
        failure.steps.len(),
        if failure.steps.len() == 1 { "call" } else { "calls" },
        failure.world,
        what.unwrap_or_default()
    );
    for (address, name) in &failure.names {
        text = text.replace(&format!("{address:#x}"), name);
    }
    if failure.joined {
        text += "\n\nThat call is in one transaction with the one before, and finds what that left in transient storage.";
    }
    if !failure.guessed.is_empty() {
        let _ = write!(
            text,
            "\n\nThis state is not in the recording and was read as empty, which it may never be:\n{}{FETCH}",
            list(&failure.guessed)
        );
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
    text
}

fn call(step: &Step, failure: &Counterexample, port: &Port) -> String {
    let theirs =
        step.selector().is_some_and(|selector| failure.abi.functions().contains_key(&selector));
    let abi = if theirs { &failure.abi } else { &port.abi };
    let mut text = format!("{:#x} calls {:#x} {}", step.from, step.to, abi.call(&step.input));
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
