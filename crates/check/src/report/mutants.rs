//! Mutants in words: a survivor, and the score.

use itertools::Itertools;
use shadowtest_recording::report::count;

use crate::mutant::{Mutant, MutantOutcome, Score};

/// Why a mutant's trial fails, or `None` if it passes.
pub(crate) fn survivor(mutant: &Mutant, outcome: &MutantOutcome, port: &str) -> Option<String> {
    let what = match outcome {
        MutantOutcome::Caught(_) | MutantOutcome::Equivalent(_) | MutantOutcome::ProvedEqual => {
            return None;
        }
        MutantOutcome::Missed => "no check notices this change",
        MutantOutcome::Unreached => "no input reaches this change",
    };
    Some(format!(
        "{what}:\n\n{}\nRecord more traffic, or give the fuzzer a world or a strategy that gets there. \
         If the change cannot alter behaviour:\n\n  [port.{port}.mutants.equivalent]\n  {} = \"the reason\"",
        mutant.diff,
        toml::Value::from(&*mutant.name)
    ))
}

/// Why the trial of a mark that names no mutant fails.
pub(crate) fn stale_mark(name: &str, port: &str) -> String {
    format!(
        "[port.{port}.mutants.equivalent] marks {}, and the port has no such mutant. Names are \
         positions, so the code has probably changed since: check every mark, and move or remove this one.",
        toml::Value::from(name)
    )
}

/// The totals of the mutants that were tried, and the marks that are out of date.
pub fn mutant_summary(score: &Score, port: &str) -> String {
    let ratio = score.ratio();
    if ratio.whole + score.equivalent == 0 {
        return String::new();
    }
    let catchers = score
        .caught
        .iter()
        .map(|(caught_by, times)| format!("{} by {caught_by}", count(times)))
        .join(", ");
    let stale = score
        .stale_marks
        .iter()
        .map(|(name, why)| format!("  stale mark: {name:?} {why}\n"))
        .join("");
    format!(
        "port {port} under mutation\n  {} caught, {} missed, {} unreached, {} equivalent: a score of {ratio}\n{}{}{stale}",
        count(ratio.part),
        count(score.missed),
        count(score.unreached),
        count(score.equivalent),
        if catchers.is_empty() { catchers } else { format!("  caught: {catchers}\n") },
        if score.proved_equal == 0 {
            String::new()
        } else {
            format!("  equivalent: {} by proof\n", count(score.proved_equal))
        }
    )
}
