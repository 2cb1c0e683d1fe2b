//! Resuming from what was saved, or forking afresh.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use quick_cache::sync::Cache;
use serde_json::json;
use shadowtest_evm::{Error, Result, lock};
use shadowtest_mirage::{Catalog, Follower, Level, Mode, Network, Settings, strategy_file};
use shadowtest_recording::Upstream;

use super::chain::{Chain, Pace, Shared};
use super::controls::Controls;
use super::drive::Driver;
use super::events::Events;
use super::kinship::Kinship;
use super::launch::Launch;
use super::mined::{BlockPatch, Mined};
use super::origin::ForkOrigin;
use super::source::UpstreamSource;
use super::store::{Cursor, Durability, Store};
use super::{accounts, report};

/// Returns the chain to serve, and notes for the user on how it started.
pub(super) fn open(launch: Launch) -> Result<(Chain, Vec<String>)> {
    let (source, path) = (Arc::new(UpstreamSource::open(&launch)?), launch.state_file());
    let saved = path.exists().then(|| Store::open(&path)?.get::<Cursor>("cursor")).transpose()?;
    let saved = saved.flatten().map(|cursor| cursor.origin);
    let (reached, driver) = (source.identify(), Driver::open(&launch)?);
    let upstream = reached.clone().or_else(|error| {
        saved.as_ref().map(|saved| (saved.upstream_id, saved.identity)).ok_or(error)
    })?;
    let origin = ForkOrigin::new(&launch, upstream, driver.as_ref());
    let (catalog, mut notes) = match reached {
        Ok(_) => catalog(&launch, &source, origin.upstream_id)?,
        // The strategy file is not needed here, since the saved watch list has what it added.
        Err(_) => {
            let catalog = launch.catalog(launch.network(origin.upstream_id)?)?;
            (catalog, vec!["upstream cannot be reached".into()])
        }
    };
    let settings = launch.settings(origin.upstream_id, &catalog)?;

    // Another upstream or starting point is another fork, and each keeps its own state.
    let is_candidate = saved.as_ref().is_some_and(|saved| saved.resumes_as(&origin));
    let chosen = match &reached {
        Ok(_) => choose(&source, &path, is_candidate, &origin)?,
        Err(_) if is_candidate => Some((Kinship::Unknown, path.clone())),
        Err(error) => return Err(error.clone()),
    };
    let is_current = chosen.as_ref().is_some_and(|(_, file)| *file == path);
    let parked = saved.filter(|_| !is_current).map(|other| park(&path, &other)).transpose()?;
    if let Some((_, file)) = chosen.as_ref().filter(|_| !is_current) {
        Store::unpark(file, &path)?;
    }
    let store = Store::open(&path)?;
    let (cursor, stats) = (store.get::<Cursor>("cursor")?, store.get("stats")?.unwrap_or_default());
    let shared = Arc::new(Shared {
        stats: Mutex::new(stats),
        is_unchecked: chosen.is_some_and(|(kinship, _)| kinship == Kinship::Unknown),
        ..Shared::new(launch, source, catalog, driver, &origin, Arc::new(store.into()))?
    });
    let chain = match cursor {
        Some(cursor) => resume(&shared, cursor, settings, &mut notes)?,
        None => {
            let chain = fresh(&shared, origin, settings, None)?;
            lock(&shared.store).save(None, &chain, Durability::PowerCut)?;
            report::cursor(&chain, "cursor_saved");
            chain
        }
    };
    if let Some((kept, settings)) = parked {
        let reason = "the saved state is of another upstream, starting block, mode or Anvil";
        let file = kept.display();
        let message = format!("{reason}: it is kept in {file}, and resumes with {settings}");
        announce_reset(&chain, reason, &message, kept);
    }
    Ok((chain, notes))
}

/// The file whose state best suits upstream, of those with the settings of `origin`. They are the
/// parked ones, and before them the one at `path` if that `is_candidate`.
fn choose(
    source: &UpstreamSource,
    path: &Path,
    is_candidate: bool,
    origin: &ForkOrigin,
) -> Result<Option<(Kinship, PathBuf)>> {
    let (current, mut suitable) = (is_candidate.then(|| path.to_owned()), Vec::new());
    for file in current.into_iter().chain(Store::parked(path, &origin.name())?) {
        match Kinship::of(source, Store::open(&file)?.fork_block()?).unwrap_or(Kinship::Unknown) {
            Kinship::Same => return Ok(Some((Kinship::Same, file))),
            Kinship::Other => {}
            kinship => suitable.push((kinship, file)),
        }
    }
    Ok(suitable.into_iter().min_by_key(|(kinship, _)| *kinship))
}

/// Parks the state at `path`. Returns where it is kept, and the settings that resume it.
fn park(path: &Path, origin: &ForkOrigin) -> Result<(PathBuf, String)> {
    let settings = origin.resuming(Store::open(path)?.fork_block()?);
    Ok((Store::park(path, &origin.name())?, settings))
}

