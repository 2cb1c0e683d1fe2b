//! Fuzzing a contract from its bytecode alone, and mutating real transactions.

use alloy_primitives::U256;
use shadowtest::fuzz::{Cause, Extension, Fuzzer, Step};
use shadowtest::proptest::prelude::*;
use shadowtest::recording::RecordingSet;
use shadowtest::{Config, Options};
use shadowtest_testkit::{Anvil, Proxy, Reply, calldata};

use crate::builds::foundry_project;
use crate::common::{Ran, Sandbox, VAULT, repository};
use crate::verdicts::CONTRACTS;

/// `port` against the bank, both as bare hex.
pub(crate) fn bank(port: &str, more: &str) -> Sandbox {
    pair("Bank", port, more)
}

pub(crate) fn pair(deployed: &str, port: &str, more: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for (file, name) in [("deployed.hex", deployed), ("port.hex", port)] {
        sandbox.write(
            file,
            CONTRACTS.artifact(name)["evm"]["deployedBytecode"]["object"].as_str().unwrap(),
        );
    }
    sandbox.write(
        "shadowtest.toml",
        format!("[port.p]\nreplaces = 'deployed.hex'\nruntime = 'port.hex'\n{more}"),
    );
    sandbox
}

fn saved(sandbox: &Sandbox, ending: &str) -> Vec<std::path::PathBuf> {
    let files = sandbox
        .path("shadowtest-failures/p")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    files.filter(|file| file.to_str().unwrap().ends_with(ending)).collect()
}

#[test]
fn each_hidden_fault_is_found_and_shrunk() {
    for (port, calls) in [
        ("OwnerOnly", 1),
        ("Multiplied", 1),
        ("Divided", 1),
        ("Remainder", 1),
        ("Masked", 1),
        ("Signed", 1),
        ("OffByOne", 1),
        ("UsesOrigin", 1),
        ("Unguarded", 1),
        ("Late", 2),
        ("KeepsItsLock", 2),
        ("Replayable", 1),
        ("Stingy", 1),
        ("SkipsEmptyPayments", 1),
        ("AcceptsShortCalls", 1),
    ] {
        let ran = bank(port, "").fuzz(&["fuzz::"]);
        assert_eq!(ran.trials("FAILED").len(), 2, "{port}:\n{}", ran.text);
        assert_eq!(
            ran.text.matches(&format!("----\n{calls} call")).count(),
            2,
            "{port}:\n{}",
            ran.text
        );
    }
}

#[test]
fn a_seed_gives_the_same_result_on_any_number_of_threads() {
    let totals = |threads| {
        let ran = bank("SameBank", "")
            .fuzz(&["--seeds", "3", "--runs", "300", "--test-threads", threads])
            .passes();
        ran.stdout.split_once("under fuzzing").unwrap().1.to_owned()
    };
    assert!(totals("1").contains("22,367 generated calls"), "{}", totals("1"));
    assert_eq!(totals("1"), totals("3"));
}

#[test]
fn a_failure_is_saved_and_run_first() {
    let sandbox = bank("Divided", "");
    let first = sandbox.fuzz(&["--seeds", "1", "fuzz::"]).fails();
    // One call could not find it again.
    let again = sandbox.fuzz(&["--seeds", "1", "--runs", "1", "--steps", "1", "fuzz::"]).fails();
    assert_eq!(first.report("fuzz::p::seed_0"), again.report("fuzz::p::seed_0"));
    assert_eq!(saved(&sandbox, ".json").len(), 1);
    sandbox.write("port.hex", sandbox.read("deployed.hex"));
    sandbox.fuzz(&["--seeds", "1", "--runs", "1", "fuzz::"]).passes();
}

