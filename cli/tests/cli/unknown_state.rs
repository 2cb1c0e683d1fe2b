//! State outside a recording, with a node and without.

use serde_json::json;
use shadowtest_testkit::{Proxy, Reply, calldata};

use crate::common::Sandbox;
use crate::verdicts::{CONTRACTS, Scenarios};

const IDENTIFY: &str = "shadow::box::3::10::";

#[test]
fn it_is_fetched_once_and_the_next_run_is_offline() {
    let scenarios = Scenarios::record();
    let proxy = Proxy::start(&scenarios.anvil.url, |_| Reply::Forward);
    for port in ["ReadsSpare", "StrayCall"] {
        scenarios.choose(port, "");
        scenarios.sandbox.run(&["test", IDENTIFY]).fails().says("ETH_RPC_URL");
        scenarios
            .sandbox
            .run(&["test", IDENTIFY, "--rpc-url", &proxy.url])
            .passes()
            .says("1 passed");
        let asked = proxy.count("");
        std::fs::remove_dir_all(scenarios.sandbox.path(".cache")).unwrap();
        scenarios.sandbox.run(&["test", IDENTIFY]).passes();
        scenarios.sandbox.run(&["test", IDENTIFY, "--rpc-url", &proxy.url]).passes();
        assert_eq!(proxy.count(""), asked);
    }
}

#[test]
fn it_is_the_state_in_the_middle_of_the_block() {
    let Scenarios { anvil, replaced, .. } = &Scenarios::record();
    // The port's stray call goes to an account that is paid before it and again after it.
    let dead = "0x000000000000000000000000000000000000dEaD";
    let pay =
        |wei: &str| anvil.send(json!({ "from": anvil.accounts[0], "to": dead, "value": wei }));
    pay("0x1");
    anvil.mine();
    pay("0x2");
    let hash = anvil.send(json!({ "from": anvil.accounts[0], "to": replaced, "data": calldata("identify(bytes32)", &[&alloy_primitives::B256::ZERO]) }));
    pay("0x4");
    anvil.mine();

    for fetch in [&["fetch", "blocks", "5"][..], &["fetch", "tx", &hash.to_string()]] {
        let sandbox = Sandbox::new();
        sandbox.run(&[fetch, &["--rpc-url", &anvil.url]].concat()).passes();
        sandbox.write("port.json", CONTRACTS.artifact("StrayCall").to_string());
        let port = ["--replaces", &replaced.to_string(), "--runtime", "port.json"];
        sandbox
            .run(
                &[
                    &["test", "shadow::", "--fixtures", "fixtures", "--rpc-url", &anvil.url][..],
                    &port,
                ]
                .concat(),
            )
            .passes();
        let saved =
            sandbox.path("fixtures/.fetched").read_dir().unwrap().next().unwrap().unwrap().path();
        assert_eq!(
            sandbox.json(saved.to_str().unwrap())["accounts"][dead.to_lowercase()][0],
            "0x3"
        );
    }
}

#[test]
fn a_node_on_another_chain_supplies_nothing() {
    let scenarios = Scenarios::record();
    let other = shadowtest_testkit::Anvil::start(&[]);
    (0..4).for_each(|_| _ = other.mine());
    scenarios.choose("ReadsSpare", "");
    let ran = scenarios.sandbox.run(&["test", IDENTIFY, "--rpc-url", &other.url]);
    ran.fails().says("slot 0x1 of").says("does not have the recorded block 3");
    assert!(!scenarios.sandbox.path("fixtures/.fetched").exists());
}

#[test]
fn a_block_hash_is_recorded_and_never_invented() {
    let Scenarios { anvil, sandbox, .. } = &Scenarios::record();
    sandbox
        .run(&[
            "fetch",
            "blocks",
            "3",
            "--format",
            "json",
            "--out",
            "json",
            "--rpc-url",
            &anvil.url,
        ])
        .passes();
    let hash = anvil.rpc("eth_getBlockByNumber", json!(["0x1", false]))["hash"].clone();
    assert_eq!(sandbox.json("json/3/delegates.json")["blockHashes"], json!({ "0x1": hash }));
    sandbox.write("json/3/delegates.json", r#"{"delegates":{}}"#);
    sandbox.run(&["test", "--fixtures", "json"]).fails().says("missing the hash of block 1");
    sandbox.run(&["test", "--fixtures", "json", "--rpc-url", &anvil.url]).passes();
}
