//! The worlds in which sequences begin: the manifest's, or else the contract's recorded state, or
//! else empty storage.

mod described;
mod funds;
mod gates;
mod openings;
mod spare;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use alloy_json_abi::JsonAbi;
use alloy_primitives::map::HashSet;
use alloy_primitives::{Address, U256};
use itertools::Itertools;
use revm::bytecode::Bytecode;
use revm::context::transaction::AccessList;
use revm::context::{BlockEnv, CfgEnv};
use revm::primitives::hardfork::SpecId;
use shadowtest_evm::abi::Abi;
use shadowtest_evm::exec::{Payment, Run};
use shadowtest_evm::{Account, Error, EvmEnv, Field, Result, Slot, Unknown, World, exec};
use shadowtest_recording::Target;

use super::actors::{ACTORS, FUNDS};
use super::deployed::Deployed;
use super::spec::FuzzSpec;
use super::targets::FuzzTargets;
use super::{Step, actors};
use crate::code::Program;
use crate::port::{Port, Sites, Unplaced, free_call};
use crate::trace::{AMPLE_GAS, Replaced};

/// How many of the contracts that the recorded one calls are fuzzed with it.
const NEIGHBOURS: usize = 4;

/// When a world begins that no recording has a time for.
pub(super) const FIRST_TIMESTAMP: u64 = 1_700_000_000;

/// A development node may have any gas limit, and an endless loop must still end soon.
const MAX_GAS: u64 = 1 << 27;

/// Payments to the contract go to tokens whose ABI nobody has given.
static TOKEN_ABI: LazyLock<Abi> = LazyLock::new(|| {
    let mut abi = Abi::default();
    abi.extend(&JsonAbi::parse(["function transfer(address,uint256)"]).unwrap_or_default());
    abi
});

/// A world, and the terms on which calls are made in it.
#[derive(Clone, Debug)]
pub(super) struct InitialState {
    pub(super) name: String,
    pub(super) basis: Basis,
    pub(super) world: World,
    pub(super) env: EvmEnv,
    pub(super) contract: Address,
    pub(super) target: Target,
    pub(super) sites: Sites,
    /// `tx.origin`, where it does not follow from the sender.
    pub(super) origin: Option<Address>,
    pub(super) gas: GasLimit,
    /// What a real transaction had already touched, so that it costs less.
    pub(super) warm: AccessList,
    /// The values in `world` that the fuzzer has made up.
    pub(super) invented: BTreeMap<Unknown, U256>,
    /// Slots that a node says are zero, and that may be entries of mappings. They stay out of
    /// `world`, since the entry of a made-up key says nothing about the rest of its mapping.
    pub(super) zeros: HashSet<Slot>,
    /// The distinct non-zero values in the world's storage, to be used as arguments.
    pub(super) stored: Vec<U256>,
    pub(super) names: BTreeMap<Address, String>,
    /// The ABI of the other accounts, to decode calls to them.
    pub(super) abi: Abi,
    pub(super) idle_reenterer: Bytecode,
    /// The real call that arrived in this state, if one did.
    pub(super) opening: Option<Step>,
}

/// Where the state of a world comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// The chain, as far as recordings and a node show it.
    Recorded,
    /// The manifest.
    Described,
    /// Nowhere: the contract has empty storage, since nothing better is known.
    Empty,
    /// The fuzzer: the world is made up for functions that never succeeded in the other worlds.
    Spare,
}

/// How much gas the calls in an initial state get.
#[derive(Clone, Copy, Debug)]
pub(super) enum GasLimit {
    /// What a real caller gave.
    Real(u64),
    /// What is left for the call of a transaction with this limit.
    Transaction(u64),
}

/// Worlds that are searched together, with the same functions at the same addresses.
#[derive(Debug)]
pub(super) struct InitialStates {
    pub(super) all: Vec<InitialState>,
    pub(super) targets: FuzzTargets,
    /// The position of this group among the port's groups, of which all but the first are spare.
    pub(super) group: usize,
    /// Whether only the functions that have yet to succeed are called.
    pub(super) only_wanted: bool,
    /// The state that had to be made up to build these worlds, and that a node could supply.
    pub(super) lacks: Vec<Unknown>,
}

impl GasLimit {
    /// The gas for a call with this `input`. A transaction's limit is first capped at `at_most`.
    pub(super) fn of(self, input: &[u8], at_most: u64) -> u64 {
        match self {
            Self::Real(gas) => gas,
            Self::Transaction(limit) => {
                let calldata: u64 = input.iter().map(|byte| if *byte == 0 { 4 } else { 16 }).sum();
                limit.min(at_most).saturating_sub(21_000 + calldata)
            }
        }
    }
}

