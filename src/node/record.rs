//! Recording a block or a transaction. Nothing is returned unless it agrees with its header and
//! replays.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use alloy_evm::EvmEnv;
use alloy_primitives::{B256, KECCAK256_EMPTY, U64};
use itertools::Itertools;
use quick_cache::sync::Cache;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Node;
use super::archive::MidBlock;
use super::client::{Failure, Kind};
use super::lifting::Parts;
use crate::abi::Abi;
use crate::error::{Error, Result};
use crate::exec::execute;
use crate::outcome::{Difference, Outcome};
use crate::recording::json::{BlockJson, Codes, ReceiptJson};
use crate::recording::{Block, Case, Recording, Transaction, parse};
use crate::replay::Mismatch;
use crate::report;
use crate::rules::Rules;
use crate::world::{Account, Unknown};

/// How often a block is started again when the node's answers about it do not fit together.
const RESTARTS: u32 = 3;

/// Each round of fetching lets a replay get further.
const MAX_ROUNDS: usize = 300;

/// Records from a node.
#[derive(Debug)]
pub struct Recorder {
    /// The node.
    pub node: Node,
    pub(super) rules: Rules,
    pub(super) wants_traces: bool,
    lacked_traces: AtomicBool,
    /// The block before which a fork asks for diffs with their codes.
    pub(super) codes_until: AtomicU64,
    pub(super) has_block: Cache<B256, bool>,
    pub(super) outcomes: Cache<B256, Arc<[Outcome]>>,
}

/// Why an attempt at a block ended.
pub(super) enum Setback {
    /// The answers may be from two sides of a reorganisation.
    Inconsistent(String),
    Error(Error),
}

/// A block on its way to being a recording.
struct Draft<'a> {
    node: &'a Node,
    block: Block,
    env: Arc<EvmEnv>,
    /// The state before the transaction at hand, if the diffs of all earlier ones are known.
    state: MidBlock<'a>,
    codes: Codes,
    has_traces: bool,
    wanted: Wanted,
}

/// What is recorded of a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Whole,
    /// The same for a fork, which cannot stop at a wrong trace. The node's state stands in for it.
    Mended,
    Only(B256),
}

