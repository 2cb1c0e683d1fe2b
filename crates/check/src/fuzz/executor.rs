//! One call on both codes. Runs that plainly agree are let through, and any others go before the
//! same judge as a real transaction.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use alloy_primitives::map::HashSet;
use alloy_primitives::{Bytes, U256};
use shadowtest_evm::exec::{Delivery, Message, Payment, Run};
use shadowtest_evm::{
    Account, ChainSpec, EvmEnv, Field, Outcome, Result, Sides, Unknown, World, exec, noting,
};
use smallvec::SmallVec;

use super::extension::{Extension, Transition};
use super::failure::Cause;
use super::feedback::{Feedback, FeedbackObserver, Hashed, Seen};
use super::initial_state::{GasLimit, InitialState};
use super::stand_in::{Noted, StandIns};
use super::targets::FuzzTargets;
use super::{Step, actors};
use crate::calldata::Form;
use crate::coverage::Coverage;
use crate::entry_point::EntryPoint;
use crate::judge::{Fault, Judge, Judged, OpenTransaction, Pass, Worlds, effects_agree};
use crate::port::{Port, Unplaced, free_call};
use crate::shadow::CoverageListener;
use crate::trace::{AMPLE_GAS, End, GasMode, Placement, RunSetup, Trace};

/// Too little gas to be sure of any function.
const SCANT_GAS: u64 = 100_000;

/// Runs calls on both codes, from one initial state in which the port has been put in place.
pub(super) struct DifferentialExecutor<'a> {
    pub(super) initial: &'a InitialState,
    pub(super) targets: &'a FuzzTargets,
    pub(super) port: &'a Port,
    pub(super) placement: Placement,
    pub(super) extension: &'a Extension,
    env: EvmEnv,
}

/// A call that has been run by both codes.
pub(super) struct ComparedCall {
    pub(super) deployed: Run,
    /// The port's own outcome, if the judge had to look at the call and found it identical.
    port: Option<Outcome>,
    pub(super) failure: Option<Cause>,
    pub(super) pass: Pass,
    pub(super) accepted: BTreeSet<usize>,
    /// Whether the codes differ on this call, and the manifest accepts that for all such calls.
    pub(super) excused: bool,
    /// How many call frames the deployed code's run had, the outermost included.
    pub(super) frames: usize,
    pub(super) form: Form,
    /// The position of the called function in [`FuzzTargets::functions`].
    pub(super) function: Option<usize>,
    pub(super) reached: bool,
    /// Whether the port ran.
    pub(super) ran: bool,
    /// The entry points of each code that this call has exercised.
    pub(super) succeeded: Sides<SmallVec<[EntryPoint; 2]>>,
    /// What the port's run took for empty without knowing.
    port_unknown: Vec<Unknown>,
    pub(super) recovered: Option<Bytes>,
    pub(super) hashed: Hashed,
    /// As [`Seen::depth`], of the deployed code.
    pub(super) depth: u64,
    /// What either code asked of the step's surroundings.
    pub(super) noted: Noted,
    /// The gas that the deployed code's run spent on work, which leaves out what halts burnt.
    pub(super) gas_worked: u64,
    open: Option<OpenTransaction>,
}

impl<'a> DifferentialExecutor<'a> {
    pub(super) fn new(
        initial: &'a InitialState,
        targets: &'a FuzzTargets,
        port: &'a Port,
        extension: &'a Extension,
    ) -> Result<Self, Unplaced> {
        let (placement, env) = (Placement::default(), initial.env.clone());
        let mut executor = Self { initial, targets, port, placement, extension, env };
        let (tx, step) = (Message::default(), Step::default());
        executor.placement =
            port.place(executor.setup(&initial.world, &tx, &step), &initial.sites)?;
        Ok(executor)
    }

