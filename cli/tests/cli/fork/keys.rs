//! The fork has upstream's chain id. These are its real keys, and the accounts that it impersonates.

use alloy_primitives::{Address, U256};
use serde_json::{Value, json};
use shadowtest_testkit::{Anvil, tools};

use super::{Client, Fork, hex, parse};
use crate::common::Sandbox;

const KEY: &str = "0x4242424242424242424242424242424242424242424242424242424242424242";
const FRIEND: Address = Address::repeat_byte(0x77);

fn cast(arguments: &[&str]) -> String {
    tools::run(tools::command("cast").args(arguments)).trim().into()
}

fn signed(node: &Client, more: &[&str]) -> Value {
    let to = FRIEND.to_string();
    let usual = ["mktx", &to, "--value", "1", "--gas-limit", "90000", "-r", &node.0];
    json!([cast(&[&usual, more].concat())])
}

#[test]
fn a_key_with_funds_on_the_real_chain_cannot_sign_for_the_fork() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&["--chain-id", "1"]));
    let (owner, by_key) = (cast(&["wallet", "address", KEY]), ["--private-key", KEY]);
    let fork = Fork::following(&sandbox, &anvil.url, &["--mode", "none"]);
    assert_eq!(fork.rpc("eth_chainId", json!([])), "0x1");
    assert_eq!(fork.read(json!({ "data": "0x465f5260205ff3" })), [U256::ONE]);
    fork.rpc("anvil_setBalance", json!([owner, hex(1 << 62)]));
    fork.rpc("eth_sendRawTransaction", signed(&fork, &by_key));

    // The fork has stopped at an earlier block, and the key is as real.
    anvil.send(json!({ "from": anvil.accounts[0], "to": owner, "value": "0x1" }));
    anvil.mine();
    let raw = signed(&fork, &by_key);
    let error = fork.refuses("eth_sendRawTransaction", raw.clone(), "anvil_impersonateAccount");
    assert!(error.to_string().contains("chain_id"));
    let authorisation = cast(&[
        "wallet",
        "sign-auth",
        &owner,
        "--private-key",
        KEY,
        "--chain",
        "0",
        "--nonce",
        "0",
    ]);
    let test_key = ["--mnemonic", "test test test test test test test test test test test junk"];
    let sponsored = signed(&fork, &[&test_key[..], &["--auth", &authorisation]].concat());
    fork.refuses("eth_sendRawTransaction", sponsored, "holds funds");
    fork.rpc("eth_sendRawTransaction", signed(&fork, &test_key));
    assert_eq!(fork.balance(FRIEND), U256::from(2));
    let mut grep = tools::command("grep");
    let found = grep.args(["-r", &raw[0].as_str().unwrap()[2..]]).arg(sandbox.path("")).status();
    assert_eq!(found.unwrap().code(), Some(1));

    let sandbox = Sandbox::new();
    let live = Fork::following(&sandbox, &anvil.url, &[]);
    live.refuses("eth_sendRawTransaction", raw, "holds funds");
    drop(live);
    let apart = Fork::following(&sandbox, &anvil.url, &["--chain-id", "77"]);
    apart.rpc("anvil_setBalance", json!([owner, hex(1 << 62)]));
    apart.rpc("eth_sendRawTransaction", signed(&apart, &by_key));
    drop(apart);
    let resumed = Fork::following(&sandbox, &anvil.url, &[]);
    assert_eq!(
        (&resumed.status()["chainId"], &resumed.status()["pending"]),
        (&json!(77), &json!(1))
    );
    resumed.rpc("mirage_reset", json!([]));
    assert_eq!(resumed.status()["chainId"], 1);
}

#[test]
fn an_impersonated_accounts_real_transactions_still_run() {
    for mode in ["exact", "all", "watched"] {
        let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
        let (fork, whale) =
            (Fork::following(&sandbox, &anvil.url, &["--mode", mode]), anvil.accounts[3]);
        let pay = |wei: u64| json!({ "from": whale, "to": FRIEND, "value": hex(wei) });
        let nonce = || fork.rpc("eth_getTransactionCount", json!([whale, "latest"]));
        fork.rpc("anvil_impersonateAccount", json!([whale]));
        for wei in [1, 2, 4] {
            fork.send(pay(wei));
        }
        let creation = anvil.send(json!({ "from": whale, "data": "0x60015ff3" }));
        let payment = anvil.send(pay(8));
        fork.step(&anvil);
        assert_eq!(fork.rpc("mirage_divergences", json!([])), json!([]), "{mode}");
        let created: Address = parse(fork.receipt(creation)["contractAddress"].take());
        assert_eq!(fork.rpc("eth_getCode", json!([created, "latest"])), "0x00");
        assert_eq!((created, nonce()), (whale.create(0), json!("0x3")));
        let trace =
            fork.rpc("debug_traceTransaction", json!([payment, { "tracer": "callTracer" }]));
        assert_eq!(trace["value"], "0x8");

        for wei in [16, 32] {
            anvil.send(pay(wei));
        }
        fork.step(&anvil);
        assert_eq!((fork.balance(FRIEND), nonce()), (U256::from(63), json!("0x4")), "{mode}");
    }
}

#[test]
fn impersonated_transactions_outlast_a_reorganisation_that_moves_the_owners() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let whale = Address::repeat_byte(0x88);
    let pay = |wei: u64| json!({ "from": whale, "to": FRIEND, "value": hex(wei) });
    anvil.rpc("anvil_setBalance", json!([whale, hex(1 << 62)]));
    anvil.rpc("anvil_impersonateAccount", json!([whale]));
    anvil.mine();
    let fork = Fork::following(&sandbox, &anvil.url, &["--auto-impersonate"]);
    let snapshot = anvil.rpc("evm_snapshot", json!([]));
    fork.step(&anvil);
    let first = fork.send(pay(1));
    for wei in [0x100, 0x200, 0x400] {
        anvil.send(pay(wei));
    }
    fork.step(&anvil);
    let second = fork.send(pay(2));
    fork.step(&anvil);
    let pending = fork.send(pay(4));
    drop(fork);

    // The owner now spends the nonce of the first, and no longer those before the second.
    anvil.rpc("evm_revert", json!([snapshot]));
    anvil.send(pay(0x10));
    anvil.rpc("anvil_mine", json!([4]));
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    fork.catch_up(&anvil);
    let blocks = [first, second, pending].map(|hash| fork.receipt(hash)["blockNumber"].take());
    assert_eq!(blocks, ["0x3", "0x4", "0x5"]);
    let trace = fork.rpc("debug_traceTransaction", json!([second, { "tracer": "callTracer" }]));
    assert_eq!(trace["value"], "0x2");
    anvil.send(pay(0x20));
    fork.step(&anvil);
    assert_eq!(fork.balance(FRIEND), U256::from(0x37));
    assert_eq!(fork.rpc("eth_getTransactionCount", json!([whale, "latest"])), "0x5");
}
