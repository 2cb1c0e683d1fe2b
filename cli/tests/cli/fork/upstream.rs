//! Upstreams as they really are: balanced, pruned, slow, and with faulty tracers.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use alloy_primitives::{Address, U256};
use serde_json::{Value, json};
use shadowtest::node::Node;
use shadowtest_testkit::defi::{Tokens, UNIT, Uniswap};
use shadowtest_testkit::{Anvil, Proxy, Reply, Request};

use super::{Client, Fork, event, events, eventually};
use crate::common::Sandbox;
use crate::fetch::{each_trace, edited, is_diff};

const FRIEND: Address = Address::repeat_byte(0x77);

fn pay(anvil: &Anvil, to: Address) {
    anvil.send(json!({ "from": anvil.accounts[1], "to": to, "value": "0x1" }));
}

fn behind(
    anvil: &Anvil,
    decide: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> (Fork, Proxy, Sandbox) {
    let (sandbox, proxy) = (Sandbox::new(), Proxy::start(&anvil.url, decide));
    (Fork::following(&sandbox, &proxy.url, &[]), proxy, sandbox)
}

#[test]
fn a_refused_method_is_asked_for_again_with_the_next_block() {
    let anvil = Anvil::start(&[]);
    let (fork, proxy, _sandbox) = behind(&anvil, |request| match &*request.method {
        "debug_traceTransaction" => Reply::Http(403, String::new()),
        "debug_traceBlockByNumber" | "eth_getBlockReceipts" if request.params[0] == "0x1" => {
            Reply::Error(-32601, "method not found")
        }
        _ => Reply::Forward,
    });
    let singly = [(); 2].map(|()| {
        pay(&anvil, FRIEND);
        fork.step(&anvil);
        ["eth_getTransactionReceipt", "eth_getBalance"].map(|method| proxy.count(method))
    });
    assert!(singly[0][0] > 0 && singly[0] == singly[1], "{singly:?}");
    assert_eq!(fork.balance(FRIEND), U256::from(2));
}

#[test]
fn a_trace_that_stays_wrong_is_made_from_the_nodes_state() {
    let anvil = Anvil::start(&[]);
    let forget = |diff: &mut Value| {
        _ = diff["post"].as_object_mut().unwrap().remove(&format!("{FRIEND:#x}"))
    };
    let (fork, ..) = &behind(&anvil, move |request| each_trace(request, true, forget));
    assert!(fork.balance(FRIEND).is_zero());
    pay(&anvil, FRIEND);
    fork.step(&anvil);
    assert_eq!(fork.balance(FRIEND), U256::ONE);
}

#[test]
fn an_account_that_one_trace_hides_is_taken_from_the_next() {
    let anvil = Anvil::start(&[]);
    let hidden = anvil.accounts[5];
    anvil.rpc("anvil_setNonce", json!([hidden, 7]));
    anvil.mine();
    let (fork, ..) = &behind(&anvil, move |request| match &*request.method {
        "debug_traceBlockByNumber" if !is_diff(request) => edited(request, |traces| {
            traces[0]["result"].as_object_mut().unwrap().remove(&format!("{hidden:#x}")).unwrap();
        }),
        _ => Reply::Forward,
    });
    // It reads that account's balance, and does nothing with it.
    anvil.send(json!({ "from": anvil.accounts[2], "data": format!("0x73{hidden:x}3150") }));
    pay(&anvil, hidden);
    fork.step(&anvil);
    assert_eq!(fork.rpc("eth_getTransactionCount", json!([hidden, "latest"])), "0x7");
}

#[test]
fn it_restarts_behind_a_gateway_that_only_knows_the_chains_id() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    Fork::following(&sandbox, &anvil.url, &[]).rpc("anvil_setBalance", json!([FRIEND, 1]));
    let gateway = Proxy::start(&anvil.url, |request| match &*request.method {
        "eth_chainId" => Reply::Forward,
        _ => Reply::Http(401, String::new()),
    });
    assert_eq!(Fork::following(&sandbox, &gateway.url, &[]).balance(FRIEND), U256::ONE);
}

#[test]
fn a_fork_that_a_pruning_node_has_left_behind_names_the_cure() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let pruned = Proxy::start(&anvil.url, |request| match &*request.method {
        "eth_getBlockByNumber" if request.params[0] == "0x1" => Reply::Error(-32000, "too old"),
        _ => Reply::Forward,
    });
    let fork = Fork::following(&sandbox, &pruned.url, &[]);
    anvil.mine();
    assert!(!event(&sandbox, "following_paused").to_string().contains("mirage reset"));
    anvil.rpc("anvil_mine", json!([3]));
    eventually(|| sandbox.read("stderr").contains("mirage reset"));
    sandbox.run(&["mirage", "reset"]).passes();
    fork.step(&anvil);
}

