//! Mutations of real transactions: of their calldata, or of one call that the contract received.
//! That call is made again from the state in which it arrived, so a changed swap finds its tokens
//! paid and has the real router as its sender.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use alloy_primitives::{Address, U256};
use arbitrary::{Arbitrary, Unstructured};
use revm::bytecode::Bytecode;

use super::catalog::Catalog;
use super::dice::Dice;
use super::doubt::{Agreed, Doubts};
use super::generate::{Generator, Memory, edit};
use super::layout::{self, Kind};
use super::probe::Feedback;
use super::rig::Rig;
use super::stage::{CallGas, Stage};
use super::{Counterexample, Extension, Fuzzed, Step, Totals, recorded};
use crate::backfill::Backfill;
use crate::code::Program;
use crate::error::{Error, Result};
use crate::exec::{self, Call, Observer, Payment, Progress};
use crate::outcome::Outcome;
use crate::port::{Port, Sites};
use crate::recording::{Case, Stored};
use crate::replay::Mismatch;
use crate::shadow::tracer::Setup;
use crate::world::{Transient, Unknown, World};

/// Mutates the real transactions of one port.
#[derive(Debug)]
pub(crate) struct BlockFuzzer {
    port: Arc<Port>,
    backfill: Arc<Backfill>,
    mutations: u64,
    /// The functions of each deployed code that has been met.
    catalogs: Mutex<Vec<(Bytecode, Arc<Catalog>)>>,
}

/// One change to calldata. A number picks a word, by its remainder.
#[derive(Arbitrary, Debug)]
enum Mutation {
    /// By one, up or down, which finds the edge that a real call was worked out to be on.
    Nudge(u8, bool),
    Scale(u8),
    Replace(u8),
    Copy(u8, u8),
    FlipBit(u16),
    Malform,
}

/// Notes the state in which chosen calls arrive.
struct Arrivals<'a> {
    wanted: &'a BTreeSet<usize>,
    seen: usize,
    found: Vec<(usize, Call, Outcome, Vec<Transient>)>,
}

