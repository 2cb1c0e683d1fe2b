//! Recording from a node, and following one, over JSON-RPC.

pub mod answers;
mod archive;
mod builder;
mod client;
mod export;
mod fetch;
mod http;
mod record;
#[cfg(feature = "socket")]
mod socket;
mod splitter;
mod streaming;
mod upstream;

pub use self::client::Node;
pub use self::fetch::{Fetch, Fetched, Format};
pub use self::record::Recorder;
