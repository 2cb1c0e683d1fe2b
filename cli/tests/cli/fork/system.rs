//! The system calls of followed blocks and of the fork's own.

use alloy_eips::eip2935::HISTORY_STORAGE_ADDRESS as HISTORY;
use alloy_eips::eip4788::{BEACON_ROOTS_ADDRESS as ROOTS, BEACON_ROOTS_CODE};
use alloy_eips::eip7002::{
    WITHDRAWAL_REQUEST_PREDEPLOY_ADDRESS as QUEUE, WITHDRAWAL_REQUEST_PREDEPLOY_CODE,
};
use alloy_eips::eip7685::EMPTY_REQUESTS_HASH;
use alloy_primitives::{B256, Bytes, U256};
use serde_json::json;
use shadowtest_testkit::Anvil;

use super::{Fork, number, parse};
use crate::common::Sandbox;

fn with_system_contracts() -> Anvil {
    let anvil = Anvil::start(&[]);
    anvil.rpc("anvil_setCode", json!([ROOTS, BEACON_ROOTS_CODE]));
    anvil.rpc("anvil_setCode", json!([QUEUE, WITHDRAWAL_REQUEST_PREDEPLOY_CODE]));
    anvil.mine();
    anvil
}

fn ask(fork: &Fork, contract: alloy_primitives::Address, key: u64, at: &str) -> B256 {
    parse(
        fork.rpc("eth_call", json!([{ "to": contract, "data": B256::from(U256::from(key)) }, at])),
    )
}

fn request_withdrawal(fork: &Fork, anvil: &Anvil) -> B256 {
    fork.send(json!({ "from": anvil.accounts[9], "to": QUEUE, "value": "0x9", "data": Bytes::from([7; 56]) }))
}

/// How many requests the queue has counted in this block, and where it ends.
fn queue(fork: &Fork) -> [u64; 2] {
    ["0x1", "0x3"].map(|slot| number(&fork.rpc("eth_getStorageAt", json!([QUEUE, slot]))))
}

#[test]
fn its_own_blocks_make_system_calls() {
    let (sandbox, anvil) = (Sandbox::new(), with_system_contracts());
    let fork = Fork::following(&sandbox, &anvil.url, &["--mode", "none"]);
    let sent = request_withdrawal(&fork, &anvil);
    assert_eq!((fork.receipt(sent)["status"].take(), queue(&fork)), (json!("0x1"), [0, 0]));
    fork.rpc("evm_mine", json!([]));
    let [parent, head] = ["0x2", "0x3"].map(|at| fork.block(at));
    assert_eq!(json!(ask(&fork, HISTORY, 2, "latest")), parent["hash"]);
    assert_eq!(json!(ask(&fork, HISTORY, 3, "pending")), head["hash"]);
    assert_eq!(
        json!(ask(&fork, ROOTS, number(&head["timestamp"]), "latest")),
        head["parentBeaconBlockRoot"]
    );
    assert_eq!(
        [parent, head].map(|it| it["requestsHash"] == json!(EMPTY_REQUESTS_HASH)),
        [false, true]
    );
}

#[test]
fn the_system_calls_of_followed_blocks_reach_local_differences() {
    let (sandbox, anvil) = (Sandbox::new(), with_system_contracts());
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    fork.rpc("anvil_setStorageAt", json!([HISTORY, 1, 7]));
    let sent = request_withdrawal(&fork, &anvil);
    fork.step(&anvil);
    assert_eq!((fork.receipt(sent)["status"].take(), queue(&fork)), (json!("0x1"), [0, 0]));
    assert_eq!(json!(ask(&fork, HISTORY, 1, "latest")), fork.block("0x1")["hash"]);
}
