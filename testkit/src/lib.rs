//! Real tools for shadowtest's own tests. Everything here panics on failure, as a test would.

mod anvil;
pub mod defi;
pub mod example;
mod proxy;
mod solidity;
pub mod tools;

pub use self::anvil::{Anvil, MNEMONIC, calldata};
pub use self::proxy::{Proxy, Reply, Request, post};
pub use self::solidity::Contracts;
