//! Mutants as trials.

use std::fs;

use crate::builds::script;
use crate::common::{Ran, Sandbox, repository};
use crate::corpus::corpus;
use crate::fuzz::bank;
use crate::upgrade::Upgrade;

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
        ("uniswap-v2-pair", &["--runtime", &pair, "--mutants", "100"][..], 85.0),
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

#[test]
fn a_stale_mark_is_named() {
    let run = |mark: &str| {
        let sandbox = vault(&format!("[port.vault.mutants.equivalent]\n'{mark}' = 'r'"));
        sandbox.run(&["test", "mutant::", "--mutants", "3"])
    };
    let unmarked = vault("").run(&["test", "mutant::", "--mutants", "3"]);
    let caught = unmarked.trials("ok")[0].rsplit("::").next().unwrap();
    run(caught).says(&format!("stale mark: \"{caught}\" names a mutant that is caught"));
    for mark in ["0xffff_add_to_sub", "LeanVault.sol:1:1_lt_to_le"] {
        let ran = run(mark).fails().says("has no such mutant");
        assert!(ran.trials("FAILED").contains(&&*format!("mutant::vault::{mark}")), "{}", ran.text);
    }
}

#[test]
fn the_cached_baseline_follows_saved_failures_and_fetched_state() {
    let mutants = ["mutant::", "--mutants", "2"];
    let upgrade = Upgrade::of("Counter");
    upgrade.choose("WrongAtTwo", "").is("differs");
    let (upgrade, saved) = (upgrade.pinged().pinged().pinged(), "shadowtest-failures");
    let rename = |from, to| fs::rename(upgrade.sandbox.path(from), upgrade.sandbox.path(to));
    rename(saved, "aside").unwrap();
    upgrade.sandbox.fuzz(&mutants).omits("must pass first");
    rename("aside", saved).unwrap();
    upgrade.sandbox.fuzz(&mutants).says("must pass first");

    let upgrade = Upgrade::of("Configured");
    upgrade.choose("MovedRate", "").sandbox.fuzz(&mutants).omits("must pass first");
    upgrade.with_node_is("differs");
    upgrade.choose("MovedRate", "").sandbox.fuzz(&mutants).says("must pass first");
}

#[test]
fn a_compiler_that_breaks_down_is_not_taken_to_refuse_the_mutant() {
    let sandbox = vault("");
    let manifest = sandbox.read("shadowtest.toml").replace("keep =", "command = ['./solc']\n#");
    sandbox.write("shadowtest.toml", manifest);
    let (runs, broken) = (sandbox.path("runs"), sandbox.path("broken"));
    // The first two builds are of the unchanged port.
    let body = format!(
        "echo >> '{0}'; [ $(wc -l < '{0}') -gt 2 ] && [ -e '{1}' ] && kill -9 $$; exec solcjs \"$@\"",
        runs.display(),
        broken.display()
    );
    script(&sandbox, "solc", &body);
    sandbox.write("broken", "");
    let list = || sandbox.run(&["test", "--list", "--mutants", "1", "--mutant-kind", "source"]);
    list().says("mutant::vault::all");
    fs::remove_file(broken).unwrap();
    let listed = list().says("mutant::vault::LeanVault.sol:").stdout;
    fs::remove_dir_all(sandbox.path(".cache/variants")).unwrap();
    assert_eq!(list().stdout, listed);
}
