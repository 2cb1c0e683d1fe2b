//! Base: deposits, its fees, blocks that share a time, and running beside Ethereum.

use alloy_primitives::{Address, B256, U256};
use serde_json::{Value, json};
use shadowtest_testkit::example::Example;
use shadowtest_testkit::{Anvil, calldata};

use super::{Client, Fork, events, eventually, hex};
use crate::common::{Sandbox, recordings, repository, serve};

const L1_BLOCK: &str = "0x4200000000000000000000000000000000000015";
const NEWCOMER: Address = Address::repeat_byte(0x77);

/// With prices for L1 and for the operator.
fn base(arguments: &[&str]) -> Anvil {
    let anvil = Anvil::start(&[&["--network", "optimism"], arguments].concat());
    let scalars = (U256::from(1368) << 96) | (U256::from(810_949) << 64);
    for (slot, word) in [
        (1, U256::from(10_u64.pow(9))),
        (3, scalars),
        (7, U256::from(5)),
        (8, (U256::from(3_000_000) << 64) | U256::from(77)),
    ] {
        anvil.rpc("anvil_setStorageAt", json!([L1_BLOCK, hex(slot), B256::from(word)]));
    }
    anvil.mine();
    anvil
}

fn deposit(anvil: &Anvil, source: u8, mut fields: Value) -> B256 {
    (fields["type"], fields["sourceHash"]) = (json!("0x7e"), json!(B256::repeat_byte(source)));
    (fields["isSystemTx"], fields["from"]) = (json!(false), json!(anvil.accounts[6]));
    anvil.send(fields)
}

#[test]
fn base_is_fetched_replayed_and_shadowed() {
    for chain in ["8453", "31337"] {
        let (sandbox, anvil) = (Sandbox::new(), base(&["--chain-id", chain]));
        let vault = Example::deploy(&anvil).vault;
        let call = |from: Address| json!({ "from": from, "to": vault, "value": "0x100000", "data": calldata("deposit()", &[]) });
        let mut minting = call(NEWCOMER);
        minting["mint"] = json!("0x900000");
        for (source, fields) in (1..).zip([
            minting,
            json!({ "to": vault, "mint": "0x5", "data": calldata("withdraw(uint256)", &[&U256::MAX]) }),
            json!({ "mint": "0x5", "data": "0x5f5ff3" }),
            json!({ "mint": "0x5", "data": "0xfe" }),
        ]) {
            deposit(&anvil, source, fields);
            anvil.send(call(anvil.accounts[usize::from(source)]));
            anvil.rpc("evm_mine", json!([1_790_000_000]));
        }
        let fetch = |url: &str, out| {
            sandbox.run(&["fetch", "blocks", "7", "4", "--out", out, "--rpc-url", url]).passes()
        };
        fetch(&anvil.url, "blocks");
        let config = repository("ports/vault/shadowtest.toml");
        let ran = sandbox.fuzz(&["--config", &config, "--fixtures", "blocks"]).passes();
        assert_eq!(
            ran.trials("ok").iter().filter(|name| name.starts_with("shadow::")).count(),
            6,
            "{}",
            ran.text
        );

        // Served again, its receipts state the fees, as a real node's do.
        let (recorded, server) =
            (recordings(&sandbox.path("blocks")), serve(&sandbox.path("blocks")));
        let charged = &recorded[0].transactions[1];
        assert!(
            recorded[0].transactions[0].is_deposit() && !charged.rollup.unwrap().l1_fee.is_zero()
        );
        assert!(Client(server.url()).receipt(charged.hash)["l1Fee"].is_string());
        fetch(&server.url(), "again");
        assert!(recordings(&sandbox.path("again")) == recorded);
    }
}

