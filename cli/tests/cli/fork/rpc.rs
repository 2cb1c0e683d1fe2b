//! What a client sees at each pace, and across reorganisations.

use alloy_primitives::{Address, B256, U256};
use serde_json::{Value, json};
use shadowtest_testkit::defi::{Aave, Tokens, UNIT, Uniswap, action, query};
use shadowtest_testkit::example::Example;
use shadowtest_testkit::{Anvil, calldata};

use super::{Client, Flaky, Fork, hex, number, parse};
use crate::common::{Sandbox, VAULT, example};

const STRANGER: Address = Address::repeat_byte(0x77);

fn on_recordings(sandbox: &Sandbox, after: &str) -> Fork {
    Fork::start(sandbox, &["--fixtures", example().to_str().unwrap(), "--from-block", after])
}

fn deposit(from: Address) -> Value {
    json!({ "from": from, "to": VAULT, "value": U256::from(UNIT), "data": calldata("deposit()", &[]) })
}

fn shares(node: &Client, holder: Address) -> U256 {
    node.read(Tokens::balance_of(VAULT.parse().unwrap(), holder))[0]
}

fn accounts(node: &Client) -> Vec<Address> {
    parse(node.rpc("eth_accounts", json!([])))
}

#[test]
fn live_transactions_wait_for_the_next_block_and_come_first_in_it() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let uniswap = Uniswap::deploy(&anvil, &Tokens::deploy(&anvil));
    let flaky = Flaky::before(&anvil.url);
    let (fork, me) = (Fork::following(&sandbox, &flaky.proxy.url, &[]), anvil.accounts[9]);
    let start = number(&fork.block("latest")["number"]);
    let filter = fork.rpc("eth_newFilter", json!([{ "address": uniswap.pair }]));
    let hash = fork.send(uniswap.swap_v2(me, true, 50_000 * UNIT, 0));
    assert!(fork.receipt(hash).is_null());
    assert_eq!(fork.rpc("eth_getTransactionCount", json!([me, "pending"])), "0x1");
    assert_ne!(
        fork.rpc("eth_call", json!([uniswap.reserves(), "pending"])),
        fork.rpc("eth_call", json!([uniswap.reserves()]))
    );
    fork.refuses("evm_increaseTime", json!([5]), "mirage_detach");

    let moved = anvil.send(uniswap.swap_v2(anvil.accounts[1], true, 1000 * UNIT, 0));
    let priced_out = anvil.send(uniswap.swap_v2(anvil.accounts[2], true, 1000 * UNIT, 990 * UNIT));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| fork.rpc("evm_mine", json!([])));
        while !waiting.is_finished() {
            fork.step(&anvil);
        }
    });
    let (block, theirs) = (fork.block(hex(start + 1)), Client::of(&anvil).block(hex(start + 1)));
    assert_eq!(
        (&block["hash"], &block["transactions"]),
        (&theirs["hash"], &json!([hash, moved, priced_out]))
    );
    let receipts: Vec<Value> = parse(fork.rpc("eth_getBlockReceipts", json!([block["hash"]])));
    assert_eq!(receipts.iter().map(|it| number(&it["status"])).collect::<Vec<_>>(), [1, 1, 0]);
    assert_eq!(
        (&receipts[1], &receipts[2]["cumulativeGasUsed"]),
        (&fork.receipt(moved), &block["gasUsed"])
    );
    assert_eq!(fork.rpc("mirage_divergences", json!([]))[0]["hash"], json!(priced_out));

    let logs =
        fork.rpc("eth_getLogs", json!([{ "address": uniswap.pair, "fromBlock": hex(start + 1) }]));
    assert_eq!(
        (logs.as_array().unwrap().len(), &logs),
        (4, &fork.rpc("eth_getFilterChanges", json!([filter])))
    );
    let early = json!([{ "address": uniswap.pair, "fromBlock": "0x0", "toBlock": hex(start) }]);
    assert_eq!(fork.rpc("eth_getLogs", early.clone()), anvil.rpc("eth_getLogs", early));
    for number in [start - 1, start] {
        let at = json!([uniswap.reserves(), hex(number)]);
        assert_eq!(fork.rpc("eth_call", at.clone()), anvil.rpc("eth_call", at));
    }
    let trace =
        |hash: B256| fork.rpc("debug_traceTransaction", json!([hash, { "tracer": "callTracer" }]));
    assert_eq!(
        (&trace(hash)["gasUsed"], &trace(priced_out)["error"]),
        (&receipts[0]["gasUsed"], &json!("execution reverted"))
    );
    assert_eq!(flaky.proxy.count("eth_send"), 0);

    // By now these blocks have to be put together again from upstream's and from the store.
    anvil.rpc("anvil_mine", json!([140]));
    fork.catch_up(&anvil);
    assert_eq!(fork.rpc("eth_getBlockReceipts", json!([hex(start + 1)])), json!(receipts));
    assert_eq!([hash, moved].map(|hash| fork.receipt(hash)), receipts[..2]);
    assert_eq!(
        fork.rpc("eth_getLogs", json!([{ "address": uniswap.pair, "fromBlock": hex(start + 1) }])),
        logs
    );
    assert_eq!(fork.rpc("eth_getTransactionCount", json!([me, hex(start + 1)])), "0x1");
}

