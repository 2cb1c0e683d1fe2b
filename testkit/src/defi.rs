//! Real protocols on an [`Anvil`](crate::Anvil), from the packages that their makers publish.
//!
//! The first account deploys them, so the same deployments in the same order give the same
//! addresses on every fresh anvil. An action only builds a transaction, `{from, to, data}`, and a
//! query only builds a call, `{to, data}`, so either can go to any node.

mod aave;
mod chainlink;
mod erc8004;
mod morpho;
mod setup;
mod tokens;
mod uniswap;
mod uniswap_v4;

use std::fmt::Display;

use alloy_primitives::{Address, B256, keccak256};
use serde_json::{Value, json};

pub use self::aave::Aave;
pub use self::chainlink::Chainlink;
pub use self::erc8004::Registries;
pub use self::morpho::Morpho;
pub use self::tokens::Tokens;
pub use self::uniswap::{Pair, Uniswap};
pub use self::uniswap_v4::UniswapV4;
use crate::calldata;

/// One whole token.
pub const UNIT: u128 = 10_u128.pow(18);
/// What each pool and market starts with.
const DEPTH: u128 = 1_000_000 * UNIT;

/// A transaction that calls a function.
pub fn action(from: Address, to: Address, signature: &str, arguments: &[&dyn Display]) -> Value {
    json!({ "from": from, "to": to, "data": calldata(signature, arguments) })
}

/// A call that reads from a function.
pub fn query(to: Address, signature: &str, arguments: &[&dyn Display]) -> Value {
    json!({ "to": to, "data": calldata(signature, arguments) })
}

/// The ABI encoding of values of these `types`.
fn encode(types: &str, values: &[&dyn Display]) -> Vec<u8> {
    calldata(&format!("f({types})"), values)[4..].to_vec()
}

/// The id that a protocol derives from a value of this type.
fn hash_of(kind: &str, value: &str) -> B256 {
    keccak256(encode(kind, &[&value]))
}

/// An array as an argument.
fn list(items: &[impl ToString]) -> String {
    format!("[{}]", items.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
}
