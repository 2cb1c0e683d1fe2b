//! The `mirage::` trials: a user's agent, and the checks of the engine itself.

use std::process::ExitCode;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use libtest_mimic::Arguments;
use shadowtest::mirage::{Agent, SelfTest};
use shadowtest::recording::RecordingSet;
use shadowtest::{Config, Error};

use crate::plan::{self, Work};
use crate::{Harness, refuse};

impl Harness {
    /// Runs `agent` on a fork in place of the other checks. Each of its invariants is a trial.
    pub fn run_agent(self, agent: Agent) -> ExitCode {
        let config = match self.options.and_then(|options| Config::load_without_ports(&options)) {
            Ok(config) => config,
            Err(error) => return refuse(&error),
        };
        let names: Vec<_> = agent.invariants().map(|name| format!("mirage::{name}")).collect();
        if names.is_empty() {
            return refuse(&Error::Config(
                "nothing was checked: the agent has no invariant".into(),
            ));
        }
        let (verdicts, rerun) =
            (Arc::new(LazyLock::new(move || agent.run(&config.project))), self.rerun.into());
        let trials = names.into_iter().enumerate().map(|(at, name)| {
            let verdicts = verdicts.clone();
            plan::trial(name, vec![Box::new(move || verdicts[at].clone().map(|()| None))], &rerun)
        });
        libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
    }
}

/// The engine's own checks. They count the reads outside the recordings in `read_as_empty`.
pub(crate) fn self_tests(
    recordings: &RecordingSet,
    read_as_empty: &Arc<AtomicUsize>,
) -> Vec<(String, Work)> {
    let trial = |test: SelfTest| {
        let (name, empty) = (format!("mirage::{test}"), read_as_empty.clone());
        let check = move || {
            empty.fetch_add(test.check()?, Relaxed);
            Ok(None)
        };
        (name, Box::new(check) as Work)
    };
    SelfTest::all(recordings).map(trial).collect()
}
