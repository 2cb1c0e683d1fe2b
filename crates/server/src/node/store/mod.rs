//! A chain on disk, in SQLite. Each change is one transaction that writes only what has changed.
//! Users keep these files, so a change to what is stored needs a new [`VERSION`] and a migration.

mod aside;
mod history;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use alloy_primitives::B256;
use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet, Vector, ordset};
use rusqlite::{Connection, OpenFlags, OptionalExtension, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shadowtest_evm::{At, Error, Result};
use shadowtest_mirage::{
    Action, Actions, Checkpoint, DirtyStore, Entry, Follower, HybridDB, Place, Position, Settings,
    StateOverride, WatchList,
};
use shadowtest_recording::{Block, Upstream};

use super::chain::{Chain, Shared};
use super::kinship::ForkBlock;
use super::mined::{BlockPatch, Local, Mined};
use super::origin::ForkOrigin;

const VERSION: u32 = 2;

/// With a write-ahead log, a commit outlasts a kill without waiting for the disk.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS entries (part TEXT, key TEXT, value TEXT, PRIMARY KEY (part, key));
    CREATE TABLE IF NOT EXISTS patches (number INTEGER PRIMARY KEY, patch TEXT);
    CREATE TABLE IF NOT EXISTS hashes (hash BLOB PRIMARY KEY, number INTEGER) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS history (
        number INTEGER PRIMARY KEY, hash BLOB, is_whole INTEGER, budget INTEGER, changes TEXT, actions TEXT
    );
";

type Attempt<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Debug)]
pub(super) struct Store {
    path: PathBuf,
    database: Connection,
    /// The [`Chain::rewinds`] of the chain that was last saved.
    rewinds: Vector<u64>,
}

/// What a change must outlast once it has been saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Durability {
    /// Enough for blocks, which can be made again.
    Kill,
    /// For all that a client has asked for. The save waits for the disk.
    PowerCut,
}

/// Where the chain stands.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Cursor {
    pub(super) origin: ForkOrigin,
    pub(super) head: Arc<Block>,
    forked: Arc<Block>,
    head_json: Arc<serde_json::Value>,
    start: u64,
    detached: bool,
    plays_history: bool,
}

/// A checkpoint, whose differences are given by how they changed since the one before.
#[derive(Serialize, Deserialize)]
struct StoredCheckpoint {
    head: Arc<Block>,
    forked: Arc<Block>,
    changes: Vec<(Place, Option<Entry>)>,
    sets: Vec<StoredAction>,
    done: Vec<StoredAction>,
}

#[derive(Clone, Serialize, Deserialize)]
enum StoredAction {
    Set(StateOverride),
    Send(Box<Local>),
    Block(Option<u64>),
}

