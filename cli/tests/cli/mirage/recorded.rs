//! A fork that follows recordings, held against running everything on a plain world.

use std::sync::Arc;

use alloy_primitives::U256;
use shadowtest::mirage::{Follower, Mode, Recordings, Settings};
use shadowtest::recording::Stored;
use shadowtest::{Backfill, Field, State, World, chain, execute};

use super::{ETHER, TRADER, receipts, word};
use crate::common::{example, recording_set};
use crate::corpus::{self, corpus};

/// Changes about one in `every` of the words that a block uses, and its coinbase. Returns how many
/// transactions `exact` ran.
fn modes_agree_with_a_plain_world(stored: &Arc<Stored>, every: usize) -> usize {
    let mut world = chain(stored, &Backfill::default()).unwrap().before;
    let mut words: Vec<_> = world.words().filter(|((_, field), _)| *field != Field::Code).collect();
    words.sort();
    let coinbase = (stored.block().unwrap().header.beneficiary, Field::Balance);
    let changed =
        words.iter().enumerate().filter(|(at, word)| at % every == 1 || word.0 == coinbase);
    let changes: Vec<_> = changed.map(|(_, (key, value))| (*key, *value ^ U256::ONE)).collect();

    let upstream = Arc::new(Recordings::new(std::slice::from_ref(stored)).unwrap());
    let [(exact, ran), (all, reference)] = [Mode::Exact, Mode::All].map(|mode| {
        let settings = Settings { mode, unknown_is_empty: true, ..Settings::default() };
        let mut fork = Follower::new(upstream.clone(), upstream.start(), settings).unwrap();
        changes.iter().for_each(|(key, value)| fork.set(*key, *value).unwrap());
        let block = fork.step().unwrap().unwrap();
        (fork, block)
    });
    assert_eq!(receipts(&ran), receipts(&reference), "block {}", stored.number());

    changes.iter().for_each(|(key, value)| world.set(*key, *value));
    for (at, real) in ran.real.iter().enumerate() {
        let case = stored.case(at).unwrap();
        world.block_hashes.extend(&case.recorded.pre.block_hashes);
        let outcome = execute(&world, &case.env, &case.tx).ok().map(|run| run.outcome);
        assert_eq!(outcome.as_ref().map(|it| &it.logs), real.outcome().map(|it| &it.logs));
        outcome.iter().for_each(|outcome| world.apply(outcome));
    }
    let block = stored.block().unwrap();
    for paid in &block.withdrawals {
        world
            .accounts
            .entry(paid.address)
            .and_modify(|account| account.balance += paid.amount_wei());
    }
    if !block.header.difficulty.is_zero() {
        let reward = if block.header.number < 7_280_000 { 3 * ETHER } else { 2 * ETHER };
        let reward = U256::from(reward + reward / 32 * block.ommers.len() as u128);
        world.set(coinbase, world.word(coinbase).unwrap() + reward);
    }
    let local = |fork: &Follower| {
        let (differences, mut world) = (fork.state().differences(), World::default());
        world.accounts.extend(differences.accounts());
        world.slots.extend(differences.slots());
        world
    };
    assert_eq!(local(&exact), local(&all), "block {}", stored.number());
    for (key @ (address, _), value) in world.words().chain(local(&exact).words()) {
        let known = exact.state().value(key).unwrap().is_some();
        // Recordings do not show mining rewards, nor all that system calls do.
        if known && !address.starts_with(&[0, 0]) {
            let expected = world.word(key).unwrap_or(value);
            assert_eq!(word(exact.state(), key), expected, "{key:?} in block {}", stored.number());
        }
    }
    ran.executed()
}

#[test]
fn exact_equals_all_on_the_example() {
    for stored in &recording_set(&example()).readable {
        for every in [3, 11] {
            modes_agree_with_a_plain_world(stored, every);
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn exact_equals_all_on_mainnet() {
    let recording_set = recording_set(corpus("mainnet").as_ref());
    for every in [37, 401] {
        let ran: usize = recording_set
            .readable
            .iter()
            .map(|block| modes_agree_with_a_plain_world(block, every))
            .sum();
        assert!((100..recording_set.transactions().count()).contains(&ran), "{ran}");
    }
}

#[test]
fn state_outside_the_recordings_is_an_error_by_default() {
    let upstream = Recordings::new(&recording_set(&example()).readable).unwrap();
    let mut fork = Follower::new(Arc::new(upstream), 5, Settings::default()).unwrap();
    let error = fork.set((TRADER, Field::Balance), U256::ONE).unwrap_err();
    assert!(error.to_string().contains("upstream does not have account 0x7777"), "{error}");
    while let Some(block) = fork.step().unwrap() {
        assert!(block.executed() == 0, "{:?}", block.block.pin());
    }
    assert_eq!(fork.state().pin().number, 39);
    assert!(fork.state().differences().is_empty());
}

#[test]
#[ignore = "needs the corpus"]
fn the_trials_pass_on_mainnet() {
    let ran = corpus::run(&["test", "--fixtures", &corpus("mainnet"), "mirage::"]).passes();
    assert_eq!(
        ran.says("reads outside the recordings were taken as empty").trials("ok").len(),
        11 + 2 * 42
    );
}
