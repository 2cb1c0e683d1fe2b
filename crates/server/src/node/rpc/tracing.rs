//! geth's tracers, on mined transactions and on calls.

use alloy_rpc_types_trace::geth::GethDebugTracingCallOptions;
use serde_json::json;
use shadowtest_evm::exec::Payment;

use super::{Request, Table};
use crate::errors::{Answer, failure};
use crate::eth::Simulation;
use crate::trace::trace;

pub(super) const METHODS: Table =
    &[("debug_traceTransaction", transaction), ("debug_traceCall", call)];

fn transaction(request: &Request<'_>) -> Answer {
    let (fork, hash, options) =
        (&request.chain.fork, request.args.get(0)?, request.args.optional(1)?.unwrap_or_default());
    let view = request
        .chain
        .history()
        .find_transaction(hash)?
        .ok_or_else(|| failure("transaction not found"))?;
    let number = view.shown.block.header.number;
    // The transaction has run before, so any state that it lacks was already allowed as empty.
    Ok(json!(
        fork.retrace(number, hash, |state, env, tx| trace(state, env, tx, Payment::Real, options))?
            .0
    ))
}

fn call(request: &Request<'_>) -> Answer {
    let GethDebugTracingCallOptions { tracing_options, state_overrides, block_overrides, .. } =
        request.args.optional(2)?.unwrap_or_default();
    let at = request.args.optional(1)?.unwrap_or_default();
    let simulation =
        Simulation::new(request.chain, request.args.get(0)?, at, state_overrides, block_overrides)?;
    let (trace, unknown) =
        trace(&simulation.state, &simulation.env, &simulation.tx, Payment::Real, tracing_options)?;
    simulation.allow(unknown)?;
    Ok(json!(trace))
}
