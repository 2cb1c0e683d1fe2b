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
    /// Compiles all the Solidity files in a folder.
    pub fn compile(folder: &Path) -> Self {
        let mut sources = json!({});
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            sources[path.file_name().unwrap().to_str().unwrap()] =
                json!({ "content": fs::read_to_string(&path).unwrap() });
        }
        let settings = json!({
            "evmVersion": "cancun",
            "optimizer": { "enabled": true, "runs": 200 },
            "outputSelection": { "*": { "*": ["abi", "evm.bytecode.object", "evm.deployedBytecode.object"] } },
        });
        let printed =
            solc(&json!({ "language": "Solidity", "sources": sources, "settings": settings }));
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
fn solc(input: &Value) -> String {
    let version = fs::read_to_string(tools::FOLDER.join("node_modules/solc/package.json")).unwrap();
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
            tools::command("solcjs")
                .arg("--standard-json")
                .stdin(File::open(given).unwrap())
                .stdout(File::create(&printed).unwrap()),
        );
        fs::rename(printed, &kept).unwrap();
    }
    fs::read_to_string(kept).unwrap()
}
