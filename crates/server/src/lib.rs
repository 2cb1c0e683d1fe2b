//! Ethereum JSON-RPC on loopback, answered from recordings or by a Mirage fork.

mod args;
mod errors;
mod eth;
mod listen;
pub mod node;
mod params;
mod recorded;
mod trace;

pub use self::listen::Server;
