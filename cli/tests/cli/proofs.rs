//! Proofs as trials, with z3 and without.

use rayon::prelude::*;
use shadowtest::mutant::MutantOutcome;
use shadowtest::recording::Focus;
use shadowtest::{Config, Options, Suite};

use crate::common::{Ran, Sandbox, repository};
use crate::corpus::{corpus, files};
use crate::fuzz::{assert_exports_fail_for_the_port_alone, pair};
use crate::mutants::copy_of;

/// A world in which the ledger's storage is known.
const WORLD: &str = "\n[port.p.fuzz]\nruns = 200\nsetup = [{ call = 'mint(uint64)', args = [5] }]";

fn ledger(port: &str, more: &str) -> Sandbox {
    pair("Ledger", port, &format!("{more}{WORLD}"))
}

#[test]
fn a_rewrite_is_proved_and_a_proved_function_needs_no_successful_call() {
    let sandbox = ledger("LedgerRewritten", "");
    let ran = sandbox.prove(&[]).passes().says("10 of 11 functions proved, 1 bounded, 0 open");
    assert!(ran.trials("ok").contains(&"prove::p::fallback"), "{}", ran.text);
    ran.says("where no loop runs more than");
    sandbox.prove(&["--proof-effort", "0"]).fails().says("No check got a call").omits("prove::");
}

#[test]
fn without_a_solver_the_rest_is_still_proved() {
    let sandbox = ledger("LedgerRewritten", "");
    let ran =
        Ran::of(sandbox.shadowtest(&["test", "prove::", "--proof-effort", "1"]).env("PATH", ""))
            .passes();
    assert_eq!(ran.trials("ignored").len(), 1, "{}", ran.text);
    ran.says("needs the solver z3").says("pip install z3-solver").says("9 of 11 functions proved");
    // What was left open for lack of a solver is not taken from the cache.
    sandbox.prove(&["prove::"]).passes().says("10 of 11 functions proved");
}

#[test]
fn a_counterexample_is_run_saved_and_exported() {
    let found = [
        ("LedgerFactoring", "1 call"),
        ("LedgerCached", "storage slot"),
        ("LedgerShifting", "1 call"),
    ]
    .map(|(port, words)| {
        let sandbox = ledger(port, "");
        sandbox.prove(&["prove::"]).fails().says(words).says("0 open, 1 differing").says("Saved");
        sandbox.prove(&["fuzz::", "--runs", "1", "--steps", "1"]).fails().says(words);
        (port, sandbox)
    });
    assert_exports_fail_for_the_port_alone(&found);
}

#[test]
fn the_solver_gets_the_fuzzer_past_a_check() {
    let sandbox = pair("Staircase", "StaircaseWrapping", "[port.p.fuzz]\nruns = 400");
    sandbox.fuzz(&["fuzz::"]).passes();
    sandbox.prove(&["prove::"]).passes().says("1 bounded");
    sandbox.prove(&["fuzz::"]).fails().says("storage slot");
}

#[test]
fn a_state_that_nobody_reaches_leaves_a_gap_that_the_suggested_assumption_closes() {
    for (port, shown) in
        [("LedgerNarrow", "storage[2] is 0x"), ("LedgerOnOneChain", "chainid is 0x")]
    {
        let ran =
            ledger(port, "").prove(&[]).fails().says("has the verdict: incomplete").says(shown);
        let line = ran.text.lines().find(|line| line.starts_with("  assume = ")).unwrap();
        let assumption = line.split('"').nth(1).unwrap();
        ledger(port, line).prove(&[]).passes().says(&format!("assuming {assumption}"));
    }
}

