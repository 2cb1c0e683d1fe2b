//! What a fork makes of a node's traces, whole or faulty.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use alloy_primitives::{B256, U64, U256};
use serde_json::{Value, json};
use shadowtest::Field;
use shadowtest::mirage::{Follower, Settings};
use shadowtest_testkit::example::Example;
use shadowtest_testkit::{Anvil, Proxy, Reply, Request};

use super::{ETHER, TRADER, catch_up, on_node, recorder};
use crate::common::{VAULT, recording_set, serve};
use crate::corpus::corpus;
use crate::fetch::{each_trace, edited};

const BLOCK_TRACE: &str = "debug_traceBlockByNumber";

fn after(number: u64, proxy: &Proxy) -> Follower {
    let upstream = recorder(&proxy.url);
    Follower::new(Arc::new(upstream), number, Settings::default()).unwrap()
}

fn lacks_codes(request: &Request) -> bool {
    request.params[1]["tracerConfig"]["disableCode"] == true
}

fn accounts(side: &mut Value) -> impl Iterator<Item = &mut Value> {
    side.as_object_mut().unwrap().values_mut()
}

fn with_two_payments(opening_balance: u64) -> Anvil {
    let anvil = Anvil::start(&[]);
    anvil.rpc("anvil_setBalance", json!([TRADER, U64::from(opening_balance)]));
    for from in &anvil.accounts[1..3] {
        anvil.send(json!({ "from": from, "to": TRADER, "value": "0x1" }));
    }
    anvil.mine();
    anvil
}

