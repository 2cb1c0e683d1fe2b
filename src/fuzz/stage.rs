//! The worlds in which sessions begin: the manifest's, or else the contract's recorded state, or
//! else empty storage.

mod described;

use std::collections::BTreeMap;

use alloy_evm::EvmEnv;
use alloy_primitives::{Address, U256};
use itertools::Itertools;
use revm::bytecode::Bytecode;
use revm::context::{BlockEnv, CfgEnv};
use revm::primitives::hardfork::SpecId;

use super::actors::{self, ACTORS, FUNDS};
use super::catalog::Catalog;
use super::recorded::Recorded;
use super::{FuzzSpec, Step};
use crate::abi::Abi;
use crate::backfill::Backfill;
use crate::code::Program;
use crate::error::{Error, Result};
use crate::exec::{self, Payment, Run};
use crate::port::{Accept, Artifact, Port, Target, free_call};
use crate::recording::Library;
use crate::shadow::tracer::AMPLE_GAS;
use crate::world::{Account, Field, Unknown, World, bytecode};

/// How many of the contracts that the recorded one calls are fuzzed with it.
const NEIGHBOURS: usize = 4;

/// A world, and the terms on which calls are made in it.
#[derive(Clone, Debug)]
pub(super) struct Stage {
    pub(super) name: String,
    pub(super) world: World,
    pub(super) env: EvmEnv,
    pub(super) contract: Address,
    /// A call that reaches the replaced code.
    pub(super) opening: Step,
    /// `tx.origin`, where it does not follow from the sender.
    pub(super) origin: Option<Address>,
    pub(super) gas: u64,
    /// Whether a real caller chose that gas.
    pub(super) gas_is_real: bool,
    /// The values in its storage.
    pub(super) stored: Vec<U256>,
    pub(super) names: BTreeMap<Address, String>,
    /// Of the other accounts, to decode calls to them.
    pub(super) abi: Abi,
    pub(super) idle_reenterer: Bytecode,
}

#[derive(Debug)]
pub(super) struct Stages {
    pub(super) all: Vec<Stage>,
    pub(super) catalog: Catalog,
}

impl Stage {
    pub(super) fn new(name: String, world: World, env: EvmEnv, opening: Step) -> Self {
        let contract = opening.to;
        let names = ACTORS.iter().map(|actor| (actor.address, actor.name.into())).collect();
        let idle_reenterer = actors::reentering_code(contract, &[]);
        Self {
            name,
            world,
            env,
            contract,
            opening,
            origin: None,
            gas: AMPLE_GAS,
            gas_is_real: false,
            stored: Vec::new(),
            names,
            abi: Abi::default(),
            idle_reenterer,
        }
    }

    /// Runs a call with the deployed code, and leaves the world as it is.
    fn try_call(&self, step: &Step) -> Result<Run> {
        let mut tx = free_call(step.from, step.to, step.input.clone());
        tx.tx.value = step.value;
        exec::run(&self.world, &self.env, &tx, None, Payment::Free(step.from))
    }

    /// Roles and flags that a constructor would have set are missing from empty or partly known
    /// storage. Where a function fails on an unknown slot, and succeeds without changing it once it
    /// holds one or the sender, it is given that value. Balances are left alone: spending changes them.
    fn grant_roles(&mut self, catalog: &Catalog) -> Result<()> {
        let [alice, bob] = [0, 1].map(|at| ACTORS[at].address);
        for function in &catalog.functions[..catalog.own] {
            let word = |kind: &_| {
                if *kind == alloy_dyn_abi::DynSolType::Address {
                    bob.into_word()
                } else {
                    U256::ONE.into()
                }
            };
            let input =
                function.selector.into_iter().chain(function.types.iter().flat_map(word)).collect();
            let step = Step { from: alice, to: self.contract, input, ..Step::default() };
            let run = self.try_call(&step)?;
            let gate = run.unknown.iter().rev().find_map(|unknown| match unknown {
                Unknown::Slot(owner, slot) if *owner == self.contract => Some((*owner, *slot)),
                _ => None,
            });
            let Some(gate) = gate.filter(|_| run.outcome.success == Some(false)) else { continue };
            for value in [U256::ONE, alice.into_word().into()] {
                self.world.slots.insert(gate, value);
                let outcome = self.try_call(&step)?.outcome;
                let acts = !outcome.writes.is_empty()
                    && outcome.written((gate.0, Field::Slot(gate.1))).is_none();
                if outcome.success == Some(true) && acts {
                    break;
                }
                self.world.slots.remove(&gate);
            }
        }
        Ok(())
    }
}

