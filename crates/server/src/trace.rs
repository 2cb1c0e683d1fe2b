//! A run under one of geth's tracers, or Parity's.

use std::cell::Cell;

use alloy_primitives::map::HashSet;
use alloy_rpc_types_trace::geth::{GethDebugTracingOptions, GethTrace};
use alloy_rpc_types_trace::parity::{TraceResults, TraceType};
use revm::bytecode::Bytecode;
use revm_inspectors::tracing::{
    DebugInspector, TracingInspector, TracingInspectorConfig, TransactionContext,
};
use shadowtest_evm::exec::{Call, Db, Inspected, JournalView, Message, Observer, Payment, run};
use shadowtest_evm::{Error, EvmEnv, Result, State, Unknown, exec};

/// The most steps that one answer may record. Each takes about two kilobytes.
const MAX_STEPS: u64 = 500_000;

/// A transaction, and all that it runs on.
#[derive(Clone, Copy)]
pub(crate) struct Traced<'a> {
    pub(crate) state: &'a dyn State,
    pub(crate) env: &'a EvmEnv,
    pub(crate) tx: &'a Message,
    /// How many steps the answer has recorded so far.
    pub(crate) steps: &'a Cell<u64>,
}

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

impl Traced<'_> {
    /// geth's trace, and what the run read that the state does not hold.
    pub(crate) fn geth(
        self,
        options: GethDebugTracingOptions,
        context: Option<TransactionContext>,
    ) -> Result<(GethTrace, Vec<Unknown>)> {
        let Self { state, env, tx, .. } = self;
        if options.tracer.is_none() {
            self.count_steps(options.config.limit.filter(|limit| *limit > 0))?;
        }
        let refuse = |cause: &dyn std::error::Error| Error::Config(cause.to_string());
        let mut tracer = DebugInspector::new(options).map_err(|cause| refuse(&cause))?;
        let Inspected { ended, unknown } =
            exec::inspect(state, env, tx, Payment::Real, &mut tracer)?;
        let trace = tracer.get_result(context, &tx.tx, &env.block_env, &ended, &mut Db::new(state));
        Ok((trace.map_err(|cause| refuse(&cause))?, unknown))
    }

    /// Parity's traces, and what the run read that the state does not hold.
    pub(crate) fn parity(self, types: &HashSet<TraceType>) -> Result<(TraceResults, Vec<Unknown>)> {
        let Self { state, env, tx, .. } = self;
        if types.contains(&TraceType::VmTrace) {
            self.count_steps(None)?;
        }
        let mut tracer = TracingInspector::new(TracingInspectorConfig::from_parity_config(types));
        let Inspected { ended, unknown } =
            exec::inspect(state, env, tx, Payment::Real, &mut tracer)?;
        let builder = tracer.into_parity_builder();
        Ok((builder.into_trace_results_with_state(&ended, types, Db::new(state))?, unknown))
    }

    fn count_steps(self, limit: Option<u64>) -> Result<()> {
        let mut steps = Steps(0);
        run(self.state, self.env, self.tx, Some(&mut steps), Payment::Real)?;
        self.steps.update(|before| before + steps.0.min(limit.unwrap_or(u64::MAX)));
        match self.steps.get() {
            ..=MAX_STEPS => Ok(()),
            steps => Err(Error::Config(format!(
                "the trace has {steps} steps, and the limit is {MAX_STEPS}: use callTracer, or set `limit`"
            ))),
        }
    }
}