    /// The state in which sequences begin.
    pub(super) fn start(&self) -> Worlds<'static> {
        let mut worlds = Worlds::new(&self.initial.world, &self.placement).into_owned();
        if self.port.accepts.iter().any(|accept| accept.covers_storage()) {
            worlds.split();
        }
        worlds
    }

    /// Runs `step` on both sides. Its effects are left for the caller to apply.
    pub(super) fn compare(
        &mut self,
        worlds: &mut Worlds<'_>,
        step: &Step,
        feedback: &mut Feedback,
    ) -> Result<ComparedCall> {
        self.prepare(worlds, step);
        let (tx, stand_ins) = self.staged(worlds.deployed(), step);
        let mut compared = self.run_both(worlds, step, &tx, feedback)?;
        compared.noted = stand_ins.map(|it| it.take_noted()).unwrap_or_default();
        Ok(compared)
    }

    fn run_both(
        &self,
        worlds: &Worlds<'_>,
        step: &Step,
        tx: &Message,
        feedback: &mut Feedback,
    ) -> Result<ComparedCall> {
        let function = self.targets.position(step);
        let mut run = |world, port| -> Result<(Run, Seen)> {
            let context = function.map_or(0, |at| at + 1);
            let mut observer =
                FeedbackObserver::new(feedback, self.initial.replaced(), world, port, context);
            let run =
                exec::run(world, &self.env, tx, Some(&mut observer), Payment::Free(step.from))?;
            Ok((run, observer.seen))
        };
        let (deployed, seen) = run(worlds.deployed(), None)?;
        // Only where the deployed code works under `STATICCALL` can a caller depend on it there.
        let counts = step.delivery != Delivery::Static || deployed.outcome.success == Some(true);
        let mut compared = ComparedCall {
            gas_worked: deployed.outcome.gas_used.saturating_sub(seen.burnt),
            noted: Noted::default(),
            deployed,
            port: None,
            failure: None,
            pass: Pass::Identical,
            accepted: BTreeSet::new(),
            excused: false,
            frames: seen.frames,
            form: self.targets.form(step),
            function,
            reached: seen.reached && counts,
            ran: false,
            succeeded: Sides::default(),
            port_unknown: Vec::new(),
            recovered: seen.recovered,
            hashed: seen.hashed,
            depth: seen.depth,
            open: None,
        };
        if !compared.reached {
            return Ok(compared);
        }
        let (port, port_seen) = run(worlds.port(), Some(&self.placement))?;
        (compared.ran, compared.port_unknown) = (port_seen.ran, port.unknown);
        if seen.digest != port_seen.digest
            || !effects_agree(&compared.deployed.outcome, &port.outcome, &self.placement)
        {
            self.look_closer(worlds, step, &mut compared)?;
        }
        if seen.read_gas && port_seen.read_gas && self.is_at_a_gas_check(worlds, step, &compared)? {
            (compared.failure, compared.excused) = (None, true);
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
            let transient = Sides::new(transient, port_transient);
            compared.open = Some(OpenTransaction { time: step.time, origin: tx.caller, transient });
        }
        if compared.failure.is_none() && !compared.excused {
            let transition = Transition::new(
                step,
                self.initial.contract,
                worlds.port(),
                &port.outcome,
                &port.output,
                &self.env,
            );
            compared.failure = self.extension.broken_invariant(&transition).map(Cause::Invariant);
        }
        Ok(compared)
    }

    /// Runs `step` on each code with full tracing, and returns the coverage and the traces.
    pub(super) fn trace(
        &mut self,
        worlds: &mut Worlds<'_>,
        step: &Step,
    ) -> Result<(Sides<Coverage>, Sides<Trace>)> {
        self.prepare(worlds, step);
        let tx = self.transaction(worlds.deployed(), step);
        let run = |setup: RunSetup<'_>| -> Result<_> {
            let mut covering = CoverageListener::new(setup.world, setup.port.map(|_| self.port));
            let trace = setup.run_with(Some(&mut covering))?;
            Ok((covering.coverage, trace))
        };
        let setup = self.setup(worlds.deployed(), &tx, step);
        let deployed = run(setup)?;
        let port = run(RunSetup { world: worlds.port(), port: Some(&self.placement), ..setup })?;
        Ok((Sides::new(deployed.0, port.0), Sides::new(deployed.1, port.1)))
    }

    /// The known state that either code reads in `step`.
    pub(super) fn reads(&mut self, worlds: &mut Worlds<'_>, step: &Step) -> World {
        self.prepare(worlds, step);
        let (tx, mut feedback) = (self.transaction(worlds.deployed(), step), Feedback::disabled());
        let sides = [(worlds.deployed(), None), (worlds.port(), Some(&self.placement))];
        let reads = sides.into_iter().flat_map(|(world, port)| {
            let mut observer =
                FeedbackObserver::new(&mut feedback, self.initial.replaced(), world, port, 0);
            let payment = Payment::Free(step.from);
            noting(world, |state| exec::run(state, &self.env, &tx, Some(&mut observer), payment)).1
        });
        reads.collect()
    }

    /// The block's timestamp at `time`.
    pub(super) fn timestamp(&self, time: u64) -> u64 {
        self.initial.env.block_env.timestamp.saturating_to::<u64>().saturating_add(time)
    }

    pub(super) fn block_number(&self, time: u64) -> U256 {
        self.initial.env.block_env.number
            + U256::from(time.div_ceil(ChainSpec::ETHEREUM.block_seconds()))
    }

    pub(super) fn transaction(&self, world: &World, step: &Step) -> Message {
        self.staged(world, step).0
    }

    /// The transaction of `step`, and the stand-ins that it has.
    pub(super) fn staged(&self, world: &World, step: &Step) -> (Message, Option<Arc<StandIns>>) {
        self.staged_with(world, step, AMPLE_GAS)
    }

    fn staged_with(
        &self,
        world: &World,
        step: &Step,
        gas: u64,
    ) -> (Message, Option<Arc<StandIns>>) {
        let is_contract = || {
            let sender = world.get(step.from).unwrap_or(Account::EMPTY);
            sender.has_code() || (sender.nonce == 0 && step.answers.is_some())
        };
        let behind = || step.origin.unwrap_or(actors::people()[0].address);
        let origin =
            self.initial.origin.unwrap_or_else(|| if is_contract() { behind() } else { step.from });
        let mut call = free_call(origin, step.to, step.input.clone());
        (call.tx.value, call.tx.gas_limit) = (step.value, self.initial.gas.of(&step.input, gas));
        if !self.initial.warm.is_empty() {
            (call.tx.tx_type, call.tx.access_list) = (1, self.initial.warm.clone());
        }
        let base_fee = self.initial.env.block_env.basefee.into();
        call.tx.gas_price = step.block.as_ref().map_or(base_fee, |block| block.gas_price());
        let stand_ins =
            StandIns::of(step, self.initial.contract, origin, self.env.cfg_env.spec, gas);
        let stand_ins = stand_ins.map(Arc::new);
        (call.delivery, call.mocks) = (step.delivery, stand_ins.clone().map(|it| it as _));
        (call, stand_ins)
    }

    /// The judge's verdict on `step`, which [`Self::compare`] has prepared `worlds` for. The flag
    /// is `false` if the call ran out of gas, so that it may have been judged again with more.
    pub(super) fn judge(&self, worlds: &Worlds<'_>, step: &Step) -> Result<(Judged, bool)> {
        let judge = |tx: &Message, gas| self.judge_with(worlds, tx, step, gas);
        let starves = |judged: &Judged| matches!(judged.verdict, Err(Fault::OutOfGas(_)));
        let mut tx = self.transaction(worlds.deployed(), step);
        let mut judged = judge(&tx, GasMode::Natural)?;
        if !starves(&judged) || matches!(self.initial.gas, GasLimit::Real(_)) {
            return Ok((judged, true));
        }
        let most = self.initial.gas.of(&step.input, u64::MAX);
        if exhausts_transaction(&judged.runs) && most > tx.gas_limit {
            tx.tx.gas_limit = most;
            judged = judge(&tx, GasMode::Natural)?;
        }
        // A generated call's gas is arbitrary, so running out of it proves nothing unless the port
        // has used up a whole transaction's gas.
        if starves(&judged) && !exhausts_transaction(&judged.runs) {
            judged = judge(&tx, GasMode::Ample)?;
        }
        Ok((judged, false))
    }

    fn judge_with(
        &self,
        worlds: &Worlds<'_>,
        tx: &Message,
        step: &Step,
        gas: GasMode<'_>,
    ) -> Result<Judged> {
        let setup = RunSetup { gas, ..self.setup(worlds.deployed(), tx, step) };
        let (placement, accepts) = (&self.placement, &self.port.accepts);
        let judge = Judge { setup, worlds, placement, accepts };
        judge.judge(setup.run()?, None)
    }

    /// Whether a failure comes from the search having steered to the very gas that is left, where a
    /// check of it parts any two codes of unequal cost. That is so if a call has re-entered with
    /// next to none, or if a little less gas does away with the failure.
    fn is_at_a_gas_check(
        &self,
        worlds: &Worlds<'_>,
        step: &Step,
        compared: &ComparedCall,
    ) -> Result<bool> {
        let (Some(Cause::Differs(judged)), GasLimit::Transaction(_)) =
            (&compared.failure, self.initial.gas)
        else {
            return Ok(false);
        };
        if judged.runs.expected.frames.iter().any(|it| it.replaced && it.call.gas < SCANT_GAS) {
            return Ok(true);
        }
        let (tx, _) = self.staged_with(worlds.deployed(), step, AMPLE_GAS - AMPLE_GAS / 32);
        Ok(self.judge_with(worlds, &tx, step, GasMode::Natural)?.verdict.is_ok())
    }

    /// A failure if, given only `gas`, the deployed code succeeds and the port runs out of gas.
    fn starves_with(&self, gas: u64, worlds: &Worlds<'_>, step: &Step) -> Result<Option<Cause>> {
        let mut tx = self.transaction(worlds.deployed(), step);
        tx.tx.gas_limit = gas;
        let judged = self.judge_with(worlds, &tx, step, GasMode::Natural)?;
        let starves = matches!(judged.verdict, Err(Fault::OutOfGas(_)))
            && judged.runs.expected.run.outcome.success == Some(true);
        Ok(starves.then(|| Cause::Differs(judged.into())))
    }

    /// Narrows down what `compared` has exercised. If the manifest excuses the call, only the
    /// port's new functions count.
    fn keep_exercised(&self, compared: &mut ComparedCall) {
        let Sides { expected, actual } = &mut compared.succeeded;
        if compared.excused {
            let is_new = |selector| self.port.accepts.iter().any(|it| it.calls_new(selector));
            expected.clear();
            actual.retain(|entry| matches!(*entry, EntryPoint::Function(it) if is_new(it)));
        }
        // Unknown selectors are endless, so they are not kept apart as entry points.
        for entry in expected.iter_mut().chain(actual).filter(|_| self.targets.own > 0) {
            *entry = entry.among(|selector| self.targets.has(self.initial.contract, selector));
        }
    }

    fn look_closer(
        &self,
        worlds: &Worlds<'_>,
        step: &Step,
        compared: &mut ComparedCall,
    ) -> Result<()> {
        let (judged, natural) = self.judge(worlds, step)?;
        let calls = judged.runs.expected.frames.iter().filter(|frame| frame.replaced);
        let refused: Vec<_> = calls
            .filter(|frame| frame.end != End::Ok)
            .filter_map(|frame| frame.call.selector())
            .collect();
        let mut accepts = self.port.accepts.iter();
        let excuse = accepts
            .position(|it| self.targets.forms(step).any(|form| it.covers_call(form, &refused)));
        match (judged.verdict.clone(), excuse) {
            (Ok(pass), _) => {
                compared.port =
                    (natural && pass == Pass::Identical).then_some(judged.runs.actual.run.outcome);
                (compared.pass, compared.accepted) = (pass, judged.accepted);
            }
            (Err(_), Some(excuse)) => {
                (compared.accepted, compared.excused) = ([excuse].into(), true)
            }
            // What gas is left for a made-up callback, or after one, is arbitrary.
            (Err(Fault::DependsOnGas(_)), None) if step.calls_back() => compared.excused = true,
            (Err(_), None) => compared.failure = Some(Cause::Differs(Box::new(judged))),
        }
        Ok(())
    }

    fn setup<'s>(&'s self, world: &'s World, tx: &'s Message, step: &Step) -> RunSetup<'s> {
        RunSetup {
            world,
            env: &self.env,
            tx,
            payment: Payment::Free(step.from),
            replaced: self.initial.replaced(),
            port: None,
            deployed: None,
            gas: GasMode::Natural,
            generated: true,
        }
    }

    /// Sets the block and transient storage for `step`, and installs the reenterer's code for it.
    fn prepare(&mut self, worlds: &mut Worlds<'_>, step: &Step) {
        self.env.block_env = self.initial.env.block_env.clone();
        if let Some(fields) = &step.block {
            let block = &mut self.env.block_env;
            (block.basefee, block.beneficiary) = (fields.base_fee, fields.coinbase);
            (block.prevrandao, block.difficulty) =
                (Some(fields.prevrandao), fields.prevrandao.into());
            let blobs = block.blob_excess_gas_and_price.iter_mut();
            blobs.for_each(|it| it.blob_gasprice = fields.blob_fee.into());
        }
        self.env.block_env.timestamp = U256::from(self.timestamp(step.time));
        self.env.block_env.number = self.block_number(step.time);
        let origin = || self.transaction(worlds.deployed(), step).caller;
        let joins =
            worlds.open.as_ref().is_some_and(|it| it.time == step.time && it.origin == origin());
        worlds.begin_call(joins, &self.initial.world.transient);
        let Some(old) =
            worlds.deployed().accounts.get(&actors::reenterer()).map(|account| account.code_hash)
        else {
            return;
        };
        let code = match step.reentry.is_empty() {
            true => self.initial.idle_reenterer.clone(),
            false => self.initial.reentering_code(&step.reentry),
        };
        let hash = code.hash_slow();
        if hash == old {
            return;
        }
        for world in worlds.each_mut() {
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

/// Whether the port has used up the gas of the whole transaction. The port is not to blame if a
/// callee burns most of the gas under the deployed code too, since what remains is arbitrary.
fn exhausts_transaction(runs: &Sides<Trace>) -> bool {
    let Some(port) = runs.actual.frames.first() else { return false };
    let mut callees = runs.expected.frames.iter().skip(1);
    // Each call keeps back a 64th of its gas, so a starved callee leaves a little unused.
    port.gas_used > port.gas_given / 8 * 7
        && !callees.any(|it| it.end.is_exceptional() && it.gas_used > port.gas_given / 2)
}

impl ComparedCall {
    /// Whether applying this call would change anything in `worlds`.
    pub(super) fn moves(&self, worlds: &Worlds<'_>) -> bool {
        let mut outcomes = self.port.iter().chain([&self.deployed.outcome]);
        outcomes.any(|outcome| !outcome.writes.is_empty()) || worlds.open != self.open
    }

    pub(super) fn apply_to(&self, worlds: &mut Worlds<'_>) {
        let deployed = &self.deployed.outcome;
        worlds
            .apply(Sides::new(deployed, self.port.as_ref().unwrap_or(deployed)), self.open.clone());
    }

    /// What either code took for empty without knowing.
    pub(super) fn unknown(&self) -> impl Iterator<Item = Unknown> + Clone {
        let deployed = &self.deployed.unknown;
        let port = if *deployed == self.port_unknown { &[][..] } else { &self.port_unknown };
        let seen: HashSet<_> = deployed.iter().filter(|_| !port.is_empty()).collect();
        deployed.iter().chain(port.iter().filter(move |it| !seen.contains(it))).copied()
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

    /// A rough measure, in gas, of the time that the call took. Gas burnt by a halt takes no time.
    pub(super) fn work(&self) -> u64 {
        let Some(Cause::Differs(judged)) = &self.failure else {
            return (20_000 * self.frames as u64).max(self.gas_worked / 4);
        };
        let frames = judged.runs.actual.frames.iter();
        frames
            .map(|frame| if frame.end == End::OutOfGas { 8 * frame.gas_used } else { 200_000 })
            .sum()
    }
}
