//! The state folder, and the commands that look into it from outside.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use shadowtest_evm::{At, Error, Result};
use shadowtest_recording::files;
use shadowtest_rpc::Node;

use super::launch::Launch;
use super::stats::Stats;
use super::store::{Cursor, Store};

/// A state folder that no other process can use, until this is dropped or the process ends.
#[derive(Debug)]
pub struct Folder {
    /// Has a line for each running chain, with its state file's name and its URL.
    lock: File,
    path: PathBuf,
}

impl Folder {
    /// Makes the folder if it is new.
    pub fn claim(path: &Path) -> Result<Self> {
        Self::try_claim(path)?.ok_or_else(|| {
            Error::invalid(path, "another process is using this state folder; stop it, or choose another with --state")
        })
    }

    fn try_claim(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join("lock");
        if !folder.exists() {
            files::write(&folder.join(".gitignore"), b"*\n")?;
        }
        let lock = File::options().create(true).append(true).open(&path).io_at(&path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => {
                locked.io_at(&path)?;
                lock.set_len(0).io_at(&path)?;
                Ok(Some(Self { lock, path }))
            }
        }
    }

    pub(super) fn announce(&self, launch: &Launch, url: &str) -> Result<()> {
        writeln!(&self.lock, "{} {url}", name(launch)).io_at(&self.path)
    }
}

/// The status of a chain: from its process if that is running, and otherwise as last saved.
pub fn stats(launch: &Launch) -> Result<Value> {
    if let Some(status) =
        running(launch).and_then(|node| node.call("mirage_status", json!([])).ok())
    {
        return Ok(status);
    }
    let path = launch.state_file();
    let nothing = || Error::invalid(launch.folder(), "no fork has run with this state folder");
    let store = Some(&path)
        .filter(|path| path.exists())
        .map(|path| Store::read_only(path))
        .ok_or_else(nothing)??;
    let number = store.get::<Cursor>("cursor")?.ok_or_else(nothing)?.head.header.number;
    Ok(
        json!({ "block": number, "pace": "stopped", "stats": store.get::<Stats>("stats")?.unwrap_or_default().json(number) }),
    )
}

/// Makes a chain fork afresh, now if it is running and otherwise when it next starts. Returns a
/// message for the user.
pub fn reset(launch: &Launch) -> Result<String> {
    let path = launch.state_file();
    if !path.exists() {
        return Ok(format!("{} has no saved state", launch.folder().display()));
    }
    let Some(_claim) = Folder::try_claim(launch.folder())? else {
        let node = running(launch).ok_or_else(|| {
            Error::invalid(launch.folder(), "another process is using this state folder")
        })?;
        return node.call("mirage_reset", json!([]));
    };
    let aside = Store::move_aside(&path)?;
    Ok(format!("the next start forks afresh; the old state is kept in {}", aside.display()))
}

/// A client for the chain's process, if that has announced its URL and still locks the folder.
fn running(launch: &Launch) -> Option<Node> {
    let path = launch.folder().join("lock");
    File::open(&path).ok()?.try_lock_shared().err()?;
    let announced = fs::read_to_string(path).ok()?;
    let url =
        announced.lines().find_map(|line| line.strip_prefix(&name(launch))?.strip_prefix(' '))?;
    Some(Node::new(url).ok()?.with_attempts(1))
}

fn name(launch: &Launch) -> String {
    launch.state_file().file_name().unwrap_or_default().to_string_lossy().into_owned()
}
