//! Simulating a transaction, for `eth_call`, gas estimates and access lists.

use alloy_primitives::{Address, TxKind, U64, U256};
use alloy_rpc_types_eth::state::{AccountOverride, StateOverride};
use alloy_rpc_types_eth::{AccessListResult, BlockId, BlockOverrides, TransactionRequest};
use revm::context::result::InvalidTransaction as Invalid;
use revm::context::{BlockEnv, TxEnv};
use revm::precompile::Precompiles;
use revm_inspectors::access_list::AccessListInspector;
use serde_json::json;
use shadowtest_evm::exec::{self, Message, Payment, Run};
use shadowtest_evm::{Error, EvmEnv, Field, MidBlockState, State, Unknown, bytecode};

use super::{Backend, StateAt, Table};
use crate::args::Args;
use crate::errors::{Answer, failure, invalid, succeeded};

/// The most gas that a simulation gets, as on geth.
const MOST_GAS: u64 = 50_000_000;

pub(crate) const CALLS: Table = &[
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

/// A state with a request's overrides.
type Overridden<'a> = MidBlockState<Box<dyn State + 'a>>;

/// A call, ready to run.
pub(crate) struct Simulation<'a> {
    pub(crate) state: Overridden<'a>,
    pub(crate) env: EvmEnv,
    pub(crate) tx: Message,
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
        let StateAt { state, env } = chain.state(at, call.from.zip(call.nonce))?;
        let mut env = EvmEnv::clone(&*env.ok_or_else(|| failure("that block was not recorded"))?);
        let mut state = MidBlockState::new(state);
        if call.gas_price.is_some() && call.has_eip1559_fields() {
            return Err(failure(
                "both gasPrice and (maxFeePerGas or maxPriorityFeePerGas) specified",
            ));
        }
        for (address, account) in accounts.into_iter().flatten() {
            override_account(&mut state, address, account)?;
        }
        let price = call.fee_cap().or(call
            .max_priority_fee_per_gas
            .map(|tip| tip.saturating_add(env.block_env.basefee.into())));
        // A call pays nothing if it names no price, or if nobody knows what its sender has.
        let is_known = price.is_some() && state.account(call.from.unwrap_or_default())?.is_some();
        let price = price.filter(|_| is_known);
        if price.unwrap_or(0) == 0 {
            env.block_env.basefee = 0;
        }
        block.into_iter().for_each(|block| override_block(&mut state, &mut env.block_env, block));

        let cap = revm::context::Cfg::tx_gas_limit_cap(&env.cfg_env);
        (env.cfg_env.disable_nonce_check, env.cfg_env.tx_gas_limit_cap) = (true, Some(u64::MAX));
        (env.cfg_env.tx_chain_id_check, env.cfg_env.disable_eip3607) = (false, true);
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

    /// Fails unless the `unknown` state may be read as empty. The accounts of the sender, the
    /// coinbase and precompiles are exempt, since nearly every call loads them.
    pub(crate) fn allow(&self, mut unknown: Vec<Unknown>) -> Answer<()> {
        let unpaid = [self.tx.caller, self.env.block_env.beneficiary];
        let is_idle = |at: &Address| unpaid.contains(at) || Precompiles::latest().contains(at);
        unknown.retain(|unknown| !matches!(unknown, Unknown::Account(at) if is_idle(at)));
        self.chain.allow(&unknown)
    }

    /// The inner error is the executor's, and the outer one is for state that is missing.
    fn run(&self) -> Answer<Result<Run, Error>> {
        let mut run = exec::run(&self.state, &self.env, &self.tx, None, Payment::Unrewarded);
        self.allow(run.as_mut().map(|run| std::mem::take(&mut run.unknown)).unwrap_or_default())?;
        Ok(run)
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

fn override_account(
    over: &mut Overridden<'_>,
    address: Address,
    account: AccountOverride,
) -> Answer<()> {
    let AccountOverride { balance, nonce, code, state, state_diff, move_precompile_to } = account;
    if move_precompile_to.is_some() {
        return Err(failure("precompiles cannot be moved"));
    }
    if state.is_some() && state_diff.is_some() {
        return Err(failure(format!("account {address} has both 'state' and 'stateDiff'")));
    }
    over.destroyed.extend(state.is_some().then_some(address));
    for (slot, word) in state.or(state_diff).into_iter().flatten() {
        over.set((address, Field::Slot(slot.into())), word.into());
    }
    let code = code.map(|code| over.seen.add_code(bytecode(code)).into());
    for (field, word) in
        [(Field::Balance, balance), (Field::Nonce, nonce.map(U256::from)), (Field::Code, code)]
    {
        word.into_iter().for_each(|word| over.set((address, field), word));
    }
    Ok(())
}

fn override_block(over: &mut Overridden<'_>, env: &mut BlockEnv, block: BlockOverrides) {
    over.seen.block_hashes.extend(block.block_hash.into_iter().flatten());
    env.number = block.number.unwrap_or(env.number);
    env.timestamp = block.time.map_or(env.timestamp, U256::from);
    env.beneficiary = block.coinbase.unwrap_or(env.beneficiary);
    env.gas_limit = block.gas_limit.unwrap_or(env.gas_limit);
    env.basefee = block.base_fee.map_or(env.basefee, |fee| fee.saturating_to());
    env.difficulty = block.difficulty.unwrap_or(env.difficulty);
    env.prevrandao = block.random.or(env.prevrandao);
    if let Some((blobs, fee)) = env.blob_excess_gas_and_price.as_mut().zip(block.blob_base_fee) {
        blobs.blob_gasprice = fee.saturating_to();
    }
}
