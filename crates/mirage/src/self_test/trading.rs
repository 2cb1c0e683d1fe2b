//! Generated traffic, with local trades among it.

use alloy_primitives::U256;
use proptest::prelude::*;
use shadowtest_evm::exec::execute;
use shadowtest_evm::{Field, Result, Rules, World};

use super::model::{
    LEDGER, Model, ModelTx, Operation, POOLS, TRADER, any_key, any_transactions, keys, slot, user,
};
use super::{blocks, for_all};
use crate::acting::Tx;
use crate::classify::{Class, DiffClassifier};
use crate::follower::Follower;
use crate::settings::{Mode, Settings};

/// Pools, tokens and singletons are told apart, in whatever order a transaction read and wrote.
pub(super) fn classification_is_deterministic() -> Result<(), String> {
    for_all((any_transactions(), any::<u64>()), |(moves, seed)| {
        for (mut tx, one) in Model::new().mine(&moves)?.transactions.into_iter().zip(moves) {
            let classes = DiffClassifier::classify(&tx.pre, &tx.outcome);
            for pool in POOLS {
                let moved = tx.outcome.written(slot(pool, 0)).is_some();
                prop_assert_eq!(classes.get(&pool) == Some(&Class::Protocol), moved);
            }
            if let Operation::Book { user, amount, as_token } = one.operation {
                let class = if as_token { Class::SlotOnly } else { Class::Protocol };
                let moved = amount > 0 && user != one.user;
                prop_assert_eq!(classes[&LEDGER], if moved { class } else { Class::ReadOnly });
            }
            let (mut rng, mut pre) = (fastrand::Rng::with_seed(seed), World::default());
            rng.shuffle(&mut tx.outcome.writes);
            pre.fill(&tx.pre);
            prop_assert_eq!(DiffClassifier::classify(&pre, &tx.outcome), classes);
        }
        Ok(())
    })
}

/// After a local swap, a real one that is sent to an aggregator moves the pool from where it is.
pub(super) fn aggregated_swap_is_applied() -> Result<(), String> {
    let mode = prop::sample::select(&[Mode::Exact, Mode::All, Mode::Watched][..]);
    for_all((mode, 0..2_usize, prop::collection::vec(1..500_u16, 2..6)), |(mode, pool, amounts)| {
        let swap = |amount, aggregated| ModelTx {
            user: 1,
            operation: Operation::Swap { pool, amount, least: 0, aggregated },
        };
        let model = Model::new();
        let mut fork = trading_fork(&model, mode)?;
        send(&mut fork, swap(amounts[0], false))?;
        for amount in &amounts[1..] {
            model.mine(&[swap(*amount, true)])?;
            fork.step()?;
        }
        let (paid_in, left) = amounts.iter().fold((10_000, 10_000), |(paid_in, left), amount| {
            let paid_in = paid_in + u64::from(*amount);
            (paid_in, left - left * u64::from(*amount) / paid_in)
        });
        prop_assert_eq!(fork.word(slot(POOLS[pool], 0))?, U256::from(paid_in));
        prop_assert_eq!(fork.word(slot(POOLS[pool], 1))?, U256::from(left));
        Ok(())
    })
}

/// Across reorganisations, `exact` and `all` mode both equal a plain run of the final blocks.
pub(super) fn exact_equals_all() -> Result<(), String> {
    let change = prop::option::of((any_key(), 0..3_u64));
    let round =
        (change, any_transactions(), 0..3_usize, prop::collection::vec(any_transactions(), 3..5));
    for_all(prop::collection::vec(round, 1..4), |rounds| {
        let model = Model::new();
        let mut forks = [trading_fork(&model, Mode::Exact)?, trading_fork(&model, Mode::All)?];
        let (mut world, mut worlds) = (model.world(), Vec::new());
        world.set((TRADER, Field::Balance), U256::from(u64::MAX));
        for (change, local, rewind, real) in rounds {
            for fork in &mut forks {
                local.iter().take(2).try_for_each(|one| send(fork, *one))?;
            }
            model.rewind(rewind);
            real.iter().try_for_each(|moves| model.mine(moves).map(drop))?;
            while let [Some(exact), Some(all)] = [forks[0].step()?, forks[1].step()?] {
                blocks::agree([(&forks[0], &exact), (&forks[1], &all)])
                    .map_err(TestCaseError::fail)?;
                world = worlds.drain(worlds.len() - exact.undone..).next().unwrap_or(world);
                worlds.push(world.clone());
                let mut env = exact.block.env(&Rules::default())?;
                env.cfg_env.tx_chain_id_check = false;
                let local = exact.local.iter().map(|(tx, _)| tx);
                for tx in local.chain(exact.real.iter().map(|real| &real.tx)) {
                    execute(&world, &env, &tx.message())
                        .iter()
                        .for_each(|run| world.apply(&run.outcome));
                }
            }
            prop_assert_eq!(forks[0].pending().count(), 0);
            for key in keys() {
                prop_assert_eq!(Some(forks[0].word(key)?), world.word(key), "{:?}", key);
            }
            // Two more blocks put the change out of reach of the next reorganisation.
            if let Some((key, value)) = change.map(|(key, value)| (key, U256::from(value))) {
                forks.iter_mut().try_for_each(|fork| fork.set(key, value))?;
                world.set(key, value);
                (0..2).try_for_each(|_| model.mine(&[]).map(drop))?;
                forks.iter_mut().try_for_each(|fork| fork.step().and(fork.step()).map(drop))?;
                worlds.extend([world.clone(), world.clone()]);
            }
        }
        Ok(())
    })
}

/// Few senders, two pools and a coinbase that trades and is looked at make most pairs conflict.
pub(super) fn parallel_equals_sequential() -> Result<(), String> {
    for_all((prop::collection::vec(any_transactions(), 4), 0..4_u8), |(moves, broke)| {
        let model = Model::new();
        let (mut world, block) = (model.world(), model.mine(&moves.concat())?);
        // This sender runs out of funds, so that some transactions are invalid.
        world.set((user(broke), Field::Balance), U256::from(3_000_000));
        let transactions: Vec<_> = block.transactions.iter().map(|tx| tx.message()).collect();
        let env = block.block.env(&Rules::default())?;
        blocks::run_both_ways(&world, &env, &transactions).map_err(TestCaseError::fail)
    })
}

fn trading_fork(model: &std::sync::Arc<Model>, mode: Mode) -> Result<Follower> {
    let mut fork = model.fork(Settings { mode, ..Settings::default() })?;
    fork.fund(TRADER, U256::from(u64::MAX))?;
    Ok(fork)
}

fn send(fork: &mut Follower, one: ModelTx) -> Result<()> {
    let (to, value, input) = one.call();
    fork.send(&Tx::raw(TRADER, to, input).paying(value)).map(drop)
}
