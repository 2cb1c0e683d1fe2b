//! A user's own Anvil fork, kept moving.

use alloy_primitives::U256;
use serde_json::{Value, json};
use shadowtest_testkit::defi::{Aave, Chainlink, Morpho, Registries, Tokens, UNIT, Uniswap, query};
use shadowtest_testkit::{Anvil, Proxy, Reply, Request};

use super::{Client, Fork, event};
use crate::common::Sandbox;

pub(super) fn fork_of(upstream: &Anvil) -> Anvil {
    let driven = Anvil::start(&["--fork-url", &upstream.url, "--no-storage-caching"]);
    driven.rpc("evm_setAutomine", json!([true]));
    driven
}

pub(super) fn mined(driven: &Anvil, transaction: Value) {
    let (hash, client) = (driven.send(transaction), Client::of(driven));
    super::eventually(|| !client.receipt(hash).is_null());
    assert_eq!(client.receipt(hash)["status"], "0x1");
}

#[test]
fn liquidity_on_it_earns_fees_and_the_oracle_keeps_answering() {
    for mode in ["exact", "watched"] {
        let (sandbox, upstream) = (Sandbox::new(), Anvil::start(&[]));
        let tokens = Tokens::deploy(&upstream);
        let (uniswap, feed, me) = (
            Uniswap::deploy(&upstream, &tokens),
            Chainlink::deploy(&upstream),
            upstream.accounts[8],
        );
        let driven = fork_of(&upstream);
        sandbox.write(
            "shadowtest.toml",
            format!(
                "[mirage]\nfeeds.'ETH/USD' = '{}'\nwatch = ['ETH/USD', '{}']",
                feed.proxy, uniswap.pair
            ),
        );
        let start = || {
            Fork::following(&sandbox, &upstream.url, &["--anvil-url", &driven.url, "--mode", mode])
        };
        let mut driver = start();
        mined(&driven, uniswap.mint_v3(me, -600, 600, 1_000_000 * UNIT));
        // This trader has nothing on the driven Anvil until the state around a replay is copied.
        let newcomer = alloy_primitives::Address::repeat_byte(0x77);
        upstream.rpc("anvil_impersonateAccount", json!([newcomer]));
        upstream.send(
            json!({ "from": upstream.accounts[0], "to": newcomer, "value": U256::from(UNIT) }),
        );
        driver.step(&upstream);
        upstream.send(Tokens::mint(newcomer, tokens.token0, 9000 * UNIT));
        upstream.send(shadowtest_testkit::defi::action(
            newcomer,
            tokens.token0,
            "approve(address,uint256)",
            &[&uniswap.aggregator, &U256::MAX],
        ));
        driver.step(&upstream);

        for (turn, from) in
            [newcomer, upstream.accounts[2], newcomer, upstream.accounts[4]].into_iter().enumerate()
        {
            upstream.send(uniswap.swap_split(from, turn % 2 == 0, 2000 * UNIT, 0));
            upstream.send(uniswap.swap_v2(upstream.accounts[5], true, UNIT, 0));
            upstream.send(feed.answer(2_000 + turn as i128));
            driver.step(&upstream);
            for query in [feed.latest_round_data(), uniswap.reserves()] {
                assert_eq!(driven.read(query.clone())[..2], upstream.read(query)[..2], "{mode}");
            }
            let [ours, theirs] = [&driven, &upstream].map(|node| Client::of(node).block("latest"));
            assert_eq!(ours["baseFeePerGas"], theirs["baseFeePerGas"]);
            assert!(
                super::number(&ours["timestamp"]).abs_diff(super::number(&theirs["timestamp"]))
                    < 12
            );
            if turn == 0 {
                driver.kill();
                driver = start();
            } else if turn == 1 {
                driver.kill();
                // A fresh fork goes on from where the Anvil is, and learns again what is the user's.
                sandbox.run(&["mirage", "reset"]).passes();
                driver = start();
            }
        }
        let balance = || driven.read(Tokens::balance_of(tokens.token0, me))[0];
        let before = balance();
        mined(&driven, uniswap.collect_v3(me, -600, 600));
        assert!((balance() - before).abs_diff(U256::from(3 * UNIT)) < U256::from(1000), "{mode}");
        assert_eq!(event(&sandbox, "transaction_replayed")["outcome"], "succeeded");

        driver.rpc("mirage_setFeed", json!([feed.proxy, { "answer": "1" }]));
        upstream.send(feed.answer(3_000));
        driver.step(&upstream);
        assert_eq!(driven.read(feed.latest_round_data())[1], U256::ONE);
        driver.rpc("mirage_setFeed", json!([feed.proxy]));
        assert_eq!(driven.read(feed.latest_round_data())[1], U256::from(3_000));
    }
}

