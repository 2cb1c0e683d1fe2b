//! Settings, state on disk, outages, events and the commands around a fork.

use alloy_primitives::{Address, U256};
use serde_json::json;
use shadowtest_testkit::Anvil;
use shadowtest_testkit::defi::{Tokens, UNIT, Uniswap};

use super::{Client, Flaky, Fork, event, events, eventually, hex};
use crate::common::{Sandbox, example};

const FRIEND: Address = Address::repeat_byte(0x77);

fn pay(fork: &Fork, anvil: &Anvil, wei: u64) -> alloy_primitives::B256 {
    fork.send(json!({ "from": anvil.accounts[9], "to": FRIEND, "value": hex(wei) }))
}

fn old_states(sandbox: &Sandbox) -> Vec<std::path::PathBuf> {
    let files = sandbox.path(".mirage").read_dir().unwrap().map(|file| file.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "old")).collect()
}

#[test]
fn a_kill_loses_nothing_even_if_upstream_reorganises_meanwhile() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    fork.step(&anvil);
    let snapshot = anvil.rpc("evm_snapshot", json!([]));
    let mined = pay(&fork, &anvil, 1);
    anvil.send(json!({ "from": anvil.accounts[1], "to": FRIEND, "value": "0x1000" }));
    fork.step(&anvil);
    fork.rpc("anvil_setStorageAt", json!([FRIEND, 1, 7]));
    fork.step(&anvil);
    let pending = pay(&fork, &anvil, 2);
    drop(fork);

    anvil.rpc("evm_revert", json!([snapshot]));
    (0..3).for_each(|_| _ = anvil.mine());
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    assert!(fork.greeting.contains("resumed at block 3"), "{}", fork.greeting);
    fork.catch_up(&anvil);
    assert_eq!(
        [mined, pending].map(|hash| fork.receipt(hash)["blockNumber"].take()),
        ["0x2", "0x4"]
    );
    assert_eq!(fork.balance(FRIEND), U256::from(3));
    assert!(fork.rpc("eth_getStorageAt", json!([FRIEND, "0x1"])).as_str().unwrap().ends_with("07"));
    assert_eq!(event(&sandbox, "cursor_loaded")["block"], 3);
}

#[test]
fn a_detached_fork_resumes_with_its_own_blocks_and_controls() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let start = || Fork::following(&sandbox, &anvil.url, &["--mode", "none"]);
    let fork = start();
    let first = fork.receipt(pay(&fork, &anvil, 1));
    fork.rpc("anvil_mine", json!([100]));
    let snapshot = fork.rpc("evm_snapshot", json!([]));
    let undone = pay(&fork, &anvil, 16);
    fork.rpc("anvil_mine", json!([100]));
    fork.rpc("evm_revert", json!([snapshot]));
    fork.rpc("anvil_impersonateAccount", json!([FRIEND]));
    let head = fork.block("latest");
    drop(fork);

    let fork = start();
    assert_eq!(
        (fork.block("latest"), fork.receipt(super::parse(first["transactionHash"].clone()))),
        (head, first)
    );
    assert_eq!(
        ["0x0", "0x1"].map(|at| fork.rpc("eth_getBalance", json!([FRIEND, at]))),
        ["0x0", "0x1"]
    );
    assert!(fork.receipt(undone).is_null());
    fork.refuses(
        "eth_sendTransaction",
        json!([{ "from": FRIEND, "to": FRIEND }]),
        "insufficient funds",
    );
}

