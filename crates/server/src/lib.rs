//! Ethereum JSON-RPC on loopback, answered from recordings or by a Mirage fork.

mod args;
mod errors;
mod eth;
mod listen;
pub mod node;
mod recorded;
mod trace;

pub use self::listen::Server;
