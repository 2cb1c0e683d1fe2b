//! Solidity files compiled with the pinned solc.

use std::fs::{self, File};
use std::path::Path;

use alloy_primitives::{Bytes, keccak256};
use serde_json::{Value, json};

use crate::tools;

/// Every contract of some Solidity files.
#[derive(Debug)]
pub struct Contracts(Value);

impl Contracts {
    /// Compiles all the Solidity files under a folder.
    pub fn compile(folder: &Path) -> Self {
        Self::compile_with("solc", json!({ "evmVersion": "cancun" }), folder)
    }

    /// The same with the solc of another npm package, and other settings.
    pub(crate) fn compile_with(package: &str, mut settings: Value, folder: &Path) -> Self {
        let (mut sources, mut paths) = (json!({}), vec![folder.to_owned()]);
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|extension| extension == "sol") {
                sources[path.strip_prefix(folder).unwrap().to_str().unwrap()] =
                    json!({ "content": fs::read_to_string(&path).unwrap() });
            }
        }
        settings["optimizer"] = json!({ "enabled": true, "runs": 200 });
        settings["outputSelection"] =
            json!({ "*": { "*": ["abi", "evm.bytecode.object", "evm.deployedBytecode.object"] } });
        let input = json!({ "language": "Solidity", "sources": sources, "settings": settings });
        let printed = solc(package, &input);
        let output: Value = serde_json::from_str(&printed[printed.find('{').unwrap()..]).unwrap();
        assert!(output["contracts"].is_object(), "{:#}", output["errors"]);
        Self(output)
    }

    /// What solc gave for one contract.
    pub fn artifact(&self, name: &str) -> &Value {
        let mut files = self.0["contracts"].as_object().unwrap().values();
        files.find_map(|file| file.get(name)).unwrap_or_else(|| panic!("no contract {name}"))
    }

    /// The code that creates a contract.
    pub fn creation(&self, name: &str) -> Bytes {
        self.artifact(name)["evm"]["bytecode"]["object"].as_str().unwrap().parse().unwrap()
    }
}

/// What solc prints for an input. It is slow, so one process runs it and the others read the file.
fn solc(package: &str, input: &Value) -> String {
    let package = tools::FOLDER.join("node_modules").join(package);
    let version = fs::read_to_string(package.join("package.json")).unwrap();
    let (folder, input) = (tools::FOLDER.join("compiled"), input.to_string());
    fs::create_dir_all(&folder).unwrap();
    let kept = folder.join(keccak256(version + &input).to_string());
    let lock = File::create(kept.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !kept.exists() {
        let [given, printed] = ["input", "partial"].map(|kind| kept.with_extension(kind));
        fs::write(&given, input).unwrap();
        // solcjs exits before it has written more than a pipe holds.
        tools::run(
            tools::command("node")
                .arg(package.join("solc.js"))
                .arg("--standard-json")
                .stdin(File::open(given).unwrap())
                .stdout(File::create(&printed).unwrap()),
        );
        fs::rename(printed, &kept).unwrap();
    }
    fs::read_to_string(kept).unwrap()
}
