//! `eth_subscribe`. A slow subscriber gets every block all the same, only later.

use std::sync::Arc;

use jsonrpsee::core::SubscriptionResult;
use jsonrpsee::types::Params;
use jsonrpsee::{Extensions, PendingSubscriptionSink};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use super::Hubs;
use super::filters::Topic;
use crate::args::Args;
use crate::errors::{Answer, invalid};
use crate::node::hub::Hub;

pub(super) async fn serve(
    params: Params<'static>,
    pending: PendingSubscriptionSink,
    hubs: Arc<Hubs>,
    extensions: Extensions,
) -> SubscriptionResult {
    let (hub, topic) = match asked_for(&hubs, &params, &extensions) {
        Ok(asked) => asked,
        Err(error) => {
            pending.reject(error).await;
            return Ok(());
        }
    };
    let mut chains = hub.subscribe();
    let mut seen = chains.borrow_and_update().clone();
    let relays = matches!(topic, Topic::Pending { .. }) && !seen.is_branch();
    let mut relayed = relays.then(|| seen.shared.relay.sender.subscribe());
    drop(hub);
    let sink = pending.accept().await?;
    loop {
        let news = tokio::select! {
            () = sink.closed() => return Ok(()),
            changed = chains.changed() => {
                changed?;
                let now = chains.borrow_and_update().clone();
                // If upstream fails, `seen` stays, so the next change delivers this news too.
                let Ok(news) = block_in_place(|| topic.news(&seen, &now)) else { continue };
                seen = now;
                news
            }
            Some(tx) = async { Some(relayed.as_mut()?.recv().await) } => match (tx, &topic) {
                (Ok((_, Some(tx))), Topic::Pending { whole: true }) => vec![Value::clone(&tx)],
                (Ok((hash, _)), _) => vec![json!(hash)],
                (Err(_), _) => continue,
            },
        };
        for one in news {
            sink.send(to_raw_value(&one)?).await?;
        }
    }
}

fn asked_for(
    hubs: &Hubs,
    params: &Params<'_>,
    extensions: &Extensions,
) -> Answer<(Arc<Hub>, Topic)> {
    let hub = hubs.branch(extensions)?.unwrap_or_else(|| hubs.main.clone());
    let args = Args::new("eth_subscribe", params)?;
    let topic = match &*args.get::<String>(0)? {
        "newHeads" => Topic::Heads,
        "logs" => Topic::Logs(args.optional(1)?.unwrap_or_default()),
        "newPendingTransactions" => Topic::Pending { whole: args.optional(1)?.unwrap_or(false) },
        other => return Err(invalid(format!("no {other:?} subscription in eth namespace"))),
    };
    Ok((hub, topic))
}
