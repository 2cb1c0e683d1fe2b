//! From a folder outside the checkout to a verdict.

use crate::builds::foundry_project;
use crate::common::{EXAMPLE_NODE, Ran, Sandbox, VAULT, repository};

#[test]
fn three_commands_give_a_verdict_under_cargo_and_nextest() {
    let sandbox = Sandbox::new();
    foundry_project(&sandbox);
    sandbox.run(&["init", "--replaces", VAULT]).passes().says("created Cargo.toml");
    sandbox.run(&["fetch", "blocks", "6", "3", "--rpc-url", &EXAMPLE_NODE.url()]).passes();

    // The checkout's versions, and a build folder that lasts, keep this test quick.
    std::fs::copy(repository("Cargo.lock"), sandbox.path("Cargo.lock")).unwrap();
    let cargo = |arguments: &[&str]| {
        Ran::of(
            sandbox
                .command(env!("CARGO"))
                .args(arguments)
                .env("CARGO_TARGET_DIR", repository("target")),
        )
    };
    let whole = cargo(&["test", "--test", "shadow"])
        .passes()
        .says("0 different, 0 unchecked")
        .says("generated calls");

    if cargo(&["nextest", "--version"]).passed {
        let mut ran = Vec::new();
        for partition in ["hash:1/2", "hash:2/2"] {
            let part =
                cargo(&["nextest", "run", "--status-level", "pass", "--partition", partition])
                    .passes();
            let passed = part
                .text
                .split("Summary [")
                .next()
                .unwrap()
                .lines()
                .filter(|line| line.trim_start().starts_with("PASS"));
            ran.extend(passed.map(|line| line.rsplit(' ').next().unwrap().to_owned()));
        }
        ran.sort_unstable();
        assert_eq!(ran, whole.trials("ok"));
    }

    sandbox.write(
        "src/LeanVault.sol",
        sandbox.read("src/LeanVault.sol").replace("+= shares", "+= shares + 1"),
    );
    cargo(&["test", "--test", "shadow"])
        .fails()
        .says("--test shadow -- --exact shadow::shadow-test-");
}

#[test]
fn it_adds_to_a_crate_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    let (root, member) = (
        "# Mine.\n[workspace]\nmembers = ['app']\n",
        "[package]\nname = 'app' # Mine.\n\n[dev-dependencies]\nserde = '1'\n",
    );
    sandbox.write("Cargo.toml", root);
    sandbox.write("app/Cargo.toml", member);
    sandbox.write("app/shadowtest.toml", "# Mine.");
    sandbox.run(&["init"]).fails().says("run this in a member's folder");
    assert!(!sandbox.path("shadowtest.toml").exists());

    sandbox.run(&["init", "app"]).passes().says("kept shadowtest.toml").says("extended Cargo.toml");
    let files =
        || ["Cargo.toml", "app/Cargo.toml", "app/shadowtest.toml"].map(|file| sandbox.read(file));
    let [new_root, new_member, manifest] = &files();
    assert!(
        new_root.starts_with(root)
            && new_root.contains("[profile.dev.package.\"*\"]\nopt-level = 3"),
        "{new_root}"
    );
    assert!(
        new_member.starts_with(member)
            && new_member.contains("harness = false")
            && !new_member.contains("profile"),
        "{new_member}"
    );
    assert_eq!(manifest, "# Mine.");
    let once = files();
    sandbox.run(&["init", "app"]).passes().omits("extended").omits("created");
    assert_eq!(files(), once);
}

#[test]
fn without_a_port_the_manifest_still_replays() {
    let sandbox = Sandbox::new();
    sandbox.run(&["init"]).passes();
    sandbox.run(&["test"]).fails().says("shadowtest fetch blocks");
    sandbox.run(&["fetch", "blocks", "6", "--rpc-url", &EXAMPLE_NODE.url()]).passes();
    sandbox.run(&["test"]).passes().says("chain::6");
}
