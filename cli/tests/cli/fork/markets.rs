//! Single markets of a contract that keeps many.

use alloy_primitives::{Address, B256, U256};
use serde_json::{Value, json};
use shadowtest_testkit::Anvil;
use shadowtest_testkit::defi::{action, query};

use super::driven::{fork_of, mined};
use super::{Client, Fork};
use crate::common::Sandbox;
use crate::verdicts::CONTRACTS;

const IDS: [B256; 2] = [B256::repeat_byte(0xa), B256::repeat_byte(0xb)];

fn deploy(anvil: &Anvil) -> Address {
    anvil.deploy(&CONTRACTS.creation("Markets"), &[], U256::ZERO)
}

fn described(markets: Address, more: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let events = "[{ kind = 'swap', markets = [1], signatures = ['Traded(bytes32,uint256)'] }]";
    let table = format!("[mirage.protocols.own]\naddresses = ['{markets}']\nevents = {events}");
    sandbox.write("shadowtest.toml", format!("{table}\n{more}"));
    sandbox
}

fn trade(from: Address, markets: Address, market: usize, amount: u64) -> Value {
    action(from, markets, "trade(bytes32,uint256)", &[&IDS[market], &amount])
}

fn volumes(node: &Client, markets: Address) -> [u64; 2] {
    IDS.map(|id| node.read(query(markets, "volume(bytes32)", &[&id]))[0].to())
}

#[test]
fn a_market_that_a_replay_changes_is_followed_from_then_on() {
    let anvil = Anvil::start(&[]);
    let (markets, from, driven) = (deploy(&anvil), &anvil.accounts, fork_of(&anvil));
    let sandboxes = [(); 2].map(|()| described(markets, ""));
    let watched = Fork::following(&sandboxes[0], &anvil.url, &["--mode", "watched"]);
    let driver = Fork::following(&sandboxes[1], &anvil.url, &["--anvil-url", &driven.url]);
    watched.send(trade(from[9], markets, 0, 10));
    mined(&driven, trade(from[9], markets, 0, 10));
    let hop = action(from[1], markets, "hop(bytes32,bytes32)", &[&IDS[0], &IDS[1]]);
    for real in [hop, trade(from[2], markets, 1, 100)] {
        anvil.send(real);
        watched.step(&anvil);
        driver.catch_up(&anvil);
    }
    assert_eq!([&*watched, &Client::of(&driven)].map(|it| volumes(it, markets)), [[11, 111]; 2]);
}

#[test]
fn a_transaction_that_rests_on_one_left_out_keeps_its_receipt() {
    let anvil = Anvil::start(&[]);
    let ([markets, other], from) = ([(); 2].map(|()| deploy(&anvil)), &anvil.accounts);
    let sandbox = described(markets, &format!("watch = ['{markets}']"));
    let fork = Fork::following(&sandbox, &anvil.url, &["--mode", "watched"]);
    anvil.send(trade(from[1], other, 0, 1));
    let hash = anvil.send(action(from[2], markets, "follow(address,bytes32)", &[&other, &IDS[0]]));
    fork.step(&anvil);
    assert_eq!(
        (fork.receipt(hash)["status"].take(), volumes(&fork, markets)),
        (json!("0x1"), [1, 0])
    );
    assert_eq!(fork.rpc("mirage_divergences", json!([])), json!([]));
}

#[test]
fn the_markets_of_a_contract_that_is_watched_whole_are_copied() {
    let anvil = Anvil::start(&[]);
    let (markets, driven) = (deploy(&anvil), fork_of(&anvil));
    let copied = "strategy = 'simulate'\nprobes = [{ call = 'volume(bytes32)' }]";
    let sandbox = described(markets, copied);
    let driver = Fork::following(&sandbox, &anvil.url, &["--anvil-url", &driven.url]);
    driver.rpc("mirage_watch", json!([markets]));
    anvil.send(trade(anvil.accounts[1], markets, 1, 5));
    driver.step(&anvil);
    assert_eq!(volumes(&Client::of(&driven), markets), [0, 5]);
}