#[test]
fn past_a_set_gap_it_forks_afresh_and_keeps_the_old_state() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let start = || Fork::following(&sandbox, &anvil.url, &["--max-gap", "5"]);
    let fork = start();
    let hash = pay(&fork, &anvil, 1);
    fork.step(&anvil);
    drop(fork);
    anvil.rpc("anvil_mine", json!([6]));
    let fork = start();
    assert!(
        sandbox
            .read("stderr")
            .contains("6 blocks behind, and `max_gap` is 5: forked afresh at block 7")
    );
    assert!(fork.balance(FRIEND).is_zero() && fork.receipt(hash).is_null());
    drop(fork);

    sandbox.run(&["mirage", "reset"]).passes().says("the next start forks afresh");
    std::fs::rename(
        old_states(&sandbox).iter().min().unwrap(),
        sandbox.path(".mirage/state.sqlite"),
    )
    .unwrap();
    assert_eq!(Fork::following(&sandbox, &anvil.url, &[]).balance(FRIEND), U256::ONE);
}

#[test]
fn a_reset_after_a_kill_keeps_all_of_the_old_state_in_one_file() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    Fork::following(&sandbox, &anvil.url, &[]).rpc("anvil_setBalance", json!([FRIEND, 1]));
    sandbox.run(&["mirage", "reset"]).passes();
    std::fs::rename(&old_states(&sandbox)[0], sandbox.path(".mirage/state.sqlite")).unwrap();
    assert_eq!(Fork::following(&sandbox, &anvil.url, &[]).balance(FRIEND), U256::ONE);
}

#[test]
fn a_snapshot_from_before_a_reset_does_not_bring_the_old_state_back() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    fork.rpc("anvil_setBalance", json!([FRIEND, 1]));
    let snapshot = fork.rpc("evm_snapshot", json!([]));
    fork.rpc("mirage_reset", json!([]));
    assert_eq!(fork.rpc("evm_revert", json!([snapshot])), false);
    assert!(fork.balance(FRIEND).is_zero());
}

#[test]
fn state_waits_while_another_chain_is_forked_and_is_not_thrown_away_if_damaged() {
    let (sandbox, anvil, other) =
        (Sandbox::new(), Anvil::start(&[]), Anvil::start(&["--gas-limit", "9000000"]));
    Fork::following(&sandbox, &anvil.url, &[]).rpc("anvil_setBalance", json!([FRIEND, 1]));
    assert!(Fork::following(&sandbox, &other.url, &[]).balance(FRIEND).is_zero());
    assert!(
        sandbox.read("stderr").contains("of another upstream") && old_states(&sandbox).len() == 1
    );
    assert!(Fork::following(&sandbox, &anvil.url, &["--mode", "none"]).balance(FRIEND).is_zero());
    assert_eq!(Fork::following(&sandbox, &anvil.url, &[]).balance(FRIEND), U256::ONE);

    sandbox.run(&["mirage", "reset"]).passes();
    sandbox.write(
        ".mirage/state.sqlite",
        "not a database, but long enough to have the header of one".repeat(9),
    );
    sandbox
        .run(&["mirage", "--rpc-url", &anvil.url])
        .fails()
        .says("state.sqlite: file is not a database");
    assert!(sandbox.read(".mirage/state.sqlite").starts_with("not a database"));
}

#[test]
fn an_outage_pauses_following_and_local_service_goes_on() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let flaky = Flaky::before(&anvil.url);
    let fork = Fork::following(&sandbox, &flaky.proxy.url, &[]);
    let first = pay(&fork, &anvil, 1);
    fork.step(&anvil);
    flaky.set_down(true);
    anvil.rpc("anvil_mine", json!([12]));
    eventually(|| fork.status()["stats"]["paused"].is_string());
    let second = pay(&fork, &anvil, 2);
    fork.refuses("eth_getBalance", json!([Address::repeat_byte(9)]), "HTTP 401");
    drop(fork);

    let fork = Fork::following(&sandbox, &flaky.proxy.url, &[]);
    assert_eq!(
        (fork.receipt(first)["status"].take(), fork.block("latest")["number"].take()),
        (json!("0x1"), json!("0x1"))
    );
    let third = pay(&fork, &anvil, 4);
    assert_eq!(fork.rpc("eth_feeHistory", json!([4, "latest", [50]]))["oldestBlock"], "0x1");
    flaky.set_down(false);
    fork.catch_up(&anvil);
    assert_eq!(
        [second, third].map(|hash| fork.receipt(hash)["blockNumber"].take()),
        ["0x2", "0x2"]
    );
    assert_eq!(
        (fork.balance(FRIEND), event(&sandbox, "block_lagging")["lag"].take()),
        (U256::from(7), json!(12))
    );
}

