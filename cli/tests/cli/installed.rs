//! From a folder outside the checkout to a verdict. These tests build everything again, so they
//! run only with `--ignored`, unoptimised, in one build folder that lasts.

use std::fs;
use std::path::Path;
use std::process::Command;

use shadowtest_testkit::tools;

use crate::builds::foundry_project;
use crate::common::{EXAMPLE_NODE, Ran, Sandbox, VAULT, repository};

/// The libraries that others name, then the command and a port.
const CRATES: [&str; 11] = [
    "shadowtest-evm",
    "shadowtest-recording",
    "shadowtest-rpc",
    "shadowtest-symbolic",
    "shadowtest-check",
    "shadowtest-mirage",
    "shadowtest-server",
    "shadowtest",
    "shadowtest-harness",
    "shadowtest-cli",
    "shadowtest-port-vault",
];
const HARNESS: usize = 8;
const CLI: usize = 9;
const PORT: usize = 10;

fn frugal(command: &mut Command) -> &mut Command {
    let effort = [("SHADOWTEST_RUNS", "200"), ("SHADOWTEST_MUTATIONS", "2")];
    command
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
        // With one profile wherever the code comes from, dependencies are built once.
        .envs(
            ["DEBUG", "DEBUG_ASSERTIONS", "OVERFLOW_CHECKS"]
                .map(|key| (format!("CARGO_PROFILE_DEV_{key}"), "false")),
        )
        .envs(effort)
}

fn cargo(sandbox: &Sandbox, arguments: &[&str]) -> Ran {
    let mut cargo = sandbox.command(env!("CARGO"));
    Ran::of(frugal(cargo.args(arguments)).env("CARGO_TARGET_DIR", repository("target/installed")))
}

fn copy(from: &Path, to: &Sandbox) {
    tools::run(Command::new("cp").arg("-R").arg(from.join(".")).arg(to.path("")));
}

/// The checkout's files, as a repository of their own.
fn source() -> Sandbox {
    let source = Sandbox::named("shadowtest-");
    let listed = tools::run(
        Command::new("git")
            .args(["ls-files", "-co", "--exclude-standard"])
            .current_dir(repository("")),
    );
    for file in listed.lines().filter(|file| Path::new(&repository(file)).exists()) {
        source.write(file, fs::read(repository(file)).unwrap());
    }
    // Without the profiles, all tests share one unoptimised build of the dependencies.
    source.write("Cargo.toml", source.read("Cargo.toml").split("[profile.").next().unwrap());
    let author = ["-c", "user.name=shadowtest", "-c", "user.email=", "-c", "commit.gpgsign=false"];
    for step in [&["init"][..], &["add", "."], &["commit", "--message", "All"]] {
        tools::run(source.command("git").args(author).args(step));
    }
    source
}

/// Installs the command, has it set up a crate, and runs another crate's port there.
fn gives_a_verdict(project: &Sandbox, install: &[&str], harness: &str, port: &[&str]) {
    cargo(project, &[&["install", "--debug", "--root", "tools"], install].concat()).passes();
    let shadowtest = |arguments: &[&str]| {
        Ran::of(project.command(project.path("tools/bin/shadowtest")).args(arguments))
    };
    shadowtest(&["init", "--harness", harness]).passes();
    shadowtest(&["fetch", "blocks", "6", "2", "--rpc-url", &EXAMPLE_NODE.url()]).passes();
    fs::copy(repository("Cargo.lock"), project.path("Cargo.lock")).unwrap();
    cargo(project, &[&["add", "--dev"], port].concat()).passes();
    let test = project
        .read("tests/shadow.rs")
        .replace(".run()", ".ports_of(shadowtest_port_vault::MANIFEST).run()");
    project.write("tests/shadow.rs", test);
    cargo(project, &["test", "--test", "shadow", "vault"])
        .passes()
        .says("shadow::vault::7::")
        .says("0 different, 0 unchecked");
}

#[test]
#[ignore = "builds everything again"]
fn from_a_git_url() {
    let (source, project) = (source(), Sandbox::new());
    let url = format!("file://{}", source.path("").display());
    gives_a_verdict(
        &project,
        &["--locked", "--git", &url, CRATES[CLI]],
        &url,
        &["--git", &url, CRATES[PORT]],
    );
}

#[test]
#[ignore = "builds everything again"]
fn from_packages() {
    let (source, project, unpacked) = (source(), Sandbox::new(), Sandbox::new());
    let packages = CRATES.iter().flat_map(|name| ["--package", name]);
    cargo(&source, &["package", "--no-verify"].into_iter().chain(packages).collect::<Vec<_>>())
        .passes();
    let versioned = |name| format!("{name}-{}", env!("CARGO_PKG_VERSION"));
    let folders = CRATES.map(|name| {
        let package = repository(&format!("target/installed/package/{}.crate", versioned(name)));
        tools::run(unpacked.command("tar").args(["-xzf", &package]));
        unpacked.path(&versioned(name)).display().to_string()
    });
    // The packages name each other by version, as they will on a registry.
    let patches =
        (0..CLI).map(|at| format!("patch.crates-io.{}.path = '{}'\n", CRATES[at], folders[at]));
    let patches: String = patches.collect();
    [&project, &unpacked].iter().for_each(|folder| folder.write(".cargo/config.toml", &patches));
    fs::copy(repository("Cargo.lock"), Path::new(&folders[CLI]).join("Cargo.lock")).unwrap();
    gives_a_verdict(
        &project,
        &["--path", &folders[CLI]],
        &folders[HARNESS],
        &["--path", &folders[PORT]],
    );
}

