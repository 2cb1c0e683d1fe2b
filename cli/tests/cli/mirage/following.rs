//! A fork that follows anvil through reorganisations and outages.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use alloy_primitives::{Address, U256};
use serde_json::json;
use shadowtest::mirage::{Follower, Mode, Poller, Progress, Settings};
use shadowtest::{Field, State};
use shadowtest_testkit::example::Example;
use shadowtest_testkit::{Anvil, Proxy, Reply, calldata};

use super::{ETHER, TRADER, catch_up, deposit, in_mode, on_node, receipts, recorder, word};

#[test]
fn local_deposits_last_through_traffic_and_a_reorganisation() {
    let anvil = Anvil::start(&[]);
    let example = Example::deploy(&anvil);
    let mut forks = [Mode::Exact, Mode::All].map(|mode| on_node(&anvil.url, in_mode(mode)));
    let balance = (example.vault, Field::Balance);
    let before = forks[0].branch();
    let mut follow = |deposit_nonce: u64, undone| {
        let blocks = forks.each_mut().map(|fork| {
            if deposit_nonce == 0 {
                fork.set((TRADER, Field::Balance), U256::from(9 * ETHER)).unwrap();
            }
            deposit(fork, example.vault);
            let blocks = catch_up(fork);
            assert_eq!(blocks[0].undone, undone);
            assert!(blocks[0].local.iter().all(|(tx, _)| tx.outcome.success.unwrap()));
            blocks
        });
        assert!(blocks[0].iter().map(receipts).eq(blocks[1].iter().map(receipts)));
        assert_eq!(word(forks[0].state(), balance), word(forks[1].state(), balance));
        assert_eq!(word(forks[0].state(), (TRADER, Field::Nonce)), U256::from(deposit_nonce + 1));
        (forks[0].state().clone(), blocks[0].clone())
    };

    example.trade(&anvil, 8);
    let (_, blocks) = follow(0, 0);
    assert!(blocks.iter().any(|block| (1..block.real.len()).contains(&block.executed())));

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
    anvil.mine();
    let (state, blocks) = follow(2, 2);
    assert_eq!(blocks.iter().map(|block| block.local.len()).collect::<Vec<_>>(), [1, 0, 1]);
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
    let mut fork = on_node(&proxy.url, Settings::default());
    let supply = (vault, Field::Slot(U256::ONE));
    fork.set((TRADER, Field::Balance), U256::from(9 * ETHER)).unwrap();
    assert_eq!(word(fork.state(), supply), U256::from(100 * ETHER));

    anvil.send(json!({ "from": anvil.accounts[1], "to": vault, "value": U256::from(ETHER), "data": calldata("deposit()", &[]) }));
    anvil.mine();
    fork.step().unwrap().unwrap();
    DOWN.store(true, Relaxed);
    assert_eq!(word(fork.state(), supply), U256::from(101 * ETHER));

    let number = anvil.mine();
    deposit(&mut fork, vault);
    fork.step().unwrap_err();
    DOWN.store(false, Relaxed);
    assert_eq!(fork.step().unwrap().unwrap().block.header.number, number);
    assert_eq!(word(fork.state(), supply), U256::from(102 * ETHER));
}

#[test]
fn a_live_fork_warns_of_lag_and_skips_no_block_across_an_outage() {
    static DOWN: AtomicBool = AtomicBool::new(false);
    let anvil = Anvil::start(&[]);
    let proxy = Proxy::start(&anvil.url, |_| {
        if DOWN.load(Relaxed) { Reply::Http(401, String::new()) } else { Reply::Forward }
    });
    (0..20).for_each(|_| _ = anvil.mine());
    let upstream = recorder(&proxy.url);
    let mut fork = Follower::near_head(Arc::new(upstream), 16, Settings::default()).unwrap();
    let (mut numbers, mut lags, mut pauses) = (Vec::new(), Vec::new(), 0);
    fork.live(Poller::new(Duration::from_millis(5), 4), |_, progress| {
        match progress {
            Progress::Block(followed) => numbers.push(followed.block.header.number),
            Progress::Lagging(lag) => lags.push(lag),
            Progress::Paused(_) => pauses += 1,
            Progress::Idle if numbers.len() == 17 => return ControlFlow::Break(()),
            Progress::Idle => _ = anvil.mine(),
        }
        DOWN.store(numbers.len() == 10 && pauses < 3, Relaxed);
        ControlFlow::Continue(())
    });
    assert_eq!((numbers, lags, pauses), ((5..=21).collect(), vec![16, 12], 3));
}

#[test]
fn a_fork_outlives_the_block_that_it_started_from() {
    let anvil = Anvil::start(&[]);
    let (vault, snapshot) = (Example::deploy(&anvil).vault, anvil.rpc("evm_snapshot", json!([])));
    anvil.send(json!({ "from": anvil.accounts[1], "to": vault, "value": U256::from(ETHER), "data": calldata("deposit()", &[]) }));
    anvil.mine();
    let mut fork = on_node(&anvil.url, Settings::default());
    fork.fund(TRADER, U256::from(9 * ETHER)).unwrap();
    deposit(&mut fork, vault);
    anvil.mine();
    catch_up(&mut fork);
    assert_eq!(fork.read(vault, "totalSupply()", &[]).unwrap(), U256::from(102 * ETHER));
    anvil.rpc("evm_revert", json!([snapshot]));
    (0..3).for_each(|_| _ = anvil.mine());
    assert_eq!(catch_up(&mut fork)[0].local.len(), 1);
    assert_eq!(fork.read(vault, "totalSupply()", &[]).unwrap(), U256::from(101 * ETHER));
}

#[test]
fn what_was_set_after_a_block_is_set_after_the_one_that_replaces_it() {
    let anvil = Anvil::start(&[]);
    let (mut fork, balance) = (on_node(&anvil.url, Settings::default()), (TRADER, Field::Balance));
    let (snapshot, pay) = (anvil.rpc("evm_snapshot", json!([])), || {
        anvil.send(json!({ "from": anvil.accounts[1], "to": TRADER, "value": "0x64" }))
    });
    pay();
    anvil.mine();
    catch_up(&mut fork);
    fork.set(balance, U256::from(101)).unwrap();
    anvil.mine();
    catch_up(&mut fork);
    let left_behind = (fork.branch(), fork.state().block_hash(1).unwrap());

    anvil.rpc("evm_revert", json!([snapshot]));
    pay();
    anvil.rpc("anvil_mine", json!([1, 99]));
    assert_eq!(catch_up(&mut fork)[0].undone, 2);
    assert_eq!(fork.word(balance).unwrap(), U256::from(101));
    assert_eq!(left_behind.0.block_hash(1).unwrap(), left_behind.1);
}
