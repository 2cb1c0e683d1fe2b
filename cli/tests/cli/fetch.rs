//! Recording from a real anvil, and through a proxy that misbehaves.

use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use alloy_primitives::{B256, U256};
use serde_json::{Value, json};
use shadowtest::recording::Recording;
use shadowtest_testkit::example::{CONTRACTS, Example};
use shadowtest_testkit::{Anvil, Proxy, Reply, Request};

use crate::common::{EXAMPLE_NODE, Ran, Sandbox, VAULT, example, recording_set, recordings};

static EXAMPLE: LazyLock<Vec<Recording>> = LazyLock::new(|| recordings(&example()));

const KEY: &str = "s3cr3tAPIkey";

/// Fetches a block of the worked example through a faulty proxy. It must come back right or not at all.
fn through(
    number: usize,
    fault: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> (Ran, Proxy) {
    let (proxy, sandbox) = (Proxy::start(&EXAMPLE_NODE.url(), fault), Sandbox::new());
    let url =
        format!("{}/v2/{KEY}?token={KEY}2", proxy.url).replace("//", &format!("//me:{KEY}3@"));
    let ran = sandbox.run(&["fetch", "blocks", &number.to_string(), "--rpc-url", &url]).omits(KEY);
    let kept = if sandbox.path("fixtures").exists() {
        recordings(&sandbox.path("fixtures"))
    } else {
        Vec::new()
    };
    let facts = |recording: &Recording| {
        recording.transactions.iter().map(|tx| (tx.hash, tx.outcome.clone())).collect::<Vec<_>>()
    };
    let expected = ran.passed.then(|| facts(&EXAMPLE[number - 1]));
    assert!(kept.first().map(facts) == expected, "{}", ran.text);
    if ran.passed {
        sandbox.run(&["test", "--fixtures", "fixtures"]).passes();
    }
    (ran, proxy)
}

pub(crate) fn is_diff(request: &Request) -> bool {
    request.params[1]["tracerConfig"]["diffMode"] == true
}

pub(crate) fn edited(request: &Request, edit: impl FnOnce(&mut Value)) -> Reply {
    let mut result = request.result();
    edit(&mut result);
    Reply::Result(result)
}

/// Edits each trace of one kind, for a block or for a single transaction.
pub(crate) fn each_trace(request: &Request, diff: bool, edit: fn(&mut Value)) -> Reply {
    match &*request.method {
        "debug_traceTransaction" if is_diff(request) == diff => edited(request, edit),
        "debug_traceBlockByNumber" if is_diff(request) == diff => edited(request, |traces| {
            traces.as_array_mut().unwrap().iter_mut().for_each(|trace| edit(&mut trace["result"]))
        }),
        _ => Reply::Forward,
    }
}

fn drop_vault(accounts: &mut Value) {
    accounts.as_object_mut().unwrap().remove(&VAULT.to_lowercase());
}

#[test]
fn anvil_is_recorded_the_same_with_traces_and_without() {
    let (anvil, sandbox) = (Anvil::start(&[]), Sandbox::new());
    Example::deploy(&anvil).trade(&anvil, 2);
    let whale = alloy_primitives::Address::repeat_byte(0x77);
    anvil.send(
        json!({ "from": anvil.accounts[0], "to": whale, "value": U256::from(10_u64.pow(18)) }),
    );
    anvil.mine();
    anvil.rpc("anvil_impersonateAccount", json!([whale]));
    anvil.send(json!({ "from": whale, "to": VAULT, "value": "0x1" }));
    let last = anvil.mine().to_string();

    let plain = Proxy::start(&anvil.url, |request| match &*request.method {
        "eth_getBlockReceipts" => {
            Reply::Error(-32000, "this method is not supported on the free tier")
        }
        method if method.starts_with("debug_") => Reply::Error(-32601, "method not found"),
        _ => Reply::Forward,
    });
    sandbox
        .run(&["fetch", "blocks", "1", &last, "--out", "traced", "--rpc-url", &anvil.url])
        .passes();
    sandbox
        .run(&[
            "fetch",
            "blocks",
            "1",
            &last,
            "--out",
            "plain",
            "--format",
            "json-zst",
            "--rpc-url",
            &plain.url,
        ])
        .passes()
        .says("executed on its state");
    let outcomes = |folder| {
        recordings(&sandbox.path(folder))
            .into_iter()
            .flat_map(|block| block.transactions)
            .map(|tx| tx.outcome)
    };
    assert!(outcomes("traced").eq(outcomes("plain")));
    let types: std::collections::BTreeSet<_> = recordings(&sandbox.path("traced"))
        .iter()
        .flat_map(|block| &block.transactions)
        .map(|tx| tx.message().tx_type)
        .collect();
    assert_eq!(types.len(), 5);
    sandbox.run(&["test", "--fixtures", "traced", "--fixtures", "plain"]).passes();

    let code = sandbox.run(&["fetch", "code", VAULT, "--rpc-url", &anvil.url]).passes().stdout;
    assert_eq!(
        code.trim(),
        format!(
            "0x{}",
            CONTRACTS.artifact("Vault")["evm"]["deployedBytecode"]["object"].as_str().unwrap()
        )
    );
    sandbox
        .run(&["fetch", "code", &whale.to_string(), "--rpc-url", &anvil.url])
        .fails()
        .says("has no code");
}

#[test]
fn a_sound_node_gets_six_requests() {
    let (ran, proxy) = through(7, |_| Reply::Forward);
    ran.passes();
    assert_eq!(proxy.count(""), 6);
}

#[test]
fn passing_faults_are_retried_and_never_stored() {
    let faults: [fn(&Request) -> Reply; 8] = [
        |_| Reply::Http(429, "slow down".into()),
        |_| {
            Reply::Http(
                200,
                r#"{"status":"0","message":"NOTOK","result":"Max rate limit reached"}"#.into(),
            )
        },
        |request| Reply::Http(502, format!("<html>Bad gateway for {}</html>", request.line)),
        |_| Reply::Http(200, "<html>Just a moment</html>".into()),
        |_| Reply::Reset,
        |_| Reply::Error(-32005, "limit exceeded"),
        |_| Reply::Error(-32000, "missing trie node"),
        |_| Reply::Result(Value::Null),
    ];
    for fault in faults {
        through(
            7,
            move |request| if request.earlier == 0 { fault(request) } else { Reply::Forward },
        )
        .0
        .passes();
    }
}

#[test]
fn a_lasting_fault_ends_in_an_error_without_the_key() {
    let (ran, proxy) = through(7, |request| {
        Reply::Http(503, format!("<html>No route for {}</html>", request.line))
    });
    ran.fails().says("HTTP 503").says("after 8 attempts");
    assert_eq!(proxy.count(""), 8);
    let (ran, proxy) =
        through(7, |request| Reply::Http(401, format!("bad key in {}", request.line)));
    ran.fails().says("HTTP 401");
    assert_eq!(proxy.count(""), 1);
    for url in [format!("ftp://127.0.0.1/{KEY}"), format!("http://[/{KEY}")] {
        Sandbox::new()
            .run(&["fetch", "blocks", "1", "--rpc-url", &url])
            .fails()
            .says("URL")
            .omits(KEY);
    }
}

#[test]
fn one_bad_entry_of_a_block_trace_is_retried_alone() {
    let faults: [fn(&mut Value); 3] = [
        |traces| traces[2] = json!({ "txHash": traces[2]["txHash"], "error": "execution timeout" }),
        |traces| traces[2]["result"] = traces[3]["result"].clone(),
        |traces| traces[2]["result"] = json!({ "structLogs": [] }),
    ];
    for fault in faults {
        let (ran, proxy) = through(7, move |request| {
            if request.method == "debug_traceBlockByNumber" && is_diff(request) {
                edited(request, fault)
            } else {
                Reply::Forward
            }
        });
        ran.passes();
        assert_eq!(proxy.count("debug_traceTransaction"), 2);
    }
    let timeout = |request: &Request| {
        if request.method == "debug_traceBlockByNumber" {
            Reply::Error(-32000, "execution timeout")
        } else {
            Reply::Forward
        }
    };
    through(7, timeout).0.passes();
}

#[test]
fn a_trace_that_stays_wrong_is_the_nodes_fault() {
    let deleted =
        through(6, |request| each_trace(request, true, |diff| drop_vault(&mut diff["post"]))).0;
    deleted.fails().says("the node's trace is at fault").says("EIP-6780").says("--no-trace");
    let paused = |accounts: &mut Value| {
        accounts[VAULT.to_lowercase()]["storage"][B256::ZERO.to_string()] =
            json!(B256::repeat_byte(1))
    };
    through(6, move |request| each_trace(request, false, paused))
        .0
        .fails()
        .says("the node's trace is at fault");
}

#[test]
fn a_replay_that_cannot_give_the_receipt_is_our_fault() {
    let sandbox = Sandbox::new();
    sandbox.write("shadowtest.toml", "[chain.31337]\nparis = 0");
    sandbox
        .run(&["fetch", "blocks", "6", "--rpc-url", &EXAMPLE_NODE.url()])
        .fails()
        .says("The fault is ours");
}

#[test]
fn what_a_tracer_leaves_out_is_fetched() {
    through(38, |request| each_trace(request, false, drop_vault)).0.passes();
    let no_storage = |accounts: &mut Value| accounts[VAULT.to_lowercase()]["storage"] = json!({});
    through(6, move |request| each_trace(request, false, no_storage)).0.passes();
}

#[test]
fn answers_from_two_sides_of_a_reorganisation_are_fetched_again() {
    let other = Anvil::start(&[]);
    for _ in 0..7 {
        other.send(json!({ "from": other.accounts[0], "to": other.accounts[1] }));
        other.mine();
    }
    for (method, times) in [
        ("eth_getBlockByNumber", 0..1),
        ("eth_getBlockByNumber", 1..2),
        ("eth_getBlockReceipts", 0..2),
        ("debug_traceBlockByNumber", 0..1),
        ("eth_getBlockReceipts", 0..99),
    ] {
        let (url, lasting) = (other.url.clone(), times.end == 99);
        let (ran, _) = through(7, move |request| {
            if request.method == method && times.contains(&request.earlier) {
                Reply::Result(request.result_from(&url))
            } else {
                Reply::Forward
            }
        });
        if lasting {
            ran.fails().says("the node is at fault")
        } else {
            ran.passes()
        };
    }
}

#[test]
fn a_killed_fetch_leaves_whole_recordings_and_resumes() {
    for format in ["pack", "json"] {
        let sandbox = Sandbox::new();
        let proxy = Proxy::start(&EXAMPLE_NODE.url(), |_| {
            std::thread::sleep(Duration::from_millis(10));
            Reply::Forward
        });
        let fetch = ["fetch", "blocks", "1", "39", "--format", format, "--rpc-url", &proxy.url];
        let mut process = sandbox.shadowtest(&fetch).stdout(Stdio::null()).spawn().unwrap();
        while proxy.count("") < 80 && process.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        process.kill().unwrap();
        process.wait().unwrap();
        let kept = recording_set(&sandbox.path("fixtures")).readable.len();
        assert!((1..39).contains(&kept), "{kept}");
        sandbox
            .run(&fetch)
            .passes()
            .says(&format!("recorded {} with", 39 - kept))
            .says(&format!("{kept} were there already"));
        assert!(recordings(&sandbox.path("fixtures")) == *EXAMPLE);
    }
}

#[test]
fn touching_keeps_internal_calls_and_resumes_for_each_contract() {
    let (sandbox, url) = (Sandbox::new(), EXAMPLE_NODE.url());
    let touching = |what: &str| {
        sandbox.run(&["fetch", "blocks", "1", "39", "--touching", what, "--rpc-url", &url]).passes()
    };
    sandbox.run(&["fetch", "code", VAULT, "--out", "vault.hex", "--rpc-url", &url]).passes();
    touching("vault.hex").says("with 279 transactions");
    touching("vault.hex").says("39 were there already");
    touching("0xDc64a140Aa3E981100a9becA4E685f962f0cF6C9").says("recorded 39 with 46 transactions");
    let config = crate::common::repository("ports/vault/shadowtest.toml");
    sandbox
        .run(&["test", "--config", &config, "--fixtures", "fixtures"])
        .passes()
        .says("279 ran the port")
        .omits("chain::");
}

#[test]
fn latest_stays_behind_the_head_and_a_number_does_not() {
    let (sandbox, url) = (Sandbox::new(), EXAMPLE_NODE.url());
    sandbox
        .run(&["fetch", "blocks", "latest", "3", "--rpc-url", &url])
        .passes()
        .says("blocks 29 to 31");
    Ran::of(sandbox.shadowtest(&["fetch", "blocks", "39"]).env("ETH_RPC_URL", &url))
        .passes()
        .says("recorded 1 with");
    sandbox.run(&["fetch", "blocks", "39"]).fails().says("ETH_RPC_URL");
}
