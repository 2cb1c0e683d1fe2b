//! The checks of the recordings themselves. Each is done once, for its own trial and for the
//! verdicts of all ports.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;
use shadowtest_evm::abi::Abi;
use shadowtest_recording::files::file_name;
use shadowtest_recording::report::{chain_faults, mismatch as explain};
use shadowtest_recording::{Backfill, Mismatch, Project, RecordingSet, Stored, chain, replay};

use super::conclude::{ProgressListener, Skip};
use crate::results::Results;
use crate::verdict::Failure;

/// Recordings, and what has come of checking them so far.
#[derive(Debug)]
pub struct Replays {
    /// The recordings.
    pub recordings: RecordingSet,
    checks: Vec<(Subject, OnceLock<Result<(), Failure>>)>,
    /// How many files have each name.
    file_names: HashMap<String, usize>,
    /// Whether any recordings were asked for.
    pub(super) are_expected: bool,
    pub(super) backfill: Arc<Backfill>,
    pub(super) results: Arc<Results>,
}

/// What a check is of, by its position in the recording set.
#[derive(Clone, Copy, Debug)]
enum Subject {
    Unreadable(usize),
    Transaction(usize, usize),
    Block(usize),
}

impl Replays {
    /// Nothing is run yet.
    pub fn new(recordings: RecordingSet, project: &Project, results: Arc<Results>) -> Self {
        let readable = recordings.readable.iter().enumerate();
        let transactions = readable.clone().flat_map(|(at, stored)| {
            (0..stored.listed().len()).map(move |position| Subject::Transaction(at, position))
        });
        let blocks = readable.filter(|(_, it)| it.is_whole()).map(|(at, _)| Subject::Block(at));
        let subjects = (0..recordings.unreadable.len())
            .map(Subject::Unreadable)
            .chain(transactions)
            .chain(blocks);
        let checks = subjects.map(|subject| (subject, OnceLock::new())).collect();

        let fixtures = recordings.readable.iter().filter_map(|it| it.fixture().map(String::from));
        let mut file_names = HashMap::new();
        for name in fixtures.chain(recordings.unreadable.iter().map(|file| file_name(&file.source)))
        {
            *file_names.entry(name).or_default() += 1;
        }
        let (backfill, are_expected) = (project.backfill.clone(), !project.fixtures.is_empty());
        Self { recordings, are_expected, checks, file_names, backfill, results }
    }

    /// The positions of its checks.
    pub fn checks(&self) -> std::ops::Range<usize> {
        0..self.checks.len()
    }

    /// The name of a check's trial.
    pub fn name(&self, check: usize) -> String {
        let RecordingSet { readable: recordings, unreadable } = &self.recordings;
        match self.checks[check].0 {
            Subject::Unreadable(at) => self.file_trial(&unreadable[at].source, None),
            Subject::Transaction(at, position) => match recordings[at].fixture() {
                Some(name) => self.file_trial(recordings[at].source(), Some(name)),
                None => format!("replay::{}", recordings[at].name(position)),
            },
            Subject::Block(at) => format!("chain::{}", recordings[at].number()),
        }
    }

    /// Runs a check, unless it has run. A recording that fails is no fault of a port, so it can
    /// only leave a verdict incomplete.
    pub fn run(&self, check: usize) -> Result<(), Failure> {
        let (subject, result) = &self.checks[check];
        let kept = |at: usize, position: Option<usize>| {
            let stored = &self.recordings.readable[at];
            let check = || match position {
                Some(position) => self.transaction(stored, position),
                None => self.block(stored),
            };
            self.results.of(|| Ok((stored.fingerprint(), position)), || Ok(check()))?
        };
        let run = || match *subject {
            Subject::Unreadable(at) => Err(self.recordings.unreadable[at].error.clone().into()),
            Subject::Transaction(at, position) => kept(at, Some(position)),
            Subject::Block(at) => kept(at, None),
        };
        result.get_or_init(run).clone()
    }

    /// Runs all checks on all threads. Returns the trials that fail, and how many it had to `skip`.
    pub(crate) fn failing(
        &self,
        skip: Skip<'_>,
        progress: &dyn ProgressListener,
    ) -> (Vec<(String, Failure)>, usize) {
        let (skipped, checks): (Vec<_>, Vec<_>) =
            self.checks().partition(|check| skip.is_some_and(|skip| skip(&self.name(*check))));
        progress.begin("replaying", checks.len());
        let failing = checks.into_par_iter().filter_map(|check| {
            let failure = self.run(check).err();
            progress.advance();
            failure.map(|failure| (self.name(check), failure))
        });
        (failing.collect(), skipped.len())
    }

    fn transaction(&self, stored: &Stored, position: usize) -> Result<(), Failure> {
        let mut case = stored.case(position)?;
        let mismatch = self.backfill.complete(stored, &mut case, |case| {
            let mismatch = replay(case)?;
            let lacks = mismatch.as_ref().map(Mismatch::lacks).unwrap_or_default();
            Ok((mismatch, lacks))
        });
        Err(Failure::incomplete(match mismatch {
            Ok(None) => return Ok(()),
            Ok(Some(mismatch)) => explain(&case, &mismatch, &Abi::default()),
            Err(error) => format!("{}: {error}", case.source.display()),
        }))
    }

    fn block(&self, stored: &Stored) -> Result<(), Failure> {
        let chained = chain(stored, &self.backfill)?;
        if chained.withdrawals_unchecked {
            let number = stored.number();
            eprintln!("note: the node lacks the state to check the withdrawals of block {number}");
        }
        match &chained.faults[..] {
            [] => Ok(()),
            faults => Err(Failure::incomplete(chain_faults(faults))),
        }
    }

    /// Files that share a name get their folder's name too.
    fn file_trial(&self, source: &Path, fixture: Option<&str>) -> String {
        let name = fixture.map_or_else(|| file_name(source), String::from);
        let holder =
            if file_name(source) == name { source.parent().unwrap_or(source) } else { source };
        let is_shared = self.file_names.get(&name) > Some(&1);
        let name = if is_shared { format!("{}/{name}", file_name(holder)) } else { name };
        // nextest reads the list line by line.
        format!("replay::{}", name.replace(char::is_control, " "))
    }
}
