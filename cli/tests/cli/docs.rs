//! The commands and manifests that the README and the manual show. Their Rust is in the harness's
//! doctests, and their `cargo` commands are what runs these tests and the ones in `installed`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;
use shadowtest_testkit::Anvil;
use shadowtest_testkit::example::Example;

use crate::common::{Ran, Sandbox, VAULT, example, repository};
use crate::mutants::copy_of;

/// Each block of code in these languages.
fn blocks(languages: &[&str]) -> Vec<String> {
    let pages = fs::read_dir(repository("docs")).unwrap().map(|page| page.unwrap().path());
    let pages = pages
        .filter(|page| page.extension().unwrap() == "md")
        .chain([repository("README.md").into()]);
    let text: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
    let blocks = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    blocks
        .filter(|(language, _)| languages.contains(language))
        .map(|(_, code)| code.into())
        .collect()
}

/// The commands in these blocks that start with `shadowtest`, without that word or any comment.
fn commands(languages: &[&str]) -> Vec<String> {
    let command = |line: &str| {
        Some(
            line.trim()
                .trim_start_matches("$ ")
                .strip_prefix("shadowtest ")?
                .split("  ")
                .next()?
                .to_owned(),
        )
    };
    blocks(languages).iter().flat_map(|block| block.lines().filter_map(command)).collect()
}

/// The vault's port, with the files that examples name.
fn project(anvil: &Anvil) -> Sandbox {
    let sandbox = copy_of("vault", "src/LeanVault.sol", "");
    sandbox.write("src/Port.sol", sandbox.read("src/LeanVault.sol"));
    sandbox.write("fixtures/recordings/1-39.pack", fs::read(example().join("1-39.pack")).unwrap());
    sandbox.write("STRATEGY.md", "Hold ETH.");
    let runtime = sandbox.json("artifact.json")["deployedBytecode"]["object"].take();
    sandbox.write("port.hex", runtime.as_str().unwrap());
    sandbox.write(
        "deployed.hex",
        anvil.rpc("eth_getCode", json!([VAULT, "latest"])).as_str().unwrap(),
    );
    // Commands that record must not write beside the worked example.
    let manifest = sandbox.read("shadowtest.toml").replace(&repository(""), "./");
    sandbox.write("shadowtest.toml", manifest);
    sandbox
}

#[test]
fn every_command_in_the_manual_and_in_help_runs() {
    let anvil = Anvil::start(&[]);
    Example::deploy(&anvil);
    let hash = anvil.call(VAULT.parse().unwrap(), "setPaused(bool)", &[&false]).to_string();
    anvil.rpc("anvil_mine", json!([100]));
    let driven = Anvil::start(&["--fork-url", &anvil.url, "--no-storage-caching"]);
    let help = |command: &str| Sandbox::new().run(&[command, "--help"]).passes().stdout;
    let names = [
        "test",
        "certify",
        "trace",
        "gas",
        "init",
        "fetch",
        "serve",
        "mirage",
        "pack",
        "completions",
    ];
    let examples = names.into_iter().flat_map(|name| {
        let help = help(name);
        let examples = help.split_once("Examples:\n").expect(name).1.lines();
        examples
            .filter_map(|line| {
                Some(line.trim().strip_prefix("shadowtest ")?.split("  ").next()?.to_owned())
            })
            .collect::<Vec<_>>()
    });
    let mut all: Vec<_> = commands(&["sh", "console"]).into_iter().chain(examples).collect();
    all.sort();
    all.dedup();
    assert!(all.len() > 20, "{all:?}");

    for command in all {
        let (sandbox, words) = (project(&anvil), command.split(" > ").next().unwrap().split(' '));
        let words = words.map(|word| match word {
            "URL" => &*anvil.url,
            "ADDRESS" => VAULT,
            "HASH" => &hash,
            "N" => "3",
            "http://127.0.0.1:8545" => &driven.url,
            word => word,
        });
        let words: Vec<_> = words.collect();
        let mut process = sandbox.shadowtest(&words);
        process.envs([
            ("SHADOWTEST_SEEDS", "1"),
            ("SHADOWTEST_RUNS", "20"),
            ("SHADOWTEST_MUTANTS", if words[0] == "certify" { "3" } else { "0" }),
        ]);
        if words.contains(&"--results") && words[0] == "certify" {
            let folder = words[words.iter().position(|word| *word == "--results").unwrap() + 1];
            Ran::of(
                sandbox
                    .shadowtest(&["test", "--results", folder])
                    .envs(process.get_envs().filter_map(|it| Some((it.0, it.1?)))),
            );
        }
        if ["mirage", "serve"].contains(&words[0])
            && !["--dry-run", "stats", "reset"].iter().any(|word| words.contains(word))
        {
            let mut server = process.args(["--port", "0"]).stdout(Stdio::piped()).spawn().unwrap();
            let listens = BufReader::new(server.stdout.take().unwrap())
                .lines()
                .any(|line| line.unwrap().contains("http://127.0.0.1:"));
            server.kill().and_then(|()| server.wait()).unwrap();
            assert!(listens, "{command}");
            continue;
        }
        let ran = Ran::of(&mut process);
        // With so little fuzzing, mutants survive.
        assert!(
            ran.passed || (words.contains(&"mutant::") && !ran.trials("ok").is_empty()),
            "{command}: {}",
            ran.text
        );
    }
}

#[test]
fn every_manifest_in_the_manual_is_read() {
    let manifests = blocks(&["toml"]);
    assert!(manifests.len() > 6);
    for manifest in manifests {
        let sandbox = Sandbox::new();
        sandbox.write("shadowtest.toml", &manifest);
        let example = example().display().to_string();
        let ran = sandbox.run(&[
            "mirage",
            "--dry-run",
            "--chain",
            "ethereum",
            "--max-gap",
            "1",
            "--fixtures",
            &example,
        ]);
        assert!(ran.passed, "{manifest}{}", ran.text);
    }
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    let sandbox = Sandbox::new();
    sandbox.write("complete.bash", sandbox.run(&["completions", "bash"]).passes().stdout);
    let script = "source complete.bash; COMP_WORDS=(shadowtest mirage --from); COMP_CWORD=2; _shadowtest shadowtest --from mirage; echo $COMPREPLY";
    assert_eq!(Ran::of(sandbox.command("bash").args(["-c", script])).stdout, "--from-block\n");
}
