//! What a node said about real transactions: how it is read, checked, stored, found and replayed.
//!
//! A [`RecordingSet`] lists recordings, and gives each transaction as a [`Case`], ready to run.

mod backfill;
mod block;
mod cache;
mod case;
mod chain;
mod convert;
pub mod files;
mod history;
pub mod json;
mod pack;
mod project;
mod replay;
pub mod report;
mod set;
mod source;
mod target;
mod typed;
mod upstream;

pub use self::backfill::{Archive, Backfill, FetchedFile, MAX_READS, fetched_fingerprint};
pub use self::block::{Block, Envelope, Recording, RollupReceipt, Signed, Transaction};
pub use self::case::Case;
pub use self::chain::{ChainFault, Chained, chain};
pub use self::convert::{Packed, pack};
pub use self::history::{BlockRange, Snapshot};
pub use self::pack::{Listed, PackWriter};
pub use self::project::Project;
pub use self::replay::{Mismatch, replay};
pub use self::set::{Focus, RecordingSet, Stored, Unreadable};
pub use self::source::{Source, named_blocks};
pub use self::target::Target;
pub use self::typed::{Pasted, keyword, pasted};
pub use self::upstream::{Detail, Pin, TraceCheck, Upstream};
