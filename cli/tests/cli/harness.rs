//! Trial names, filters, options and the manifest.

use serde_json::json;

use crate::common::{Ran, Sandbox, VAULT, example, recording_set, repository};

fn vault(arguments: &[&str]) -> Ran {
    Sandbox::new().run(
        &[&["test", "--config", &repository("ports/vault/shadowtest.toml")][..], arguments]
            .concat(),
    )
}

/// The vault's port with the wrong topic for deposits.
fn broken_port() -> String {
    let artifact: serde_json::Value =
        serde_json::from_slice(&std::fs::read(repository("ports/vault/artifact.json")).unwrap())
            .unwrap();
    let topic = alloy_primitives::hex::encode(alloy_primitives::keccak256(
        "Deposit(address,uint256,uint256)",
    ));
    artifact["deployedBytecode"]["object"].as_str().unwrap().replace(&topic, &"77".repeat(32))
}

#[test]
fn filters_select_by_block_index_and_pasted_hash() {
    let hash = recording_set(&example()).readable[5].listed()[3].hash.to_string();
    let both = [format!("replay::6::3::{hash}"), format!("shadow::vault::6::3::{hash}")];
    for filter in [&hash, &hash.to_uppercase(), "::6::3::"] {
        assert_eq!(vault(&[filter]).passes().trials("ok"), both);
    }
    for name in [&both[1], &format!("shadow::vault::6::3::{}\r", hash[2..].to_uppercase())] {
        assert_eq!(vault(&["--exact", name]).trials("ok"), both[1..]);
    }
    assert_eq!(vault(&[&hash, "--skip", "shadow::"]).trials("ok"), both[..1]);
    vault(&["--exact", "replay::6"]).passes().says("0 passed");
    vault(&["--ignored"]).passes().says("0 passed");
}

#[test]
fn each_listed_trial_runs_alone_as_nextest_would_run_it() {
    let listed = vault(&["--list", "--format", "terse"]).passes().stdout;
    let names: Vec<_> = listed.lines().map(|line| line.strip_suffix(": test").unwrap()).collect();
    let mut sorted = names.clone();
    sorted.sort_unstable();
    assert_eq!(sorted, vault(&[]).passes().trials("ok"));
    for name in names.iter().rev().step_by(29) {
        assert_eq!(vault(&["--exact", name, "--nocapture"]).passes().trials("ok"), [*name]);
    }
}

#[test]
fn the_summary_is_the_same_alone_and_on_any_number_of_threads() {
    let summary = |arguments: &[&str]| {
        vault(arguments).passes().stdout.split_once("\nport vault").unwrap().1.to_owned()
    };
    let whole = summary(&["--test-threads", "1"]);
    assert!(
        whole.contains("279 transactions load it, 279 ran the port\n  247 identical, 32 settled"),
        "{whole}"
    );
    assert_eq!(summary(&["--test-threads", "7"]), whole);
    assert_eq!(summary(&["--exact", "summary::vault"]), whole);
}

#[test]
fn options_stand_in_for_a_manifest_and_a_failure_says_how_to_run_it_again() {
    let sandbox = Sandbox::new();
    sandbox.write("it's $broken.hex", broken_port());
    let fixtures = example().display().to_string();
    let ran = sandbox.run(&[
        "test",
        "--fixtures",
        &fixtures,
        "--replaces",
        VAULT,
        "--runtime",
        "it's $broken.hex",
        "::6::0::",
    ]);
    let ran = ran.fails().says("log 0 topic 0").says("+ 0x7777").says("The runs part at this call");
    assert!(ran.trials("FAILED")[0].starts_with("shadow::port::6::0::0x"));
    let rerun = ran.text.split("To run it again:\n").nth(1).unwrap().lines().next().unwrap();
    let script = format!("shadowtest() {{ \"$0\" \"$@\"; }}; {rerun}");
    let again =
        Ran::of(sandbox.command("sh").args(["-c", &script, env!("CARGO_BIN_EXE_shadowtest")]));
    assert_eq!(again.trials("FAILED"), ran.trials("FAILED"));
}

#[test]
fn the_fixtures_variable_adds_and_the_option_replaces() {
    let sandbox = Sandbox::new();
    sandbox.fixture(6, 0);
    let list = ["test", "--list", "--config", &repository("ports/vault/shadowtest.toml")];
    Ran::of(sandbox.shadowtest(&list).env("SHADOWTEST_FIXTURES", "tx.json"))
        .says("replay::tx.json")
        .says("chain::7");
    sandbox
        .run(&[&list[..], &["--fixtures", "tx.json"]].concat())
        .says("replay::tx.json")
        .omits("chain::7");
}

#[test]
fn files_that_share_a_name_keep_their_own_trials() {
    let sandbox = Sandbox::new();
    let mut fixture = sandbox.fixture(6, 0);
    sandbox.write("all/good/tx.json", fixture.to_string());
    fixture["receipt"]["status"] = json!("0x0");
    sandbox.write("all/bad/tx.json", fixture.to_string());
    assert_eq!(
        sandbox.run(&["test", "--fixtures", "all"]).trials("FAILED"),
        ["replay::bad/tx.json"]
    );
    sandbox.run(&["test", "--fixtures", "all", "--exact", "replay::bad/tx.json"]).fails();
}

#[test]
fn a_run_that_checks_nothing_fails() {
    let sandbox = Sandbox::new();
    sandbox.run(&["test"]).fails().says("no recordings");
    sandbox.run(&["test", "--fixtures", "missing"]).fails().says("missing: No such file");
    vault(&["--replaces", "0x00000000000000000000000000000000000000aa"])
        .fails()
        .says("no recorded transaction runs 0x0000");
}

#[test]
fn a_mainnet_port_without_recordings_is_one_ignored_trial() {
    let (sandbox, config) = (Sandbox::new(), repository("ports/weth9/shadowtest.toml"));
    let run =
        |arguments: &[&str]| sandbox.run(&[&["test", "--config", &config][..], arguments].concat());
    assert_eq!(
        run(&[]).passes().says("shadowtest fetch blocks").trials("ignored"),
        ["summary::weth9"]
    );
    assert_eq!(run(&["--list", "--ignored"]).stdout, "summary::weth9: test\n");
    run(&["--ignored"]).fails();
}

#[test]
fn a_mistake_in_the_manifest_is_named() {
    let sandbox = Sandbox::new();
    let port = format!("[port.p]\nreplaces = '{VAULT}'\nruntime = 'x.hex'\n");
    for (manifest, words) in [
        ("fixture = ['a']".to_owned(), "unknown field `fixture`"),
        ("\n\nfixtures = 3".into(), "line 3"),
        ("[port.p]\nruntime = 'x.hex'".into(), "does not say what it `replaces`"),
        ("[port.p]\nreplaces = '0x1234'".into(), "`0x1234` is not an address"),
        (port.replace("port.p", "port.'a::b'"), "must be named with"),
        (format!("{port}accept = [{{ slot = 1 }}]"), "needs a `reason`"),
        (format!("{port}accept = [{{ slot = 1, event = 'A()', reason = 'r' }}]"), "exactly one of"),
        (format!("{port}accept = [{{ revert = 'f(', reason = 'r' }}]"), "is not a signature"),
        (port.clone(), "x.hex: No such file"),
    ] {
        sandbox.write("shadowtest.toml", manifest);
        sandbox.run(&["test"]).fails().says(words);
    }
}