impl Store {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let store = Self::connect(path, OpenFlags::default())?;
        store.attempt(|database| {
            Ok(database.execute_batch(&format!("{SCHEMA} PRAGMA user_version = {VERSION};"))?)
        })?;
        Ok(store)
    }

    /// Opens the store for reading, while another process may be using it.
    pub(super) fn read_only(path: &Path) -> Result<Self> {
        Self::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
    }

    /// One of the values that stand alone, such as `cursor` and `stats`.
    pub(super) fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.attempt(|database| {
            Ok(read::<(), Arc<T>>(database, name)?.remove(&()).and_then(Arc::into_inner))
        })
    }

    pub(super) fn put(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.attempt(|database| write(database, name, &(), Some(value)))
    }

    pub(super) fn patches(&self, numbers: Range<u64>) -> Result<Vec<BlockPatch>> {
        self.attempt(|database| {
            let mut query = database.prepare_cached(
                "SELECT patch FROM patches WHERE number >= ? AND number < ? ORDER BY number",
            )?;
            let rows = query.query_map([numbers.start, numbers.end].map(integer), |row| {
                row.get::<_, String>(0)
            })?;
            rows.map(|text| Ok(serde_json::from_str(&text?)?)).collect()
        })
    }

    /// The number of the block that last had this local transaction, or this hash as its own.
    pub(super) fn find(&self, hash: B256) -> Result<Option<u64>> {
        self.attempt(|database| {
            let mut query = database.prepare_cached("SELECT number FROM hashes WHERE hash = ?")?;
            Ok(query
                .query_row([hash.0], |row| row.get::<_, i64>(0))
                .optional()?
                .map(i64::cast_unsigned))
        })
    }

    /// The block that the saved fork began at, unless an earlier version did not keep it.
    pub(super) fn fork_block(&self) -> Result<Option<ForkBlock>> {
        let Some(Cursor { start, forked, .. }) = self.get("cursor")? else { return Ok(None) };
        if forked.header.number == start {
            return Ok(Some(ForkBlock::from(&*forked)));
        }
        let recent = self.attempt(|database| {
            let query = "SELECT value FROM entries WHERE part = 'checkpoints' AND key = ?";
            let text = database.query_row(query, [start.to_string()], |row| row.get(0));
            let text: Option<String> = text.optional()?;
            Ok(text.as_deref().map(serde_json::from_str::<StoredCheckpoint>).transpose()?)
        })?;
        Ok(match recent {
            Some(checkpoint) => Some(ForkBlock::from(&*checkpoint.forked)),
            None if !self.has_history()? => None,
            None => self.hash(start)?.map(|hash| ForkBlock { number: start, hash, parent: None }),
        })
    }

    /// Whether its history of the block `number` is still what it was after so many `rewinds`.
    pub(super) fn still_has(&self, number: u64, rewinds: usize) -> bool {
        self.rewinds.iter().skip(rewinds).all(|kept| *kept > number)
    }

    /// Writes what `new` has changed. If it is another fork, nothing of `old` stays.
    pub(super) fn save(
        &mut self,
        old: Option<&Chain>,
        new: &Chain,
        durability: Durability,
    ) -> Result<()> {
        let old = old.filter(|old| old.origin == new.origin);
        self.attempt(|database| {
            if durability == Durability::PowerCut {
                database.execute_batch("PRAGMA synchronous = FULL")?;
            }
            let transaction = database.unchecked_transaction()?;
            if old.is_none() {
                database.execute_batch(
                    "DELETE FROM entries; DELETE FROM patches; DELETE FROM hashes; DELETE FROM history;",
                )?;
            }
            save_settings(database, old, new)?;
            save_fork(database, old.map(|old| &old.fork), &new.fork)?;
            save_blocks(database, old, new)?;
            transaction.commit()?;
            Ok(database.execute_batch("PRAGMA synchronous = NORMAL")?)
        })?;
        self.rewinds = new.rewinds.clone();
        Ok(())
    }

    /// The chain at `cursor`. Nothing is asked of upstream.
    pub(super) fn load(
        &self,
        cursor: Cursor,
        shared: &Arc<Shared>,
        settings: Settings,
    ) -> Result<Chain> {
        let fork = self.load_fork(&cursor, shared.source.clone(), settings)?;
        self.attempt(|database| history::begin(database, &fork.past))?;
        let positions = fork.past.values().map(|it| &it.position).chain([&fork.now]);
        let unchanged = positions.map(|position| BlockPatch::none(Block::clone(&position.head)));
        let patches = unchanged
            .chain(self.patches(fork.past.get_min().map_or(fork.start, |it| it.0)..u64::MAX)?);
        let blocks = patches.map(|patch| {
            (patch.block.header.number, Arc::new(Mined { patch, view: OnceLock::new() }))
        });
        Ok(Chain {
            shared: shared.clone(),
            blocks: blocks.collect(),
            rewinds: Default::default(),
            controls: self.get("controls")?.unwrap_or_default(),
            driven: self.attempt(|database| read_set(database, "driven"))?,
            env: fork.env()?.into(),
            fork,
            origin: cursor.origin,
            plays_history: cursor.plays_history,
            branched: None,
            revision: fastrand::u64(..),
            head_json: cursor.head_json,
            news: Vec::new(),
        })
    }

    pub(super) fn load_fork(
        &self,
        cursor: &Cursor,
        upstream: Arc<dyn Upstream>,
        settings: Settings,
    ) -> Result<Follower> {
        let pinned = HybridDB::historical(upstream, cursor.forked.pin(), &settings).pinned;
        let position = |head: &Arc<Block>, forked: &Arc<Block>, dirty, sets| {
            let state = HybridDB { dirty: DirtyStore(dirty), pinned: pinned.at(forked.pin()) };
            Position { head: head.clone(), forked: forked.clone(), state, sets }
        };
        let (past, now, queue) = self.attempt(|database| {
            let (mut dirty, mut past) = (read(database, "oldest")?, OrdMap::new());
            for (number, stored) in read::<u64, Arc<StoredCheckpoint>>(database, "checkpoints")? {
                if !past.is_empty() {
                    history::apply(&mut dirty, stored.changes.clone());
                }
                let [sets, done] = [&stored.sets, &stored.done]
                    .map(|it| it.iter().map(Action::from).collect::<Vec<_>>());
                let position =
                    position(&stored.head, &stored.forked, dirty.clone(), sets.iter().collect());
                past.insert(number, Arc::new(Checkpoint { position, done }));
            }
            let actions = |part| -> Attempt<_> {
                let stored = read::<u64, StoredAction>(database, part)?;
                Ok(Actions(
                    stored.iter().map(|(place, action)| (*place, Action::from(action))).collect(),
                ))
            };
            let now = position(
                &cursor.head,
                &cursor.forked,
                read(database, "differences")?,
                actions("sets")?,
            );
            Ok((past, now, actions("queue")?))
        })?;
        let watch = self.attempt(|database| {
            Ok(WatchList {
                contracts: read(database, "contracts")?,
                holders: read_set(database, "holders")?,
            })
        })?;
        let Cursor { start, detached, .. } = cursor;
        let mut fork = Follower {
            now,
            settings: settings.into(),
            start: *start,
            detached: *detached,
            watch,
            queue,
            past,
        };
        fork.watch_as_configured()?;
        Ok(fork)
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self> {
        let store = Self {
            database: Connection::open_with_flags(path, flags).io_at(path)?,
            path: path.into(),
            rewinds: Vector::new(),
        };
        match store.attempt(|database| {
            Ok(database.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))?)
        })? {
            ..=VERSION => Ok(store),
            version => Err(Error::invalid(
                path,
                format!("state version {version} needs a newer shadowtest"),
            )),
        }
    }

    fn attempt<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        work(&self.database).invalid_at(&self.path)
    }
}