#[test]
fn an_assumption_can_bound_a_sum_and_is_held_against_the_calls() {
    ledger("LedgerUnchecked", "").prove(&["prove::"]).fails().says("storage[0][*], at slot 0x");
    ledger("LedgerUnchecked", "assume = ['sum(storage[0][*]) <= storage[1]']").prove(&[]).passes();
    let untrue = ledger("LedgerUnchecked", "assume = ['storage[0][*] < 2**40']").prove(&[]).fails();
    untrue
        .says("assumes `storage[0][*] < 2**40`, which does not hold after")
        .says("verdict: incomplete");

    let vault = copy_of("vault", "src/LeanVault.sol", "");
    let manifest = vault.read("shadowtest.toml");
    vault.write("shadowtest.toml", manifest.replace("assume = [", "assume = ['callvalue == 0',"));
    vault.run(&["test", "shadow::"]).fails().says("assumes `callvalue == 0`");
}

#[test]
fn an_assumption_is_held_against_calls_from_empty_storage_and_during_a_callback() {
    let empty = pair("Ledger", "LedgerUnchecked", "assume = ['storage[0][*] < 2**40']");
    empty.prove(&["fuzz::"]).fails().says("which does not hold after this call");
    // The lock is free between transactions, and that must not excuse a port that ignores it.
    let ran =
        pair("Turnstile", "TurnstileUnguarded", "assume = ['storage[0] == 0']").prove(&[]).fails();
    ran.says("while an assumption is false").says("does not hold while a callee can call back");
}

#[test]
fn an_accepted_mapping_hides_no_entry_that_could_be_another_of_vypers() {
    // Each writes to the hash of the words 3 and 2, which is Vyper's entry 2 of the mapping at slot 3.
    let sandbox = Sandbox::new();
    for (file, value) in [("deployed.hex", 1), ("port.hex", 2)] {
        sandbox.write(file, format!("600{value}60035f52600260205260405f2055"));
    }
    for (layout, result) in
        [("", "1 differing"), (", layout = 'solidity'", "1 of 1 functions proved")]
    {
        let accept = format!("accept = [{{ mapping = 2, reason = 'r'{layout} }}]");
        sandbox.write(
            "shadowtest.toml",
            format!("[port.p]\nreplaces = 'deployed.hex'\nruntime = 'port.hex'\n{accept}"),
        );
        sandbox.prove(&["prove::"]).says(result);
    }
}

#[test]
fn a_bad_assumption_is_refused_with_its_cause() {
    for (assumption, cause) in [
        ("storage[1]", "has none of <="),
        ("storage[x] < 3", "`storage[x]` is not a number"),
        ("1 < 2**256", "`2**256` is not a number"),
        ("3 < storage[0][*]", "must stand on the left"),
        ("sum(storage[0][*]) == 3", "must have the form"),
    ] {
        ledger("Ledger", &format!("assume = ['{assumption}']")).run(&["test"]).fails().says(cause);
    }
    for contradiction in ["'storage[2] < 5', 'storage[2] > 9'", "'storage[0][*] < 0'"] {
        let sandbox = ledger("LedgerNarrow", &format!("assume = [{contradiction}]"));
        sandbox.prove(&["prove::"]).says("0 of 11 functions proved").says("contradict");
    }
}

#[test]
fn a_difference_that_needs_a_preimage_is_a_gap_until_it_is_accepted() {
    let ran = ledger("LedgerHashing", "").prove(&[]).fails().says("data with a particular hash");
    let entry = ran.text.lines().skip_while(|line| !line.contains("[[port.p.accept]]")).take(3);
    let entry = entry.collect::<Vec<_>>().join("\n");
    ledger("LedgerHashing", &entry).prove(&[]).passes().says("as the manifest accepts");
}