#[test]
fn a_reorganisation_withdraws_logs_and_keeps_local_transactions() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    Example::deploy(&anvil);
    let (fork, me) = (Fork::following(&sandbox, &anvil.url, &[]), anvil.accounts[9]);
    let (snapshot, filter) =
        (anvil.rpc("evm_snapshot", json!([])), fork.rpc("eth_newFilter", json!([{}])));
    let (hash, orphan) = (fork.send(deposit(me)), anvil.send(deposit(anvil.accounts[1])));
    fork.step(&anvil);
    let (first, changes) = (fork.receipt(hash), || {
        parse::<Vec<Value>>(fork.rpc("eth_getFilterChanges", json!([filter])))
    });
    assert_eq!(changes().len(), 2);

    anvil.rpc("evm_revert", json!([snapshot]));
    anvil.mine();
    fork.step(&anvil);
    let again = fork.receipt(hash);
    assert!(
        again["blockNumber"] == first["blockNumber"] && again["blockHash"] != first["blockHash"]
    );
    assert!(
        fork.receipt(orphan).is_null()
            && fork.rpc("eth_getBlockByHash", json!([first["blockHash"]])).is_null()
    );
    assert_eq!(
        changes().iter().map(|log| log["removed"] == true).collect::<Vec<_>>(),
        [true, true, false]
    );
    assert_eq!(
        [me, anvil.accounts[1]].map(|holder| shares(&fork, holder)),
        [U256::from(UNIT), U256::ZERO]
    );
}

#[test]
fn history_moves_a_block_with_each_transaction_and_detaches_at_its_end() {
    let sandbox = Sandbox::new();
    let fork = on_recordings(&sandbox, "6");
    let me = accounts(&fork)[9];
    let receipt = fork.receipt(fork.send(deposit(me)));
    assert_eq!(
        [&receipt["blockNumber"], &receipt["transactionIndex"], &receipt["status"]],
        ["0x7", "0x0", "0x1"]
    );
    assert!(fork.block("latest")["transactions"].as_array().unwrap().len() > 5);
    fork.rpc("evm_mine", json!([]));
    assert_eq!(fork.rpc("eth_blockNumber", json!([])), "0x8");
    fork.refuses("evm_setNextBlockTimestamp", json!([u32::MAX]), "mirage_detach");
    fork.refuses("eth_getBalance", json!([STRANGER, "latest"]), "unknown_is_empty");

    fork.rpc("anvil_mine", json!([31]));
    assert_eq!(fork.status()["pace"], "detached");
    fork.rpc("evm_setNextBlockTimestamp", json!([u32::MAX]));
    let receipt = fork.receipt(fork.send(deposit(me)));
    let block = fork.rpc("eth_getBlockByHash", json!([receipt["blockHash"], false]));
    assert_eq!((number(&block["number"]), number(&block["timestamp"])), (40, u32::MAX.into()));
    assert_eq!(block["parentHash"], fork.block("0x27")["hash"]);

    fork.rpc("anvil_mine", json!([100]));
    let before = number(&fork.block("latest")["timestamp"]);
    fork.rpc("evm_increaseTime", json!([60]));
    fork.rpc("evm_mine", json!([]));
    assert!(number(&fork.block("latest")["timestamp"]) >= before + 60);
    fork.refuses(
        "debug_traceCall",
        json!([{ "from": me, "data": "0x5b5f56", "gas": hex(9_000_000) }]),
        "use callTracer",
    );
}

