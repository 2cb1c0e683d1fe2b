//! A scratch folder to run the command in, and the worked example in each of its forms.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use shadowtest::recording::{Focus, Recording, RecordingSet};
use shadowtest_server::Server;
use shadowtest_testkit::tools;
use tempfile::TempDir;

pub(crate) const VAULT: &str = "0x5FbDB2315678afecb367f032d93F642f64180aa3";

const DEPTHS: [&str; 3] = ["SHADOWTEST_SEEDS", "SHADOWTEST_MUTATIONS", "SHADOWTEST_PROOF_EFFORT"];

/// The worked example's recordings, served.
pub(crate) static EXAMPLE_NODE: LazyLock<Server> = LazyLock::new(|| serve(&example()));

/// A folder with its own cache.
pub(crate) struct Sandbox(TempDir);

/// What a command did.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) passed: bool,
    pub(crate) stdout: String,
    /// Both streams.
    pub(crate) text: String,
}

pub(crate) fn repository(path: &str) -> String {
    tools::repository().join(path).display().to_string()
}

pub(crate) fn example() -> PathBuf {
    repository("fixtures/recordings").into()
}

pub(crate) fn recording_set(path: &Path) -> RecordingSet {
    let recording_set = RecordingSet::open(&[path.into()], &Default::default(), &Focus::All);
    assert!(recording_set.unreadable.is_empty(), "{:?}", recording_set.unreadable);
    recording_set
}

pub(crate) fn recordings(path: &Path) -> Vec<Recording> {
    recording_set(path).readable.iter().map(|stored| stored.recording().unwrap()).collect()
}

pub(crate) fn serve(path: &Path) -> Server {
    Server::start(&recording_set(path), 0).unwrap()
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self::named("shadow test ")
    }

    pub(crate) fn named(prefix: &str) -> Self {
        Self(tempfile::Builder::new().prefix(prefix).tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub(crate) fn edit(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut json = self.json(name);
        edit(&mut json);
        self.write(name, json.to_string());
    }

    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = tools::command(program);
        command.current_dir(self.0.path()).env("SHADOWTEST_CACHE", self.path(".cache"));
        command
    }

    pub(crate) fn shadowtest(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_shadowtest"));
        // Fuzzing and proofs have tests of their own, which turn them on.
        command.args(arguments).envs(DEPTHS.map(|variable| (variable, "0")));
        command
    }

    /// Runs `shadowtest test` with fuzzing as it is by default.
    pub(crate) fn fuzz(&self, arguments: &[&str]) -> Ran {
        Ran::of(
            self.shadowtest(&["test"])
                .args(arguments)
                .env_remove("SHADOWTEST_SEEDS")
                .env_remove("SHADOWTEST_MUTATIONS"),
        )
    }

    /// Runs `shadowtest test` with proofs and fuzzing as they are by default.
    pub(crate) fn prove(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command(env!("CARGO_BIN_EXE_shadowtest")).arg("test").args(arguments))
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.shadowtest(arguments))
    }

    /// Writes a block of the worked example as the block folder `blocks/<number>`.
    pub(crate) fn block_folder(&self, number: u64) {
        let (number, url) = (number.to_string(), EXAMPLE_NODE.url());
        self.run(&[
            "fetch",
            "blocks",
            &number,
            "--format",
            "json",
            "--out",
            "blocks",
            "--rpc-url",
            &url,
        ])
        .passes();
    }

    /// Writes a transaction of the worked example as the fixture `tx.json`, and returns it.
    pub(crate) fn fixture(&self, block: u64, index: usize) -> Value {
        let recording_set = recording_set(&example());
        let hash = recording_set.readable[block as usize - 1].listed()[index].hash.to_string();
        self.run(&["fetch", "tx", &hash, "--out", "tx.json", "--rpc-url", &EXAMPLE_NODE.url()])
            .passes();
        self.json("tx.json")
    }
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let text = format!("{stdout}{stderr}");
        assert!(!text.contains("panicked"), "{text}");
        Self { passed: output.status.success(), stdout, text }
    }

    #[track_caller]
    pub(crate) fn passes(self) -> Self {
        assert!(self.passed, "{}", self.text);
        self
    }

    #[track_caller]
    pub(crate) fn fails(self) -> Self {
        assert!(!self.passed, "{}", self.text);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, phrase: &str) -> Self {
        assert!(self.text.contains(phrase), "no `{phrase}` in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub(crate) fn omits(self, phrase: &str) -> Self {
        assert!(!self.text.contains(phrase), "`{phrase}` in:\n{}", self.text);
        self
    }

    /// The names of the trials that ended in `ok`, `FAILED` or `ignored`, sorted.
    pub(crate) fn trials(&self, ending: &str) -> Vec<&str> {
        let results =
            self.stdout.lines().filter_map(|line| line.strip_prefix("test ")?.split_once(" ... "));
        let mut names: Vec<_> = results
            .filter(|(_, end)| end.starts_with(ending))
            .map(|(name, _)| name.trim())
            .collect();
        names.sort_unstable();
        names
    }

    /// The report of one failed trial.
    pub(crate) fn report(&self, trial: &str) -> &str {
        let (_, report) = self.stdout.split_once(&format!("---- {trial} ----\n")).expect(trial);
        report.split("\nTo run it again").next().unwrap()
    }
}
