//! Builds a block's recording: its traces are checked, completed, or made by running the block.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};

use alloy_primitives::KECCAK256_EMPTY;
use itertools::Itertools;
use serde_json::json;
use shadowtest_evm::abi::Abi;
use shadowtest_evm::exec::execute;
use shadowtest_evm::{Account, Difference, Error, EvmEnv, Key, Result, Unknown, noting};
use shadowtest_recording::json::{Codes, parse};
use shadowtest_recording::{Block, Case, Mismatch, Transaction, report};

use super::archive::{NodeState, contradicted, supply};
use super::{Recorder, TraceMode, Wanted};
use crate::client::{ErrorKind, RequestError, TraceSink};

/// Each round of fetching lets a replay get further.
const MAX_ROUNDS: usize = 300;

pub(crate) struct RecordingBuilder<'a> {
    recorder: &'a Recorder,
    pub(crate) block: Block,
    env: Arc<EvmEnv>,
    /// The state before the transaction at hand, if the diffs of all earlier ones are known.
    state: NodeState<'a>,
    codes: Codes,
    has_traces: bool,
    wanted: Wanted,
    /// The words for which a run was believed over a trace.
    disputed: Vec<Key>,
}

impl<'a> RecordingBuilder<'a> {
    pub(crate) fn new(recorder: &'a Recorder, block: Block, wanted: Wanted) -> Result<Self> {
        let env = Arc::new(block.env(&recorder.rules)?);
        let state = recorder.node.state_before(block.header.number);
        let (has_traces, (codes, disputed)) = (recorder.wants_traces, Default::default());
        Ok(Self { recorder, block, env, state, codes, has_traces, wanted, disputed })
    }

    /// Gives each transaction traces that replay.
    pub(crate) fn complete(&mut self, transactions: &mut [Transaction]) -> Result<()> {
        let whole = !matches!(self.wanted, Wanted::Only(_));
        let mut traces = [Vec::new(), Vec::new()];
        if self.has_traces && transactions.len() > usize::from(!whole) {
            for (kept, trace) in traces.iter_mut().zip([TraceMode::Prestate, TraceMode::Diff]) {
                let ((entries, arrived), codes) = (mpsc::channel(), self.codes.clone());
                let number = self.block.header.number;
                let count =
                    self.recorder.block_trace(number, trace, TraceSink { codes, entries })?;
                kept.extend(arrived.try_iter().flatten().tail(count.unwrap_or(0)));
            }
        }
        let [pres, diffs] = traces;

        for (at, tx) in transactions.iter_mut().enumerate() {
            let in_bulk = pres.get(at).zip(diffs.get(at)).is_some_and(|(pre, diff)| {
                tx.attach_entries(pre, diff, &self.block, &self.codes).is_ok()
            });
            if !(in_bulk && self.verify(tx)?.is_none()) {
                self.complete_alone(tx).map_err(|error| {
                    Error::Node(format!("transaction {} ({}): {error}", tx.index, tx.hash))
                })?;
            }
            self.state.apply(&tx.outcome);
        }
        // A receipt does not show every word, so a run under wrong rules can still give it.
        match contradicted(&self.state, &self.disputed, &self.block)? {
            None => Ok(()),
            Some(key) => Err(Error::Node(format!(
                "a trace and our run disagree on {}, and the node's state does not bear out the run. {}",
                Unknown::of(key),
                self.our_fault()
            ))),
        }
    }

    fn complete_alone(&mut self, tx: &mut Transaction) -> Result<()> {
        let mut problem = Err(String::new());
        for _ in 0..2 {
            if !self.has_traces {
                break;
            }
            problem = match self.trace_alone(tx) {
                Ok(Ok(())) => match self.verify(tx)? {
                    None => return Ok(()),
                    Some(problem) => Ok(problem),
                },
                Ok(Err(malformed)) => Err(malformed),
                Err(RequestError { kind: ErrorKind::Refused, message, .. }) => Err(message),
                Err(RequestError { kind: ErrorKind::Unsupported, .. }) => {
                    self.recorder.lacked_traces.store(true, Ordering::Relaxed);
                    self.has_traces = false;
                    break;
                }
                Err(failure) => return Err(failure.into()),
            };
        }
        if !self.has_traces || self.wanted == Wanted::Mended {
            let (traced, executed) =
                (problem.is_ok().then(|| tx.outcome.clone()), self.execute(tx)?);
            let differences = traced.iter().flat_map(|traced| traced.differences(&tx.outcome));
            self.disputed.extend(differences.filter_map(|difference| difference.key()));
            return executed.map_err(|report| {
                Error::Node(format!(
                    "run on the node's state, it does not give its receipt. The fault is ours, or the \
                     chain's rules are not the ones in the manifest, or that state is wrong: {report}"
                ))
            });
        }

        // The receipt is vouched for by the header, so it tells whose fault this is.
        let (report, gives_receipt) = problem.unwrap_or_else(|malformed| (malformed, true));
        Err(Error::Node(if gives_receipt || matches!(self.execute(tx), Ok(Ok(()))) {
            format!(
                "the node's trace is at fault: {report}\nWith --no-trace, it is recorded from the node's state instead."
            )
        } else {
            format!(
                "the replay does not give its receipt, and the node's state does not show the trace to be \
                 wrong. {}: {report}",
                self.our_fault()
            )
        }))
    }

    fn our_fault(&self) -> String {
        let (spec, chain) = (self.env.cfg_env.spec, self.block.chain_id);
        format!(
            "The fault is ours, unless the block ran under other rules than {spec}'s, which \
             [chain.{chain}] in the manifest can name"
        )
    }

    /// The inner error is a trace that makes no sense.
    fn trace_alone(&mut self, tx: &mut Transaction) -> Result<Result<(), String>, RequestError> {
        let trace = |trace: TraceMode| {
            self.recorder.node.ask_text("debug_traceTransaction", json!([tx.hash, trace.options()]))
        };
        let (pre, diff) = (trace(TraceMode::Prestate)?, trace(TraceMode::Diff)?);
        Ok(parse(&pre)
            .and_then(|pre| tx.attach_traces(pre, parse(&diff)?, &self.block, &self.codes)))
    }

    pub(crate) fn suffices_alone(&mut self, tx: &mut Transaction) -> bool {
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
                // A transaction that uses a native precompile cannot be checked. Its trials say so.
                Err(Error::Native(_)) => return Ok(None),
                replayed => replayed?,
            };
            // Absent accounts are empty, except EIP-7702 ones that some tracers do not look up.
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
            let mut supplied = supply(&self.state, tx, &unknown)?;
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
        let (run, reads) = noting(&self.state, |state| execute(state, &self.env, &tx.message()));
        tx.pre = reads.into_iter().collect();
        let run = run?;
        // As a tracer would, give the code of every account, also where only its hash was read.
        let left_out: Vec<_> = tx.pre.contracts().map(|(_, hash)| Unknown::Code(hash)).collect();
        let codes = supply(&self.state, tx, &left_out)?;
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