/// Follows that block, and returns how many traces it took.
fn traces_for_two_payments(fault: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> usize {
    let anvil = with_two_payments(0);
    let proxy = Proxy::start(&anvil.url, move |request| {
        if request.method == BLOCK_TRACE { fault(request) } else { Reply::Forward }
    });
    let real = after(0, &proxy).step().unwrap().unwrap().real;
    let paid = real.iter().map(|real| real.tx.outcome.written((TRADER, Field::Balance)));
    assert_eq!(paid.collect::<Vec<_>>(), [1, 2].map(|wei| Some(U256::from(wei))));
    proxy.count("debug_")
}

#[test]
fn a_list_of_traces_that_does_not_fit_the_block_is_asked_for_again() {
    fn list(request: &Request, edit: fn(&mut Vec<Value>)) -> Reply {
        edited(request, |traces| edit(traces.as_array_mut().unwrap()))
    }
    assert_eq!(traces_for_two_payments(|_| Reply::Forward), 2);
    assert_eq!(traces_for_two_payments(|it| list(it, |all| all.push(all[0].clone()))), 6);
    assert_eq!(traces_for_two_payments(|it| list(it, |all| all.truncate(1))), 8);
    assert_eq!(traces_for_two_payments(|it| list(it, |all| all[0] = Value::Null)), 8);
    assert_eq!(traces_for_two_payments(|it| list(it, |all| all.reverse())), 10);
}

#[test]
fn nothing_is_taken_from_an_attempt_that_failed() {
    // Its traces agree with each other and with the receipts, and have another balance.
    let other = with_two_payments(100);
    let failures: [fn(Value) -> String; 2] = [
        |result| json!({ "id": 2, "result": result }).to_string(),
        |result| format!(r#"{{"id":1,"result":{result}"#),
    ];
    for (failure, then_empty) in failures.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let url = other.url.clone();
        // Each trace fails once. The first two pairs are asked for together, and the last in turn.
        traces_for_two_payments(move |request| match request.earlier {
            0 | 1 | 4 | 5 | 8 | 10 => Reply::Http(200, failure(request.result_from(&url))),
            _ if then_empty => Reply::Result(json!([])),
            _ => Reply::Forward,
        });
    }
}

#[test]
fn traces_from_the_other_side_of_a_reorganisation_are_not_taken() {
    let (anvil, other) = (with_two_payments(0), with_two_payments(100));
    let (url, is_on_other) = (other.url.clone(), AtomicBool::new(true));
    let proxy = Proxy::start(&anvil.url, move |request| {
        let is_elsewhere = match &*request.method {
            BLOCK_TRACE => is_on_other.load(Relaxed),
            _ => request.params == json!(["0x1", false]) && is_on_other.swap(false, Relaxed),
        };
        if is_elsewhere { Reply::Result(request.result_from(&url)) } else { Reply::Forward }
    });
    let real = after(0, &proxy).step().unwrap().unwrap().real;
    assert_eq!(real[0].tx.outcome.written((TRADER, Field::Balance)), Some(U256::ONE));
}

#[test]
fn a_diff_is_asked_for_with_its_codes_once_that_has_helped() {
    let anvil = Anvil::start(&[]);
    let last = Example::deploy(&anvil).trade(&anvil, 0);
    let direct = recorder(&anvil.url);
    let recorded = (1..=last).flat_map(|number| direct.block(number).unwrap().transactions);
    let recorded: Vec<_> = recorded.map(|tx| tx.outcome).collect();
    assert!(recorded.iter().filter(|outcome| !outcome.codes.is_empty()).count() > 4);

    // anvil gives no hash in place of a code.
    let answers: [fn(&Request) -> Reply; 3] = [
        |_| Reply::Forward,
        |_| Reply::Error(-32602, "unknown option"),
        |request| {
            each_trace(request, true, |diff| {
                let created = accounts(&mut diff["post"]).filter(|it| it["balance"].is_null());
                created.for_each(|account| account["codeHash"] = json!(B256::repeat_byte(1)));
            })
        },
    ];
    for answer in answers {
        let proxy = Proxy::start(&anvil.url, move |request| {
            if lacks_codes(request) { answer(request) } else { Reply::Forward }
        });
        let mut fork = after(0, &proxy);
        let before = proxy.count("");
        let first = fork.step().unwrap();
        assert!(proxy.count("") - before <= 10);
        let real = first.into_iter().chain(catch_up(&mut fork)).flat_map(|block| block.real);
        assert_eq!(real.map(|real| real.tx.outcome).collect::<Vec<_>>(), recorded);
        assert_eq!(proxy.count("debug_"), 2 * last as usize + 2);
    }
}

#[test]
fn a_new_code_is_not_taken_on_the_word_of_a_wrong_prestate() {
    let anvil = Anvil::start(&[]);
    anvil.rpc("anvil_setBalance", json!([TRADER, "0x1"]));
    // Its code is that account's balance.
    let creation = alloy_primitives::hex::decode(format!("73{TRADER:x}315f5260205ff3")).unwrap();
    anvil.deploy(&creation, &[], U256::ZERO);
    let proxy = Proxy::start(&anvil.url, |request| match request.earlier {
        0 | 1 => each_trace(request, false, |pre| {
            pre[format!("{TRADER:#x}")]["balance"] = json!("0x2");
        }),
        _ => Reply::Forward,
    });
    let real = after(0, &proxy).step().unwrap().unwrap().real;
    assert_eq!(real[0].tx.outcome.codes[0].original_byte_slice(), B256::with_last_byte(1));
}

#[test]
fn a_run_under_wrong_rules_is_not_believed_over_a_trace() {
    // Its headers look like those of Paris, where the opcode `DIFFICULTY` gives another word.
    let anvil = Anvil::start(&["--hardfork", "london"]);
    let mut fork = on_node(&anvil.url, Settings::default());
    let created = anvil.deploy(&alloy_primitives::hex!("4460005260206000f3"), &[], U256::ZERO);
    let error = fork.step().unwrap_err().to_string();
    let names = [&format!("disagree on account {created:#x}"), "[chain.31337] in the manifest"];
    assert!(names.iter().all(|words| error.contains(words)), "{error}");
}

#[test]
fn a_trace_that_cannot_be_checked_is_not_trusted_without_its_codes() {
    let anvil = Anvil::start(&["--network", "optimism", "--chain-id", "8453"]);
    let native = "0xB20f000000000000000000000000000000000000";
    anvil.send(json!({ "from": anvil.accounts[1], "to": native }));
    anvil.mine();
    let proxy = Proxy::start(&anvil.url, |request| match lacks_codes(request) {
        true => Reply::Forward,
        false => each_trace(request, true, |diff| {
            diff["post"][format!("{TRADER:#x}")] = json!({ "code": "0xef" });
        }),
    });
    let real = after(0, &proxy).step().unwrap().unwrap().real;
    assert_eq!(real[0].tx.outcome.codes[0].original_byte_slice(), [0xef]);
}

#[test]
#[ignore = "needs the corpus"]
fn mainnet_blocks_with_hashes_in_place_of_new_codes_are_as_recorded() {
    let (folder, mut codes) = (corpus("mainnet"), 0);
    let server = serve(folder.as_ref());
    for stored in &recording_set(folder.as_ref()).readable {
        let recorded = stored.recording().unwrap();
        let (number, hashes) = (stored.number(), recorded.block.block_hashes);
        // A header without its bloom is not held against its hash.
        let mut parent = json!(recorded.block.header);
        (parent["number"], parent["hash"], parent["logsBloom"]) =
            (json!(U64::from(number - 1)), parent["parentHash"].clone(), Value::Null);
        let proxy = Proxy::start(&server.url(), move |request| {
            let asked = serde_json::from_value(request.params[0].clone()).map(|it: U64| it.to());
            match (&*request.method, asked) {
                ("eth_getBlockByNumber", Ok(asked)) if asked == number - 1 => {
                    Reply::Result(parent.clone())
                }
                ("eth_getBlockByNumber", Ok(asked)) if asked < number => {
                    Reply::Result(json!({ "hash": hashes.get(&asked) }))
                }
                _ if lacks_codes(request) => edited(request, |diffs| {
                    assert!(!diffs.to_string().contains(r#""code":"#));
                }),
                _ => Reply::Forward,
            }
        });
        let followed = after(number - 1, &proxy).step();
        let followed = followed.unwrap_or_else(|error| panic!("{error}")).unwrap();
        assert_eq!(proxy.count("debug_"), 2, "block {number}");
        assert_eq!(followed.real.len(), recorded.transactions.len());
        for (real, tx) in followed.real.iter().zip(&recorded.transactions) {
            assert_eq!(real.tx.outcome, tx.outcome, "{}", tx.hash);
            codes += tx.outcome.codes.len();
        }
    }
    assert!(codes > 0);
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