impl BlockFuzzer {
    /// With this many mutations of each transaction.
    pub(crate) fn new(port: Arc<Port>, backfill: Arc<Backfill>, mutations: u64) -> Self {
        Self { port, backfill, mutations, catalogs: Mutex::default() }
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

    /// The same for a variant of the port, with no state but what is recorded or saved.
    pub(crate) fn offline(&self, port: &Port, stored: &Stored, position: usize) -> Result<Fuzzed> {
        let mut case = stored.case(position)?;
        self.backfill.recall(&mut case)?;
        Ok(self.mutate(port, &case)?.0.unwrap_or_default())
    }

    fn mutate(&self, port: &Port, case: &Case) -> Result<(Option<Fuzzed>, Vec<Unknown>)> {
        let trace = Setup::faithful(case, port.target).run()?;
        if let Some(mismatch) = Mismatch::of(case, &trace.run) {
            return Ok((None, mismatch.lacks()));
        }
        let (mut totals, received) = (Totals::default(), recorded::received(&trace));
        let implementation = Sites::of(&trace.frames).implementation;
        let deployed = implementation.and_then(|address| case.recorded.pre.code_of(address));
        let (Some(deployed), false) = (deployed, received.is_empty()) else {
            return Ok((Some(Fuzzed { totals, ..Fuzzed::default() }), Vec::new()));
        };
        let catalog = self.catalog(deployed);

        // A quarter go to the transaction's own calldata, and few of the rest to calls that only read.
        let mut dice = Dice::new(U256::from_be_bytes(case.recorded.hash.0).wrapping_to());
        let acts = |at: usize| {
            trace.frames[at..trace.frames[at].after].iter().any(|frame| !frame.stores.is_empty())
        };
        let weighted: Vec<_> = received
            .iter()
            .flat_map(|&at| std::iter::repeat_n(at, if acts(at) { 6 } else { 1 }))
            .collect();
        let mut shares = vec![0_u64; trace.frames.len()];
        for turn in 0..self.mutations {
            let own = turn % 4 == 3 && !trace.frames[0].call.creates();
            shares[if own { 0 } else { weighted[dice.below(weighted.len())] }] += 1;
        }
        let wanted = (0..shares.len()).filter(|&at| shares[at] > 0).collect();
        let mut arrivals = Arrivals { wanted: &wanted, seen: 0, found: Vec::new() };
        exec::run(&case.recorded.pre, &case.env, &case.tx, Some(&mut arrivals), Payment::Real)?;

        let (mut lacks, extension) = (BTreeSet::new(), Extension::default());
        let mut doubts = Doubts::default();
        for (at, call, changes, transient) in arrivals.found {
            let mut world = World { transient, ..case.recorded.pre.clone() };
            world.apply(&changes);
            let real = Step {
                from: call.from,
                to: call.to,
                value: call.value,
                input: call.input,
                ..Step::default()
            };
            let name = format!("the state in which call {at} of the transaction arrived");
            let (env, sites) =
                ((*case.env).clone(), Sites::of(&trace.frames[at..trace.frames[at].after]));
            let stage = Stage::new(name, world, env, call.to, port.target, sites);
            let stage =
                Stage { origin: Some(case.recorded.sender), gas: CallGas::Real(call.gas), ..stage };
            let catalog =
                if received.contains(&at) { catalog.at(call.to) } else { Catalog::default() };
            let mut rig = Rig::new(&stage, &catalog, port, &extension)?;
            let (mut worlds, mut feedback) = (rig.start(), Feedback::deaf());
            let stored: Vec<_> = changes.writes.iter().map(|write| write.1).collect();
            let (memory, now) = (&Memory::default(), case.block.header.timestamp);
            let mut generator = Generator {
                dice: &mut dice,
                catalog: &catalog,
                memory,
                stored: &stored,
                contract: call.to,
                now,
            };
            for _ in 0..shares[at] {
                let step = generator.mutant_of(&real);
                let compared = rig.compare(&mut worlds, &step, &mut feedback)?;
                totals.add(&compared);
                // What the faithful run found absent is empty.
                let is_guess = |unknown: &Unknown| !trace.run.unknown.contains(unknown);
                let guessed = compared.unknown().filter(|it| compared.reached && is_guess(it));
                totals.guessed += u64::from(guessed.clone().next().is_some());
                lacks.extend(guessed);
                let mut failure = match &compared.failure {
                    Some(_) => Counterexample::of(&mut rig, vec![step])?,
                    None if compared.one_sided().is_empty() => None,
                    None => {
                        let call = Agreed { history: &[], worlds: &worlds, step: &step };
                        doubts.probe(&mut rig, &call, false)?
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

    fn catalog(&self, deployed: &Bytecode) -> Arc<Catalog> {
        let mut catalogs = self.catalogs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, catalog)) = catalogs.iter().find(|(code, _)| code == deployed) {
            return catalog.clone();
        }
        let mut catalog = Catalog::default();
        catalog.add(
            Address::ZERO,
            self.port.abi.functions().values(),
            &[Program::new(deployed), Program::new(&self.port.artifact.runtime)],
        );
        catalog.own = catalog.functions.len();
        catalogs.push((deployed.clone(), Arc::new(catalog)));
        catalogs[catalogs.len() - 1].1.clone()
    }
}

impl Generator<'_> {
    fn mutant_of(&mut self, real: &Step) -> Step {
        let (mut step, mut words) = (real.clone(), self.catalog.words(real));
        let entropy = self.dice.bytes(8);
        let mutation =
            Mutation::arbitrary(&mut Unstructured::new(&entropy)).unwrap_or(Mutation::Malform);
        if matches!(mutation, Mutation::Nudge(..) | Mutation::Scale(_)) {
            words.retain(|&(at, kind)| {
                matches!(kind, Kind::Uint(_) | Kind::Int(_))
                    && !layout::read(&real.input, at).is_zero()
            });
        }
        let word = |number: u8| {
            words
                .get(usize::from(number) % words.len().max(1))
                .map(|&(at, kind)| (at, kind, layout::read(&real.input, at)))
        };
        let changed = match mutation {
            Mutation::Nudge(number, up) => word(number).map(|(at, kind, old)| {
                (at, kind.fit(old.wrapping_add(if up { U256::ONE } else { U256::MAX })))
            }),
            Mutation::Scale(number) => {
                word(number).map(|(at, kind, old)| (at, kind.fit(self.near(old))))
            }
            Mutation::Replace(number) => word(number).map(|(at, kind, _)| (at, self.word(kind))),
            Mutation::Copy(number, from) => word(number)
                .zip(word(from))
                .map(|((at, kind, _), (.., value))| (at, kind.fit(value))),
            Mutation::FlipBit(bit) if !real.input.is_empty() => {
                edit(&mut step.input, |input| {
                    input[usize::from(bit / 8) % real.input.len()] ^= 1 << (bit % 8)
                });
                None
            }
            _ => None,
        };
        changed
            .into_iter()
            .for_each(|(at, value)| edit(&mut step.input, |input| layout::write(input, at, value)));
        if step == *real {
            self.malform(&mut step);
        }
        step
    }
}

impl Observer for Arrivals<'_> {
    fn enter(&mut self, call: Call, so_far: Progress<'_>) -> (u64, Option<&Bytecode>) {
        let gas = call.gas;
        if self.wanted.contains(&self.seen) {
            self.found.push((self.seen, call, so_far.changes(), so_far.transient()));
        }
        self.seen += 1;
        (gas, None)
    }
}
