//! From what the prover says of a function to the result of its trial.

use itertools::Itertools;
use shadowtest_evm::Result;
use shadowtest_recording::Target;
use shadowtest_symbolic::{Assumption, Layout, Obstacle, Outcome, Problem, constant_slots};

use super::{is_new, suggest};
use crate::entry_point::EntryPoint;
use crate::fuzz::{Fuzzer, Refutation, Unreached};
use crate::proof::{Given, Proof, attempt};
use crate::report;
use crate::suite::Suite;
use crate::verdict::Failure;

/// The search for a state that shows a difference gets this share of one seed's calls.
const SEARCH_SHARE: u64 = 4;

pub(super) fn run(suite: &Suite, at: usize) -> Result<Proof> {
    let (entry, port, budget) =
        (suite.proofs.entries(suite)[at], suite.port()?, suite.spec.proofs.budget());
    if is_new(port, entry) {
        return Ok(Proof::Open("the manifest accepts it as a new function".into()));
    }
    let mut problem = match suite.proofs.problem(suite, at) {
        Ok(problem) => problem,
        // The checks that run the port fail on this too.
        Err(error) => return Ok(Proof::Open(format!("its constructor could not be run: {error}"))),
    };
    let (mut outcome, mut given) = (suite.proofs.outcome(suite, at)?, Given::new());
    loop {
        let obstacle = match outcome {
            Outcome::Proved => return Ok(Proof::Proved(given)),
            Outcome::Bounded(times) => return Ok(Proof::Bounded(times, given)),
            Outcome::Open(obstacle @ (Obstacle::Undecided(_) | Obstacle::Difference(_))) => {
                obstacle
            }
            Outcome::Open(obstacle) => return Ok(Proof::Open(obstacle.to_string())),
        };
        let fuzzer = suite.fuzzing.fuzzer(suite)?;
        let (mut refutation, steps) = fuzzer.refute(port, &problem, budget, obstacle);
        let constants = match &refutation {
            Refutation::Unreached(unreached) => constants(fuzzer, &problem, budget.fuel, unreached),
            _ => Vec::new(),
        };
        if constants.is_empty() || constants.iter().any(|it| given.contains(it)) {
            let calls = suite.spec.fuzz.runs() * suite.spec.fuzz.steps() / SEARCH_SHARE;
            if !matches!(refutation, Refutation::Reached(_)) {
                refutation =
                    fuzzer.seek(entry, steps, calls)?.map_or(refutation, Refutation::Reached);
            }
            return Ok(conclude(suite, fuzzer, entry, problem, obstacle, refutation));
        }
        problem
            .assumptions
            .extend(constants.iter().filter_map(|it| Assumption::parse(it, Layout::Solidity).ok()));
        given.extend(constants);
        outcome = attempt(&problem, budget);
    }
}

/// The real values of the slots that a difference needs changed, and that nothing can change. A
/// port may well have a constant in the place of such a slot.
fn constants(fuzzer: &Fuzzer, problem: &Problem, fuel: u64, unreached: &Unreached) -> Given {
    let slots = unreached.needs.iter().filter_map(|need| need.slot);
    let slots = slots
        .filter(|slot| slot.bit_len() <= 32 && fuzzer.real_value(*slot).is_some())
        .collect_vec();
    // Other accounts with the same code have other values.
    let is_one_account = matches!(fuzzer.port.target, Target::Address(_));
    let constant =
        (is_one_account && !slots.is_empty()).then(|| constant_slots(problem, fuel, &slots));
    let equation = |slot| Some(format!("storage[{slot}] == {:#x}", fuzzer.real_value(slot)?));
    constant.into_iter().flatten().filter_map(equation).collect()
}

fn conclude(
    suite: &Suite,
    fuzzer: &Fuzzer,
    entry: EntryPoint,
    problem: Problem,
    obstacle: Obstacle,
    refutation: Refutation,
) -> Proof {
    let port = &*fuzzer.port;
    let accepted = port.accepts.iter().find(|accept| accept.unproved() == Some(entry));
    match (refutation, accepted) {
        (Refutation::Reached(mut failure), _) => {
            fuzzer.keep(&mut failure);
            Proof::Differs(Failure {
                verdict: failure.verdict,
                report: report::counterexample(&failure, port),
            })
        }
        (
            Refutation::Unreached(_) | Refutation::Unconfirmed(Obstacle::Preimage(_)),
            Some(accept),
        ) => Proof::Open(format!(
            "the codes differ where nobody has been, as the manifest accepts: {}",
            accept.reason
        )),
        (Refutation::Unreached(unreached), None) => {
            let again = |problem: &Problem| match fuzzer
                .refute(port, problem, suite.spec.proofs.budget(), obstacle)
                .0
            {
                Refutation::Unreached(unreached) => Some(unreached),
                _ => None,
            };
            let assumptions = suggest::assumptions(&unreached, problem, again);
            Proof::Unreached(Failure::incomplete(report::unreached(
                &unreached,
                &assumptions,
                entry,
                port,
            )))
        }
        (Refutation::Unconfirmed(obstacle @ Obstacle::Preimage(_)), None) => {
            Proof::Unreached(Failure::incomplete(report::needs_preimage(obstacle, entry, port)))
        }
        (Refutation::Unconfirmed(obstacle), _) => Proof::Open(obstacle.to_string()),
        (Refutation::Supposed, _) => {
            Proof::Open("the codes differ if a known contract answers as it was not seen to".into())
        }
    }
}
