//! State that is not in use, in `.old` files beside the store.

use std::fs;
use std::path::{Path, PathBuf};

use shadowtest_evm::{At, Result};
use shadowtest_recording::files;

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

    /// Moves the closed store at `path` to where [`Self::parked`] finds it by its `name`.
    pub(in crate::node) fn park(path: &Path, name: &str) -> Result<PathBuf> {
        // Forks of chains that share a first block have one name.
        let parked = dated(&path.with_extension(format!("{name}.old")));
        rename(path, &parked).map(|()| parked)
    }

    /// The stores that were parked beside `path` under this `name`, newest first.
    pub(in crate::node) fn parked(path: &Path, name: &str) -> Result<Vec<PathBuf>> {
        let (folder, start) = (files::folder_of(path), path.with_extension(format!("{name}.")));
        let start = files::file_name(&start);
        let mut parked = Vec::new();
        for entry in fs::read_dir(folder).io_at(folder)? {
            let name = files::file_name(&entry.io_at(folder)?.path());
            if name.starts_with(&*start) && name.ends_with(".old") {
                parked.push(folder.join(name));
            }
        }
        parked.sort_by(|one, other| other.cmp(one));
        Ok(parked)
    }

    /// Brings a `parked` store back to `path`.
    pub(in crate::node) fn unpark(parked: &Path, path: &Path) -> Result<()> {
        rename(parked, path)
    }
}

fn dated(path: &Path) -> PathBuf {
    path.with_extension(format!("{}.old", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")))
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
