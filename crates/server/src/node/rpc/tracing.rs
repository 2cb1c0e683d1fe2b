//! geth's and Parity's tracers, on mined transactions and on calls.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use alloy_primitives::map::HashSet;
use alloy_primitives::{B256, Bytes};
use alloy_rlp::Decodable;
use alloy_rpc_types_eth::BlockId;
use alloy_rpc_types_trace::geth::{
    GethDebugTracingCallOptions, GethDebugTracingOptions, GethTrace,
};
use alloy_rpc_types_trace::parity::{
    LocalizedTransactionTrace, TraceResultsWithTransactionHash, TraceType,
};
use revm_inspectors::tracing::TransactionContext;
use serde_json::{Value, json};
use shadowtest_evm::{Error, Result};
use shadowtest_recording::Transaction;

use super::{Request, Table};
use crate::errors::{Answer, failure, invalid};
use crate::eth::{Backend, BlockView, Simulation};
use crate::node::chain::Chain;
use crate::trace::Traced;

pub(super) const METHODS: Table = &[
    ("debug_traceCall", debug_call),
    ("debug_traceTransaction", |request| {
        let (mined, options) =
            (Replay::transaction(request)?, request.args.optional(1)?.unwrap_or_default());
        Ok(json!(mined.trace(|tx, traced| mined.geth(tx, traced, &options))?.pop()))
    }),
    ("debug_traceBlockByNumber", |request| debug_block(request, request.args.get(0)?)),
    ("debug_traceBlockByHash", |request| debug_block(request, request.args.get(0)?)),
    ("debug_traceBlock", |request| {
        debug_block(request, hash_of_block(&request.args.get(0)?)?.into())
    }),
    ("trace_call", parity_call),
    ("trace_transaction", |request| Replay::transaction(request)?.calls()),
    ("trace_block", |request| Replay::block(request, request.args.get(0)?)?.calls()),
    ("trace_replayTransaction", |request| {
        let replayed = Replay::transaction(request)?.replay(&request.args.get(1)?)?.pop();
        Ok(json!(replayed.map(|replayed| replayed.full_trace)))
    }),
    ("trace_replayBlockTransactions", |request| {
        Ok(json!(Replay::block(request, request.args.get(0)?)?.replay(&request.args.get(1)?)?))
    }),
];

/// The transactions of a block that are to be traced.
struct Replay<'a> {
    chain: &'a Chain,
    view: Arc<BlockView>,
    /// The one that is wanted, unless all are.
    only: Option<B256>,
}

impl<'a> Replay<'a> {
    fn transaction(Request { chain, args, .. }: &Request<'a>) -> Answer<Self> {
        let hash = args.get(0)?;
        let view = chain.history().find_transaction(hash)?;
        Ok(Self {
            chain,
            view: view.ok_or_else(|| failure("transaction not found"))?,
            only: Some(hash),
        })
    }

    fn block(Request { chain, .. }: &Request<'a>, id: BlockId) -> Answer<Self> {
        let view = chain.resolve(id)?.map(|number| chain.history().view(number)).transpose()?;
        match view.flatten() {
            None => Err(failure(format!("block {id} not found"))),
            Some(view) if view.real.header.number == 0 => Err(failure("genesis is not traceable")),
            Some(view) => Ok(Self { chain, view, only: None }),
        }
    }