impl InitialState {
    /// An initial state that rests on the chain's state, and whose calls go to `contract`.
    pub(super) fn new(
        name: String,
        world: World,
        env: EvmEnv,
        contract: Address,
        target: Target,
        sites: Sites,
    ) -> Self {
        Self {
            name,
            basis: Basis::Recorded,
            world,
            idle_reenterer: actors::reentering_code(contract, &[], env.cfg_env.spec),
            env,
            contract,
            target,
            sites,
            origin: None,
            warm: AccessList::default(),
            gas: GasLimit::Transaction(AMPLE_GAS),
            invented: BTreeMap::new(),
            zeros: HashSet::default(),
            stored: Vec::new(),
            names: ACTORS.iter().map(|actor| (actor.address, actor.name.into())).collect(),
            abi: TOKEN_ABI.clone(),
            opening: None,
        }
    }

    /// The same world, with calls going to another account.
    pub(super) fn at(&self, contract: Address, target: Target, sites: Sites) -> Self {
        let idle_reenterer = actors::reentering_code(contract, &[], self.env.cfg_env.spec);
        Self { contract, target, sites, idle_reenterer, ..self.clone() }
    }

    pub(super) fn replaced(&self) -> Replaced {
        Replaced { target: self.target, implementation: self.sites.implementation }
    }

    pub(super) fn reentering_code(&self, input: &[u8]) -> Bytecode {
        actors::reentering_code(self.contract, input, self.env.cfg_env.spec)
    }

    /// Makes up a value that nobody knows.
    pub(super) fn invent(&mut self, unknown: Unknown, value: U256) {
        self.world.assume(unknown, value);
        self.invented.insert(unknown, value);
    }

    /// Whether `unknown` is a slot that counts as known to be zero.
    pub(super) fn is_zero(&self, unknown: &Unknown) -> bool {
        unknown.slot().is_some_and(|slot| self.zeros.contains(&slot))
    }

    /// Runs a call with the deployed code, and leaves the world as it is.
    fn try_call(&self, step: &Step) -> Result<Run> {
        let mut tx = free_call(step.from, step.to, step.input.clone());
        tx.tx.value = step.value;
        exec::run(&self.world, &self.env, &tx, None, Payment::Free(step.from))
    }

    fn note_stored(&mut self) {
        let values = self.world.slots.values().copied().filter(|value| !value.is_zero());
        self.stored = values.sorted().dedup().collect();
    }
}

impl InitialStates {
    /// Every group of a port's worlds, with the state that has been `fetched` for them.
    pub(super) fn groups(
        spec: &FuzzSpec,
        port: &Port,
        deployed: &Deployed,
        fetched: &World,
    ) -> Result<Vec<Self>, Unplaced> {
        let mut first = Self::new(spec, port, deployed, fetched)?;
        for initial in first.all.iter_mut().filter(|initial| initial.basis != Basis::Described) {
            gates::open(initial, &first.targets, port)?;
            first.lacks.extend(initial.invented.keys());
        }
        if let Some(recorded) =
            deployed.state(spec, port.target).filter(|_| !spec.describes_world())
        {
            funds::give(&mut first.all[0], recorded.callees.keys().copied())?;
            first.all.extend(openings::states(&first, recorded, port));
        }
        // A made-up callee or role takes part like one that real storage names.
        let invented =
            first.all[0].invented.values().filter_map(|it| as_address(*it)).collect_vec();
        first.targets.addresses.extend(&invented);
        first.targets.senders.extend(invented);
        first.all.iter_mut().for_each(InitialState::note_stored);
        let spares = spare::groups(&first, port)?;
        Ok([first].into_iter().chain(spares).collect())
    }

    /// The first group, before any slot is made up.
    pub(super) fn new(
        spec: &FuzzSpec,
        port: &Port,
        deployed: &Deployed,
        fetched: &World,
    ) -> Result<Self> {
        let mut initial = base_state(spec, port.target, deployed, fetched)?;
        let mut targets = targets(spec, port, deployed, &initial);
        let mut lacks = Vec::new();
        let all = if spec.describes_world() {
            described::states(spec, initial, &mut targets).map_err(|cause| {
                Error::Config(format!("the fuzzing world of port `{}`: {cause}", port.name))
            })?
        } else {
            lacks = populate(&mut initial, &mut targets);
            vec![initial]
        };
        Ok(Self { all, targets, group: 0, only_wanted: false, lacks })
    }
}

