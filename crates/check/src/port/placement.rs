//! A port put in place for one transaction, as if the upgrade had come just before it.

use std::collections::BTreeMap;

use alloy_primitives::{Address, Bytes, TxKind};
use itertools::Itertools;
use revm::bytecode::Bytecode;
use revm::context::{Cfg, TxEnv};
use shadowtest_evm::exec::{Message, Payment};
use shadowtest_evm::{Account, Error, Field, Unknown, bytecode, exec};
use shadowtest_recording::Target;

use super::Port;
use super::accept::Accept;
use crate::trace::{AMPLE_GAS, Frame, Placement, RunSetup};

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
    /// Finds the sites in the calls of the deployed code's run.
    pub(crate) fn of(frames: &[Frame]) -> Self {
        let calls = frames.iter().filter(|frame| frame.replaced).map(|frame| &frame.call);
        Self {
            implementation: calls.clone().find_map(|call| call.code),
            accounts: calls.map(|call| call.runs_as).unique().collect(),
        }
    }
}

impl Port {
    pub(crate) fn has_migration(&self) -> bool {
        !self.migration.is_empty()
    }

    /// Runs the port's constructor and migration. `setup` is that of the deployed code's run.
    pub(crate) fn place(&self, setup: RunSetup<'_>, sites: &Sites) -> Result<Placement, Unplaced> {
        let mutant_opcode = self.patch.as_ref().and_then(|patch| patch.mutant_opcode);
        let mut placement =
            Placement { mutant_opcode, accounts: sites.accounts.clone(), ..Placement::default() };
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
        setup: RunSetup<'_>,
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
        let trace = RunSetup { world: &world, tx: &tx, payment: Payment::Free(call.from), ..setup }
            .run()?;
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
        setup: RunSetup<'_>,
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
                let trace = RunSetup { world: &world, tx: &tx, payment, port, ..setup }.run()?;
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