#[test]
fn a_client_that_reverts_its_own_branch_leaves_the_others_alone() {
    let sandbox = Sandbox::new();
    let fork = on_recordings(&sandbox, "6");
    let me = accounts(&fork)[9];
    fork.send(deposit(me));
    let [one, other] = [(); 2].map(|()| fork.rpc("mirage_createBranch", json!([])));
    let [mine, theirs] = [&one, &other].map(|branch| Client(parse(branch["url"].clone())));
    let (before, snapshot) = (shares(&fork, me), mine.rpc("evm_snapshot", json!([])));
    let hashes = [&mine, &theirs, &theirs].map(|branch| branch.send(deposit(me)));
    assert!(shares(&mine, me) > before && shares(&theirs, me) > shares(&mine, me));
    let kept = shares(&theirs, me);

    assert_eq!([(); 2].map(|()| mine.rpc("evm_revert", json!([snapshot]))), [true, false]);
    assert_eq!([&mine, &theirs, &*fork].map(|node| shares(node, me)), [before, kept, before]);
    assert!(mine.receipt(hashes[0]).is_null() && fork.receipt(hashes[2]).is_null());
    fork.rpc("anvil_mine", json!([3]));
    assert_eq!((theirs.status()["block"].take(), shares(&theirs, me)), (json!(9), kept));
    fork.rpc("mirage_deleteBranch", json!([one["id"]]));
    mine.refuses("eth_blockNumber", json!([]), "no such branch");
}

#[test]
fn reverting_a_live_fork_takes_up_the_real_blocks_again() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    Example::deploy(&anvil);
    let (fork, me) = (Fork::following(&sandbox, &anvil.url, &[]), anvil.accounts[9]);
    let snapshot = fork.rpc("evm_snapshot", json!([]));
    let hash = fork.send(deposit(me));
    anvil.send(deposit(anvil.accounts[1]));
    fork.step(&anvil);
    assert_eq!(fork.rpc("evm_revert", json!([snapshot])), true);
    fork.catch_up(&anvil);
    drop(fork);
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    assert_eq!(
        [me, anvil.accounts[1]].map(|holder| shares(&fork, holder)),
        [U256::ZERO, U256::from(UNIT)]
    );
    assert!(fork.receipt(hash).is_null());
}

#[test]
fn errors_have_geths_words_and_change_nothing() {
    let sandbox = Sandbox::new();
    let fork = on_recordings(&sandbox, "39");
    let me = accounts(&fork)[9];
    fork.send(deposit(me));
    let withdrawal = action(me, VAULT.parse().unwrap(), "withdraw(uint256)", &[&U256::MAX]);
    for method in ["eth_call", "eth_estimateGas", "eth_sendTransaction"] {
        let error = fork.refuses(method, json!([withdrawal]), "execution reverted: too few shares");
        assert!(error["code"] == 3 && error["data"].as_str().unwrap().starts_with("0x08c379a0"));
    }
    for (field, value, words) in [
        ("nonce", json!("0x0"), "nonce too low"),
        ("value", json!(U256::MAX >> 8), "insufficient funds for gas * price + value"),
        ("gas", json!("0x1"), "intrinsic gas too low"),
        ("gas", json!("0xffffffff"), "exceeds block gas limit"),
        ("gasPrice", json!("0x0"), "max fee per gas less than block base fee"),
        ("chainId", json!("0x1"), "invalid chain id"),
        ("from", json!(STRANGER), "unknown account"),
        ("to", json!("0x12"), "invalid argument 0"),
    ] {
        let mut transaction = deposit(me);
        transaction["gas"] = json!("0x30000");
        transaction[field] = value;
        fork.refuses("eth_sendTransaction", json!([transaction]), words);
    }
    fork.refuses("eth_sendRawTransaction", json!(["0x02ff"]), "rlp");
    let status = fork.status();
    assert_eq!([&status["block"], &status["pending"]], [40, 0]);
}