#[test]
fn events_stats_and_a_dry_run_tell_what_diverges() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let uniswap = Uniswap::deploy(&anvil, &Tokens::deploy(&anvil));
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    fork.send(uniswap.swap_v2(anvil.accounts[9], true, 50_000 * UNIT, 0));
    fork.step(&anvil);
    drop(fork);
    anvil.send(uniswap.swap_v2(anvil.accounts[1], true, 1000 * UNIT, 0));
    let priced_out = anvil.send(uniswap.swap_v2(anvil.accounts[2], true, 1000 * UNIT, 990 * UNIT));
    anvil.send(uniswap.swap_v3(anvil.accounts[3], true, UNIT, 0));
    anvil.mine();
    let dry = sandbox.run(&["mirage", "--dry-run", "--rpc-url", &anvil.url]).passes();
    dry.says("would execute 2 of 3")
        .says(&format!("{priced_out} replay swap uniswap-v2: it reverts"));

    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    fork.catch_up(&anvil);
    eventually(|| events(&sandbox, "transaction_replayed").len() == 2);
    let replayed = events(&sandbox, "transaction_replayed").remove(1);
    assert_eq!(
        [&replayed["outcome"], &replayed["divergence"]],
        ["reverted", "it reverts, and succeeded upstream"]
    );
    let differences = event(&sandbox, "state_divergence")["differences"].take();
    let reserves = differences
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["address"] == json!(uniswap.pair) && it["slot"] == "0x8")
        .unwrap();
    let upstreams =
        super::parse::<U256>(anvil.rpc("eth_getStorageAt", json!([uniswap.pair, "0x8", "latest"])));
    assert!(
        reserves["expected"].is_string()
            && reserves["actual"].is_string()
            && reserves["actual"] != json!(upstreams)
    );

    fork.rpc("mirage_setTick", json!(["tick 7"]));
    fork.step(&anvil);
    for kind in ["block_received", "block_processed", "gas_update", "cursor_saved"] {
        eventually(|| events(&sandbox, kind).last().unwrap()["tick"] == "tick 7");
        assert!(events(&sandbox, kind)[0]["tick"].is_null());
    }
    let stats = || {
        sandbox
            .run(&["mirage", "stats"])
            .passes()
            .says("replay success rate  50.00%")
            .says("divergences          1")
            .says("p99")
    };
    stats().says("exact, live");
    sandbox
        .run(&["mirage", "--rpc-url", &anvil.url])
        .fails()
        .says("another process is using this state folder");
    drop(fork);
    stats().says("stopped");

    let fork = Fork::following(&sandbox, &anvil.url, &["--log-level", "WARN"]);
    let logged = events(&sandbox, "block_processed").len();
    sandbox.run(&["mirage", "reset"]).passes().says("forked afresh");
    fork.step(&anvil);
    assert_eq!(fork.read(uniswap.reserves()), Client::of(&anvil).read(uniswap.reserves()));
    assert!(
        event(&sandbox, "cursor_reset")["keptIn"].is_string()
            && events(&sandbox, "block_processed").len() == logged
    );
    let log = sandbox.path(".mirage/logs").read_dir().unwrap().next().unwrap().unwrap().file_name();
    assert!(log.to_str().unwrap().starts_with("mirage-31337-20"), "{log:?}");
}

