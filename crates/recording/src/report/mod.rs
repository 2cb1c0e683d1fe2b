//! The wording that reports share: lists, differences, and replays that fail.

mod diff;
mod replay;

use std::fmt::Write;

use itertools::Itertools;

pub use self::diff::{Diff, pair};
pub use self::replay::{chain_faults, mismatch};

/// A longer list ends with a count.
pub const LONGEST_LIST: usize = 20;

/// The cure for state that a recording lacks.
pub const FETCH: &str = "With a node in ETH_RPC_URL or --rpc-url, it is fetched once and saved.";

/// One indented line for each item.
pub fn list(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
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