fn resume(
    shared: &Arc<Shared>,
    cursor: Cursor,
    settings: Settings,
    notes: &mut Vec<String>,
) -> Result<Chain> {
    let (section, own_id) = (&shared.launch.section, cursor.origin.chain_id());
    let settings = Settings { chain_id: Some(own_id), ..settings };
    let mut saved = lock(&shared.store).load(cursor, shared, settings)?;
    saved.trim();
    report::cursor(&saved, "cursor_loaded");
    saved.controls.start_with(&shared.launch)?;

    let is_following =
        saved.pace() == Pace::Live && shared.driver.is_none() && !shared.is_unchecked;
    let gap = |most| Ok((shared.source.head()?.saturating_sub(saved.number()), most));
    let gap: Result<_> = section.max_gap.filter(|_| is_following).map(gap).transpose();
    let reason = match (section.chain_id, gap?) {
        (Some(id), _) if id != own_id => format!("the saved state has chain id {own_id}, not {id}"),
        (_, Some((gap, most))) if gap > most => {
            format!("the saved state is {gap} blocks behind, and `max_gap` is {most}")
        }
        _ => {
            let number = saved.number();
            notes
                .push(format!("resumed at block {number}; `shadowtest mirage reset` forks afresh"));
            return Ok(saved);
        }
    };
    fork_afresh(&mut saved, &reason, None, None)?;
    lock(&shared.store).save(None, &saved, Durability::PowerCut)?;
    Ok(saved)
}

impl Shared {
    fn new(
        launch: Launch,
        source: Arc<UpstreamSource>,
        catalog: Catalog,
        driver: Option<Driver>,
        origin: &ForkOrigin,
        store: Arc<Mutex<Store>>,
    ) -> Result<Self> {
        let named = launch.section.chain.or(Network::of(origin.upstream_id));
        let name = named.map_or(origin.upstream_id.to_string(), |network| network.to_string());
        Ok(Self {
            events: Events::new(
                launch.folder(),
                &name,
                launch.section.log_level.unwrap_or_default(),
            )?,
            network: launch.network(origin.upstream_id)?,
            stats: Mutex::default(),
            relay: Arc::default(),
            url: OnceLock::new(),
            is_unchecked: false,
            old_blocks: Cache::new(32),
            old_states: Cache::new(8),
            launch,
            catalog,
            source,
            store,
            driver,
        })
    }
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

fn fresh(
    shared: &Arc<Shared>,
    origin: ForkOrigin,
    settings: Settings,
    after: Option<u64>,
) -> Result<Chain> {
    let Shared { launch, source, driver, .. } = &**shared;
    let on_anvil = driver.as_ref().map(Driver::reached).transpose()?;
    let (start, plays_history) =
        start(launch, source, after.or(launch.section.from_block).or(on_anvil))?;
    let mut fork = Follower::new(source.clone(), start, settings)?;
    if driver.is_none() {
        accounts::fund(&mut fork)?;
    }
    let mut controls = Controls::default();
    controls.start_with(launch)?;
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
        branched: None,
        revision: fastrand::u64(..),
        blocks: [(start, Arc::new(mined))].into_iter().collect(),
        rewinds: Default::default(),
        driven: Default::default(),
        head_json: Arc::default(),
        news: Vec::new(),
    };
    chain.head_json = Arc::new(chain.history().view(start)?.map(|view| view.json(false)).into());
    chain.detach_after_recordings()?;
    Ok(chain)
}

/// Replaces `chain` with a fresh fork, and returns a message. The old state is kept in a file. The
/// fork is of the node at `url` if one is given, and starts `after` a block if one is given.
pub(super) fn fork_afresh(
    chain: &mut Chain,
    reason: &str,
    url: Option<String>,
    mut after: Option<u64>,
) -> Result<String> {
    let old = chain.shared.clone();
    let (mut launch, mut source) = (old.launch.clone(), old.source.clone());
    let is_moved = url.is_some();
    if let Some(url) = url {
        (launch.section.rpc_url, launch.section.ws_url) = (Some(url.into()), None);
        source = UpstreamSource::open(&launch)?.into();
        if source.instance()? == Some(chain.origin.instance()) {
            return Err(Error::Config("a fork cannot be its own upstream".into()));
        }
        // The starting block of the settings may mean nothing to that node.
        if launch.section.from_block.is_some() && after.is_none() {
            after = Some(source.head()?);
        }
    }
    let driver = Driver::open(&launch)?;
    let origin = ForkOrigin::new(&launch, source.identify()?, driver.as_ref());
    let (catalog, _) = catalog(&launch, &source, origin.upstream_id)?;
    let settings = launch.settings(origin.upstream_id, &catalog)?;
    let shared = Shared::new(launch, source, catalog, driver, &origin, old.store.clone())?;
    *lock(&shared.events.tick) = lock(&old.events.tick).clone();
    let shared = Arc::new(Shared { relay: old.relay.clone(), url: old.url.clone(), ..shared });
    *chain = fresh(&shared, origin, settings, after)?;

    let kept = lock(&shared.store).copy_aside()?;
    let (number, file) = (chain.number(), kept.display());
    let mut message =
        format!("{reason}: forked afresh at block {number}, and kept the old state in {file}");
    if is_moved {
        let settings = chain.origin.resuming(Some(chain.fork.head().into()));
        message += &format!("; after a stop, the new fork resumes with {settings}");
    }
    announce_reset(chain, reason, &message, kept);
    Ok(message)
}

fn announce_reset(chain: &Chain, reason: &str, message: &str, kept: PathBuf) {
    let fields = json!({ "reason": reason, "block": chain.number(), "keptIn": kept });
    chain.shared.events.announce(Level::Warn, "cursor_reset", message, fields);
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
            "fork of chain {what}\nchain id {}, with anvil's ten accounts funded\nlistening on {url}",
            chain.fork.chain_id()
        ),
    }
}