#[test]
fn interest_state_is_copied_and_registry_entries_are_injected() {
    let (sandbox, upstream) = (Sandbox::new(), Anvil::start(&[]));
    let tokens = Tokens::deploy(&upstream);
    let (morpho, aave, registries) = (
        Morpho::deploy(&upstream, &tokens),
        Aave::deploy(&upstream, &tokens),
        Registries::deploy(&upstream),
    );
    let (driven, [me, borrower]) = (fork_of(&upstream), [8, 1].map(|at| upstream.accounts[at]));
    sandbox.write("shadowtest.toml", format!(
        "[mirage.protocols]\nmorpho-blue = {{ addresses = ['{}'], markets = {} }}\naave-v3 = {{ addresses = ['{}'], markets = ['{}'] }}\nerc8004.watch = ['{}']",
        morpho.address, json!(morpho.ids), aave.pool, tokens.token0, registries.identity
    ));
    let driver = Fork::following(&sandbox, &upstream.url, &["--anvil-url", &driven.url]);
    mined(&driven, morpho.supply(me, 1, 100_000 * UNIT));
    for market in [0, 1] {
        upstream.send(morpho.supply_collateral(borrower, market, 900_000 * UNIT));
        upstream.send(morpho.borrow(borrower, market, 300_000 * UNIT));
    }
    upstream.send(aave.supply(upstream.accounts[2], tokens.token0, 500_000 * UNIT));
    upstream.send(aave.borrow(upstream.accounts[2], tokens.token0, 1_000 * UNIT));
    upstream.send(registries.register(upstream.accounts[3], "an agent"));
    driver.step(&upstream);

    let debt = query(aave.debt_tokens[0], "scaledTotalSupply()", &[]);
    for query in
        [morpho.market(morpho.ids[0]), aave.reserve(tokens.token0), debt, registries.uri(0)]
    {
        assert_eq!(driven.read(query.clone()), upstream.read(query));
    }
    // The user's market is replayed, so it has their supply and upstream's borrow.
    let [ours, theirs] = [&driven, &upstream].map(|node| node.read(morpho.market(morpho.ids[1])));
    let tokens_apart = |word: usize| {
        ours[word].abs_diff(theirs[word]).saturating_add(U256::from(UNIT / 2)) / U256::from(UNIT)
    };
    assert_eq!([0, 2].map(tokens_apart), [U256::from(100_000), U256::ZERO]);
}

#[test]
fn a_failed_request_to_the_anvil_costs_none_of_the_users_state() {
    let (sandbox, upstream) = (Sandbox::new(), Anvil::start(&[]));
    let uniswap = Uniswap::deploy(&upstream, &Tokens::deploy(&upstream));
    let driven = fork_of(&upstream);
    let fails_once = |request: &Request| match (&*request.method, request.earlier) {
        ("anvil_getAutomine", 0) => Reply::Reset,
        _ => Reply::Forward,
    };
    let driver = Fork::following(
        &sandbox,
        &upstream.url,
        &["--anvil-url", &Proxy::start(&driven.url, fails_once).url],
    );
    mined(&driven, uniswap.swap_v2(upstream.accounts[8], true, 300 * UNIT, 0));
    upstream.send(uniswap.swap_v2(upstream.accounts[1], true, 20 * UNIT, 0));
    driver.step(&upstream);
    assert_eq!(driven.read(uniswap.reserves())[0], U256::from(1_000_320 * UNIT));
    event(&sandbox, "following_paused");
}