#[test]
fn the_certificate_has_each_result_and_proofs_settle_mutants() {
    let sandbox = ledger("LedgerNarrow", "assume = ['storage[2] < 2**39']");
    let mut certify =
        sandbox.shadowtest(&["certify", "--mutants", "60", "--seeds", "1", "--proof-effort", "1"]);
    Ran::of(&mut certify).passes().says("by proof");
    let facts = sandbox.json("certificate.json");
    let counts = ["proved", "bounded", "open", "differs"].map(|key| facts["proofs"][key].as_u64());
    assert_eq!(counts, [10, 1, 0, 0].map(Some));
    assert_eq!(facts["proofs"]["functions"][0]["result"], "bounded");
    assert!(facts["mutants"]["provedEqual"].as_u64() > Some(0), "{:#}", facts["mutants"]);
    assert!(facts["mutants"]["caughtBy"].to_string().contains("proof"), "{:#}", facts["mutants"]);
    assert!(sandbox.read("certificate.html").contains("storage[2] &lt; 2**39"));
}

/// Runs the proofs of a mainnet port against the deployed code in the corpus.
fn prove(port: &str, more: &[&str]) -> Ran {
    let config = repository(&format!("ports/{port}/shadowtest.toml"));
    let deployed = corpus(&format!("code/{port}.hex"));
    Sandbox::new()
        .prove(&[&["prove::", "--config", &config, "--replaces", &deployed], more].concat())
}

#[test]
#[ignore = "needs the corpus"]
fn the_mainnet_ports_are_proved_unless_they_delegate() {
    prove("weth9", &[]).passes().says("12 of 12 functions proved");
    prove("usdt", &[]).passes().says("33 of 33 functions proved");
    prove("uniswap-v2-pair", &[]).passes().says("28 of 28 functions proved");
    let proxy = prove("usdc-proxy", &[]).passes();
    assert_eq!(proxy.stdout.matches("ignored (it delegates").count(), 6, "{}", proxy.text);
}

#[test]
#[ignore = "needs the corpus"]
fn no_planted_bug_is_proved_and_most_are_refuted() {
    let mut refuted = Vec::new();
    for file in files("planted") {
        let name = file.file_name().unwrap().to_str().unwrap();
        let ran = prove(name.split('.').next().unwrap(), &["--runtime", file.to_str().unwrap()]);
        let is_proved = ran.text.contains("0 bounded, 0 open, 0 differing");
        assert_eq!(is_proved, !name.contains(".bug-"), "{name}:\n{}", ran.text);
        refuted.extend((!is_proved).then(|| ran.text.contains("1 differing")));
    }
    assert!(5 * refuted.iter().filter(|it| **it).count() >= 4 * refuted.len(), "{refuted:?}");
}

/// `SHADOWTEST_PROVED_MUTANTS` is the number for each port. z3 is used only if it is on the path.
#[test]
#[ignore = "needs the corpus"]
fn no_mutant_is_proved_equal_that_another_check_catches() {
    let count = std::env::var("SHADOWTEST_PROVED_MUTANTS").map_or(150, |it| it.parse().unwrap());
    for port in ["weth9", "usdt", "uniswap-v2-pair"] {
        let options = Options {
            config: Some(repository(&format!("ports/{port}/shadowtest.toml")).into()),
            replaces: Some(corpus(&format!("code/{port}.hex"))),
            mutants: Some(count),
            ..Options::default()
        };
        let config = Config::load(&options).unwrap();
        let suite = Suite::new(
            config.ports[0].clone(),
            config.replays(&Focus::All).into(),
            Default::default(),
        );
        let checks: Vec<_> = suite.mutant_checks().unwrap().collect();
        let is_equal = |check: &_| {
            suite
                .mutants
                .of(&suite, *check)
                .is_some_and(|it| suite.proofs.is_equal(&suite, it).unwrap())
        };
        let equal: Vec<_> = checks.par_iter().copied().filter(is_equal).collect();
        suite.failing(equal.iter().copied(), || {});
        println!("{port}: {} mutants, {} proved equal", checks.len(), equal.len());
        assert!((1..checks.len() / 4).contains(&equal.len()));
        assert_eq!(suite.mutants.outcomes().count(), equal.len());
        for (mutant, outcome) in suite.mutants.outcomes() {
            assert_eq!(*outcome, MutantOutcome::ProvedEqual, "{port}: {}", mutant.diff);
        }
    }
}
