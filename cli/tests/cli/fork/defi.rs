//! Positions in real protocols, while upstream goes on using them.

use alloy_primitives::{Address, I256, U256};
use serde_json::{Value, json};
use shadowtest_testkit::Anvil;
use shadowtest_testkit::defi::{
    Aave, Chainlink, Morpho, Registries, Tokens, UNIT, Uniswap, UniswapV4, query,
};

use super::{Fork, event};
use crate::common::Sandbox;

const YEAR: u64 = 365 * 24 * 3600;

/// An anvil, and a fork of it in `exact` mode and one in `watched`.
struct Both {
    anvil: Anvil,
    forks: [(Fork, Sandbox); 2],
}

impl Both {
    fn start(anvil: Anvil, manifest: &str) -> Self {
        let forks = ["exact", "watched"].map(|mode| {
            let sandbox = Sandbox::new();
            sandbox.write("shadowtest.toml", manifest);
            (Fork::following(&sandbox, &anvil.url, &["--mode", mode]), sandbox)
        });
        Self { anvil, forks }
    }

    /// One block, with the user's transactions and upstream's, all of which succeed.
    #[track_caller]
    fn block(&self, local: &[Value], real: &[Value]) {
        let sent = self
            .forks
            .each_ref()
            .map(|(fork, _)| local.iter().map(|tx| fork.send(tx.clone())).collect::<Vec<_>>());
        let real: Vec<_> = real.iter().map(|tx| self.anvil.send(tx.clone())).collect();
        self.anvil.mine();
        for ((fork, _), local) in self.forks.iter().zip(sent) {
            fork.catch_up(&self.anvil);
            assert!(local.iter().chain(&real).all(|hash| fork.receipt(*hash)["status"] == "0x1"));
        }
    }

    fn read(&self, call: Value, word: usize) -> [U256; 2] {
        self.forks.each_ref().map(|(fork, _)| fork.read(call.clone())[word])
    }

    /// How much `act` adds to an account's tokens, in each mode.
    fn gain(&self, token: Address, holder: Address, act: Value) -> [U256; 2] {
        let before = self.read(Tokens::balance_of(token, holder), 0);
        self.block(&[act], &[]);
        let after = self.read(Tokens::balance_of(token, holder), 0);
        [0, 1].map(|at| after[at] - before[at])
    }

    fn replayed_when_watched(&self) -> Value {
        let fork = &self.forks[1].0;
        fork.step(&self.anvil);
        fork.status()["stats"]["replayed"].take()
    }
}

fn at(protocol: &str, addresses: &[Address]) -> String {
    format!("mirage.protocols.{protocol}.addresses = {}\n", json!(addresses))
}

#[test]
fn liquidity_in_v3_and_v4_earns_fees_from_upstream_swaps() {
    let anvil = Anvil::start(&[]);
    let tokens = Tokens::deploy(&anvil);
    let (v3, v4) = (Uniswap::deploy(&anvil, &tokens), UniswapV4::deploy(&anvil, &tokens));
    let (me, traders) = (anvil.accounts[8], anvil.accounts[1..5].to_vec());
    let both = Both::start(anvil, &at("uniswap-v4", &[v4.manager]));
    let liquidity = 1_000_000 * UNIT;
    both.block(
        &[v3.mint_v3(me, -600, 600, liquidity), v4.add_liquidity(me, 0, -600, 600, liquidity)],
        &[],
    );
    for (turn, from) in traders.iter().enumerate() {
        let sells = turn % 2 == 0;
        both.block(
            &[],
            &[
                v3.swap_split(*from, sells, 2000 * UNIT, 0),
                v4.swap(*from, 0, sells, 1000 * UNIT),
                v4.swap(*from, 1, sells, UNIT),
            ],
        );
    }
    // Half of the liquidity takes half of 0.3% of 2,000 tokens.
    for collect in [v3.collect_v3(me, -600, 600), v4.collect(me, 0, -600, 600)] {
        let [exact, watched] = both.gain(tokens.token0, me, collect);
        assert!(
            exact == watched && exact.abs_diff(U256::from(3 * UNIT)) < U256::from(1000),
            "{exact} {watched}"
        );
    }
    assert_eq!(both.replayed_when_watched(), 8, "the other pool of V4 is left out");
}

