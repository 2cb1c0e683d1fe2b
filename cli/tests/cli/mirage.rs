//! A fork that follows recordings and anvil, held against running everything on a plain world.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use alloy_primitives::{Address, TxKind, U256};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use shadowtest::mirage::{CowState, Followed, Follower, Mode, Recordings, Settings, Upstream};
use shadowtest::node::{Node, Recorder};
use shadowtest::recording::Stored;
use shadowtest::revm::context::TxEnv;
use shadowtest::{Account, Backfill, Field, Key, State, World, chain, execute};
use shadowtest_testkit::example::Example;
use shadowtest_testkit::{Anvil, Proxy, Reply, calldata};

use crate::common::{example, library};
use crate::corpus::corpus;

const TRADER: Address = Address::repeat_byte(0x77);
const ETHER: u128 = 10_u128.pow(18);

fn word(state: &dyn State, (address, field): Key) -> U256 {
    let word = match field {
        Field::Slot(slot) => state.slot(address, slot).unwrap(),
        _ => state.account(address).unwrap().unwrap_or(Account::EMPTY).word(field),
    };
    word.unwrap_or_default()
}

fn receipts(block: &Followed) -> Vec<impl PartialEq + std::fmt::Debug> {
    let outcomes = block.real.iter().map(|real| real.outcome.as_ref());
    outcomes.map(|outcome| outcome.map(|it| (it.gas_used, it.logs.clone()))).collect()
}

fn on_node(url: &str, mode: Mode) -> Follower {
    let upstream = Recorder::new(Node::new(url).unwrap(), Default::default(), true);
    let start = upstream.head().unwrap();
    Follower::new(Arc::new(upstream), start, Settings { mode, ..Settings::default() }).unwrap()
}

fn deposit(fork: &mut Follower, vault: Address, nonce: u64) {
    fork.send(TxEnv {
        caller: TRADER,
        kind: TxKind::Call(vault),
        value: U256::from(ETHER),
        data: calldata("deposit()", &[]),
        gas_limit: 200_000,
        gas_price: 10_u128.pow(10),
        nonce,
        ..TxEnv::default()
    });
}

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
        assert_eq!(outcome.as_ref().map(|it| &it.logs), real.outcome.as_ref().map(|it| &it.logs));
        outcome.iter().for_each(|outcome| world.apply(outcome));
    }
    let block = stored.block().unwrap();
    for paid in &block.withdrawals {
        world
            .accounts
            .entry(paid.address)
            .and_modify(|account| account.balance += paid.amount_wei());
    }
    let local = |fork: &Follower| {
        let (differences, mut world) = (fork.state().differences(), World::default());
        world.accounts.extend(differences.accounts());
        world.slots.extend(differences.slots());
        world
    };
    assert_eq!(local(&exact), local(&all), "block {}", stored.number());
    for (key @ (address, field), value) in world.words().chain(local(&exact).words()) {
        let known = match field {
            Field::Slot(slot) => exact.state().slot(address, slot).unwrap().is_some(),
            _ => exact.state().account(address).unwrap().is_some(),
        };
        // Recordings do not show mining rewards, nor all that system calls do.
        if known && !address.starts_with(&[0, 0]) {
            let expected = world.word(key).unwrap_or(value);
            assert_eq!(word(exact.state(), key), expected, "{key:?} in block {}", stored.number());
        }
    }
    ran.real.iter().filter(|real| real.executed).count()
}

