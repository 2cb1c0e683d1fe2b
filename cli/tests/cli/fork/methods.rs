//! Methods and flags that make the fork a drop-in for anvil, held against anvil where it has them.

use alloy_primitives::{Address, B256, U256};
use serde_json::{Value, json};
use shadowtest_testkit::Anvil;
use shadowtest_testkit::defi::{Tokens, UNIT, Uniswap};

use super::{Client, Fork, hex, number, parse};
use crate::common::{Ran, Sandbox};
use crate::corpus::{corpus, files};

const FRIEND: Address = Address::repeat_byte(0x77);

fn column(rows: &Value, pointer: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row.pointer(pointer).unwrap().clone()).collect()
}

#[test]
fn blocks_are_traced_and_encoded_as_anvil_does() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let uniswap = Uniswap::deploy(&anvil, &Tokens::deploy(&anvil));
    let (fork, theirs) = (Fork::following(&sandbox, &anvil.url, &[]), Client::of(&anvil));
    let hashes = [1, 2].map(|at| anvil.send(uniswap.swap_v2(anvil.accounts[at], true, UNIT, 0)));
    fork.step(&anvil);
    let block = fork.block("latest")["number"].take();
    for (method, params, pointers) in [
        (
            "debug_traceBlockByNumber",
            json!([block, { "tracer": "callTracer" }]),
            &["/txHash", "/result/calls"][..],
        ),
        ("trace_block", json!([block]), &["/action/input", "/traceAddress", "/transactionHash"]),
        ("trace_transaction", json!([hashes[1]]), &["/action/to", "/result/output"]),
    ] {
        let [ours, theirs] = [&fork, &theirs].map(|node| node.rpc(method, params.clone()));
        for pointer in pointers {
            assert!(column(&ours, pointer).len() > 1);
            assert_eq!(column(&ours, pointer), column(&theirs, pointer), "{method} {pointer}");
        }
    }
    let header = parse::<alloy_primitives::Bytes>(fork.rpc("debug_getRawHeader", json!([block])));
    assert_eq!(json!(alloy_primitives::keccak256(header)), theirs.block(block.clone())["hash"]);
    let raw = fork.rpc("debug_getRawBlock", json!([block]));
    assert_eq!(
        column(&fork.rpc("debug_traceBlock", json!([raw])), "/txHash"),
        hashes.map(|it| json!(it))
    );
    assert_eq!(
        fork.rpc("eth_getRawTransactionByBlockNumberAndIndex", json!([block, "0x1"])),
        theirs.rpc("debug_getRawTransaction", json!([hashes[1]]))
    );

    let payment = json!({ "from": anvil.accounts[9], "to": FRIEND, "value": "0x5" });
    let diff = fork.rpc("trace_call", json!([payment, ["stateDiff"]]))["stateDiff"].take();
    assert!(diff[format!("{FRIEND:#x}")]["balance"].to_string().contains("0x5"), "{diff}");
}

#[test]
fn a_simulation_carries_state_and_shows_ether_as_logs() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    let (sha256, moved) = (Address::with_last_byte(2), Address::repeat_byte(2));
    fork.rpc("anvil_setBalance", json!([FRIEND, 5]));
    let pay = |from: Address, to: Address| json!({ "from": from, "to": to, "value": "0x5" });
    let blocks = json!([
        { "calls": [pay(FRIEND, moved)] },
        {
            "blockOverrides": { "number": "0x3" },
            "stateOverrides": { sha256.to_string(): { "movePrecompileToAddress": moved } },
            "calls": [pay(moved, sha256), { "to": moved }, { "data": "0x5f5ffd" }],
        },
    ]);
    let simulated =
        fork.rpc("eth_simulateV1", json!([{ "blockStateCalls": blocks, "traceTransfers": true }]));
    assert_eq!(column(&simulated, "/number"), ["0x1", "0x2", "0x3"]);
    assert_eq!(column(&simulated, "/parentHash")[1..], column(&simulated, "/hash")[..2]);
    let calls = &simulated[2]["calls"];
    let of_nothing = "0xe3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    assert_eq!(column(calls, "/returnData"), ["0x", of_nothing, "0x"]);
    assert_eq!(calls[0]["logs"][0]["topics"][1], json!(moved.into_word()));
    assert_eq!(calls[2]["error"]["code"], 3);
    let twice =
        json!([{ "blockStateCalls": [{ "calls": [pay(FRIEND, moved), pay(FRIEND, moved)] }] }]);
    assert_eq!(fork.refuses("eth_simulateV1", twice, "insufficient funds")["code"], -38014);
    assert_eq!(fork.balance(FRIEND), U256::from(5));
}