#[test]
fn a_supply_to_morpho_accrues_interest_as_upstream_borrows() {
    let anvil = Anvil::start(&[]);
    let tokens = Tokens::deploy(&anvil);
    let morpho = Morpho::deploy(&anvil, &tokens);
    let (me, borrower) = (anvil.accounts[8], anvil.accounts[1]);
    let both = Both::start(anvil, &at("morpho-blue", &[morpho.address]));
    let year_of_interest = |real: &[Value]| {
        both.block(&[morpho.supply(me, 0, 100_000 * UNIT)], real);
        both.anvil.rpc("evm_increaseTime", json!([YEAR]));
        both.anvil.rpc("evm_mine", json!([]));
        both.block(
            &[],
            &[
                morpho.accrue_interest(borrower, 0),
                morpho.accrue_interest(both.anvil.accounts[2], 1),
            ],
        );
        let [exact, watched] = both.gain(tokens.token0, me, morpho.withdraw_all(me, 0));
        assert_eq!(exact, watched);
        exact - U256::from(100_000 * UNIT)
    };
    let calm = year_of_interest(&[]);
    let busy = year_of_interest(&[
        morpho.supply_collateral(borrower, 0, 900_000 * UNIT),
        morpho.borrow(borrower, 0, 300_000 * UNIT),
    ]);
    assert!(!calm.is_zero() && busy > calm * U256::from(3) / U256::from(2), "{calm} {busy}");
    assert_eq!(both.replayed_when_watched(), 4, "the other market is left out");
}

#[test]
fn a_supply_to_aave_accrues_interest_as_upstream_borrows() {
    let anvil = Anvil::start(&[]);
    let tokens = Tokens::deploy(&anvil);
    let aave = Aave::deploy(&anvil, &tokens);
    let (me, borrower) = (anvil.accounts[8], anvil.accounts[1]);
    let both = Both::start(anvil, &at("aave-v3", &[aave.pool]));
    both.block(&[aave.supply(me, tokens.token0, 100_000 * UNIT)], &[]);
    let year_of_interest = || {
        let before = both.read(Tokens::balance_of(aave.a_tokens[0], me), 0);
        both.anvil.rpc("evm_increaseTime", json!([YEAR]));
        both.anvil.rpc("evm_mine", json!([]));
        both.block(&[], &[]);
        let after = both.read(Tokens::balance_of(aave.a_tokens[0], me), 0);
        let [exact, watched] = [0, 1].map(|at| after[at] - before[at]);
        assert!(exact.abs_diff(watched) < exact / U256::from(1000), "{exact} {watched}");
        exact
    };
    let calm = year_of_interest();
    both.block(&[], &[aave.supply(borrower, tokens.token1, 900_000 * UNIT)]);
    both.block(&[], &[aave.borrow(borrower, tokens.token0, 300_000 * UNIT)]);
    let busy = year_of_interest();
    assert!(!calm.is_zero() && busy > calm * U256::from(3) / U256::from(2), "{calm} {busy}");
    assert_eq!(both.replayed_when_watched(), 1, "the other reserve is left out");
}

#[test]
fn an_oracles_answer_arrives_with_its_block_unless_it_is_set() {
    let anvil = Anvil::start(&[]);
    let feed = Chainlink::deploy(&anvil);
    let both = Both::start(anvil, &format!("mirage.feeds.'ETH/USD' = '{}'", feed.proxy));
    let answer =
        || both.read(feed.latest_round_data(), 1).map(|word| I256::from_raw(word).as_i64());
    let set = |reading: Value| {
        both.forks
            .iter()
            .for_each(|(fork, _)| _ = fork.rpc("mirage_setFeed", json!(["eth/usd", reading])))
    };
    assert_eq!(answer(), [Chainlink::FIRST_ANSWER as i64; 2]);
    both.block(&[], &[feed.answer(2_100)]);
    assert_eq!(answer(), [2_100; 2]);
    both.forks
        .iter()
        .for_each(|(_, sandbox)| assert_eq!(event(sandbox, "oracle_update")["answer"], "2100"));

    set(json!({ "answer": "-5" }));
    both.block(&[], &[feed.answer(2_200)]);
    let upstreams = both.anvil.read(feed.latest_round_data());
    assert_eq!((answer(), both.read(feed.latest_round_data(), 3)), ([-5; 2], [upstreams[3]; 2]));
    set(json!({ "age": 7200 }));
    assert_eq!(
        (answer(), both.read(feed.latest_round_data(), 3)),
        ([2_200; 2], [upstreams[3] - U256::from(7200); 2])
    );
    assert_eq!(both.read(query(feed.proxy, "decimals()", &[]), 0), [U256::from(8); 2]);
    set(Value::Null);
    for (fork, _) in &both.forks {
        assert_eq!(
            (fork.read(feed.latest_round_data()), fork.status()["differences"].take()),
            (upstreams.clone(), json!(0))
        );
    }
}