#[test]
fn an_exported_failure_fails_under_forge_for_the_port_alone() {
    let ports = [
        "OwnerOnly",
        "UsesOrigin",
        "Unguarded",
        "Late",
        "KeepsItsLock",
        "Replayable",
        "Stingy",
        "SkipsEmptyPayments",
    ];
    assert_exports_fail_for_the_port_alone(&ports.map(|port| {
        let sandbox = bank(port, "");
        sandbox.fuzz(&["--seeds", "1", "fuzz::"]).fails();
        (port, sandbox)
    }));
}

/// Runs under forge the failure that each port has saved in its sandbox.
pub(crate) fn assert_exports_fail_for_the_port_alone(ports: &[(&str, Sandbox)]) {
    let project = Sandbox::new();
    foundry_project(&project);
    for (port, sandbox) in ports {
        project.write(
            &format!("test/{port}.t.sol"),
            std::fs::read(&saved(sandbox, ".t.sol")[0]).unwrap(),
        );
    }
    let ran = Ran::of(project.command("forge").args(["test", "--json"])).fails();
    let results: serde_json::Value = serde_json::from_str(&ran.stdout).expect(&ran.text);
    for (port, _) in ports {
        let tests = &results[format!("test/{port}.t.sol:CounterexampleTest")]["test_results"];
        let statuses =
            ["test_deployed()", "test_port()"].map(|test| tests[test]["status"].as_str());
        assert_eq!(
            statuses,
            [Some("Success"), Some("Failure")],
            "{port}: {:#}",
            tests["test_deployed()"]["reason"]
        );
    }
}

#[test]
fn a_malformed_call_fails_with_the_lines_that_accept_its_group() {
    let sandbox = bank("Bank", "");
    // The same code, but that it returns at once if the first argument of `move` is a dirty address.
    let code = sandbox.read("deployed.hex");
    let selector = alloy_primitives::hex::encode(
        &calldata("move(address,uint256)", &[&crate::common::VAULT, &0])[..4],
    );
    let end = code.len() / 2 + 33;
    let check = format!(
        "5b5f3560e01c63{selector}1460043560a01c151516604336111661{:04x}576080604052600456",
        end + 38
    );
    assert_eq!(check.len() / 2, 38);
    sandbox
        .write("port.hex", format!("61{end:04x}565b{}{}{check}5b00", &code[10..], "00".repeat(33)));
    let ran = sandbox.fuzz(&["fuzz::"]).fails().says("calls = \"dirty-addresses\"");
    let lines = ran.text.split_once("whole group:\n").unwrap().1.split_once("\n\nSaved").unwrap().0;
    sandbox.write("shadowtest.toml", sandbox.read("shadowtest.toml") + lines);
    sandbox.fuzz(&["fuzz::"]).passes().says("accepted in");
}

#[test]
fn a_world_is_described_as_data() {
    let world = "[port.p.fuzz]\nruns = 20\nsetup = [{ from = 'boss', call = 'setLimit(uint256)', args = [5] }]\n\
        accounts = { boss = {}, contract = { storage = { 0 = 'boss', '2[alice]' = '3 ether' } } }\n\
        variants.spent = [{ call = 'move(address,uint256)', args = ['bob', '3 ether'] }]";
    bank("SameBank", world).fuzz(&[]).passes();
    for (from, to, words) in [
        ("0 = 'boss'", "0 = 'bob'", "setup[0]: it fails"),
        ("'2[alice]'", "'2[bob]'", "variants.spent[0]: it fails"),
        ("0 = 'boss'", "0 = 'bos'", "accounts.contract: `bos` is neither"),
        (
            "boss = {}",
            "boss = { address = '0x0000000000000000000000000000000000000004' }",
            "is a precompile",
        ),
        ("runs = 20", "runs = 0", "runs must be from 1"),
    ] {
        bank("SameBank", &world.replace(from, to)).fuzz(&[]).fails().says(words);
    }
}

