//! A block for a fork. All its parts are asked for at once, and each transaction is checked as soon
//! as its traces have come.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, mpsc};
use std::thread;

use shadowtest_evm::lock;
use shadowtest_recording::json::Codes;
use shadowtest_recording::{Recording, TraceCheck};

use super::upstream::join;
use super::{AttemptError, Recorder, TraceMode};
use crate::client::TraceSink;

/// For how many blocks diffs are asked for with their codes, once that has been of help.
const BLOCKS_WITH_CODES: u64 = 1000;

impl Recorder {
    /// Fetches a block and checks its traces. The diff is first asked for without codes, which are
    /// most of its size, but not every node gives their hashes in their place.
    pub(crate) fn with_arriving_traces(
        &self,
        number: u64,
        check: TraceCheck<'_>,
    ) -> Result<Option<Recording>, AttemptError> {
        let (mut recording, tries_without) = (None, number >= self.codes_until.load(Relaxed));
        let mut passes = |diff| self.attach_arriving(number, diff, &mut recording, check);
        if tries_without && passes(TraceMode::DiffWithoutCodes)? {
            return Ok(recording);
        }
        if !passes(TraceMode::Diff)? {
            return Ok(None);
        }
        if tries_without {
            self.codes_until.store(number.saturating_add(BLOCKS_WITH_CODES), Relaxed);
        }
        Ok(recording)
    }

    /// Whether all traces came and passed. `recording` is fetched meanwhile, unless it has been.
    fn attach_arriving(
        &self,
        number: u64,
        diff: TraceMode,
        recording: &mut Option<Recording>,
        check: TraceCheck<'_>,
    ) -> Result<bool, AttemptError> {
        let (codes, has_codes) = (&Codes::default(), diff == TraceMode::Diff);
        thread::scope(|scope| {
            let mut traces = [TraceMode::Prestate, diff].map(|trace| {
                let (entries, arriving) = mpsc::channel();
                let parts = TraceSink { codes: codes.clone(), entries };
                let asked = scope.spawn(move || self.block_trace(number, trace, parts));
                (asked, arriving.into_iter().flatten())
            });
            let Recording { block, transactions, .. } = match recording {
                Some(fetched) => fetched,
                None => recording.insert(self.with_early_receipts(number)?),
            };
            let (block, count, is_sound) = (&*block, transactions.len(), AtomicBool::new(true));

            // The heaviest transaction goes first, or it could be left to run alone at the end.
            let by_gas = Mutex::new(BTreeMap::new());
            let waiting = || lock(&by_gas);
            let is_whole = rayon::in_place_scope(|jobs| {
                for tx in transactions {
                    let entries = traces.each_mut().map(|(_, rest)| rest.next());
                    let [Some(pre), Some(diff)] = entries else { return Ok(false) };
                    waiting().insert((tx.outcome.gas_used, tx.index), (tx, pre, diff));
                    jobs.spawn(|_| {
                        let (_, (tx, pre, diff)) = waiting().pop_last().expect("one for each job");
                        let fits = tx.attach_entries(&pre, &diff, block, codes).is_ok();
                        is_sound.fetch_and(fits && check(block, tx, has_codes), Relaxed);
                    });
                }
                // If entries are left over, the ones that were used came from a failed attempt.
                let ended = traces.map(|(asked, mut rest)| {
                    rest.next().is_none() && join(asked).is_ok_and(|it| it == Some(count))
                });
                // The traces were asked for by number, so check that the block was not replaced.
                Ok::<_, AttemptError>(
                    ended == [true; 2] && self.node.block_hash(number)? == block.hash,
                )
            })?;
            Ok(is_whole && is_sound.into_inner())
        })
    }
}