#[test]
fn nonces_wait_their_turn_and_a_higher_bid_replaces() {
    let sandbox = Sandbox::new();
    let fork = on_recordings(&sandbox, "39");
    let me = accounts(&fork)[9];
    let bid = |nonce: u64, gwei: u64| json!([{ "from": me, "to": me, "nonce": hex(nonce), "gasPrice": hex(gwei * 1_000_000_000) }]);
    let outbid: B256 = parse(fork.rpc("eth_sendTransaction", bid(1, 10)));
    fork.refuses("eth_sendTransaction", bid(1, 10), "already known");
    fork.refuses("eth_sendTransaction", bid(1, 9), "replacement transaction underpriced");
    let second = fork.rpc("eth_sendTransaction", bid(1, 11));
    assert_eq!(fork.status()["block"], 39);
    let first = fork.rpc("eth_sendTransaction", bid(0, 10));
    assert_eq!(fork.block("latest")["transactions"], json!([first, second]));
    assert!(fork.rpc("eth_getTransactionByHash", json!([outbid])).is_null());
}

#[test]
fn tokens_are_dealt_and_contracts_impersonated() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let tokens = Tokens::deploy(&anvil);
    let aave = Aave::deploy(&anvil, &tokens);
    anvil.rpc("anvil_mine", json!([1, 9_000_000]));
    let fork = Fork::following(&sandbox, &anvil.url, &["--mode", "none"]);
    let balance = |token| fork.read(Tokens::balance_of(token, STRANGER))[0].to::<u128>();
    // The second has interest on its shares.
    for token in [tokens.token0, aave.a_tokens[0]] {
        fork.rpc("mirage_deal", json!([token, STRANGER, U256::from(7 * UNIT)]));
        assert!((7 * UNIT..7 * UNIT + 3).contains(&balance(token)), "{}", balance(token));
    }
    fork.refuses("mirage_deal", json!([aave.pool, STRANGER, 1]), "balanceOf");

    let holder = aave.a_tokens[1];
    fork.rpc("hardhat_impersonateAccount", json!([holder]));
    fork.rpc("hardhat_setBalance", json!([holder, U256::from(UNIT)]));
    fork.send(Tokens::transfer(holder, tokens.token1, STRANGER, UNIT));
    assert_eq!(balance(tokens.token1), UNIT);
    let supply = query(tokens.token0, "totalSupply()", &[]);
    let overridden = json!([supply, "latest", { tokens.token0.to_string(): { "state": {} } }]);
    assert_eq!(fork.rpc("eth_call", overridden), json!(B256::ZERO));
    assert_eq!(fork.read(supply.clone()), anvil.read(supply));
}

#[test]
fn a_development_account_that_is_delegated_upstream_is_plain_here() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let (me, vault) = (anvil.accounts[7], Example::deploy(&anvil).vault.to_string());
    anvil.cast_send(7, &[&STRANGER.to_string(), "--auth", &vault]);
    anvil.rpc("anvil_mine", json!([]));
    anvil.rpc("anvil_setBalance", json!([me, 0]));
    anvil.mine();
    let fork = Fork::following(&sandbox, &anvil.url, &[]);
    assert_eq!(
        (fork.rpc("eth_getCode", json!([me])), fork.balance(me)),
        (json!("0x"), U256::from(10_000 * UNIT))
    );
    let hash = fork.send(json!({ "from": anvil.accounts[9], "to": me, "value": "0x1" }));
    fork.step(&anvil);
    assert_eq!(fork.receipt(hash)["gasUsed"], hex(21_000));
}

