//! Which tier answers a read, and for how long.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::U256;
use proptest::prelude::*;
use shadowtest_evm::State;
use shadowtest_recording::Upstream;

use super::for_all;
use super::model::{Model, any_key, any_transactions, keys};
use crate::dirty::Place;
use crate::hybrid::HybridDB;
use crate::settings::{Mode, Settings};

/// Each read is a local value if there is one, and asks upstream only the first time.
pub(super) fn local_beats_cache_beats_upstream() -> Result<(), String> {
    let steps = prop::collection::vec((any_key(), prop::option::of(0..3_u64)), 1..40);
    for_all((any_transactions(), steps), |(moves, steps)| {
        let model = Model::new();
        model.mine(&moves)?;
        let (mut fork, world) = (model.fork(Settings::default())?, model.world());
        let (mut local, mut known) = (BTreeMap::new(), BTreeSet::new());
        for (key, write) in steps {
            if let Some(value) = write.map(U256::from) {
                fork.set(key, value)?;
                local.insert(key, value);
                known.insert(Place::from(key));
                model.take_requests();
            }
            prop_assert_eq!(Some(fork.word(key)?), local.get(&key).copied().or(world.word(key)));
            prop_assert_eq!(model.take_requests().len(), usize::from(known.insert(key.into())));
        }
        Ok(())
    })
}

/// Diffs keep what has been read current. A cache that is too small costs only requests.
pub(super) fn warm_read_makes_no_request() -> Result<(), String> {
    for_all((prop::collection::vec(any_transactions(), 1..5), any::<bool>()), |(blocks, tiny)| {
        let (model, roomy) = (Model::new(), Settings::default());
        let mut fork =
            model.fork(Settings { cache: if tiny { 2 } else { roomy.cache }, ..roomy })?;
        keys().into_iter().try_for_each(|key| fork.word(key).map(drop))?;
        model.take_requests();
        for moves in blocks {
            model.mine(&moves)?;
            fork.step()?;
            let world = model.world();
            for key in keys() {
                prop_assert_eq!(Some(fork.word(key)?), world.word(key), "{:?}", key);
            }
            prop_assert_eq!(model.take_requests().is_empty(), !tiny);
        }
        Ok(())
    })
}

/// Without diffs, a value is asked for again once it has outlasted its lifetime, and not before.
pub(super) fn expiry_refetches() -> Result<(), String> {
    let blocks = prop::collection::vec(any_transactions(), 1..8);
    for_all((blocks, any_key(), 0..3_u64), |(blocks, key, cache_lifetime)| {
        let model = Model::new();
        let mut fork =
            model.fork(Settings { mode: Mode::Watched, cache_lifetime, ..Settings::default() })?;
        let mut fetched = Some(fork.word(key)?);
        for (number, moves) in (1..).zip(blocks) {
            model.mine(&moves)?;
            fork.step()?;
            model.take_requests();
            let expired = number % (cache_lifetime + 1) == 0;
            fetched = if expired { model.world().word(key) } else { fetched };
            prop_assert_eq!(Some(fork.word(key)?), fetched);
            prop_assert_eq!(model.take_requests().len(), usize::from(expired));
        }
        Ok(())
    })
}

/// A state stays at its block while upstream moves on, even if it shares a following fork's cache.
pub(super) fn historical_reads_are_pinned() -> Result<(), String> {
    let blocks = prop::collection::vec((any_transactions(), any_key(), any_key()), 1..8);
    for_all((any_transactions(), blocks), |(first, blocks)| {
        let (model, settings) = (Model::new(), Settings::default());
        let (pin, world) = (model.mine(&first)?.block.pin(), model.world());
        let mut fork = model.fork(settings.clone())?;
        let mut fixed = model.fork(Settings { mode: Mode::None, ..settings.clone() })?;
        let (historical, left) =
            (HybridDB::historical(model.clone(), pin, &settings), fork.state().clone());
        for (moves, old, new) in blocks {
            model.mine(&moves)?;
            prop_assert!(fixed.step()?.is_none());
            fork.step()?;
            prop_assert_eq!(fork.head().header.number, model.head()?);
            prop_assert_eq!(Some(fork.word(new)?), model.world().word(new));
            model.take_requests();
            for state in [&historical, &left, fixed.state()] {
                prop_assert_eq!(state.value(old)?, world.word(old));
            }
            prop_assert!(model.take_requests().iter().all(|asked| *asked == pin));
        }
        Ok(())
    })
}
