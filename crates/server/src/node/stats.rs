//! Counts since the fork began.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shadowtest_mirage::{Dropped, Fate, Followed};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Stats {
    blocks: u64,
    transactions: u64,
    replayed: u64,
    divergences: u64,
    local_transactions: u64,
    reorganisations: u64,
    read_as_empty: u64,
    dropped: BTreeMap<Dropped, u64>,
    /// How many blocks took each number of microseconds, rounded up to two digits.
    latencies: BTreeMap<u64, u64>,
    pub(super) upstream_requests: u64,
    pub(super) upstream_head: u64,
    /// Why following has paused.
    #[serde(skip)]
    pub(super) paused: Option<String>,
    /// Whether the user has been warned that the node has no traces.
    #[serde(skip)]
    pub(super) lacks_traces: bool,
}

impl Stats {
    /// Counts a block. `here` is false for a driven Anvil, whose replays are counted as they end.
    pub(super) fn count(&mut self, followed: &Followed, took: Duration, here: bool) {
        self.blocks += 1;
        self.transactions += followed.real.len() as u64;
        self.local_transactions += followed.local.len() as u64;
        self.read_as_empty += followed.read_as_empty as u64;
        for real in &followed.real {
            if here && real.fate != Fate::Kept {
                self.count_replay(real.divergence().is_some());
            }
            real.route.dropped.into_iter().for_each(|reason| self.count_dropped(reason));
        }
        let micros = (took.as_micros() as u64).max(1);
        *self
            .latencies
            .entry(micros.next_multiple_of(10_u64.pow(micros.ilog10().saturating_sub(1))))
            .or_default() += 1;
    }

    /// Takes the counts of blocks and transactions from an `earlier` moment.
    pub(super) fn revert_to(&mut self, earlier: &Self) {
        let Self { upstream_requests, upstream_head, lacks_traces, .. } = *self;
        let paused = self.paused.take();
        *self = Self { upstream_requests, upstream_head, paused, lacks_traces, ..earlier.clone() };
    }

    pub(super) fn count_reorganisation(&mut self) {
        self.reorganisations += 1;
    }

    pub(super) fn count_dropped(&mut self, reason: Dropped) {
        *self.dropped.entry(reason).or_default() += 1;
    }

    pub(super) fn count_replay(&mut self, diverged: bool) {
        (self.replayed, self.divergences) =
            (self.replayed + 1, self.divergences + u64::from(diverged));
    }

    /// The statistics as JSON. The lag is measured from the block `followed`.
    pub(super) fn json(&self, followed: u64) -> Value {
        let percentile = |percent: u64| {
            let mut rank = (self.blocks * percent).div_ceil(100);
            let reached = |(_, count): &(&u64, &u64)| {
                rank = rank.saturating_sub(**count);
                rank == 0
            };
            self.latencies.iter().find(reached).map(|(micros, _)| *micros as f64 / 1000.0)
        };
        let succeeded = (self.replayed - self.divergences) as f64;
        let mut json = json!(self);
        json.as_object_mut().map(|fields| fields.remove("latencies"));
        json["replaySuccessRate"] =
            json!((self.replayed > 0).then(|| succeeded / self.replayed as f64));
        json["latencyMs"] = json!({ "p50": percentile(50), "p90": percentile(90), "p99": percentile(99), "max": percentile(100) });
        json["lag"] = json!(self.upstream_head.saturating_sub(followed));
        json["paused"] = json!(self.paused);
        json
    }
}
