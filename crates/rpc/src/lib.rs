//! Recording from a node, and following one, over JSON-RPC.

pub mod answers;
mod client;
mod export;
mod fetch;
mod record;

pub use self::client::Node;
pub use self::fetch::{Fetch, Fetched, Format};
pub use self::record::Recorder;
