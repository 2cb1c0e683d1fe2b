//! State that is not in use, in `.old` files beside the store.

use std::fs;
use std::path::{Path, PathBuf};

use shadowtest_evm::{At, Result};

use super::Store;

impl Store {
    /// Copies all of it to a new file, and returns that file's path.
    pub(in crate::node) fn copy_aside(&self) -> Result<PathBuf> {
        let aside = dated(&self.path);
        self.attempt(|database| Ok(database.execute("VACUUM INTO ?", [aside.to_string_lossy()])?))?;
        Ok(aside)
    }

    /// Moves the closed store at `path` to a new file, and returns that file's path.
    pub(in crate::node) fn move_aside(path: &Path) -> Result<PathBuf> {
        let aside = dated(path);
        rename(path, &aside).map(|()| aside)
    }

    /// Moves the closed store at `path` to where [`Self::unpark`] finds it by its `name`.
    pub(in crate::node) fn park(path: &Path, name: &str) -> Result<PathBuf> {
        let parked = named(path, name);
        rename(&parked, &dated(path))?;
        rename(path, &parked).map(|()| parked)
    }

    /// Brings back the store that was parked under this `name`, if there is one.
    pub(in crate::node) fn unpark(path: &Path, name: &str) -> Result<()> {
        rename(&named(path, name), path)
    }
}

fn named(path: &Path, name: &str) -> PathBuf {
    path.with_extension(format!("{name}.old"))
}

fn dated(path: &Path) -> PathBuf {
    named(path, &jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string())
}

/// Moves the store at `from`, if there is one.
fn rename(from: &Path, to: &Path) -> Result<()> {
    if !from.exists() {
        return Ok(());
    }
    // A killed process leaves its last changes in the log beside the file. A reset is also the cure
    // for files that are too damaged to be joined, and those are moved as they are.
    let _ = Store::open(from).and_then(|store| {
        store.attempt(|database| Ok(database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?))
    });
    for suffix in ["-wal", "-shm", ""] {
        let [from, to] =
            [from, to].map(|path| PathBuf::from(format!("{}{suffix}", path.display())));
        if from.exists() {
            fs::rename(&from, to).io_at(&from)?;
        }
    }
    Ok(())
}
