//! Ready code in each of its forms, and each tool that builds a port.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::json;
use shadowtest_testkit::example::CONTRACTS;

use crate::common::{Ran, Sandbox, VAULT, repository};

fn project(port: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let fixtures = repository("fixtures/recordings");
    sandbox.write(
        "shadowtest.toml",
        format!("fixtures = ['{fixtures}']\n[port.p]\nreplaces = '{VAULT}'\n{port}"),
    );
    sandbox
}

fn test(sandbox: &Sandbox) -> Ran {
    sandbox.run(&["test", "--skip", "replay::", "--skip", "chain::"])
}

fn source(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

fn runtime() -> &'static str {
    CONTRACTS.artifact("Vault")["evm"]["deployedBytecode"]["object"].as_str().unwrap()
}

fn script(sandbox: &Sandbox, name: &str, body: &str) {
    sandbox.write(name, format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(sandbox.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
}

/// A Foundry project with the vault's port. forge wants a native solc, so solcjs stands in for one.
pub(crate) fn foundry_project(sandbox: &Sandbox) {
    let version = "echo 'Version: 0.8.39+commit.00000000.Linux.g++'";
    script(
        sandbox,
        "solc",
        &format!(
            "if [ \"$1\" = --version ]; then {version}; else t=$(mktemp); cat > $t; solcjs --standard-json < $t > $t.out; grep -v '^>>>' $t.out; rm $t $t.out; fi"
        ),
    );
    sandbox.write("foundry.toml", "[profile.default]\nsolc = './solc'\noffline = true\noptimizer = true\nevm_version = 'cancun'\n[lint]\nlint_on_build = false");
    sandbox.write("src/LeanVault.sol", source("ports/vault/src/LeanVault.sol"));
}

#[test]
fn code_is_read_in_every_form() {
    let sandbox = project("runtime = 'code'");
    let wrapped = runtime()
        .as_bytes()
        .chunks(64)
        .map(|line| format!("{}\r\n", String::from_utf8_lossy(line)))
        .collect::<String>();
    for code in [
        runtime().into(),
        format!("\u{feff} 0X{}\n", runtime().to_uppercase()).into_bytes(),
        wrapped.into(),
        alloy_primitives::hex::decode(runtime()).unwrap(),
        CONTRACTS.artifact("Vault").to_string().into(),
        json!({ "contracts": { "a.sol": { "Vault": CONTRACTS.artifact("Vault") } } })
            .to_string()
            .into(),
    ] {
        sandbox.write("code", code);
        test(&sandbox).passes().says("279 identical");
    }
    for (code, words) in [
        (String::new(), "holds no code"),
        ("0x123".into(), "is not hex"),
        (format!("\u{200b}{}", runtime()), "it has the character '\\u{200b}'"),
        (format!("{}\u{1a}", runtime()), "looks like text"),
        (runtime().chars().flat_map(|digit| [digit, '\0']).collect(), "character 2 is '\\0'"),
        ("0x73__$abc$__".into(), "has not been linked"),
        ("{}".into(), "has no `deployedBytecode`"),
        (
            json!({ "a": CONTRACTS.artifact("Vault"), "b": CONTRACTS.artifact("Bot") }).to_string(),
            "several contracts (a, b)",
        ),
    ] {
        sandbox.write("code", code);
        test(&sandbox).fails().says(words);
    }
}

#[test]
fn solc_builds_again_when_an_import_changes() {
    let sandbox = project(
        "build = { tool = 'solc', source = 'src/Port.sol', settings = { optimizer = { enabled = true } } }",
    );
    let vault = source("ports/vault/src/LeanVault.sol");
    sandbox.write("src/Port.sol", "import './lib/Base.sol';\ncontract Port is LeanVault {}");
    sandbox.write("src/lib/Base.sol", &vault);
    test(&sandbox).passes();
    sandbox.write("src/lib/Base.sol", vault.replace("too little", "too small"));
    test(&sandbox).fails().says("Error(\"too small\")");
    sandbox.write("src/lib/Base.sol", vault.replace("emit Gift", "emit Gif"));
    assert_eq!(test(&sandbox).fails().text.matches("Undeclared identifier").count(), 1);
}

#[test]
fn a_kept_artifact_needs_no_compiler_until_its_source_changes() {
    let sandbox = project("build = { tool = 'vyper', source = 'Vault.vy', keep = 'kept.json' }");
    let vault = source("ports/vault-vyper/src/Vault.vy");
    let without_tools = || Ran::of(sandbox.shadowtest(&["test", "summary::"]).env("PATH", ""));
    sandbox.write("Vault.vy", &vault);
    sandbox.write("kept.json", "{}");
    test(&sandbox).fails().says("`keep` would overwrite it");
    std::fs::remove_file(sandbox.path("kept.json")).unwrap();
    test(&sandbox).passes();
    sandbox.write("Vault.vy", vault.replace('\n', "\r\n"));
    without_tools().passes();
    sandbox.write("Vault.vy", vault.replace("too little", "too small"));
    without_tools()
        .fails()
        .says("kept.json is out of date, since Vault.vy has changed")
        .says("`vyper` was not found");
}

#[test]
fn the_committed_artifacts_are_what_the_pinned_compilers_make() {
    for folder in std::path::Path::new(&repository("ports"))
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let sandbox = Sandbox::new();
        Ran::of(sandbox.command("cp").arg("-r").arg(folder.join(".")).arg(".")).passes();
        let committed = sandbox.read("artifact.json");
        std::fs::remove_file(sandbox.path("artifact.json")).unwrap();
        sandbox.run(&["gas"]);
        assert!(sandbox.read("artifact.json") == committed, "{}", folder.display());
    }
}

#[test]
fn forge_builds_and_its_stale_artifact_is_refused() {
    let sandbox = project("build = { tool = 'forge', contract = 'LeanVault' }");
    foundry_project(&sandbox);
    sandbox.run(&["test", "summary::", "--lcov", "out.info"]).passes();
    assert!(sandbox.read("out.info").contains("src/LeanVault.sol\nDA:"));

    let ready = ["test", "summary::", "--runtime", "out/LeanVault.sol/LeanVault.json"];
    sandbox.run(&ready).passes();
    sandbox.write(
        "src/LeanVault.sol",
        sandbox.read("src/LeanVault.sol").replace("too little", "too small"),
    );
    sandbox.run(&ready).fails().says("is out of date").says("LeanVault.sol has changed");
    test(&sandbox).fails().says("too small");
}

#[test]
fn a_hardhat_artifact_is_read_with_its_build_info() {
    let sandbox = project("runtime = 'artifacts/contracts/Vault.sol/Vault.json'");
    let (name, text) = ("contracts/Vault.sol", source("fixtures/contracts/Vault.sol"));
    let artifact = json!({ "contractName": "Vault", "sourceName": name, "abi": CONTRACTS.artifact("Vault")["abi"], "deployedBytecode": format!("0x{}", runtime()) });
    let compiled = json!({ "evm": { "deployedBytecode": { "sourceMap": format!("{}:5:0:-", text.find("contract Vault").unwrap()) } } });
    let info = json!({
        "input": { "sources": { name: { "content": text } } },
        "output": { "sources": { name: { "id": 0 } }, "contracts": { name: { "Vault": compiled } } },
    });
    sandbox.write(name, &text);
    sandbox.write("artifacts/contracts/Vault.sol/Vault.json", artifact.to_string());
    sandbox.write(
        "artifacts/contracts/Vault.sol/Vault.dbg.json",
        r#"{ "buildInfo": "../../build-info/1.json" }"#,
    );
    sandbox.write("artifacts/build-info/1.json", info.to_string());
    sandbox.run(&["test", "summary::", "--lcov", "out.info"]).passes();
    assert!(sandbox.read("out.info").contains("contracts/Vault.sol\nDA:6,1"));
    sandbox.write(name, text + "// edited");
    test(&sandbox).fails().says("is out of date");
}

#[test]
fn a_command_runs_once_for_many_processes_and_again_for_a_new_input() {
    let sandbox = project(
        "build = { tool = 'command', command = ['./build', '$(no shell)'], inputs = ['src'], output = 'out.hex' }",
    );
    script(&sandbox, "build", "echo \"$1\" >> log; sleep 0.2; cat src/* > out.hex");
    sandbox.write("src/a", runtime());
    let start =
        |_| sandbox.shadowtest(&["test", "summary::"]).stdout(Stdio::null()).spawn().unwrap();
    let processes: Vec<_> = (0..6).map(start).collect();
    processes.into_iter().for_each(|mut process| assert!(process.wait().unwrap().success()));
    sandbox.write("src/a", runtime());
    test(&sandbox).passes();
    assert_eq!(sandbox.read("log"), "$(no shell)\n");
    sandbox.write("src/b", "00");
    test(&sandbox).passes();
    assert_eq!(sandbox.read("log").lines().count(), 2);

    script(&sandbox, "build", "true");
    sandbox.write("src/b", "0000");
    test(&sandbox).fails().says("the command left out.hex older than src/b");
}

/// No Fe compiler is at hand, so a command stands in that takes Fe's arguments.
#[test]
fn fe_is_called_as_it_documents() {
    let sandbox = project(
        "build = { tool = 'fe', source = 'ingot', contract = 'Vault', command = ['./fe'] }",
    );
    script(
        &sandbox,
        "fe",
        "[ \"$1 $2 $3 $4\" = 'build -O 2 --out-dir' ] && cp \"$6/src/lib.fe\" \"$5/Vault.runtime.bin\"",
    );
    sandbox.write("ingot/src/lib.fe", runtime());
    test(&sandbox).passes();
    sandbox.write("ingot/src/lib.fe", "00");
    test(&sandbox).fails().says("differs");
}
