//! Recording from a node, and following one, over JSON-RPC.

mod archive;
mod arriving;
mod client;
mod draft;
mod fetch;
mod http;
mod lifting;
mod record;
#[cfg(feature = "mirage-node")]
mod socket;
mod upstream;

pub use self::client::Node;
pub use self::fetch::{Fetch, Fetched, Format};
pub use self::record::Recorder;
