//! shadowtest's checks as trials under `cargo test` and nextest.
//!
//! A port's crate has a `shadowtest.toml`, a test named `shadow` with `harness = false`, and this
//! in `tests/shadow.rs`:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     shadowtest_harness::Harness::new().run()
//! }
//! ```

#[cfg(feature = "mirage")]
mod mirage;
mod plan;
mod port;
mod rerun;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use libtest_mimic::Arguments;
use libtest_mimic::FormatSetting;
pub use shadowtest;
use shadowtest::fuzz::Extension;
use shadowtest::report::count;
use shadowtest::{Config, Error, Options};

use self::plan::Plan;
pub use self::rerun::Rerun;

/// The trials of one crate or one command line.
#[expect(missing_debug_implementations, reason = "its options may hold a key")]
pub struct Harness {
    options: shadowtest::Result<Options>,
    extensions: Vec<(String, Extension)>,
    rerun: Rerun,
}

impl Harness {
    /// A harness for the crate under test, set up by its manifest and the `SHADOWTEST_` variables.
    #[expect(clippy::new_without_default, reason = "it reads the environment")]
    pub fn new() -> Self {
        shadowtest::size_hash_cache();
        let home = std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from).unwrap_or_default();
        let root =
            home.ancestors().find(|folder| folder.join("Cargo.lock").exists()).unwrap_or(&home);
        let options = Options { root: root.into(), home, ..Options::default() };
        Self { options: options.or_from_env(), extensions: Vec::new(), rerun: Rerun::cargo() }
    }

    /// A harness with these options. The report of a failed trial ends with the `rerun` command.
    pub fn with(options: Options, rerun: Rerun) -> Self {
        Self { options: Ok(options), extensions: Vec::new(), rerun }
    }

    /// Also checks the ports of another manifest, such as the one that a port's crate exports.
    #[must_use]
    pub fn ports_of(mut self, manifest: impl AsRef<Path>) -> Self {
        if let Ok(options) = &mut self.options {
            options.imports.push(manifest.as_ref().into());
        }
        self
    }

    /// Fuzzes the port with this name with invariants and strategies of your own.
    #[must_use]
    pub fn extend(mut self, port: &str, extension: Extension) -> Self {
        self.extensions.push((port.into(), extension));
        self
    }

    fn config(&self) -> shadowtest::Result<Config> {
        let config = Config::load(self.options.as_ref().map_err(Clone::clone)?)?;
        for (at, (name, _)) in self.extensions.iter().enumerate() {
            let again = self.extensions[..at].iter().any(|(earlier, _)| earlier == name);
            if again || config.ports.iter().all(|port| port.name != *name) {
                return Err(Error::Config(format!(
                    "`extend` must name a port of the manifest, and only once: {name}"
                )));
            }
        }
        Ok(config)
    }

    /// Runs the trials that the process's arguments select.
    pub fn run(self) -> ExitCode {
        self.run_with(&Arguments::from_args())
    }

    /// Runs the trials that `arguments` select.
    pub fn run_with(self, arguments: &Arguments) -> ExitCode {
        let config = match self.config() {
            Ok(config) => config,
            Err(error) => return refuse(&error),
        };
        let mut arguments = arguments.clone();
        arguments.filter = arguments.filter.map(plan::normalise);
        // With zero threads libtest-mimic would run nothing, so zero is taken as one.
        arguments.test_threads = arguments.test_threads.map(|threads| threads.max(1));
        if let Some(threads) = arguments.test_threads {
            let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
        }

        let plan = Plan::new(&config, &self.extensions, &arguments, Arc::new(self.rerun));
        if plan.trials.len() == 1 {
            arguments.test_threads = Some(1);
        }
        let conclusion = libtest_mimic::run(&arguments, plan.trials);
        let verbose = arguments.nocapture || arguments.show_output;
        let empty =
            Some(plan.read_as_empty.load(Relaxed)).filter(|reads| *reads > 0).map(|reads| {
                format!("mirage: {} reads outside the recordings were taken as empty", count(reads))
            });
        let summaries = plan.ports.iter().map(|port| port.summary_text(verbose));
        for summary in empty.into_iter().chain(summaries).filter(|text| !text.is_empty()) {
            match arguments.format {
                Some(FormatSetting::Json) => eprintln!("{summary}"),
                _ => println!("{summary}"),
            }
        }
        conclusion.exit_code()
    }
}

fn refuse(error: &Error) -> ExitCode {
    eprintln!("error: {error}");
    ExitCode::from(2)
}

/// The manual's examples in Rust.
#[cfg(doctest)]
#[doc = include_str!("../../docs/fuzzing.md")]
#[doc = include_str!("../../docs/mirage-library.md")]
#[doc = include_str!("../../docs/testing-a-port.md")]
struct Manual;
