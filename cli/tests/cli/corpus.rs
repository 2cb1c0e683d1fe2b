//! Real mainnet blocks, edge cases and planted faults, which are too large for the repository.
//! `SHADOWTEST_CORPUS` names their folder, and `--ignored` runs these tests.

use std::path::{Path, PathBuf};

use shadowtest_testkit::{Proxy, Reply};

use crate::common::{Ran, Sandbox, recording_set, recordings, repository, serve};

pub(crate) fn corpus(path: &str) -> String {
    let root = std::env::var("SHADOWTEST_CORPUS").expect("SHADOWTEST_CORPUS names the corpus");
    Path::new(&repository(&root)).join(path).display().to_string()
}

pub(crate) fn files(folder: &str) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        Path::new(&corpus(folder)).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// Runs the command with the repository's cache, so that the blocks are packed only once.
pub(crate) fn run(arguments: &[&str]) -> Ran {
    Ran::of(
        Sandbox::new()
            .shadowtest(arguments)
            .env("SHADOWTEST_CACHE", repository("target/shadowtest-cache")),
    )
}

/// Runs every check of a port on the mainnet blocks, with as much fuzzing as a user gets.
fn check_on_mainnet(arguments: &[&str]) -> Ran {
    Ran::of(
        Sandbox::new()
            .command(env!("CARGO_BIN_EXE_shadowtest"))
            .env("SHADOWTEST_CACHE", repository("target/shadowtest-cache"))
            .args(["test", "--fixtures", &corpus("mainnet")])
            .args(["--skip", "replay::", "--skip", "chain::"])
            .args(arguments),
    )
}

fn planted(name: &str) -> Ran {
    let (code, port) = (
        corpus(&format!("code/{}.hex", name.split('.').next().unwrap())),
        corpus(&format!("planted/{name}.hex")),
    );
    check_on_mainnet(&["--replaces", &code, "--runtime", &port])
}

#[test]
#[ignore = "needs the corpus"]
fn each_case_matches_differs_or_is_refused() {
    let ran = run(&["test", "--fixtures", &corpus("cases")]);
    let trial = |file: &PathBuf| format!("replay::{}", file.file_name().unwrap().to_str().unwrap());
    assert_eq!(ran.trials("ok"), files("cases/match").iter().map(trial).collect::<Vec<_>>());
    for file in files("cases/differ") {
        let facts = ran.report(&trial(&file)).matches("\n  - ").count();
        assert_eq!(
            facts,
            if file.ends_with("log-count.json") { 2 } else { 1 },
            "{}",
            file.display()
        );
    }
    for file in files("cases/refuse") {
        assert!(
            ran.report(&trial(&file)).starts_with(file.to_str().unwrap()),
            "{}",
            file.display()
        );
    }
}

#[test]
#[ignore = "needs the corpus"]
fn planted_changes_get_their_verdicts() {
    planted("weth9.same-one-gas-cheaper").passes().says("reads the gas left");
    planted("weth9.same-other-hash").passes();
    planted("uniswap-v2-pair.same-other-hash").passes();
    planted("weth9.bug-stray-write").fails().says("storage slot 0x63 of");
    planted("weth9.bug-spends-unlimited-allowance").fails().says("which is slot 4[0x");
    planted("weth9.bug-no-stipend").fails().says("- a fixed 2300 gas");
    let dearer = planted("weth9.dearer-every-call").fails();
    let shadows = dearer.trials("FAILED").into_iter().filter(|name| name.starts_with("shadow::"));
    let starved = "newly runs out of gas because the port costs more; the transaction now fails";
    let reports: Vec<_> = shadows.map(|name| dearer.report(name)).collect();
    assert_eq!(reports.len(), 18);
    assert!(reports.iter().all(|report| report.contains(starved)));
}

#[test]
#[ignore = "needs the corpus"]
fn fuzzing_finds_every_planted_bug_and_accuses_nothing_else() {
    for file in files("planted") {
        let name = file.file_name().unwrap().to_str().unwrap();
        let contract = name.split('.').next().unwrap();
        let (config, code) = (
            repository(&format!("ports/{contract}/shadowtest.toml")),
            corpus(&format!("code/{contract}.hex")),
        );
        let ran = Sandbox::new().fuzz(&[
            "fuzz::",
            "--config",
            &config,
            "--replaces",
            &code,
            "--runtime",
            file.to_str().unwrap(),
        ]);
        assert_eq!(ran.passed, !name.contains(".bug-"), "{name}:\n{}", ran.text);
        assert!(!ran.text.contains("\n  6. "), "{name} is not shrunk:\n{}", ran.text);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn a_contract_without_a_manifest_has_each_function_called_successfully() {
    let dai = corpus("code/dai.hex");
    let ran = Sandbox::new().fuzz(&["--replaces", &dai, "--runtime", &dai]).passes();
    let rows = ran.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    assert_eq!(
        rows.filter(|row| row.len() == 3 && row[0].starts_with("0x") && row[1] != "0").count(),
        22
    );
}

#[test]
#[ignore = "needs the corpus"]
fn the_mainnet_ports_pass_for_less_gas() {
    for port in ["weth9", "uniswap-v2-pair", "usdt", "usdc-proxy"] {
        let config = repository(&format!("ports/{port}/shadowtest.toml"));
        let ran = check_on_mainnet(&["--config", &config]);
        let ran = ran.passes().says("0 different, 0 unchecked").says("with the port (-");
        // Only generated calls need an accepted difference.
        let real = ran.stdout.split(" under fuzzing").next().unwrap();
        assert!(!real.replace("accepted in fuzzing", "").contains("accepted in"), "{real}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn every_block_comes_back_the_same_through_serve_and_fetch() {
    let (mainnet, sandbox) = (PathBuf::from(corpus("mainnet")), Sandbox::new());
    let server = serve(&mainnet);
    let mut json_bytes = 0;
    for stored in &recording_set(&mainnet).readable {
        let (proxy, number) =
            (Proxy::start(&server.url(), |_| Reply::Forward), stored.number().to_string());
        sandbox.run(&["fetch", "blocks", &number, "--rpc-url", &proxy.url]).passes();
        let original = stored.recording().unwrap();
        assert!(proxy.count("") <= 6 + original.block.block_hashes.len(), "block {number}");
        assert!(
            recordings(&sandbox.path(&format!("fixtures/{number}.pack"))) == [original],
            "block {number}"
        );
        for file in stored
            .source()
            .read_dir()
            .unwrap()
            .map(|entry| std::fs::read(entry.unwrap().path()).unwrap())
        {
            json_bytes += zstd::decode_all(&file[..]).unwrap_or(file).len() as u64;
        }
    }
    let packs = sandbox
        .path("fixtures")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len());
    assert!(20 * packs.sum::<u64>() <= json_bytes);
}

#[test]
#[ignore = "needs the corpus"]
fn real_blocks_are_recorded_the_same_without_traces() {
    let (mainnet, sandbox) = (PathBuf::from(corpus("mainnet")), Sandbox::new());
    let server = serve(&mainnet);
    for number in ["19426587", "24628608"] {
        sandbox
            .run(&["fetch", "blocks", number, "--no-trace", "--rpc-url", &server.url()])
            .passes();
        let outcomes =
            |path: &Path| recordings(path).remove(0).transactions.into_iter().map(|tx| tx.outcome);
        assert!(
            outcomes(&sandbox.path(&format!("fixtures/{number}.pack")))
                .eq(outcomes(&mainnet.join(number)))
        );
    }
}
