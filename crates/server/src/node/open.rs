//! Resuming from what was saved, or forking afresh.

use std::sync::{Arc, OnceLock};

use alloy_primitives::B256;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use serde_json::json;
use shadowtest_evm::{Error, Result, lock};
use shadowtest_mirage::{Catalog, Follower, Level, Mode, Network, Settings, strategy_file};
use shadowtest_recording::Upstream;

use super::chain::{Chain, Pace, Shared};
use super::controls::Controls;
use super::drive::Driver;
use super::events::Events;
use super::launch::Launch;
use super::mined::{BlockPatch, Mined};
use super::source::UpstreamSource;
use super::stats::Stats;
use super::store::{Cursor, Store};
use super::{accounts, report};

/// The upstream and settings that a fork began with. Saved state is resumed only if they match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ForkOrigin {
    pub(super) upstream_id: u64,
    /// The hash of upstream's first block.
    pub(super) identity: Option<B256>,
    asked: Asked,
    /// A random number that tells each fresh fork from earlier ones.
    nonce: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Asked {
    chain_id: u64,
    from_block: Option<u64>,
    is_static: bool,
    /// The instance of a driven Anvil.
    anvil: Option<B256>,
}

/// Returns the chain to serve, and notes for the user on how it started.
pub(super) fn open(launch: Launch) -> Result<(Chain, Vec<String>)> {
    let (source, store) =
        (Arc::new(UpstreamSource::open(&launch)?), Store::open(&launch.state_file())?);
    let cursor: Option<Cursor> = store.get("cursor")?;
    // A gateway may know the chain's id while the node behind it is down.
    let reached = source.chain_id().and_then(|id| match cursor {
        Some(_) => source.head().map(|_| id),
        None => Ok(id),
    });
    let upstream_id = reached
        .clone()
        .or_else(|error| cursor.as_ref().map(|it| it.origin.upstream_id).ok_or(error))?;
    let network = launch.network(upstream_id)?;
    let (catalog, mut notes) = match reached {
        Ok(_) => catalog(&launch, &source, upstream_id)?,
        // The strategy file is not needed here, since the saved watch list has what it added.
        Err(_) => (launch.catalog(network)?, vec!["upstream cannot be reached".into()]),
    };
    let settings = launch.settings(upstream_id, &catalog)?;

    let named = launch.section.chain.or(Network::of(upstream_id));
    let name = named.map_or(upstream_id.to_string(), |network| network.to_string());
    let shared = Arc::new(Shared {
        events: Events::new(launch.folder(), &name, launch.section.log_level.unwrap_or_default())?,
        driver: Driver::open(&launch)?,
        stats: store.get::<Stats>("stats")?.unwrap_or_default().into(),
        store: store.into(),
        relay: Default::default(),
        url: OnceLock::new(),
        is_unchecked: reached.is_err(),
        old_blocks: Cache::new(32),
        old_forks: Cache::new(8),
        launch,
        network,
        catalog,
        source,
    });

    let Some(cursor) = cursor else {
        let chain = fresh(&shared, settings, None)?;
        lock(&shared.store).replace(None, &chain)?;
        report::cursor(&chain, "cursor_saved");
        return Ok((chain, notes));
    };
    let mut saved = lock(&shared.store).load(cursor, &shared, settings)?;
    saved.trim();
    report::cursor(&saved, "cursor_loaded");
    saved.controls.start_with(shared.launch.block_time()?);
    let stale = match reached {
        Err(_) if saved.origin.asked == Asked::of(&shared, &saved.fork.settings) => None,
        _ => staleness(&saved, shared.launch.max_gap())?,
    };
    let Some(reason) = stale else {
        notes.push(format!(
            "resumed at block {}; `shadowtest mirage reset` forks afresh",
            saved.number()
        ));
        return Ok((saved, notes));
    };
    let mut chain = saved.clone();
    fork_afresh(&mut chain, &reason, None)?;
    lock(&shared.store).save(&saved, &chain)?;
    Ok((chain, notes))
}

/// The catalog with what the strategy file adds to it, and what was made of that file.
pub(super) fn catalog(
    launch: &Launch,
    source: &Arc<UpstreamSource>,
    upstream_id: u64,
) -> Result<(Catalog, Vec<String>)> {
    let mut catalog = launch.catalog(launch.network(upstream_id)?)?;
    let Some(path) = &launch.section.strategy else { return Ok((catalog, Vec::new())) };
    let settings = Settings { rules: launch.rules.clone(), ..Settings::default() };
    let lookup = Follower::near_head(source.clone(), 0, settings)?;
    let reading = strategy_file::read(path, &mut catalog, &lookup)?;
    Ok((catalog, vec![reading.to_string()]))
}