#[test]
fn state_goes_to_and_from_anvil_in_dumps() {
    let (anvil, sandboxes) = (Anvil::start(&[]), [(); 2].map(|()| Sandbox::new()));
    let token = Tokens::deploy(&anvil).token0;
    let [first, second] =
        sandboxes.each_ref().map(|it| Fork::following(it, &anvil.url, &["--mode", "none"]));
    first.send(Tokens::transfer(anvil.accounts[9], token, FRIEND, 7));
    first.rpc("anvil_setCode", json!([FRIEND, "0x602a5f5260205ff3"]));
    let between = Anvil::start(&["--fork-url", &anvil.url, "--no-storage-caching"]);
    between.rpc("anvil_loadState", json!([first.rpc("anvil_dumpState", json!([]))]));
    second.rpc("anvil_loadState", json!([between.rpc("anvil_dumpState", json!([]))]));
    assert_eq!(second.read(Tokens::balance_of(token, FRIEND)), [U256::from(7)]);
    assert_eq!(second.read(json!({ "to": FRIEND })), [U256::from(42)]);
    second.refuses("anvil_loadState", json!(["0x1f8b00"]), "not a state dump");
}

#[test]
fn only_what_is_untouched_has_a_proof() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let token = Tokens::deploy(&anvil).token0;
    let (fork, params) =
        (Fork::following(&sandbox, &anvil.url, &[]), json!([token, [B256::ZERO], "latest"]));
    assert_eq!(fork.rpc("eth_getProof", params.clone()), anvil.rpc("eth_getProof", params.clone()));
    fork.rpc("anvil_setStorageAt", json!([token, 9, 9]));
    fork.refuses("eth_getProof", params, "has local changes");
}

#[test]
fn a_reset_can_move_to_another_node_and_block() {
    let (sandbox, anvil, other) =
        (Sandbox::new(), Anvil::start(&[]), Anvil::start(&["--chain-id", "1337"]));
    for _ in 0..2 {
        other.send(json!({ "from": other.accounts[0], "to": FRIEND, "value": "0x1" }));
        other.mine();
    }
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    let instance = fork.rpc("hardhat_metadata", json!([]))["instanceId"].take();
    fork.refuses(
        "anvil_reset",
        json!([{ "forking": { "jsonRpcUrl": fork.0 } }]),
        "its own upstream",
    );
    fork.rpc("anvil_reset", json!([{ "forking": { "jsonRpcUrl": other.url, "blockNumber": 1 } }]));
    let metadata = fork.rpc("hardhat_metadata", json!([]));
    assert_eq!([&metadata["chainId"], &metadata["forkedNetwork"]["forkBlockNumber"]], [1337, 1]);
    assert!(metadata["instanceId"] != instance && fork.balance(FRIEND) == U256::ONE);
    fork.rpc("anvil_reset", json!([]));
    fork.step(&other);
    assert_eq!(fork.balance(FRIEND), U256::from(2));
    assert!(!fork.rpc("anvil_nodeInfo", json!([])).to_string().contains("127.0.0.1"));
}

#[test]
fn anvils_flags_work_and_a_nonce_gap_queues() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    anvil.rpc("anvil_mine", json!([5]));
    let start = |flags: &[&str]| Fork::start(&Sandbox::new(), flags).status()["block"].take();
    assert_eq!(
        start(&["--fork-url", &anvil.url, "--fork-block-number", "-1", "--mode", "none"]),
        4
    );
    assert_eq!(start(&["-f", &format!("{}@3", anvil.url), "--steps-tracing"]), 3);
    let flags =
        ["--fork-url", &anvil.url, "--fork-block-number", "2", "--no-mining", "--auto-impersonate"];
    let fork = Fork::start(&sandbox, &flags);
    fork.rpc("anvil_setBalance", json!([FRIEND, hex(1 << 62)]));
    for nonce in [0, 2] {
        fork.send(json!({ "from": FRIEND, "to": FRIEND, "nonce": hex(nonce) }));
    }
    assert_eq!(fork.rpc("txpool_status", json!([])), json!({ "pending": "0x1", "queued": "0x1" }));
    assert_eq!(fork.rpc("txpool_contentFrom", json!([FRIEND]))["queued"]["2"]["nonce"], "0x2");
    assert_eq!(number(&fork.rpc("eth_blockNumber", json!([]))), 2);
}

