//! The pack format: recordings that are compressed, checksummed and indexed, with each code
//! stored once. `docs/recordings.md` gives the layout.

mod format;
mod read;
mod write;

pub use self::format::Listed;
pub(crate) use self::format::{BlockCatalog, Entry, VERSION};
pub(crate) use self::read::Pack;
pub use self::write::PackWriter;
