//! Branches, compared with full copies of their baseline.

use std::collections::BTreeSet;
use std::sync::Arc;

use alloy_primitives::U256;
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;
use shadowtest_evm::{State, World};

use super::for_all;
use super::model::{Model, any_key, keys};
use crate::cow::CowState;
use crate::dirty::Place;
use crate::follower::Follower;
use crate::settings::Settings;

/// A branch, a full copy that must equal it, and the places that the branch has written.
#[derive(Clone)]
struct BranchModel(CowState, World, BTreeSet<Place>);

pub(super) fn are_isolated() -> Result<(), String> {
    after_any_writes(|_, _, models| {
        let same = |branch: &mut CowState, copy: &World| {
            keys().into_iter().all(|key| branch.value(key).is_ok_and(|word| word == copy.word(key)))
        };
        for BranchModel(branch, copy, _) in models {
            // Each scenario checks its own writes, while the others make theirs.
            let agree = branch.what_if(&keys()[..3], |branch, key| {
                let mut copy = copy.clone();
                copy.set(*key, U256::from(99));
                branch.set(*key, U256::from(99)).is_ok() && same(branch, &copy)
            });
            prop_assert_eq!(agree, [true; 3]);
            prop_assert!(same(&mut branch.clone(), copy));
        }
        Ok(())
    })
}

pub(super) fn baseline_never_changes() -> Result<(), String> {
    after_any_writes(|fork, world, _| {
        for key in keys() {
            prop_assert_eq!(Some(fork.word(key)?), world.word(key));
            prop_assert_eq!(fork.branch().value(key)?, world.word(key));
        }
        Ok(())
    })
}

pub(super) fn overlay_grows_only_with_its_writes() -> Result<(), String> {
    after_any_writes(|_, _, models| {
        for BranchModel(branch, _, written) in models {
            keys().into_iter().try_for_each(|key| branch.value(key).map(drop))?;
            prop_assert_eq!(branch.overlay().len(), written.len());
        }
        Ok(())
    })
}

/// Each step picks a branch, may branch it again or revert it to another, and writes to it.
fn after_any_writes(
    check: impl Fn(&Follower, &World, &[BranchModel]) -> TestCaseResult,
) -> Result<(), String> {
    let step =
        (0..8_usize, any::<bool>(), prop::option::weighted(0.2, 0..8_usize), any_key(), 0..3_u64);
    for_all(prop::collection::vec(step, 0..24), |steps| {
        let model = Model::new();
        let (fork, world) = (model.fork(Settings::default())?, model.world());
        let branch = CowState::new(Arc::new(fork.state().clone()));
        let mut models = vec![BranchModel(branch, world.clone(), BTreeSet::new())];
        for (at, branches, reverts_to, key, value) in steps {
            let at = at % models.len();
            models.extend(branches.then(|| models[at].clone()));
            if let Some(snapshot) = reverts_to {
                models[at] = models[snapshot % models.len()].clone();
            }
            let BranchModel(branch, copy, written) = &mut models[at];
            branch.set(key, U256::from(value))?;
            copy.set(key, U256::from(value));
            written.insert(key.into());
        }
        check(&fork, &world, &models)
    })
}
