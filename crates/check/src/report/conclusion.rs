//! A port's verdict in words: each gap with its cure.

use itertools::Itertools;
use shadowtest_evm::abi::MAX_CALLDATA_BYTES;
use shadowtest_recording::report::count;

use crate::conclusion::{Conclusion, Finding};
use crate::entry_point::EntryPoint;
use crate::port::Port;

/// What to do about having no recordings.
pub const NO_RECORDINGS: &str = "no recordings: put some in a folder that `fixtures` names in shadowtest.toml \
    (`shadowtest fetch blocks FIRST COUNT --out DIR`), or point SHADOWTEST_FIXTURES or --fixtures at them";

/// Why a port has not passed. The first failed trial is given in full unless it `is_shown` already.
pub(crate) fn conclusion(
    conclusion: &Conclusion,
    port: &Port,
    is_shown: impl Fn(&str) -> bool,
) -> String {
    let mut parts = vec![format!("the verdict is `{}`.", conclusion.verdict)];
    let mut failed = conclusion.failures.iter().chain(&conclusion.unreplayed);
    let number = failed.clone().count();
    if let Some((name, failure)) = failed.next() {
        let heading = match number {
            1 => format!("One trial fails, {name}"),
            _ => format!("{} trials fail. The first is {name}", count(number)),
        };
        parts.push(if is_shown(name) {
            heading
        } else {
            format!("{heading}:\n\n{}", failure.report)
        });
    }
    parts.extend(conclusion.findings.iter().map(|found| finding(found, port)));
    if conclusion.skipped > 0 {
        parts.push(format!("{} skipped trials count for nothing.", count(conclusion.skipped)));
    }
    parts.join("\n\n")
}

/// What was found, and its cure.
pub(crate) fn finding(finding: &Finding, port: &Port) -> String {
    match finding {
        Finding::TooLarge { init_code, size, limit } => format!(
            "The chain would not deploy the port: its {} is {} bytes, over the limit of {}. Optimise it \
             for size, or move code into a library.",
            if *init_code { "creation code" } else { "code" },
            count(size),
            count(limit)
        ),
        Finding::ReservedPrefix => {
            "The chain would not deploy the port: its code starts with 0xef (EIP-3541).".into()
        }
        Finding::NoRecordings => format!("nothing was checked: {NO_RECORDINGS}"),
        Finding::NeverRan(target) => format!(
            "nothing was checked: no recorded transaction runs {target}. Check what the port replaces, \
             or record some that do with `shadowtest fetch blocks --touching`"
        ),
        Finding::SavedFailuresIdle(saved) => format!(
            "The port has {} saved failures, which run only in `fuzz::` trials. Set `seeds` above 0, or \
             delete them.",
            count(saved)
        ),
        Finding::NeverSucceeded(entries) => never_succeeded(entries, port),
    }
}

fn never_succeeded(entries: &[EntryPoint], port: &Port) -> String {
    let noted = |entry: &EntryPoint| match entry {
        EntryPoint::Function(selector) if port.abi.is_too_large(*selector) => {
            format!(
                " (its arguments can be over the {} KiB that the fuzzer makes)",
                MAX_CALLDATA_BYTES >> 10
            )
        }
        _ => String::new(),
    };
    let names =
        entries.iter().map(|entry| format!("  {}{}\n", entry.name(&port.abi), noted(entry)));
    format!(
        "No check got a call of {} to succeed, so nothing is known of what {} then:\n{}\n\
         A function that can write counts only once it has written.\n\
         Record a transaction that does, fetch state with a node in ETH_RPC_URL, or give the fuzzer a \
         world or more runs under [port.{}.fuzz]. To accept the gap:\n{}",
        if entries.len() == 1 { "this function" } else { "these functions" },
        if entries.len() == 1 { "it does" } else { "they do" },
        names.sorted().join(""),
        port.name,
        untested_entries(entries, port)
    )
}

/// The manifest's lines that accept that `entries` were not exercised.
pub(super) fn untested_entries(entries: &[EntryPoint], port: &Port) -> String {
    let names = entries.iter().map(|entry| entry.name(&port.abi)).sorted();
    let entry = |name| {
        format!("\n  [[port.{}.accept]]\n  untested = \"{name}\"\n  reason = \"...\"", port.name)
    };
    names.map(entry).join("\n")
}
