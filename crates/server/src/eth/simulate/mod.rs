//! `eth_simulateV1`: calls in a run of made-up blocks, each on the state that the last one left.

mod blocks;
mod logs;

use std::sync::Arc;

use alloy_consensus::TxEnvelope;
use alloy_primitives::{Bytes, Log, Signature, TxKind, U256};
use alloy_rpc_types_eth::TransactionRequest;
use alloy_rpc_types_eth::simulate::{SimBlock, SimCallResult, SimulateError, SimulatePayload};
use revm::context::result::InvalidTransaction as Invalid;
use revm_inspectors::tracing::{TracingInspector, TracingInspectorConfig};
use serde_json::{Value, json};
use shadowtest_evm::exec::{self, Payment, Run, system_call};
use shadowtest_evm::{Error, EvmEnv, Field, MidBlockState, State};
use shadowtest_recording::{Block, Recording, Signed, Transaction};
use shadowtest_rpc::answers;

use super::calls::{MOST_GAS, allow, check_prices, relax};
use super::overrides::{Overridden, override_state};
use super::{Backend, BlockView, StateAt, Table};
use crate::args::Args;
use crate::errors::{Answer, RpcError, coded, failure, invalid, succeeded};

pub(super) const METHODS: Table = &[("eth_simulateV1", simulate)];

struct Simulator<'a> {
    chain: &'a dyn Backend,
    /// The request, without its blocks.
    options: SimulatePayload,
    state: Overridden<'a>,
    base: Arc<Block>,
    parent: Block,
    /// What is left of the gas that all calls share.
    gas: u64,
}

/// What came of one call.
struct Simulated {
    tx: Transaction,
    result: SimCallResult,
    /// Its logs, which can be shown only once their block has its hash.
    logs: Vec<Option<Log>>,
}

fn simulate(chain: &dyn Backend, args: &Args<'_>) -> Answer {
    let mut options: SimulatePayload = args.get(0)?;
    let asked = std::mem::take(&mut options.block_state_calls);
    if asked.is_empty() {
        return Err(invalid("empty input".into()));
    }
    let StateAt { state, block } = chain.state(args.optional(1)?.unwrap_or_default(), None)?;
    let (base, _) = block.ok_or_else(|| failure("that block was not recorded"))?;
    let (state, parent) = (MidBlockState::new(state), Block::clone(&base));
    let mut simulator = Simulator { chain, options, state, base, parent, gas: MOST_GAS };
    let mut answers = Vec::new();
    for block in asked {
        let overrides = block.block_overrides.clone().unwrap_or_default();
        for _ in 0..blocks::gap(&simulator.base, &simulator.parent, &overrides)? {
            answers.push(simulator.block(SimBlock::default())?);
        }
        answers.push(simulator.block(block)?);
    }
    Ok(answers.into())
}

