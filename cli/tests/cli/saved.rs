//! Saved failures, and the files that users have kept from a release.

use std::fs;

use crate::common::{Ran, Sandbox, repository};
use crate::upgrade::Upgrade;
use crate::verdicts::CONTRACTS;

/// Too little to find anything anew.
const ONE_CALL: [&str; 7] = ["fuzz::", "--seeds", "1", "--runs", "1", "--steps", "1"];

/// A project whose every file was written by the release 506f7c8. Its contract counts its calls.
pub(crate) fn released() -> Sandbox {
    let sandbox = Sandbox::new();
    Ran::of(sandbox.command("cp").args(["-r", &repository("cli/tests/released/."), "."])).passes();
    sandbox.write("port.hex", "0x60005460010160005500");
    sandbox
}

fn failing_counter() -> Upgrade {
    let upgrade = Upgrade::of("Counter");
    upgrade.choose("WrongAtTwo", "").is("differs");
    upgrade
}

#[test]
fn newer_recordings_do_not_blind_a_saved_failure() {
    let upgrade = failing_counter().pinged().pinged().pinged();
    upgrade.sandbox.fuzz(&ONE_CALL).fails().says("2 calls from the recorded state");
    upgrade.is("differs");
    upgrade.sandbox.write("port.json", CONTRACTS.artifact("Counter").to_string());
    upgrade.is("passed");
    // Only the saved failure knew of the fault.
    upgrade.choose("WrongAtTwo", "").sandbox.fuzz(&["fuzz::"]).passes();
}

#[test]
fn a_saved_failure_that_cannot_run_fails_and_says_why() {
    let upgrade = failing_counter();
    upgrade.sandbox.write("port.json", CONTRACTS.artifact("Counter").to_string());
    upgrade.sandbox.fuzz(&["--seeds", "0"]).fails().says("saved failures, which run only in");

    let folder = upgrade.sandbox.path("shadowtest-failures/p");
    let mut files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let file = files.find(|file| file.extension().unwrap() == "json").unwrap();
    let (file, saved) = (file.to_str().unwrap(), fs::read(&file).unwrap());
    let elsewhere = format!("0x{}", "12".repeat(20));
    for (place, value, words) in [
        ("/steps/1/to", elsewhere, "its last call does not reach the port"),
        ("/start/deployedCode", format!("0x{}", "12".repeat(32)), "against other deployed code"),
    ] {
        upgrade.sandbox.write(file, &saved);
        upgrade.sandbox.edit(file, |json| *json.pointer_mut(place).unwrap() = value.into());
        upgrade.is("incomplete").says("can no longer be run").says(words);
    }
}

#[test]
fn a_failure_that_cannot_be_saved_is_still_shown() {
    let upgrade = Upgrade::of("Counter");
    upgrade.choose("WrongAtTwo", "").sandbox.write("shadowtest-failures", "in the way");
    upgrade.is("differs").says("show()").says("It could not be saved");
}

#[test]
fn a_saved_failure_on_a_guess_yields_to_the_node() {
    let upgrade = Upgrade::of("StoredUnit");
    upgrade.choose("ConstantUnit", "").is("differs").says("is read as empty");
    upgrade.with_node_is("passed");
}

#[test]
fn a_released_pack_failure_and_fetched_state_open() {
    let sandbox = released();
    sandbox.fuzz(&[]).passes().says("1 identical");
    // This port adds slot 1, which the fetched state says is 1.
    sandbox.write("port.hex", "0x6000546001540160005500");
    sandbox.fuzz(&["shadow::"]).passes().says("1 passed");
    // This one is wrong when the count is 3.
    sandbox.write("port.hex", "0x6000548060031460010101600055");
    sandbox.fuzz(&ONE_CALL).fails().says("3 calls").says("seed_0-1c2446c4.json");
}

#[test]
fn a_certificate_still_has_all_that_a_released_one_had() {
    fn keys(json: &serde_json::Value, path: &str) -> Vec<String> {
        let members = json.as_object().into_iter().flatten().map(|(key, value)| (&**key, value));
        let inner = members.chain(json.get(0).map(|first| ("0", first)));
        inner
            .flat_map(|(key, value)| keys(value, &format!("{path}/{key}")))
            .chain([path.into()])
            .collect()
    }
    let sandbox = released();
    let old = sandbox.json("certificate.json");
    sandbox.run(&["certify", "--seeds", "2", "--runs", "5", "--mutants", "3"]).passes();
    let new = sandbox.json("certificate.json");
    assert_eq!(new["format"], old["format"]);
    assert_eq!(keys(&old, "").iter().find(|key| new.pointer(key).is_none()), None);
}
