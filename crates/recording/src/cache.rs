//! JSON is packed once. The pack, or the reason why there can be none, is found again by the
//! source's path and by the size and times of its files.

use std::fs::{self, Metadata};
use std::hash::Hash;
use std::path::{Path, PathBuf};

use shadowtest_evm::{At, Error, Result};
use xxhash_rust::xxh3::Xxh3;

use crate::pack::{Pack, PackWriter, VERSION};
use crate::source::Source;
use crate::{files, json};

/// Opens a source as a pack, which for JSON is the one in the cache.
pub(super) fn open(source: &Source) -> Result<Pack> {
    let path = source.path();
    let parts = match source {
        Source::Pack(_) => return Pack::open(path),
        Source::Fixture(_) => vec![path.to_owned()],
        Source::BlockFolder(_) => json::files_of_block_folder(path),
    };
    let mut stamps = Vec::new();
    for part in &parts {
        stamps.push((part.file_name(), stamp(&fs::metadata(part).io_at(part)?)));
    }
    let place = digest(std::path::absolute(path).io_at(path)?);
    let folder = files::cache_path("packs")?.join(place);
    let packed = folder.join(digest((env!("CARGO_PKG_VERSION"), VERSION, stamps)));
    let refused = packed.with_extension("refused");
    let known = || Pack::open(&packed).ok().map(Ok).or_else(|| refusal(&refused, source).map(Err));
    if let Some(known) = known() {
        return known.map(Pack::disposable);
    }
    let _lock = files::lock(&folder)?;
    if let Some(known) = known() {
        return known.map(Pack::disposable);
    }

    // Anything in the folder was made from an earlier state of the same source.
    let _ = fs::remove_dir_all(&folder);
    let mut writer = PackWriter::quick();
    let read = source.read(|recording| writer.add(&recording));
    if let Err(Error::Invalid { path: part, cause }) = &read {
        let within = part.strip_prefix(path).unwrap_or(part);
        files::write(&refused, format!("{}\n{cause}", within.display()).as_bytes())?;
    }
    read?;
    writer.write(&packed)?;
    Pack::open(&packed).map(Pack::disposable)
}

fn refusal(saved: &Path, source: &Source) -> Option<Error> {
    let text = fs::read_to_string(saved).ok()?;
    let (within, cause) = text.split_once('\n')?;
    let path: PathBuf = source.path().iter().chain(Path::new(within)).collect();
    Some(Error::invalid(&path, cause))
}

fn digest(value: impl Hash) -> String {
    let mut hasher = Xxh3::new();
    value.hash(&mut hasher);
    format!("{:032x}", hasher.digest128())
}

/// The change time is there because copying and unpacking can set the modification time back.
fn stamp(metadata: &Metadata) -> impl Hash + use<> {
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ctime(), metadata.ctime_nsec())
    };
    #[cfg(not(unix))]
    let changed = ();
    (metadata.len(), metadata.modified().ok(), changed)
}
