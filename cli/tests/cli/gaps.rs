//! What leaves a verdict incomplete, and that each cure works.

use alloy_primitives::{FixedBytes, U256};
use serde_json::json;
use shadowtest_testkit::{Proxy, Reply, calldata};

use crate::fuzz::bank;
use crate::upgrade::Upgrade;
use crate::verdicts::CONTRACTS;

#[test]
fn a_function_that_never_succeeds_is_a_gap_until_it_is_accepted() {
    for (contract, function) in [
        ("Airdrop", "claim(bytes32)"),
        ("Batch", "claimAll(bytes32[])"),
        ("Backdoor", "fallback"),
        ("Commanded", "fallback"),
    ] {
        let upgrade = Upgrade::of(contract);
        let ran = upgrade.choose(contract, "").is("incomplete");
        assert_eq!(ran.trials("FAILED"), ["summary::p"]);
        assert_eq!(upgrade.sandbox.json("certificate.json")["neverSucceeded"], json!([function]));

        upgrade.accept_as_told(&ran, "summary::p").is("passed").says("accepted: untested");
        let untested = upgrade.sandbox.json("certificate.json")["untested"].take();
        assert_eq!(untested, json!([{ "function": function, "reason": "..." }]));
        let page = upgrade.sandbox.read("certificate.html");
        assert!(page.split("</header>").next().unwrap().contains(function));
    }
}

#[test]
fn skipped_checks_exercise_nothing() {
    let upgrade = Upgrade::of("Counter");
    upgrade.choose("Counter", "").is("passed");
    for without in [&["--skip", "fuzz"], &["--seeds", "0"]] {
        upgrade.sandbox.fuzz(without).fails().says("untested = \"show()\"");
    }
    upgrade.sandbox.fuzz(&["--skip", "seed_1"]).passes().says("no verdict: 1 trials were skipped");
}

#[test]
fn mutants_run_on_an_incomplete_port() {
    for (deployed, port) in [("Airdrop", "Airdrop"), ("Configured", "MovedRate")] {
        let upgrade = Upgrade::of(deployed);
        upgrade.choose(port, "");
        let certify = ["certify", "--seeds", "1", "--mutants", "10"];
        upgrade.sandbox.run(&certify).fails().says("verdict: incomplete");
        let mutants = upgrade.sandbox.json("certificate.json")["mutants"].take();
        assert_eq!(mutants["tried"], 10);
        assert!((1..10).contains(&mutants["score"]["part"].as_u64().unwrap()), "{mutants:#}");
    }
}

#[test]
fn a_function_is_tried_in_spare_worlds_before_it_is_given_up() {
    let upgrade = Upgrade::behind_proxy("Upgradeable");
    upgrade.anvil.call(upgrade.contract, "initialize()", &[]);
    upgrade.anvil.mine();
    // It fails, and so shows the owner without exercising the function.
    upgrade.anvil.call(upgrade.contract, "initialize()", &[]);
    let upgrade = upgrade.pinged();
    upgrade.choose("Upgradeable", "constructor = {}");
    let artifact = |port: &str| {
        let mut artifact = CONTRACTS.artifact(port).clone();
        artifact["immutableReferences"] = json!({ "SELF": [] });
        upgrade.sandbox.write("port.json", artifact.to_string());
    };
    artifact("Upgradeable");
    upgrade.is("passed");
    for (port, world) in [
        ("WrongFirstOwner", "empty storage"),
        ("WrongIdentity", "the implementation's own storage"),
    ] {
        upgrade.choose(port, "constructor = {}");
        artifact(port);
        upgrade.is("differs").says(&format!("1 call from {world}")).says("was made up");
    }
}

