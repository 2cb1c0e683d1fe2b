//! Real protocols on an [`Anvil`](crate::Anvil), from the packages that their makers publish.
//!
//! The first account deploys them, so the same deployments in the same order give the same
//! addresses on every fresh anvil. An action only builds a transaction, `{from, to, data}`, and a
//! query only builds a call, `{to, data}`, so either can go to any node.

mod setup;
mod tokens;
mod uniswap;

use std::fmt::Display;

use alloy_primitives::Address;
use serde_json::{Value, json};

pub use self::tokens::Tokens;
pub use self::uniswap::{Pair, Uniswap};
use crate::calldata;

/// One whole token.
pub const UNIT: u128 = 10_u128.pow(18);

/// A transaction that calls a function.
pub fn action(from: Address, to: Address, signature: &str, arguments: &[&dyn Display]) -> Value {
    json!({ "from": from, "to": to, "data": calldata(signature, arguments) })
}

/// A call that reads from a function.
pub fn query(to: Address, signature: &str, arguments: &[&dyn Display]) -> Value {
    json!({ "to": to, "data": calldata(signature, arguments) })
}

/// An array as an argument.
fn list(items: &[impl ToString]) -> String {
    format!("[{}]", items.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
}
