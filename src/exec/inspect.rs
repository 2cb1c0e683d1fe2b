//! A run under one of geth's tracers.

use alloy_evm::EvmEnv;
use alloy_rpc_types_trace::geth::{GethDebugTracingOptions, GethTrace};
use revm::context::result::ResultAndState;
use revm::inspector::InspectorHandler;
use revm::interpreter::interpreter::EthInterpreter;
use revm_inspectors::tracing::DebugInspector;

use super::db::Db;
use super::handler::Runner;
use super::{Buffers, Message, Payment};
use crate::error::{Error, Result};
use crate::world::{State, Unknown};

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
    let tracer = DebugInspector::new(options).map_err(|cause| refuse(&cause))?;
    let mut evm = Buffers::new(tx.precompiles(env)).evm(state, env, tx, None, tracer);
    let result = Runner::new(tx, payment).inspect_run(&mut evm)?;
    let ended = ResultAndState::new(result, evm.ctx.journaled_state.inner.finalize());
    let trace = evm.inspector.get_result(None, &tx.tx, &env.block_env, &ended, &mut Db::new(state));
    Ok((trace.map_err(|cause| refuse(&cause))?, evm.ctx.journaled_state.database.unknown))
}