#[test]
fn state_that_nobody_knows_is_a_gap_until_a_node_supplies_it() {
    let upgrade = Upgrade::of("Configured");
    let fetched = upgrade.sandbox.path("fixtures/.fetched");
    for (port, really) in [
        ("MovedRate", "differs"),
        ("DoubledRate", "differs"),
        ("ShiftedField", "differs"),
        ("MovedOwner", "differs"),
        ("CopiedRate", "passed"),
        ("MagicSpare", "passed"),
        ("OtherTreasury", "passed"),
    ] {
        let _ = std::fs::remove_dir_all(&fetched);
        upgrade.choose(port, "").is("incomplete").says("was made up").says("ETH_RPC_URL");
        assert!(!upgrade.sandbox.path("shadowtest-failures").exists(), "{port}");
        upgrade.with_node_is(really);
        upgrade.choose(port, "").is(really);
    }
}

#[test]
fn fuzzing_fetches_within_its_budget_and_only_once() {
    let upgrade = Upgrade::of("Configured");
    let node = Proxy::start(&upgrade.anvil.url, |_| Reply::Forward);
    upgrade.choose("CopiedRate", "");
    // The state is that of the recorded block, whatever has become of it since.
    let word = U256::from(31).to_be_bytes::<32>();
    upgrade.anvil.mine();
    upgrade.anvil.rpc("anvil_setStorageAt", json!([upgrade.contract, "0x3", FixedBytes(word)]));
    upgrade.sandbox.fuzz(&["--rpc-url", &node.url]).passes();
    let reads = node.count("eth_getStorageAt") + node.count("eth_getCode");
    assert!((1..=4096).contains(&reads), "{reads}");
    let asked = node.count("eth_getStorageAt");
    upgrade.sandbox.fuzz(&["--rpc-url", &node.url]).passes();
    assert_eq!(node.count("eth_getStorageAt"), asked);
}

#[test]
fn a_node_that_fails_leaves_the_gap_and_cannot_drive_the_terminal() {
    let upgrade = Upgrade::of("Configured");
    let node = Proxy::start(&upgrade.anvil.url, |request| match &*request.method {
        "eth_getStorageAt" => Reply::Error(-32000, "\u{1b}[2Jgone\u{9b}0m"),
        _ => Reply::Forward,
    });
    upgrade.choose("MovedRate", "");
    let ran = upgrade.sandbox.fuzz(&["--rpc-url", &node.url]).fails().says("verdict: incomplete");
    ran.says("The node did not supply it")
        .says("\\u{1b}[2Jgone")
        .omits("\u{1b}[2J")
        .omits("\u{9b}");
}

#[test]
fn a_read_that_changes_nothing_is_no_gap() {
    Upgrade::of("Configured").choose("IdleRead", "").is("passed");
}

#[test]
fn a_node_does_not_settle_a_mapping_by_a_few_of_its_keys() {
    Upgrade::of("Configured").choose("MovedMapping", "").with_node_is("incomplete");
}

#[test]
fn a_reopened_initialiser_does_not_pass() {
    let upgrade = Upgrade::of("Initialised");
    let accept =
        "accept = [{ slot = 1, reason = 'old' }, { slot = 2, new = true, reason = 'new' }]";
    upgrade.choose("Reopened", accept).is("incomplete").says("slot 0x1 of");
    upgrade.with_node_is("differs").says("initialize()").omits("made up");
}

#[test]
fn a_moved_variable_is_a_gap_without_recordings_too() {
    let sandbox = bank("Bank", "fuzz.runs = 200");
    for (file, name) in [("deployed.hex", "Configured"), ("port.hex", "MovedRate")] {
        sandbox.write(file, CONTRACTS.artifact(name).to_string());
    }
    sandbox.has_verdict("incomplete", &[]).says("[port.p.fuzz.accounts.contract]");
    sandbox.write("port.hex", sandbox.read("deployed.hex"));
    sandbox.has_verdict("passed", &[]);
    assert!(sandbox.read("certificate.html").contains("generated calls alone"));
}

#[test]
fn the_port_is_fuzzed_behind_a_proxy_that_does_not_forward_the_last_call() {
    let upgrade = Upgrade::behind_proxy("Stoppable");
    let stop = FixedBytes::<4>::from_slice(&calldata("stop(bytes4)", &[&"0x00000000"])[..4]);
    upgrade.anvil.call(upgrade.contract, "stop(bytes4)", &[&stop]);
    upgrade.record();
    upgrade.choose("OpenToAll", "").is("differs").says("hand(");
    upgrade.choose("Stoppable", "").is("passed");
}