#[test]
fn both_chains_run_from_one_manifest_and_base_charges_its_fees() {
    let (sandbox, ethereum, base) =
        (Sandbox::new(), Anvil::start(&[]), base(&["--chain-id", "8453"]));
    sandbox.write("shadowtest.toml", format!(
        "[mirage]\nport = 0\npoll_ms = 5\n[mirage.chains.ethereum]\nrpc_url = '{}'\n[mirage.chains.base]\nrpc_url = '{}'",
        ethereum.url, base.url
    ));
    let start = || Fork::spawn(&sandbox, &mut sandbox.shadowtest(&["mirage"]), 2);
    let forks = start();
    let [on_ethereum, on_base] = &forks.chains[..] else { panic!() };
    assert_eq!([on_ethereum, on_base].map(|fork| fork.status()["chainId"].take()), [31337, 8453]);

    // The same transfer is made locally by one account and upstream by another.
    let transfer = |from| json!({ "from": from, "to": NEWCOMER, "value": "0x1", "gas": hex(50_000), "gasPrice": hex(2_000_000_000) });
    on_base.send(transfer(base.accounts[9]));
    deposit(&base, 1, json!({ "to": NEWCOMER, "mint": "0x10", "value": "0x10" }));
    base.send(transfer(base.accounts[8]));
    on_base.step(&base);
    assert_eq!(on_base.balance(base.accounts[9]), on_base.balance(base.accounts[8]));
    assert_eq!(
        (on_base.balance(NEWCOMER), on_base.status()["stats"]["divergences"].take()),
        (U256::from(18), json!(0))
    );
    let vault = "0x420000000000000000000000000000000000001a".parse().unwrap();
    assert_eq!(on_base.balance(vault), Client::of(&base).balance(vault) * U256::from(2));

    (0..4).for_each(|_| on_ethereum.step(&ethereum));
    assert!(on_ethereum.balance(NEWCOMER).is_zero());
    drop(forks);
    let forks = start();
    assert_eq!(
        forks.chains.iter().map(|fork| fork.status()["block"].take()).collect::<Vec<_>>(),
        [4, 2]
    );
    assert_eq!(events(&sandbox, "local_transaction")[0]["chain"], "base");
    assert_eq!(sandbox.path(".mirage/logs").read_dir().unwrap().count(), 2);
    sandbox
        .run(&["mirage", "--state", "other", "--chain", "ethereum", "--rpc-url", &base.url])
        .fails()
        .says("upstream is base");
}

/// No anvil charges by Jovian's formula, so this is held against the formula itself.
#[test]
fn since_jovian_the_operators_scalar_counts_hundreds_of_wei() {
    let (sandbox, anvil) = (Sandbox::new(), base(&["--chain-id", "8453"]));
    anvil.rpc("anvil_setCoinbase", json!(["0x4200000000000000000000000000000000000011"]));
    anvil.mine();
    let fork = Fork::following(&sandbox, &anvil.url, &["--mode", "none"]);
    fork.send(json!({ "from": anvil.accounts[9], "to": NEWCOMER, "gas": hex(50_000) }));
    let vault = "0x420000000000000000000000000000000000001b".parse().unwrap();
    assert_eq!(fork.balance(vault), U256::from(21_000_u64 * 3_000_000 * 100 + 77));
}

#[test]
fn a_native_token_precompile_is_named_for_its_transaction_alone() {
    const FACTORY: &str = "0xB20f000000000000000000000000000000000000";
    let (sandbox, anvil) = (Sandbox::new(), base(&["--chain-id", "8453"]));
    let (fork, sender) = (Fork::following(&sandbox, &anvil.url, &[]), anvil.accounts[1]);
    fork.rpc("anvil_setBalance", json!([sender, U256::MAX >> 8]));
    fork.refuses("eth_call", json!([{ "to": FACTORY }]), "cannot run locally");
    let native = anvil.send(json!({ "from": sender, "to": FACTORY }));
    let next = anvil.send(json!({ "from": sender, "to": NEWCOMER }));
    fork.step(&anvil);
    let divergences = fork.rpc("mirage_divergences", json!([]));
    assert!(
        divergences[0]["reason"].as_str().unwrap().contains(FACTORY) && divergences[1].is_null()
    );
    eventually(|| fork.receipt(next)["status"] == "0x1");
    let unchanged = Fork::following(
        &sandbox,
        &anvil.url,
        &["--mode", "all", "--from-block", "1", "--state", "all"],
    );
    unchanged.rpc("evm_mine", json!([]));
    assert_eq!(unchanged.rpc("mirage_divergences", json!([])), json!([]));

    sandbox.run(&["fetch", "blocks", "2", "--out", "blocks", "--rpc-url", &anvil.url]).passes();
    let ran = sandbox
        .run(&["test", "--fixtures", "blocks", "replay::"])
        .fails()
        .says("native token precompile");
    assert_eq!(
        (ran.trials("FAILED"), ran.trials("ok").len()),
        (vec![&*format!("replay::2::0::{native}")], 1)
    );
}

#[test]
fn a_deposit_has_all_its_gas_under_osakas_cap() {
    let (sandbox, anvil) = (Sandbox::new(), base(&["--chain-id", "8453"]));
    // A development node has no cap, so the block is made to look like the sequencer's.
    anvil.rpc("anvil_setCoinbase", json!(["0x4200000000000000000000000000000000000011"]));
    // It stores the gas that it has left.
    deposit(&anvil, 1, json!({ "gas": hex(25_000_000), "data": "0x5a5f55" }));
    anvil.mine();
    sandbox.run(&["fetch", "blocks", "2", "--rpc-url", &anvil.url]).passes();
    sandbox.run(&["test", "--fixtures", "fixtures", "replay::"]).passes();
}