#[test]
fn a_gas_spike_prices_only_local_transactions() {
    let (sandbox, anvil) = (Sandbox::new(), Anvil::start(&[]));
    let (fork, me, spike) =
        (Fork::following(&sandbox, &anvil.url, &[]), anvil.accounts[9], hex(500_000_000_000));
    let cheap = fork.send(json!({ "from": me, "to": STRANGER }));
    fork.rpc("mirage_setGasSpike", json!([spike, 2]));
    let dear = fork
        .send(json!({ "from": anvil.accounts[8], "to": STRANGER, "maxPriorityFeePerGas": "0x0" }));
    let real = anvil.send(json!({ "from": anvil.accounts[1], "to": STRANGER }));
    (0..3).for_each(|_| fork.step(&anvil));
    let fees = ["0x1", "0x2", "0x3"].map(|number| fork.block(number)["baseFeePerGas"] == spike);
    assert_eq!(fees, [true, true, false]);
    assert_eq!(
        [&fork.receipt(dear)["effectiveGasPrice"], &fork.receipt(cheap)["blockNumber"]],
        [&spike, "0x3"]
    );
    assert_eq!(
        fork.receipt(real)["effectiveGasPrice"],
        Client::of(&anvil).receipt(real)["effectiveGasPrice"]
    );
}

#[test]
fn mining_at_an_interval_keeps_time_that_was_moved_on() {
    let sandbox = Sandbox::new();
    let fork = on_recordings(&sandbox, "38");
    let time = || number(&fork.block("latest")["timestamp"]);
    // These are the requests of Hardhat's helpers for `mine()` and `time.increase(3600)`.
    assert!(fork.rpc("web3_clientVersion", json!([])).as_str().unwrap().starts_with("anvil"));
    fork.rpc("hardhat_mine", json!(["0x1", "0x1"]));
    let start = time();
    fork.rpc("evm_setNextBlockTimestamp", json!([hex(start + 3600)]));
    fork.rpc("hardhat_mine", json!(["0x1", "0x1"]));
    assert_eq!(time(), start + 3600);
    for (turn, method) in (1..).zip(["hardhat_mine", "anvil_mine"]) {
        fork.rpc("evm_setNextBlockTimestamp", json!([start + 10_000 * turn]));
        fork.rpc(method, json!([3, 100]));
        assert_eq!(time(), start + 10_000 * turn + 200);
    }
    fork.rpc("evm_increaseTime", json!([50_000]));
    fork.rpc("anvil_mine", json!([1, 12]));
    assert!(time() >= start + 70_200);
}

#[test]
fn a_filter_misses_nothing_across_a_deep_revert() {
    let sandbox = Sandbox::new();
    let fork = on_recordings(&sandbox, "39");
    let snapshot = fork.rpc("evm_snapshot", json!([]));
    fork.rpc("anvil_mine", json!([100]));
    let filter = fork.rpc("eth_newFilter", json!([{}]));
    fork.rpc("evm_revert", json!([snapshot]));
    let hash = fork.send(deposit(accounts(&fork)[9]));
    fork.rpc("anvil_mine", json!([200]));
    assert_eq!(fork.rpc("eth_getFilterChanges", json!([filter])), fork.receipt(hash)["logs"]);
}

#[test]
fn a_replacement_is_estimated_in_place_of_what_it_replaces() {
    let sandbox = Sandbox::new();
    let fork = on_recordings(&sandbox, "39");
    let me = accounts(&fork)[9];
    fork.send(deposit(me));
    fork.rpc("evm_setAutomine", json!([false]));
    let mut all = action(me, VAULT.parse().unwrap(), "withdraw(uint256)", &[&shares(&fork, me)]);
    let gas = fork.rpc("eth_estimateGas", json!([all]));
    fork.send(all.clone());
    fork.refuses("eth_estimateGas", json!([all]), "too few shares");
    all["nonce"] = json!("0x1");
    assert_eq!(fork.rpc("eth_estimateGas", json!([all])), gas);
}
