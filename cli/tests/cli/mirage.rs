//! A fork that follows recordings and anvil, held against running everything on a plain world.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use alloy_primitives::{Address, Log, U256, address, keccak256};
use serde_json::{Value, json};
use shadowtest::mirage::{
    Agent, Class, DiffClassifier, Followed, Follower, Mode, Poller, Progress, Recordings, Settings,
    Tx,
};
use shadowtest::node::{Node, Recorder};
use shadowtest::recording::Stored;
use shadowtest::{Backfill, Config, Field, Key, State, World, chain, execute};
use shadowtest_testkit::defi::{Tokens, UNIT, Uniswap};
use shadowtest_testkit::example::Example;
use shadowtest_testkit::{Anvil, Proxy, Reply, calldata};

use crate::common::{Sandbox, VAULT, example, library, recordings};
use crate::corpus::{self, corpus};

const TRADER: Address = Address::repeat_byte(0x77);
const ETHER: u128 = 10_u128.pow(18);

fn word(state: &dyn State, key: Key) -> U256 {
    state.value(key).unwrap().unwrap_or_default()
}

fn receipts(block: &Followed) -> Vec<Option<(u64, Vec<Log>)>> {
    let local = block.local.iter().map(|(tx, _)| Some(&tx.outcome));
    let outcomes = local.chain(block.real.iter().map(|real| real.outcome()));
    outcomes.map(|outcome| outcome.map(|it| (it.gas_used, it.logs.clone()))).collect()
}

pub(crate) fn on_node(url: &str, settings: Settings) -> Follower {
    let upstream = Recorder::new(Node::new(url).unwrap(), Default::default(), true);
    Follower::near_head(Arc::new(upstream), 0, settings).unwrap()
}

pub(crate) fn in_mode(mode: Mode) -> Settings {
    Settings { mode, ..Settings::default() }
}

/// One of the testkit's actions or queries.
pub(crate) fn tx(action: &Value) -> Tx {
    let field =
        |name| action[name].as_str().unwrap_or("0x0000000000000000000000000000000000000000");
    Tx::raw(
        field("from").parse().unwrap(),
        field("to").parse().unwrap(),
        field("data").parse().unwrap(),
    )
}

pub(crate) fn read(fork: &Follower, query: Value) -> Vec<U256> {
    fork.call(&tx(&query)).unwrap().output.chunks(32).map(U256::from_be_slice).collect()
}

pub(crate) fn catch_up(fork: &mut Follower) -> Vec<Followed> {
    std::iter::from_fn(|| fork.step().unwrap()).collect()
}

fn deposit(fork: &mut Follower, vault: Address) {
    fork.send(&Tx::call(TRADER, vault, "deposit()", &[]).unwrap().paying(U256::from(ETHER)))
        .unwrap();
}

/// Changes about one in `every` of the words that a block uses, and its coinbase. Returns how many
/// transactions `exact` ran.
fn modes_agree_with_a_plain_world(stored: &Arc<Stored>, every: usize) -> usize {
    let mut world = chain(stored, &Backfill::default()).unwrap().before;
    let mut words: Vec<_> = world.words().filter(|((_, field), _)| *field != Field::Code).collect();
    words.sort();
    let coinbase = (stored.block().unwrap().header.beneficiary, Field::Balance);
    let changed =
        words.iter().enumerate().filter(|(at, word)| at % every == 1 || word.0 == coinbase);
    let changes: Vec<_> = changed.map(|(_, (key, value))| (*key, *value ^ U256::ONE)).collect();

    let upstream = Arc::new(Recordings::new(std::slice::from_ref(stored)).unwrap());
    let [(exact, ran), (all, reference)] = [Mode::Exact, Mode::All].map(|mode| {
        let settings = Settings { mode, unknown_is_empty: true, ..Settings::default() };
        let mut fork = Follower::new(upstream.clone(), upstream.start(), settings).unwrap();
        changes.iter().for_each(|(key, value)| fork.set(*key, *value).unwrap());
        let block = fork.step().unwrap().unwrap();
        (fork, block)
    });
    assert_eq!(receipts(&ran), receipts(&reference), "block {}", stored.number());

    changes.iter().for_each(|(key, value)| world.set(*key, *value));
    for (at, real) in ran.real.iter().enumerate() {
        let case = stored.case(at).unwrap();
        world.block_hashes.extend(&case.recorded.pre.block_hashes);
        let outcome = execute(&world, &case.env, &case.tx).ok().map(|run| run.outcome);
        assert_eq!(outcome.as_ref().map(|it| &it.logs), real.outcome().map(|it| &it.logs));
        outcome.iter().for_each(|outcome| world.apply(outcome));
    }
    let block = stored.block().unwrap();
    for paid in &block.withdrawals {
        world
            .accounts
            .entry(paid.address)
            .and_modify(|account| account.balance += paid.amount_wei());
    }
    if !block.header.difficulty.is_zero() {
        let reward = if block.header.number < 7_280_000 { 3 * ETHER } else { 2 * ETHER };
        let reward = U256::from(reward + reward / 32 * block.ommers.len() as u128);
        world.set(coinbase, world.word(coinbase).unwrap() + reward);
    }
    let local = |fork: &Follower| {
        let (differences, mut world) = (fork.state().differences(), World::default());
        world.accounts.extend(differences.accounts());
        world.slots.extend(differences.slots());
        world
    };
    assert_eq!(local(&exact), local(&all), "block {}", stored.number());
    for (key @ (address, _), value) in world.words().chain(local(&exact).words()) {
        let known = exact.state().value(key).unwrap().is_some();
        // Recordings do not show mining rewards, nor all that system calls do.
        if known && !address.starts_with(&[0, 0]) {
            let expected = world.word(key).unwrap_or(value);
            assert_eq!(word(exact.state(), key), expected, "{key:?} in block {}", stored.number());
        }
    }
    ran.executed()
}

