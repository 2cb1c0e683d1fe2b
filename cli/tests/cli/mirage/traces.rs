//! What a fork makes of a node's traces, whole or faulty.

use std::sync::Arc;

use alloy_primitives::{B256, U64, U256};
use serde_json::{Value, json};
use shadowtest::Field;
use shadowtest::mirage::{Follower, Settings};
use shadowtest::node::{Node, Recorder};
use shadowtest_testkit::example::Example;
use shadowtest_testkit::{Anvil, Proxy, Reply, Request};

use super::{ETHER, TRADER, catch_up, on_node};
use crate::common::{VAULT, library, serve};
use crate::corpus::corpus;
use crate::fetch::{each_trace, edited};

const BLOCK_TRACE: &str = "debug_traceBlockByNumber";

fn after(number: u64, proxy: &Proxy) -> Follower {
    let upstream = Recorder::new(Node::new(&proxy.url).unwrap(), Default::default(), true);
    Follower::new(Arc::new(upstream), number, Settings::default()).unwrap()
}

fn accounts(side: &mut Value) -> impl Iterator<Item = &mut Value> {
    side.as_object_mut().unwrap().values_mut()
}

/// Follows a block of two payments, and returns how many traces that took.
fn traces_for_two_payments(fault: fn(&Request) -> Reply) -> usize {
    let anvil = Anvil::start(&[]);
    for from in &anvil.accounts[1..3] {
        anvil.send(json!({ "from": from, "to": TRADER, "value": "0x1" }));
    }
    let proxy = Proxy::start(&anvil.url, move |request| {
        if request.method == BLOCK_TRACE { fault(request) } else { Reply::Forward }
    });
    let real = after(anvil.mine() - 1, &proxy).step().unwrap().unwrap().real;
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
    assert_eq!(traces_for_two_payments(|it| list(it, |all| all.push(all[0].clone()))), 4);
    assert_eq!(traces_for_two_payments(|it| list(it, |all| all.truncate(1))), 6);
    assert_eq!(traces_for_two_payments(|it| list(it, |all| all[0] = Value::Null)), 6);
    assert_eq!(traces_for_two_payments(|it| list(it, |all| all.reverse())), 8);
}

#[test]
fn a_trace_that_is_cut_short_goes_on_with_the_next_attempt() {
    let cut = |request: &Request| {
        let whole = json!({ "id": 1, "result": request.result() }).to_string();
        Reply::Http(200, whole[..whole.len() - if request.earlier == 0 { 20 } else { 0 }].into())
    };
    assert_eq!(traces_for_two_payments(cut), 3);
}

#[test]
fn traces_are_not_taken_from_the_answer_to_another_request() {
    let foreign = |request: &Request| {
        Reply::Http(400, json!({ "id": 2, "result": request.result() }).to_string())
    };
    assert_eq!(traces_for_two_payments(foreign), 8);
}

#[test]
fn codes_that_a_diff_leaves_out_come_from_the_run() {
    let anvil = Anvil::start(&[]);
    let last = Example::deploy(&anvil).trade(&anvil, 0);
    let proxy = Proxy::start(&anvil.url, |request| {
        let is_diff = request.params[1]["tracerConfig"]["diffMode"] == true;
        assert!(!is_diff || !request.result().to_string().contains("code"));
        Reply::Forward
    });
    let mut fork = after(0, &proxy);
    let followed = catch_up(&mut fork);
    assert_eq!(proxy.count("debug_"), 2 * last as usize);

    let recorder = Recorder::new(Node::new(&anvil.url).unwrap(), Default::default(), true);
    let recorded = (1..=last).flat_map(|number| recorder.block(number).unwrap().transactions);
    let recorded: Vec<_> = recorded.map(|tx| tx.outcome).collect();
    let real = followed.into_iter().flat_map(|block| block.real);
    assert_eq!(real.map(|real| real.tx.outcome).collect::<Vec<_>>(), recorded);
    assert!(recorded.iter().filter(|outcome| !outcome.codes.is_empty()).count() > 4);
}

#[test]
fn a_code_hash_that_a_diff_states_is_held_against_the_run() {
    let anvil = Anvil::start(&[]);
    anvil.deploy(&alloy_primitives::hex!("60015ff3"), &[], U256::ZERO);
    let proxy = Proxy::start(&anvil.url, |request| {
        if request.params[1]["tracerConfig"]["disableCode"] != true {
            return Reply::Forward;
        }
        each_trace(request, true, |diff| {
            let created = accounts(&mut diff["post"]).filter(|it| it["balance"].is_null());
            created.for_each(|account| account["codeHash"] = json!(B256::repeat_byte(1)));
        })
    });
    catch_up(&mut after(0, &proxy));
    assert_eq!(proxy.count("debug_"), 4);
}

#[test]
fn on_base_a_diff_is_asked_for_with_its_codes() {
    let anvil = Anvil::start(&["--network", "optimism", "--chain-id", "8453"]);
    let proxy = Proxy::start(&anvil.url, |request| match request.params.to_string() {
        params if params.contains("disableCode") => Reply::Error(-32602, "not on Base"),
        _ => Reply::Forward,
    });
    anvil.deploy(&alloy_primitives::hex!("60015ff3"), &[], U256::ZERO);
    catch_up(&mut after(0, &proxy));
    assert_eq!(proxy.count("debug_"), 2);
}

#[test]
#[ignore = "needs the corpus"]
fn mainnet_blocks_from_a_node_that_states_no_code_hash_are_as_recorded() {
    let (folder, mut codes) = (corpus("mainnet"), 0);
    let server = serve(folder.as_ref());
    for stored in &library(folder.as_ref()).recordings {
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
                _ => each_trace(request, true, |diff| {
                    for side in ["pre", "post"] {
                        accounts(&mut diff[side]).for_each(|it| it["codeHash"] = Value::Null);
                    }
                }),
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
