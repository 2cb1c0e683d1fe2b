//! What happens to a fork, as events and counts.

use std::time::Instant;

use alloy_primitives::{I256, U256};
use serde_json::{Value, json};
use shadowtest_evm::{Difference, Error, Field, Sides, lock};
use shadowtest_mirage::{Fate, FetchedBlock, Followed, Kind, Level, Mode, Real};

use super::chain::{Chain, Pace, Shared};
use super::stats::Stats;

/// How many differences one event lists.
const MOST_DIFFERENCES: usize = 32;

pub(super) fn received(chain: &Chain, fetched: &FetchedBlock) {
    let (block, transactions) = (fetched.block(), fetched.transaction_count());
    let fields = || json!({ "block": block.header.number, "hash": block.hash, "transactions": transactions });
    chain.shared.events.log(Level::Info, "block_received", fields);
}

/// Notes upstream's head, and returns whether the fork is paused with no news of upstream.
pub(super) fn head(chain: &Chain, head: u64) -> bool {
    let mut stats = lock(&chain.shared.stats);
    std::mem::replace(&mut stats.upstream_head, head) == head && stats.paused.is_some()
}

pub(super) fn lagging(chain: &Chain, lag: u64) {
    let fields = json!({ "block": chain.number(), "lag": lag });
    chain.shared.events.announce(
        Level::Warn,
        "block_lagging",
        &format!("{lag} blocks behind"),
        fields,
    );
}

/// Announces a pause once for each outage, and again if the advice to reset comes or goes.
pub(super) fn paused(chain: &Chain, error: &Error) {
    const CURE: &str = ". If the node keeps no state that old, start again with an archive node to \
        keep your state, or run `shadowtest mirage reset` to fork afresh";
    let mut stats = lock(&chain.shared.stats);
    // Every node has the state that its newest block ran on.
    let is_far = stats.upstream_head > chain.number() + 1;
    let cause = format!("{error}{}", if is_far && chain.pace() == Pace::Live { CURE } else { "" });
    let said = stats.paused.replace(cause.clone());
    drop(stats);
    if said.is_none_or(|said| said.ends_with(CURE) != cause.ends_with(CURE)) {
        let message = format!("following has paused after block {}: {cause}", chain.number());
        let fields = json!({ "block": chain.number() });
        chain.shared.events.announce(Level::Error, "following_paused", &message, fields);
    }
}

pub(super) fn answering(chain: &Chain) {
    if lock(&chain.shared.stats).paused.take().is_some() {
        let fields = json!({ "block": chain.number() });
        chain.shared.events.announce(
            Level::Warn,
            "following_resumed",
            "following has resumed",
            fields,
        );
    }
}

pub(super) fn cursor(chain: &Chain, event: &str) {
    let (head, id) = (chain.fork.head(), chain.origin.upstream_id);
    let fields = || json!({ "chainId": id, "block": head.header.number, "hash": head.hash, "timestamp": head.header.timestamp });
    chain.shared.events.log(Level::Info, event, fields);
}

/// Logs and counts a block that took the chain from `old` to `new`.
pub(super) fn block(old: &Chain, new: &Chain, followed: &Followed, began: Instant) {
    let (Shared { events, stats, store, source, driver, .. }, took) =
        (&*new.shared, began.elapsed());
    let block = followed.block.header.number;
    if followed.undone > 0 {
        reorganised(new, block, followed.undone as u64);
    }
    for (tx, _) in &followed.local {
        let fields = || json!({ "block": block, "hash": tx.hash, "from": tx.sender, "success": tx.outcome.success, "gasUsed": tx.outcome.gas_used });
        events.log(Level::Info, "local_transaction", fields);
    }
    for (hash, error) in &followed.dropped {
        let message = format!("the local transaction {hash} was dropped: {error}");
        events.announce(
            Level::Warn,
            "local_transaction_dropped",
            &message,
            json!({ "block": block, "hash": hash }),
        );
    }
    followed.demoted.iter().for_each(|contract| demoted(new, *contract));
    followed.real.iter().for_each(|real| transaction(new, block, real));
    let [before, after] = [old, new].map(|chain| chain.fork.head().header.base_fee_per_gas);
    if before != after {
        let fields = || json!({ "block": block, "baseFee": after, "previous": before, "overridden": followed.base_fee.is_some() });
        events.log(Level::Info, "gas_update", fields);
    }
    events.log(Level::Info, "block_processed", || {
        json!({
            "block": block,
            "hash": followed.block.hash,
            "local": followed.local.len(),
            "transactions": followed.real.len(),
            "replayed": followed.executed(),
            "divergences": followed.divergences().count(),
            "dropped": followed.real.iter().filter(|real| real.route.dropped.is_some()).count(),
            "approximate": followed.approximate,
            "readAsEmpty": followed.read_as_empty,
            "latencyMs": took.as_micros() as f64 / 1000.0,
        })
    });
    cursor(new, "cursor_saved");

    let mut stats = lock(stats);
    stats.count(followed, took, driver.is_none());
    stats.upstream_requests += source.take_requests();
    let lacks_traces = source.node().is_some_and(|it| it.lacked_traces())
        && new.fork.settings.mode != Mode::Watched;
    if lacks_traces && !std::mem::replace(&mut stats.lacks_traces, true) {
        let message = "the node has no traces, so every block is run on its state, which takes \
                       thousands of requests; `--mode watched` needs few";
        events.announce(Level::Warn, "no_traces", message, json!({}));
    }
    // Counts are not worth stopping for, and the next save of the chain fails in the same way.
    let _ = lock(store).put("stats", &*stats);
}