#[test]
fn exact_equals_all_on_the_example() {
    for stored in &library(&example()).recordings {
        for every in [3, 11] {
            modes_agree_with_a_plain_world(stored, every);
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn exact_equals_all_on_mainnet() {
    let library = library(corpus("mainnet").as_ref());
    for every in [37, 401] {
        let ran: usize = library
            .recordings
            .iter()
            .map(|block| modes_agree_with_a_plain_world(block, every))
            .sum();
        assert!((100..library.transactions().count()).contains(&ran), "{ran}");
    }
}

#[test]
fn state_outside_the_recordings_is_an_error_by_default() {
    let upstream = Recordings::new(&library(&example()).recordings).unwrap();
    let mut fork = Follower::new(Arc::new(upstream), 5, Settings::default()).unwrap();
    let error = fork.set((TRADER, Field::Balance), U256::ONE).unwrap_err();
    assert!(error.to_string().contains("upstream does not have account 0x7777"), "{error}");
    while let Some(block) = fork.step().unwrap() {
        assert!(block.executed() == 0, "{:?}", block.block.pin());
    }
    assert_eq!(fork.state().pin().number, 39);
    assert!(fork.state().differences().is_empty());
}

#[test]
fn local_deposits_last_through_traffic_and_a_reorganisation() {
    let anvil = Anvil::start(&[]);
    let example = Example::deploy(&anvil);
    let mut forks = [Mode::Exact, Mode::All].map(|mode| on_node(&anvil.url, in_mode(mode)));
    let balance = (example.vault, Field::Balance);
    let before = forks[0].branch();
    let mut follow = |deposit_nonce: u64, undone| {
        let blocks = forks.each_mut().map(|fork| {
            if deposit_nonce == 0 {
                fork.set((TRADER, Field::Balance), U256::from(9 * ETHER)).unwrap();
            }
            deposit(fork, example.vault);
            let blocks = catch_up(fork);
            assert_eq!(blocks[0].undone, undone);
            assert!(blocks[0].local.iter().all(|(tx, _)| tx.outcome.success.unwrap()));
            blocks
        });
        assert!(blocks[0].iter().map(receipts).eq(blocks[1].iter().map(receipts)));
        assert_eq!(word(forks[0].state(), balance), word(forks[1].state(), balance));
        assert_eq!(word(forks[0].state(), (TRADER, Field::Nonce)), U256::from(deposit_nonce + 1));
        (forks[0].state().clone(), blocks[0].clone())
    };

    example.trade(&anvil, 8);
    let (_, blocks) = follow(0, 0);
    assert!(blocks.iter().any(|block| (1..block.real.len()).contains(&block.executed())));

    let (snapshot, witness) = (anvil.rpc("evm_snapshot", json!([])), Address::repeat_byte(0x55));
    let pay = |wei: u64| {
        anvil.send(json!({ "from": anvil.accounts[0], "to": witness, "value": U256::from(wei) }));
        anvil.mine()
    };
    pay(1);
    let number = pay(2);
    let (orphaned, _) = follow(1, 0);
    assert_eq!(word(&orphaned, (witness, Field::Balance)), U256::from(3));
    anvil.rpc("evm_revert", json!([snapshot]));
    pay(10);
    assert_eq!(pay(20), number);
    anvil.mine();
    let (state, blocks) = follow(2, 2);
    assert_eq!(blocks.iter().map(|block| block.local.len()).collect::<Vec<_>>(), [1, 0, 1]);
    assert_eq!(word(&state, (witness, Field::Balance)), U256::from(30));
    assert_ne!(state.block_hash(number).unwrap(), orphaned.block_hash(number).unwrap());
    assert_eq!(word(&before, balance), U256::from(100 * ETHER));
}

#[test]
fn a_warm_read_makes_no_request_and_a_failed_block_is_next_again() {
    static DOWN: AtomicBool = AtomicBool::new(false);
    let anvil = Anvil::start(&[]);
    let vault = Example::deploy(&anvil).vault;
    let proxy = Proxy::start(&anvil.url, |_| {
        if DOWN.load(Relaxed) { Reply::Http(401, String::new()) } else { Reply::Forward }
    });
    let mut fork = on_node(&proxy.url, Settings::default());
    let supply = (vault, Field::Slot(U256::ONE));
    fork.set((TRADER, Field::Balance), U256::from(9 * ETHER)).unwrap();
    assert_eq!(word(fork.state(), supply), U256::from(100 * ETHER));

    anvil.send(json!({ "from": anvil.accounts[1], "to": vault, "value": U256::from(ETHER), "data": calldata("deposit()", &[]) }));
    anvil.mine();
    fork.step().unwrap().unwrap();
    DOWN.store(true, Relaxed);
    assert_eq!(word(fork.state(), supply), U256::from(101 * ETHER));

    let number = anvil.mine();
    deposit(&mut fork, vault);
    fork.step().unwrap_err();
    DOWN.store(false, Relaxed);
    assert_eq!(fork.step().unwrap().unwrap().block.header.number, number);
    assert_eq!(word(fork.state(), supply), U256::from(102 * ETHER));
}

#[test]
#[ignore = "needs the corpus"]
fn the_trials_pass_on_mainnet() {
    let ran = corpus::run(&["test", "--fixtures", &corpus("mainnet"), "mirage::"]).passes();
    assert_eq!(
        ran.says("reads outside the recordings were taken as empty").trials("ok").len(),
        11 + 2 * 42
    );
}

/// A second anvil is sent the blocks that the fork ends up with, and so checks it from outside.
#[test]
fn uniswap_stays_right_over_200_blocks_of_swaps_and_reorganisations() {
    let [(anvil, uniswap), (referee, _)] = [(); 2].map(|()| {
        let anvil = Anvil::start(&[]);
        let uniswap = Uniswap::deploy(&anvil, &Tokens::deploy(&anvil));
        (anvil, uniswap)
    });
    let mut forks = [Mode::Exact, Mode::All].map(|mode| on_node(&anvil.url, in_mode(mode)));
    let (start, mut rng) = (forks[0].head().header.number, fastrand::Rng::with_seed(7));
    let (mut chain, mut snapshots, mut sent, mut reorganisations) =
        (Vec::<Followed>::new(), Vec::new(), 0, 0);
    while chain.len() < 200 {
        for _ in 0..rng.usize(..4) / 2 {
            let swap = tx(&uniswap.any_swap(&mut rng, anvil.accounts[9]));
            forks.iter_mut().for_each(|fork| _ = fork.send(&swap).unwrap());
            sent += 1;
        }
        let undone = if rng.u8(..10) == 0 { rng.usize(1..4).min(chain.len()) } else { 0 };
        if let Some(snapshot) = snapshots.drain(chain.len() - undone..).next() {
            assert_eq!(anvil.rpc("evm_revert", json!([snapshot])), true);
            reorganisations += 1;
        }
        for _ in 0..undone + usize::from(undone == 0 || rng.bool()) {
            snapshots.push(anvil.rpc("evm_snapshot", json!([])));
            for from in anvil.accounts[1..7].iter().take(rng.usize(1..7)) {
                anvil.send(match rng.u8(..8) {
                    0 => uniswap.mint_v3(*from, -120, 240, 500 * UNIT),
                    1 => json!({ "from": from, "to": Address::repeat_byte(0x55), "value": "0x1" }),
                    _ => uniswap.any_swap(&mut rng, *from),
                });
            }
            anvil.mine();
        }
        let [exact, all] = forks.each_mut().map(catch_up);
        assert!(exact.iter().map(receipts).eq(all.iter().map(receipts)));
        assert_eq!(forks[0].state().differences(), forks[1].state().differences());
        assert_eq!(exact[0].undone, undone);
        chain.truncate(chain.len() - undone);
        chain.extend(exact);
    }
    assert_eq!(
        chain.iter().map(|block| block.local.len()).sum::<usize>() + forks[0].pending().count(),
        sent
    );
    assert!(reorganisations > 10 && chain.iter().flat_map(Followed::divergences).count() > 5);
    assert!(chain.iter().any(|block| block.executed() < block.real.len()));

    for block in &chain {
        let local = block.local.iter().map(|(tx, _)| tx);
        let hashes: Vec<_> = local
            .chain(block.real.iter().map(|real| &real.tx))
            .map(|tx| {
                let tx = tx.message();
                referee.send(
                    json!({ "from": tx.caller, "to": tx.kind, "data": tx.data, "value": tx.value }),
                )
            })
            .collect();
        referee.rpc("evm_mine", json!([block.block.header.timestamp]));
        for (hash, ours) in hashes.iter().zip(receipts(block)) {
            let mut theirs = referee.rpc("eth_getTransactionReceipt", json!([hash]));
            let gas: U256 = serde_json::from_value(theirs["gasUsed"].take()).unwrap();
            assert_eq!(
                ours,
                Some((gas.to(), serde_json::from_value(theirs["logs"].take()).unwrap()))
            );
        }
    }
    for query in [uniswap.reserves(), uniswap.slot0()] {
        assert_eq!(read(&forks[0], query.clone()), referee.read(query.clone()));
        assert_ne!(read(&forks[0], query.clone()), anvil.read(query));
    }

    let (sandbox, first) = (Sandbox::new(), (start + 1).to_string());
    sandbox
        .run(&["fetch", "blocks", &first, "200", "--out", "blocks", "--rpc-url", &anvil.url])
        .passes();
    let ran = sandbox.run(&["test", "--fixtures", "blocks", "mirage::"]).passes();
    assert_eq!(ran.trials("ok").len(), 11 + 2 * 200);
}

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

#[test]
fn a_live_fork_warns_of_lag_and_skips_no_block_across_an_outage() {
    static DOWN: AtomicBool = AtomicBool::new(false);
    let anvil = Anvil::start(&[]);
    let proxy = Proxy::start(&anvil.url, |_| {
        if DOWN.load(Relaxed) { Reply::Http(401, String::new()) } else { Reply::Forward }
    });
    (0..20).for_each(|_| _ = anvil.mine());
    let upstream = Recorder::new(Node::new(&proxy.url).unwrap(), Default::default(), true);
    let mut fork = Follower::near_head(Arc::new(upstream), 16, Settings::default()).unwrap();
    let (mut numbers, mut lags, mut pauses) = (Vec::new(), Vec::new(), 0);
    fork.live(Poller::new(Duration::from_millis(5), 4), |_, progress| {
        match progress {
            Progress::Block(followed) => numbers.push(followed.block.header.number),
            Progress::Lagging(lag) => lags.push(lag),
            Progress::Paused(_) => pauses += 1,
            Progress::Idle if numbers.len() == 17 => return ControlFlow::Break(()),
            Progress::Idle => _ = anvil.mine(),
        }
        DOWN.store(numbers.len() == 10 && pauses < 3, Relaxed);
        ControlFlow::Continue(())
    });
    assert_eq!((numbers, lags, pauses), ((5..=21).collect(), vec![16, 12], 3));
}

#[test]
fn a_fork_outlives_the_block_that_it_started_from() {
    let anvil = Anvil::start(&[]);
    let (vault, snapshot) = (Example::deploy(&anvil).vault, anvil.rpc("evm_snapshot", json!([])));
    anvil.send(json!({ "from": anvil.accounts[1], "to": vault, "value": U256::from(ETHER), "data": calldata("deposit()", &[]) }));
    anvil.mine();
    let mut fork = on_node(&anvil.url, Settings::default());
    fork.fund(TRADER, U256::from(9 * ETHER)).unwrap();
    deposit(&mut fork, vault);
    anvil.mine();
    catch_up(&mut fork);
    assert_eq!(fork.read(vault, "totalSupply()", &[]).unwrap(), U256::from(102 * ETHER));
    anvil.rpc("evm_revert", json!([snapshot]));
    (0..3).for_each(|_| _ = anvil.mine());
    assert_eq!(catch_up(&mut fork)[0].local.len(), 1);
    assert_eq!(fork.read(vault, "totalSupply()", &[]).unwrap(), U256::from(101 * ETHER));
}

#[test]
fn each_broken_invariant_of_an_agent_names_its_first_block() {
    let (config, vault) =
        (Config { fixtures: vec![example()], ..Config::default() }, VAULT.parse().unwrap());
    let agent = |blocks| {
        let shares = move |fork: &Follower| fork.read(vault, "balanceOf(address)", &[&TRADER]);
        Agent::new(blocks, move |fork| {
            deposit(fork, vault);
            Ok(())
        })
        .setup(|fork| Ok(fork.fund(TRADER, U256::from(99 * ETHER))?))
        .invariant("holds", move |fork, _| Ok(!shares(fork)?.is_zero()))
        .invariant("breaks", move |fork, _| Ok(shares(fork)? < U256::from(2 * ETHER + 1)))
        .invariant("errs", move |fork, _| Ok(fork.read(vault, "nothing()", &[])?.is_zero()))
        .invariant("panics", |_, _| panic!("on purpose"))
    };
    let reports = |blocks| -> Vec<_> {
        agent(blocks)
            .run(&config)
            .into_iter()
            .map(|verdict| verdict.err().unwrap_or_default())
            .collect()
    };
    let [holds, breaks, errs, panics] = &reports(7..=12)[..] else { panic!() };
    assert_eq!([holds, breaks], ["", "it does not hold after block 9"]);
    assert!(errs.contains("block 7: nothing() of 0x5F") && panics.ends_with("block 7: on purpose"));
    assert_eq!(reports(38..=41)[0], "the run stopped before block 40: upstream does not have it");
    assert_eq!(reports(70..=71)[0], "block 70 is not recorded whole");
}

#[test]
fn what_was_set_after_a_block_is_set_after_the_one_that_replaces_it() {
    let anvil = Anvil::start(&[]);
    let (mut fork, balance) = (on_node(&anvil.url, Settings::default()), (TRADER, Field::Balance));
    let (snapshot, pay) = (anvil.rpc("evm_snapshot", json!([])), || {
        anvil.send(json!({ "from": anvil.accounts[1], "to": TRADER, "value": "0x64" }))
    });
    pay();
    anvil.mine();
    catch_up(&mut fork);
    fork.set(balance, U256::from(101)).unwrap();
    anvil.mine();
    catch_up(&mut fork);
    let left_behind = (fork.branch(), fork.state().block_hash(1).unwrap());

    anvil.rpc("evm_revert", json!([snapshot]));
    pay();
    anvil.rpc("anvil_mine", json!([1, 99]));
    assert_eq!(catch_up(&mut fork)[0].undone, 2);
    assert_eq!(fork.word(balance).unwrap(), U256::from(101));
    assert_eq!(left_behind.0.block_hash(1).unwrap(), left_behind.1);
}

#[test]
fn an_authority_that_a_tracer_leaves_out_is_not_taken_for_empty() {
    let anvil = Anvil::start(&[]);
    let authority = anvil.accounts[3];
    let proxy = Proxy::start(&anvil.url, move |request| {
        if !request.method.starts_with("debug_traceBlock") {
            return Reply::Forward;
        }
        let mut traces = request.result();
        traces[0]["result"].as_object_mut().unwrap().remove(&format!("{authority:#x}"));
        Reply::Result(traces)
    });
    let mut fork = on_node(&proxy.url, Settings::default());
    let mut sign = shadowtest_testkit::tools::command("cast");
    sign.args([
        "wallet",
        "sign-auth",
        VAULT,
        "--nonce",
        "9",
        "--chain",
        "31337",
        "--mnemonic-index",
        "3",
    ]);
    let signed =
        shadowtest_testkit::tools::run(sign.args(["--mnemonic", shadowtest_testkit::MNEMONIC]));
    anvil.cast_send(1, &[VAULT, "--auth", signed.trim()]);
    anvil.mine();
    assert_eq!(catch_up(&mut fork)[0].real.len(), 1);
    assert_eq!(fork.word((authority, Field::Balance)).unwrap(), U256::from(10_000 * ETHER));
}