#[test]
fn exact_equals_all_on_the_example() {
    for stored in &library(&example()).recordings {
        for every in [3, 11] {
            modes_agree_with_a_plain_world(stored, every);
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn exact_equals_all_on_mainnet() {
    let library = library(corpus("mainnet").as_ref());
    for every in [37, 401] {
        let ran: usize = library
            .recordings
            .iter()
            .map(|block| modes_agree_with_a_plain_world(block, every))
            .sum();
        assert!((100..library.transactions().count()).contains(&ran), "{ran}");
    }
}

#[test]
fn state_outside_the_recordings_is_an_error_by_default() {
    let upstream = Recordings::new(&library(&example()).recordings).unwrap();
    let mut fork = Follower::new(Arc::new(upstream), 5, Settings::default()).unwrap();
    let error = fork.set((TRADER, Field::Balance), U256::ONE).unwrap_err();
    assert!(error.to_string().contains("upstream does not have account 0x7777"), "{error}");
    while let Some(block) = fork.step().unwrap() {
        assert!(block.real.iter().all(|real| !real.executed), "{:?}", block.pin);
    }
    assert_eq!(fork.state().pin().number, 39);
    assert!(fork.state().differences().is_empty());
}

#[test]
fn local_deposits_last_through_traffic_and_a_reorganisation() {
    let anvil = Anvil::start(&[]);
    let example = Example::deploy(&anvil);
    let mut forks = [Mode::Exact, Mode::All].map(|mode| on_node(&anvil.url, mode));
    let balance = (example.vault, Field::Balance);
    let before = forks[0].branch();
    let mut follow = |deposit_nonce: u64, undone| {
        let blocks = forks.each_mut().map(|fork| {
            if deposit_nonce == 0 {
                fork.set((TRADER, Field::Balance), U256::from(9 * ETHER)).unwrap();
            }
            deposit(fork, example.vault, deposit_nonce);
            let blocks: Vec<_> = std::iter::from_fn(|| fork.step().unwrap()).collect();
            assert_eq!(blocks[0].undone, undone);
            assert!(
                blocks[0].local.iter().all(|run| run.as_ref().unwrap().outcome.success.unwrap())
            );
            blocks
        });
        assert!(blocks[0].iter().map(receipts).eq(blocks[1].iter().map(receipts)));
        assert_eq!(word(forks[0].state(), balance), word(forks[1].state(), balance));
        assert_eq!(word(forks[0].state(), (TRADER, Field::Nonce)), U256::from(deposit_nonce + 1));
        (forks[0].state().clone(), blocks[0].clone())
    };

    example.trade(&anvil, 8);
    let (_, blocks) = follow(0, 0);
    let real = || blocks.iter().flat_map(|block| &block.real);
    assert!(real().any(|real| real.executed) && real().any(|real| !real.executed));

    let (snapshot, witness) = (anvil.rpc("evm_snapshot", json!([])), Address::repeat_byte(0x55));
    let pay = |wei: u64| {
        anvil.send(json!({ "from": anvil.accounts[0], "to": witness, "value": U256::from(wei) }));
        anvil.mine()
    };
    pay(1);
    let number = pay(2);
    let (orphaned, _) = follow(1, 0);
    assert_eq!(word(&orphaned, (witness, Field::Balance)), U256::from(3));
    anvil.rpc("evm_revert", json!([snapshot]));
    pay(10);
    assert_eq!(pay(20), number);
    let (state, blocks) = follow(2, 2);
    assert_eq!(blocks[0].local.len(), 2);
    assert_eq!(word(&state, (witness, Field::Balance)), U256::from(30));
    assert_ne!(state.block_hash(number).unwrap(), orphaned.block_hash(number).unwrap());
    assert_eq!(word(&before, balance), U256::from(100 * ETHER));
}

#[test]
fn a_warm_read_makes_no_request_and_a_failed_block_is_next_again() {
    static DOWN: AtomicBool = AtomicBool::new(false);
    let anvil = Anvil::start(&[]);
    let vault = Example::deploy(&anvil).vault;
    let proxy = Proxy::start(&anvil.url, |_| {
        if DOWN.load(Relaxed) { Reply::Http(401, String::new()) } else { Reply::Forward }
    });
    let mut fork = on_node(&proxy.url, Mode::Exact);
    let supply = (vault, Field::Slot(U256::ONE));
    fork.set((TRADER, Field::Balance), U256::from(9 * ETHER)).unwrap();
    assert_eq!(word(fork.state(), supply), U256::from(100 * ETHER));

    anvil.send(json!({ "from": anvil.accounts[1], "to": vault, "value": U256::from(ETHER), "data": calldata("deposit()", &[]) }));
    anvil.mine();
    fork.step().unwrap().unwrap();
    DOWN.store(true, Relaxed);
    assert_eq!(word(fork.state(), supply), U256::from(101 * ETHER));

    let number = anvil.mine();
    deposit(&mut fork, vault, 0);
    fork.step().unwrap_err();
    DOWN.store(false, Relaxed);
    assert_eq!(fork.step().unwrap().unwrap().pin.number, number);
    assert_eq!(word(fork.state(), supply), U256::from(102 * ETHER));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn branches_are_isolated(writes in prop::collection::vec((0..9_usize, any::<bool>(), 0..4_u8, 0..3_u8), 0..40)) {
        let key = |slot: u8| (TRADER, Field::Slot(U256::from(slot)));
        let mut baseline = World::default();
        (0..4).for_each(|slot| baseline.set(key(slot), U256::from(7)));
        let mut branches = vec![(CowState::new(Arc::new(baseline.clone())), baseline)];
        for (at, fork, slot, value) in writes {
            let at = at % branches.len();
            if fork {
                branches.push(branches[at].clone());
            }
            branches[at].0.set(key(slot), U256::from(value)).unwrap();
            branches[at].1.set(key(slot), U256::from(value));
        }
        for (branch, model) in &branches {
            prop_assert!((0..4).all(|slot| word(branch, key(slot)) == word(model, key(slot))));
            let written = model.slots.values().filter(|value| **value != U256::from(7)).count();
            prop_assert_eq!(branch.overlay().len(), written);
        }
    }
}
