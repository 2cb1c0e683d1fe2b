//! What has happened since a client last looked. Filters are polled, and subscriptions use the
//! same comparison of two moments.

use std::collections::HashMap;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use alloy_primitives::map::B256Set;
use alloy_rpc_types_eth::Filter;
use itertools::Itertools;
use serde_json::{Value, json};
use shadowtest_evm::{Result, lock};
use shadowtest_rpc::answers;

use super::{Request, Table};
use crate::errors::{Answer, failure};
use crate::eth::{BlockView, logs};
use crate::listen::new_id;
use crate::node::chain::Chain;

const MAX_FILTERS: usize = 1024;
const LONGEST_UNPOLLED: Duration = Duration::from_secs(300);

pub(super) const METHODS: Table = &[
    ("eth_newFilter", |request| install(request, Topic::Logs(request.args.get(0)?))),
    ("eth_newBlockFilter", |request| install(request, Topic::BlockHashes)),
    ("eth_newPendingTransactionFilter", |request| {
        install(request, Topic::Pending { whole: request.args.optional(0)?.unwrap_or(false) })
    }),
    ("eth_getFilterChanges", changes),
    ("eth_getFilterLogs", all_logs),
    ("eth_uninstallFilter", |request| {
        Ok(lock(&request.hub.filters).remove(&request.args.get::<String>(0)?).is_some().into())
    }),
];

#[derive(Clone, Debug)]
pub(super) enum Topic {
    Heads,
    BlockHashes,
    Logs(Box<Filter>),
    Pending { whole: bool },
}

#[derive(Debug)]
pub(crate) struct Polled {
    topic: Topic,
    seen: Arc<Chain>,
    last_polled: Instant,
}

impl Topic {
    /// What there is to tell a client that has seen `old`.
    pub(super) fn news(&self, old: &Chain, new: &Chain) -> Result<Vec<Value>> {
        // A reset makes another chain, and a revert or a reorganisation replaces blocks.
        let kept = (old.origin == new.origin).then(|| new.last_common_block(old));
        let removed = kept.into_iter().flat_map(|kept| old.blocks.range(kept + 1..));
        let removed = removed.filter_map(|(_, mined)| mined.view.get());
        let added =
            (kept.unwrap_or(new.fork.start) + 1..=new.number()).map(|it| new.history().view(it));
        let added: Vec<_> = added.flatten_ok().try_collect()?;

        Ok(match self {
            Self::Heads => added.iter().map(|view| answers::header(&view.shown.block)).collect(),
            Self::BlockHashes => added.iter().map(|view| json!(view.shown.block.hash)).collect(),
            Self::Logs(filter) => {
                let range = filter.get_from_block().unwrap_or(0)
                    ..=filter.get_to_block().unwrap_or(u64::MAX);
                let within =
                    |view: &&Arc<BlockView>| range.contains(&view.shown.block.header.number);
                let withdrawn = removed
                    .filter(within)
                    .flat_map(|view| view.logs_json(filter))
                    .update(|log| log["removed"] = true.into());
                withdrawn
                    .chain(added.iter().filter(within).flat_map(|view| view.logs_json(filter)))
                    .collect()
            }
            Self::Pending { whole } => {
                let known: B256Set = old
                    .fork
                    .pending()
                    .chain(removed.flat_map(|view| view.local()))
                    .map(|tx| tx.hash)
                    .collect();
                // A transaction that was mined at once is still reported as having been pending.
                let sent = added.iter().flat_map(|view| view.local()).chain(new.fork.pending());
                let json =
                    |tx| if *whole { answers::transaction(tx, None) } else { json!(tx.hash) };
                sent.filter(|tx| !known.contains(&tx.hash)).map(json).collect()
            }
        })
    }
}

fn install(request: &Request<'_>, topic: Topic) -> Answer {
    let (mut filters, id) = (live(request), new_id());
    if filters.len() >= MAX_FILTERS {
        return Err(failure(format!("too many filters: the limit is {MAX_FILTERS}")));
    }
    filters.insert(
        id.clone(),
        Polled { topic, seen: request.hub.chain(), last_polled: Instant::now() },
    );
    Ok(id.into())
}

fn changes(request: &Request<'_>) -> Answer {
    let (id, filters) = (request.args.get::<String>(0)?, || live(request));
    let polled = filters().get(&id).map(|filter| (filter.topic.clone(), filter.seen.clone()));
    let ((topic, seen), now) =
        (polled.ok_or_else(|| failure("filter not found"))?, request.hub.chain());
    // Other clients' filters must not wait while this one fetches old blocks.
    let news = topic.news(&seen, &now)?;
    match filters().get_mut(&id).filter(|filter| Arc::ptr_eq(&filter.seen, &seen)) {
        Some(filter) => (filter.seen, filter.last_polled) = (now, Instant::now()),
        None => return Ok(json!([])),
    }
    Ok(news.into())
}

/// The filters that have not expired.
fn live<'a>(request: &Request<'a>) -> MutexGuard<'a, HashMap<String, Polled>> {
    let mut filters = lock(&request.hub.filters);
    filters.retain(|_, filter| filter.last_polled.elapsed() < LONGEST_UNPOLLED);
    filters
}

fn all_logs(request: &Request<'_>) -> Answer {
    let topic = lock(&request.hub.filters)
        .get(&request.args.get::<String>(0)?)
        .map(|filter| filter.topic.clone());
    let Some(Topic::Logs(filter)) = topic else { return Err(failure("filter not found")) };
    Ok(logs(request.chain, &filter)?.into())
}