#[test]
fn a_registry_entry_made_upstream_appears_after_a_local_one() {
    let anvil = Anvil::start(&[]);
    let registries = Registries::deploy(&anvil);
    let [me, first, second, client] = [8, 1, 2, 3].map(|at| anvil.accounts[at]);
    let both = Both::start(anvil, &at("erc8004", &[registries.identity, registries.reputation]));
    let owner = |agent| {
        both.read(registries.owner_of(agent), 0).map(|word| Address::from_word(word.into()))
    };
    both.block(
        &[],
        &[registries.register(first, "first"), registries.give_feedback(client, 0, 90, "good")],
    );
    assert_eq!(
        (owner(0), both.read(registries.last_index(0, client), 0)),
        ([first; 2], [U256::ONE; 2])
    );
    both.block(&[registries.register(me, "mine")], &[]);
    both.block(&[], &[registries.register(second, "second")]);
    assert_eq!([1, 2].map(owner), [[me; 2], [second; 2]]);
}

#[test]
fn a_strategy_file_says_what_to_watch_however_it_is_saved() {
    const SVR: Address = Address::repeat_byte(0x55);
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let tokens = Tokens::deploy(&anvil);
    let (uniswap, v4, feed) = (
        Uniswap::deploy(&anvil, &tokens),
        UniswapV4::deploy(&anvil, &tokens),
        Chainlink::deploy(&anvil),
    );
    let (morpho, aave) = (Morpho::deploy(&anvil, &tokens), Aave::deploy(&anvil, &tokens));
    let manifest = format!(
        "mirage.tokens = {{ WETH = '{}', USDC = '{}' }}\nmirage.feeds = {{ 'ETH/USD' = '{}', 'ETH/USD-SVR' = '{SVR}' }}\n\
         mirage.protocols.uniswap-v2.factory = '{}'\nmirage.protocols.uniswap-v3.factory = '{}'\n",
        tokens.token0, tokens.token1, feed.proxy, uniswap.v2_factory, uniswap.v3_factory
    );
    sandbox.write(
        "shadowtest.toml",
        manifest
            + &at("uniswap-v4", &[v4.manager])
            + &at("morpho-blue", &[morpho.address])
            + &at("aave-v3", &[aave.pool]),
    );
    let strategy = format!(
        "# Strategy\n\nProvide liquidity to **WETH/USDC** (0.3%) on Uniswap V3, and hedge on the V2 pair ETH / USDC.\n\
         Arbitrage against Uniswap V4: WETH-USDC, 5 bps.\nSell PEPE/WETH on Curve.\n\n## Morpho\n\n| market | `{}` |\n\n\
         ## Idle funds\n\n- Park USDC in Aave V3.\n- Never touch {}.\n",
        morpho.ids[1],
        alloy_primitives::B256::repeat_byte(1)
    );
    let understood = |text: String| {
        sandbox.write("my strategy.md", text);
        sandbox
            .run(&["mirage", "--dry-run", "--strategy", "my strategy.md", "--rpc-url", &anvil.url])
            .passes()
    };
    let ran = understood(strategy.clone());
    let (known, missed) = ran.stdout.split_once("not understood:").unwrap();
    for line in [
        format!("uniswap-v3 pool WETH/USDC 0.3% at {}", uniswap.pool),
        format!("uniswap-v2 pool ETH/USDC at {}", uniswap.pair),
        format!("uniswap-v4 market {}", v4.ids[1]),
        format!("morpho-blue market {}", morpho.ids[1]),
        format!("feed ETH/USD at {}", feed.proxy),
        "aave-v3 reserve USDC".into(),
    ] {
        assert!(known.contains(&line), "{line} in {known}");
    }
    for words in [
        "line 5: `pepe/weth`: PEPE is no known token",
        "line 5: `curve`",
        "names no feed",
        "line 14: `0x0101",
        &format!("watching {}\n  market {}\n", v4.manager, v4.ids[1]),
    ] {
        assert!(missed.contains(words), "{words} in {missed}");
    }
    assert_eq!(
        understood(format!("\u{feff}{}", strategy.to_uppercase().replace('\n', " \r\n"))).stdout,
        ran.stdout
    );
    let bare = understood(strategy.replace("0x", ""));
    assert_eq!(bare.stdout.replace("0x", ""), ran.stdout.replace("0x", ""));

    for (line, watched) in [
        (format!("WETH/USDC 0.3% via {}", uniswap.v3_factory), uniswap.pool),
        ("WETH/USDC, at most 1% slippage".into(), uniswap.pool),
        ("WETH/USDC, slippage 5 bps".into(), uniswap.pool),
        ("Supply WETH on Aave".into(), SVR),
    ] {
        understood(line).says(&format!("watching {watched}"));
    }
    understood("WETH/USDC at the 1% tier".into()).says("has no such pool");
}
