//! Three agents trade while upstream fails and reorganises and the fork is killed. Afterwards a
//! second anvil is sent the fork's blocks, and must come to the same. `SHADOWTEST_SOAK` is the
//! number of blocks.

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use alloy_primitives::{Address, B256};
use fastrand::Rng;
use serde_json::{Value, json};
use shadowtest::node::Node;
use shadowtest_testkit::Anvil;
use shadowtest_testkit::defi::{Tokens, Uniswap};

use super::{Client, Flaky, Fork, events, eventually, hex, number, parse};
use crate::common::Sandbox;

const MOST_MEGABYTES: u64 = 256;

#[test]
fn nothing_is_lost_and_memory_levels_off() {
    let blocks: u64 =
        std::env::var("SHADOWTEST_SOAK").map_or(300, |blocks| blocks.parse().unwrap());
    let [(anvil, uniswap), (referee, _)] = [(); 2].map(|()| {
        let anvil = Anvil::start(&["--prune-history", "256", "--gas-limit", "300000000"]);
        let uniswap = Uniswap::deploy(&anvil, &Tokens::deploy(&anvil));
        (anvil, uniswap)
    });
    let (sandbox, flaky) = (Sandbox::new(), Flaky::before(&anvil.url));
    let start = || Fork::following(&sandbox, &flaky.proxy.url, &[]);
    let mut fork = start();
    let (first, url, done) = (
        number(&fork.block("latest")["number"]) + 1,
        RwLock::new(fork.0.clone()),
        AtomicBool::new(false),
    );

    let (mut rng, mut memory, mut kills) = (Rng::with_seed(1), Vec::new(), 0);
    let acknowledged: Vec<B256> = std::thread::scope(|scope| {
        let agents = [7, 8, 9].map(|agent| {
            let (from, url, done) = (anvil.accounts[agent], &url, &done);
            scope.spawn(move || trade(&uniswap, from, url, done))
        });
        let _ends_the_agents = SetOnDrop(&done);
        for at in 0..blocks {
            // The second half has no kill, so that memory has time to grow.
            let kills_now = at < blocks / 2 && at % 29 == 28;
            flaky.set_down(at % 97 >= 90);
            let snapshot = (at % 23 == 22).then(|| anvil.rpc("evm_snapshot", json!([])));
            for orphaned in snapshot.iter().flat_map(|_| 0..2).map(|_| true).chain([false]) {
                if let Some(snapshot) = snapshot.as_ref().filter(|_| !orphaned) {
                    anvil.rpc("evm_revert", json!([snapshot]));
                }
                anvil.accounts[1..rng.usize(2..7)]
                    .iter()
                    .for_each(|from| _ = anvil.send(uniswap.any_swap(&mut rng, *from)));
                anvil.mine();
                if kills_now && !orphaned {
                    fork.kill();
                    (fork, kills) = (start(), kills + 1);
                    url.write().unwrap().clone_from(&fork.0);
                }
                if at % 97 < 90 && (orphaned || at % 4 == 0) {
                    fork.catch_up(&anvil);
                }
            }
            if at >= blocks / 2 && at % (blocks / 10) == 0 {
                memory.push(megabytes(&fork));
            }
        }
        done.store(true, Ordering::Relaxed);
        agents.into_iter().flat_map(|agent| agent.join().unwrap()).collect()
    });
    flaky.set_down(false);
    eventually(|| {
        fork.step(&anvil);
        fork.status()["pending"] == 0
    });
    memory.push(megabytes(&fork));
    let [outages, reorganisations] =
        ["following_paused", "reorganisation"].map(|kind| events(&sandbox, kind).len());
    println!(
        "{} transactions, {kills} kills, {outages} outages, {reorganisations} reorganisations; {memory:?} MB",
        acknowledged.len()
    );
    assert!(acknowledged.len() as u64 > blocks / 4 && outages > 0 && reorganisations > 5);
    assert!(memory.iter().all(|used| *used < MOST_MEGABYTES), "{memory:?}");
    assert!(acknowledged.iter().all(|hash| fork.receipt(*hash)["blockNumber"].is_string()));

    for at in first..=number(&fork.block("latest")["number"]) {
        let block = fork.rpc("eth_getBlockByNumber", json!([hex(at), true]));
        for tx in block["transactions"].as_array().unwrap() {
            referee.send(json!({ "from": tx["from"], "to": tx["to"], "input": tx["input"], "nonce": tx["nonce"] }));
        }
        referee.rpc("evm_mine", json!([block["timestamp"]]));
        let ends = |node: &Client| -> Vec<_> {
            let receipts: Vec<Value> = parse(node.rpc("eth_getBlockReceipts", json!([hex(at)])));
            let data = |receipt: &Value| {
                receipt["logs"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|log| log["data"].clone())
                    .collect::<Vec<_>>()
            };
            receipts.iter().map(|receipt| (receipt["gasUsed"].clone(), data(receipt))).collect()
        };
        assert_eq!(ends(&fork), ends(&Client::of(&referee)), "block {at}");
    }
    for query in [uniswap.reserves(), uniswap.slot0()] {
        assert_eq!(fork.read(query.clone()), referee.read(query));
    }
}

/// Returns the transactions that the fork acknowledged.
fn trade(uniswap: &Uniswap, from: Address, url: &RwLock<String>, done: &AtomicBool) -> Vec<B256> {
    let (mut rng, mut acknowledged) = (Rng::with_seed(from[0].into()), Vec::new());
    let mut connected = (String::new(), None);
    while !done.load(Ordering::Relaxed) {
        let url = url.read().unwrap().clone();
        if connected.0 != url {
            connected = (url.clone(), Node::new(&url).ok().map(|node| node.with_attempts(1)));
        }
        let mut swap = uniswap.any_swap(&mut rng, from);
        swap["gas"] = json!(hex(1_000_000));
        acknowledged.extend(
            connected
                .1
                .as_ref()
                .and_then(|node| node.call::<B256>("eth_sendTransaction", json!([swap])).ok()),
        );
        std::thread::sleep(Duration::from_millis(rng.u64(10..80)));
    }
    acknowledged
}

fn megabytes(fork: &Fork) -> u64 {
    let mut ps = std::process::Command::new("ps");
    let kilobytes = shadowtest_testkit::tools::run(ps.args([
        "-o",
        "rss=",
        "-p",
        &fork.process.id().to_string(),
    ]));
    kilobytes.trim().parse::<u64>().unwrap() / 1024
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