/// What `prestateTracer` is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trace {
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

    pub(super) fn whole(&self, number: u64, wanted: Wanted) -> Result<Recording> {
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
                Err(Setback::Error(error)) => {
                    return Err(Error::Node(self.node.scrub(&error.to_string())));
                }
                Err(Setback::Inconsistent(cause)) if restarts == RESTARTS => {
                    let cause = self.node.scrub(&cause);
                    return Err(Error::Node(format!(
                        "the node is at fault, {} times over: {cause}",
                        RESTARTS + 1
                    )));
                }
                Err(Setback::Inconsistent(_)) => restarts += 1,
            }
            std::thread::sleep(Duration::from_millis(100 << restarts));
        }
    }

    fn attempt(&self, number: u64, wanted: Wanted) -> Result<Recording, Setback> {
        let only = if let Wanted::Only(hash) = wanted { Some(hash) } else { None };
        let Recording { block, mut transactions, .. } = self.with_receipts(number, || None)?;
        let env = Arc::new(self.rules.env(&block)?);
        let state = MidBlock::new(&self.node, number);
        let (codes, has_traces) = (Codes::default(), self.wants_traces);
        let mut draft = Draft { node: &self.node, block, env, state, codes, has_traces, wanted };
        let mut from = 0;
        if let Some(hash) = only {
            let at = transactions.iter().position(|tx| tx.hash == hash);
            from = at
                .ok_or_else(|| Setback::Inconsistent(format!("block {number} does not hold it")))?;
            transactions.truncate(from + 1);
        }

        // One transaction needs the earlier ones only if its own trace is not enough.
        let alone = only.is_some() && has_traces && draft.suffices_alone(&mut transactions[from]);
        let completed = if alone {
            Ok(())
        } else {
            self.complete(&mut draft, &mut transactions, only.is_none())
        };
        // Traces and state were asked for by number, so they are this block's only if it still is.
        if !transactions.is_empty() && self.node.block_hash(number)? != draft.block.hash {
            return Err(Setback::Inconsistent(
                "the block was replaced while it was being fetched".into(),
            ));
        }
        completed?;
        Ok(Recording {
            fixture: None,
            whole: only.is_none(),
            block: draft.block,
            transactions: transactions.split_off(from),
        })
    }

    /// `early` gives receipts that were asked for along with the block, if they came.
    pub(super) fn with_receipts(
        &self,
        number: u64,
        early: impl FnOnce() -> Option<Vec<ReceiptJson>>,
    ) -> Result<Recording, Setback> {
        let inconsistent =
            |method| move |cause| Setback::Inconsistent(format!("{method}: {cause}"));
        let (chain_id, tag) = (self.node.chain_id()?, U64::from(number));
        let block = self.node.ask_text("eth_getBlockByNumber", json!([tag, true]))?;
        let recording = parse(&block).and_then(|block| BlockJson::new(block).whole(chain_id));
        let mut recording = recording.map_err(inconsistent("eth_getBlockByNumber"))?;
        if recording.block.header.number != number {
            return Err(Setback::Inconsistent(format!(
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

    /// How many entries it has, or `None` if the node refuses.
    pub(super) fn block_trace(
        &self,
        number: u64,
        trace: Trace,
        parts: Parts,
    ) -> Result<Option<usize>, Failure> {
        if_offered(self.node.ask_trace(json!([U64::from(number), trace.options()]), &parts))
    }

    fn complete(
        &self,
        draft: &mut Draft<'_>,
        transactions: &mut [Transaction],
        whole: bool,
    ) -> Result<()> {
        let mut traces = [Vec::new(), Vec::new()];
        if draft.has_traces && transactions.len() > usize::from(!whole) {
            for (kept, trace) in traces.iter_mut().zip([Trace::Prestate, Trace::Diff]) {
                let ((entries, arrived), codes) = (mpsc::channel(), draft.codes.clone());
                let number = draft.block.header.number;
                let count = self.block_trace(number, trace, Parts { codes, entries })?;
                kept.extend(arrived.try_iter().flatten().tail(count.unwrap_or(0)));
            }
        }
        let [pres, diffs] = traces;

        for (at, tx) in transactions.iter_mut().enumerate() {
            let in_bulk = pres.get(at).zip(diffs.get(at)).is_some_and(|(pre, diff)| {
                tx.attach_entries(pre, diff, &draft.block, &draft.codes).is_ok()
            });
            if !(in_bulk && draft.verify(tx)?.is_none()) {
                self.complete_alone(draft, tx).map_err(|error| {
                    Error::Node(format!("transaction {} ({}): {error}", tx.index, tx.hash))
                })?;
            }
            draft.state.advance(&tx.outcome);
        }
        Ok(())
    }

    fn complete_alone(&self, draft: &mut Draft<'_>, tx: &mut Transaction) -> Result<()> {
        let mut problem = Err(String::new());
        for _ in 0..2 {
            if !draft.has_traces {
                break;
            }
            problem = match draft.trace_alone(tx) {
                Ok(Ok(())) => match draft.verify(tx)? {
                    None => return Ok(()),
                    Some(problem) => Ok(problem),
                },
                Ok(Err(malformed)) => Err(malformed),
                Err(Failure { kind: Kind::Refused, message, .. }) => Err(message),
                Err(Failure { kind: Kind::Unsupported, .. }) => {
                    self.lacked_traces.store(true, Ordering::Relaxed);
                    draft.has_traces = false;
                    break;
                }
                Err(failure) => return Err(failure.into()),
            };
        }
        if !draft.has_traces || draft.wanted == Wanted::Mended {
            return draft.execute(tx)?.map_err(|report| {
                Error::Node(format!(
                    "run on the node's state, it does not give its receipt. The fault is ours, or the \
                     chain's rules are not the ones in the manifest, or that state is wrong: {report}"
                ))
            });
        }

        let (spec, chain) = (draft.env.cfg_env.spec, draft.block.chain_id);
        // The receipt is vouched for by the header, so it tells whose fault this is.
        let (report, gives_receipt) = problem.unwrap_or_else(|malformed| (malformed, true));
        Err(Error::Node(if gives_receipt || matches!(draft.execute(tx), Ok(Ok(()))) {
            format!(
                "the node's trace is at fault: {report}\nWith --no-trace, it is recorded from the node's state instead."
            )
        } else {
            format!(
                "the replay does not give its receipt, and the node's state does not show the trace to be \
                 wrong. The fault is ours, unless the block ran under other rules than {spec}'s, which \
                 [chain.{chain}] in the manifest can name: {report}"
            )
        }))
    }
}

impl Draft<'_> {
    /// The inner error is a trace that makes no sense.
    fn trace_alone(&mut self, tx: &mut Transaction) -> Result<Result<(), String>, Failure> {
        let trace = |trace: Trace| {
            self.node.ask_text("debug_traceTransaction", json!([tx.hash, trace.options()]))
        };
        let (pre, diff) = (trace(Trace::Prestate)?, trace(Trace::Diff)?);
        Ok(parse(&pre)
            .and_then(|pre| tx.attach_traces(pre, parse(&diff)?, &self.block, &self.codes)))
    }

    fn suffices_alone(&mut self, tx: &mut Transaction) -> bool {
        matches!(self.trace_alone(tx), Ok(Ok(())))
            && tx.absent_delegates().is_empty()
            && self.replay(tx).is_ok_and(|(_, mismatch, _)| mismatch.is_none())
    }

    fn replay(&self, tx: &Transaction) -> Result<(Case, Option<Mismatch>, Vec<Unknown>)> {
        let case = self.case(tx);
        let run = execute(&case.recorded.pre, &case.env, &case.tx)?;
        let mismatch = Mismatch::of(&case, &run);
        Ok((case, mismatch, run.unknown))
    }

    fn case(&self, tx: &Transaction) -> Case {
        Case::new(
            Path::new("the node's trace").into(),
            Arc::new(self.block.clone()),
            self.env.clone(),
            tx.clone(),
        )
    }

    /// Replays `tx`, fetching what its trace left out. If it still differs, gives a report and
    /// whether the replay agrees with the receipt all the same.
    fn verify(&mut self, tx: &mut Transaction) -> Result<Option<(String, bool)>> {
        let mut asked = Vec::new();
        let mut rounds = 0..MAX_ROUNDS;
        loop {
            let (case, mismatch, mut unknown) = match self.replay(tx) {
                Err(rejected @ Error::Rejected(_)) => {
                    return Ok(Some((rejected.to_string(), true)));
                }
                // It cannot be checked, which its trials will say.
                Err(Error::Native(_)) => return Ok(None),
                replayed => replayed?,
            };
            // Absent accounts are empty, but for what some tracers do not look up (EIP-7702).
            let mut left_out = tx.absent_delegates();
            if mismatch.is_some() {
                left_out.extend(tx.authorisations().map(|(authority, _)| authority));
            }
            unknown.retain(|unknown| match unknown {
                _ if asked.contains(unknown) => false,
                Unknown::Account(address) => left_out.contains(address),
                _ => true,
            });
            if unknown.is_empty() || rounds.next().is_none() {
                return Ok(mismatch.map(|mismatch| {
                    let in_receipt = |difference: &Difference| !matches!(difference, Difference::State(..));
                    let gives_receipt = !matches!(&mismatch, Mismatch::Differs(found) if found.iter().any(in_receipt));
                    (report::mismatch(&case, &mismatch, &Abi::default()), gives_receipt)
                }));
            }
            let mut supplied = self.state.supply(tx, &unknown)?;
            supplied.accounts.retain(|_, account| *account != Account::EMPTY);
            supplied.delegates.retain(|_, hash| *hash != KECCAK256_EMPTY);
            self.block.block_hashes.extend(supplied.block_hashes.drain());
            tx.pre.fill(&supplied);
            asked.extend(unknown);
        }
    }

    /// Makes the traces of `tx` by running it on the node's state. The inner error reports how
    /// that differs from its receipt.
    fn execute(&mut self, tx: &mut Transaction) -> Result<Result<(), String>> {
        let run = execute(&self.state, &self.env, &tx.message());
        tx.pre = self.state.take_read();
        let run = run?;
        // As a tracer would, give the code of every account, also where only its hash was read.
        let left_out: Vec<_> = tx.pre.contracts().map(|(_, hash)| Unknown::Code(hash)).collect();
        let codes = self.state.supply(tx, &left_out)?;
        tx.pre.fill(&codes);
        let parent = self.block.header.number.wrapping_sub(1);
        self.block
            .block_hashes
            .extend(tx.pre.block_hashes.drain().filter(|(number, _)| *number != parent));
        (tx.outcome.writes, tx.outcome.codes) =
            (run.outcome.writes.clone(), run.outcome.codes.clone());
        let differences = tx.outcome.differences(&run.outcome);
        if differences.is_empty() {
            return Ok(Ok(()));
        }
        let case = Case { source: Path::new("the receipt").into(), ..self.case(tx) };
        Ok(Err(report::mismatch(&case, &Mismatch::Differs(differences), &Abi::default())))
    }
}

/// `None` where the node refuses a method for a whole block, so that the caller can go by single
/// transactions. The next block asks again, since a balancer's nodes can differ.
fn if_offered<T>(answer: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match answer {
        Err(failure) if failure.kind == Kind::Absent => Err(failure),
        answer => Ok(answer.ok()),
    }
}

impl Trace {
    fn options(self) -> Value {
        let config = match self {
            Self::Prestate => json!({ "diffMode": false }),
            Self::Diff => json!({ "diffMode": true }),
            Self::DiffWithoutCodes => json!({ "diffMode": true, "disableCode": true }),
        };
        json!({ "tracer": "prestateTracer", "tracerConfig": config, "timeout": "120s" })
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Error(failure.into())
    }
}
