//! The certificate, as JSON and in a browser.

use serde_json::json;
use shadowtest_testkit::tools;

use crate::common::{Sandbox, VAULT, repository};
use crate::mutants::copy_of;

const SOURCE: &str = "src/LeanVault.sol";
const MARKUP: &str = "</pre><img src=x onerror=alert(1)>&amp;";

fn look_at(sandbox: &Sandbox, verdict: &str, texts: &[&str]) {
    assert_eq!(sandbox.json("certificate.json")["verdict"], verdict);
    tools::need_chromium();
    tools::run(
        sandbox
            .command("tsx")
            .env("NODE_PATH", tools::FOLDER.join("node_modules"))
            .arg(repository("cli/tests/browser/check-page.mts"))
            .arg(sandbox.path("certificate.html"))
            .arg(verdict)
            .args(texts),
    );
}

#[test]
fn a_right_port_passes_whatever_mutants_survive() {
    let accept = format!("[[port.vault.accept]]\nslot = 99\nreason = '{MARKUP}'");
    let sandbox = copy_of("vault", SOURCE, &accept);
    sandbox.run(&["certify"]).passes().says("mutants: 300 to do").says("verdict: passed");
    let facts = sandbox.json("certificate.json");
    assert_eq!(facts["mutants"]["tried"], 300);
    let survivor = facts["mutants"]["survivors"][0]["name"].as_str().unwrap();
    look_at(&sandbox, "passed", &[MARKUP, survivor, facts["port"]["codeHash"].as_str().unwrap()]);
}

#[test]
fn a_wrong_port_differs_and_its_reasons_stay_text() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "Wrong.sol",
        format!("contract Wrong {{ fallback() external payable {{ revert('{MARKUP}'); }} }}"),
    );
    let manifest = copy_of("vault", SOURCE, "").read("shadowtest.toml");
    sandbox.write("shadowtest.toml", manifest.replace(SOURCE, "Wrong.sol"));
    sandbox.run(&["certify"]).fails().says("verdict: differs");
    assert_eq!(sandbox.json("certificate.json")["mutants"]["tried"], 0);
    look_at(&sandbox, "differs", &[MARKUP]);
}

#[test]
fn a_port_that_never_ran_is_not_certified() {
    let sandbox = copy_of("vault", SOURCE, "");
    let manifest = sandbox.read("shadowtest.toml");
    sandbox.write(
        "shadowtest.toml",
        manifest.replace(VAULT, &VAULT.to_lowercase().replace("aa3", "aa4")),
    );
    sandbox.run(&["certify", "--mutants", "0"]).fails();
    look_at(&sandbox, "incomplete", &[]);
}

#[test]
fn only_a_certificate_is_overwritten() {
    let sandbox = copy_of("vault", SOURCE, "");
    let certify = |page| sandbox.run(&["certify", "--mutants", "0", "--out", page]);
    certify("artifact.html").fails().says("artifact.json").says("is not a certificate");
    assert_ne!(sandbox.json("artifact.json")["format"], json!("shadowtest-certificate/1"));
    certify("again.html").passes();
    certify("again.html").passes();
}

#[test]
fn an_error_leaves_no_earlier_verdict() {
    let sandbox = copy_of("vault", SOURCE, "[port.vault.mutants]\ncount = 0");
    sandbox.run(&["certify"]).passes().omits("making mutants").omits("mutants: ");
    sandbox.write(SOURCE, "contract {");
    sandbox.run(&["certify"]).fails();
    assert!(["certificate.html", "certificate.json"].iter().all(|it| !sandbox.path(it).exists()));
}

#[test]
fn workers_results_make_the_same_certificate_and_only_for_the_same_inputs() {
    let sandbox = copy_of("vault", SOURCE, "");
    let run = |arguments: &[&str]| {
        sandbox.run(
            &[arguments, &["--seeds", "2", "--runs", "40", "--mutations", "2", "--mutants", "9"]]
                .concat(),
        )
    };
    let facts = |arguments: &[&str]| {
        run(&[&["certify"], arguments].concat()).passes();
        sandbox.json("certificate.json")
    };
    run(&["test", "--results", "all/one", "--skip", "fuzz", "--skip", "mutant::"]).passes();
    run(&["certify", "--results", "all"])
        .fails()
        .says("no worker has a result")
        .says("verdict: incomplete");
    run(&["test", "--results", "all/other", "--skip", "replay::", "--skip", "chain::"]);
    assert_eq!(facts(&["--results", "all"]), facts(&[]));

    let manifest = sandbox.read("shadowtest.toml");
    sandbox.write(
        "shadowtest.toml",
        format!("{manifest}[[port.vault.accept]]\nslot = 99\nreason = 'r'"),
    );
    run(&["certify", "--results", "all"]).fails().says("279 unchecked");
    sandbox.write("shadowtest.toml", manifest);
    sandbox
        .run(&["certify", "--results", "all", "--seeds", "2", "--runs", "41"])
        .fails()
        .says("fuzz::vault::seed_0");
    let file = sandbox.path("all/one").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::write(&file, &std::fs::read(&file).unwrap()[..100]).unwrap();
    run(&["certify", "--results", "all"]).fails().says("truncated or corrupted");
}
