//! Each rule of shadowing, on a recorded block with one transaction for each hard case.

use std::fmt::Display;
use std::sync::LazyLock;

use alloy_primitives::{Address, U256, keccak256};
use serde_json::json;
use shadowtest_testkit::{Anvil, Contracts, calldata};

use crate::common::{Ran, Sandbox, repository};

pub(crate) static CONTRACTS: LazyLock<Contracts> =
    LazyLock::new(|| Contracts::compile(repository("cli/tests/contracts").as_ref()));

/// An anvil whose block 3 has the scenarios, recorded in `fixtures`.
pub(crate) struct Scenarios {
    pub(crate) anvil: Anvil,
    pub(crate) sandbox: Sandbox,
    pub(crate) replaced: Address,
    names: Vec<&'static str>,
}

impl Scenarios {
    pub(crate) fn record() -> Self {
        let anvil = Anvil::start(&[]);
        let replaced = anvil.deploy(&CONTRACTS.creation("Box"), &[], U256::ZERO);
        let caller = anvil.deploy(&CONTRACTS.creation("Caller"), &[replaced], U256::ZERO);
        let code = anvil.rpc("eth_getCode", json!([replaced, "latest"]));
        let hash = keccak256(alloy_primitives::hex::decode(code.as_str().unwrap()).unwrap());
        let (idle, work, stranger) =
            (calldata("idle()", &[]), calldata("work()", &[]), anvil.accounts[5]);
        let scenarios: [(_, _, _, &[&dyn Display]); 14] = [
            ("meter", caller, "meter()", &[]),
            ("tight", caller, "ignore(bytes,uint256)", &[&idle, &3_000]),
            ("starved", caller, "ignore(bytes,uint256)", &[&work, &30_000]),
            ("note code", caller, "noteCode()", &[]),
            ("insist on code", caller, "insistOnCode(bytes32)", &[&hash]),
            ("insist on gas", caller, "insistOnGas()", &[]),
            ("work then put", caller, "workThenPut()", &[]),
            ("copy", caller, "copy()", &[]),
            ("ping", replaced, "ping(address)", &[&stranger]),
            ("forward", replaced, "forward(address)", &[&stranger]),
            ("identify", replaced, "identify(bytes32)", &[&hash]),
            ("refuse", replaced, "refuse()", &[]),
            ("recall", caller, "recall()", &[]),
            ("metered work then put", caller, "meteredWorkThenPut()", &[]),
        ];
        scenarios
            .iter()
            .for_each(|(_, to, function, arguments)| _ = anvil.call(*to, function, arguments));
        let starving = calldata("settle(address)", &[&caller]);
        anvil.send(json!({ "from": anvil.accounts[0], "to": replaced, "data": starving, "gas": "0x186a0" }));
        assert_eq!(anvil.mine(), 3);
        let sandbox = Sandbox::new();
        sandbox.run(&["fetch", "blocks", "3", "--rpc-url", &anvil.url]).passes();
        sandbox.write("deployed.hex", code.as_str().unwrap());
        Self {
            names: scenarios.iter().map(|scenario| scenario.0).chain(["settle"]).collect(),
            anvil,
            sandbox,
            replaced,
        }
    }

    /// Makes `port` the manifest's port. No transaction gets three of its functions to succeed.
    pub(crate) fn choose(&self, port: &str, accept: &str) {
        self.sandbox.write("port.json", CONTRACTS.artifact(port).to_string());
        let untested = ["value()", "refuse()", "settle(address)"]
            .map(|name| format!("{{ untested = '{name}', reason = 'r' }}"))
            .join(", ");
        let manifest = format!(
            "fixtures = ['fixtures']\n[port.box]\nreplaces = 'deployed.hex'\nruntime = 'port.json'\naccept = [{untested}, {accept}]"
        );
        self.sandbox.write("shadowtest.toml", manifest);
    }

    /// Checks that `port` fails in exactly these scenarios, with these words.
    #[track_caller]
    fn expect(&self, port: &str, expected: &[(&str, &str)]) -> Ran {
        self.choose(port, "");
        let ran = self.sandbox.run(&["test", "--skip", "::3::4::"]);
        let name = |trial: &str| {
            self.names[trial.split("::").nth(3).expect(&ran.text).parse::<usize>().unwrap()]
        };
        let mut failed: Vec<_> = ran
            .trials("FAILED")
            .into_iter()
            .filter(|trial| *trial != "summary::box")
            .map(|trial| (name(trial), ran.report(trial)))
            .collect();
        failed.sort_unstable();
        let names: Vec<_> = failed.iter().map(|(name, _)| *name).collect();
        assert_eq!(
            names,
            expected.iter().map(|(name, _)| *name).collect::<Vec<_>>(),
            "{}",
            ran.text
        );
        assert_eq!(ran.trials("ok").contains(&"summary::box"), expected.is_empty(), "{}", ran.text);
        for ((_, report), (_, words)) in failed.iter().zip(expected) {
            assert!(report.contains(words), "no `{words}` in:\n{report}");
        }
        ran
    }
}