fn save_settings(database: &Connection, old: Option<&Chain>, new: &Chain) -> Attempt {
    let fork = &new.fork;
    if old
        .is_none_or(|old| !Arc::ptr_eq(&old.head_json, &new.head_json) || old.pace() != new.pace())
    {
        let cursor = Cursor {
            origin: new.origin.clone(),
            head: fork.now.head.clone(),
            forked: fork.now.forked.clone(),
            head_json: new.head_json.clone(),
            start: fork.start,
            detached: fork.detached,
            plays_history: new.plays_history,
        };
        write(database, "cursor", &(), Some(&cursor))?;
    }
    if old.is_none_or(|old| old.controls != new.controls) {
        write(database, "controls", &(), Some(&new.controls))?;
    }
    let (watch, driven) =
        old.map(|old| (old.fork.watch.clone(), old.driven.clone())).unwrap_or_default();
    changes(&watch.contracts, &fork.watch.contracts)
        .try_for_each(|(at, it)| write(database, "contracts", at, it))?;
    write_set(database, "holders", &watch.holders, &fork.watch.holders)?;
    write_set(database, "driven", &driven, &new.driven)
}

fn save_fork(database: &Connection, old: Option<&Follower>, new: &Follower) -> Attempt {
    let oldest = |fork: &Follower| {
        fork.past.get_min().map(|it| it.1.position.state.dirty.clone()).unwrap_or_default()
    };
    let now = |fork: &Follower| fork.now.state.dirty.clone();
    for (part, of) in
        [("oldest", &oldest as &dyn Fn(&Follower) -> DirtyStore), ("differences", &now)]
    {
        let (old, new) = (old.map(of).unwrap_or_default(), of(new));
        changes(&old.0, &new.0)
            .try_for_each(|(place, entry)| write(database, part, place, entry))?;
    }
    let (sets, queue) =
        (|fork: &Follower| fork.now.sets.clone(), |fork: &Follower| fork.queue.clone());
    for (part, of) in [("sets", &sets as &dyn Fn(&Follower) -> Actions), ("queue", &queue)] {
        let (old, new) = (old.map(of).unwrap_or_default(), of(new));
        for (place, action) in changes(&old.0, &new.0) {
            write(database, part, place, action.map(StoredAction::from).as_ref())?;
        }
    }

    let store = |number: u64| {
        let Checkpoint { position, done } = &**new.past.get(&number)?;
        let earlier = new.past.get(&number.wrapping_sub(1)).map_or(position, |it| &it.position);
        let changes = changes(&earlier.state.dirty.0, &position.state.dirty.0);
        Some(StoredCheckpoint {
            head: position.head.clone(),
            forked: position.forked.clone(),
            changes: changes.map(|(place, entry)| (*place, entry.cloned())).collect(),
            sets: position.sets.0.values().map(Into::into).collect(),
            done: done.iter().map(Into::into).collect(),
        })
    };
    for (&number, checkpoint) in
        changes(&old.map(|old| old.past.clone()).unwrap_or_default(), &new.past)
    {
        write(database, "checkpoints", &number, store(number).as_ref())?;
        if checkpoint.is_some() {
            history::write(database, &new.past, number)?;
        }
        // Checkpoints are stored as changes to the one before, which a revert may have put back.
        if let Some(next) = checkpoint.and_then(|_| store(number + 1)) {
            write(database, "checkpoints", &(number + 1), Some(&next))?;
        }
    }
    if old.is_some_and(|old| old.head().header.number > new.head().header.number) {
        history::truncate(database, new.head().header.number)?;
    }
    Ok(())
}

