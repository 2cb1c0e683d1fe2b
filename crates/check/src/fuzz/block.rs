//! Mutations of real transactions: of their calldata, or of one call that the contract received.
//! That call is made again from the state in which it arrived, so a changed swap finds its tokens
//! paid and has the real router as its sender.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use alloy_primitives::{Address, U256};
use revm::bytecode::Bytecode;
use shadowtest_evm::{Error, Result, Unknown, World, lock};
use shadowtest_recording::{Backfill, Case, Mismatch, Stored};

use super::arrival::{Arrival, arrivals};
use super::executor::DifferentialExecutor;
use super::experiment::{Agreed, Experiments};
use super::extension::Extension;
use super::failure::Counterexample;
use super::feedback::Feedback;
use super::generate::{Callees, Dictionary, Generator, edit};
use super::initial_state::{GasLimit, InitialState};
use super::rng::Rng;
use super::targets::FuzzTargets;
use super::totals::Totals;
use super::{Fuzzed, Step, recorded};
use crate::calldata;
use crate::calldata::{WordKind, read};
use crate::code::Program;
use crate::port::{Port, Sites};
use crate::trace::RunSetup;

/// Mutates the real transactions of one port.
#[derive(Debug)]
pub(crate) struct BlockFuzzer {
    port: Arc<Port>,
    backfill: Arc<Backfill>,
    mutations: u64,
    /// The functions of each deployed code that has been met.
    targets: Mutex<Vec<(Bytecode, Arc<FuzzTargets>)>>,
}

impl BlockFuzzer {
    /// A fuzzer that makes this many `mutations` of each transaction.
    pub(crate) fn new(port: Arc<Port>, backfill: Arc<Backfill>, mutations: u64) -> Self {
        Self { port, backfill, mutations, targets: Mutex::default() }
    }

    /// Mutates the transaction at `position`, the same way every time.
    pub(crate) fn transaction(&self, stored: &Stored, position: usize) -> Result<Fuzzed> {
        let (port, mut case) = (&*self.port, stored.case(position)?);
        let mutate = |case: &Case| self.mutate(port, case);
        let fuzzed = match self.backfill.complete(stored, &mut case, mutate) {
            // What the node does not have is empty for both codes, as it is without a node.
            Err(Error::Node(_)) => mutate(&case)?.0,
            other => other?,
        };
        fuzzed.ok_or_else(|| {
            Error::invalid(
                &case.source,
                "the deployed code does not replay this transaction; its replay:: trial says why",
            )
        })
    }

    /// Like [`Self::transaction`] for a mutant of the port, with only recorded or saved state.
    pub(crate) fn offline(&self, port: &Port, stored: &Stored, position: usize) -> Result<Fuzzed> {
        let mut case = stored.case(position)?;
        self.backfill.recall(&mut case)?;
        Ok(self.mutate(port, &case)?.0.unwrap_or_default())
    }

