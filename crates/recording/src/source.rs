//! The forms that a recording has on disk, and the search for them.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use shadowtest_evm::{Error, Result};
use walkdir::WalkDir;

use crate::block::Recording;
use crate::pack::Pack;
use crate::{files, json};

/// A file or folder that holds recordings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A JSON file with one transaction.
    Fixture(PathBuf),
    /// A folder of JSON-RPC responses for one block.
    BlockFolder(PathBuf),
    /// A pack of any number of recordings.
    Pack(PathBuf),
}

impl Source {
    /// Every source at or below `root`, sorted by path. Hidden entries are passed over, and so is
    /// any other that `wanted` refuses.
    pub fn find(root: &Path, wanted: impl Fn(&Path) -> bool) -> Vec<Result<Self>> {
        let mut found = Vec::new();
        let mut walk = WalkDir::new(root).follow_links(true).into_iter().filter_entry(|entry| {
            entry.depth() == 0 || (!files::is_hidden(entry.path()) && wanted(entry.path()))
        });
        while let Some(entry) = walk.next() {
            match entry {
                Err(error) => {
                    let path = error.path().unwrap_or(root).to_owned();
                    let cause = error.io_error().map_or(error.to_string(), ToString::to_string);
                    found.push(Err(Error::Io { path, cause }));
                }
                Ok(entry) if entry.file_type().is_dir() => {
                    if json::is_block_folder(entry.path()) {
                        walk.skip_current_dir();
                        found.push(Ok(Self::BlockFolder(entry.into_path())));
                    }
                }
                Ok(entry) => {
                    let name = entry.file_name().to_string_lossy().to_lowercase();
                    if name.ends_with(".json") || name.ends_with(".json.zst") {
                        found.push(Ok(Self::Fixture(entry.into_path())));
                    } else if name.ends_with(".pack") || entry.depth() == 0 {
                        found.push(Ok(Self::Pack(entry.into_path())));
                    }
                }
            }
        }
        found.sort_by_cached_key(|source| {
            source.as_ref().ok().map(|source| {
                (
                    named_blocks(source.path()).map(|blocks| *blocks.start()),
                    source.path().to_owned(),
                )
            })
        });
        found
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        let (Self::Fixture(path) | Self::BlockFolder(path) | Self::Pack(path)) = self;
        path
    }

    /// Reads and checks each recording in it, one at a time.
    pub fn read(&self, mut each: impl FnMut(Recording) -> Result<()>) -> Result<()> {
        match self {
            Self::Fixture(path) => each(json::read_fixture(path)?),
            Self::BlockFolder(path) => each(json::read_block_folder(path)?),
            Self::Pack(path) => {
                let pack = Pack::open(path)?;
                (0..pack.entries().len()).try_for_each(|entry| each(pack.recording(entry)?))
            }
        }
    }
}

/// The blocks that a name such as `19426587`, `19426587.pack` or `100-199.pack` promises.
pub fn named_blocks(path: &Path) -> Option<RangeInclusive<u64>> {
    let name = path.file_name()?.to_str()?;
    let span = if name.ends_with(".pack") { name.split('.').next()? } else { name };
    let (first, last) = span.split_once('-').unwrap_or((span, span));
    Some(first.parse().ok()?..=last.parse().ok()?)
}
