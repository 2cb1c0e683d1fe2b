//! One call on both codes. Runs that plainly agree are let through, and any others go before the
//! same judge as a real transaction.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use alloy_evm::EvmEnv;
use alloy_primitives::{Address, Bytes, U256};
use smallvec::SmallVec;

use super::actors;
use super::catalog::Catalog;
use super::extension::{Extension, Transition};
use super::failure::Cause;
use super::probe::{Feedback, Probe, Seen};
use super::stage::{CallGas, Stage};
use super::{Form, Step};
use crate::coverage::Coverage;
use crate::entry_point::EntryPoint;
use crate::error::Result;
use crate::exec::{self, Message, Payment, Run};
use crate::outcome::{Outcome, Sides};
use crate::port::{Placement, Port, Unplaced, free_call};
use crate::reads::noting;
use crate::shadow::tracer::{AMPLE_GAS, Gas, Setup};
use crate::shadow::{Covering, End, Fault, Judge, Judged, Pass, Trace, effects_agree};
use crate::world::{Field, Transient, Unknown, World};

const SECONDS_PER_BLOCK: u64 = 12;

/// A stage with a port in place.
pub(super) struct Rig<'a> {
    pub(super) stage: &'a Stage,
    pub(super) catalog: &'a Catalog,
    pub(super) port: &'a Port,
    pub(super) placement: Placement,
    pub(super) extension: &'a Extension,
    env: EvmEnv,
}

/// The state of both sides. They share one world unless the manifest lets their storage differ.
#[derive(Clone, Debug)]
pub(super) struct Worlds {
    pub(super) deployed: World,
    port: Option<World>,
    left: Option<Left>,
}

/// What a call has left in transient storage. The next one is in the same transaction, and so finds
/// it, if it has the same time and origin.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Left {
    time: u64,
    origin: Address,
    words: Sides<Vec<Transient>>,
}

/// A call that has been run by both codes.
pub(super) struct Compared {
    pub(super) deployed: Run,
    /// The port's outcome, where it is not the deployed code's and is right all the same.
    port: Option<Outcome>,
    pub(super) failure: Option<Cause>,
    pub(super) pass: Pass,
    pub(super) accepted: BTreeSet<usize>,
    /// Whether it differs, and the manifest accepts all such calls.
    pub(super) excused: bool,
    /// How many calls it led to, itself included.
    pub(super) frames: usize,
    pub(super) form: Form,
    /// The position of its function in the catalog.
    pub(super) function: Option<usize>,
    pub(super) reached: bool,
    /// Whether the port ran.
    pub(super) ran: bool,
    /// The entry points of each code that it has exercised.
    pub(super) succeeded: Sides<SmallVec<[EntryPoint; 2]>>,
    /// What the port's run took for empty without knowing.
    port_unknown: Vec<Unknown>,
    pub(super) recovered: Option<Bytes>,
    left: Option<Left>,
}

impl Worlds {
    pub(super) fn port(&self) -> &World {
        self.port.as_ref().unwrap_or(&self.deployed)
    }

    /// Makes up a value, on each side that does not know it.
    pub(super) fn assume(&mut self, unknown: Unknown, value: U256) {
        for world in std::iter::once(&mut self.deployed).chain(&mut self.port) {
            world.assume(unknown, value);
        }
    }

    pub(super) fn are_moved_by(&self, compared: &Compared) -> bool {
        let mut outcomes = compared.port.iter().chain([&compared.deployed.outcome]);
        outcomes.any(|outcome| !outcome.writes.is_empty()) || self.left != compared.left
    }

    pub(super) fn apply(&mut self, compared: &Compared) {
        self.left.clone_from(&compared.left);
        if self.left.as_ref().is_some_and(|left| left.words.expected != left.words.actual) {
            self.port.get_or_insert_with(|| self.deployed.clone());
        }
        self.deployed.apply(&compared.deployed.outcome);
        if let Some(world) = &mut self.port {
            world.apply(compared.port.as_ref().unwrap_or(&compared.deployed.outcome));
        }
    }
}

impl<'a> Rig<'a> {
    pub(super) fn new(
        stage: &'a Stage,
        catalog: &'a Catalog,
        port: &'a Port,
        extension: &'a Extension,
    ) -> Result<Self, Unplaced> {
        let (placement, env) = (Placement::default(), stage.env.clone());
        let mut rig = Self { stage, catalog, port, placement, extension, env };
        let (tx, step) = (Message::default(), Step::default());
        rig.placement = port.place(rig.setup(&stage.world, &tx, &step), &stage.sites)?;
        Ok(rig)
    }

