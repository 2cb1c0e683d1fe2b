//! A witness as a generated call, and what comes of it in the fuzzer's worlds and on made-up state.

use std::ops::ControlFlow;

use alloy_primitives::{Address, U256};
use itertools::Itertools;
use revm::bytecode::opcode as op;
use shadowtest_evm::{Field, Unknown};
use shadowtest_symbolic::{ENVIRONMENT, Reply, Scene, Stored, Witness};

use super::{Need, Refutation, Unreached, is_behaviour};
use crate::fuzz::actors::{self, FUNDS, is_reserved};
use crate::fuzz::executor::DifferentialExecutor;
use crate::fuzz::experiment::rests_on_a_guess;
use crate::fuzz::initial_state::{InitialState, InitialStates};
use crate::fuzz::{Answer, BlockFields, Counterexample, Delivery, Extension, Step, stand_in};
use crate::port::Port;
use crate::verdict::Verdict;

/// A witness is tried in at most this many of the fuzzer's worlds.
const MAX_WORLDS: usize = 8;

/// A call that is later than this is not taken to be within reach.
const MAX_WAIT: u64 = 100 * 365 * 24 * 3600;

/// The fuzzer's first worlds, as the scene of one proof.
pub(super) struct WitnessScene<'a> {
    pub(super) states: &'a InitialStates,
    pub(super) port: &'a Port,
    pub(super) steps: Vec<Step>,
    /// Whether a witness is run here. If not, the first is only added to the `steps`.
    pub(super) judges: bool,
    pub(super) best: Option<Refutation>,
}

impl Scene for WitnessScene<'_> {
    fn slot(&self, slot: U256) -> Option<U256> {
        self.first().world.word((self.first().contract, Field::Slot(slot)))
    }

    fn environment(&self, opcode: u8) -> Option<U256> {
        let (initial, block) = (self.first(), &self.first().env.block_env);
        Some(match opcode {
            op::ADDRESS => initial.contract.into_word().into(),
            op::CALLER | op::ORIGIN => actors::people()[0].address.into_word().into(),
            op::CHAINID => U256::from(initial.env.cfg_env.chain_id),
            op::TIMESTAMP => block.timestamp,
            op::NUMBER => block.number,
            op::GASLIMIT => U256::from(block.gas_limit),
            op::CALLVALUE | op::BASEFEE | op::GASPRICE | op::COINBASE | op::DIFFICULTY => {
                U256::ZERO
            }
            op::BLOBBASEFEE => U256::ONE,
            _ => return None,
        })
    }

    fn contract(&self) -> Address {
        actors::address_of("a contract")
    }

    fn forged_signature(&self) -> U256 {
        stand_in::forged(Address::ZERO)
    }

    fn run(&mut self, witness: &Witness) -> ControlFlow<()> {
        let step = self.step(witness, |_| true);
        // Known code answers for itself.
        let is_blank = |reply: &Reply| self.first().world.code_of(reply.by).is_none();
        let honest = [Step { answers: None, ..step.clone() }, self.step(witness, is_blank)];
        let is_within_reach = !is_reserved(step.from) && step.time <= MAX_WAIT;
        if is_within_reach {
            self.steps.push(honest[1].clone());
        }
        if !self.judges {
            return ControlFlow::Break(());
        } else if is_within_reach {
            for (initial, step) in
                self.states.all.iter().take(MAX_WORLDS).cartesian_product(&honest)
            {
                let failure = self.failure(initial, &Step { to: initial.contract, ..step.clone() });
                if let Some(failure) = failure.filter(|it| it.verdict == Verdict::Differs) {
                    self.best = Some(Refutation::Reached(failure));
                    return ControlFlow::Break(());
                }
            }
        }
        if !matches!(self.best, Some(Refutation::Unreached(_))) {
            let found = honest.iter().chain([&step]).find_map(|step| self.made_up(witness, step));
            self.best = found.or(self.best.take());
        }
        ControlFlow::Continue(())
    }
}

