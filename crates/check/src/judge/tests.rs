//! Each verdict of the judge on a few bytes of code, with its report.

use insta::assert_snapshot;

use super::*;
use crate::report;
use crate::shadow::{Shadow, shadow};
use crate::testing::{CONTRACT, OTHER, case, port};

/// Stores 1 in slot 0.
const STORE: &str = "60015f55";

/// Code that calls `callee` with the gas that the code `gas` leaves on the stack.
fn call(callee: alloy_primitives::Address, gas: &str) -> String {
    format!("5f5f5f5f5f73{callee:x}{gas}f1")
}

/// The verdict on `code` in place of [`CONTRACT`], and the report if it fails.
fn judge(
    contracts: &[(alloy_primitives::Address, &str)],
    gas: u64,
    code: &str,
    keys: &str,
) -> (Result<Pass, Fault>, String) {
    let (case, port) = (case(contracts, gas), port(code, keys));
    let shadow = shadow(&case, &port).unwrap();
    let report = report::failure(&case, &shadow, &port).unwrap_or_default();
    let Shadow::Judged(judged) = shadow else { panic!("{report}") };
    (judged.verdict, report)
}

#[test]
fn other_gas_alone_is_no_difference() {
    let (verdict, _) = judge(&[(CONTRACT, STORE)], 100_000, &format!("5b5b{STORE}"), "");
    assert_eq!(verdict, Ok(Pass::Identical));
}

#[test]
fn another_write_differs_unless_its_slot_is_accepted() {
    let (verdict, report) = judge(&[(CONTRACT, STORE)], 100_000, "60025f55", "");
    assert!(matches!(verdict, Err(Fault::Differs(_))));
    assert_snapshot!(report);
    for (slot, passes) in [(0, true), (1, false)] {
        let accept = format!("accept = [{{ slot = {slot}, reason = 'r' }}]");
        assert_eq!(judge(&[(CONTRACT, STORE)], 100_000, "60025f55", &accept).0.is_ok(), passes);
    }
}

#[test]
fn another_log_differs() {
    assert_snapshot!(judge(&[(CONTRACT, "60015f5fa1")], 100_000, "60025f5fa1", "").1);
}

#[test]
fn a_result_differs_even_if_its_caller_ignores_it() {
    let contracts = [(OTHER, &*call(CONTRACT, "5a")), (CONTRACT, "00")];
    assert_snapshot!(judge(&contracts, 100_000, "5f5ffd", "").1);
}

#[test]
fn a_dearer_port_fails_where_the_gas_is_tight() {
    let (verdict, report) = judge(&[(CONTRACT, "5b")], 21_001, "5b5b", "");
    assert_eq!(verdict, Err(Fault::OutOfGas(0)));
    assert_snapshot!(report);
}

#[test]
fn a_cheaper_port_rescues_a_transaction_only_if_it_does_the_same() {
    assert_eq!(judge(&[(CONTRACT, "5b5b")], 21_001, "5b", "").0, Ok(Pass::Rescued));
    assert!(judge(&[(CONTRACT, STORE)], 21_001, "5b", "").0.is_err());
}

#[test]
fn a_difference_that_a_reader_of_gas_explains_is_settled() {
    let contracts = [(OTHER, &*format!("{}5a5f55", call(CONTRACT, "5a"))), (CONTRACT, "5b")];
    let reader = Reader { address: OTHER, reads: Observable::Gas };
    assert_eq!(judge(&contracts, 100_000, "5b5b", "").0, Ok(Pass::Settled(vec![reader])));
}

#[test]
fn a_port_that_stores_its_own_gas_depends_on_it() {
    assert!(judge(&[(CONTRACT, "5a5f55")], 100_000, "5b5a5f55", "").0.is_err());
}

#[test]
fn another_fixed_gas_for_a_callee_differs() {
    let contracts = [(CONTRACT, &*call(OTHER, "610834")), (OTHER, "00")];
    let (verdict, report) = judge(&contracts, 100_000, &call(OTHER, "5a"), "");
    assert!(matches!(verdict, Err(Fault::CallGas(..))));
    assert_snapshot!(report);
}

#[test]
fn a_read_of_unknown_state_is_a_gap() {
    let (verdict, report) = judge(&[(CONTRACT, "00")], 100_000, "600754", "");
    assert!(matches!(verdict, Err(Fault::Unknown(_))));
    assert_snapshot!(report);
}
