//! Fixtures as different nodes and people write them, and fixtures that are wrong.

use serde_json::{Value, json};

use crate::common::{Sandbox, VAULT};

type Edit = fn(&mut Value);

/// Transactions of the worked example, by block and index.
const DEPOSIT: (u64, usize) = (6, 0);
const DELEGATED_CALL: (u64, usize) = (38, 0);
const CLEARS_DELEGATION: (u64, usize) = (39, 0);

const STRANGER: &str = "0xabababababababababababababababababababab";

fn accounts(fixture: &mut Value, mut edit: impl FnMut(&mut serde_json::Map<String, Value>)) {
    for side in ["/prestate", "/diff/pre", "/diff/post"] {
        let side = fixture.pointer_mut(side).unwrap().as_object_mut().unwrap();
        side.values_mut().for_each(|account| edit(account.as_object_mut().unwrap()));
    }
}

fn vault(side: &mut Value) -> &mut Value {
    &mut side[VAULT.to_lowercase()]
}

fn remove(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().unwrap().remove(key).unwrap()
}

/// Runs each edit of a fixture as a file of its own, and expects a pass or a report with its words.
fn check((block, index): (u64, usize), edits: &[(Edit, Option<&str>)]) {
    let sandbox = Sandbox::new();
    let fixture = sandbox.fixture(block, index);
    for (number, (edit, _)) in edits.iter().enumerate() {
        let mut edited = fixture.clone();
        edit(&mut edited);
        sandbox.write(&format!("cases/{number}.json"), edited.to_string());
    }
    // The second run answers from the cache.
    for _ in 0..2 {
        let ran = sandbox.run(&["test", "--fixtures", "cases"]);
        for (number, (_, words)) in edits.iter().enumerate() {
            let trial = format!("replay::{number}.json");
            match words {
                None => assert!(ran.trials("ok").contains(&&*trial), "{}", ran.report(&trial)),
                Some(words) => {
                    let report = ran.report(&trial);
                    assert!(
                        report.contains(words) && report.contains(&format!("{number}.json")),
                        "no `{words}` in:\n{report}"
                    );
                }
            }
        }
    }
}

#[test]
fn every_dialect_matches() {
    check(
        DEPOSIT,
        &[
            (|_| {}, None),
            (|f| accounts(f, |account| _ = account.remove("codeHash")), None),
            (|f| accounts(f, |account| _ = account.insert("addedLater".into(), json!([1]))), None),
            (
                |f| {
                    accounts(f, |account| {
                        account
                            .get_mut("nonce")
                            .into_iter()
                            .for_each(|n| *n = json!(format!("{:#x}", n.as_u64().unwrap())))
                    })
                },
                None,
            ),
            (
                |f| {
                    f["prestate"][STRANGER] =
                        json!({ "balance": "0x0", "code": "0x", "nonce": 0, "storage": {} })
                },
                None,
            ),
            (|f| f["diff"]["pre"][STRANGER] = json!({ "balance": "0x0" }), None),
            (
                |f| {
                    f["diff"]["post"][STRANGER] =
                        json!({ "codeHash": alloy_primitives::B256::ZERO })
                },
                None,
            ),
            (|f| f["prestate"][VAULT] = remove(&mut f["prestate"], &VAULT.to_lowercase()), None),
            (|f| _ = remove(&mut f["block"], "logsBloom"), None),
        ],
    );
}

#[test]
fn a_cleared_delegation_matches_however_it_is_shown() {
    fn authority(fixture: &mut Value) -> &mut Value {
        let sender = fixture["tx"]["from"].as_str().unwrap().to_owned();
        &mut fixture["diff"]["post"][sender]
    }
    check(
        CLEARS_DELEGATION,
        &[
            (|f| assert_eq!(authority(f)["code"], "0x"), None),
            (
                |f| ["code", "codeHash"].into_iter().for_each(|key| _ = remove(authority(f), key)),
                None,
            ),
            (
                |f| {
                    remove(authority(f), "code");
                    authority(f)["codeHash"] = json!(alloy_primitives::B256::ZERO);
                },
                None,
            ),
        ],
    );
}

#[test]
fn a_delegate_comes_from_the_trace_or_from_beside_it() {
    check(
        DELEGATED_CALL,
        &[
            (
                |f| {
                    f["delegates"][VAULT] =
                        remove(&mut f["prestate"], &VAULT.to_lowercase())["code"].take()
                },
                None,
            ),
            (
                |f| _ = remove(&mut f["prestate"], &VAULT.to_lowercase()),
                Some("delegates: missing the code of 0x5fbdb"),
            ),
        ],
    );
}

#[test]
fn each_changed_fact_is_named() {
    check(
        DEPOSIT,
        &[
            (|f| f["receipt"]["status"] = json!("0x0"), Some("status\n  - failure\n  + success")),
            (|f| f["receipt"]["gasUsed"] = json!("0x1"), Some("gas used\n  - 1\n")),
            (|f| f["receipt"]["logs"] = json!([]), Some("log count\n  - 0\n  + 1")),
            (|f| f["receipt"]["logs"][0]["data"] = json!("0x01"), Some("log 0 data\n  - 0x01\n")),
            (|f| f["receipt"]["logs"][0]["address"] = json!(STRANGER), Some("log 0 address")),
            (
                |f| _ = f["receipt"]["logs"][0]["topics"].as_array_mut().unwrap().pop(),
                Some("log 0 topic 1\n  - none"),
            ),
            (
                |f| vault(&mut f["diff"]["post"])["balance"] = json!("0x1"),
                Some("balance of 0x5fbdb"),
            ),
            (|f| vault(&mut f["diff"]["post"])["nonce"] = json!(9), Some("- 9\n  + 1, unchanged")),
            (|f| vault(&mut f["diff"]["post"])["code"] = json!("0x00"), Some("code of 0x5fbdb")),
            (
                |f| vault(&mut f["diff"]["post"])["storage"]["0x63"] = json!("0x1"),
                Some("slot 0x63 of"),
            ),
            (
                |f| {
                    ["pre", "post"]
                        .into_iter()
                        .for_each(|side| _ = remove(vault(&mut f["diff"][side]), "storage"))
                },
                Some(", unchanged\n  + 0x"),
            ),
            (
                |f| _ = remove(&mut f["diff"]["post"], &VAULT.to_lowercase()),
                Some("the node's trace is at fault"),
            ),
        ],
    );
}

