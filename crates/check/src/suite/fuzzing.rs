//! The seeds and the mutated transactions of one port, and their totals.

use std::iter::repeat_with;
use std::sync::{Arc, Mutex, OnceLock};

use serde::{Deserialize, Serialize};
use shadowtest_evm::{Error, Result, lock};

use super::{Check, Suite, inputs, once};
use crate::fuzz::{BlockFuzzer, CorpusSequence, Deployed, Extension, Fuzzed, Fuzzer, Totals};
use crate::report;
use crate::results::CheckResult;
use crate::verdict::Failure;

/// The fuzzers of a port, and what has come of their checks.
#[expect(missing_debug_implementations, reason = "it is mostly caches")]
pub struct Fuzzing {
    extension: Extension,
    deployed: OnceLock<Result<Arc<Deployed>>>,
    fuzzer: OnceLock<Result<Fuzzer>>,
    block_fuzzer: OnceLock<Result<BlockFuzzer>>,
    seeds: Vec<OnceLock<Searched>>,
    mutated: Vec<OnceLock<Searched>>,
    /// The first is of the seeds, and the second of the mutated transactions.
    totals: [Mutex<Totals>; 2],
}

/// What came of a seed, or of mutating a transaction.
#[derive(Default, Serialize, Deserialize)]
struct Searched {
    failure: Option<Failure>,
    /// This check's totals, which are moved out when they are added to the port's.
    totals: Totals,
    invariants: Vec<String>,
    #[serde(skip)]
    corpus: Vec<CorpusSequence>,
}

impl Fuzzing {
    pub(super) fn new(seeds: u64, transactions: usize, extension: Extension) -> Self {
        let cells = |count| repeat_with(OnceLock::new).take(count).collect();
        let (seeds, mutated) = (cells(seeds as usize), cells(transactions));
        let (deployed, fuzzer, block_fuzzer, totals) = Default::default();
        Self { extension, deployed, fuzzer, block_fuzzer, seeds, mutated, totals }
    }

    /// The totals of the seeds, and of the mutated transactions, that have run.
    pub fn totals(&self) -> [Totals; 2] {
        self.totals.each_ref().map(|totals| lock(totals).clone())
    }

    /// The names of the invariants that the seeds have checked.
    pub fn invariants(&self) -> &[String] {
        let mut checked = self.seeds.iter().filter_map(OnceLock::get).map(|it| &it.invariants[..]);
        checked.find(|names| !names.is_empty()).unwrap_or_default()
    }

    /// The corpora of the seeds that have run.
    pub(super) fn corpus(&self) -> impl Iterator<Item = &CorpusSequence> {
        self.seeds.iter().filter_map(OnceLock::get).flat_map(|seed| &seed.corpus)
    }

    /// Whether a mutation of the transaction at this position has failed.
    pub(super) fn has_failed_on(&self, at: usize) -> bool {
        self.mutated[at].get().is_some_and(Searched::failed)
    }

    pub(super) fn run_seed(&self, suite: &Suite, at: usize) -> Result<(), Failure> {
        let fuzzer = self.fuzzer(suite)?;
        let search = || {
            fuzzer.seed_beside(
                &suite.proofs.proved(suite),
                at as u64,
                suite.spec.mutants.count() > 0,
            )
        };
        self.seeds[at].get_or_init(|| self.search(suite, Check::Seed(at), search)).verdict()
    }

    pub(super) fn mutate(&self, suite: &Suite, at: usize) -> Result<(), Failure> {
        let tx = &suite.shadows.transactions[at];
        let search = || self.block_fuzzer(suite)?.transaction(&tx.stored, tx.position);
        self.mutated[at].get_or_init(|| self.search(suite, Check::Mutation(at), search)).verdict()
    }

    pub(super) fn fuzzer(&self, suite: &Suite) -> Result<&Fuzzer> {
        once(&self.fuzzer, || {
            let (port, extension) = (suite.port()?.clone(), self.extension.clone());
            let deployed = self.deployed(suite)?.clone();
            Fuzzer::against(deployed, &suite.spec.fuzz, port, &suite.replays.backfill, extension)
        })
    }

    pub(super) fn deployed(&self, suite: &Suite) -> Result<&Arc<Deployed>> {
        let (spec, backfill) = (&suite.spec, &suite.replays.backfill);
        once(&self.deployed, || {
            Deployed::find(&spec.fuzz, spec.target, suite.recordings(), backfill).map(Arc::new)
        })
    }

    pub(super) fn block_fuzzer(&self, suite: &Suite) -> Result<&BlockFuzzer> {
        once(&self.block_fuzzer, || {
            let (port, backfill) = (suite.port()?.clone(), suite.replays.backfill.clone());
            Ok(BlockFuzzer::new(port, backfill, suite.spec.fuzz.mutations()))
        })
    }

    fn search(
        &self,
        suite: &Suite,
        check: Check,
        search: impl FnOnce() -> Result<Fuzzed>,
    ) -> Searched {
        let searched = inputs::result(suite, check, || {
            let (Fuzzed { mut totals, failure, supposed, corpus }, port) =
                (search()?, suite.port()?);
            totals.supposed = supposed.map(|it| report::counterexample(&it, port));
            let failure = failure.map(|it| Failure {
                verdict: it.verdict,
                report: report::counterexample(&it, port),
            });
            let invariants = self.extension.invariants().map(String::from).collect();
            Ok(Searched { failure, totals, invariants, corpus })
        });
        let failed = |error: Error| Searched { failure: Some(error.into()), ..Searched::default() };
        let mut searched = searched.unwrap_or_else(failed);
        let totals = &self.totals[usize::from(matches!(check, Check::Mutation(_)))];
        lock(totals).merge(&std::mem::take(&mut searched.totals));
        searched
    }
}

impl Searched {
    fn verdict(&self) -> Result<(), Failure> {
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl CheckResult for Searched {
    fn failed(&self) -> bool {
        self.failure.is_some()
    }
}