#[test]
fn upstream_is_never_driven() {
    let (sandbox, upstream) = (Sandbox::new(), Anvil::start(&[]));
    let alias = upstream.url.replace("127.0.0.1", "localhost");
    sandbox
        .run(&["mirage", "--rpc-url", &upstream.url, "--anvil-url", &alias])
        .fails()
        .says("upstream itself");
    let other = crate::common::EXAMPLE_NODE.url();
    sandbox
        .run(&["mirage", "--rpc-url", &upstream.url, "--anvil-url", &other])
        .fails()
        .says("not a running Anvil");
}

#[test]
fn a_feed_that_is_watched_later_is_copied() {
    let (sandbox, upstream) = (Sandbox::new(), Anvil::start(&[]));
    let (feed, driven) = (Chainlink::deploy(&upstream), fork_of(&upstream));
    let driver = Fork::following(&sandbox, &upstream.url, &["--anvil-url", &driven.url]);
    driver.rpc("mirage_watch", json!([feed.proxy]));
    upstream.send(feed.answer(2_345));
    driver.step(&upstream);
    assert_eq!(driven.read(feed.latest_round_data())[1], U256::from(2_345));
}

#[test]
fn a_replay_keeps_what_the_user_has_set_on_it() {
    let (sandbox, upstream) = (Sandbox::new(), Anvil::start(&[]));
    let token = Tokens::deploy(&upstream).token0;
    let (driven, friend) = (fork_of(&upstream), alloy_primitives::Address::repeat_byte(0x77));
    let flags = ["--anvil-url", &driven.url, "--watch", &token.to_string()];
    let driver = Fork::following(&sandbox, &upstream.url, &flags);
    let pay = |amount| {
        upstream.send(Tokens::transfer(upstream.accounts[1], token, friend, amount));
        driver.step(&upstream);
        driven.read(Tokens::balance_of(token, friend))[0]
    };
    // Once for a word that is new to the Anvil, and once for one that replays have written.
    driven.rpc("anvil_dealERC20", json!([friend, token, "0x100"]));
    assert_eq!([1, 2].map(pay), [0x101, 0x103].map(U256::from));
    driven.rpc("anvil_dealERC20", json!([upstream.accounts[1], token, "0x10"]));
    pay(4);
    assert_eq!(driven.read(Tokens::balance_of(token, upstream.accounts[1])), [U256::from(0xc)]);
}

#[test]
fn a_replay_takes_effect_once_in_a_contract_that_answers_every_probe() {
    // It adds one to its first slot, and logs and returns that, whatever it is called with.
    let code = "0x6000546001018060005560005260206000a060206000f3";
    let counter = alloy_primitives::Address::repeat_byte(0xc0);
    for (mode, is_named) in [("exact", true), ("watched", true), ("exact", false)] {
        let (sandbox, upstream) = (Sandbox::new(), Anvil::start(&[]));
        upstream.rpc("anvil_setCode", json!([counter, code]));
        upstream.mine();
        let (driven, name) = (fork_of(&upstream), counter.to_string());
        let flags = ["--anvil-url", &driven.url, "--mode", mode, "--watch", &name];
        let flags = if is_named { &flags } else { &flags[..4] };
        let driver = Fork::following(&sandbox, &upstream.url, flags);
        if !is_named {
            mined(&driven, json!({ "from": upstream.accounts[8], "to": counter }));
        }
        for count in 1..=2 {
            upstream.send(json!({ "from": upstream.accounts[5], "to": counter, "value": "0x1" }));
            driver.step(&upstream);
            let slot = driven.rpc("eth_getStorageAt", json!([counter, "0x0", "latest"]));
            assert_eq!(super::number(&slot), count + u64::from(!is_named), "{mode}");
            assert_eq!(Client::of(&driven).balance(counter), U256::from(count), "{mode}");
        }
    }
}
