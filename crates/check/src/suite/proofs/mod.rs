//! The proofs of one port.

mod mutants;
mod suggest;
mod trial;

use std::iter::repeat_with;
use std::sync::OnceLock;

use alloy_primitives::Address;
use revm::bytecode::Bytecode;
use shadowtest_evm::Result;
use shadowtest_symbolic::{FlowGraph, Outcome, Problem};

use super::{Check, Suite, inputs, once};
use crate::entry_point::EntryPoint;
use crate::fuzz::Proved;
use crate::port::Port;
use crate::proof::{Proof, Subject, attempt};
use crate::verdict::Failure;

/// The functions of a port, and what has come of proving them.
#[derive(Default)]
#[expect(missing_debug_implementations, reason = "it is mostly caches")]
pub struct Proofs {
    listed: OnceLock<Result<Listed>>,
    code: OnceLock<Result<Bytecode>>,
}

struct Listed {
    subject: Subject,
    /// One for each of its entry points.
    results: Vec<Results>,
}

#[derive(Default)]
struct Results {
    /// What the prover says by itself.
    outcome: OnceLock<Result<Outcome>>,
    trial: OnceLock<Result<Proof>>,
    /// Where its calls can go in the port, for the mutants.
    graph: OnceLock<FlowGraph>,
}

impl Proofs {
    /// The functions whose trials have run, with their results.
    pub fn results(&self) -> Vec<(EntryPoint, &Proof)> {
        let listed = self.listed.get().into_iter().flatten();
        let all = listed.flat_map(|it| it.subject.entries.iter().zip(&it.results));
        all.filter_map(|(entry, results)| Some((*entry, results.trial.get()?.as_ref().ok()?)))
            .collect()
    }

    /// The account that the proofs are about, unless they hold for any.
    pub fn address(&self) -> Option<Address> {
        self.listed.get()?.as_ref().ok()?.subject.address
    }

    /// There are none if the port or the deployed code cannot be had, which other checks report.
    pub(super) fn entries<'a>(&'a self, suite: &Suite) -> &'a [EntryPoint] {
        let listed = (suite.spec.proofs.effort() > 0).then(|| self.listed(suite).ok()).flatten();
        listed.map_or(&[], |listed| &listed.subject.entries)
    }

    pub(super) fn run(&self, suite: &Suite, at: usize) -> Result<(), Failure> {
        self.proof(suite, at)?.failure().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn proof(&self, suite: &Suite, at: usize) -> Result<&Proof> {
        once(&self.listed(suite)?.results[at].trial, || {
            inputs::result(suite, Check::Proof(at), || trial::run(suite, at))
        })
    }

    /// What the fuzzer need not spend its calls on.
    pub(super) fn proved(&self, suite: &Suite) -> Proved {
        let all = self.entries(suite);
        let is_proved = |at: &usize| matches!(self.outcome(suite, *at), Ok(Outcome::Proved));
        let (proved, others): (Vec<_>, Vec<_>) = (0..all.len()).partition(is_proved);
        Proved {
            entries: proved.into_iter().map(|at| all[at]).collect(),
            others: others.into_iter().filter_map(|at| self.problem(suite, at).ok()).collect(),
        }
    }

    fn listed(&self, suite: &Suite) -> Result<&Listed> {
        once(&self.listed, || {
            let subject = Subject::new(suite.fuzzing.deployed(suite)?, suite.port()?);
            let results = repeat_with(Default::default).take(subject.entries.len()).collect();
            Ok(Listed { subject, results })
        })
    }

    fn problem(&self, suite: &Suite, at: usize) -> Result<Problem> {
        let (subject, port) = (&self.listed(suite)?.subject, suite.port()?);
        Ok(subject.problem(
            subject.entries[at],
            port,
            once(&self.code, || placed_code(suite, port))?,
        ))
    }

    fn outcome(&self, suite: &Suite, at: usize) -> Result<Outcome> {
        let outcome = || Ok(attempt(&self.problem(suite, at)?, suite.spec.proofs.budget()));
        once(&self.listed(suite)?.results[at].outcome, outcome).copied()
    }
}

fn is_new(port: &Port, entry: EntryPoint) -> bool {
    matches!(entry, EntryPoint::Function(it) if port.accepts.iter().any(|accept| accept.calls_new(it)))
}

/// Only a port with a constructor needs a world to get its code.
fn placed_code(suite: &Suite, port: &Port) -> Result<Bytecode> {
    match port.constructor {
        Some(_) => suite.fuzzing.fuzzer(suite)?.placed_code(port),
        None => Ok(port.artifact.runtime.clone()),
    }
}
