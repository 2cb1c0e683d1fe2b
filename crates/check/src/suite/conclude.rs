//! Works out a port's verdict. It adds to the trials what none of them sees alone: what no check
//! exercised, and whether the chain would take the code at all.

use revm::context::Cfg;
use shadowtest_evm::{Result, Sides};

use super::{Check, Suite};
use crate::conclusion::{Conclusion, Finding};
use crate::coverage::{Coverage, merge_sides};
use crate::entry_point::EntryPoint;
use crate::port::Port;
use crate::report;
use crate::verdict::{Failure, Verdict};

/// Hears how the checks are getting on.
pub trait ProgressListener: Sync {
    /// This many checks of one kind are next.
    fn begin(&self, _kind: &str, _checks: usize) {}
    /// One is done.
    fn advance(&self) {}
}

impl ProgressListener for () {}

/// Says, of a trial's name, whether it is to be left out.
pub type Skip<'a> = Option<&'a (dyn Fn(&str) -> bool + Sync)>;

impl Conclusion {
    /// Runs every check that has not run yet, but for those to `skip`.
    pub fn new(suite: &Suite, skip: Skip<'_>, progress: &dyn ProgressListener) -> Result<Self> {
        let port = suite.port()?;
        let (unreplayed, mut skipped) = suite.replays.failing(skip, progress);
        let mut failures = Vec::new();
        let (shadows, fuzzing) =
            suite.checks().partition(|check| matches!(check, Check::Shadow(_)));
        let proofs: Vec<_> = suite.proof_checks().collect();
        for (kind, mut checks) in
            [("shadowing", shadows), ("proving", proofs), ("fuzzing", fuzzing)]
        {
            skipped +=
                checks.extract_if(.., |it| skip.is_some_and(|skip| skip(&suite.name(*it)))).count();
            progress.begin(kind, checks.len());
            let failing = suite.failing(checks.into_iter(), || progress.advance());
            failures
                .extend(failing.into_iter().map(|(check, failure)| (suite.name(check), failure)));
        }
        failures.sort_by_key(|(_, failure)| std::cmp::Reverse(failure.verdict));

        let (mut coverage, ran, unchecked) = {
            let summary = suite.shadows.summary();
            (summary.coverage.clone(), summary.ran, summary.unchecked())
        };
        suite
            .fuzzing
            .totals()
            .iter()
            .for_each(|totals| merge_sides(&mut coverage, &totals.coverage));
        let mut findings = undeployable(suite, port, &coverage.expected);
        let (recordings, fuzz) = (suite.recordings(), &suite.spec.fuzz);
        // With the deployed code in a file and no recordings asked for, fuzzing alone is a run.
        let needs_traffic =
            suite.replays.are_expected || !fuzz.has_deployed_code() || fuzz.seeds() == 0;
        if ran == 0 && needs_traffic && unchecked == 0 {
            let has_none = recordings.readable.is_empty() && recordings.unreadable.is_empty();
            findings.push(if has_none {
                Finding::NoRecordings
            } else {
                Finding::NeverRan(port.target)
            });
        }
        if let (0, saved @ 1..) = (fuzz.seeds(), fuzz.saved_failures(port)?.len()) {
            findings.push(Finding::SavedFailuresIdle(saved));
        }

        let proofs = suite.proofs.results();
        let unproved = never_succeeded(&coverage, port).filter(|entry| {
            !proofs.iter().any(|(of, proof)| *of == entry.as_proved() && proof.is_proved())
        });
        let (untested, missing): (_, Vec<_>) =
            unproved.partition(|entry| port.untested(*entry).is_some());
        // Fuzzing stops at its first failure, so the functions that it has not reached say little.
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

    /// The result of the `summary::` trial. A failed trial that `is_shown` already is not repeated.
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
    // A port that never ran is reported as that, and not function by function.
    if coverage.actual.codes().next().is_some() {
        missing.extend(coverage.actual.never_succeeded(port.declared()));
    }
    missing.into_iter()
}

fn undeployable(suite: &Suite, port: &Port, deployed: &Coverage) -> Vec<Finding> {
    let (rules, code) = (port.target.newest_rules(suite.recordings()), &port.artifact.runtime);
    let (limit, init_limit) = (rules.cfg_env.max_code_size(), rules.cfg_env.max_initcode_size());
    // Deployed code over the size limit shows that its chain has a different limit.
    let has_limits = deployed.codes().all(|deployed| deployed.len() <= limit);
    let sizes = [(false, code.len(), limit), (true, port.init_code_size(), init_limit)];
    let too_large = sizes.into_iter().find(|(_, size, limit)| has_limits && size > limit);
    let too_large =
        too_large.map(|(init_code, size, limit)| Finding::TooLarge { init_code, size, limit });
    let reserved =
        code.original_byte_slice().starts_with(&[0xef]).then_some(Finding::ReservedPrefix);
    too_large.into_iter().chain(reserved).collect()
}