/// Where a fresh fork starts, and whether it then plays history.
pub(super) fn start(
    launch: &Launch,
    source: &UpstreamSource,
    after: Option<u64>,
) -> Result<(u64, bool)> {
    let (head, after) = (source.head()?, after.or(launch.section.from_block));
    match (source, after) {
        (_, Some(after)) if after > head => {
            Err(Error::Config(format!("cannot fork after block {after}: upstream ends at {head}")))
        }
        (_, Some(after)) => Ok((after, true)),
        (UpstreamSource::Recorded(run), None) => Ok((run.start(), true)),
        (UpstreamSource::Node(_), None) => {
            Ok((head.saturating_sub(launch.section.start_offset.unwrap_or(0)), false))
        }
    }
}

fn fresh(shared: &Arc<Shared>, settings: Settings, after: Option<u64>) -> Result<Chain> {
    let Shared { launch, source, driver, .. } = &**shared;
    let on_anvil = driver.as_ref().map(Driver::reached).transpose()?;
    let (start, plays_history) =
        start(launch, source, after.or(launch.section.from_block).or(on_anvil))?;
    let origin = ForkOrigin {
        upstream_id: source.chain_id()?,
        identity: source.identity()?,
        asked: Asked::of(shared, &settings),
        nonce: fastrand::u64(..1 << 53),
    };
    let mut fork = Follower::new(source.clone(), start, settings)?;
    if driver.is_none() {
        accounts::fund(&mut fork)?;
    }
    let mut controls = Controls::default();
    controls.start_with(launch.block_time()?);
    controls.set_clock(fork.head().header.timestamp);
    let mined = Mined { patch: BlockPatch::none(fork.head().clone()), view: OnceLock::new() };
    let mut chain = Chain {
        shared: shared.clone(),
        env: fork.env()?.into(),
        fork,
        origin,
        controls,
        // Nobody is there to ask a driver for the next block.
        plays_history: plays_history && driver.is_none(),
        is_branch: false,
        blocks: [(start, Arc::new(mined))].into_iter().collect(),
        rewinds: Default::default(),
        driven: Default::default(),
        head_json: Arc::default(),
        news: Vec::new(),
    };
    shared.old_blocks.clear();
    shared.old_forks.clear();
    chain.head_json = Arc::new(chain.history().view(start)?.map(|view| view.json(false)).into());
    chain.detach_after_recordings()?;
    Ok(chain)
}

/// Why saved state should not be resumed, if there is a reason.
pub(super) fn staleness(chain: &Chain, max_gap: u64) -> Result<Option<String>> {
    let (source, origin) = (&chain.shared.source, &chain.origin);
    let gap = source.head()?.saturating_sub(chain.number());
    let is_other = |identity: B256| origin.identity.is_some_and(|saved| saved != identity);
    Ok(if source.chain_id()? != origin.upstream_id || source.identity()?.is_some_and(is_other) {
        Some("the saved state is of another upstream".into())
    } else if origin.asked != Asked::of(&chain.shared, &chain.fork.settings) {
        Some("the saved state is of another starting block, chain id, mode or Anvil".into())
    } else if chain.pace() == Pace::Live && gap > max_gap && chain.shared.driver.is_none() {
        Some(format!("the saved state is {gap} blocks behind, and `max_gap` is {max_gap}"))
    } else {
        None
    })
}

/// Replaces `chain` with a fresh fork, and returns a message. The old state is kept in a file.
pub(super) fn fork_afresh(chain: &mut Chain, reason: &str, after: Option<u64>) -> Result<String> {
    let shared = chain.shared.clone();
    let fresh = fresh(&shared, (*chain.fork.settings).clone(), after)?;
    let kept = lock(&shared.store).set_aside()?;
    let message = format!(
        "{reason}: forked afresh at block {}, and kept the old state in {}",
        fresh.number(),
        kept.display()
    );
    let fields = json!({ "reason": reason, "from": chain.number(), "block": fresh.number(), "keptIn": kept });
    shared.events.announce(Level::Warn, "cursor_reset", &message, fields);
    (*lock(&shared.stats), *chain) = (Default::default(), fresh);
    Ok(message)
}

pub(super) fn greeting(chain: &Chain, url: &str) -> String {
    let (settings, pace) = (&chain.fork.settings, json!(chain.pace()));
    let approximate = if settings.mode == Mode::Watched { ", which is approximate" } else { "" };
    let what = format!(
        "{} at block {}: {}, in {} mode{approximate}",
        chain.shared.events.chain,
        chain.number(),
        pace.as_str().unwrap_or_default(),
        settings.mode
    );
    match chain.shared.driver {
        Some(_) => {
            format!("driving Anvil with chain {what}\nmirage_ methods are listening on {url}")
        }
        None => format!(
            "fork of chain {what}\nlocal chain id {}, with anvil's ten accounts funded\nlistening on {url}",
            settings.chain_id
        ),
    }
}

impl Asked {
    fn of(shared: &Shared, settings: &Settings) -> Self {
        Self {
            chain_id: settings.chain_id,
            from_block: shared.launch.section.from_block,
            is_static: settings.mode == Mode::None,
            anvil: shared.driver.as_ref().map(|driver| driver.instance),
        }
    }
}