static SCENARIOS: LazyLock<std::sync::Mutex<Scenarios>> =
    LazyLock::new(|| Scenarios::record().into());

fn scenarios() -> std::sync::MutexGuard<'static, Scenarios> {
    let mut scenarios = SCENARIOS.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    // A static is never dropped, and these tests need only the recording.
    scenarios.anvil.stop();
    scenarios
}

#[test]
fn a_right_port_passes_with_its_readers_named() {
    let caller = "0xe7f1725e7734ce288f8367e1bb143e90bb3f0512";
    let ran = scenarios().expect("Right", &[]);
    ran.says(&format!("settled in 2: {caller} reads the gas left"))
        .says(&format!("settled in 1: {caller} reads the port's code"));
}

#[test]
fn a_fault_behind_a_gas_reader_fails_and_a_new_copy_keeps_the_deployed_code() {
    let ran = scenarios().expect("WrongAt42", &[("meter", "- 0x2a (42)\n  + 0x2b (43)")]);
    ran.says("> ").says("put(42)");
}

#[test]
fn results_count_even_where_the_caller_ignores_them() {
    let wrong = "- returns true\n  + returns false";
    let scenarios = scenarios();
    scenarios.expect("WrongAnswer", &[("copy", wrong), ("insist on gas", wrong), ("tight", wrong)]);
    scenarios.expect(
        "WrongReason",
        &[("refuse", "- reverts with Error(\"no\")\n  + reverts with Error(\"never\")")],
    );
}

#[test]
fn a_dearer_port_fails_where_it_starves_a_call_or_trips_a_check() {
    scenarios().expect(
        "Dearer",
        &[("insist on gas", "newly reverts"), ("tight", "newly runs out of gas")],
    );
}

#[test]
fn only_a_changed_fixed_allowance_fails() {
    let scenarios = scenarios();
    scenarios.expect("OtherAllowance", &[("ping", "- a fixed 20000 gas\n  + a fixed 20001 gas")]);
    scenarios.expect("CappedAllowance", &[("forward", "+ a fixed 5000000 gas")]);
    scenarios.expect("OtherCalldata", &[("ping", "+ gas that grows")]);
    scenarios.expect("KeepsAMargin", &[]);
}

#[test]
fn state_outside_the_recording_is_never_taken_for_empty() {
    let scenarios = scenarios();
    scenarios
        .expect("StrayCall", &[("identify", "account 0x000000000000000000000000000000000000dead")])
        .says("verdict: incomplete");
    scenarios
        .expect("ReadsSpare", &[("identify", &format!("slot 0x1 of {:#x}", scenarios.replaced))]);
}

#[test]
fn the_experiment_hides_nothing_that_the_port_itself_reads() {
    let scenarios = scenarios();
    scenarios.expect("KnowsItself", &[("identify", "differs")]);
    scenarios.expect(
        "WatchesItsGas",
        &[("metered work then put", "depends on the gas"), ("work then put", "depends on the gas")],
    );
}

#[test]
fn a_rescue_passes_only_if_the_codes_agree_given_ample_gas() {
    let scenarios = scenarios();
    scenarios.expect("Cheap", &[]).says("1 rescued");
    scenarios.expect("ForgetsToCheck", &[("settle", "- 0x63 (99)\n  + unchanged")]);
    scenarios.expect("CheapAndWrong", &[("starved", "- 0x7\n  + 0x8")]);
}

#[test]
fn a_check_of_the_code_fails_until_its_reader_is_accepted() {
    let scenarios = scenarios();
    scenarios.choose("Right", "");
    let ran =
        scenarios.sandbox.run(&["test"]).fails().says("newly reverts").says("[[port.box.accept]]");
    assert!(matches!(ran.trials("FAILED")[..], [_, "summary::box"]), "{}", ran.text);
    let line = ran.text.lines().find(|line| line.trim().starts_with("reader = ")).unwrap();
    scenarios.choose("Right", &format!("{{ {line}, reason = 'it will be updated' }}"));
    scenarios.sandbox.run(&["test"]).passes().says("accepted in 1: reader");
}

#[test]
fn an_accepted_difference_covers_only_what_it_names() {
    let scenarios = scenarios();
    for (port, accept, passes) in [
        ("WrongReason", "revert = 'refuse()'", true),
        ("WrongReason", "revert = 'idle()'", false),
        ("WrongReason", "revert_padding = '*'", false),
        ("WrongAnswer", "returns = 'idle()'", true),
        ("WrongAnswer", "revert = 'idle()'", false),
        ("WrongAt42", "slot = 0", true),
        ("WrongAt42", "slot = 1", false),
        ("ReadsSpare", "slot = 1", false),
        ("ReadsSpare", "slot = 1, new = true", true),
        ("WrongAt42", "mapping = 0", false),
    ] {
        scenarios.choose(port, &format!("{{ {accept}, reason = 'intended' }}"));
        let ran = scenarios.sandbox.run(&["test", "--skip", "::3::4::"]);
        assert_eq!(ran.passed, passes, "{port} with {accept}:\n{}", ran.text);
        ran.says(if passes { "(intended)" } else { "accepted but matches nothing" });
    }
}