#[test]
fn the_manifest_takes_variables_flags_override_it_and_a_mistake_has_its_line() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    sandbox.write(
        "shadowtest.toml",
        "[mirage]\r\nchain_id = 5\r\nrpc_url = '${NODE}/'\r\nmode = 'all'\r\n",
    );
    sandbox.run(&["mirage"]).fails().says("shadowtest.toml: line 3: the variable NODE is not set");
    let mut command = sandbox.shadowtest(&["mirage", "--port", "0", "--mode", "watched"]);
    let status = Fork::spawn(&sandbox, command.env("NODE", &anvil.url), 1).status();
    assert_eq!(
        (&status["chainId"], &status["mode"], &status["approximate"]),
        (&json!(5), &json!("watched"), &json!(true))
    );
    sandbox
        .run(&["mirage", "--rpc-url", &anvil.url, "--chain-id", "1"])
        .fails()
        .says("would be valid on that chain");

    for (line, words) in [
        ("pol_ms = 5", "unknown field `pol_ms`"),
        ("mode = 'exakt'", "expected one of `exact`"),
        ("port = 70000", "u16"),
        ("rpc_url = https://node.example/SECRETKEY", "line 2"),
        ("rpc_url = 'node.example/SECRETKEY", "rpc_url"),
        ("router.least_gas = -1", "u64"),
    ] {
        sandbox.write("shadowtest.toml", format!("[mirage]\n{line}\n"));
        sandbox.run(&["mirage"]).fails().says("line 2").says(words).omits("SECRETKEY");
    }
    sandbox.write("shadowtest.toml", "");
    sandbox.run(&["mirage"]).fails().says("give --rpc-url or --fixtures");
    let example = example();
    sandbox
        .run(&["mirage", "--fixtures", example.to_str().unwrap(), "--from-block", "99"])
        .fails()
        .says("block 99 is not recorded");
}

#[test]
fn history_plays_at_an_interval_and_turns_live_at_the_head() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    anvil.rpc("anvil_mine", json!([5]));
    let fork = Fork::following(
        &sandbox,
        &anvil.url.replace("http", "ws"),
        &["--from-block", "1", "--block-time", "0.01"],
    );
    eventually(|| fork.status()["pace"] == "live");
    fork.step(&anvil);
    assert_eq!(fork.status()["stats"]["blocks"], 5);
}

#[test]
fn a_block_time_ends_with_its_flag() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    for (flags, at_once) in [(&["--block-time", "900"][..], false), (&[], true)] {
        let fork = Fork::following(&sandbox, &anvil.url, &[&["--mode", "none"], flags].concat());
        assert_eq!(fork.receipt(pay(&fork, &anvil, 1)).is_object(), at_once);
    }
}

#[test]
fn the_state_of_a_release_opens() {
    let sandbox = crate::saved::released();
    for file in ["state.sqlite", "state.sqlite-wal"] {
        let packed = std::fs::read(sandbox.path(&format!("mirage/{file}.zst"))).unwrap();
        sandbox.write(&format!(".mirage/{file}"), zstd::decode_all(&packed[..]).unwrap());
    }
    let fork = Fork::start(&sandbox, &["--fixtures", "recordings", "--unknown-is-empty"]);
    let account = |last: &str| format!("0x{:0>40}", format!("c0ffee{last}")).parse().unwrap();
    assert_eq!(["01", "02"].map(|last| fork.balance(account(last))), [5, 0x77].map(U256::from));
    let sent = "0xe5658a074d22947e75f8fd48783601bef3805d41a524b825dd6c9f7a9341f4dd";
    assert_eq!(fork.receipt(sent.parse().unwrap())["status"], "0x1");
    assert_eq!(fork.status()["chainId"], 7_357_001);
    let head = super::number(&fork.status()["block"]);
    let history = || [head - 1, head].map(|block| fork.balance_at(account("01"), block));
    let recent = history();
    fork.rpc("anvil_mine", json!([140]));
    assert_eq!((history(), recent[1]), (recent, 5));
}
