//! Simulating a transaction, for `eth_call`, gas estimates and access lists.

use std::cell::Cell;

use alloy_primitives::{Address, TxKind, U64, U256};
use alloy_rpc_types_eth::state::StateOverride;
use alloy_rpc_types_eth::{AccessListResult, BlockId, BlockOverrides, TransactionRequest};
use revm::context::TxEnv;
use revm::context::result::InvalidTransaction as Invalid;
use revm::precompile::Precompiles;
use revm_inspectors::access_list::AccessListInspector;
use serde_json::json;
use shadowtest_evm::exec::{self, Message, Payment, Run};
use shadowtest_evm::{Error, EvmEnv, Field, MidBlockState, State, Unknown};

use super::overrides::{Overridden, override_block, override_state};
use super::{Backend, StateAt, Table};
use crate::args::Args;
use crate::errors::{Answer, failure, invalid, succeeded};
use crate::trace::Traced;

/// The most gas that a simulation gets, as on geth.
pub(super) const MOST_GAS: u64 = 50_000_000;

pub(super) const METHODS: Table = &[
    ("eth_call", |chain, args| {
        Ok(json!(succeeded(Simulation::of(chain, args, BlockId::latest())?.run()??)?.output))
    }),
    ("eth_estimateGas", |chain, args| {
        Ok(json!(U64::from(Simulation::of(chain, args, BlockId::pending())?.estimate()?)))
    }),
    ("eth_createAccessList", |chain, args| {
        Ok(json!(Simulation::of(chain, args, BlockId::pending())?.access_list()?))
    }),
];

/// A call, ready to run.
pub(crate) struct Simulation<'a> {
    state: Overridden<'a>,
    env: EvmEnv,
    tx: Message,
    chain: &'a dyn Backend,
    /// The most gas that a real transaction can have.
    cap: u64,
}

impl<'a> Simulation<'a> {
    fn of(chain: &'a dyn Backend, args: &Args<'_>, usual: BlockId) -> Answer<Self> {
        let at = args.optional(1)?.unwrap_or(usual);
        Self::new(chain, args.get(0)?, at, args.optional(2)?, args.optional(3)?)
    }

    pub(crate) fn new(
        chain: &'a dyn Backend,
        call: TransactionRequest,
        at: BlockId,
        accounts: Option<StateOverride>,
        block: Option<BlockOverrides>,
    ) -> Answer<Self> {
        check_prices(&call)?;
        let StateAt { state, block: base } = chain.state(at, call.from.zip(call.nonce))?;
        let (base, env) = base.ok_or_else(|| failure("that block was not recorded"))?;
        let mut state = MidBlockState::new(state);
        let mut env = match &block {
            Some(overrides) => override_block(chain, &mut state, &base, overrides)?,
            None => EvmEnv::clone(&env),
        };
        override_state(chain, &mut state, &mut env, &accounts.unwrap_or_default())?;
        let price = call.fee_cap().or(call
            .max_priority_fee_per_gas
            .map(|tip| tip.saturating_add(env.block_env.basefee.into())));
        // A call pays nothing if it names no price, or if nobody knows what its sender has.
        let is_known = price.is_some() && state.account(call.from.unwrap_or_default())?.is_some();
        let price = price.filter(|_| is_known);
        if price.unwrap_or(0) == 0 {
            // As on geth, such a call sees no base fee. It does see one that it has asked for.
            env.cfg_env.disable_base_fee = true;
            if block.is_none_or(|block| block.base_fee.is_none()) {
                env.block_env.basefee = 0;
            }
        }

        let cap = revm::context::Cfg::tx_gas_limit_cap(&env.cfg_env);
        relax(&mut env);
        let blob_price =
            env.block_env.blob_excess_gas_and_price.map_or(0, |blobs| blobs.blob_gasprice);
        let mut tx = TxEnv {
            tx_type: call.minimal_tx_type() as u8,
            caller: call.from.unwrap_or_default(),
            kind: call.to.unwrap_or(TxKind::Create),
            value: call.value.unwrap_or_default(),
            gas_limit: call.gas.unwrap_or(u64::MAX).min(MOST_GAS).min(env.block_env.gas_limit),
            gas_price: price.unwrap_or(0),
            gas_priority_fee: call
                .has_eip1559_fields()
                .then(|| price.and(call.max_priority_fee_per_gas).unwrap_or(0)),
            max_fee_per_blob_gas: call.max_fee_per_blob_gas.unwrap_or(blob_price),
            blob_hashes: call.blob_versioned_hashes.unwrap_or_default(),
            access_list: call.access_list.unwrap_or_default(),
            data: call
                .input
                .try_into_unique_input()
                .map_err(|cause| invalid(cause.to_string()))?
                .unwrap_or_default(),
            ..TxEnv::default()
        };
        tx.set_signed_authorization(call.authorization_list.unwrap_or_default());
        if call.gas.is_none() && tx.gas_price > 0 {
            let balance = state.value((tx.caller, Field::Balance))?.unwrap_or_default();
            let affordable = balance.saturating_sub(tx.value) / U256::from(tx.gas_price);
            tx.gas_limit = tx.gas_limit.min(affordable.saturating_to::<u64>().max(21_000));
        }
        Ok(Self { state, env, tx: chain.message(tx), chain, cap })
    }

