//! Whole blocks, run in two ways that must agree.

use std::sync::Arc;

use alloy_primitives::U256;
use imbl::ordmap::DiffItem;
use itertools::Itertools;
use shadowtest_evm::exec::Message;
use shadowtest_evm::{Error, EvmEnv, Field, Key, Outcome, Result, World, ensure, execute_block};
use shadowtest_recording::{Backfill, Stored, chain};

use crate::followed::{Followed, Real};
use crate::follower::Follower;
use crate::recordings::Recordings;
use crate::settings::{Mode, Settings};

/// Follows a block in `exact` and `all` mode, after local changes seeded by the block's number.
pub(super) fn exact_equals_all(stored: &Arc<Stored>) -> Result<usize, String> {
    let follow = || -> Result<_> {
        let (upstream, changes) =
            (Arc::new(Recordings::new(std::slice::from_ref(stored))?), changes(stored)?);
        let follow = |mode| {
            let settings = Settings {
                mode,
                unknown_is_empty: true,
                rules: stored.rules().clone(),
                ..Settings::default()
            };
            let mut fork = Follower::new(upstream.clone(), upstream.start(), settings)?;
            for (key, flipped) in &changes {
                fork.set(*key, fork.word(*key)? ^ flipped)?;
            }
            let block =
                fork.step()?.ok_or_else(|| Error::Config("the block was not followed".into()))?;
            Ok::<_, Error>((fork, block))
        };
        Ok([follow(Mode::Exact)?, follow(Mode::All)?])
    };
    let both = follow().map_err(|error| error.to_string())?;
    agree(both.each_ref().map(|(fork, block)| (fork, block)))?;
    Ok(both[0].1.read_as_empty)
}

pub(super) fn parallel_equals_sequential(stored: &Arc<Stored>) -> Result<usize, String> {
    let prepare = || -> Result<_> {
        let (mut world, mut transactions) =
            (chain(stored, &Backfill::default())?.before, Vec::new());
        for case in (0..stored.listed().len()).map(|at| stored.case(at)) {
            let case = case?;
            world.block_hashes.extend(case.recorded.pre.block_hashes);
            transactions.push(case.tx);
        }
        Ok((world, stored.env()?, transactions))
    };
    let (world, env, transactions) = prepare().map_err(|error| error.to_string())?;
    run_both_ways(&world, &env, &transactions).map(|()| 0)
}

/// Whether a fork in `exact` mode and one in `all` have the same receipts and the same state.
pub(super) fn agree(
    [(exact, ran), (all, reference)]: [(&Follower, &Followed); 2],
) -> Result<(), String> {
    fn receipt(real: &Real) -> Option<impl PartialEq + '_> {
        // Receipts from before Byzantium have no status.
        let success = |outcome: &Outcome| real.tx.outcome.success.and(outcome.success);
        real.outcome().map(|outcome| (success(outcome), outcome.gas_used, &outcome.logs))
    }
    let number = ran.block.header.number;
    ensure!(ran.local == reference.local, "the local transactions of block {number} differ");
    // Base has transactions that cannot run here.
    ensure!(
        reference.executed() == ran.real.len() || ran.block.chain().rollup.is_some(),
        "`all` left out transactions of block {number}"
    );
    for (ours, theirs) in ran.real.iter().zip(&reference.real) {
        let hash = ours.tx.hash;
        ensure!(
            receipt(ours) == receipt(theirs),
            "the receipts of {hash} differ:\n  all:   {:?}\n  exact: {:?}",
            theirs.outcome(),
            ours.outcome()
        );
    }
    let [ours, theirs] = [exact, all].map(|fork| &fork.state().differences().0);
    if let Some(difference) = theirs.diff(ours).next() {
        let (place, all, exact) = match difference {
            DiffItem::Add(place, new) => (place, None, Some(new)),
            DiffItem::Remove(place, old) => (place, Some(old), None),
            DiffItem::Update { old, new } => (old.0, Some(old.1), Some(new.1)),
        };
        return Err(format!(
            "{place:?} differs after block {number}:\n  all:   {all:?}\n  exact: {exact:?}"
        ));
    }
    let empty = [reference, ran].map(|block| block.read_as_empty);
    ensure!(
        empty[0] == empty[1],
        "`all` took {} reads as empty, and `exact` {}",
        empty[0],
        empty[1]
    );
    Ok(())
}

/// Compares a run on one thread with a run on four, which interleave even on a small machine.
pub(super) fn run_both_ways(
    world: &World,
    env: &EvmEnv,
    transactions: &[Message],
) -> Result<(), String> {
    let [sequential, parallel] = [1, 4].map(|threads| {
        let runs = execute_block(&mut world.clone(), env, transactions, threads).into_iter();
        runs.map(|run| run.map_err(|error| error.to_string())).collect_vec()
    });
    match sequential.iter().zip(&parallel).find_position(|(one, other)| one != other) {
        None => Ok(()),
        Some((at, (sequential, parallel))) => Err(format!(
            "transaction {at} differs:\n  sequential: {sequential:?}\n  parallel:   {parallel:?}"
        )),
    }
}

/// The bits to flip in the coinbase's balance, and in one in a hundred of the words that the block
/// reads or writes. Writes count because a trace leaves out a word that was empty before.
fn changes(stored: &Stored) -> Result<Vec<(Key, U256)>> {
    let (recording, mut rng) = (stored.recording()?, fastrand::Rng::with_seed(stored.number()));
    let used = recording
        .transactions
        .iter()
        .flat_map(|tx| tx.pre.words().chain(tx.outcome.writes.clone()));
    let keys = used
        .map(|(key, _)| key)
        .filter(|(_, field)| !matches!(field, Field::Code | Field::Destroyed));
    let keys = keys.sorted().dedup().collect_vec();
    let mut chosen = rng.choose_multiple(keys.iter().copied(), 2 + keys.len() / 100);
    chosen.push((recording.block.header.beneficiary, Field::Balance));
    let bit = |field| if field == Field::Nonce { 1 } else { 64 };
    Ok(chosen.into_iter().map(|key| (key, U256::ONE << rng.usize(..bit(key.1)))).collect())
}
