//! A block on its way to being a recording: its traces are checked, completed, or made by running it.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};

use alloy_evm::EvmEnv;
use alloy_primitives::KECCAK256_EMPTY;
use itertools::Itertools;
use serde_json::json;

use super::Recorder;
use super::archive::MidBlock;
use super::client::{Failure, Kind};
use super::lifting::Parts;
use super::record::{Trace, Wanted};
use crate::abi::Abi;
use crate::error::{Error, Result};
use crate::exec::execute;
use crate::outcome::Difference;
use crate::recording::json::Codes;
use crate::recording::{Block, Case, Transaction, parse};
use crate::replay::Mismatch;
use crate::report;
use crate::world::{Account, Key, Unknown};

/// Each round of fetching lets a replay get further.
const MAX_ROUNDS: usize = 300;

pub(super) struct Draft<'a> {
    recorder: &'a Recorder,
    pub(super) block: Block,
    env: Arc<EvmEnv>,
    /// The state before the transaction at hand, if the diffs of all earlier ones are known.
    state: MidBlock<'a>,
    codes: Codes,
    has_traces: bool,
    wanted: Wanted,
    /// The words for which a run was believed over a trace.
    disputed: Vec<Key>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(recorder: &'a Recorder, block: Block, wanted: Wanted) -> Result<Self> {
        let env = Arc::new(recorder.rules.env(&block)?);
        let state = MidBlock::new(&recorder.node, block.header.number);
        let (has_traces, (codes, disputed)) = (recorder.wants_traces, Default::default());
        Ok(Self { recorder, block, env, state, codes, has_traces, wanted, disputed })
    }

    /// Gives each transaction traces that replay.
    pub(super) fn complete(&mut self, transactions: &mut [Transaction]) -> Result<()> {
        let whole = !matches!(self.wanted, Wanted::Only(_));
        let mut traces = [Vec::new(), Vec::new()];
        if self.has_traces && transactions.len() > usize::from(!whole) {
            for (kept, trace) in traces.iter_mut().zip([Trace::Prestate, Trace::Diff]) {
                let ((entries, arrived), codes) = (mpsc::channel(), self.codes.clone());
                let number = self.block.header.number;
                let count = self.recorder.block_trace(number, trace, Parts { codes, entries })?;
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
            self.state.advance(&tx.outcome);
        }
        // A receipt does not show every word, so a run under wrong rules can still give it.
        match self.state.contradicted(&self.disputed, &self.block)? {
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
                Err(Failure { kind: Kind::Refused, message, .. }) => Err(message),
                Err(Failure { kind: Kind::Unsupported, .. }) => {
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
    fn trace_alone(&mut self, tx: &mut Transaction) -> Result<Result<(), String>, Failure> {
        let trace = |trace: Trace| {
            self.recorder.node.ask_text("debug_traceTransaction", json!([tx.hash, trace.options()]))
        };
        let (pre, diff) = (trace(Trace::Prestate)?, trace(Trace::Diff)?);
        Ok(parse(&pre)
            .and_then(|pre| tx.attach_traces(pre, parse(&diff)?, &self.block, &self.codes)))
    }

    pub(super) fn suffices_alone(&mut self, tx: &mut Transaction) -> bool {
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
