//! A run under one of geth's tracers.

use alloy_rpc_types_trace::geth::{GethDebugTracingOptions, GethTrace};
use revm::bytecode::Bytecode;
use revm_inspectors::tracing::DebugInspector;
use shadowtest_evm::exec::{Call, Db, Inspected, JournalView, Message, Observer, Payment, run};
use shadowtest_evm::{Error, EvmEnv, Result, State, Unknown, exec};

/// The most steps that the default tracer may record. Each takes about two kilobytes.
const MAX_STEPS: u64 = 500_000;

struct Steps(u64);

impl Observer for Steps {
    fn enter(&mut self, call: Call, _: JournalView<'_>) -> (u64, Option<&Bytecode>) {
        (call.gas, None)
    }

    fn wants_steps(&self) -> bool {
        true
    }

    fn step(&mut self, _: usize, _: u8, _: u64, _: usize) {
        self.0 += 1;
    }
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
    let mut tracer = DebugInspector::new(options).map_err(|cause| refuse(&cause))?;
    let Inspected { ended, unknown } = exec::inspect(state, env, tx, payment, &mut tracer)?;
    let trace = tracer.get_result(None, &tx.tx, &env.block_env, &ended, &mut Db::new(state));
    Ok((trace.map_err(|cause| refuse(&cause))?, unknown))
}
