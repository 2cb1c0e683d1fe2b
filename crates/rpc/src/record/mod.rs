//! Recording a block or a transaction. Nothing is returned unless it agrees with its header and
//! replays.

mod archive;
mod builder;
mod streaming;
mod upstream;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use alloy_primitives::{B256, U64};
use quick_cache::sync::Cache;
use serde::Deserialize;
use serde_json::{Value, json};
use shadowtest_evm::{Error, Outcome, Result, Rules};
use shadowtest_recording::json::{BlockJson, ReceiptJson, parse};
use shadowtest_recording::{Recording, Transaction};

use self::builder::RecordingBuilder;
use crate::client::{ErrorKind, Node, RequestError, TraceSink};

/// How often a block is started again when the node's answers about it do not fit together.
const RESTARTS: u32 = 3;

/// Records from a node.
#[derive(Debug)]
pub struct Recorder {
    /// The node.
    pub node: Node,
    pub(crate) rules: Rules,
    pub(crate) wants_traces: bool,
    pub(crate) lacked_traces: AtomicBool,
    /// The block before which a fork asks for diffs with their codes.
    pub(crate) codes_until: AtomicU64,
    pub(crate) has_block: Cache<B256, bool>,
    pub(crate) outcomes: Cache<B256, Arc<[Outcome]>>,
}

/// Why an attempt at a block ended.
pub(crate) enum AttemptError {
    /// The answers may be from two sides of a reorganisation.
    Inconsistent(String),
    Error(Error),
}

/// What is recorded of a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    Whole,
    /// The whole block for a fork, which cannot stop at a wrong trace and runs on the node's state.
    Mended,
    Only(B256),
}

/// What `prestateTracer` is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TraceMode {
    Prestate,
    Diff,
    DiffWithoutCodes,
}

impl Recorder {
    /// With `traces` off, or on a node that has none, blocks are executed on archive reads.
    pub fn new(node: Node, rules: Rules, traces: bool) -> Self {
        Self {
            node,
            rules,
            wants_traces: traces,
            lacked_traces: false.into(),
            codes_until: 0.into(),
            has_block: Cache::new(1024),
            outcomes: Cache::new(16),
        }
    }

    /// Whether it has executed a block because the node refused its traces.
    pub fn lacked_traces(&self) -> bool {
        self.lacked_traces.load(Ordering::Relaxed)
    }

    /// Records a whole block.
    pub fn block(&self, number: u64) -> Result<Recording> {
        self.whole(number, Wanted::Whole)
    }

    pub(crate) fn whole(&self, number: u64, wanted: Wanted) -> Result<Recording> {
        self.record(number, wanted).map_err(|error| Error::Node(format!("block {number}: {error}")))
    }