    fn mutate(&self, port: &Port, case: &Case) -> Result<(Option<Fuzzed>, Vec<Unknown>)> {
        let trace = RunSetup::faithful(case, port.target).run()?;
        if let Some(mismatch) = Mismatch::of(case, &trace.run) {
            return Ok((None, mismatch.lacks()));
        }
        let (mut totals, received) = (Totals::default(), recorded::received(&trace));
        let implementation = Sites::of(&trace.frames).implementation;
        let deployed = implementation.and_then(|address| case.recorded.pre.code_of(address));
        let (Some(deployed), false) = (deployed, received.is_empty()) else {
            return Ok((Some(Fuzzed { totals, ..Fuzzed::default() }), Vec::new()));
        };
        let targets = self.targets(deployed);

        // A quarter of the mutations go to the transaction's own calldata. The rest go to the calls
        // that the contract received, and mostly to those that write storage.
        let mut rng = Rng::new(U256::from_be_bytes(case.recorded.hash.0).wrapping_to());
        let weighted: Vec<_> = received
            .iter()
            .flat_map(|&at| std::iter::repeat_n(at, if trace.stores_within(at) { 6 } else { 1 }))
            .collect();
        let mut shares = vec![0_u64; trace.frames.len()];
        for turn in 0..self.mutations {
            let own = turn % 4 == 3 && !trace.frames[0].call.creates();
            shares[if own { 0 } else { weighted[rng.below(weighted.len())] }] += 1;
        }
        let wanted = (0..shares.len()).filter(|&at| shares[at] > 0).collect();
        let (mut lacks, extension) = (BTreeSet::new(), Extension::default());
        let mut experiments = Experiments::default();
        for Arrival { at, call, changes, transient, warm } in arrivals(case, &wanted)? {
            let mut world = World { transient, ..case.recorded.pre.clone() };
            world.apply(&changes);
            let real = Step::from(&call);
            let name = format!("the state in which call {at} of the transaction arrived");
            let (env, sites) =
                ((*case.env).clone(), Sites::of(&trace.frames[at..trace.frames[at].after]));
            let initial = InitialState::new(name, world, env, call.to, port.target, sites);
            let initial = InitialState {
                origin: Some(case.recorded.sender),
                gas: GasLimit::Real(call.gas),
                warm,
                ..initial
            };
            let targets =
                if received.contains(&at) { targets.at(call.to) } else { FuzzTargets::default() };
            let mut executor = DifferentialExecutor::new(&initial, &targets, port, &extension)?;
            let (mut worlds, mut feedback) = (executor.start(), Feedback::disabled());
            let stored: Vec<_> = changes.writes.iter().map(|write| write.1).collect();
            let (dictionary, now) = (&Dictionary::default(), case.block.header.timestamp);
            let mut generator = Generator {
                rng: &mut rng,
                targets: &targets,
                dictionary,
                stored: &stored,
                contract: call.to,
                now,
                history: &[],
                goal: None,
                callees: &Callees::default(),
                is_tame: false,
                parties: Default::default(),
            };
            for _ in 0..shares[at] {
                let step = generator.mutant_of(&real);
                let compared = executor.compare(&mut worlds, &step, &mut feedback)?;
                totals.add(&compared);
                // State that the unmutated transaction found absent is really empty, so no guess.
                let is_guess = |unknown: &Unknown| !trace.run.unknown.contains(unknown);
                let guessed = compared.unknown().filter(|it| compared.reached && is_guess(it));
                totals.guessed += u64::from(guessed.clone().next().is_some());
                lacks.extend(guessed);
                let mut failure = match &compared.failure {
                    Some(_) => Counterexample::of(&mut executor, vec![step])?,
                    None if compared.one_sided().is_empty() => None,
                    None => {
                        let call = Agreed { history: &[], worlds: &worlds, step: &step };
                        experiments.try_unknown_state(&mut executor, &call, false)?
                    }
                };
                if let Some(found) = &mut failure {
                    found.guessed.retain(is_guess);
                    let fuzzed = Fuzzed { totals, failure, ..Fuzzed::default() };
                    return Ok((Some(fuzzed), lacks.into_iter().collect()));
                }
            }
        }
        Ok((Some(Fuzzed { totals, ..Fuzzed::default() }), lacks.into_iter().collect()))
    }

    fn targets(&self, deployed: &Bytecode) -> Arc<FuzzTargets> {
        let mut known = lock(&self.targets);
        if let Some((_, targets)) = known.iter().find(|(code, _)| code == deployed) {
            return targets.clone();
        }
        let mut targets = FuzzTargets::default();
        targets.add(
            Address::ZERO,
            self.port.abi.functions().values(),
            &[Program::new(deployed), Program::new(&self.port.artifact.runtime)],
        );
        targets.own = targets.functions.len();
        known.push_mut((deployed.clone(), Arc::new(targets))).1.clone()
    }
}

impl Generator<'_> {
    fn mutant_of(&mut self, real: &Step) -> Step {
        let (mut step, mut words) = (real.clone(), self.targets.words(real));
        let choice = self.rng.below(6);
        if choice < 2 {
            words.retain(|&(at, kind)| {
                matches!(kind, WordKind::Uint(_) | WordKind::Int(_) | WordKind::Untyped)
                    && !read(&real.input, at).is_zero()
            });
        }
        let [word, other] = [(); 2]
            .map(|()| self.rng.pick(&words).map(|&(at, kind)| (at, kind, read(&real.input, at))));
        // An amount is moved by one or scaled, a word is replaced or copied, or one bit is flipped.
        let changed = match (choice, word) {
            (0, Some((at, kind, old))) => {
                let by = if self.rng.one_in(2) { U256::ONE } else { U256::MAX };
                Some((at, kind.fit(old.wrapping_add(by))))
            }
            (1, Some((at, kind, old))) => Some((at, kind.fit(self.near(old)))),
            (2, Some((at, kind, _))) => Some((at, self.word(kind))),
            (3, Some((at, kind, _))) => other.map(|(.., value)| (at, kind.fit(value))),
            (4, _) if !real.input.is_empty() => {
                let bit = self.rng.below(8 * real.input.len());
                edit(&mut step.input, |input| input[bit / 8] ^= 1 << (bit % 8));
                None
            }
            _ => None,
        };
        changed.into_iter().for_each(|(at, value)| {
            edit(&mut step.input, |input| calldata::write(input, at, value))
        });
        if step == *real {
            self.malform(&mut step);
        }
        step
    }
}
