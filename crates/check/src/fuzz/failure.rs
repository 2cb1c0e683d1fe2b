//! A failure of fuzzing: the calls, the state that they need, and what is wrong.

use std::collections::BTreeMap;
use std::path::PathBuf;

use alloy_primitives::{Address, U256};
use itertools::Itertools;
use shadowtest_evm::abi::Abi;
use shadowtest_evm::{Error, Result, Unknown, World};

use super::actors::is_reserved;
use super::executor::DifferentialExecutor;
use super::feedback::Feedback;
use super::initial_state::Basis;
use super::saved::Start;
use super::stand_in::Noted;
use super::{Step, foundry};
use crate::calldata::Form;
use crate::entry_point::EntryPoint;
use crate::judge::Judged;
use crate::verdict::Verdict;

/// A sequence of calls whose last one fails.
#[derive(Debug)]
pub struct Counterexample {
    /// `Incomplete` if the failure rests on values that were made up or guessed for unknown state.
    pub verdict: Verdict,
    /// The name of the world that the calls start in.
    pub world: String,
    /// Where that world's state comes from.
    pub basis: Basis,
    /// The names of that world's accounts.
    pub names: BTreeMap<Address, String>,
    /// What is known of the functions of those accounts.
    pub abi: Abi,
    /// The calls.
    pub steps: Vec<Step>,
    /// Whether the last call is well formed, or else how it is malformed.
    pub form: Form,
    /// The state that the last call runs on.
    pub before: World,
    /// Whether the last call finds what the call before it left in transient storage.
    pub joined: bool,
    /// What is wrong with the last call.
    pub cause: Cause,
    /// State that the calls read as empty because nobody knows it.
    pub guessed: Vec<Unknown>,
    /// State that the calls read, with the value made up for it. An account's value is its balance.
    pub invented: BTreeMap<Unknown, U256>,
    /// The accounts without known code that the calls took for contracts.
    pub stand_ins: Vec<Address>,
    /// The accounts whose signatures were made up.
    pub forged: Vec<Address>,
    /// The entry points for whose sake a spare world was tried.
    pub sought: Vec<EntryPoint>,
    /// Why the node, if one was named, stopped supplying unknown state.
    pub unfetched: Option<Error>,
    /// The file that the failure was saved in, and its Foundry test.
    pub files: Vec<PathBuf>,
    /// Why one of those files could not be written.
    pub unsaved: Option<Error>,
    pub(super) start: Start,
    pub(super) foundry: Option<String>,
}

/// What is wrong with a call.
#[derive(Debug)]
pub enum Cause {
    /// The two codes differ.
    Differs(Box<Judged>),
    /// The invariant with this name does not hold.
    Invariant(String),
    /// An assumption of the manifest does not hold. This says which, and when.
    Assumption(String),
}

impl Counterexample {
    /// Runs `steps` from the start, and describes the first that fails. `None` if no step fails.
    pub(super) fn of(
        executor: &mut DifferentialExecutor<'_>,
        mut steps: Vec<Step>,
    ) -> Result<Option<Box<Self>>> {
        let Some((at, worlds, cause)) = executor.first_failure(&mut steps, &mut 0)? else {
            return Ok(None);
        };
        steps.truncate(at + 1);
        let (initial, (read, unknown, noted)) = (executor.initial, reads(executor, &steps)?);
        let foundry = match &cause {
            Cause::Differs(judged) => {
                Some(foundry::test(executor, &steps, &noted, judged, worlds.deployed()))
            }
            Cause::Invariant(_) | Cause::Assumption(_) => None,
        };
        let stand_ins = noted.iter().flat_map(|it| it.accounts.iter().copied()).unique().collect();
        let signers = noted.iter().flat_map(|it| &it.forged).map(|it| Address::from_word(it[2]));
        // A precompile, or the coinbase at address zero, needs no account, so it is no guess.
        let is_needless = |it: &Unknown| matches!(it, Unknown::Account(at) if is_reserved(*at));
        let is_guess = |unknown: &Unknown| !initial.is_zero(unknown) && !is_needless(unknown);
        let migrated = executor.placement.writes.iter().map(|(key, _)| Unknown::of(*key));
        let mut invented = initial.invented.clone();
        invented.retain(|unknown, _| read.knows(*unknown) || migrated.clone().contains(unknown));
        Ok(Some(Box::new(Self {
            verdict: if matches!(cause, Cause::Assumption(_)) {
                Verdict::Incomplete
            } else {
                Verdict::Differs
            },
            world: initial.name.clone(),
            basis: initial.basis,
            names: initial.names.clone(),
            abi: initial.abi.clone(),
            form: executor.targets.form(&steps[at]),
            steps,
            joined: at > 0
                && [worlds.deployed(), worlds.port()].iter().any(|it| !it.transient.is_empty()),
            before: worlds.deployed().clone(),
            cause,
            start: Start::new(initial, &read, &unknown),
            guessed: unknown.into_iter().filter(is_guess).collect(),
            invented,
            stand_ins,
            forged: signers.unique().collect(),
            sought: Vec::new(),
            unfetched: None,
            files: Vec::new(),
            unsaved: None,
            foundry,
        })))
    }

    /// Whether one of its answers is given in the place of a contract whose code is known.
    pub(super) fn replaces_known_code(&self) -> bool {
        let mut named = self.steps.iter().flat_map(Step::answers).filter_map(|answer| answer.by);
        named.any(|address| self.before.code_of(address).is_some())
    }

    /// The unknown state that this failure rests on, which a node could supply.
    pub(super) fn lacks(&self) -> impl Iterator<Item = Unknown> {
        self.invented.keys().chain(&self.guessed).copied()
    }
}

/// All that either code reads in `steps`: what was known, what was not, and what was made up.
fn reads(
    executor: &mut DifferentialExecutor<'_>,
    steps: &[Step],
) -> Result<(World, Vec<Unknown>, Vec<Noted>)> {
    let mut noted = Vec::new();
    let (mut worlds, mut read, mut unknown) = (executor.start(), World::default(), Vec::new());
    for step in steps {
        read.fill(&executor.reads(&mut worlds, step));
        let compared = executor.compare(&mut worlds, step, &mut Feedback::disabled())?;
        unknown.extend(compared.unknown());
        compared.apply_to(&mut worlds);
        noted.push(compared.noted);
    }
    Ok((read, unknown.into_iter().unique().collect(), noted))
}
