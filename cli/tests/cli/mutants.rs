//! Mutants as trials.

use std::fs;

use crate::common::{Ran, Sandbox, repository};
use crate::corpus::corpus;
use crate::fuzz::bank;

/// A copy of a port of the worked example, with `more` in its manifest.
pub(crate) fn copy_of(port: &str, source: &str, more: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let read = |file| fs::read_to_string(repository(&format!("ports/{port}/{file}"))).unwrap();
    let manifest = read("shadowtest.toml").replace("../..", &repository(""));
    sandbox.write("shadowtest.toml", manifest + more);
    for file in [source, "artifact.json"] {
        sandbox.write(file, read(file));
    }
    sandbox
}

fn vault(more: &str) -> Sandbox {
    copy_of("vault", "src/LeanVault.sol", more)
}

#[test]
fn there_are_none_unless_asked_for() {
    vault("").run(&["test", "--list"]).passes().says("shadow::").omits("mutant::");
    let listed = vault("[port.vault.mutants]\ncount = 7").run(&["test", "--list"]).passes();
    assert_eq!(listed.stdout.matches("mutant::vault::").count(), 7);
}

#[test]
fn the_unchanged_port_must_pass_first() {
    let ran = bank("OffByOne", "").fuzz(&["mutant::", "--mutants", "5"]).fails();
    assert_eq!(ran.trials("FAILED").len(), 5);
    ran.says("the unchanged port must pass first");
}

#[test]
fn a_survivor_fails_with_its_diff_until_it_is_marked() {
    // Real traffic alone leaves much unreached.
    let run = |more: &str| vault(more).run(&["test", "mutant::", "--mutants", "40", "--nocapture"]);
    let ran = run("").fails().says("is caught by real traffic").says("no input reaches");
    let (survivors, caught) = (ran.trials("FAILED"), ran.trials("ok").len());
    assert!(ran.report(survivors[0]).contains("\n- 0x"), "{}", ran.text);
    assert!(ran.text.contains(&format!("a score of {:.1}%", 2.5 * caught as f64)), "{}", ran.text);

    let mark = |trial: &&str| format!("{} = 'r'\n", trial.rsplit("::").next().unwrap());
    let marks: String = survivors.iter().map(mark).collect();
    run(&format!("[port.vault.mutants.equivalent]\n{marks}"))
        .passes()
        .says(&format!("{caught} caught, 0 missed, 0 unreached, {} equivalent", survivors.len()));
}

#[test]
fn source_mutants_leave_the_source_alone() {
    for (port, source) in [("vault", "src/LeanVault.sol"), ("vault-vyper", "src/Vault.vy")] {
        let sandbox = copy_of(port, source, "");
        let written = || sandbox.path(source).metadata().unwrap().modified().unwrap();
        let before = written();
        let ran = sandbox.fuzz(&["mutant::", "--mutants", "3", "--mutant-kind", "source"]);
        let (caught, survivors) = (ran.trials("ok"), ran.trials("FAILED"));
        assert_eq!(caught.len() + survivors.len(), 3, "{}", ran.text);
        assert!(caught[0].contains(&format!("::{}:", &source[4..])), "{}", ran.text);
        assert_eq!(written(), before);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn most_mutants_of_the_real_ports_are_caught() {
    let pair = corpus("code/uniswap-v2-pair.hex");
    for (port, more, least) in [
        ("uniswap-v2-pair", &["--runtime", &pair][..], 85.0),
        ("uniswap-v2-pair", &[], 95.0),
        ("weth9", &[], 95.0),
        ("usdt", &[], 95.0),
        ("usdc-proxy", &[], 95.0),
    ] {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command(env!("CARGO_BIN_EXE_shadowtest"));
        command
            .env("SHADOWTEST_CACHE", repository("target/shadowtest-cache"))
            .args(["certify", "--fixtures", &corpus("mainnet"), "--config"])
            .arg(repository(&format!("ports/{port}/shadowtest.toml")));
        Ran::of(command.args(more)).passes();
        let mutants = &sandbox.json("certificate.json")["mutants"];
        let [part, whole] = ["part", "whole"].map(|key| mutants["score"][key].as_f64().unwrap());
        assert!(100.0 * part / whole >= least, "{port}: {mutants:#}");
    }
}