#[test]
fn invariants_and_strategies_are_written_in_rust() {
    let sandbox = bank("SameBank", "");
    let config = Config::load(&Options { home: sandbox.path(""), ..Options::default() }).unwrap();
    let fuzz = |extension: Extension| {
        let (spec, recording_set) = (&config.ports[0], RecordingSet::default());
        let extension = extension.invariant("no secret", |call| {
            alloy_primitives::keccak256(call.slot(1).to_be_bytes::<32>()) != *SECRET_HASH
        });
        Fuzzer::new(
            &spec.fuzz,
            spec.load().unwrap().into(),
            &recording_set,
            &config.project.backfill,
            extension,
        )
        .unwrap()
        .seed(0, false)
        .unwrap()
        .failure
    };
    const SECRET: u64 = 0x7e57_ab1e_5ec2_e701;
    static SECRET_HASH: std::sync::LazyLock<alloy_primitives::B256> =
        std::sync::LazyLock::new(|| {
            alloy_primitives::keccak256(U256::from(SECRET).to_be_bytes::<32>())
        });
    assert!(fuzz(Extension::default()).is_none());
    let failure = fuzz(Extension::default().strategy(|scene| {
        let (from, to) = (scene.account("alice"), scene.contract);
        (SECRET - 9..SECRET + 9).prop_map(move |limit| {
            vec![Step {
                from,
                to,
                input: calldata("setLimit(uint256)", &[&limit]),
                ..Step::default()
            }]
        })
    }));
    let failure = failure.unwrap();
    assert!(matches!(&failure.cause, Cause::Invariant(name) if name == "no secret"));
    assert_eq!(failure.steps.len(), 1);
}

#[test]
fn a_call_is_mutated_in_flight_with_its_real_sender() {
    // The vault's port, but that it ignores a contract's transfers to the zero address. No calldata
    // for the exchange leads to one.
    let sandbox = Sandbox::new();
    let source = std::fs::read_to_string(repository("ports/vault/src/LeanVault.sol")).unwrap();
    sandbox.write("LeanVault.sol", source.replace("if (allowed != type(uint256).max) {", "if (to == address(0) && msg.sender.code.length > 0) return true;\nif (allowed != type(uint256).max) {"));
    let manifest = format!(
        "[port.p]\nreplaces = '{}'\nbuild = {{ tool = 'solc', source = 'LeanVault.sol', settings.optimizer.enabled = true }}",
        crate::common::VAULT
    );
    sandbox.write("shadowtest.toml", manifest);

    let anvil = Anvil::start(&[]);
    let example = shadowtest_testkit::example::Example::deploy(&anvil);
    anvil.send(serde_json::json!({ "from": anvil.accounts[0], "to": example.vault, "value": "0x1000", "data": calldata("deposit()", &[]) }));
    anvil.call(example.vault, "approve(address,uint256)", &[&example.exchange, &U256::MAX]);
    anvil.mine();
    anvil.call(example.exchange, "sell(uint256,uint256)", &[&1000, &0]);
    sandbox.run(&["fetch", "blocks", &anvil.mine().to_string(), "--rpc-url", &anvil.url]).passes();

    let ran =
        sandbox.fuzz(&["--fixtures", "fixtures", "--seeds", "0", "--mutations", "2000"]).fails();
    assert!(
        matches!(ran.trials("FAILED")[..], [trial, "summary::p"] if trial.starts_with("fuzz_block::p::7::0::0x")),
        "{}",
        ran.text
    );
    ran.says(&format!("1. {:#x} calls {:#x} transferFrom(", example.exchange, example.vault));

    sandbox.write("LeanVault.sol", source);
    let mutate = ["--fixtures", "fixtures", "fuzz_block::"];
    sandbox.fuzz(&mutate).passes().says("read unknown state as empty");
    let node = Proxy::start(&anvil.url, |_| Reply::Forward);
    sandbox
        .fuzz(&[&mutate[..], &["--rpc-url", &node.url]].concat())
        .passes()
        .omits("unknown state");
    assert!(node.count("eth_getStorageAt") > 0);
    sandbox.fuzz(&mutate).passes().omits("unknown state");
}