impl Simulator<'_> {
    fn block(&mut self, asked: SimBlock) -> Answer {
        let overrides = asked.block_overrides.unwrap_or_default();
        let (mut block, mut env) = blocks::child(
            self.chain,
            (&self.base, &self.parent),
            &overrides,
            self.options.validation,
        )?;
        relax(&mut env);
        env.cfg_env.disable_nonce_check = !self.options.validation;
        let accounts = asked.state_overrides.unwrap_or_default();
        override_state(self.chain, &mut self.state, &mut env, &accounts)?;
        self.state.seen.block_hashes.insert(self.parent.header.number, self.parent.hash);
        self.state.seen.block_hashes.extend(overrides.block_hash.iter().flatten());
        block.opening_writes(&env).into_iter().for_each(|(key, word)| self.state.set(key, word));

        let mut calls = Vec::<Simulated>::new();
        for call in asked.calls {
            let last = calls.last().map(|last| &last.tx);
            let left = block.header.gas_limit - last.map_or(0, |last| last.cumulative_gas);
            let mut simulated = self.call(self.complete(call, &block, left)?, env.clone())?;
            simulated.tx.place_after(last);
            calls.push(simulated);
        }
        self.close(&mut block, &env, &calls)?;
        self.parent = block.clone();
        Ok(self.json(block, calls))
    }

    /// Makes a transaction of `call`, as geth does. The block has so much gas `left`.
    fn complete(
        &self,
        mut call: TransactionRequest,
        block: &Block,
        left: u64,
    ) -> Answer<Transaction> {
        check_prices(&call)?;
        let (from, gas) = (call.from.unwrap_or_default(), call.gas.unwrap_or(left));
        if gas > left {
            let message = format!("block gas limit reached: remaining: {left}, required: {gas}");
            return Err(coded(-38015, message));
        }
        let id = self.chain.chain_id();
        if let Some(other) = call.chain_id.replace(id).filter(|other| *other != id) {
            return Err(invalid(format!(
                "chainId does not match node's (have={other}, want={id})"
            )));
        }
        let nonce = self.state.value((from, Field::Nonce))?.unwrap_or_default();
        (call.gas, call.nonce) = (Some(gas.min(self.gas)), call.nonce.or(Some(nonce.to())));
        call.to.get_or_insert(TxKind::Create);
        call.populate_blob_hashes();
        call.max_fee_per_blob_gas.get_or_insert(0);
        if call.gas_price.is_some() || block.header.base_fee_per_gas.is_none() {
            call.gas_price.get_or_insert(0);
        } else {
            call.max_fee_per_gas.get_or_insert(0);
            call.max_priority_fee_per_gas.get_or_insert(0);
        }
        call.input.unique_input().map_err(|cause| invalid(cause.to_string()))?;
        let tx = call.build_consensus_tx().map_err(|refused| invalid(refused.error))?;
        let unsigned = TxEnvelope::new_unhashed(tx, Signature::new(U256::ZERO, U256::ZERO, false));
        let unsigned: Signed = unsigned.map_eip4844(Into::into);
        Ok(Transaction::new(from, unsigned.into()))
    }

    fn call(&mut self, tx: Transaction, mut env: EvmEnv) -> Answer<Simulated> {
        let mut message = self.chain.message(tx.message().tx);
        let nonce = (tx.sender, Field::Nonce);
        let wraps = self.state.value(nonce)? == Some(U256::from(u64::MAX));
        if !self.options.validation {
            // revm refuses the last nonce even when it checks none, and a price of zero pays nothing.
            (message.tx.nonce, env.cfg_env.disable_base_fee) = (0, message.gas_price == 0);
            if message.max_fee_per_blob_gas == 0 && !message.blob_hashes.is_empty() {
                env.block_env
                    .blob_excess_gas_and_price
                    .iter_mut()
                    .for_each(|it| it.blob_gasprice = 0);
            }
        }
        let mut tracer = TracingInspector::new(TracingInspectorConfig::none().record_logs());
        let inspected = exec::inspect(&self.state, &env, &message, Payment::Real, &mut tracer);
        let inspected = inspected.map_err(rejection)?;
        let spent = inspected.ended.result.gas().total_gas_spent();
        let run = Run::from(inspected);
        allow(self.chain, &env, &message, run.unknown.clone())?;
        self.state.apply(&run.outcome);
        if wraps {
            self.state.set(nonce, U256::ZERO);
        }

        let outcome = run.outcome.clone();
        let logs = logs::of(tracer.traces().nodes(), 0, self.options.trace_transfers);
        self.gas -= outcome.gas_used;
        let (data, ended) = (run.halt.is_none().then(|| run.output.clone()), succeeded(run));
        let error = ended.as_ref().err().map(|RpcError(error)| SimulateError {
            code: data.as_ref().map_or(SimulateError::VM_EXECUTION_ERROR_CODE, |_| error.code()),
            message: error.message().into(),
            data,
        });
        let result = SimCallResult {
            return_data: ended.map(|run| run.output).unwrap_or_default(),
            logs: Vec::new(),
            gas_used: outcome.gas_used,
            max_used_gas: Some(spent.max(outcome.gas_used)),
            status: error.is_none(),
            error,
        };
        Ok(Simulated { tx: Transaction { outcome, ..tx }, result, logs })
    }

    /// Does what comes after a block's transactions, and seals it.
    fn close(&mut self, block: &mut Block, env: &EvmEnv, calls: &[Simulated]) -> Answer<()> {
        let mut dequeued = Vec::new();
        for &queue in block.closing_calls(env) {
            let run = system_call(&self.state, env, queue)?;
            // Recordings seldom hold the queues, and no call can have used one that they lack.
            let is_known = self.state.account(queue)?.is_some();
            if is_known {
                self.chain.allow(&run.unknown)?;
                self.state.apply(&run.outcome);
            }
            dequeued.push(if is_known { run.output } else { Bytes::new() });
        }
        for (address, amount) in block.paid_outside_transactions() {
            let balance = self.state.value((address, Field::Balance))?.unwrap_or_default();
            self.state.set((address, Field::Balance), balance.saturating_add(amount));
        }
        let transactions = calls.iter().map(|call| &call.tx);
        block.set_requests(transactions.clone().flat_map(|tx| &tx.outcome.logs), dequeued);
        block.seal(transactions);
        Ok(())
    }

    fn json(&self, block: Block, calls: Vec<Simulated>) -> Value {
        let (mut transactions, mut results, mut index) = (Vec::new(), Vec::new(), 0..);
        for Simulated { tx, result, logs } in calls {
            let mut result = json!(result);
            let logs =
                logs.iter().zip(&mut index).filter_map(|(log, at)| Some((log.as_ref()?, at)));
            result["logs"] =
                logs.map(|(log, at)| answers::log(log, at, (tx.hash, tx.index), &block)).collect();
            results.push(result);
            transactions.push(tx);
        }
        let view = BlockView::from(Recording { fixture: None, whole: true, block, transactions });
        let mut json = view.json(self.options.return_full_transactions);
        json["calls"] = results.into();
        json
    }
}

/// The method has a code of its own for each way in which a transaction can be invalid.
fn rejection(error: Error) -> RpcError {
    let code = match &error {
        Error::Rejected(Invalid::NonceTooLow { .. }) => -38010,
        Error::Rejected(Invalid::NonceTooHigh { .. }) => -38011,
        Error::Rejected(Invalid::GasPriceLessThanBasefee) => -38012,
        Error::Rejected(Invalid::CallGasCostMoreThanGasLimit { .. }) => -38013,
        Error::Rejected(Invalid::GasFloorMoreThanGasLimit { .. }) => -38013,
        Error::Rejected(Invalid::LackOfFundForMaxFee { .. }) => -38014,
        Error::Rejected(Invalid::CreateInitCodeSizeLimit) => -38025,
        _ => return error.into(),
    };
    coded(code, RpcError::from(error).0.message())
}
