//! Proofs in words: the totals, and a difference that nobody has reached with its cure.

use itertools::Itertools;
use shadowtest_recording::report::{count, list};
use shadowtest_symbolic::Obstacle;

use super::fuzz::described;
use crate::entry_point::EntryPoint;
use crate::fuzz::{Need, Unreached};
use crate::port::Port;
use crate::proof::{Proof, ProofCounts};
use crate::solver::solver;

/// How many functions have each result, and what holds back each one that is not proved.
pub fn proof_summary(proofs: &[(EntryPoint, &Proof)], port: &Port) -> String {
    if proofs.is_empty() {
        return String::new();
    }
    let ProofCounts { proved, bounded, open, differs } = proofs.iter().map(|it| it.1).collect();
    let mut text = format!(
        "port {} under proof\n  {} of {} functions proved, {bounded} bounded, {open} open, {differs} differing\n",
        port.name,
        count(proved),
        count(proofs.len())
    );
    let rest = proofs
        .iter()
        .filter(|(_, proof)| !proof.is_proved() || proof.remark().is_some())
        .map(|(entry, proof)| {
            let remark = proof.remark().map(|it| format!(": {it}")).unwrap_or_default();
            format!("  {:7} {}{remark}\n", proof.result(), entry.name(&port.abi))
        });
    text.extend(rest.sorted());
    text.extend(port.assumptions.iter().map(|assumption| format!("  assuming {assumption}\n")));
    if solver().is_none() && open > 0 {
        text += "  With z3 on the path (`pip install z3-solver`), a function that needs it can be \
                 proved, or refuted with a call.\n";
    }
    text
}

pub(crate) fn broken_assumption(assumption: &str) -> String {
    format!(
        "the manifest assumes {assumption}. No proof covers a call that begins in such a state. \
         Weaken the assumption, or remove it."
    )
}

/// A difference on made-up state, with the `assumptions` that would rule that state out.
pub(crate) fn unreached(
    unreached: &Unreached,
    assumptions: &[String],
    entry: EntryPoint,
    port: &Port,
) -> String {
    let needs = unreached.needs.iter().map(|Need { name, slot, value, usual }| {
        let (name, slot) = (name.as_deref().unwrap_or_default(), slot.unwrap_or_default());
        let place = match name {
            "" => format!("slot {slot:#x}"),
            _ if name.contains('*') => format!("{name}, at slot {slot:#x},"),
            _ => name.into(),
        };
        format!("{place} is {value:#x}, not {usual:#x}")
    });
    let rest =
        unreached.needs.is_empty().then(|| "balances, or state that the recordings lack".into());
    let assume = match assumptions {
        [] => String::new(),
        _ => format!(
            "If the chain can never have such a state, add this under [port.{}]:\n\n  assume = {}\n\n",
            port.name,
            toml::Value::from(assumptions.to_vec())
        ),
    };
    let state = format!(
        "\n\nThis was made up, and the fuzzer has found no calls that lead to it:\n{}\n{assume}{}",
        list(needs.chain(rest)),
        accept(entry, port)
    );
    described(
        &unreached.failure,
        port,
        "the codes differ from a state that nobody has reached, after ",
        &state,
    )
}

/// Why a difference that needs a preimage cannot be run, and its cure.
pub(crate) fn needs_preimage(obstacle: Obstacle, entry: EntryPoint, port: &Port) -> String {
    format!(
        "{obstacle}. No such data is known here, so no call can show it, but whoever chose that hash may know some.\n\n{}",
        accept(entry, port)
    )
}

fn accept(entry: EntryPoint, port: &Port) -> String {
    format!(
        "To accept that its proof stays open:\n\n  [[port.{}.accept]]\n  unproved = \"{}\"\n  reason = \"...\"",
        port.name,
        entry.name(&port.abi)
    )
}
