//! The local differences after each block since the fork began. A block has a row with what it
//! changed. Now and then a row has all the differences, so that a read never goes far back.

use std::sync::Arc;

use alloy_primitives::B256;
use imbl::OrdMap;
use rusqlite::{Connection, OptionalExtension, params};
use shadowtest_evm::Result;
use shadowtest_mirage::{Action, Checkpoint, DirtyStore, Entry, Place};

use super::{Attempt, Store, StoredAction, changes, integer};

/// A whole row is written once the rows since the last one outweigh it, or this if it is more.
const LEAST_BYTES: usize = 256 << 10;
/// What a row weighs beside its changes.
const ROW_BYTES: usize = 64;

impl Store {
    /// The differences after the block `number`, if they were kept.
    pub(in crate::node) fn differences(&self, number: u64) -> Result<Option<DirtyStore>> {
        self.attempt(|database| {
            let mut query = database.prepare_cached(
                "SELECT changes FROM history WHERE number <= ?1 AND number >= (SELECT number \
                 FROM history WHERE number <= ?1 AND is_whole ORDER BY number DESC LIMIT 1) \
                 ORDER BY number",
            )?;
            let mut dirty = None::<DirtyStore>;
            for row in query.query_map([integer(number)], |row| row.get::<_, String>(0))? {
                apply(&mut dirty.get_or_insert_default().0, serde_json::from_str(&row?)?);
            }
            Ok(dirty)
        })
    }

    /// What the user set after the block `number`, and then did at the top of the next.
    pub(in crate::node) fn actions(&self, number: u64) -> Result<[Vec<Action>; 2]> {
        self.attempt(|database| {
            let mut query =
                database.prepare_cached("SELECT actions FROM history WHERE number = ?")?;
            let text: String = query.query_row([integer(number)], |row| row.get(0))?;
            let stored: [Vec<StoredAction>; 2] = serde_json::from_str(&text)?;
            Ok(stored.map(|actions| actions.iter().map(Action::from).collect()))
        })
    }

    /// Whether it has the table, which a store of version 1 lacks until it is opened for writing.
    pub(super) fn has_history(&self) -> Result<bool> {
        self.attempt(|database| Ok(database.table_exists(None, "history")?))
    }

    /// The hash of the fork's block `number`, if that block has a row.
    pub(in crate::node) fn hash(&self, number: u64) -> Result<Option<B256>> {
        self.attempt(|database| {
            let mut query = database.prepare_cached("SELECT hash FROM history WHERE number = ?")?;
            let hash = query.query_row([integer(number)], |row| row.get::<_, [u8; 32]>(0));
            Ok(hash.optional()?.map(B256::from))
        })
    }
}

pub(super) fn apply(dirty: &mut OrdMap<Place, Entry>, changes: Vec<(Place, Option<Entry>)>) {
    for (place, entry) in changes {
        _ = match entry {
            Some(entry) => dirty.insert(place, entry),
            None => dirty.remove(&place),
        };
    }
}

/// Writes the row of the block `number`, which is among the checkpoints in `past`.
pub(super) fn write(
    database: &Connection,
    past: &OrdMap<u64, Arc<Checkpoint>>,
    number: u64,
) -> Attempt {
    let Checkpoint { position, done } = &*past[&number];
    let mut query = database.prepare_cached("SELECT budget FROM history WHERE number = ? - 1")?;
    let budget = query.query_row([integer(number)], |row| row.get::<_, i64>(0)).optional()?;
    let earlier = past.get(&number.wrapping_sub(1)).zip(budget.filter(|budget| *budget > 0));

    let before = earlier.map(|(it, _)| it.position.state.dirty.clone()).unwrap_or_default();
    let changed: Vec<_> = changes(&before.0, &position.state.dirty.0).collect();
    let changed = serde_json::to_string(&changed)?;
    let budget = match earlier {
        Some((_, budget)) => budget - (changed.len() + ROW_BYTES) as i64,
        None => changed.len().max(LEAST_BYTES) as i64,
    };
    let sets: Vec<_> = position.sets.0.values().map(StoredAction::from).collect();
    let actions = serde_json::to_string(&[sets, done.iter().map(Into::into).collect()])?;
    let row =
        params![integer(number), position.head.hash.0, earlier.is_none(), budget, changed, actions];
    database.prepare_cached("REPLACE INTO history VALUES (?, ?, ?, ?, ?, ?)")?.execute(row)?;
    Ok(())
}

/// Deletes the rows of the block `number` and later ones, which have been undone.
pub(super) fn truncate(database: &Connection, number: u64) -> Attempt {
    database.prepare_cached("DELETE FROM history WHERE number >= ?")?.execute([integer(number)])?;
    Ok(())
}

/// Migrates from version 1, which kept only the checkpoints in `past`.
pub(super) fn begin(database: &Connection, past: &OrdMap<u64, Arc<Checkpoint>>) -> Attempt {
    if database.prepare("SELECT 1 FROM history")?.exists([])? {
        return Ok(());
    }
    let transaction = database.unchecked_transaction()?;
    past.keys().try_for_each(|number| write(database, past, *number))?;
    Ok(transaction.commit()?)
}
