//! Differences that leave the outcomes of the recorded transactions as they were.

use alloy_primitives::{Bytes, U256, keccak256};
use serde_json::json;
use shadowtest_testkit::Anvil;

use crate::fuzz::bank;
use crate::upgrade::Upgrade;
use crate::verdicts::CONTRACTS;

fn runtime(name: &str) -> &'static str {
    CONTRACTS.artifact(name)["evm"]["deployedBytecode"]["object"].as_str().unwrap()
}

#[test]
fn a_caught_failure_differs_until_its_reader_is_accepted() {
    let upgrade = Upgrade::on(Anvil::start(&[]), "Counter");
    let caller = upgrade.anvil.deploy(&CONTRACTS.creation("Careless"), &[], U256::ZERO);
    let hash = keccak256(runtime("Counter").parse::<Bytes>().unwrap());
    upgrade.anvil.call(caller, "tryCheck(address,bytes32)", &[&upgrade.contract, &hash]);
    upgrade.record();
    upgrade.choose("Counter", "").is("passed");

    upgrade.sandbox.write("port.json", format!("{}00", runtime("Counter")));
    let ran = upgrade.is("differs").says("reads the port's code");
    let shadow = ran.trials("FAILED").into_iter().find(|trial| trial.starts_with("shadow::"));
    upgrade.accept_as_told(&ran, shadow.unwrap()).is("passed").says("accepted in 1: reader");
}

#[test]
fn a_call_must_still_fit_the_gas_that_it_can_have() {
    let upgrade = Upgrade::of("Payee");
    upgrade.choose("Costly", "").is("passed");
    upgrade.choose("OverTheCap", "").is("differs").says("claim()").says("runs out of gas");
    upgrade.choose("OverTheStipend", "").is("differs").says("2300 of 2300 gas");
}

#[test]
fn fuzzing_follows_the_rules_of_the_newest_recording() {
    let upgrade = Upgrade::on(Anvil::start(&["--hardfork", "shanghai"]), "Payee").pinged();
    upgrade.choose("Payee", "").is("passed");
    upgrade.choose("NeedsCancun", "").is("differs").says("build for an older EVM version");
    // Before Osaka a transaction may have a whole block's gas.
    upgrade.choose("OverTheCap", "");
    upgrade.sandbox.fuzz(&["fuzz::", "--runs", "2"]).passes();
    Upgrade::of("Payee").choose("NeedsCancun", "").is("passed");
}

#[test]
fn code_that_the_chain_would_not_deploy_differs() {
    let upgrade = Upgrade::of("Counter");
    upgrade.choose("Counter", "");
    let padded = |bytes: usize| format!("{:0<width$}", runtime("Counter"), width = 2 * bytes);
    upgrade.sandbox.write("port.json", padded(24_576));
    upgrade.is("passed");
    upgrade.sandbox.write("port.json", padded(24_577));
    upgrade.is("differs").says("its code is 24,577 bytes");
    let artifact =
        json!({ "deployedBytecode": runtime("Counter"), "bytecode": "00".repeat(49_153) });
    upgrade.sandbox.write("port.json", artifact.to_string());
    upgrade.is("differs").says("its creation code is 49,153 bytes");
}

#[test]
fn what_a_migration_writes_differs_until_it_is_accepted() {
    let manifest = |value: u8, accept: &str| {
        format!(
            "fuzz.runs = 100\nmigration = [{{ call = 'migrate(uint256)', args = [{value}] }}]\n\
             accept = [{{ new_function = 'migrate(uint256)', reason = 'r' }}, {accept}]"
        )
    };
    let accepted = "{ slot = 1, new = true, reason = 'r' }";
    // Writing zero changes nothing here, and on the chain it may clear a slot.
    for (value, accept, verdict) in
        [(7, "", "differs"), (0, "", "incomplete"), (7, accepted, "passed")]
    {
        let sandbox = bank("Migrating", &manifest(value, accept));
        sandbox.write("deployed.hex", runtime("Pinged"));
        sandbox.has_verdict(verdict, &[]).omits("matches nothing: slot");
    }
    let upgrade = Upgrade::of("Pinged");
    upgrade.choose("Migrating", &manifest(7, "").replace("fuzz.runs = 100", "")).is("differs");
}

#[test]
fn a_check_of_the_origin_shows_when_the_real_owner_calls_through_a_contract() {
    let upgrade = Upgrade::of("SenderOwned");
    upgrade.choose("SenderOwned", "").with_node_is("passed");
    upgrade.choose("OriginOwned", "").with_node_is("differs").says("in a transaction of");
}
