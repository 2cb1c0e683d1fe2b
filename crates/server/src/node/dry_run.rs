//! What a fork would execute, without serving or saving anything.

use std::sync::Arc;

use serde_json::json;
use shadowtest_evm::Result;
use shadowtest_mirage::{Fate, Follower, Real, Settings, Strategy};
use shadowtest_recording::Upstream;

use super::kinship::Kinship;
use super::launch::Launch;
use super::source::UpstreamSource;
use super::store::{Cursor, Store};
use super::{accounts, open};

/// How many blocks are shown, unless `max_gap` is set.
const BLOCKS: u64 = 100;

/// Reports what a fork would execute, for a limited number of blocks, from the saved state or else
/// from where a fresh fork would start. A live fork with no state shows the last block.
pub fn dry_run(launch: &Launch, mut say: impl FnMut(String)) -> Result<()> {
    let source = Arc::new(UpstreamSource::open(launch)?);
    let (head, upstream @ (upstream_id, _)) = (source.head()?, source.identify()?);
    let (catalog, notes) = open::catalog(launch, &source, upstream_id)?;
    notes.into_iter().for_each(&mut say);
    let settings = launch.settings(upstream_id, &catalog)?;

    let path = launch.state_file();
    let store = (path.exists() && launch.section.from_block.is_none())
        .then(|| Store::read_only(&path))
        .transpose()?;
    let cursor = store.as_ref().map(|store| store.get::<Cursor>("cursor")).transpose()?.flatten();
    let fork_block = store.as_ref().map(Store::fork_block).transpose()?.flatten();
    let is_akin = Kinship::of(&source, fork_block)? != Kinship::Other;
    let is_near = |cursor: &Cursor| {
        let gap = head.saturating_sub(cursor.head.header.number);
        is_akin
            && cursor.origin.is_of(upstream)
            && launch.section.max_gap.is_none_or(|most| gap <= most)
    };
    let mut fork = match store.zip(cursor.filter(is_near)) {
        Some((store, cursor)) => {
            let settings = Settings { chain_id: Some(cursor.origin.chain_id()), ..settings };
            store.load_fork(&cursor, source, settings)?
        }
        None => {
            let start = open::start(launch, &source, None)?.0.min(head.saturating_sub(1));
            let mut fork = Follower::new(source, start, settings)?;
            accounts::fund(&mut fork)?;
            fork
        }
    };
    say(format!(
        "dry run after block {}, in {} mode",
        fork.head().header.number,
        fork.settings.mode
    ));
    for (address, watched) in
        fork.watch_list().contracts().filter(|it| fork.watch_list().is_watched(it.0))
    {
        let markets = watched.markets.keys().map(|market| format!("\n  market {market}"));
        say(format!("watching {address}{}", markets.collect::<String>()));
    }

    let drives = launch.section.anvil_url.is_some();
    for _ in 0..launch.section.max_gap.unwrap_or(BLOCKS) {
        let Some(fetched) = fork.fetch(head)? else { break };
        let block = fork.follow(fetched)?;
        let routed = |real: &Real| {
            (drives || block.approximate)
                && (real.route.strategy <= Strategy::Inject || real.route.dropped.is_some())
        };
        let shown: Vec<_> =
            block.real.iter().filter(|real| real.fate != Fate::Kept || routed(real)).collect();
        let executed = shown.iter().filter(|real| real.route.dropped.is_none()).count();
        say(format!(
            "block {}: would execute {executed} of {} transactions",
            block.block.header.number,
            block.real.len()
        ));
        for real @ Real { tx, route, .. } in shown {
            let strategy = if routed(real) { route.strategy } else { Strategy::Replay };
            let words =
                [json!(strategy), json!(route.kind), json!(route.protocol), json!(route.dropped)];
            let words: Vec<_> = words.iter().filter_map(|word| word.as_str()).collect();
            let divergence = real.divergence().map(|it| format!(": {it}")).unwrap_or_default();
            say(format!("  {:>4} {} {}{divergence}", tx.index, tx.hash, words.join(" ")));
        }
    }
    Ok(())
}
