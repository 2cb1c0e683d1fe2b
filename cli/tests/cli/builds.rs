//! Ready code in each of its forms, and each tool that builds a port.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::json;
use shadowtest_testkit::example::CONTRACTS;
use shadowtest_testkit::tools;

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

pub(crate) fn script(sandbox: &Sandbox, name: &str, body: &str) {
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
fn forge_builds_again_when_its_settings_change() {
    let sandbox = project("build = { tool = 'forge', contract = 'LeanVault' }");
    foundry_project(&sandbox);
    let config = sandbox.read("foundry.toml").replace("optimizer = true", "extends = 'base.toml'");
    sandbox.write(
        "foundry.toml",
        config + "\n[profile.release]\noptimizer = true\noptimizer_runs = 9999",
    );
    sandbox.write("base.toml", "[profile.default]\noptimizer = false");
    let code = |variables: &[(&str, &str)]| {
        let mut certify = sandbox.shadowtest(&["certify", "--mutants", "0"]);
        Ran::of(certify.envs(variables.iter().copied())).says("verdict: ");
        sandbox.json("certificate.json")["port"]["codeHash"].to_string()
    };
    let (plain, release) = (code(&[]), code(&[("FOUNDRY_PROFILE", "release")]));
    assert_ne!(plain, release);
    assert_eq!(code(&[]), plain);
    sandbox.write("base.toml", "[profile.default]\noptimizer = true");
    assert!(![&plain, &release].contains(&&code(&[])));
    sandbox.write(".env", "KEY=secret\nexport FOUNDRY_PROFILE=\"release\"");
    assert_eq!(code(&[]), release);
}

/// Only one solc is at hand, so a command stands in for forge and leaves what two would.
#[test]
fn a_source_that_forge_builds_twice_is_found() {
    let sandbox = project("build = { tool = 'forge', contract = 'Vault', command = ['./forge'] }");
    script(&sandbox, "forge", "echo '{}'");
    sandbox.write("src/Vault.sol", "");
    let versions =
        [("0.8.9", "0.8.9", "00"), ("0.8.20", "0.8.20", runtime()), ("ir", "0.8.30", "00")];
    for (name, version, code) in versions {
        let target = json!({ "compilationTarget": { "src/Vault.sol": "Vault" } });
        let metadata = json!({ "compiler": { "version": version }, "settings": target });
        let artifact = json!({ "deployedBytecode": { "object": code }, "metadata": metadata });
        sandbox.write(&format!("out/Vault.sol/Vault.{name}.json"), artifact.to_string());
    }
    test(&sandbox).passes();
    let manifest = sandbox.read("shadowtest.toml").replace("'Vault'", "'Vault.0.8.9'");
    sandbox.write("shadowtest.toml", manifest);
    test(&sandbox).fails().says("differs");
}

#[test]
fn an_old_vyper_builds_again_when_an_interface_changes() {
    let sandbox = Sandbox::new();
    let vyper = tools::old_vyper().display().to_string();
    let build = format!("{{ tool = 'vyper', source = 'Asker.vy', command = ['{vyper}'] }}");
    let manifest = format!("[port.p]\nreplaces = 'deployed.hex'\nbuild = {build}\nfuzz.runs = 50");
    sandbox.write("shadowtest.toml", manifest);
    let interface = "@external\n@view\ndef answer() -> uint256:\n    return 0\n";
    sandbox.write("interfaces/Oracle.vy", interface);
    let source = "from interfaces import Oracle\n@external\ndef ask(oracle: address) -> uint256:\n    \
                  return Oracle(oracle).answer()\n";
    sandbox.write("Asker.vy", source);
    let runtime = Ran::of(sandbox.command(&vyper).args(["-f", "bytecode_runtime", "Asker.vy"]));
    sandbox.write("deployed.hex", runtime.passes().stdout);
    sandbox.has_verdict("passed", &[]);
    assert!(
        sandbox.json("certificate.json")["port"]["compiler"].to_string().contains("vyper 0.3.10")
    );
    sandbox.write("interfaces/Oracle.vy", interface.replace("@view\n", ""));
    sandbox.has_verdict("differs", &[]);
}

#[test]
fn a_hardhat_3_artifact_finds_its_source_map() {
    let sandbox = project("runtime = 'artifacts/contracts/Vault.sol/Vault.json'");
    let (name, text) = ("project/contracts/Vault.sol", source("fixtures/contracts/Vault.sol"));
    let artifact = json!({
        "contractName": "Vault", "sourceName": "contracts/Vault.sol", "inputSourceName": name,
        "buildInfoId": "1", "deployedBytecode": format!("0x{}", runtime()),
    });
    let map = format!("{}:5:0:-", text.find("contract Vault").unwrap());
    let compiled = json!({ "Vault": { "evm": { "deployedBytecode": { "sourceMap": map } } } });
    let input = json!({ "input": { "sources": { name: { "content": text } } } });
    let output =
        json!({ "output": { "sources": { name: { "id": 0 } }, "contracts": { name: compiled } } });
    sandbox.write("contracts/Vault.sol", &text);
    sandbox.write("artifacts/contracts/Vault.sol/Vault.json", artifact.to_string());
    sandbox.write("artifacts/build-info/1.json", input.to_string());
    sandbox.write("artifacts/build-info/1.output.json", output.to_string());
    sandbox.fuzz(&["summary::", "--runs", "200", "--lcov", "out.info"]).passes();
    assert!(sandbox.read("out.info").contains("contracts/Vault.sol\nDA:6,1"));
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

#[test]
fn fe_has_its_constructor_run_and_its_abi_read() {
    let sandbox = Sandbox::new();
    // The runtime code returns the byte that the constructor appends to it.
    let runtime = "6001600a601f39595ff3";
    sandbox.write("deployed.hex", format!("{runtime}2a"));
    sandbox.write("made/C.runtime.bin", runtime);
    sandbox.write("made/C.bin", format!("600b600a5f39600b5ff3{runtime}2a"));
    let function = json!({ "type": "function", "name": "answer", "inputs": [], "outputs": [] });
    sandbox.write("made/C.abi.json", json!([function]).to_string());
    sandbox.write("C.fe", "");
    script(&sandbox, "fe", "cp made/* \"$5\"");
    for code in [
        "runtime = 'made/C.runtime.bin'",
        "build = { tool = 'fe', source = 'C.fe', command = ['./fe'] }",
    ] {
        sandbox.write(
            "shadowtest.toml",
            format!("[port.p]\nreplaces = 'deployed.hex'\n{code}\nfuzz.runs = 5"),
        );
        sandbox.has_verdict("passed", &[]).says("answer()");
    }
}