impl WitnessScene<'_> {
    fn first(&self) -> &InitialState {
        &self.states.all[0]
    }

    /// The call of `witness`, with those of its replies that are `given`.
    fn step(&self, witness: &Witness, given: impl Fn(&Reply) -> bool) -> Step {
        let read = |opcode| {
            witness
                .environment
                .get(&opcode)
                .copied()
                .or(self.environment(opcode))
                .unwrap_or_default()
        };
        let address = |opcode| Address::from_word(read(opcode).into());
        let block = BlockFields {
            base_fee: read(op::BASEFEE).saturating_to(),
            tip: read(op::GASPRICE).saturating_sub(read(op::BASEFEE)).saturating_to(),
            blob_fee: read(op::BLOBBASEFEE).saturating_to(),
            coinbase: address(op::COINBASE),
            prevrandao: read(op::DIFFICULTY).into(),
        };
        let answers = witness.replies.iter().filter(|it| given(it)).map(|reply| Answer {
            by: Some(reply.by),
            selector: Some(reply.selector),
            reverts: reply.reverts,
            output: reply.output.clone(),
            ..Answer::default()
        });
        Step {
            from: address(op::CALLER),
            origin: witness.environment.contains_key(&op::ORIGIN).then(|| address(op::ORIGIN)),
            to: self.first().contract,
            value: read(op::CALLVALUE),
            input: witness.input.clone(),
            time: read(op::TIMESTAMP)
                .saturating_sub(self.first().env.block_env.timestamp)
                .saturating_to(),
            delivery: if witness.is_static { Delivery::Static } else { Delivery::Call },
            block: (block != BlockFields { blob_fee: 1, ..BlockFields::default() })
                .then(|| block.into()),
            answers: Some(answers.collect()),
            ..Step::default()
        }
    }

    /// The shrunk failure of `step` in `initial`. A call that cannot be made shows nothing.
    fn failure(&self, initial: &InitialState, step: &Step) -> Option<Box<Counterexample>> {
        let extension = Extension::default();
        let mut executor =
            DifferentialExecutor::new(initial, &self.states.targets, self.port, &extension).ok()?;
        Counterexample::of(&mut executor, vec![step.clone()])
            .ok()?
            .filter(|it| is_behaviour(it))?;
        let mut failure = executor.shrink(vec![step.clone()]).ok()?;
        if rests_on_a_guess(&executor, &failure).ok()? {
            failure.verdict = Verdict::Incomplete;
        }
        Some(failure)
    }

    /// What `step` shows on the state of `witness`, of which it keeps only what it needs.
    fn made_up(&self, witness: &Witness, step: &Step) -> Option<Refutation> {
        let storage = witness
            .storage
            .iter()
            .unique_by(|it| it.slot)
            .map(|it| (it.clone(), self.slot(it.slot).unwrap_or_default()));
        let mut storage = storage.filter(|(stored, real)| stored.value != *real).collect_vec();
        let usual = |opcode: u8| self.environment(opcode).unwrap_or_default();
        let unusual =
            witness.environment.iter().map(|(opcode, value)| (*opcode, *value, usual(*opcode)));
        let environment = unusual.filter(|&(opcode, value, usual)| match opcode {
            op::CALLER => is_reserved(step.from),
            op::CALLVALUE => value > FUNDS,
            op::TIMESTAMP => value < usual || step.time > MAX_WAIT,
            op::CHAINID | op::NUMBER | op::GASLIMIT => value != usual,
            _ => false,
        });
        let environment = environment.collect_vec();
        let step = &Step { time: 0, ..step.clone() };
        let fails =
            |storage: &[(Stored, U256)]| self.failure(&self.state_of(witness, step, storage), step);
        let mut failure = fails(&storage)?;
        for at in (0..storage.len()).rev() {
            let needed = storage.remove(at);
            if let Some(simpler) = fails(&storage) {
                failure = simpler;
                continue;
            }
            storage.insert(at, (Stored { value: U256::ONE, ..needed.0.clone() }, needed.1));
            match fails(&storage) {
                Some(simpler) => failure = simpler,
                None => storage[at] = needed,
            }
        }
        failure.verdict = Verdict::Incomplete;
        let slots = storage.into_iter().map(|(Stored { slot, value, name }, usual)| Need {
            name,
            slot: Some(slot),
            value,
            usual,
        });
        let others = environment.into_iter().map(|(opcode, value, usual)| {
            let name = ENVIRONMENT.iter().find(|it| it.1 == opcode).map(|it| it.0.into());
            Need { name, slot: None, value, usual }
        });
        let needs = slots.chain(others).collect_vec();
        Some(match needs.is_empty() && failure.replaces_known_code() {
            true => Refutation::Supposed,
            false => Refutation::Unreached(Unreached { failure, needs }),
        })
    }

    /// The first world, with this `storage`, and with the balances and the block of `witness`.
    fn state_of(&self, witness: &Witness, step: &Step, storage: &[(Stored, U256)]) -> InitialState {
        let mut initial = self.first().clone();
        for (Stored { slot, value, .. }, _) in storage {
            initial.world.set((initial.contract, Field::Slot(*slot)), *value);
            initial.invented.insert(Unknown::Slot(initial.contract, *slot), *value);
        }
        // The code sees its balance with the call's ether in it.
        let before = |(owner, balance): (&Address, &U256)| match *owner == initial.contract {
            true => (*owner, balance.saturating_sub(step.value)),
            false => (*owner, *balance),
        };
        let funds = (
            step.from,
            step.value
                .saturating_add(witness.balances.get(&step.from).copied().unwrap_or_default()),
        );
        for (owner, balance) in witness.balances.iter().map(before).chain([funds]).collect_vec() {
            initial.world.set((owner, Field::Balance), balance);
        }
        let env = &mut initial.env;
        for (opcode, value) in &witness.environment {
            match *opcode {
                op::CHAINID => env.cfg_env.chain_id = value.saturating_to(),
                op::TIMESTAMP => env.block_env.timestamp = *value,
                op::NUMBER => env.block_env.number = *value,
                op::GASLIMIT => env.block_env.gas_limit = value.saturating_to(),
                _ => {}
            }
        }
        initial
    }
}
