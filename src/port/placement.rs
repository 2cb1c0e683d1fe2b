//! A port put in place for one transaction, as if the upgrade had come just before it.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::map::{AddressMap, HashMap};
use alloy_primitives::{Address, Bytes, TxKind, U256};
use itertools::Itertools;
use revm::bytecode::Bytecode;
use revm::context::result::HaltReason;
use revm::context::{Cfg, TxEnv};

use super::{Accept, Port, Target};
use crate::abi::Abi;
use crate::entry_point::EntryPoint;
use crate::error::Error;
use crate::exec::{self, Call, Message, Payment, Twist};
use crate::shadow::Frame;
use crate::shadow::tracer::{AMPLE_GAS, Setup};
use crate::world::{Account, Field, Key, Unknown, World, bytecode};

/// The port's code for each replaced account, and what its migration did.
#[derive(Debug, Default)]
pub(crate) struct Placement {
    codes: AddressMap<Bytecode>,
    behind_proxy: Option<(Address, Bytecode)>,
    /// The accounts whose storage the replaced code runs on.
    accounts: Vec<Address>,
    /// The pre-state after the migration, if there is one.
    pub(crate) migrated: Option<World>,
    pub(crate) twist: Option<Twist>,
    /// The words that the migration changed.
    pub(crate) writes: Vec<(Key, U256)>,
    /// Those of them that the manifest does not accept. They are a difference in every call.
    pub(crate) unaccepted: Vec<(Key, U256)>,
    /// The positions of the accepted differences that cover the others.
    pub(crate) accepted: BTreeSet<usize>,
    /// The port's entry points that the migration called.
    pub(crate) migrations: Vec<EntryPoint>,
    pub(crate) unknown: Vec<Unknown>,
    pub(crate) preimages: HashMap<U256, [U256; 2]>,
}

/// Where the replaced code runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sites {
    /// The account that has the code.
    pub(crate) implementation: Option<Address>,
    /// The accounts on whose storage it runs. The migration goes to each.
    pub(crate) accounts: Vec<Address>,
}

/// Why a port could not be put in place.
pub(crate) struct Unplaced {
    pub(crate) error: Error,
    /// The unknown state that may be the cause.
    pub(crate) lacks: Vec<Unknown>,
}

impl Sites {
    /// As these calls of the deployed code's run show them.
    pub(crate) fn of(frames: &[Frame]) -> Self {
        let calls = frames.iter().filter(|frame| frame.replaced).map(|frame| &frame.call);
        Self {
            implementation: calls.clone().find_map(|call| call.code),
            accounts: calls.map(|call| call.runs_as).unique().collect(),
        }
    }
}

impl Placement {
    /// The code that a replaced call runs.
    pub(crate) fn code_for(&self, call: &Call) -> Option<&Bytecode> {
        self.behind_proxy.as_ref().map(|(_, code)| code).or_else(|| self.code_at(call.code?))
    }

    /// The code that an account now has.
    pub(crate) fn code_at(&self, address: Address) -> Option<&Bytecode> {
        self.codes.get(&address)
    }

    /// Whether this account's storage is the port's.
    pub(crate) fn holds(&self, address: Address) -> bool {
        self.codes.contains_key(&address)
            || self.accounts.contains(&address)
            || self.behind_proxy.as_ref().is_some_and(|(proxy, _)| *proxy == address)
    }
}

impl Port {
    pub(crate) fn has_migration(&self) -> bool {
        !self.migration.is_empty()
    }

    /// `setup` is that of the deployed code's run.
    pub(crate) fn place(&self, setup: Setup<'_>, sites: &Sites) -> Result<Placement, Unplaced> {
        let twist = self.patch.as_ref().and_then(|patch| patch.twist);
        let mut placement =
            Placement { twist, accounts: sites.accounts.clone(), ..Placement::default() };
        let target = setup.replaced.target;
        if let Target::Proxy(proxy) = target {
            if let Some(implementation) = sites.implementation {
                let code = self.code(setup, implementation, &mut placement.unknown)?;
                placement.behind_proxy = Some((proxy, code));
            }
        } else {
            for (address, hash) in setup.world.contracts() {
                if target.matches(address, hash) {
                    let code = self.code(setup, address, &mut placement.unknown)?;
                    placement.codes.insert(address, code);
                }
            }
        }
        if self.has_migration() && !sites.accounts.is_empty() {
            self.migrate(setup, &sites.accounts, &mut placement)?;
        }
        Ok(placement)
    }