fn save_blocks(database: &Connection, old: Option<&Chain>, new: &Chain) -> Attempt {
    let old = old.map(|old| old.blocks.clone()).unwrap_or_default();
    let execute =
        |sql, values: &[&dyn rusqlite::ToSql]| database.prepare_cached(sql)?.execute(values);
    if old.get_max().is_some_and(|last| last.0 > new.number()) {
        execute("DELETE FROM patches WHERE number > ?", params![integer(new.number())])?;
    }
    for (number, mined) in
        changes(&old, &new.blocks).filter_map(|(number, mined)| Some((integer(*number), mined?)))
    {
        let patch = &mined.patch;
        if patch.is_none() {
            execute("DELETE FROM patches WHERE number = ?", params![number])?;
            continue;
        }
        execute(
            "REPLACE INTO patches VALUES (?, ?)",
            params![number, serde_json::to_string(patch)?],
        )?;
        for hash in patch
            .local
            .iter()
            .map(|local| local.0.hash)
            .chain(patch.is_own.then_some(patch.block.hash))
        {
            execute("REPLACE INTO hashes VALUES (?, ?)", params![hash.0, number])?;
        }
    }
    Ok(())
}

/// Each key whose value is new, or `None` where it is gone.
fn changes<'a, K: Ord, V: PartialEq>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>)> {
    old.diff(new).map(|change| match change {
        DiffItem::Add(key, value) | DiffItem::Update { new: (key, value), .. } => {
            (key, Some(value))
        }
        DiffItem::Remove(key, _) => (key, None),
    })
}

fn write(
    database: &Connection,
    part: &str,
    key: &impl Serialize,
    value: Option<&impl Serialize>,
) -> Attempt {
    let key = serde_json::to_string(key)?;
    match value.map(serde_json::to_string).transpose()? {
        Some(value) => database
            .prepare_cached("REPLACE INTO entries VALUES (?, ?, ?)")?
            .execute([part, &key, &value])?,
        None => database
            .prepare_cached("DELETE FROM entries WHERE part = ? AND key = ?")?
            .execute([part, &key])?,
    };
    Ok(())
}

fn read<K: DeserializeOwned + Ord + Clone, V: DeserializeOwned + Clone>(
    database: &Connection,
    part: &str,
) -> Attempt<OrdMap<K, V>> {
    let mut query = database.prepare_cached("SELECT key, value FROM entries WHERE part = ?")?;
    let rows = query.query_map([part], |row| <(String, String)>::try_from(row))?;
    let parse = |(key, value): (String, String)| {
        Ok((serde_json::from_str::<K>(&key)?, serde_json::from_str::<V>(&value)?))
    };
    rows.map(|row| parse(row?)).collect()
}

fn write_set<K: Serialize + Ord>(
    database: &Connection,
    part: &str,
    old: &OrdSet<K>,
    new: &OrdSet<K>,
) -> Attempt {
    old.diff(new).try_for_each(|change| match change {
        ordset::DiffItem::Add(key) => write(database, part, key, Some(&())),
        ordset::DiffItem::Remove(key) => write(database, part, key, None::<&()>),
    })
}

fn read_set<K: DeserializeOwned + Ord + Clone>(
    database: &Connection,
    part: &str,
) -> Attempt<OrdSet<K>> {
    Ok(read::<K, ()>(database, part)?.keys().cloned().collect())
}

fn integer(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl From<&Action> for StoredAction {
    fn from(action: &Action) -> Self {
        match action {
            Action::Set(setting) => Self::Set(setting.clone()),
            Action::Block(base_fee) => Self::Block(*base_fee),
            Action::Send(tx) => Self::Send(Local((**tx).clone()).into()),
        }
    }
}

impl From<&StoredAction> for Action {
    fn from(action: &StoredAction) -> Self {
        match action {
            StoredAction::Set(setting) => Self::Set(setting.clone()),
            StoredAction::Block(base_fee) => Self::Block(*base_fee),
            StoredAction::Send(local) => Self::Send(local.0.clone().into()),
        }
    }
}