#[test]
fn generated_calls_that_never_run_the_port_are_a_gap() {
    let upgrade = Upgrade::behind_proxy("Stoppable");
    upgrade.anvil.call(upgrade.contract, "hand(address)", &[&upgrade.contract]);
    upgrade.anvil.call(upgrade.contract, "stop(bytes4)", &[&"0xffffffff"]);
    upgrade.record();
    let untested = "accept = [{ untested = 'hand(address)', reason = 'r' }]";
    // With a world of its own, fuzzing does not go back to the state before the proxy stopped.
    upgrade.choose("OpenToAll", &format!("{untested}\nfuzz.accounts.other = {{}}"));
    upgrade.sandbox.fuzz(&["fuzz::"]).fails().says("no generated call ran the port");
}

#[test]
fn a_proxy_that_is_pointed_elsewhere_runs_that_code_on_both_sides() {
    let upgrade = Upgrade::behind_proxy("Counter");
    let other = upgrade.anvil.deploy(&CONTRACTS.creation("Airdrop"), &[], U256::ZERO);
    let upgrade = upgrade.pinged();
    let world =
        format!("fuzz.variants.moved = [{{ call = 'point(address)', args = ['{other}'] }}]");
    upgrade.choose("Counter", &world).is("passed");
}

#[test]
fn a_port_that_cannot_be_put_in_place_fails_every_check() {
    let upgrade = Upgrade::of("Pinged");
    upgrade.choose("Migrating", "migration = [{ call = 'missing()' }]");
    let ran = upgrade.is("incomplete");
    let kinds = ran.trials("FAILED").into_iter().map(|trial| trial.split("::").next().unwrap());
    assert!(kinds.eq(["fuzz", "fuzz", "fuzz_block", "shadow", "summary"]), "{}", ran.text);
    upgrade.sandbox.fuzz(&["mutant::", "--mutants", "3"]).fails().says("must pass first");
}

#[test]
fn entries_that_no_session_fills_are_tried_with_other_values() {
    let upgrade = Upgrade::of("RightLedger");
    upgrade.choose("RightLedger", "").is("passed");
    for port in ["WrongRate", "WrongSum", "WrongTotal"] {
        upgrade.choose(port, "").with_node_is("incomplete").says("was made up");
    }
    // A world of the manifest says nothing about the state that it leaves out.
    upgrade.choose("WrongRate", "fuzz.setup = [{ call = 'ping()' }]").is("incomplete");
}

#[test]
fn entries_of_another_contract_are_tried_too() {
    let upgrade = Upgrade::of("Rewarding");
    upgrade.choose("Rewarding", "").with_node_is("passed");
    upgrade.choose("Overpaying", "").with_node_is("incomplete").says("was made up");
}

#[test]
fn a_constant_in_place_of_an_unknown_variable_is_a_gap_that_a_node_closes() {
    let upgrade = Upgrade::of("StoredDecimals");
    upgrade.choose("ConstantDecimals", "").is("incomplete").says("may differ only because");
    upgrade.with_node_is("passed");
    // A proof covers any storage, but for a variable that nothing can write.
    let proved = upgrade.sandbox.prove(&["--rpc-url", &upgrade.anvil.url]).passes();
    proved.says("given storage[1] == 0x12, which neither code can change");
}

#[test]
fn a_migration_does_not_close_the_initialiser_of_a_fresh_deployment() {
    let upgrade = Upgrade::behind_proxy("Versioned");
    upgrade.anvil.call(upgrade.contract, "initialize()", &[]);
    upgrade.anvil.mine();
    let manifest = "migration = [{ call = 'reinitialize()' }]\naccept = [\
        { slot = 1, reason = 'r' }, { new_function = 'reinitialize()', reason = 'r' }]";
    upgrade.pinged().choose("Reinitialized", manifest).with_node_is("passed");
}
