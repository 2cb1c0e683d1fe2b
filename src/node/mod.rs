//! Recording from a node over JSON-RPC.

mod archive;
mod client;
mod fetch;
mod record;

pub use self::client::Node;
pub use self::fetch::{Fetch, Fetched, Format};
pub use self::record::Recorder;
