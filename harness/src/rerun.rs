//! The command that runs one failed trial again.

use std::borrow::Cow;
use std::fmt;

/// A command line that lacks only a trial's name.
#[derive(Clone, Debug)]
pub struct Rerun(String);

impl Rerun {
    /// The command with these `words`, which takes libtest's arguments. The `SHADOWTEST_` variables
    /// that choose what is checked go in front of it.
    pub fn new(words: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut variables: Vec<_> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, _)| {
                OPTIONS.iter().any(|option| name.strip_prefix("SHADOWTEST_") == Some(option))
            })
            .map(|(name, value)| format!("{name}={}", quote(&value)))
            .collect();
        variables.sort();
        variables.extend(words.into_iter().map(|word| quote(word.as_ref()).into_owned()));
        Self(variables.join(" "))
    }

    pub(crate) fn cargo() -> Self {
        let package = std::env::var("CARGO_PKG_NAME").map(|name| ["-p".into(), name]);
        // cargo names a test's program after its target, with a hash.
        let program = std::env::current_exe().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy();
        let target = program.rsplit_once('-').map_or("shadow", |(target, _)| target);
        let words =
            ["cargo", "test"].map(String::from).into_iter().chain(package.into_iter().flatten());
        Self::new(words.chain(["--test", target, "--"].map(String::from)))
    }

    pub(crate) fn of(&self, trial: &str) -> String {
        format!("{} --exact {}", self.0, quote(trial))
    }
}

impl fmt::Display for Rerun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The variables that choose what is checked. A node's URL is not among them: it may hold a key.
const OPTIONS: &[&str] = &[
    "MUTANTS",
    "MUTANT_KIND",
    "CONFIG",
    "FIXTURES",
    "REPLACES",
    "RUNTIME",
    "SEEDS",
    "RUNS",
    "STEPS",
    "MUTATIONS",
    "PROOF_EFFORT",
];

fn quote(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or_default()
}
