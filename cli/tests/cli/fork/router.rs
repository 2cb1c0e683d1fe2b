//! What `watched` mode selects, and what it drops.

use std::sync::Arc;

use alloy_primitives::{Address, Log, U256, address};
use serde_json::json;
use shadowtest::mirage::{
    Activity, Adapter, Catalog, Dropped, Fate, Follower, Kind, Mode, Network, Recordings, Router,
    RouterOptions, Settings, Strategy,
};
use shadowtest_testkit::Anvil;
use shadowtest_testkit::defi::{Tokens, UNIT, Uniswap};

use crate::common::recording_set;
use crate::corpus::corpus;
use crate::mirage::{in_mode, recorder, tx};

#[derive(Debug)]
struct EverythingIsAVault(Address);

impl Adapter for EverythingIsAVault {
    fn name(&self) -> &str {
        "own"
    }

    fn read_log(&self, log: &Log) -> Option<Activity> {
        (log.address == self.0).then(|| Activity { kind: Kind::Vault, ..Activity::default() })
    }
}

#[test]
fn options_select_and_drop_but_never_reorder() {
    use Dropped::*;
    let anvil = Anvil::start(&[]);
    let tokens = Tokens::deploy(&anvil);
    let (uniswap, from) = (Uniswap::deploy(&anvil, &tokens), &anvil.accounts);
    let start = anvil.mine();
    anvil.send(uniswap.swap_v3(from[1], true, 1000 * UNIT, 990 * UNIT));
    anvil.send(uniswap.mint_v3(from[2], -120, 120, UNIT));
    anvil.send(uniswap.swap_split(from[3], true, UNIT, 0));
    anvil.send(json!({ "from": from[4], "to": from[9], "value": "0x1" }));
    anvil.send(uniswap.swap_v2(from[5], true, UNIT, 0));
    anvil.send(Tokens::transfer(from[6], tokens.token1, from[5], 5));
    anvil.send(Tokens::transfer(from[7], tokens.token1, from[5], 500));
    anvil.send(json!({ "from": from[8], "data": "0x00" }));
    anvil.mine();

    let upstream = Arc::new(recorder(&anvil.url));
    let follow = |router: Router, broke: bool| {
        let mut fork =
            Follower::new(upstream.clone(), start, Settings { router, ..in_mode(Mode::Watched) })
                .unwrap();
        fork.send(&tx(&uniswap.swap_v3(from[9], true, 50_000 * UNIT, 0))).unwrap();
        broke.then(|| fork.fund(from[3], U256::ZERO).unwrap());
        fork.step().unwrap().unwrap().real
    };
    let with = |options| Router { options, ..Router::default() };
    let routed = |router| -> (Vec<_>, Vec<_>) {
        let real = follow(router, false);
        let ran = real.iter().filter(|real| real.fate != Fate::Kept).map(|real| real.tx.index);
        (ran.collect(), real.iter().filter_map(|real| real.route.dropped).collect())
    };
    let kinds: Vec<_> =
        follow(Router::default(), false).iter().map(|real| real.route.kind).collect();
    assert_eq!(
        kinds,
        [
            Kind::Swap,
            Kind::Liquidity,
            Kind::Swap,
            Kind::Other,
            Kind::Swap,
            Kind::Transfer,
            Kind::Transfer,
            Kind::Deployment
        ]
    );

    let usual = RouterOptions::default;
    for (options, ran, dropped) in [
        (usual(), vec![0, 1, 2, 3], vec![]),
        (
            RouterOptions {
                senders: vec![from[5]],
                selectors: vec!["a9059cbb".parse().unwrap()],
                ..usual()
            },
            vec![0, 1, 2, 3, 4, 5, 6],
            vec![],
        ),
        (
            RouterOptions { max_transactions: Some(2), ..usual() },
            vec![0, 1],
            vec![MaxTransactions; 2],
        ),
        (
            RouterOptions {
                max_transactions: Some(3),
                priorities: vec![Kind::Other, Kind::Swap],
                ..usual()
            },
            vec![0, 2, 3],
            vec![MaxTransactions],
        ),
        (
            RouterOptions { skip_plain_transfers: true, ..usual() },
            vec![0, 1, 2],
            vec![PlainTransfer],
        ),
        (RouterOptions { least_gas: 21_001, ..usual() }, vec![0, 1, 2], vec![LeastGas]),
        (RouterOptions { gas_cap: Some(21_000), ..usual() }, vec![3], vec![GasCap; 3]),
        (RouterOptions { stop_at_failure: true, ..usual() }, vec![0], vec![AfterFailure; 3]),
        (
            RouterOptions { strategies: [(Kind::Swap, Strategy::Skip)].into(), ..usual() },
            vec![1, 3],
            vec![],
        ),
    ] {
        assert_eq!(routed(with(options.clone())), (ran, dropped), "{options:?}");
    }
    let is_invalid = |fund_senders| {
        matches!(
            follow(with(RouterOptions { fund_senders, ..usual() }), true)[2].fate,
            Fate::Invalid(_)
        )
    };
    assert_eq!([false, true].map(is_invalid), [true, false]);

    let mut catalog = Catalog::of(Network::Ethereum);
    catalog
        .protocols
        .get_mut("erc20")
        .unwrap()
        .thresholds
        .insert(tokens.token1.to_string(), U256::from(100));
    let mut adapters = catalog.adapters().unwrap();
    adapters.insert(0, Arc::new(EverythingIsAVault(uniswap.pair)));
    let real = follow(Router { adapters, options: usual() }, false);
    assert_eq!((real[4].route.kind, real[4].route.protocol.as_deref()), (Kind::Vault, Some("own")));
    assert_eq!(
        (real[5].route.dropped, real[6].route.strategy),
        (Some(Threshold), Strategy::Replay)
    );
}

#[test]
#[ignore = "needs the corpus"]
fn watching_the_busiest_pool_runs_under_a_tenth_of_mainnet() {
    const POOL: Address = address!("88e6A0c2dDD26FEEb64F039a2c41296FcB3f5640");
    let (mut ran, mut all, mut routed) = (0, 0, 0);
    for stored in &recording_set(corpus("mainnet").as_ref()).readable {
        let upstream = Arc::new(Recordings::new(std::slice::from_ref(stored)).unwrap());
        let settings = Settings { unknown_is_empty: true, ..in_mode(Mode::Watched) };
        let mut fork = Follower::new(upstream.clone(), upstream.start(), settings).unwrap();
        fork.watch(POOL, None).unwrap();
        let block = fork.step().unwrap().unwrap();
        for real in block
            .real
            .iter()
            .filter(|real| real.tx.outcome.logs.iter().any(|log| log.address == POOL))
        {
            assert!(
                real.fate != Fate::Kept && real.route.kind < Kind::Transfer,
                "{}",
                real.tx.hash
            );
            routed += usize::from(real.tx.message().kind.to() != Some(&POOL));
        }
        (ran, all) = (ran + block.executed(), all + block.real.len());
    }
    println!("{ran} of {all} ran, and {routed} reached the pool through another contract");
    assert!(routed > 10 && ran * 10 < all);
}
