//! The log: one JSON object to a line, and one file to a chain and a day.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use shadowtest_evm::{At, Result, lock};
use shadowtest_mirage::Level;

#[derive(Debug)]
pub(super) struct Events {
    pub(super) chain: String,
    /// The label that an agent has given to what happens from now on.
    pub(super) tick: Mutex<Value>,
    level: Level,
    folder: PathBuf,
    file: Mutex<Option<(PathBuf, File)>>,
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    level: Level,
    event: &'a str,
    chain: &'a str,
    #[serde(skip_serializing_if = "Value::is_null")]
    tick: &'a Value,
    #[serde(flatten)]
    fields: Value,
}

impl Events {
    pub(super) fn new(state: &Path, chain: &str, level: Level) -> Result<Self> {
        let folder = state.join("logs");
        fs::create_dir_all(&folder).io_at(&folder)?;
        Ok(Self {
            chain: chain.into(),
            tick: Mutex::default(),
            level,
            folder,
            file: Mutex::default(),
        })
    }

    /// `fields` is an object, which is made only if the event is wanted.
    pub(super) fn log(&self, level: Level, event: &str, fields: impl FnOnce() -> Value) {
        if level > self.level {
            return;
        }
        let (time, tick) = (format!("{:.3}", Timestamp::now()), lock(&self.tick).clone());
        let path = self.folder.join(format!("mirage-{}-{}.jsonl", self.chain, &time[..10]));
        let line = Line { time, level, event, chain: &self.chain, tick: &tick, fields: fields() };
        let line = serde_json::to_string(&line).unwrap_or_default() + "\n";
        // Write errors are ignored here, since the fork's next save reports a full disk.
        let mut file = lock(&self.file);
        if file.as_ref().is_none_or(|(open, _)| *open != path) {
            *file =
                File::options().create(true).append(true).open(&path).ok().map(|file| (path, file));
        }
        let _ = file.as_mut().map(|(_, file)| file.write_all(line.as_bytes()));
    }

    /// Logs an event that whoever runs the fork should also hear of.
    pub(super) fn announce(&self, level: Level, event: &str, message: &str, mut fields: Value) {
        if level <= self.level {
            let _ = writeln!(std::io::stderr(), "chain {}: {message}", self.chain);
        }
        fields["message"] = message.into();
        self.log(level, event, || fields);
    }
}
