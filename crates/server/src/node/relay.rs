//! Upstream's pending transactions, passed on to subscribers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use alloy_primitives::B256;
use quick_cache::sync::Cache;
use serde_json::{Value, json};
use shadowtest_evm::{Error, Result};
use shadowtest_mirage::Level;
use shadowtest_rpc::Node;
use tokio::sync::broadcast;

use super::chain::Shared;

/// How many transactions are kept for a slow subscriber, and for a client that asks by hash.
const KEPT: usize = 4096;

#[derive(Debug)]
pub(super) struct Relay {
    pub(super) sender: broadcast::Sender<(B256, Option<Arc<Value>>)>,
    pub(super) known: Cache<B256, Arc<Value>>,
    /// The number of the last thread that was started. A reset starts one, which ends the others.
    newest: AtomicU64,
}

impl Default for Relay {
    fn default() -> Self {
        Self { sender: broadcast::Sender::new(KEPT), known: Cache::new(KEPT), newest: 0.into() }
    }
}

pub(super) fn start(shared: &Arc<Shared>, stopping: &Arc<AtomicBool>) -> Result<()> {
    let (launch, section) = (&shared.launch, &shared.launch.section);
    if section.relay_pending != Some(true) {
        return Ok(());
    }
    let own = shared.relay.newest.fetch_add(1, Ordering::Relaxed) + 1;
    let url = section.ws_url.as_ref().or(section.rpc_url.as_ref()).map(|url| launch.reveal(url));
    let node = url.map(|url| Node::new(&url?)).transpose()?.filter(Node::is_websocket);
    let node = node.ok_or_else(|| {
        Error::Config(
            "relaying pending transactions needs a ws:// or wss:// URL, as `rpc_url` or `ws_url`"
                .into(),
        )
    })?;
    let (shared, stopping) = (Arc::downgrade(shared), stopping.clone());
    std::thread::spawn(move || {
        let alive = || {
            let is_current =
                |shared: &Arc<Shared>| shared.relay.newest.load(Ordering::Relaxed) == own;
            shared.upgrade().filter(is_current).filter(|_| !stopping.load(Ordering::Relaxed))
        };
        // Not every node gives whole transactions.
        let mut forms =
            [json!(["newPendingTransactions", true]), json!(["newPendingTransactions"])]
                .into_iter()
                .cycle();
        while let (Some(_), Some(params)) = (alive(), forms.next()) {
            let ended = node.subscribe(params, |pending| {
                alive().map(|shared| shared.relay.pass_on(pending)).is_some()
            });
            if let (Some(shared), Err(error)) = (alive(), ended) {
                interrupted(&shared, &error);
            }
            std::thread::sleep(Duration::from_secs(1));
        }
    });
    Ok(())
}

pub(super) fn interrupted(shared: &Shared, error: &Error) {
    shared.events.log(Level::Warn, "relay_interrupted", || json!({ "message": error.to_string() }));
}

impl Relay {
    fn pass_on(&self, pending: Value) {
        let Some(Ok(hash)) = pending.as_str().or(pending["hash"].as_str()).map(str::parse) else {
            return;
        };
        let whole = pending.is_object().then(|| Arc::new(pending));
        whole.iter().for_each(|whole| self.known.insert(hash, whole.clone()));
        let _ = self.sender.send((hash, whole));
    }
}