#[test]
fn a_pause_far_behind_is_announced_once_and_ends_only_with_progress() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    drop(Fork::following(&sandbox, &anvil.url, &[]));
    anvil.rpc("anvil_mine", json!([12]));
    let pruned = Proxy::start(&anvil.url, |request| match &*request.method {
        "eth_getBlockByNumber" if request.params[0] == "0x1" => Reply::Error(-32000, "too old"),
        _ => Reply::Forward,
    });
    let fork = Fork::following(&sandbox, &pruned.url, &[]);
    event(&sandbox, "following_paused");
    let polls = pruned.count("eth_blockNumber");
    eventually(|| pruned.count("eth_blockNumber") > polls + 1);
    drop(fork);
    let kinds = ["block_lagging", "following_paused", "following_resumed"];
    assert_eq!(kinds.map(|kind| events(&sandbox, kind).len()), [1, 1, 0]);
}

#[test]
fn old_logs_and_fees_take_one_request_and_are_as_they_were() {
    let anvil = Anvil::start(&[]);
    let tokens = Tokens::deploy(&anvil);
    let (uniswap, from) = (Uniswap::deploy(&anvil, &tokens), &anvil.accounts);
    let (fork, proxy, _sandbox) = behind(&anvil, |_| Reply::Forward);
    let first = Client::of(&anvil).block("latest")["number"].take();
    fork.rpc("anvil_setBalance", json!([from[3], 0]));
    for _ in 0..3 {
        fork.send(uniswap.swap_v2(from[9], true, 50_000 * UNIT, 0));
        // Kept, run again, invalid, and priced out, with others after each.
        for real in [
            uniswap.swap_v3(from[1], true, UNIT, 0),
            uniswap.swap_v2(from[2], true, UNIT, 0),
            uniswap.swap_v3(from[3], true, UNIT, 0),
            Tokens::transfer(from[4], tokens.token0, FRIEND, 1),
            uniswap.swap_v2(from[5], true, 1000 * UNIT, 980 * UNIT),
            uniswap.swap_v2(from[6], false, UNIT, 0),
            Tokens::transfer(from[7], tokens.token1, FRIEND, 1),
        ] {
            anvil.send(real);
        }
        fork.step(&anvil);
        fork.rpc("mirage_setGasSpike", json!([7]));
    }
    assert_eq!(fork.rpc("mirage_divergences", json!([])).as_array().unwrap().len(), 6);
    let last = fork.block("latest")["number"].take();
    fork.step(&anvil);
    let answers = || {
        let logs = [json!([]), json!(uniswap.pair), json!(tokens.token1)].map(|address| {
            fork.rpc(
                "eth_getLogs",
                json!([{ "fromBlock": first, "toBlock": last, "address": address }]),
            )
        });
        let fees = fork.rpc("eth_feeHistory", json!([3, last, [50]]));
        assert_eq!(fees["reward"].as_array().unwrap().len(), 3);
        (logs, fees["baseFeePerGas"].clone(), fees["oldestBlock"].clone())
    };
    let recent = answers();
    anvil.rpc("anvil_mine", json!([70]));
    fork.catch_up(&anvil);
    let blocks = proxy.count("eth_getBlockReceipts");
    assert_eq!(answers(), recent);
    let all = fork.rpc("eth_feeHistory", json!([73, "latest", [50]]));
    let lengths = ["baseFeePerGas", "reward"].map(|it| all[it].as_array().unwrap().len());
    assert_eq!((lengths, proxy.count("eth_getBlockReceipts")), ([74, 73], blocks));
}

#[test]
fn a_websocket_gets_the_urls_password_whatever_it_has_in_it() {
    let (sandbox, listener) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("ws://me:pa$sword@{}", listener.local_addr().unwrap());
    sandbox.write("shadowtest.toml", format!("mirage.rpc_url = '{url}'"));
    let heard = std::thread::spawn(move || {
        let lines = BufReader::new(listener.accept().unwrap().0).lines().map(Result::unwrap);
        lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>()
    });
    sandbox.run(&["mirage"]).fails().says("cannot reach the node").omits("sword");
    assert!(heard.join().unwrap().iter().any(|line| line.ends_with(": Basic bWU6cGEkc3dvcmQ=")));
}

#[test]
fn a_node_that_never_answers_is_given_up_on() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let node = Node::new(&silent.local_addr().unwrap().to_string()).unwrap().with_attempts(1);
    let asked = std::thread::spawn(move || node.chain_id());
    eventually(|| asked.is_finished());
    assert!(asked.join().unwrap().unwrap_err().to_string().contains("timed out"));
}
