//! One call on both codes. Runs that plainly agree are let through, and any others go before the
//! same judge as a real transaction.

use std::collections::BTreeSet;

use alloy_evm::EvmEnv;
use alloy_primitives::{Address, Bytes, U256};

use super::actors;
use super::catalog::Catalog;
use super::extension::{Extension, Transition};
use super::failure::Cause;
use super::probe::{Feedback, Probe};
use super::stage::Stage;
use super::{Form, Step};
use crate::coverage::Coverage;
use crate::error::{Error, Result};
use crate::exec::{self, Message, Payment, Run};
use crate::outcome::{Outcome, Sides};
use crate::port::{Placement, Port, Unplaced, free_call};
use crate::shadow::tracer::{Gas, Setup};
use crate::shadow::{Covering, End, Fault, Judge, Judged, Pass};
use crate::world::{Field, Transient, World};

const SECONDS_PER_BLOCK: u64 = 12;

/// A stage with a port in place.
pub(super) struct Rig<'a> {
    pub(super) stage: &'a Stage,
    pub(super) catalog: &'a Catalog,
    pub(super) port: &'a Port,
    pub(super) placement: Placement,
    extension: &'a Extension,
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
    excused: bool,
    /// How many calls it led to, itself included.
    pub(super) frames: usize,
    pub(super) form: Form,
    /// The position of its function in the catalog.
    pub(super) function: Option<usize>,
    pub(super) reached: bool,
    pub(super) recovered: Option<Bytes>,
    left: Option<Left>,
}

impl Worlds {
    pub(super) fn port(&self) -> &World {
        self.port.as_ref().unwrap_or(&self.deployed)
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
    ) -> Result<Self> {
        let mut rig = Self {
            stage,
            catalog,
            port,
            placement: Placement::default(),
            extension,
            env: stage.env.clone(),
        };
        let tx = rig.transaction(&stage.world, &stage.opening);
        let setup = rig.setup(&stage.world, &tx, &stage.opening);
        rig.placement = port.place(setup, &setup.run()?).map_err(|unplaced| match unplaced {
            Unplaced::Error(error) => error,
            Unplaced::Lacks(_) => Error::Port("the port cannot be put in place".into()),
        })?;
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
        let mut run = |world, port| -> Result<_> {
            let mut probe = Probe::new(
                feedback,
                self.port.target,
                world,
                port,
                function.map_or(0, |at| at + 1),
            );
            let run = exec::run(world, &self.env, &tx, Some(&mut probe), Payment::Free(step.from))?;
            Ok((run, probe.digest, probe.reached, probe.recovered, probe.frames, probe.transient))
        };
        let (deployed, digest, reached, recovered, frames, transient) =
            run(&worlds.deployed, None)?;
        let (form, accepted) = (self.catalog.form(step), BTreeSet::new());
        let mut compared = Compared {
            deployed,
            port: None,
            failure: None,
            pass: Pass::Identical,
            accepted,
            excused: false,
            frames,
            form,
            function,
            reached,
            recovered,
            left: None,
        };
        if !reached {
            return Ok(compared);
        }
        let (port, port_digest, .., port_transient) = run(worlds.port(), Some(&self.placement))?;
        let (expected, actual) = (&compared.deployed.outcome, &port.outcome);
        let agree = digest == port_digest
            && expected.success == actual.success
            && expected.logs == actual.logs
            && expected.writes == actual.writes;
        compared.deployed.unknown.extend(port.unknown);
        if !agree {
            self.look_closer(worlds, &tx, step, &mut compared)?;
        }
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

    /// What runs of each code in `step`, and the deployed code's outcome.
    pub(super) fn cover(
        &mut self,
        worlds: &mut Worlds,
        step: &Step,
    ) -> Result<(Sides<Coverage>, Outcome)> {
        self.prepare(worlds, step);
        let tx = self.transaction(&worlds.deployed, step);
        let run = |setup: Setup<'_>| -> Result<_> {
            let mut covering = Covering::new(setup.world, setup.port.map(|_| self.port));
            let outcome = setup.run_with(Some(&mut covering))?.run.outcome;
            Ok((covering.coverage, outcome))
        };
        let setup = self.setup(&worlds.deployed, &tx, step);
        let (deployed, outcome) = run(setup)?;
        let (port, _) = run(Setup { world: worlds.port(), port: Some(&self.placement), ..setup })?;
        Ok((Sides::new(deployed, port), outcome))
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
        let origin = self
            .stage
            .origin
            .unwrap_or_else(|| if is_contract() { actors::people()[0].address } else { step.from });
        let mut call = free_call(origin, step.to, step.input.clone());
        (call.tx.value, call.tx.gas_limit) = (step.value, self.stage.gas);
        call
    }

    fn look_closer(
        &self,
        worlds: &Worlds,
        tx: &Message,
        step: &Step,
        compared: &mut Compared,
    ) -> Result<()> {
        let judge = |gas| -> Result<Judged> {
            let setup = Setup { gas, ..self.setup(&worlds.deployed, tx, step) };
            let judge = Judge {
                setup,
                port_world: worlds.port(),
                placement: &self.placement,
                accepts: &self.port.accepts,
            };
            judge.judge(setup.run()?, None)
        };
        let mut judged = judge(Gas::Natural)?;
        let natural = judged.verdict.is_ok();
        // A generated call's gas is arbitrary, so that it happens to run out says nothing.
        if matches!(judged.verdict, Err(Fault::OutOfGas(_))) && !self.stage.gas_is_real {
            judged = judge(Gas::Ample)?;
        }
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
        let (payment, target) = (Payment::Free(step.from), &self.port.target);
        Setup {
            world,
            env: &self.env,
            tx,
            payment,
            target,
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
            false => actors::reentering_code(self.stage.contract, &step.reentry),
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

impl Compared {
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
