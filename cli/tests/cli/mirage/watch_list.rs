//! How contracts are classified, and what `watched` mode makes of that.

use alloy_primitives::{Address, Log, address, keccak256};
use shadowtest::mirage::{Class, DiffClassifier, Mode, Settings};
use shadowtest_testkit::defi::{Tokens, UNIT, Uniswap};
use shadowtest_testkit::{Anvil, Proxy, Reply};

use super::{catch_up, in_mode, on_node, read, tx};
use crate::common::recordings;
use crate::corpus::corpus;

#[test]
fn a_local_swap_puts_its_pools_on_the_watch_list_and_they_go_on_moving_without_traces() {
    let anvil = Anvil::start(&[]);
    let tokens = Tokens::deploy(&anvil);
    let uniswap = Uniswap::deploy(&anvil, &tokens);
    let proxy = Proxy::start(&anvil.url, |_| Reply::Forward);
    let mut forks =
        [on_node(&anvil.url, in_mode(Mode::Exact)), on_node(&proxy.url, in_mode(Mode::Watched))];
    let mut full = on_node(&anvil.url, Settings { max_watched: 1, ..in_mode(Mode::Watched) });
    let me = anvil.accounts[9];
    for fork in forks.iter_mut().chain([&mut full]) {
        fork.send(&tx(&uniswap.swap_split(me, true, 9_000 * UNIT, 0))).unwrap();
    }
    for (at, from) in anvil.accounts[1..7].iter().enumerate() {
        anvil.send(uniswap.swap_split(*from, at % 2 == 0, 4_000 * UNIT, 0));
        anvil.send(Tokens::transfer(anvil.accounts[7], tokens.token0, *from, UNIT));
        anvil.send(Tokens::transfer(anvil.accounts[8], tokens.token0, me, UNIT));
        anvil.mine();
    }
    let [exact, watched] = forks.each_mut().map(catch_up);
    assert!(watched.iter().all(|block| block.approximate && block.executed() == 2));
    assert!(!exact[0].approximate && proxy.count("debug_") == 0);
    let mine = Tokens::balance_of(tokens.token0, me);
    for query in
        [uniswap.reserves(), uniswap.slot0(), mine, Tokens::balance_of(tokens.token1, uniswap.pair)]
    {
        assert_eq!(read(&forks[1], query.clone()), read(&forks[0], query.clone()));
        assert_ne!(read(&forks[1], query.clone()), anvil.read(query));
    }
    let class =
        |address| forks[1].watch_list().contracts().find(|it| it.0 == address).unwrap().1.class;
    assert_eq!(
        [uniswap.pair, uniswap.pool, tokens.token0, uniswap.aggregator].map(class),
        [Class::Protocol, Class::Protocol, Class::SlotOnly, Class::ReadOnly]
    );
    assert_eq!(catch_up(&mut full)[0].demoted, [uniswap.pair.max(uniswap.pool)]);
}

#[test]
#[ignore = "needs the corpus"]
fn on_mainnet_transfers_are_slot_only_and_singletons_are_not() {
    let blocks = recordings(corpus("mainnet").as_ref());
    let classes_of = |contract: Address, event: &str| {
        let logged =
            |log: &Log| log.address == contract && log.topics().first() == Some(&keccak256(event));
        let transactions = blocks.iter().flat_map(|block| &block.transactions);
        let classes = transactions
            .filter(|tx| tx.outcome.logs.iter().any(logged))
            .map(|tx| DiffClassifier::classify(&tx.pre, &tx.outcome)[&contract]);
        classes.filter(|class| *class != Class::ReadOnly).collect::<Vec<_>>()
    };
    let transfer = "Transfer(address,address,uint256)";
    for (contract, event, class) in [
        (address!("dAC17F958D2ee523a2206206994597C13D831ec7"), transfer, Class::SlotOnly),
        (address!("C02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2"), transfer, Class::SlotOnly),
        (
            address!("88e6A0c2dDD26FEEb64F039a2c41296FcB3f5640"),
            "Swap(address,address,int256,int256,uint160,uint128,int24)",
            Class::Protocol,
        ),
        (
            address!("000000000004444c5dc75cB358380D2e3dE08A90"),
            "Swap(bytes32,address,int128,int128,uint160,uint128,int24,uint24)",
            Class::Protocol,
        ),
        (
            address!("87870Bca3F3fD6335C3F4ce8392D69350B4fA4E2"),
            "ReserveDataUpdated(address,uint256,uint256,uint256,uint256,uint256)",
            Class::Protocol,
        ),
    ] {
        let classes = classes_of(contract, event);
        assert!(
            !classes.is_empty() && classes.iter().all(|it| *it == class),
            "{contract}: {classes:?}"
        );
    }
    // stETH rebases. Its transfers are slot-only, and its deposits move the rate of every holder.
    let steth = address!("ae7ab96520DE3A18E5e111B5EaAb095312D7fE84");
    assert!(
        classes_of(steth, "TransferShares(address,address,uint256)").contains(&Class::SlotOnly)
    );
    assert!(!classes_of(steth, "Submitted(address,uint256,address)").contains(&Class::SlotOnly));
}