    /// Runs the block again, and gives what `trace` makes of each wanted transaction. These have
    /// run before, so any state that they lack was already allowed as empty.
    fn trace<T>(&self, trace: impl Fn(&Transaction, Traced<'_>) -> Result<T>) -> Answer<Vec<T>> {
        let (chain, number) = (self.chain, self.view.real.header.number);
        let all = self.view.transactions().iter();
        let wanted: Vec<_> =
            all.filter(|tx| self.only.is_none_or(|hash| hash == tx.hash)).collect();
        let Some(last) = wanted.last() else { return Ok(Vec::new()) };
        let (before, after) = (chain.checkpoint(number - 1)?, chain.position(number)?);
        let (traces, steps) = (RefCell::new(Vec::new()), &Cell::new(0));
        chain.fork.retrace(&before, &after, last.hash, &|hash, state, env, tx| {
            let mut traces = traces.borrow_mut();
            if let Some(next) = wanted.get(traces.len()).filter(|next| next.hash == hash) {
                traces.push(trace(next, Traced { state, env, tx, steps })?);
            }
            Ok(())
        })?;
        let traces = Some(traces.into_inner()).filter(|traces| traces.len() == wanted.len());
        traces.ok_or_else(|| failure(format!("block {number} no longer runs as it did")))
    }

    fn geth(
        &self,
        tx: &Transaction,
        traced: Traced<'_>,
        options: &GethDebugTracingOptions,
    ) -> Result<GethTrace> {
        let (block_hash, tx_hash) = (Some(self.view.real.hash), Some(tx.hash));
        let context = TransactionContext { block_hash, tx_index: Some(tx.index as usize), tx_hash };
        Ok(traced.geth(options.clone(), Some(context))?.0)
    }

    fn calls(&self) -> Answer {
        let (block, types) = (&self.view.real, [TraceType::Trace].into_iter().collect());
        let calls = self.trace(|tx, traced| {
            let placed = |trace| LocalizedTransactionTrace {
                trace,
                block_hash: Some(block.hash),
                block_number: Some(block.header.number),
                transaction_hash: Some(tx.hash),
                transaction_position: Some(tx.index),
            };
            Ok(traced.parity(&types)?.0.trace.into_iter().map(placed).collect::<Vec<_>>())
        })?;
        Ok(json!(calls.concat()))
    }

    fn replay(&self, types: &HashSet<TraceType>) -> Answer<Vec<TraceResultsWithTransactionHash>> {
        self.trace(|tx, traced| {
            let full_trace = traced.parity(types)?.0;
            Ok(TraceResultsWithTransactionHash { full_trace, transaction_hash: tx.hash })
        })
    }
}

fn debug_block(request: &Request<'_>, id: BlockId) -> Answer {
    let (mined, options) =
        (Replay::block(request, id)?, request.args.optional(1)?.unwrap_or_default());
    let entries = mined.trace(|tx, traced| match mined.geth(tx, traced, &options) {
        Err(native @ Error::Native(_)) => {
            Ok(json!({ "txHash": tx.hash, "error": native.to_string() }))
        }
        trace => Ok(json!({ "txHash": tx.hash, "result": trace? })),
    });
    entries.map(Value::from)
}

/// The hash of a block that is given as RLP.
fn hash_of_block(encoded: &Bytes) -> Answer<B256> {
    let fields = alloy_rlp::Header::decode_bytes(&mut &encoded[..], true);
    let header = fields.and_then(|mut fields| alloy_consensus::Header::decode(&mut fields));
    Ok(header.map_err(|cause| invalid(format!("could not decode block: {cause}")))?.hash_slow())
}

fn debug_call(Request { chain, args, .. }: &Request<'_>) -> Answer {
    let GethDebugTracingCallOptions { tracing_options, state_overrides, block_overrides, tx_index } =
        args.optional(2)?.unwrap_or_default();
    if tx_index.is_some() {
        return Err(invalid("`txIndex` is not supported: a call runs after its block".into()));
    }
    let at = args.optional(1)?.unwrap_or_default();
    let call = Simulation::new(*chain, args.get(0)?, at, state_overrides, block_overrides)?;
    Ok(json!(call.trace(|traced| traced.geth(tracing_options, None))?))
}

fn parity_call(Request { chain, args, .. }: &Request<'_>) -> Answer {
    let (types, at) = (args.get(1)?, args.optional(2)?.unwrap_or_default());
    let call = Simulation::new(*chain, args.get(0)?, at, args.optional(3)?, args.optional(4)?)?;
    Ok(json!(call.trace(|traced| traced.parity(&types))?))
}
