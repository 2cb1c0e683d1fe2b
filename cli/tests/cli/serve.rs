//! Recordings served as a node.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use alloy_primitives::{B256, U64};
use serde_json::{Value, json};
use shadowtest::node::Node;
use shadowtest_testkit::example::Example;
use shadowtest_testkit::{Anvil, calldata, tools};

use crate::common::{Sandbox, VAULT, example, serve};

#[test]
fn it_answers_as_the_node_that_was_recorded() {
    let (anvil, sandbox) = (Anvil::start(&[]), Sandbox::new());
    let contracts = Example::deploy(&anvil);
    let last = contracts.trade(&anvil, 2);
    sandbox.run(&["fetch", "blocks", "1", &last.to_string(), "--rpc-url", &anvil.url]).passes();
    let server = serve(&sandbox.path("fixtures"));
    let node = Node::new(&server.url()).unwrap();
    let both = |method: &str, params: Value| {
        (anvil.rpc(method, params.clone()), node.call::<Value>(method, params).unwrap())
    };

    for number in (0..=last).map(U64::from) {
        for address in [contracts.vault, contracts.exchange, anvil.accounts[1], anvil.accounts[7]] {
            for method in ["eth_getBalance", "eth_getTransactionCount", "eth_getCode"] {
                let (theirs, ours) = both(method, json!([address, number]));
                assert_eq!(theirs, ours, "{method} of {address} at {number}");
            }
        }
        let (theirs, ours) = both("eth_getStorageAt", json!([contracts.vault, "0x1", number]));
        assert_eq!(theirs, ours, "at {number}");
    }
    let (theirs, ours) = both(
        "eth_call",
        json!([{ "to": contracts.vault, "data": calldata("toAssets(uint256)", &[&1_000_000]) }, "0x8"]),
    );
    assert_eq!(theirs, ours);

    // Each of our fields is anvil's, which has a few more.
    fn within(ours: &Value, theirs: &Value) -> bool {
        match (ours, theirs) {
            (Value::Object(ours), _) => ours.iter().all(|(key, value)| {
                key == "size" || key == "blockTimestamp" || within(value, &theirs[key])
            }),
            (Value::Array(ours), Value::Array(theirs)) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| within(a, b))
            }
            _ => ours == theirs,
        }
    }
    let logs = json!([{ "fromBlock": "0x2", "toBlock": "0x8", "address": contracts.vault }]);
    for (method, params) in [
        ("eth_getBlockByNumber", json!(["0x7", true])),
        ("eth_getBlockReceipts", json!(["0x7"])),
        ("eth_getLogs", logs),
    ] {
        let (theirs, ours) = both(method, params);
        assert!(within(&ours, &theirs), "{method}:\n{ours}\n{theirs}");
    }
}

#[test]
fn what_was_not_recorded_is_an_error() {
    // The whole example shows the vault's creation, and with that all its storage.
    let sandbox = Sandbox::new();
    sandbox.block_folder(7);
    let server = serve(&sandbox.path("blocks"));
    let node = Node::new(&server.url()).unwrap();
    for (method, params) in [
        ("eth_getBalance", json!([alloy_primitives::Address::repeat_byte(9), "latest"])),
        ("eth_getStorageAt", json!([VAULT, B256::repeat_byte(9), "latest"])),
        ("eth_getBalance", json!([VAULT, "0x100"])),
        ("eth_call", json!([{ "to": VAULT, "data": calldata("balanceOf(address)", &[&VAULT]) }])),
    ] {
        let error = node.call::<Value>(method, params).unwrap_err().to_string();
        assert!(error.contains("was not recorded"), "{method}: {error}");
    }
}

#[test]
fn cast_can_use_the_command() {
    let sandbox = Sandbox::new();
    let mut command =
        sandbox.shadowtest(&["serve", "--port", "0", "--fixtures", example().to_str().unwrap()]);
    let mut server = command.stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let url = line.rsplit(' ').next().unwrap();
    let cast = |arguments: &[&str]| {
        tools::command("cast").args(arguments).args(["--rpc-url", url]).output().unwrap()
    };
    let outputs = [cast(&["block", "37", "--full"]), cast(&["call", VAULT, "owner()(address)"])];
    server.kill().unwrap();
    server.wait().unwrap();
    assert!(url.starts_with("http://127.0.0.1:"));
    for (output, expected) in
        outputs.iter().zip(["blobVersionedHashes", "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"])
    {
        assert!(String::from_utf8_lossy(&output.stdout).contains(expected), "{output:?}");
    }
}
