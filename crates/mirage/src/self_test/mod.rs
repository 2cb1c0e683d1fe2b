//! The engine's self-tests, which run as the `mirage::` trials.

mod blocks;
mod branches;
mod model;
mod tiers;
mod trading;

use std::fmt;
use std::sync::Arc;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};
use shadowtest_recording::{RecordingSet, Stored};

type Generated = fn() -> Result<(), String>;
type OnRecording = fn(&Arc<Stored>) -> Result<usize, String>;

const GENERATED: [(&str, Generated); 11] = [
    ("local_beats_cache_beats_upstream", tiers::local_beats_cache_beats_upstream),
    ("warm_read_makes_no_request", tiers::warm_read_makes_no_request),
    ("expiry_refetches", tiers::expiry_refetches),
    ("historical_reads_are_pinned", tiers::historical_reads_are_pinned),
    ("branches_are_isolated", branches::are_isolated),
    ("baseline_never_changes", branches::baseline_never_changes),
    ("overlay_grows_only_with_its_writes", branches::overlay_grows_only_with_its_writes),
    ("classification_is_deterministic", trading::classification_is_deterministic),
    ("aggregated_swap_is_applied", trading::aggregated_swap_is_applied),
    ("exact_equals_all", trading::exact_equals_all),
    ("parallel_equals_sequential", trading::parallel_equals_sequential),
];

const RECORDED: [(&str, OnRecording); 2] = [
    ("exact_equals_all", blocks::exact_equals_all),
    ("parallel_equals_sequential", blocks::parallel_equals_sequential),
];

/// One self-test. It is displayed as its trial's name without the `mirage::` prefix.
#[derive(Clone, Debug)]
pub struct SelfTest(&'static str, Subject);

#[derive(Clone, Debug)]
enum Subject {
    Generated(Generated),
    OnRecording(OnRecording, Arc<Stored>),
}

impl SelfTest {
    /// The self-tests on generated input, and those on each whole block of `recordings`.
    pub fn all(recordings: &RecordingSet) -> impl Iterator<Item = Self> {
        // Block 0 has no parent to fork from.
        let whole = recordings.readable.iter().filter(|it| it.is_whole() && it.number() > 0);
        let recorded = whole.flat_map(|stored| {
            RECORDED.map(|(name, check)| Self(name, Subject::OnRecording(check, stored.clone())))
        });
        GENERATED
            .map(|(name, check)| Self(name, Subject::Generated(check)))
            .into_iter()
            .chain(recorded)
    }

    /// Runs the self-test, and returns how many reads outside the recording were taken as empty.
    pub fn check(&self) -> Result<usize, String> {
        match &self.1 {
            Subject::Generated(check) => check().map(|()| 0),
            Subject::OnRecording(check, stored) => check(stored),
        }
    }
}

impl fmt::Display for SelfTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.1 {
            Subject::Generated(_) => f.write_str(self.0),
            Subject::OnRecording(_, stored) => write!(f, "{}::{}", self.0, stored.number()),
        }
    }
}

/// Checks a property on seeded inputs. A failure shows the smallest input that shrinking found.
fn for_all<S: Strategy>(
    inputs: S,
    holds: impl Fn(S::Value) -> TestCaseResult,
) -> Result<(), String> {
    let config = Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new(config).run(&inputs, holds).map_err(|failure| failure.to_string())
}
