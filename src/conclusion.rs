//! A port's one verdict, which `cargo test`, nextest and the certificate all take from here. It adds
//! to the trials what none of them sees alone: what no check exercised, and whether the chain would
//! take the code at all.

use revm::context::Cfg;

use crate::coverage::Coverage;
use crate::entry_point::EntryPoint;
use crate::error::Result;
use crate::exam::{Check, Exam};
use crate::outcome::Sides;
use crate::port::{Port, Target};
use crate::report;
use crate::verdict::{Failure, Verdict};

/// What all checks of a port come to. Mutants measure the checks, and so have no part in it.
#[derive(Clone, Debug)]
pub struct Conclusion {
    /// The worst of the failures and the findings.
    pub verdict: Verdict,
    /// The port's trials that failed, by name, the gravest first.
    pub failures: Vec<(String, Failure)>,
    /// The same for the trials of the recordings themselves.
    pub unreplayed: Vec<(String, Failure)>,
    /// What is wrong beyond those.
    pub findings: Vec<Finding>,
    /// The entry points that never succeeded, and that the manifest accepts so.
    pub untested: Vec<EntryPoint>,
    /// How many trials were left out. They neither fail nor vouch for anything.
    pub skipped: usize,
}

/// Something wrong that is no single trial's failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The runtime code, or else the code that creates it, is longer than the chain allows.
    TooLarge {
        /// Whether it is the code that creates it.
        init_code: bool,
        /// In bytes.
        size: usize,
        /// The chain's limit.
        limit: usize,
    },
    /// The code starts with the byte that EIP-3541 reserves.
    ReservedPrefix,
    /// There are no recordings, and no file of the deployed code stands in for them.
    NoRecordings,
    /// No recorded transaction runs this.
    NeverRan(Target),
    /// No check got these to succeed.
    NeverSucceeded(Vec<EntryPoint>),
    /// This many saved failures did not run, since there are no seeds.
    SavedFailuresIdle(usize),
}

/// Hears how the checks are getting on.
pub trait Progress: Sync {
    /// This many checks of one kind are next.
    fn begin(&self, _kind: &str, _checks: usize) {}
    /// One is done.
    fn advance(&self) {}
}

impl Progress for () {}

/// Says, of a trial's name, whether it is to be left out.
pub type Skip<'a> = Option<&'a (dyn Fn(&str) -> bool + Sync)>;

impl Finding {
    /// What it means for the port.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::TooLarge { .. } | Self::ReservedPrefix => Verdict::Differs,
            _ => Verdict::Incomplete,
        }
    }
}

impl Conclusion {
    /// Runs every check that has not run yet, but for those to `skip`.
    pub fn new(exam: &Exam, skip: Skip<'_>, progress: &dyn Progress) -> Result<Self> {
        let port = exam.port()?;
        let (unreplayed, mut skipped) = exam.replays.failing(skip, progress);
        let mut failures = Vec::new();
        let (shadows, fuzzing) = exam.checks().partition(|check| matches!(check, Check::Shadow(_)));
        for (kind, mut checks) in [("shadowing", shadows), ("fuzzing", fuzzing)] as [(_, Vec<_>); 2]
        {
            skipped +=
                checks.extract_if(.., |it| skip.is_some_and(|skip| skip(&exam.name(*it)))).count();
            progress.begin(kind, checks.len());
            let failing = exam.failing(checks.into_iter(), || progress.advance());
            failures
                .extend(failing.into_iter().map(|(check, failure)| (exam.name(check), failure)));
        }
        failures.sort_by_key(|(_, failure)| std::cmp::Reverse(failure.verdict));

        let (mut coverage, ran, unchecked) = {
            let summary = exam.summary()?;
            (summary.coverage.clone(), summary.ran, summary.unchecked())
        };
        exam.fuzzed().iter().for_each(|totals| coverage.merge(&totals.coverage));
        let mut findings = undeployable(exam, port, &coverage.expected);
        let (library, fuzz) = (exam.library(), &exam.spec.fuzz);
        // With the deployed code in a file and no recordings asked for, fuzzing alone is a run.
        let needs_traffic =
            exam.expects_recordings || !fuzz.has_deployed_code() || fuzz.seeds() == 0;
        if ran == 0 && needs_traffic && unchecked == 0 {
            let has_none = library.recordings.is_empty() && library.unreadable.is_empty();
            findings.push(if has_none {
                Finding::NoRecordings
            } else {
                Finding::NeverRan(port.target)
            });
        }
        if let (0, saved @ 1..) = (fuzz.seeds(), fuzz.saved_failures(port)?.len()) {
            findings.push(Finding::SavedFailuresIdle(saved));
        }

        let (untested, missing): (_, Vec<_>) =
            never_succeeded(&coverage, port).partition(|entry| port.untested(*entry).is_some());
        // A search ends with its first failure, so what it has left out by then says little.
        let is_cut_short = failures.iter().any(|(name, _)| name.starts_with("fuzz::"));
        if !missing.is_empty() && !is_cut_short && !findings.contains(&Finding::NoRecordings) {
            findings.push(Finding::NeverSucceeded(missing));
        }

        let verdicts = failures.iter().chain(&unreplayed).map(|(_, failure)| failure.verdict);
        let verdict = verdicts.chain(findings.iter().map(Finding::verdict)).max();
        Ok(Self {
            verdict: verdict.unwrap_or(Verdict::Passed),
            failures,
            unreplayed,
            findings,
            untested,
            skipped,
        })
    }

    /// The result of the `summary::` trial. A failed trial that `is_shown` by itself is only counted.
    pub fn result(&self, port: &Port, is_shown: impl Fn(&str) -> bool) -> Result<(), Failure> {
        match self.verdict {
            Verdict::Passed => Ok(()),
            verdict => Err(Failure { verdict, report: report::conclusion(self, port, is_shown) }),
        }
    }
}

fn never_succeeded(
    coverage: &Sides<Coverage>,
    port: &Port,
) -> impl Iterator<Item = EntryPoint> + use<> {
    let mut missing = coverage.expected.never_succeeded([]);
    // A port that never ran has that for its gap.
    if coverage.actual.codes().next().is_some() {
        missing.extend(coverage.actual.never_succeeded(port.declared()));
    }
    missing.into_iter()
}

fn undeployable(exam: &Exam, port: &Port, deployed: &Coverage) -> Vec<Finding> {
    let (rules, code) = (port.target.newest_rules(exam.library()), &port.artifact.runtime);
    let (limit, init_limit) = (rules.cfg_env.max_code_size(), rules.cfg_env.max_initcode_size());
    // Deployed code over the limit shows that its chain has another.
    let has_limits = deployed.codes().all(|deployed| deployed.len() <= limit);
    let sizes = [(false, code.len(), limit), (true, port.init_code_size(), init_limit)];
    let too_large = sizes.into_iter().find(|(_, size, limit)| has_limits && size > limit);
    let too_large =
        too_large.map(|(init_code, size, limit)| Finding::TooLarge { init_code, size, limit });
    let reserved =
        code.original_byte_slice().starts_with(&[0xef]).then_some(Finding::ReservedPrefix);
    too_large.into_iter().chain(reserved).collect()
}
