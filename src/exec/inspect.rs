//! A run under one of geth's tracers.

use alloy_evm::EvmEnv;
use alloy_rpc_types_trace::geth::{GethDebugTracingOptions, GethTrace};
use revm::bytecode::Bytecode;
use revm::context::result::ResultAndState;
use revm::inspector::InspectorHandler;
use revm::interpreter::interpreter::EthInterpreter;
use revm_inspectors::tracing::DebugInspector;

use super::db::Db;
use super::handler::Runner;
use super::{Buffers, Call, Message, Observer, Payment, Progress, run};
use crate::error::{Error, Result};
use crate::world::{State, Unknown};

/// The default tracer takes about two kilobytes for each.
const MAX_STEPS: u64 = 500_000;

struct Steps(u64);

impl Observer for Steps {
    fn enter(&mut self, call: Call, _: Progress<'_>) -> (u64, Option<&Bytecode>) {
        (call.gas, None)
    }

    fn wants_steps(&self) -> bool {
        true
    }

    fn step(&mut self, _: usize, _: u8, _: u64, _: usize) {
        self.0 += 1;
    }
}

impl InspectorHandler for Runner<'_, DebugInspector> {
    type IT = EthInterpreter;
}

/// The trace of `tx`, and what it read that `state` does not hold.
pub(crate) fn trace(
    state: &dyn State,
    env: &EvmEnv,
    tx: &Message,
    payment: Payment,
    options: GethDebugTracingOptions,
) -> Result<(GethTrace, Vec<Unknown>)> {
    let refuse = |cause: &dyn std::error::Error| Error::Config(cause.to_string());
    if options.tracer.is_none()
        && options.config.limit.is_none_or(|limit| !(1..=MAX_STEPS).contains(&limit))
    {
        let mut steps = Steps(0);
        run(state, env, tx, Some(&mut steps), payment)?;
        if steps.0 > MAX_STEPS {
            return Err(Error::Config(format!(
                "the trace has {} steps, and the limit is {MAX_STEPS}: use callTracer, or set `limit`",
                steps.0
            )));
        }
    }
    let tracer = DebugInspector::new(options).map_err(|cause| refuse(&cause))?;
    let mut evm = Buffers::new(tx.precompiles(env)).evm(state, env, tx, None, tracer);
    let result = Runner::new(tx, payment).inspect_run(&mut evm)?;
    let ended = ResultAndState::new(result, evm.ctx.journaled_state.inner.finalize());
    let trace = evm.inspector.get_result(None, &tx.tx, &env.block_env, &ended, &mut Db::new(state));
    Ok((trace.map_err(|cause| refuse(&cause))?, evm.ctx.journaled_state.database.unknown))
}
