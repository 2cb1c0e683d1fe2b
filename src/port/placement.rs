//! A port put in place for one transaction, as if the upgrade had come just before it.

use std::collections::BTreeMap;

use alloy_primitives::map::{AddressMap, HashMap};
use alloy_primitives::{Address, Bytes, TxKind, U256};
use itertools::Itertools;
use revm::bytecode::Bytecode;
use revm::context::TxEnv;

use super::{Port, Target};
use crate::error::Error;
use crate::exec::{self, Call, Message, Payment, Twist};
use crate::shadow::Trace;
use crate::shadow::tracer::{AMPLE_GAS, Setup};
use crate::world::{Account, Key, Unknown, World, bytecode};

/// The port's code for each replaced account, and what its migration did.
#[derive(Debug, Default)]
pub(crate) struct Placement {
    codes: AddressMap<Bytecode>,
    behind_proxy: Option<(Address, Bytecode)>,
    /// The pre-state after the migration, if there is one.
    pub(crate) migrated: Option<World>,
    pub(crate) twist: Option<Twist>,
    pub(crate) writes: Vec<(Key, U256)>,
    pub(crate) unknown: Vec<Unknown>,
    pub(crate) preimages: HashMap<U256, [U256; 2]>,
}

/// Why a port could not be put in place.
pub(crate) enum Unplaced {
    Lacks(Vec<Unknown>),
    Error(Error),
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
            || self.behind_proxy.as_ref().is_some_and(|(proxy, _)| *proxy == address)
    }
}

impl Port {
    /// `deployed` is the run that `setup` made with the deployed code.
    pub(crate) fn place(&self, setup: Setup<'_>, deployed: &Trace) -> Result<Placement, Unplaced> {
        let twist = self.patch.as_ref().and_then(|patch| patch.twist);
        let mut placement = Placement { twist, ..Placement::default() };
        let replaced =
            deployed.frames.iter().filter(|frame| frame.replaced).map(|frame| &frame.call);
        if let Target::Proxy(proxy) = self.target {
            if let Some(implementation) = replaced.clone().find_map(|call| call.code) {
                placement.behind_proxy = Some((proxy, self.code(setup, implementation)?));
            }
        } else {
            for (address, hash) in setup.world.contracts() {
                if self.target.matches(address, hash) {
                    placement.codes.insert(address, self.code(setup, address)?);
                }
            }
        }
        if !self.migration.is_empty() {
            self.migrate(
                setup,
                &replaced.map(|call| call.runs_as).unique().collect_vec(),
                &mut placement,
            )?;
        }
        Ok(placement)
    }

    /// The runtime code, as the constructor would leave it at `address`. What the constructor
    /// stores is dropped, since an upgrade keeps the storage that is there.
    fn code(&self, setup: Setup<'_>, address: Address) -> Result<Bytecode, Unplaced> {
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
        let lacking = trace.unknown().filter(|unknown| !own(unknown)).collect_vec();
        if !lacking.is_empty() {
            return Err(Unplaced::Lacks(lacking));
        }
        self.expect_success("constructor", &trace.run)?;
        let code = bytecode(trace.run.output);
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
        for (call, input) in self.migration.iter().filter(|_| !accounts.is_empty()) {
            for &to in if call.to.is_some() { call.to.as_slice() } else { accounts } {
                let tx = free_call(call.from, to, input.clone());
                let port = Some(&*placement);
                let trace = Setup {
                    world: &world,
                    tx: &tx,
                    payment: Payment::Free(call.from),
                    port,
                    ..setup
                }
                .run()?;
                placement.unknown.extend(trace.unknown());
                if trace.run.outcome.success == Some(false) && !placement.unknown.is_empty() {
                    return Err(Unplaced::Lacks(std::mem::take(&mut placement.unknown)));
                }
                self.expect_success("migration", &trace.run)?;
                world.apply(&trace.run.outcome);
                writes.extend(trace.run.outcome.writes);
                placement.preimages.extend(trace.preimages);
            }
        }
        (placement.migrated, placement.writes) = (Some(world), writes.into_iter().collect());
        Ok(())
    }

    fn expect_success(&self, step: &str, run: &exec::Run) -> Result<(), Error> {
        if run.outcome.success == Some(true) {
            return Ok(());
        }
        let reason = self.abi.revert(&run.output);
        Err(Error::Port(format!("the {step} of port `{}` fails with {reason}", self.name)))
    }
}

pub(crate) fn free_call(caller: Address, to: Address, data: Bytes) -> Message {
    TxEnv { caller, kind: TxKind::Call(to), data, gas_limit: AMPLE_GAS, ..TxEnv::default() }.into()
}

impl From<Error> for Unplaced {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}