/// A reorganisation has undone so many blocks, from `block` on.
pub(super) fn reorganised(chain: &Chain, block: u64, undone: u64) {
    lock(&chain.shared.stats).count_reorganisation();
    let message = format!("a reorganisation has undone {undone} blocks from {block} on");
    let fields = json!({ "block": block, "undone": undone });
    chain.shared.events.announce(Level::Warn, "reorganisation", &message, fields);
}

/// A client has undone so many blocks, by reverting to a snapshot that had these `counts`.
pub(super) fn reverted(chain: &Chain, undone: u64, counts: &Stats) {
    let Shared { events, stats, store, .. } = &*chain.shared;
    events.log(Level::Info, "reverted", || json!({ "block": chain.number(), "undone": undone }));
    let mut stats = lock(stats);
    stats.revert_to(counts);
    let _ = lock(store).put("stats", &*stats);
}

pub(super) fn demoted(chain: &Chain, contract: alloy_primitives::Address) {
    let message =
        format!("the watch list is full, so {contract} is not watched; raise `max_watched`");
    chain.shared.events.announce(
        Level::Warn,
        "contract_demoted",
        &message,
        json!({ "contract": contract }),
    );
}

/// A real transaction that has run, here or on a driven Anvil.
pub(super) fn replayed(
    chain: &Chain,
    block: u64,
    real: &Real,
    outcome: &str,
    divergence: Option<String>,
) {
    let level = if divergence.is_some() { Level::Warn } else { Level::Info };
    chain.shared.events.log(level, "transaction_replayed", || {
        let mut fields = about(block, real);
        (fields["outcome"], fields["divergence"]) = (outcome.into(), divergence.into());
        fields
    });
}

fn transaction(chain: &Chain, block: u64, real: &Real) {
    let events = &chain.shared.events;
    let outcome = match &real.fate {
        Fate::Ran(local) if local.success == Some(true) => Some("succeeded"),
        Fate::Ran(_) => Some("reverted"),
        Fate::Invalid(_) => Some("invalid"),
        Fate::Unrunnable(_) => Some("unrunnable"),
        Fate::Kept => None,
    };
    match outcome.filter(|_| chain.shared.driver.is_none()) {
        Some(outcome) => {
            replayed(chain, block, real, outcome, real.divergence().map(|it| it.to_string()))
        }
        None => events.log(Level::Debug, "transaction_routed", || about(block, real)),
    }
    if let Fate::Ran(local) = &real.fate {
        let differences = real.tx.outcome.differences(local);
        if !differences.is_empty() {
            let listed = || {
                differences
                    .iter()
                    .take(MOST_DIFFERENCES)
                    .map(|it| difference(real, it))
                    .collect::<Value>()
            };
            let fields = || json!({ "block": block, "hash": real.tx.hash, "count": differences.len(), "differences": listed() });
            events.log(Level::Info, "state_divergence", fields);
        }
    }
    for log in real
        .outcome()
        .iter()
        .flat_map(|outcome| &outcome.logs)
        .filter(|_| real.route.kind != Kind::Transfer)
    {
        if let [_, answer, round] = *log.topics()
            && chain.fork.settings.router.read(log).is_some_and(|read| read.1.kind == Kind::Oracle)
        {
            let (answer, round) = (I256::from_be_bytes(answer.0), U256::from_be_bytes(round.0));
            let fields = || json!({ "block": block, "aggregator": log.address, "answer": answer.to_string(), "round": round.to_string() });
            events.log(Level::Info, "oracle_update", fields);
        }
    }
}

fn about(block: u64, real: &Real) -> Value {
    let mut fields = json!(real.route);
    (fields["block"], fields["hash"], fields["index"]) =
        (block.into(), json!(real.tx.hash), real.tx.index.into());
    fields
}

/// A difference as JSON. `expected` is upstream's value, and `actual` is the fork's, which is null
/// for a word that the fork did not write.
fn difference(real: &Real, difference: &Difference) -> Value {
    let sides = |what: &str, sides: Sides<Value>| json!({ "what": what, "expected": sides.expected, "actual": sides.actual });
    match difference {
        Difference::Status(status) => sides("success", status.map(|it| json!(it))),
        Difference::Gas(gas) => sides("gasUsed", gas.map(|it| json!(it))),
        Difference::Logs(logs) => {
            let same = logs
                .expected
                .iter()
                .zip(&logs.actual)
                .take_while(|(one, other)| one == other)
                .count();
            sides("log", logs.map(|logs| json!(logs.get(same))))
        }
        Difference::State(key @ (address, field), words) => {
            let what = match field {
                Field::Destroyed => "destroyed",
                Field::Balance => "balance",
                Field::Nonce => "nonce",
                Field::Code => "codeHash",
                Field::Slot(_) => "storage",
            };
            let words = Sides::new(words.expected.or(real.tx.pre.word(*key)), words.actual);
            let mut json = sides(what, words.map(|it| json!(it)));
            json["address"] = json!(address);
            if let Field::Slot(slot) = field {
                json["slot"] = json!(slot);
            }
            json
        }
    }
}