    /// The state in which sessions begin.
    pub(super) fn start(&self) -> Worlds {
        let drifts = self.port.accepts.iter().any(|accept| accept.covers_storage());
        let port =
            self.placement.migrated.clone().or_else(|| drifts.then(|| self.stage.world.clone()));
        Worlds { deployed: self.stage.world.clone(), port, left: None }
    }

    /// Runs `step` on both sides. Its effects are left for the caller to apply.
    pub(super) fn compare(
        &mut self,
        worlds: &mut Worlds,
        step: &Step,
        feedback: &mut Feedback,
    ) -> Result<Compared> {
        self.prepare(worlds, step);
        let (tx, function) =
            (self.transaction(&worlds.deployed, step), self.catalog.position(step));
        let mut run = |world, port| -> Result<(Run, Seen)> {
            let context = function.map_or(0, |at| at + 1);
            let mut probe = Probe::new(feedback, self.stage.replaced(), world, port, context);
            let run = exec::run(world, &self.env, &tx, Some(&mut probe), Payment::Free(step.from))?;
            Ok((run, probe.seen))
        };
        let (deployed, seen) = run(&worlds.deployed, None)?;
        let mut compared = Compared {
            deployed,
            port: None,
            failure: None,
            pass: Pass::Identical,
            accepted: BTreeSet::new(),
            excused: false,
            frames: seen.frames,
            form: self.catalog.form(step),
            function,
            reached: seen.reached,
            ran: false,
            succeeded: Sides::default(),
            port_unknown: Vec::new(),
            recovered: seen.recovered,
            left: None,
        };
        if !seen.reached {
            return Ok(compared);
        }
        let (port, port_seen) = run(worlds.port(), Some(&self.placement))?;
        (compared.ran, compared.port_unknown) = (port_seen.ran, port.unknown);
        if seen.digest != port_seen.digest
            || !effects_agree(&compared.deployed.outcome, &port.outcome, &self.placement)
        {
            self.look_closer(worlds, step, &mut compared)?;
        }
        if let Some(gas) = customary_gas(step)
            && compared.failure.is_none()
            && !compared.excused
            && compared.deployed.outcome.success == Some(true)
            && compared.deployed.outcome.gas_used <= gas
        {
            compared.failure = self.starves_with(gas, worlds, step)?;
        }
        if compared.ran && compared.failure.is_none() && compared.form == Form::WellFormed {
            compared.succeeded = Sides::new(seen.succeeded, port_seen.succeeded);
            self.keep_exercised(&mut compared);
        }
        let (transient, port_transient) = (seen.transient, port_seen.transient);
        let is_left = !(transient.is_empty() && port_transient.is_empty());
        if is_left && compared.pass == Pass::Identical && !compared.excused {
            let words = Sides::new(transient, port_transient);
            compared.left = Some(Left { time: step.time, origin: tx.caller, words });
        }
        if compared.failure.is_none() && !compared.excused {
            let transition = Transition::new(
                step,
                self.stage.contract,
                worlds.port(),
                &port.outcome,
                &port.output,
                &self.env,
            );
            compared.failure = self.extension.broken_invariant(&transition).map(Cause::Invariant);
        }
        Ok(compared)
    }

