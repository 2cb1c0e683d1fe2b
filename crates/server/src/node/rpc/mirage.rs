//! The `mirage_` methods, which no other node has.

use std::sync::Arc;

use alloy_primitives::{Address, I256, U64};
use serde::Deserialize;
use serde_json::{Value, json};
use shadowtest_evm::lock;
use shadowtest_mirage::{Level, Reading};

use super::{Request, Table};
use crate::errors::{Answer, failure, invalid};
use crate::listen::new_id;
use crate::node::chain::Chain;
use crate::node::hub::Hub;
use crate::node::open::fork_afresh;

const MAX_BRANCHES: usize = 1024;
const MAX_TICK_BYTES: usize = 256;
const DIVERGENCE_BLOCKS: u64 = 1000;

pub(super) const METHODS: Table = &[
    ("mirage_status", status),
    ("mirage_divergences", divergences),
    ("mirage_watchList", watch_list),
    ("mirage_watch", |request| {
        let (contract, market) = (address(request, 0)?, request.args.optional::<String>(1)?);
        let market = market
            .map(|market| request.chain.shared.catalog.market(&market).map_err(invalid))
            .transpose()?;
        request.update(|chain| Ok(chain.fork.watch(contract, market)?))
    }),
    ("mirage_unwatch", |request| {
        request.update(|chain| Ok(chain.fork.unwatch(address(request, 0)?)))
    }),
    ("mirage_setFeed", set_feed),
    ("mirage_setGasSpike", |request| {
        let spike = request
            .args
            .optional_number(0)?
            .zip(request.args.optional_number(1)?.or(Some(1)).filter(|blocks| *blocks > 0));
        request.update(|chain| {
            chain.controls.base_fee = spike;
            Ok(())
        })
    }),
    ("mirage_setTick", set_tick),
    ("mirage_reset", |request| reset(request, None, None)),
];

/// The methods that are served only for Mirage's own fork, and not for a driven Anvil.
pub(super) const OWN_FORK_METHODS: Table = &[
    ("mirage_deal", |request| {
        request.update(|chain| {
            Ok(chain.fork.deal(address(request, 0)?, request.args.get(1)?, request.args.get(2)?)?)
        })
    }),
    ("mirage_detach", |request| {
        request.update(|chain| {
            chain.detach();
            Ok(())
        })
    }),
    ("mirage_createBranch", create_branch),
    ("mirage_deleteBranch", |request| {
        Ok(lock(&request.hubs.branches).remove(&request.args.get::<String>(0)?).is_some().into())
    }),
    ("mirage_branches", |request| {
        Ok(lock(&request.hubs.branches).iter().map(|(id, hub)| branch(id, &hub.chain())).collect())
    }),
];

pub(super) fn reset(request: &Request<'_>, url: Option<String>, after: Option<u64>) -> Answer {
    if request.chain.is_branch() {
        return Err(failure("a branch cannot be reset: delete it, and create another"));
    }
    let answer =
        request.update(|chain| Ok(fork_afresh(chain, "a reset was asked for", url, after)?))?;
    // Branches and snapshots read their older blocks from the store, which has been replaced.
    lock(&request.hubs.branches).clear();
    lock(&request.hub.snapshots).clear();
    Ok(answer)
}

/// An address, or the name of a token or feed.
fn address(request: &Request<'_>, at: usize) -> Answer<Address> {
    request.chain.shared.catalog.address(&request.args.get::<String>(at)?).map_err(invalid)
}

fn status(request: &Request<'_>) -> Answer {
    let (chain @ Chain { fork, shared, .. }, head) = (request.chain, request.chain.fork.head());
    let mut stats = lock(&shared.stats);
    stats.upstream_requests += shared.source.take_requests();
    Ok(json!({
        "chain": shared.events.chain,
        "chainId": fork.chain_id(),
        "upstreamChainId": chain.origin.upstream_id,
        "mode": fork.settings.mode,
        "approximate": fork.settings.mode == shadowtest_mirage::Mode::Watched || shared.driver.is_some(),
        "pace": chain.pace(),
        "forkedAfter": fork.start,
        "block": head.header.number,
        "hash": head.hash,
        "timestamp": head.header.timestamp,
        "pending": fork.pending().count(),
        "differences": fork.state().differences().len(),
        "tick": *lock(&shared.events.tick),
        "stats": stats.json(if fork.detached { u64::MAX } else { head.header.number }),
    }))
}

fn divergences(request: &Request<'_>) -> Answer {
    let first = request
        .args
        .optional_number(0)?
        .unwrap_or(request.chain.number().saturating_sub(DIVERGENCE_BLOCKS - 1));
    let patches =
        request.chain.history().patches(first, first.saturating_add(DIVERGENCE_BLOCKS - 1))?;
    let changed = patches
        .iter()
        .flat_map(|patch| patch.changed.iter().map(|changed| (patch.block.header.number, changed)));
    let listed = changed.filter_map(|(block, changed)| {
        let outcome = if changed.receipt.is_some() { "included" } else { "left out" };
        Some(json!({ "block": block, "hash": changed.hash, "outcome": outcome, "reason": changed.divergence.as_ref()? }))
    });
    Ok(listed.collect())
}

fn watch_list(request: &Request<'_>) -> Answer {
    let entry = |(address, watched): (Address, _)| {
        let mut json = json!(watched);
        json["address"] = json!(address);
        json
    };
    Ok(request.chain.fork.watch_list().contracts().map(entry).collect())
}

fn set_feed(request: &Request<'_>) -> Answer {
    #[derive(Default, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Options {
        answer: Option<I256>,
        age: Option<U64>,
    }
    let (feed, Options { answer, age }) =
        (address(request, 0)?, request.args.optional(1)?.unwrap_or_default());
    request.update(|chain| {
        chain.fork.set_feed(feed, Reading { answer, age: age.map(|age| age.to()) })?;
        if let Some(driver) = &chain.shared.clone().driver {
            driver.copy_probed(chain, feed)?;
        }
        let fields = || json!({ "block": chain.number(), "feed": feed, "answer": answer.map(|it| it.to_string()), "age": age.map(|it| it.to::<u64>()), "overridden": true });
        if !chain.is_branch() {
            chain.shared.events.log(Level::Info, "oracle_update", fields);
        }
        Ok(())
    })
}

fn set_tick(request: &Request<'_>) -> Answer {
    let tick = request.args.optional::<Value>(0)?.unwrap_or_default();
    if tick.to_string().len() > MAX_TICK_BYTES {
        return Err(invalid(format!("the label is too long: the limit is {MAX_TICK_BYTES} bytes")));
    }
    *lock(&request.chain.shared.events.tick) = tick;
    Ok(Value::Null)
}

fn create_branch(request: &Request<'_>) -> Answer {
    let (mut branches, id) = (lock(&request.hubs.branches), new_id());
    if branches.len() >= MAX_BRANCHES {
        return Err(failure(format!("too many branches: the limit is {MAX_BRANCHES}")));
    }
    let chain = request.chain.branch();
    let answer = branch(&id, &chain);
    branches.insert(id, Arc::new(Hub::new(chain)));
    Ok(answer)
}

fn branch(id: &str, chain: &Chain) -> Value {
    let url = chain.shared.url.get().map(|url| format!("{url}/branch/{id}"));
    json!({ "id": id, "url": url, "block": chain.number() })
}