/// The contract and the actors, with the recorded state unless the manifest has its own.
fn base_state(
    spec: &FuzzSpec,
    target: Target,
    deployed: &Deployed,
    fetched: &World,
) -> Result<InitialState> {
    let recorded = deployed.state(spec, target);
    let named = spec.accounts.get("contract").and_then(|account| account.address);
    let contract = match (recorded, target) {
        (Some(recorded), _) => recorded.contract,
        (None, Target::Address(address)) => address,
        (None, Target::Code(_)) => named.unwrap_or_else(|| actors::address_of("contract")),
        (None, Target::Proxy(_)) => {
            let cause = format!("fuzzing {target} needs a recorded transaction that runs it");
            return Err(Error::Config(cause));
        }
    };
    let mut world = recorded.map(|recorded| recorded.world.clone()).unwrap_or_default();
    if recorded.is_none() {
        let code_hash = world.add_code(deployed.code.clone());
        world.accounts.insert(contract, Account { nonce: 1, code_hash, ..Account::EMPTY });
    }
    let mut fetched = fetched.clone();
    let zeros = fetched.slots.extract_if(|(_, slot), value| value.is_zero() && is_hash(*slot));
    let zeros = zeros.map(|(slot, _)| slot).collect();
    world.fill(&fetched);
    actors::install(&mut world);

    let (chain_id, timestamp, number) = recorded.map_or((1, FIRST_TIMESTAMP, 18_000_000), |it| {
        (it.block.chain_id, it.block.header.timestamp, it.block.header.number)
    });
    let block = BlockEnv {
        number: U256::from(number),
        timestamp: U256::from(timestamp),
        gas_limit: 60_000_000,
        ..BlockEnv::default()
    };
    let rules = &deployed.rules;
    let cfg_env = CfgEnv::new_with_spec(rules.cfg_env.spec).with_chain_id(chain_id);
    let env = EvmEnv { cfg_env, block_env: block, ..EvmEnv::default() };
    // Before EIP-7825, a transaction could have a whole block's gas.
    let is_capped = rules.cfg_env.spec >= SpecId::OSAKA;
    let gas = if is_capped { AMPLE_GAS } else { rules.block_env.gas_limit.min(MAX_GAS) };

    let implementation = Some(recorded.map_or(contract, |recorded| recorded.implementation));
    let sites = Sites { implementation, accounts: vec![contract] };
    let (name, basis) = match recorded {
        Some(_) => ("the recorded state", Basis::Recorded),
        None => ("empty storage", Basis::Empty),
    };
    let initial = InitialState::new(name.into(), world, env, contract, target, sites);
    Ok(InitialState { basis, zeros, gas: GasLimit::Transaction(gas), ..initial })
}

/// Whether a slot is too high to be the plain position of a variable.
pub(super) fn is_hash(slot: U256) -> bool {
    slot.bit_len() > 64
}

fn targets(
    spec: &FuzzSpec,
    port: &Port,
    deployed: &Deployed,
    initial: &InitialState,
) -> FuzzTargets {
    let recorded = deployed.recorded.as_ref();
    let program = |address: Address| initial.world.code_of(address).map(Program::new);
    let callees = recorded.iter().filter(|_| !spec.describes_world()).flat_map(|it| &it.callees);
    let (libraries, neighbours): (Vec<_>, Vec<_>) = callees.partition(|(_, library)| **library);

    // What a proxy forwards to has functions that its own code does not show.
    let mut programs = vec![Program::new(&deployed.code), Program::new(&port.artifact.runtime)];
    programs.extend(libraries.iter().filter_map(|(address, _)| program(**address)));
    let mut targets = FuzzTargets::default();
    targets.add(initial.contract, port.abi.functions().values(), &programs);
    targets.own = targets.functions.len();
    for (&address, _) in neighbours.into_iter().take(NEIGHBOURS) {
        targets.add(address, std::iter::empty(), program(address).as_slice());
        targets.addresses.push(address);
    }
    // A function that upgrades a proxy takes nothing but an implementation.
    targets.addresses.extend(initial.sites.implementation.filter(|it| *it != initial.contract));
    let real = recorded.iter().flat_map(|recorded| &recorded.calls);
    targets.real = real.map(|call| Step { to: initial.contract, ..call.clone() }).collect();
    targets
}

/// Adds the contract's real callers, and the accounts that its storage names, as funded senders.
/// Returns the named accounts that are unknown, and so were taken for plain accounts.
fn populate(initial: &mut InitialState, targets: &mut FuzzTargets) -> Vec<Unknown> {
    let own = initial.world.slots.iter().filter(|((owner, _), _)| *owner == initial.contract);
    let named = own
        .map(|(_, value)| Address::from_word((*value).into()))
        .filter(|address| address[..2] != [0, 0]);
    let named = named.sorted().dedup().take(16).collect_vec();
    let unknown = named.iter().filter(|address| initial.world.get(**address).is_none());
    let lacks = unknown.copied().map(Unknown::Account).collect();
    let callers = targets.real.iter().rev().map(|call| call.from).unique().take(16);
    let senders = named.into_iter().chain(callers);
    targets.senders = senders.filter(|sender| *sender != initial.contract).collect();
    targets.addresses.extend(&targets.senders);
    // No two have the same balance, so that a port that mistakes one for another shows.
    for (extra, &sender) in (1..).zip(&targets.senders) {
        initial.world.set((sender, Field::Balance), FUNDS + U256::from(extra));
    }
    // An account that the code names may be one that it calls, or one that it obeys.
    let in_code = targets.constants.iter().filter_map(|word| as_address(*word));
    let in_code = in_code.filter(|it| *it != initial.contract).take(8).collect_vec();
    targets.addresses.extend(&in_code);
    targets.senders.extend(in_code);
    lacks
}

/// `word` as an address, unless it looks like an amount, a mask or some text.
fn as_address(word: U256) -> Option<Address> {
    let address = Address::from_word(word.into());
    let is_random = (20..120).contains(&word.count_ones()) && !address.is_ascii();
    (is_random && (120..=160).contains(&word.bit_len())).then_some(address)
}