impl Stages {
    pub(super) fn new(
        spec: &FuzzSpec,
        port: &Port,
        library: &Library,
        backfill: &Backfill,
    ) -> Result<Self> {
        let recorded = Recorded::find(port.target, library);
        let code = deployed_code(spec, port.target, recorded.as_ref(), backfill)?;
        let contract = match (
            spec.accounts.get("contract").and_then(|account| account.address),
            port.target,
            &recorded,
        ) {
            (_, Target::Proxy(address), _) | (Some(address), Target::Code(_), _) => address,
            (None, Target::Code(_), _) if spec.describes_world() => actors::address_of("contract"),
            (_, Target::Address(address), _) if spec.describes_world() => address,
            (_, _, Some(recorded)) => recorded.contract,
            (_, Target::Address(address), _) => address,
            (None, Target::Code(_), None) => actors::address_of("contract"),
        };
        let mut catalog = Catalog::default();
        let mut programs = vec![Program::new(&code), Program::new(&port.artifact.runtime)];
        let existing = programs[0].selectors();
        let is_old = |accept: &&Accept| existing.iter().any(|selector| accept.calls_new(*selector));
        if let Some(accept) = port.accepts.iter().find(is_old) {
            return Err(Error::Config(format!(
                "`{accept}` names a function that the deployed code has"
            )));
        }
        let mut stage = first_stage(spec, port.target, contract, &code, recorded.as_ref())?;

        // What a proxy forwards to has functions that its own code does not show.
        let callees = recorded
            .iter()
            .filter(|_| !spec.describes_world())
            .flat_map(|recorded| &recorded.callees);
        let program = |address: &Address| {
            Some(Program::new(stage.world.codes.get(&stage.world.get(*address)?.code_hash)?))
        };
        programs.extend(
            callees
                .clone()
                .filter(|(_, library)| **library)
                .filter_map(|(address, _)| program(address)),
        );
        catalog.add(contract, port.abi.functions().values(), &programs);
        catalog.own = catalog.functions.len();
        for (address, _) in callees.filter(|(_, library)| !**library).take(NEIGHBOURS) {
            catalog.add(*address, std::iter::empty(), program(address).as_slice());
            catalog.addresses.push(*address);
        }
        let real = recorded.map(|recorded| recorded.calls).unwrap_or_default();
        catalog.real = real.into_iter().map(|call| Step { to: contract, ..call }).collect();

        let mut all = if spec.describes_world() {
            described::stages(spec, stage, &mut catalog).map_err(|cause| {
                Error::Config(format!("the fuzzing world of port `{}`: {cause}", port.name))
            })?
        } else {
            populate(&mut stage, &mut catalog);
            stage.grant_roles(&catalog)?;
            vec![stage]
        };
        for stage in &mut all {
            stage.stored = stage
                .world
                .slots
                .values()
                .copied()
                .filter(|value| !value.is_zero())
                .sorted()
                .dedup()
                .collect();
        }
        Ok(Self { all, catalog })
    }
}

fn deployed_code(
    spec: &FuzzSpec,
    target: Target,
    recorded: Option<&Recorded>,
    backfill: &Backfill,
) -> Result<Bytecode> {
    match (&spec.deployed, recorded, target, backfill.archive()) {
        (Some(file), ..) => {
            let code = Artifact::read(file)?.runtime;
            match recorded.is_none_or(|recorded| recorded.code.hash_slow() == code.hash_slow()) {
                true => Ok(code),
                false => Err(Error::invalid(
                    file,
                    format!("is not the code that the recordings have for {target}"),
                )),
            }
        }
        (_, Some(recorded), ..) => Ok(recorded.code.clone()),
        (_, _, Target::Address(address), Some(node)) => Ok(bytecode(node.code(address)?)),
        _ => Err(Error::Config(format!(
            "no recording runs {target}, so there is no deployed code to fuzz against. Record a \
             transaction, or name a file of the code: `deployed` in the port's [fuzz] table"
        ))),
    }
}

/// The contract and the actors, with the recorded state unless the manifest has its own.
fn first_stage(
    spec: &FuzzSpec,
    target: Target,
    contract: Address,
    code: &Bytecode,
    recorded: Option<&Recorded>,
) -> Result<Stage> {
    let behind_proxy = matches!(target, Target::Proxy(_));
    // Only a recording knows a proxy's code and where it keeps its implementation.
    let known = recorded.filter(|_| behind_proxy || !spec.describes_world());
    let mut world = known.map(|recorded| recorded.world.clone()).unwrap_or_default();
    if known.is_none() {
        if behind_proxy {
            return Err(Error::Config(format!(
                "fuzzing {target} needs a recorded transaction that runs it"
            )));
        }
        let code_hash = world.add_code(code.clone());
        world.accounts.insert(contract, Account { nonce: 1, code_hash, ..Account::EMPTY });
    }
    if matches!(target, Target::Code(hash) if hash != code.hash_slow()) {
        return Err(Error::Config(format!("the file of `deployed` code is not {target}")));
    }
    actors::install(&mut world);

    let (chain_id, timestamp, number) =
        known.map_or((1, 1_700_000_000, 18_000_000), |at| (at.chain_id, at.timestamp, at.number));
    let block = BlockEnv {
        number: U256::from(number),
        timestamp: U256::from(timestamp),
        gas_limit: 60_000_000,
        ..BlockEnv::default()
    };
    let env = EvmEnv::new(CfgEnv::new_with_spec(SpecId::OSAKA).with_chain_id(chain_id), block);
    let real = known.and_then(|recorded| recorded.calls.last());
    let opening = Step { to: contract, value: U256::ZERO, ..real.cloned().unwrap_or_default() };
    let name = if known.is_some() { "the recorded state" } else { "empty storage" };
    Ok(Stage::new(name.into(), world, env, opening))
}

/// Lets the accounts that really called the contract, and those that its storage names, call it.
fn populate(stage: &mut Stage, catalog: &mut Catalog) {
    let own = stage.world.slots.iter().filter(|((owner, _), _)| *owner == stage.contract);
    let named = own
        .map(|(_, value)| Address::from_word((*value).into()))
        .filter(|address| address[..2] != [0, 0]);
    let callers = catalog.real.iter().rev().map(|call| call.from).unique().take(16);
    catalog.senders = named
        .sorted()
        .dedup()
        .take(16)
        .chain(callers)
        .filter(|sender| *sender != stage.contract)
        .collect();
    catalog.addresses.extend(&catalog.senders);
    for &sender in &catalog.senders {
        stage.world.set((sender, Field::Balance), FUNDS);
    }
}
