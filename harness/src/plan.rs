//! The list of trials. A trial's data is loaded only when it runs, and `--exact` goes from a name
//! straight to its recording, since nextest makes this list once for every trial.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use libtest_mimic::{Arguments, Completion, Trial};
use shadowtest::fuzz::Extension;
use shadowtest::primitives::B256;
use shadowtest::recording::Focus;
use shadowtest::report::NO_RECORDINGS;
use shadowtest::{Config, pasted};

use crate::Rerun;
#[cfg(feature = "mirage")]
use crate::mirage::self_tests;
use crate::port::PortTrials;

/// A trial's work. It fails with a report, and may pass with the reason why it is to be ignored.
pub(crate) type Work = Box<dyn FnOnce() -> Result<Option<String>, String> + Send>;

pub(crate) struct Plan {
    pub(crate) trials: Vec<Trial>,
    pub(crate) ports: Vec<Arc<PortTrials>>,
    /// The reads outside the recordings that `mirage::` trials have taken as empty.
    pub(crate) read_as_empty: Arc<AtomicUsize>,
}

/// Checks by name. Recordings of the same transaction share a name, and so a trial.
#[derive(Default)]
struct Checks {
    named: Vec<(String, Vec<Work>)>,
    positions: HashMap<String, usize>,
}

impl Plan {
    pub(crate) fn new(
        config: &Config,
        extensions: &[(String, Extension)],
        arguments: &Arguments,
        rerun: Arc<Rerun>,
    ) -> Self {
        let read_as_empty = Arc::default();
        let has_code = config.ports.iter().any(|port| port.fuzz.has_deployed_code());
        if config.project.fixtures.is_empty() && config.project.fixtures_optional && !has_code {
            let trials = config.ports.iter().map(|port| without_recordings(&port.name, arguments));
            return Self { trials: trials.collect(), ports: Vec::new(), read_as_empty };
        }
        let exact = arguments.filter.as_deref().filter(|_| arguments.exact);
        let focus = exact.map_or(Focus::All, focus_of);
        let (mut checks, mut ports) = gather(config, extensions, arguments, &focus, &read_as_empty);
        if focus != Focus::All && !exact.is_some_and(|name| checks.positions.contains_key(name)) {
            (checks, ports) = gather(config, extensions, arguments, &Focus::All, &read_as_empty);
        }
        let mut trials: Vec<_> =
            checks.named.into_iter().map(|(name, checks)| trial(name, checks, &rerun)).collect();
        if exact.is_some() {
            trials.retain(|trial| !arguments.is_filtered_out(trial));
        }
        Self { trials, ports, read_as_empty }
    }
}

pub(crate) fn trial(name: String, checks: Vec<Work>, rerun: &Arc<Rerun>) -> Trial {
    let (rerun, trial) = (rerun.clone(), name.clone());
    Trial::ignorable_test(name, move || {
        let (mut reports, mut completion) = (Vec::new(), Completion::Completed);
        for check in checks {
            match check() {
                Ok(None) => {}
                Ok(Some(reason)) => completion = Completion::ignored_with(reason),
                Err(report) => reports.push(report),
            }
        }
        if reports.is_empty() {
            return Ok(completion);
        }
        Err(format!("{}\n\nTo run it again:\n  {}", reports.join("\n\n"), rerun.of(&trial)).into())
    })
}

fn gather(
    config: &Config,
    extensions: &[(String, Extension)],
    arguments: &Arguments,
    focus: &Focus,
    read_as_empty: &Arc<AtomicUsize>,
) -> (Checks, Vec<Arc<PortTrials>>) {
    let replays = Arc::new(config.replays(focus));
    let (recordings, mut checks) = (&replays.recordings, Checks::default());
    let exact = arguments.filter.as_deref().filter(|_| arguments.exact);
    for check in replays.checks() {
        let (name, replays) = (replays.name(check), replays.clone());
        checks.add(
            name,
            Box::new(move || replays.run(check).map(|()| None).map_err(|failure| failure.report)),
        );
    }

    let ports = config.ports.iter().map(|spec| {
        let extension = extensions
            .iter()
            .find(|(name, _)| *name == spec.name)
            .map(|(_, extension)| extension.clone());
        Arc::new(PortTrials::new(spec, replays.clone(), config, extension.unwrap_or_default()))
    });
    let ports: Vec<_> = ports.collect();
    for (name, check) in ports.iter().flat_map(|port| port.trials(exact)) {
        checks.add(name, check);
    }
    for port in &ports {
        let (port, arguments) = (port.clone(), arguments.clone());
        checks.add(
            format!("summary::{}", port.name()),
            Box::new(move || {
                port.summarise(&arguments).map(|()| None).map_err(|failure| failure.report)
            }),
        );
    }
    if checks.named.is_empty() {
        let cause = if recordings.readable.is_empty() {
            NO_RECORDINGS
        } else {
            "the recordings hold no transactions"
        };
        checks.add(
            "replay::nothing".into(),
            Box::new(move || Err(format!("nothing was checked: {cause}"))),
        );
    }
    let asked_for = arguments.filter.as_ref().is_some_and(|filter| filter.starts_with("mirage"));
    if asked_for || config.mirage.trials == Some(true) {
        self_tests(recordings, read_as_empty)
            .into_iter()
            .for_each(|(name, test)| checks.add(name, test));
    }
    (checks, ports)
}

#[cfg(not(feature = "mirage"))]
fn self_tests(
    _: &shadowtest::recording::RecordingSet,
    _: &Arc<AtomicUsize>,
) -> Vec<(String, Work)> {
    let cause = "this build of shadowtest-harness lacks the `mirage` feature";
    vec![("mirage::all".into(), Box::new(|| Err(cause.into())))]
}

/// A listed trial can only be flagged as ignored, while one that runs can say why.
fn without_recordings(port: &str, arguments: &Arguments) -> Trial {
    let forced = arguments.ignored || arguments.include_ignored;
    let trial = Trial::ignorable_test(format!("summary::{port}"), move || {
        if forced { Err(NO_RECORDINGS.into()) } else { Ok(Completion::ignored_with(NO_RECORDINGS)) }
    });
    trial.with_ignored_flag(forced || arguments.list)
}

/// What has to be opened to find the trial with this name.
fn focus_of(name: &str) -> Focus {
    let parts: Vec<_> = name.split("::").collect();
    match parts[..] {
        ["replay", file] => Focus::File(file.rsplit('/').next().unwrap_or(file).into()),
        ["chain", block]
        | ["mirage", _, block]
        | ["replay", block, _, _]
        | ["shadow" | "fuzz_block", _, block, _, _] => {
            block.parse().map_or(Focus::All, Focus::Block)
        }
        _ => Focus::All,
    }
}

/// Hashes in names are lower case, however they are pasted.
pub(crate) fn normalise(filter: String) -> String {
    let filter = filter.trim();
    let (path, last) = filter.split_at(filter.rfind("::").map_or(0, |at| at + 2));
    pasted::<B256>(last).map_or(filter.into(), |hash| format!("{path}{hash}"))
}

impl Checks {
    fn add(&mut self, name: String, check: Work) {
        let position = *self.positions.entry(name).or_insert_with_key(|name| {
            self.named.push((name.clone(), Vec::new()));
            self.named.len() - 1
        });
        self.named[position].1.push(check);
    }
}