#[test]
fn a_summary_alone_does_not_pass_a_port_that_fuzzing_fails() {
    bank("OffByOne", "")
        .fuzz(&["summary::"])
        .fails()
        .says("2 trials fail. The first is fuzz::p::seed_0:\n\n1 call");
    bank("Bank", "").fuzz(&["summary::"]).passes();
}

#[test]
fn a_function_that_the_deployed_code_has_is_not_new() {
    let selectors = CONTRACTS.artifact("Bank")["abi"].clone();
    let abi: alloy_json_abi::JsonAbi = serde_json::from_value(selectors).unwrap();
    let old = abi.functions().next().unwrap().signature();
    bank("OwnerOnly", &format!("[[port.p.accept]]\nnew_function = '{old}'\nreason = 'r'"))
        .fuzz(&["fuzz::"])
        .fails()
        .says("names a function that the deployed code has");
}

#[test]
fn a_file_of_deployed_code_cannot_contradict_the_recordings() {
    let (sandbox, port) = (Sandbox::new(), repository("ports/vault/artifact.json"));
    sandbox.write(
        "shadowtest.toml",
        format!("[port.p]\nreplaces = '{VAULT}'\nruntime = '{port}'\nfuzz.deployed = '{port}'"),
    );
    sandbox
        .fuzz(&["fuzz::", "--fixtures", &repository("fixtures/recordings")])
        .fails()
        .says("is not the code that the recordings have");
}

#[test]
fn what_is_left_in_transient_storage_fails_only_where_a_later_call_shows_it() {
    bank("KeepsItsLock", "")
        .fuzz(&["fuzz::"])
        .fails()
        .says("in one transaction with the one before");
    for port in ["ReleasesItsLock", "LeavesScratch"] {
        bank(port, "").fuzz(&["fuzz::"]).passes();
    }
}

#[test]
fn a_mutated_call_finds_transient_storage_as_the_real_one_did() {
    let (sandbox, anvil) = (bank("WrongBehindGate", ""), Anvil::start(&[]));
    let gate = anvil.deploy(&CONTRACTS.creation("Gate"), &[], U256::ZERO);
    anvil.call(gate, "unlock()", &[]);
    sandbox.run(&["fetch", "blocks", &anvil.mine().to_string(), "--rpc-url", &anvil.url]).passes();
    let gate = gate.to_string();
    let ran = sandbox.fuzz(&["--fixtures", "fixtures", "--replaces", &gate, "--seeds", "0"]);
    assert!(
        matches!(ran.trials("FAILED")[..], [it, "summary::p"] if it.starts_with("fuzz_block::")),
        "{}",
        ran.text
    );
}

#[test]
fn an_absurd_signature_is_refused_or_named_and_a_long_one_is_called() {
    let with_function = |name: &str, kind: &str| {
        let sandbox = bank("Bank", "fuzz.runs = 100");
        let inputs = serde_json::json!([{ "name": "", "type": kind }]);
        let abi = serde_json::json!([{ "type": "function", "name": name, "inputs": inputs, "outputs": [] }]);
        // Both codes take any call. The port also logs if the calldata is longer than 48 KiB.
        let port =
            serde_json::json!({ "abi": abi, "deployedBytecode": "0x61c0003611600957005b5f5fa0" });
        sandbox.write("deployed.hex", "0x00");
        sandbox.write("port.hex", port.to_string());
        sandbox
    };
    with_function("f", "uint256[2000]").has_verdict("differs", &[]);
    for kind in
        ["uint256[4000000000][]", "uint256[4000000000][4000000000][4000000000]", "bytes[5000]"]
    {
        with_function("f", kind).has_verdict("incomplete", &[]).says("over the 128 KiB");
    }
    with_function(&"f".repeat(100_000), "bool").fuzz(&[]).fails().says("over the limit of 16 KiB");
    let nested = format!("bool{}", "[]".repeat(5_000));
    with_function("f", &nested).fuzz(&[]).fails().says("over 32 dimensions");
}
