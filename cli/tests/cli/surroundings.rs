//! Faults that show only with certain callees, callers, blocks or values, and long campaigns.

use alloy_primitives::{Address, Bytes, U256};
use serde_json::json;
use shadowtest::fuzz::{Sequences, Step};
use shadowtest::json_abi::JsonAbi;
use shadowtest::proptest::test_runner::{Config, TestError, TestRunner};
use shadowtest_testkit::{Anvil, calldata};

use crate::common::Sandbox;
use crate::fuzz::{assert_exports_fail_for_the_port_alone, pair};
use crate::verdicts::CONTRACTS;

#[test]
fn each_fault_is_found_from_bytecode_alone_and_fails_under_forge() {
    let faults = [
        ("IgnoresFalse", "returns 0x0000"),
        ("TakesHalf", "transfer("),
        ("TakesNegativePrices", "a stand-in returns 0x"),
        ("ClosesOtherwise", "2 calls"),
        ("SignsOtherwise", "1 call"),
        ("CountsInAByte", " times: "),
        ("TrustsItsBalance", "wei are forced into"),
        ("WritesInAView", "by STATICCALL"),
        ("ForgetsTheBaseFee", "with base fee"),
        ("LooksFurtherBack", "with base fee"),
        ("MeasuresInAByte", "1 call"),
        ("StopsAtThirtyTwo", "1 call"),
        ("DisownsItself", "1 call"),
    ];
    let found = faults.map(|(port, words)| {
        let sandbox = pair("Shop", port, "");
        sandbox.fuzz(&["--seeds", "1", "fuzz::"]).fails().says(words);
        (port, sandbox)
    });
    assert_exports_fail_for_the_port_alone(&found);
}

#[test]
fn answers_differ_by_argument_and_after_a_callback_and_may_come_with_a_revert() {
    let faults = [
        ("AllowsSlippage", "after the change"),
        ("AllowsAnySpread", "with 0x"),
        ("TakesRevertData", "reverts with 0x1626ba7e"),
    ];
    assert_exports_fail_for_the_port_alone(&faults.map(|(port, words)| {
        let sandbox = pair("Trader", port, "");
        sandbox.fuzz(&["--seeds", "1", "fuzz::"]).fails().says(words);
        (port, sandbox)
    }));
    pair("Trader", "DearerTrader", "").fuzz(&["--seeds", "1", "--runs", "500"]).passes();
}

#[test]
fn every_function_succeeds_with_no_world_given() {
    pair("Shop", "Shop", "").fuzz(&["--seeds", "1", "--runs", "1000"]).passes();
}

#[test]
fn an_answer_that_a_recorded_callee_never_gave_is_reported_apart() {
    let anvil = Anvil::start(&[]);
    let feed = anvil.deploy(&CONTRACTS.creation("FixedFeed"), &[], U256::ZERO);
    let valuer = anvil.deploy(&CONTRACTS.creation("Valuer"), &[feed], U256::ZERO);
    let update =
        json!({ "from": anvil.accounts[0], "to": valuer, "data": calldata("update()", &[]) });
    let hash = anvil.send(update);
    anvil.mine();
    let sandbox = Sandbox::new();
    sandbox.run(&["fetch", "tx", &hash.to_string(), "--rpc-url", &anvil.url]).passes();
    let certify = |port| {
        sandbox.write("port.json", CONTRACTS.artifact(port).to_string());
        let manifest = format!(
            "fixtures = ['fixtures']\n[port.p]\nreplaces = '{valuer}'\nruntime = 'port.json'"
        );
        sandbox.write("shadowtest.toml", manifest);
        sandbox.run(&["certify", "--seeds", "1", "--runs", "50", "--mutants", "0"]).passes();
        sandbox.read("certificate.html").contains("Apart from the verdict")
    };
    assert!(!certify("Valuer"));
    assert!(certify("TrustingValuer"));
    sandbox.fuzz(&["--runs", "50"]).passes().says(&format!("{feed:#x} returns"));
}

#[test]
fn a_function_that_takes_much_gas_gets_few_calls() {
    let sandbox = pair("Slow", "Slow", "");
    sandbox.run(&["certify", "--seeds", "1", "--runs", "200", "--mutants", "0"]).passes();
    let functions = &sandbox.json("certificate.json")["fuzz"]["generated"]["functions"];
    let calls = |signature| {
        let name = json!(Bytes::from(calldata(signature, &[])[..4].to_vec()));
        let row = functions.as_array().unwrap().iter().find(|it| it["function"] == name).unwrap();
        row["successes"].as_u64().unwrap()
    };
    assert!(
        (1..10).contains(&calls("count()")) && calls("one()") > 5 * calls("count()"),
        "{functions:#}"
    );
}

#[test]
fn a_timed_campaign_keeps_a_corpus_that_starts_the_next_run() {
    let sandbox = pair("Shop", "Shop", "");
    let one_call = ["--seeds", "1", "--runs", "1", "--steps", "1", "fuzz::"];
    let with = |port| {
        sandbox.write("port.hex", pair("Shop", port, "").read("port.hex"));
        sandbox.fuzz(&one_call)
    };
    with("ClosesOtherwise").passes();
    sandbox.write("port.hex", sandbox.read("deployed.hex"));
    sandbox.fuzz(&["--fuzz-time", "1", "--seeds", "1", "fuzz::"]).passes();
    with("TakesHalf").fails();
}

#[test]
fn set_up_calls_take_tuples_with_names_in_them() {
    let call = "call = 'close((address,address,uint256,uint256),uint256)'";
    let open = "{ call = 'open((address,address,uint256,uint256))', args = [['alice', 'bob', 2, '1e18']] }";
    let run = |terms: &str| {
        let setup = format!("[port.p.fuzz]\nsetup = [{open}, {{ {call}, args = [{terms}, 1] }}]");
        pair("Shop", "Shop", &setup).fuzz(&["--seeds", "1", "--runs", "1", "fuzz::"])
    };
    run("'(alice, bob, 2, 1e18)'").passes();
    run("['bob', 'alice', 2, '1e18']").fails().says("setup[1]: it fails");
}

#[test]
fn sequences_are_a_strategy_that_shrinks_to_the_plainest_failure() {
    let artifact = CONTRACTS.artifact("Shop");
    let code: Bytes =
        artifact["evm"]["deployedBytecode"]["object"].as_str().unwrap().parse().unwrap();
    let sequences = Sequences::of(Address::repeat_byte(7), code, &JsonAbi::default());
    let sell = calldata("sell(uint256)", &[&1000]);
    let is_large = |step: &Step| step.input.starts_with(&sell[..4]) && step.input[..] >= sell[..];
    let mut runner = TestRunner::new_with_rng(
        Config { failure_persistence: None, ..Config::default() },
        TestRunner::deterministic().new_rng(),
    );
    let failed = runner.run(&sequences, |steps| {
        shadowtest::proptest::prop_assert!(!steps.iter().any(is_large));
        Ok(())
    });
    let Err(TestError::Fail(_, steps)) = failed else { panic!("{failed:?}") };
    assert_eq!(
        steps.iter().map(|it| (&it.input[..], it.time, it.value)).collect::<Vec<_>>(),
        [(&sell[..], 0, U256::ZERO)]
    );
}
