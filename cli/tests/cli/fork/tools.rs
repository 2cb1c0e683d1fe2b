//! Foundry, Hardhat, web3.py and alloy, on a fork that has Ethereum's chain id.

use alloy_primitives::{Address, B256, U256};
use alloy_provider::ext::AnvilApi;
use alloy_provider::{Provider, ProviderBuilder};
use serde_json::json;
use shadowtest_testkit::{Anvil, tools};

use super::Fork;
use crate::builds::foundry_project;
use crate::common::{Ran, Sandbox, repository};

const FRIEND: Address = Address::repeat_byte(0x77);
const KEY: &str = "0x2a871d0798f97d79848a013d4936a73bf4cc922c825d33c1cf7073dff6d409c6";

/// A fork that has followed a block with two real payments, and has then been detached.
fn after_payments(sandbox: &Sandbox) -> (Anvil, Fork, B256) {
    let anvil = Anvil::start(&["--chain-id", "1", "--number", "25000000"]);
    let fork = Fork::following(sandbox, &anvil.url, &[]);
    let pay = |wei| anvil.send(json!({ "from": anvil.accounts[1], "to": FRIEND, "value": wei }));
    let [_, second] = ["0x1", "0x2"].map(pay);
    fork.step(&anvil);
    fork.rpc("mirage_detach", json!([]));
    (anvil, fork, second)
}

#[test]
fn forge_and_cast_replay_real_transactions_and_never_keep_old_state() {
    let sandbox = Sandbox::new();
    let (anvil, fork, transaction) = after_payments(&sandbox);
    foundry_project(&sandbox);
    std::fs::remove_dir_all(sandbox.path("src")).unwrap();
    sandbox.write(
        "test/Forked.sol",
        std::fs::read(repository("cli/tests/contracts/Forked.sol")).unwrap(),
    );
    let run = |program: &str, arguments: &[&str], now: u64| {
        let mut command = sandbox.command(program);
        command.env("HOME", sandbox.path("")).env("FORK", &fork.0).env("NOW", now.to_string());
        command.envs([("TRANSACTION", &*transaction.to_string()), ("BEFORE", "1"), ("AFTER", "3")]);
        Ran::of(command.args(arguments)).passes()
    };
    let test = |url: &str, now| run("forge", &["test", "--fork-url", url], now).says("2 passed");
    test(&fork.0, 3);
    assert!(sandbox.path(".foundry/cache/rpc/mainnet/25000001").exists());
    // The block stays the same, and so does its header on the real chain.
    fork.rpc("anvil_setBalance", json!([FRIEND, 10]));
    test(&fork.0, 10);
    test(&anvil.url, 3);
    let script = [
        "script",
        "test/Forked.sol:Pay",
        "--broadcast",
        "--rpc-url",
        &fork.0,
        "--private-key",
        KEY,
    ];
    run("forge", &script, 0);
    test(&fork.0, 110);
    let replay = ["run", &transaction.to_string(), "--rpc-url", &fork.0, "--disable-labels"];
    run("cast", &replay, 0).says("Gas used: 21000");
}

#[test]
fn hardhats_helpers_and_viems_test_client_work() {
    let sandbox = Sandbox::new();
    let (_anvil, fork, _) = after_payments(&sandbox);
    let (folder, path) = tools::hardhat();
    // Hardhat looks for its plugins from the project's folder, and only in a package of modules.
    std::os::unix::fs::symlink(folder.join("node_modules"), sandbox.path("node_modules")).unwrap();
    sandbox.write("package.json", r#"{ "type": "module" }"#);
    sandbox
        .write("test.ts", std::fs::read(repository("cli/tests/clients/hardhat.test.ts")).unwrap());
    tools::run(sandbox.command("tsx").env("PATH", path).args(["test.ts", &fork.0]));
}

#[test]
fn web3_py_works_unmodified() {
    let sandbox = Sandbox::new();
    let (_anvil, fork, transaction) = after_payments(&sandbox);
    let script = repository("cli/tests/clients/web3_client.py");
    tools::run(sandbox.command("python").args([&script, &fork.0, KEY, &transaction.to_string()]));
}

#[test]
fn alloys_provider_works_unmodified() {
    let sandbox = Sandbox::new();
    let (anvil, fork, transaction) = after_payments(&sandbox);
    let client = async {
        let node = ProviderBuilder::new().connect_http(fork.0.parse()?);
        let snapshot = node.anvil_snapshot().await?;
        let payment = json!({ "from": anvil.accounts[9], "to": FRIEND, "value": "0x4" });
        let receipt = node.send_transaction(super::parse(payment)).await?.get_receipt().await?;
        assert!(receipt.status() && node.get_balance(FRIEND).await? == U256::from(7));
        assert!(node.anvil_revert(snapshot).await?);

        let block = node.get_block_by_number(25_000_001.into()).full().await?.unwrap();
        assert_eq!(block.transactions.hashes().last(), Some(transaction));
        assert_eq!(node.anvil_node_info().await?.current_block_hash, block.hash());
        assert_eq!(
            node.anvil_metadata().await?.forked_network.unwrap().fork_block_number,
            25_000_000
        );
        let payload = super::parse(json!({ "blockStateCalls": [{ "calls": [{ "to": FRIEND }] }] }));
        assert_eq!(node.simulate(&payload).await?[0].calls[0].gas_used, 21_000);
        assert_eq!(node.get_account_info(FRIEND).await?.balance, U256::from(3));
        Ok::<(), Box<dyn std::error::Error>>(())
    };
    tokio::runtime::Runtime::new().unwrap().block_on(client).unwrap();
}