    /// Each code's run of `step`, with what ran of the code.
    pub(super) fn trace(
        &mut self,
        worlds: &mut Worlds,
        step: &Step,
    ) -> Result<(Sides<Coverage>, Sides<Trace>)> {
        self.prepare(worlds, step);
        let tx = self.transaction(&worlds.deployed, step);
        let run = |setup: Setup<'_>| -> Result<_> {
            let mut covering = Covering::new(setup.world, setup.port.map(|_| self.port));
            let trace = setup.run_with(Some(&mut covering))?;
            Ok((covering.coverage, trace))
        };
        let setup = self.setup(&worlds.deployed, &tx, step);
        let deployed = run(setup)?;
        let port = run(Setup { world: worlds.port(), port: Some(&self.placement), ..setup })?;
        Ok((Sides::new(deployed.0, port.0), Sides::new(deployed.1, port.1)))
    }

    /// What either code reads in `step`, of the state that is known.
    pub(super) fn reads(&mut self, worlds: &mut Worlds, step: &Step) -> World {
        self.prepare(worlds, step);
        let (tx, mut feedback) = (self.transaction(&worlds.deployed, step), Feedback::deaf());
        let sides = [(&worlds.deployed, None), (worlds.port(), Some(&self.placement))];
        let reads = sides.into_iter().flat_map(|(world, port)| {
            let mut probe = Probe::new(&mut feedback, self.stage.replaced(), world, port, 0);
            let payment = Payment::Free(step.from);
            noting(world, |state| exec::run(state, &self.env, &tx, Some(&mut probe), payment)).1
        });
        reads.collect()
    }

    /// The block's timestamp at `time`.
    pub(super) fn timestamp(&self, time: u64) -> u64 {
        self.stage.env.block_env.timestamp.saturating_to::<u64>().saturating_add(time)
    }

    pub(super) fn block_number(&self, time: u64) -> U256 {
        self.stage.env.block_env.number + U256::from(time.div_ceil(SECONDS_PER_BLOCK))
    }

    pub(super) fn transaction(&self, world: &World, step: &Step) -> Message {
        let is_contract = || world.get(step.from).is_some_and(|account| account.has_code());
        let behind = || step.origin.unwrap_or(actors::people()[0].address);
        let origin =
            self.stage.origin.unwrap_or_else(|| if is_contract() { behind() } else { step.from });
        let mut call = free_call(origin, step.to, step.input.clone());
        (call.tx.value, call.tx.gas_limit) =
            (step.value, self.stage.gas.of(&step.input, AMPLE_GAS));
        call
    }

    /// The judge's verdict on `step`, which [`Self::compare`] has prepared `worlds` for. `false` if
    /// it rests on other gas than the call had.
    pub(super) fn judge(&self, worlds: &Worlds, step: &Step) -> Result<(Judged, bool)> {
        let judge = |tx: &Message, gas| self.judge_with(worlds, tx, step, gas);
        let starves = |judged: &Judged| matches!(judged.verdict, Err(Fault::OutOfGas(_)));
        let mut tx = self.transaction(&worlds.deployed, step);
        let mut judged = judge(&tx, Gas::Natural)?;
        if !starves(&judged) || matches!(self.stage.gas, CallGas::Real(_)) {
            return Ok((judged, true));
        }
        let most = self.stage.gas.of(&step.input, u64::MAX);
        if exhausts_transaction(&judged.runs) && most > tx.gas_limit {
            tx.tx.gas_limit = most;
            judged = judge(&tx, Gas::Natural)?;
        }
        // Short of a transaction's limit, a generated call's gas is arbitrary, so that it happens
        // to run out says nothing.
        if starves(&judged) && !exhausts_transaction(&judged.runs) {
            judged = judge(&tx, Gas::Ample)?;
        }
        Ok((judged, false))
    }

    fn judge_with(
        &self,
        worlds: &Worlds,
        tx: &Message,
        step: &Step,
        gas: Gas<'_>,
    ) -> Result<Judged> {
        let setup = Setup { gas, ..self.setup(&worlds.deployed, tx, step) };
        let (placement, accepts) = (&self.placement, &self.port.accepts);
        let judge = Judge { setup, port_world: worlds.port(), placement, accepts };
        judge.judge(setup.run()?, None)
    }

    /// The failure of a call that succeeds on this much gas with the deployed code alone.
    fn starves_with(&self, gas: u64, worlds: &Worlds, step: &Step) -> Result<Option<Cause>> {
        let mut tx = self.transaction(&worlds.deployed, step);
        tx.tx.gas_limit = gas;
        let judged = self.judge_with(worlds, &tx, step, Gas::Natural)?;
        let starves = matches!(judged.verdict, Err(Fault::OutOfGas(_)))
            && judged.runs.expected.run.outcome.success == Some(true);
        Ok(starves.then(|| Cause::Differs(judged.into())))
    }

    /// Of a call that the manifest excuses, only its new functions count as exercised.
    fn keep_exercised(&self, compared: &mut Compared) {
        let Sides { expected, actual } = &mut compared.succeeded;
        if compared.excused {
            let is_new = |selector| self.port.accepts.iter().any(|it| it.calls_new(selector));
            expected.clear();
            actual.retain(|entry| matches!(*entry, EntryPoint::Function(it) if is_new(it)));
        }
        // Calls of no function have endless selectors, which are not worth keeping apart.
        for entry in expected.iter_mut().chain(actual).filter(|_| self.catalog.own > 0) {
            *entry = entry.among(|selector| self.catalog.has(self.stage.contract, selector));
        }
    }

    fn look_closer(&self, worlds: &Worlds, step: &Step, compared: &mut Compared) -> Result<()> {
        let (judged, natural) = self.judge(worlds, step)?;
        let calls = judged.runs.expected.frames.iter().filter(|frame| frame.replaced);
        let refused: Vec<_> = calls
            .filter(|frame| frame.end != End::Ok)
            .filter_map(|frame| frame.call.selector())
            .collect();
        let excuse =
            self.port.accepts.iter().position(|accept| accept.covers_call(compared.form, &refused));
        match (judged.verdict.clone(), excuse) {
            (Ok(pass), _) => {
                compared.port =
                    (natural && pass == Pass::Identical).then_some(judged.runs.actual.run.outcome);
                (compared.pass, compared.accepted) = (pass, judged.accepted);
            }
            (Err(_), Some(excuse)) => {
                (compared.accepted, compared.excused) = ([excuse].into(), true)
            }
            (Err(_), None) => compared.failure = Some(Cause::Differs(Box::new(judged))),
        }
        Ok(())
    }

    fn setup<'s>(&'s self, world: &'s World, tx: &'s Message, step: &Step) -> Setup<'s> {
        Setup {
            world,
            env: &self.env,
            tx,
            payment: Payment::Free(step.from),
            replaced: self.stage.replaced(),
            port: None,
            deployed: None,
            gas: Gas::Natural,
            generated: true,
        }
    }

    /// Sets the clock and transient storage, and gives the re-entering actor its orders.
    fn prepare(&mut self, worlds: &mut Worlds, step: &Step) {
        self.env.block_env.timestamp = U256::from(self.timestamp(step.time));
        self.env.block_env.number = self.block_number(step.time);
        let origin = || self.transaction(&worlds.deployed, step).caller;
        let left = worlds.left.as_ref().filter(|it| it.time == step.time && it.origin == origin());
        let opening = &self.stage.world.transient;
        worlds.deployed.transient.clone_from(left.map_or(opening, |it| &it.words.expected));
        if let Some(port) = &mut worlds.port {
            port.transient.clone_from(left.map_or(opening, |it| &it.words.actual));
        }
        let Some(old) =
            worlds.deployed.accounts.get(&actors::reenterer()).map(|account| account.code_hash)
        else {
            return;
        };
        let code = match step.reentry.is_empty() {
            true => self.stage.idle_reenterer.clone(),
            false => self.stage.reentering_code(&step.reentry),
        };
        let hash = code.hash_slow();
        if hash == old {
            return;
        }
        for world in std::iter::once(&mut worlds.deployed).chain(&mut worlds.port) {
            world.codes.remove(&old);
            world.codes.insert(hash, code.clone());
            world.set((actors::reenterer(), Field::Code), hash.into());
        }
    }
}