    /// The runtime code, as the constructor would leave it at `address`. What the constructor
    /// stores is dropped, since an upgrade keeps the storage that is there.
    fn code(
        &self,
        setup: Setup<'_>,
        address: Address,
        unknown: &mut Vec<Unknown>,
    ) -> Result<Bytecode, Unplaced> {
        let (Some((call, arguments)), Some(creation)) =
            (&self.constructor, &self.artifact.creation)
        else {
            return Ok(self.artifact.runtime.clone());
        };
        let mut world = setup.world.clone();
        let code_hash = world.add_code(bytecode([&creation[..], arguments].concat().into()));
        world.accounts.insert(address, Account { nonce: 1, code_hash, ..Account::EMPTY });
        world.slots.retain(|(owner, _), _| *owner != address);
        let tx = free_call(call.from, address, Bytes::new());
        let trace =
            Setup { world: &world, tx: &tx, payment: Payment::Free(call.from), ..setup }.run()?;
        let own =
            |unknown: &Unknown| matches!(unknown, Unknown::Slot(owner, _) if *owner == address);
        let lacks = trace.unknown().filter(|unknown| !own(unknown)).collect_vec();
        self.expect_success("constructor", &trace.run, &lacks)?;
        if !lacks.is_empty() && !setup.generated {
            return Err(self.unplaced("constructor", "reads unknown state", &lacks));
        }
        unknown.extend(lacks);

        // Immutables that are appended can take code over the limit that its artifact is under.
        let (code, limit) = (bytecode(trace.run.output), setup.env.cfg_env.max_code_size());
        if code.len() > limit && self.artifact.runtime.len() <= limit {
            let cause = format!("returns {} bytes, over the chain's limit of {limit}", code.len());
            return Err(self.unplaced("constructor", &cause, &[]));
        }
        Ok(self.patch.as_ref().map_or(code.clone(), |patch| patch.apply(&code)))
    }

    fn migrate(
        &self,
        setup: Setup<'_>,
        accounts: &[Address],
        placement: &mut Placement,
    ) -> Result<(), Unplaced> {
        let mut world = setup.world.clone();
        let mut writes = BTreeMap::new();
        for (call, input) in &self.migration {
            for &to in if call.to.is_some() { call.to.as_slice() } else { accounts } {
                let (tx, payment) =
                    (free_call(call.from, to, input.clone()), Payment::Free(call.from));
                let port = Some(&*placement);
                let trace = Setup { world: &world, tx: &tx, payment, port, ..setup }.run()?;
                placement.unknown.extend(trace.unknown());
                self.expect_success("migration", &trace.run, &placement.unknown)?;
                world.apply(&trace.run.outcome);
                placement.migrations.extend(trace.successes());
                writes.extend(trace.run.outcome.writes);
                placement.preimages.extend(trace.preimages);
            }
        }
        writes.retain(|key, value| setup.world.word(*key).unwrap_or_default() != *value);
        for (&key @ (address, field), &value) in &writes {
            let preimage = |hash| placement.preimages.get(&hash).copied();
            let covers = |accept: &Accept| matches!(field, Field::Slot(slot) if accept.covers_slot(slot, preimage));
            match self.accepts.iter().position(covers).filter(|_| placement.holds(address)) {
                Some(accept) => _ = placement.accepted.insert(accept),
                None => placement.unaccepted.push((key, value)),
            }
        }
        (placement.migrated, placement.writes) = (Some(world), writes.into_iter().collect());
        Ok(())
    }

    fn expect_success(
        &self,
        step: &str,
        run: &exec::Run,
        lacks: &[Unknown],
    ) -> Result<(), Unplaced> {
        if run.outcome.success == Some(true) {
            return Ok(());
        }
        Err(self.unplaced(step, &format!("fails with {}", run.failure(&self.abi)), lacks))
    }

    fn unplaced(&self, step: &str, cause: &str, lacks: &[Unknown]) -> Unplaced {
        let error = Error::Port(format!("the {step} of port `{}` {cause}", self.name));
        Unplaced { error, lacks: lacks.into() }
    }
}

impl exec::Run {
    /// What a run that has failed ended with.
    pub(crate) fn failure(&self, abi: &Abi) -> String {
        match self.halt {
            Some(HaltReason::NotActivated) => {
                "an instruction that the recordings' fork lacks; build for an older EVM version"
                    .into()
            }
            _ => abi.revert(&self.output),
        }
    }
}

pub(crate) fn free_call(caller: Address, to: Address, data: Bytes) -> Message {
    TxEnv { caller, kind: TxKind::Call(to), data, gas_limit: AMPLE_GAS, ..TxEnv::default() }.into()
}

impl From<Error> for Unplaced {
    fn from(error: Error) -> Self {
        Self { error, lacks: Vec::new() }
    }
}

impl From<Unplaced> for Error {
    fn from(Unplaced { error, lacks }: Unplaced) -> Self {
        match lacks.first() {
            Some(unknown) => Self::Port(format!("{error}, after it read {unknown} as empty")),
            None => error,
        }
    }
}
