//! Solidity files compiled with the pinned solc.

use std::fs::{self, File};
use std::path::Path;

use alloy_primitives::Bytes;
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
        let input = tempfile::NamedTempFile::new().unwrap();
        fs::write(
            &input,
            json!({ "language": "Solidity", "sources": sources, "settings": settings }).to_string(),
        )
        .unwrap();
        // solcjs exits before it has written more than a pipe holds.
        let printed = tempfile::NamedTempFile::new().unwrap();
        let mut solc = tools::command("solcjs");
        tools::run(
            solc.arg("--standard-json")
                .stdin(File::open(&input).unwrap())
                .stdout(printed.reopen().unwrap()),
        );
        let printed = fs::read_to_string(printed).unwrap();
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