#[test]
fn malformed_parameters_are_refused_as_geth_does() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    for (method, params, words) in [
        ("eth_getBlockByNumber", json!(["10", false]), "without 0x prefix"),
        ("eth_getBlockByNumber", json!(["0x00", false]), "leading zero"),
        ("eth_getBlockByHash", json!(["0x0", false]), "wrong length"),
        ("eth_getBalance", json!([FRIEND, "latest", 1]), "too many arguments"),
        ("eth_call", json!([{ "to": FRIEND, "value": "10" }]), "value: hex string without"),
        ("eth_getStorageAt", json!([FRIEND, "0xasdf"]), "invalid hex"),
        ("eth_getLogs", json!([{ "toBlock": "0x9" }]), "beyond current head"),
    ] {
        assert_eq!(fork.refuses(method, params, words)["code"], -32602);
    }
    fork.rpc("anvil_setStorageAt", json!([FRIEND, 16, 7]));
    assert_eq!(number(&fork.rpc("eth_getStorageAt", json!([FRIEND, "10"]))), 7);
}

#[test]
#[ignore = "needs the corpus"]
fn geths_answers_are_ours() {
    let mut run = Sandbox::new().command(corpus("rpc-spec/run"));
    let ran = Ran::of(run.current_dir(corpus("rpc-spec")).arg(env!("CARGO_BIN_EXE_shadowtest")));
    // That node has no headers of uncles, which a raw block holds. The other calls return the hash
    // of a simulated block, which covers a state root.
    let needs_trie = [
        "add-more-non-defined-BlockStateCalls-than-fit-but-now-with-fit",
        "blockhash-start-before-head",
        "overwrite-existing-contract",
    ];
    let needs_trie = needs_trie.map(|case| format!("eth_simulateV1/ethSimulate-{case}"));
    let left: Vec<_> =
        ran.stdout.lines().filter_map(|line| Some(line.split_once(':')?.0)).collect();
    assert!(left[0] == "debug_getRawBlock/get-block-n" && left[1..] == needs_trie, "{}", ran.text);
}

#[test]
#[ignore = "needs the corpus"]
fn each_blocks_first_transaction_ends_as_on_the_chain_when_called_on_its_parent() {
    let mut called = 0;
    for folder in files("mainnet") {
        let (sandbox, server) = (Sandbox::new(), crate::common::serve(&folder));
        let real = Client(server.url());
        let block = real.rpc("eth_getBlockByNumber", json!(["latest", true]));
        let Some(tx) = block["transactions"].get(0) else { continue };
        let receipt = real.receipt(parse(tx["hash"].clone()));
        let fork = Fork::start(&sandbox, &["--fixtures", folder.to_str().unwrap()]);
        let mut call = tx.clone();
        if !tx["maxFeePerGas"].is_null() {
            call["gasPrice"].take();
        }
        let overrides = json!({
            "number": block["number"], "time": block["timestamp"], "gasLimit": block["gasLimit"],
            "feeRecipient": block["miner"], "prevRandao": block["mixHash"], "difficulty": block["difficulty"],
            "baseFeePerGas": block["baseFeePerGas"], "beaconRoot": block["parentBeaconBlockRoot"],
        });
        let answer = fork.response("eth_call", json!([call, "latest", null, overrides]));
        assert_eq!(answer["error"].is_null(), receipt["status"] == "0x1", "{folder:?}: {answer}");
        let options = json!({ "tracer": "callTracer", "blockOverrides": overrides });
        let trace = fork.rpc("debug_traceCall", json!([call, "latest", options]));
        assert_eq!(trace["gasUsed"], receipt["gasUsed"], "{folder:?}");
        called += 1;
    }
    assert!(called > 40);
}
