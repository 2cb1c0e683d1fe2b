//! One call on both codes. Runs that plainly agree are let through, and any others go before the
//! same judge as a real transaction.

mod assumptions;
mod compared;
mod gas;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use alloy_primitives::U256;
use shadowtest_evm::exec::{Delivery, Message, Payment, Run};
use shadowtest_evm::{Account, ChainSpec, EvmEnv, Field, Result, Sides, World, exec, noting};

pub(super) use self::compared::ComparedCall;
use self::gas::customary_gas;
use super::extension::{Extension, Transition};
use super::failure::Cause;
use super::feedback::{Feedback, FeedbackObserver, Seen};
use super::initial_state::InitialState;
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

/// Runs calls on both codes, from one initial state in which the port has been put in place.
pub(super) struct DifferentialExecutor<'a> {
    pub(super) initial: &'a InitialState,
    pub(super) targets: &'a FuzzTargets,
    pub(super) port: &'a Port,
    pub(super) placement: Placement,
    pub(super) extension: &'a Extension,
    env: EvmEnv,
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

    /// Whether `port` can be put in place in `initial`.
    pub(super) fn can_place(initial: &InitialState, targets: &FuzzTargets, port: &Port) -> bool {
        DifferentialExecutor::new(initial, targets, port, &Extension::default()).is_ok()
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
            && compared.succeeds()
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
        if compared.failure.is_none() && compared.succeeds() && !self.port.assumptions.is_empty() {
            compared.failure =
                self.broken_assumption(worlds, step, tx, &port.outcome, port_seen.frames)?;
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
