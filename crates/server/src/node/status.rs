//! A fork's status in words.

use itertools::Itertools;
use serde_json::Value;
use shadowtest_recording::report::count;

/// What `mirage_status` answers, or as much of it as a stopped fork has saved.
pub fn fork_status(status: &Value) -> String {
    let stats = &status["stats"];
    let number = |name: &str| count(stats[name].as_u64().unwrap_or(0));
    let text = |value: &Value| value.as_str().map(String::from);
    let about = ["chain", "mode", "pace"].iter().filter_map(|name| text(&status[name])).join(", ");
    let rate = stats["replaySuccessRate"]
        .as_f64()
        .map_or("none replayed".into(), |rate| format!("{:.2}%", 100.0 * rate));
    let latency = ["p50", "p90", "p99", "max"]
        .iter()
        .filter_map(|at| Some(format!("{at} {} ms", stats["latencyMs"][at].as_f64()?)));
    let dropped = stats["dropped"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(reason, number)| format!("{} {reason}", count(number)));
    let rows = [
        ("block", format!("{} ({about})", status["block"])),
        ("paused", text(&stats["paused"]).unwrap_or_default()),
        ("lag", format!("{} blocks", number("lag"))),
        (
            "blocks",
            format!("{}, with {} reorganisations", number("blocks"), number("reorganisations")),
        ),
        (
            "transactions",
            format!("{} real, {} local", number("transactions"), number("localTransactions")),
        ),
        ("replayed", number("replayed")),
        ("replay success rate", rate),
        ("divergences", number("divergences")),
        ("dropped", dropped.collect_vec().join(", ")),
        ("latency", latency.collect_vec().join(", ")),
        ("upstream requests", number("upstreamRequests")),
    ];
    rows.iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name:<20} {value}"))
        .join("\n")
}