/// The fixed gas that callers give a call of this kind: the stipend of Solidity's `transfer`, or
/// what ERC-165 allows `supportsInterface`.
fn customary_gas(step: &Step) -> Option<u64> {
    match step.input[..] {
        [] => Some(2_300),
        [0x01, 0xff, 0xc9, 0xa7, ..] if step.input.len() == 36 => Some(30_000),
        _ => None,
    }
}

/// Whether the port has used up the gas of the whole transaction. It is not to blame where a
/// callee burns most of that with the deployed code too, and leaves an arbitrary rest.
fn exhausts_transaction(runs: &Sides<Trace>) -> bool {
    let Some(port) = runs.actual.frames.first() else { return false };
    let mut callees = runs.expected.frames.iter().skip(1);
    // Each call keeps back a 64th of its gas, so a starved callee leaves a little unused.
    port.gas_used > port.gas_given / 8 * 7
        && !callees.any(|it| it.end.is_exceptional() && it.gas_used > port.gas_given / 2)
}

impl Compared {
    /// What either code took for empty without knowing.
    pub(super) fn unknown(&self) -> impl Iterator<Item = Unknown> + Clone {
        let port_only = self.port_unknown.iter().filter(|it| !self.deployed.unknown.contains(it));
        self.deployed.unknown.iter().chain(port_only).copied()
    }

    /// The unknown state that only one of the codes read.
    pub(super) fn one_sided(&self) -> Vec<Unknown> {
        let (deployed, port) = (&self.deployed.unknown, &self.port_unknown);
        if !self.ran || self.excused || deployed == port {
            return Vec::new();
        }
        let [deployed, port] = [deployed, port].map(BTreeSet::from_iter);
        deployed.symmetric_difference(&port).map(|unknown| **unknown).collect()
    }

    /// A rough measure of the time that it took, in gas. What a halt burns takes none.
    pub(super) fn work(&self) -> u64 {
        let Some(Cause::Differs(judged)) = &self.failure else {
            return 20_000 * self.frames as u64;
        };
        let frames = judged.runs.actual.frames.iter();
        frames
            .map(|frame| if frame.end == End::OutOfGas { 8 * frame.gas_used } else { 200_000 })
            .sum()
    }
}
