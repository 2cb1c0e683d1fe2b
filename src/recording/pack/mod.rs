//! The pack format: recordings that are compressed, checksummed and indexed, with each code
//! stored once. `docs/recordings.md` gives the layout.

mod convert;
mod format;
mod read;
mod write;

pub use self::convert::{Packed, pack};
pub use self::format::Listed;
pub(super) use self::format::{Catalog, Entry, VERSION};
pub(super) use self::read::Pack;
pub use self::write::PackWriter;
