//! Which saved state a start resumes.

use alloy_primitives::{Address, U256};
use serde_json::json;
use shadowtest_testkit::{Anvil, Proxy, Reply};

use super::{Client, Fork, event};
use crate::common::Sandbox;

const FRIEND: Address = Address::repeat_byte(0x77);

/// A chain of so many blocks, which shares only its first with others of its kind.
fn chain(blocks: u64) -> Anvil {
    let anvil = Anvil::start(&[]);
    anvil.rpc("anvil_setCoinbase", json!([Address::repeat_byte(blocks as u8)]));
    anvil.rpc("anvil_mine", json!([blocks]));
    anvil
}

#[test]
fn upstreams_that_share_only_a_first_block_each_keep_their_state() {
    let chains = [chain(5), chain(9), chain(3)];
    let [one, other] = [0, 1].map(|at| Client::of(&chains[at]).block("0x0"));
    assert_eq!(one["hash"], other["hash"]);
    for mode in ["exact", "none"] {
        let sandbox = Sandbox::new();
        let start = |anvil: &Anvil| Fork::following(&sandbox, &anvil.url, &["--mode", mode]);
        for (wei, anvil) in (1..).zip(&chains) {
            let fork = start(anvil);
            assert!(fork.balance(FRIEND).is_zero(), "{mode}");
            fork.rpc("anvil_setBalance", json!([FRIEND, wei]));
        }
        let balances = chains.each_ref().map(|anvil| start(anvil).balance(FRIEND));
        assert_eq!(balances, [1, 2, 3].map(U256::from), "{mode}");
    }
}

#[test]
fn a_reorganisation_of_the_fork_block_or_a_node_that_is_behind_is_no_other_upstream() {
    let (sandbox, anvil) = (Sandbox::new(), chain(3));
    let snapshot = anvil.rpc("evm_snapshot", json!([]));
    anvil.send(json!({ "from": anvil.accounts[1], "to": FRIEND, "value": "0x10" }));
    anvil.mine();
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    fork.rpc("anvil_setBalance", json!([FRIEND, 1]));
    fork.step(&anvil);
    drop(fork);

    let short = chain(1);
    let syncing = Proxy::start(&short.url, |request| match &*request.method {
        "anvil_metadata" => Reply::Error(-32601, "method not found"),
        _ => Reply::Forward,
    });
    let fork = Fork::following(&sandbox, &syncing.url, &[]);
    assert!(event(&sandbox, "following_paused").to_string().contains("has not reached"));
    drop(fork);

    anvil.rpc("evm_revert", json!([snapshot]));
    anvil.rpc("anvil_mine", json!([3]));
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    fork.catch_up(&anvil);
    assert_eq!(fork.balance(FRIEND), U256::ONE);
}

#[test]
fn the_settings_that_resume_a_reset_to_another_node_are_named() {
    let (sandbox, first, second) = (Sandbox::new(), chain(4), chain(9));
    let url = format!("{}/?key=SECRETKEY", second.url);
    let fork = Fork::following(&sandbox, &first.url, &[]);
    fork.rpc("anvil_reset", json!([{ "forking": { "jsonRpcUrl": url, "blockNumber": 5 } }]));
    fork.rpc("anvil_setBalance", json!([FRIEND, 1]));
    drop(fork);

    assert!(Fork::following(&sandbox, &first.url, &[]).balance(FRIEND).is_zero());
    let settings = format!(
        "resumes with an upstream of chain 31337 whose block 5 is {}, without `--from-block`, \
         without `--mode none`, and without `--anvil-url`",
        Client::of(&second).block("0x5")["hash"].as_str().unwrap()
    );
    let said = sandbox.read("stderr");
    assert!(said.matches(&settings).count() == 2 && !said.contains("SECRETKEY"), "{said}");
    assert_eq!(Fork::following(&sandbox, &url, &[]).balance(FRIEND), U256::ONE);
}
