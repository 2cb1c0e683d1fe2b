//! State, traces and logs of blocks that are no longer in memory.

use alloy_primitives::{Address, B256, U256};
use serde_json::{Value, json};
use shadowtest_testkit::Anvil;
use shadowtest_testkit::defi::Tokens;

use super::{Client, Fork, event, hex, number};
use crate::common::Sandbox;

const FRIEND: Address = Address::repeat_byte(0x77);

fn pay(node: &Client, from: Address, wei: u64) -> B256 {
    node.send(json!({ "from": from, "to": FRIEND, "value": hex(wei) }))
}

#[track_caller]
fn refuses_history(branch: &Client, block: &str, transaction: B256) {
    for (method, params) in [
        ("eth_getBlockByNumber", json!([block, false])),
        ("eth_getLogs", json!([{ "fromBlock": block, "toBlock": block }])),
        ("eth_getTransactionReceipt", json!([transaction])),
    ] {
        let error = branch.refuses(method, params, "block").to_string();
        assert!(error.contains("has since gone back") || error.contains("has replaced"), "{error}");
    }
}

fn friend_before(fork: &Fork, transaction: B256) -> u64 {
    let trace =
        fork.rpc("debug_traceTransaction", json!([transaction, { "tracer": "prestateTracer" }]));
    number(&trace[format!("{FRIEND:#x}")]["balance"])
}

#[test]
fn every_block_since_the_fork_keeps_its_state_and_traces() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    anvil.mine();
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    fork.rpc("anvil_setBalance", json!([FRIEND, 1]));
    let (local, real) =
        (pay(&fork, anvil.accounts[9], 2), pay(&Client::of(&anvil), anvil.accounts[1], 4));
    fork.step(&anvil);
    anvil.rpc("anvil_mine", json!([140]));
    fork.catch_up(&anvil);
    fork.rpc("mirage_detach", json!([]));
    let own = pay(&fork, anvil.accounts[9], 8);
    // So many blocks have more than one row with all the differences.
    fork.rpc("anvil_mine", json!([700]));
    fork.rpc("anvil_setBalance", json!([FRIEND, 16]));
    fork.rpc("anvil_mine", json!([140]));
    let check = |node: &Client| {
        let balances = [0, 1, 2, 142, 143, 842, 843].map(|block| node.balance_at(FRIEND, block));
        assert_eq!(balances, [0, 1, 7, 7, 15, 15, 16]);
    };
    check(&fork);
    drop(fork);

    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    check(&fork);
    assert_eq!([local, real, own].map(|hash| friend_before(&fork, hash)), [1, 3, 7]);
    let mid_block = json!([{ "to": FRIEND }, "0x2", { "txIndex": "0x0" }]);
    fork.refuses("debug_traceCall", mid_block, "`txIndex` is not supported");
    check(&Client(super::parse(fork.rpc("mirage_createBranch", json!([]))["url"].take())));
}

#[test]
fn a_revert_rewrites_history_and_counts_but_not_a_branchs() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let fork = Fork::following(&sandbox, &anvil.url, &["--mode", "none"]);
    pay(&fork, anvil.accounts[9], 1);
    let snapshot = fork.rpc("evm_snapshot", json!([]));
    let undone = pay(&fork, anvil.accounts[9], 2);
    fork.rpc("anvil_mine", json!([140]));
    assert_eq!(fork.balance_at(FRIEND, 2), 3);
    let branch = Client(super::parse(fork.rpc("mirage_createBranch", json!([]))["url"].take()));

    fork.rpc("evm_revert", json!([snapshot]));
    let stats = fork.status()["stats"].take();
    assert_eq!([&stats["blocks"], &stats["localTransactions"]], [1, 1]);
    assert_eq!(event(&sandbox, "reverted")["undone"], 141);
    pay(&fork, anvil.accounts[9], 4);
    fork.rpc("anvil_mine", json!([140]));
    assert_eq!([2, 3].map(|block| fork.balance_at(FRIEND, block)), [5, 5]);
    branch.refuses("eth_getBalance", json!([FRIEND, "0x3"]), "has since gone back");
    refuses_history(&branch, "0x2", undone);
}

#[test]
fn a_reorganisation_never_gives_a_branch_the_new_blocks() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    let snapshot = anvil.rpc("evm_snapshot", json!([]));
    let real = pay(&Client::of(&anvil), anvil.accounts[1], 1);
    anvil.rpc("anvil_mine", json!([70]));
    fork.catch_up(&anvil);
    let branch = Client(super::parse(fork.rpc("mirage_createBranch", json!([]))["url"].take()));
    assert!(branch.receipt(real).is_object() && branch.receipt(B256::ZERO).is_null());
    let recent = branch.block(hex(60));

    anvil.rpc("evm_revert", json!([snapshot]));
    pay(&Client::of(&anvil), anvil.accounts[2], 2);
    fork.step(&anvil);
    refuses_history(&branch, "0x1", real);
    assert_eq!(branch.block(hex(60)), recent);
}

#[test]
fn a_reorganisation_deeper_than_memory_is_undone_from_disk() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    fork.step(&anvil);
    let snapshot = anvil.rpc("evm_snapshot", json!([]));
    pay(&Client::of(&anvil), anvil.accounts[1], 64);
    fork.step(&anvil);
    fork.rpc("anvil_setStorageAt", json!([FRIEND, 1, 7]));
    let early = pay(&fork, anvil.accounts[9], 1);
    anvil.rpc("anvil_mine", json!([140]));
    fork.catch_up(&anvil);
    let late = pay(&fork, anvil.accounts[9], 2);
    fork.step(&anvil);
    drop(fork);

    anvil.rpc("evm_revert", json!([snapshot]));
    anvil.rpc("anvil_mine", json!([150]));
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    fork.catch_up(&anvil);
    assert_eq!([early, late].map(|hash| number(&fork.receipt(hash)["blockNumber"])), [3, 143]);
    assert_eq!([2, 3, 151].map(|block| fork.balance_at(FRIEND, block)), [0, 1, 3]);
    assert_eq!(number(&fork.rpc("eth_getStorageAt", json!([FRIEND, "0x1", "0x2"]))), 7);
    assert_eq!(event(&sandbox, "reorganisation")["undone"], 142);
}

#[test]
fn logs_of_a_block_that_upstream_has_replaced_are_never_merged() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let token = Tokens::deploy(&anvil).token0;
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    let snapshot = anvil.rpc("evm_snapshot", json!([]));
    anvil.send(Tokens::transfer(anvil.accounts[1], token, FRIEND, 1));
    let block = hex(anvil.mine());
    anvil.rpc("anvil_mine", json!([70]));
    fork.catch_up(&anvil);
    fork.rpc("mirage_detach", json!([]));
    let range = json!([{ "fromBlock": block, "toBlock": block }]);
    let logs: Vec<Value> = super::parse(fork.rpc("eth_getLogs", range.clone()));
    assert_eq!(super::parse::<U256>(logs[0]["data"].clone()), U256::ONE);

    anvil.rpc("evm_revert", json!([snapshot]));
    let snapshot = anvil.rpc("evm_snapshot", json!([]));
    anvil.mine();
    fork.refuses("eth_getLogs", range.clone(), "upstream has replaced block");
    anvil.rpc("evm_revert", json!([snapshot]));
    anvil.send(Tokens::transfer(anvil.accounts[1], token, FRIEND, 2));
    anvil.mine();
    fork.refuses("eth_getLogs", range, "upstream has replaced block");
}
