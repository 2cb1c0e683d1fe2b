//! Bounded reads, atomic writes, and the cache folder that processes share.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use shadowtest_evm::{At, Error, Result};

/// The most that one file of a recording may hold, after decompression.
pub const MAX_RECORDING_BYTES: u64 = 512 << 20;

/// Reads a file of at most `limit` bytes, decompressing it if its name ends in `.zst`.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let too_large =
        || Error::invalid(path, format!("larger than the limit of {} MiB", limit >> 20));
    let file = File::open(path).io_at(path)?;
    let size = file.metadata().io_at(path)?.len();
    if size > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize);
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zst")) {
        zstd::Decoder::new(file)
            .and_then(|decoder| decoder.take(limit + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::invalid(path, format!("cannot decompress: {cause}")))?;
    } else {
        file.take(limit + 1).read_to_end(&mut bytes).io_at(path)?;
    }
    if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
}

/// The text of a file, in UTF-8 or in the encoding that its byte order mark names.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Writes a file so that readers, and a kill at any moment, see all of it or none.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = create_parent(path)?;
    let mut scratch = scratch().make_in(folder, |path| File::create_new(path)).io_at(folder)?;
    scratch.write_all(bytes).io_at(path)?;
    scratch.persist(path).io_at(path)?;
    Ok(())
}

/// As [`write()`], but refuses to replace a file that holds anything else.
pub fn write_new(path: &Path, bytes: &[u8]) -> Result<()> {
    check_free(path, bytes)?;
    write(path, bytes)
}

/// Fails if `path` exists and holds anything but `bytes`.
pub fn check_free(path: &Path, bytes: &[u8]) -> Result<()> {
    if path.exists() && fs::read(path).io_at(path)? != bytes {
        return Err(Error::invalid(path, "exists and differs; remove it or choose another name"));
    }
    Ok(())
}

/// Names for unfinished files. They start with a dot, which the search for recordings skips.
pub fn scratch() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".partial-");
    builder
}

/// The last part of `path`, or all of it if it has no name.
pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// Whether its name starts with a dot.
pub fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Creates the folder that is to hold `path`, and returns it.
pub fn create_parent(path: &Path) -> Result<&Path> {
    let folder = folder_of(path);
    fs::create_dir_all(folder).io_at(folder)?;
    Ok(folder)
}

/// The folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where the cache keeps `name`: under `SHADOWTEST_CACHE`, or else the user's cache folder.
pub fn cache_path(name: impl AsRef<Path>) -> Result<PathBuf> {
    let chosen = std::env::var_os("SHADOWTEST_CACHE").filter(|path| !path.is_empty());
    let root = chosen
        .map(PathBuf::from)
        .or_else(|| Some(choose_native_strategy().ok()?.cache_dir().join("shadowtest")));
    let root = root.ok_or_else(|| Error::Config("no cache folder: set SHADOWTEST_CACHE".into()))?;
    Ok(root.join(name))
}

/// Waits until no other thread or process is filling `path`. Dropping the result lets them in.
pub fn lock(path: &Path) -> Result<File> {
    let path = path.with_extension("lock");
    create_parent(&path).map_err(|error| {
        Error::Config(format!("cannot use the cache, set SHADOWTEST_CACHE to a folder: {error}"))
    })?;
    let file = File::create(&path).io_at(&path)?;
    file.lock().io_at(&path)?;
    Ok(file)
}