/// The workers and the certificate run the commands of the shipped workflow.
#[test]
#[ignore = "builds everything again"]
fn three_commands_give_a_verdict_and_workers_share_the_trials() {
    let sandbox = Sandbox::new();
    foundry_project(&sandbox);
    sandbox.run(&["init", "--replaces", VAULT]).passes().says("created Cargo.toml");
    sandbox.run(&["fetch", "blocks", "6", "3", "--rpc-url", &EXAMPLE_NODE.url()]).passes();
    fs::copy(repository("Cargo.lock"), sandbox.path("Cargo.lock")).unwrap();
    // The port leaves out overflow checks, as its own manifest says.
    let own = fs::read_to_string(repository("ports/vault/shadowtest.toml")).unwrap();
    let assume = own.lines().find(|line| line.starts_with("assume = ")).unwrap();
    sandbox.write("shadowtest.toml", sandbox.read("shadowtest.toml") + assume);
    let invariant = "shadowtest_harness::shadowtest::fuzz::Extension::default().invariant(\"in Rust\", |_| true)";
    let port = sandbox
        .read("shadowtest.toml")
        .lines()
        .find_map(|line| Some(line.strip_prefix("[port.")?.trim_end_matches(']').to_owned()));
    let extended = format!(".extend(\"{}\", {invariant}).run()", port.unwrap());
    sandbox.write("tests/shadow.rs", sandbox.read("tests/shadow.rs").replace(".run()", &extended));
    cargo(&sandbox, &["test", "--test", "shadow"])
        .passes()
        .says("0 different, 0 unchecked")
        .says("generated calls");

    let workflow = fs::read_to_string(repository(".github/workflows/shadow.yml")).unwrap();
    let step = |folder: &Sandbox, words: &str, part: &str| {
        let line = workflow
            .lines()
            .find(|line| line.contains(words))
            .unwrap()
            .split_once("run: ")
            .unwrap()
            .1;
        let mut shell = folder.command("sh");
        shell.args([
            "-c",
            &format!("shadowtest() {{ \"$0\" \"$@\"; }}; {line}"),
            env!("CARGO_BIN_EXE_shadowtest"),
        ]);
        shell.envs([
            ("PORT", "."),
            ("PART", part),
            ("SHADOWTEST_MUTANTS", "6"),
            ("SHADOWTEST_RESULTS", "results"),
        ]);
        Ran::of(frugal(&mut shell).env("CARGO_TARGET_DIR", repository("target/installed")))
    };
    step(&sandbox, "nextest archive", "").passes();
    let (gatherer, mut ran) = (Sandbox::new(), Vec::new());
    copy(&sandbox.path(""), &gatherer);
    for part in 1..=3 {
        let worker = Sandbox::new();
        copy(&sandbox.path(""), &worker);
        fs::remove_dir_all(worker.path(".cache")).unwrap();
        step(&worker, "nextest run", &format!("{part}/3")).says("Summary");
        let report = worker.read("target/nextest/ci/junit.xml");
        ran.extend(
            report
                .split("<testcase name=\"")
                .skip(1)
                .map(|case| case.split('"').next().unwrap().to_owned()),
        );
        if part == 3 {
            step(&gatherer, "shadowtest certify", "")
                .fails()
                .says("no worker has a result")
                .says("verdict: incomplete");
        }
        fs::create_dir_all(gatherer.path("gathered")).unwrap();
        fs::rename(worker.path("results"), gatherer.path(&format!("gathered/{part}"))).unwrap();
    }
    ran.sort_unstable();
    let listed = Ran::of(frugal(&mut sandbox.command(env!("CARGO_BIN_EXE_shadowtest"))).args([
        "test",
        "--list",
        "--mutants",
        "6",
    ]))
    .stdout;
    let mut listed: Vec<_> =
        listed.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    listed.sort_unstable();
    assert_eq!(ran, listed);
    step(&gatherer, "shadowtest certify", "").passes();
    let facts = gatherer.json("certificate.json");
    assert_eq!(
        (&facts["mutants"]["tried"], &facts["fuzz"]["invariants"][0]),
        (&6.into(), &"in Rust".into())
    );

    sandbox.write(
        "src/LeanVault.sol",
        sandbox.read("src/LeanVault.sol").replace("+= shares", "+= shares + 1"),
    );
    cargo(&sandbox, &["test", "--test", "shadow"])
        .fails()
        .says("--test shadow -- --exact shadow::shadow-test-");
}
