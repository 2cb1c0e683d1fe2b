//! The assumptions that would rule out a state which nobody has reached.

use std::collections::BTreeMap;

use alloy_primitives::U256;
use shadowtest_symbolic::{Assumption, Layout, Problem};

use crate::fuzz::{Need, Unreached};

/// The widths at which types and packed fields usually end, which are tried from the widest down.
const WIDTHS: [usize; 9] = [255, 224, 192, 168, 161, 160, 128, 96, 64];

const MAX_ROUNDS: usize = 10;

/// One assumption seldom rules out every such state, so `again` is asked for the next state that
/// those so far have left, until there is none.
pub(super) fn assumptions(
    first: &Unreached,
    mut problem: Problem,
    again: impl Fn(&Problem) -> Option<Unreached>,
) -> Vec<String> {
    let (given, mut found) = (problem.assumptions.len(), BTreeMap::new());
    let mut next = telling(first);
    for _ in 0..MAX_ROUNDS {
        let Some((name, assumption)) = next else { break };
        // A bound that has to be tightened below all the usual widths is not the fact that is missing.
        if found.contains_key(&name)
            && !WIDTHS.iter().any(|it| assumption.ends_with(&format!("**{it}")))
        {
            return telling(first).into_iter().map(|(_, assumption)| assumption).collect();
        }
        found.insert(name, assumption);
        problem.assumptions.truncate(given);
        problem
            .assumptions
            .extend(found.values().filter_map(|it| Assumption::parse(it, Layout::Solidity).ok()));
        next = again(&problem).as_ref().and_then(telling);
    }
    found.into_values().collect()
}

/// The name of the need that is furthest from its usual value, and an assumption that denies it.
fn telling(unreached: &Unreached) -> Option<(String, String)> {
    let named = unreached.needs.iter().filter_map(|need| Some((need.name.as_ref()?, need)));
    let (name, &Need { value, usual, .. }) =
        named.max_by_key(|(_, it)| it.value.abs_diff(it.usual))?;
    Some((name.clone(), ruling_out(name, value, usual)))
}

/// An assumption that the `usual` value of `name` meets, and `value` does not.
fn ruling_out(name: &str, value: U256, usual: U256) -> String {
    let widths = WIDTHS.into_iter().chain([value.bit_len().saturating_sub(1)]);
    let width =
        widths.filter(|it| *it >= 16).find(|it| (usual.bit_len()..value.bit_len()).contains(it));
    match (name, width) {
        ("caller", _) => "caller > 0xffff".into(),
        ("chainid", _) => format!("chainid == {usual}"),
        ("timestamp" | "number", _) if value < usual => format!("{name} > {value}"),
        // A word that fills its slot is text or packed fields, and not an amount.
        (_, Some(width)) if usual.bit_len() < 248 => format!("{name} < 2**{width}"),
        _ if usual < value && value.bit_len() <= 16 => format!("{name} < {value}"),
        _ if name.contains('*') => format!("{name} != {value:#x}"),
        _ => format!("{name} == {usual:#x}"),
    }
}