    /// Records one transaction.
    pub fn transaction(&self, hash: B256) -> Result<Recording> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Mined {
            block_number: Option<U64>,
        }
        let within = |cause: String| Error::Node(format!("transaction {hash}: {cause}"));
        let mined = self.node.ask::<Mined>("eth_getTransactionByHash", json!([hash]));
        let number = mined.map_err(|failure| within(failure.message))?.block_number;
        let number = number.ok_or_else(|| within("it has not been mined yet".into()))?;
        self.record(number.to(), Wanted::Only(hash)).map_err(|error| within(error.to_string()))
    }

    fn record(&self, number: u64, wanted: Wanted) -> Result<Recording> {
        let mut restarts = 0;
        loop {
            match self.attempt(number, wanted) {
                Ok(recording) => return Ok(recording),
                Err(AttemptError::Error(error)) => {
                    return Err(Error::Node(self.node.scrub(&error.to_string())));
                }
                Err(AttemptError::Inconsistent(cause)) if restarts == RESTARTS => {
                    let cause = self.node.scrub(&cause);
                    return Err(Error::Node(format!(
                        "the node is at fault, {} times over: {cause}",
                        RESTARTS + 1
                    )));
                }
                Err(AttemptError::Inconsistent(_)) => restarts += 1,
            }
            std::thread::sleep(Duration::from_millis(100 << restarts));
        }
    }

    fn attempt(&self, number: u64, wanted: Wanted) -> Result<Recording, AttemptError> {
        let only = if let Wanted::Only(hash) = wanted { Some(hash) } else { None };
        let Recording { block, mut transactions, .. } = self.with_receipts(number, || None)?;
        let mut builder = RecordingBuilder::new(self, block, wanted)?;
        let mut from = 0;
        if let Some(hash) = only {
            let at = transactions.iter().position(|tx| tx.hash == hash);
            from = at.ok_or_else(|| {
                AttemptError::Inconsistent(format!("block {number} does not hold it"))
            })?;
            transactions.truncate(from + 1);
        }

        // One transaction needs the earlier ones only if its own trace is not enough.
        let alone =
            only.is_some() && self.wants_traces && builder.suffices_alone(&mut transactions[from]);
        let completed = if alone { Ok(()) } else { builder.complete(&mut transactions) };
        // Traces and state were asked for by number, so check that the block was not replaced.
        if !transactions.is_empty() && self.node.block_hash(number)? != builder.block.hash {
            return Err(AttemptError::Inconsistent(
                "the block was replaced while it was being fetched".into(),
            ));
        }
        completed?;
        Ok(Recording {
            fixture: None,
            whole: only.is_none(),
            block: builder.block,
            transactions: transactions.split_off(from),
        })
    }

    /// Fetches a block with its receipts. `early` gives any that were asked for along with it.
    pub(crate) fn with_receipts(
        &self,
        number: u64,
        early: impl FnOnce() -> Option<Vec<ReceiptJson>>,
    ) -> Result<Recording, AttemptError> {
        let inconsistent =
            |method| move |cause| AttemptError::Inconsistent(format!("{method}: {cause}"));
        let (chain_id, tag) = (self.node.chain_id()?, U64::from(number));
        let block = self.node.ask_text("eth_getBlockByNumber", json!([tag, true]))?;
        let recording = parse(&block).and_then(|block| BlockJson::new(block).whole(chain_id));
        let mut recording = recording.map_err(inconsistent("eth_getBlockByNumber"))?;
        if recording.block.header.number != number {
            return Err(AttemptError::Inconsistent(format!(
                "it gave block {}",
                recording.block.header.number
            )));
        }

        if early().is_some_and(|receipts| recording.attach_receipts(receipts).is_ok()) {
            return Ok(recording);
        }
        let whole = if recording.transactions.is_empty() {
            Some("[]".into())
        } else {
            if_offered(self.node.ask_text("eth_getBlockReceipts", json!([tag])))?
        };
        let receipts: Result<Vec<ReceiptJson>, _> = match whole {
            Some(text) => parse(&text),
            None => {
                let one = |tx: &Transaction| {
                    self.node.ask_text("eth_getTransactionReceipt", json!([tx.hash]))
                };
                let texts: Vec<_> =
                    recording.transactions.iter().map(one).collect::<Result<_, _>>()?;
                texts.iter().map(|text| parse(text)).collect()
            }
        };
        receipts
            .and_then(|receipts| recording.attach_receipts(receipts))
            .map_err(inconsistent("receipts"))?;
        Ok(recording)
    }

    /// Streams a block's trace to `parts`. Returns its entry count, or `None` if the node refuses.
    pub(crate) fn block_trace(
        &self,
        number: u64,
        trace: TraceMode,
        parts: TraceSink,
    ) -> Result<Option<usize>, RequestError> {
        if_offered(self.node.ask_trace(json!([U64::from(number), trace.options()]), &parts))
    }
}

/// `None` where the node refuses a method for a whole block, so that the caller can go by single
/// transactions. The next block asks again, since a balancer's nodes can differ.
fn if_offered<T>(answer: Result<T, RequestError>) -> Result<Option<T>, RequestError> {
    match answer {
        Err(failure) if failure.kind == ErrorKind::Absent => Err(failure),
        answer => Ok(answer.ok()),
    }
}

impl TraceMode {
    pub(crate) fn options(self) -> Value {
        let config = match self {
            Self::Prestate => json!({ "diffMode": false }),
            Self::Diff => json!({ "diffMode": true }),
            Self::DiffWithoutCodes => json!({ "diffMode": true, "disableCode": true }),
        };
        json!({ "tracer": "prestateTracer", "tracerConfig": config, "timeout": "120s" })
    }
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<RequestError> for AttemptError {
    fn from(failure: RequestError) -> Self {
        Self::Error(failure.into())
    }
}