#[test]
fn bad_input_is_refused_with_field_and_cause() {
    check(
        DEPOSIT,
        &[
            (|f| _ = remove(f, "diff"), Some("diff: missing")),
            (|f| _ = remove(&mut f["block"], "number"), Some("block.number: missing")),
            (|f| f["block"]["timestamp"] = json!("0x1"), Some("block.hash: the header hashes to")),
            (|f| f["tx"]["value"] = json!("0x1"), Some("tx.hash: the transaction hashes to")),
            (|f| f["tx"]["gas"] = json!("lots"), Some("tx.gas: ")),
            (|f| f["tx"]["type"] = json!("0x7f"), Some("tx.type: 0x7f is not")),
            (|f| f["receipt"] = Value::Null, Some("receipt: invalid type: null")),
            (
                |f| f["receipt"]["blockHash"] = f["tx"]["hash"].clone(),
                Some("receipt.blockHash: belongs to another block"),
            ),
            (
                |f| f["prestate"] = json!({ "code": -32000, "message": "execution timeout" }),
                Some("prestate: the node answered with an error"),
            ),
            (
                |f| vault(&mut f["prestate"])["balance"] = json!(format!("0x1{}", "0".repeat(64))),
                Some(".balance: `0x1000"),
            ),
            (|f| vault(&mut f["prestate"])["balance"] = json!("10"), Some("may be decimal or hex")),
            (|f| vault(&mut f["prestate"])["code"] = json!("0xzz"), Some(".code: is not hex")),
            (|f| vault(&mut f["prestate"])["code"] = json!("0x00"), Some("but codeHash is")),
            (
                |f| _ = remove(vault(&mut f["prestate"]), "code"),
                Some(".code: missing, only its codeHash"),
            ),
            (
                |f| _ = remove(vault(&mut f["prestate"]), "storage"),
                Some("prestate: missing slot 0x0 of"),
            ),
            (
                |f| vault(&mut f["diff"]["pre"])["balance"] = json!("0x1"),
                Some(".balance: disagrees with the prestate"),
            ),
            (
                |f| f["extra"] = (0..70).fold(json!(0), |inner, _| json!([inner])),
                Some("nested deeper than the limit of 64"),
            ),
        ],
    );
}

#[test]
fn files_as_people_save_them_match() {
    let sandbox = Sandbox::new();
    let text = format!("{:#}", sandbox.fixture(DEPOSIT.0, DEPOSIT.1));
    sandbox.write("saved/windows.json", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    sandbox.write(
        "saved/power shell.JSON",
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    sandbox.write("saved/small.json.zst", zstd::encode_all(text.as_bytes(), 1).unwrap());
    sandbox.write("saved/._windows.json", "a resource fork");
    sandbox.write("saved/README.md", "notes");
    sandbox.run(&["test", "--fixtures", "saved"]).passes().says("3 passed");
}

#[test]
fn files_past_the_size_limit_are_refused() {
    let sandbox = Sandbox::new();
    std::fs::File::create(sandbox.path("huge.json")).unwrap().set_len(513 << 20).unwrap();
    let frame = zstd::encode_all(&vec![b' '; 1 << 20][..], 1).unwrap();
    sandbox.write("bomb.json.zst", frame.repeat(100_000));
    let ran = sandbox.run(&["test", "--fixtures", "."]).fails();
    for file in ["huge.json", "bomb.json.zst"] {
        assert!(ran.report(&format!("replay::{file}")).contains("limit of 512 MiB"));
    }
}

#[test]
fn another_chain_runs_under_the_rules_that_the_manifest_names() {
    let (anvil, sandbox) = (
        shadowtest_testkit::Anvil::start(&["--chain-id", "77", "--hardfork", "london"]),
        Sandbox::new(),
    );
    // PUSH0 is an invalid instruction before Shanghai.
    anvil.send(json!({ "from": anvil.accounts[0], "data": "0x5f00" }));
    anvil.mine();
    let fetch = ["fetch", "blocks", "1", "--rpc-url", &anvil.url];
    sandbox.run(&fetch).fails().says("[chain.77]");
    sandbox.write("shadowtest.toml", "[chain.77]\nlondn = 0");
    sandbox.run(&fetch).fails().says("unknown fork `londn`");
    sandbox.write("shadowtest.toml", "[chain.77]\nlondon = 0\nshanghai = 1900000000");
    sandbox.run(&fetch).passes();
    sandbox.run(&["test", "--fixtures", "fixtures"]).passes();
    sandbox.write("shadowtest.toml", "[chain.77]\nlondon = 0\nshanghai = 1700000000");
    sandbox.run(&["test", "--fixtures", "fixtures"]).fails().says("status");
}