    /// The least gas with which the call succeeds.
    pub(crate) fn estimate(mut self) -> Answer<u64> {
        let mut enough = self.tx.gas_limit.min(self.cap);
        self.tx.tx.gas_limit = enough;
        let run = self.run()??;
        if matches!(run.halt, Some(revm::context::result::HaltReason::OutOfGas(_))) {
            return Err(failure(format!("gas required exceeds allowance ({enough})")));
        }
        let used = succeeded(run)?.outcome.gas_used;
        // Most calls need only the gas that they use, and few need more than twice that.
        let (mut short, mut guesses) = (used - 1, [used, 2 * used].into_iter());
        while short + 1 < enough {
            let gas = guesses.next().filter(|gas| *gas < enough).unwrap_or(short.midpoint(enough));
            self.tx.tx.gas_limit = gas;
            match self.run()? {
                Ok(run) if run.outcome.success == Some(true) => enough = gas,
                Ok(_)
                | Err(Error::Rejected(
                    Invalid::CallGasCostMoreThanGasLimit { .. }
                    | Invalid::GasFloorMoreThanGasLimit { .. },
                )) => short = gas,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(enough)
    }

    /// What `trace` makes of the call, unless that read state which may not be taken as empty.
    pub(crate) fn trace<T>(
        &self,
        trace: impl FnOnce(Traced<'_>) -> Result<(T, Vec<Unknown>), Error>,
    ) -> Answer<T> {
        let Self { state, env, tx, chain, .. } = self;
        let (trace, unknown) = trace(Traced { state, env, tx, steps: &Cell::new(0) })?;
        allow(*chain, env, tx, unknown).map(|()| trace)
    }

    /// The inner error is the executor's, and the outer one is for state that is missing.
    fn run(&self) -> Answer<Result<Run, Error>> {
        let mut run = exec::run(&self.state, &self.env, &self.tx, None, Payment::Unrewarded);
        let unknown = run.as_mut().map(|run| std::mem::take(&mut run.unknown));
        allow(self.chain, &self.env, &self.tx, unknown.unwrap_or_default()).map(|()| run)
    }

    fn access_list(mut self) -> Answer<AccessListResult> {
        let mut inspector = AccessListInspector::new(self.tx.access_list.clone());
        exec::inspect(&self.state, &self.env, &self.tx, Payment::Unrewarded, &mut inspector)?;
        let access_list = inspector.into_access_list();
        (self.tx.tx.access_list, self.tx.tx.tx_type) =
            (access_list.clone(), self.tx.tx_type.max(1));
        let run = self.run()??;
        let gas_used = U256::from(run.outcome.gas_used);
        let error = succeeded(run).err().map(|error| error.0.message().into());
        Ok(AccessListResult { access_list, gas_used, error })
    }
}

/// Lifts the checks that only a signed transaction has to pass.
pub(super) fn relax(env: &mut EvmEnv) {
    let rules = &mut env.cfg_env;
    (rules.disable_nonce_check, rules.tx_gas_limit_cap) = (true, Some(u64::MAX));
    (rules.tx_chain_id_check, rules.disable_eip3607) = (false, true);
}

pub(super) fn check_prices(call: &TransactionRequest) -> Answer<()> {
    match call.gas_price.is_some() && call.has_eip1559_fields() {
        true => Err(failure("both gasPrice and (maxFeePerGas or maxPriorityFeePerGas) specified")),
        false => Ok(()),
    }
}

/// Fails unless the `unknown` state may be read as empty. The accounts of the sender, the coinbase
/// and precompiles are exempt, since nearly every call loads them.
pub(super) fn allow(
    chain: &dyn Backend,
    env: &EvmEnv,
    tx: &Message,
    mut unknown: Vec<Unknown>,
) -> Answer<()> {
    let unpaid = [tx.caller, env.block_env.beneficiary];
    let is_idle = |at: &Address| unpaid.contains(at) || Precompiles::latest().contains(at);
    unknown.retain(|unknown| !matches!(unknown, Unknown::Account(at) if is_idle(at)));
    chain.allow(&unknown)
}
