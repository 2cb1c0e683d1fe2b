//! Traces, gas and coverage, and the worked example's upgrade.

use serde_json::Value;

use crate::common::{Ran, Sandbox, repository};

fn with(port: &str, arguments: &[&str]) -> Ran {
    Sandbox::new().run(
        &[arguments, &["--config", &repository(&format!("ports/{port}/shadowtest.toml"))]].concat(),
    )
}

fn number(cell: &str) -> f64 {
    cell.replace(',', "").parse().unwrap()
}

fn row<'a>(table: &'a str, name: &str) -> Vec<&'a str> {
    table.lines().find(|line| line.starts_with(name)).expect(table).split_whitespace().collect()
}

#[test]
fn a_trace_aligns_both_runs_and_marks_where_they_part() {
    let listed = with("till", &["test", "--list", "shadow::"]).stdout;
    let traces = listed.lines().map(|line| line.trim_end_matches(": test")).map(|trial| {
        (
            trial,
            serde_json::from_str::<Value>(
                &with("till", &["trace", trial, "--json"]).passes().stdout,
            )
            .unwrap(),
        )
    });
    let (trial, json) =
        traces.into_iter().find(|(_, json)| json["calls"][0]["port"]["status"] == "ok").unwrap();
    let [proxy, implementation, vault] = json["calls"].as_array().unwrap().as_slice() else {
        panic!("{json:#}")
    };
    assert_eq!(json["parting"], 1);
    assert_eq!(
        (&implementation["port"]["kind"], &implementation["port"]["replaced"]),
        (&"DELEGATECALL".into(), &true.into())
    );
    assert_eq!(implementation["port"]["runsAs"], proxy["port"]["target"]);
    assert_eq!(
        (&vault["deployed"]["depth"], &vault["deployed"]["calldata"]),
        (&2.into(), &vault["port"]["calldata"])
    );
    assert!(proxy["port"]["gasUsed"].as_u64() > proxy["deployed"]["gasUsed"].as_u64());

    let text = with("till", &["trace", trial.rsplit("::").next().unwrap()])
        .passes()
        .says("accepted differences")
        .stdout;
    assert!(
        text.lines().any(|line| line.starts_with("  >   DELEGATECALL") && line.contains("pay(0x")),
        "{text}"
    );
    with("till", &["trace", "99::0"]).fails().says("no recording has");
}

#[test]
fn gas_by_opcode_adds_up_to_gas_by_function() {
    let table = with("vault", &["gas"]).passes().says("least headroom").stdout;
    for (function, selector) in
        [("withdraw(", "withdraw"), ("transfer(", "0xa9059cbb"), ("(fallback)", "fallback")]
    {
        let (means, opcodes) = (
            row(&table, function),
            with("vault", &["gas", "--selector", selector]).passes().stdout,
        );
        let total = row(&opcodes, "total");
        for (by_function, by_opcode) in [(means[2], total[3]), (means[3], total[4])] {
            assert!((number(by_function) - number(by_opcode)).abs() < 0.6, "{table}\n{opcodes}");
        }
        assert!(number(means[3]) < number(means[2]) && number(means[2]) <= number(means[5]));
    }
}

#[test]
fn coverage_names_what_never_ran_and_maps_to_lines() {
    for (port, source, ran, idle) in [
        ("vault", "LeanVault.sol", "emit Deposit(", "emit Withdrawal("),
        ("vault-vyper", "Vault.vy", "log Deposit(", "log Withdrawal("),
    ] {
        let sandbox = Sandbox::new();
        sandbox.block_folder(6);
        let config = repository(&format!("ports/{port}/shadowtest.toml"));
        let summary = sandbox
            .run(&["test", "--config", &config, "--fixtures", "blocks", "--lcov", "port.info"])
            .says("verdict: incomplete");
        let never = summary.text.lines().find(|line| line.contains("never ran:")).unwrap();
        assert!(never.contains("withdraw(uint256)") && !never.contains("deposit()"), "{never}");
        let text =
            std::fs::read_to_string(repository(&format!("ports/{port}/src/{source}"))).unwrap();
        let line = |words| text.lines().position(|line| line.contains(words)).unwrap() + 1;
        let lcov = sandbox.read("port.info");
        assert!(
            lcov.contains(&format!("DA:{},1\n", line(ran)))
                && lcov.contains(&format!("DA:{},0\n", line(idle))),
            "{lcov}"
        );
    }
}

#[test]
fn each_part_of_the_upgrade_is_needed() {
    let sandbox = Sandbox::new();
    let manifest = std::fs::read_to_string(repository("ports/till/shadowtest.toml")).unwrap();
    for file in ["artifact.json", "src/TillV2.sol"] {
        sandbox.write(file, std::fs::read(repository(&format!("ports/till/{file}"))).unwrap());
    }
    for (from, to, words) in [
        ("constructor =", "# =", "has immutables"),
        ("180aa3", "180aa4", "account 0x5fbdb2315678afecb367f032d93f642f64180aa4"),
        ("migration =", "# =", "storage slot"),
        ("args = [30]", "args = [31]", "storage slot"),
        ("args = [30]", "args = ['thirty']", "is not a valid uint256"),
        ("migrate(uint256)", "absent(uint256)", "the migration of port `till` fails"),
        ("slot = 2", "slot = 9", "storage slot 0x2 of"),
        ("mapping = 3", "mapping = 9", "which is slot 3[0x"),
        ("FeeKept(uint256)", "Other()", "+ FeeKept("),
        ("revert = \"collect()\"", "revert = \"pay()\"", "+ reverts with NothingOwed()"),
    ] {
        sandbox.write("shadowtest.toml", manifest.replace(from, to));
        sandbox
            .run(&["test", "--fixtures", &repository("fixtures/recordings")])
            .fails()
            .says(words);
    }
}
