//! Recordings as JSON files.

use std::path::Path;

use alloy_primitives::U64;
use serde_json::{Map, Value, json};
use shadowtest_evm::{At, EvmEnv, Result};
use shadowtest_recording::{Block, Recording, Transaction, files};

use crate::answers;

/// Writes a whole block as a block folder, in one atomic step.
pub(crate) fn write_block_folder(
    recording: &Recording,
    env: &EvmEnv,
    folder: &Path,
    extension: &str,
) -> Result<()> {
    let Recording { block, transactions, .. } = recording;
    let near = files::create_parent(folder)?;
    let staging = files::scratch().tempdir_in(near).io_at(near)?;
    let unfinished = staging.path().join("block");
    let response = |result| {
        Value::from_iter([("jsonrpc", json!("2.0")), ("id", json!(1)), ("result", result)])
    };
    let write = |name, json| write(&unfinished.join(format!("{name}.{extension}")), &json);
    write(
        "block",
        response(answers::block(recording, Some(&|tx| answers::transaction(tx, Some(block))))),
    )?;
    write(
        "receipts",
        response(transactions.iter().map(|tx| answers::receipt(tx, block, env)).collect()),
    )?;
    write("prestate", response(answers::traces(recording, false)))?;
    write("diff", response(answers::traces(recording, true)))?;
    write("chain", response(json!(U64::from(block.chain_id))))?;
    write("delegates", extras(block, transactions))?;
    std::fs::rename(unfinished, folder).io_at(folder)
}

/// Writes a transaction as a fixture, in one atomic step.
pub(crate) fn write_fixture(
    tx: &Transaction,
    block: &Block,
    env: &EvmEnv,
    path: &Path,
) -> Result<()> {
    let mut json = extras(block, std::slice::from_ref(tx));
    json["chainId"] = json!(U64::from(block.chain_id));
    json["block"] = answers::partial_header(block);
    json["tx"] = answers::transaction(tx, Some(block));
    json["receipt"] = answers::receipt(tx, block, env);
    json["prestate"] = answers::trace(tx, false);
    json["diff"] = answers::trace(tx, true);
    write(path, &json)
}

fn extras(block: &Block, transactions: &[Transaction]) -> Value {
    let mut delegates = Map::new();
    for pre in transactions.iter().map(|tx| &tx.pre) {
        for (address, hash) in &pre.delegates {
            let code = pre.codes.get(hash).map(|code| code.original_bytes()).unwrap_or_default();
            delegates.insert(format!("{address:#x}"), json!(code));
        }
    }
    let mut json = json!({ "delegates": delegates });
    for (number, hash) in &block.block_hashes {
        json["blockHashes"][format!("{number:#x}")] = json!(hash);
    }
    json
}

fn write(path: &Path, json: &Value) -> Result<()> {
    let text = json.to_string();
    if path.extension().is_some_and(|extension| extension == "zst") {
        files::write_new(path, &zstd::bulk::compress(text.as_bytes(), 9).io_at(path)?)
    } else {
        files::write_new(path, text.as_bytes())
    }
}
