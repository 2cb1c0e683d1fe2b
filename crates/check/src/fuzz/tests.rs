//! What one seed finds in a few bytes of code, with its report.

use alloy_primitives::U256;
use insta::assert_snapshot;
use shadowtest_recording::{Backfill, RecordingSet};

use super::*;
use crate::report;
use crate::testing::spec;
use crate::verdict::Verdict;

/// The failure of the first seed, with its report.
fn fuzz(deployed: &str, port: &str) -> Option<(Box<Counterexample>, String)> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("deployed.hex"), deployed).unwrap();
    let mut spec = spec(folder.path(), port, "fuzz = { deployed = 'deployed.hex', runs = 200 }");
    spec.fuzz.apply(Effort::default(), Some(folder.path().join("failures"))).unwrap();
    let (port, recordings) = (spec.load().unwrap().into(), RecordingSet::default());
    let fuzzer =
        Fuzzer::new(&spec.fuzz, port, &recordings, &Backfill::default(), Extension::default())
            .unwrap();
    let mut failure = fuzzer.seed(0, false).unwrap().failure?;
    failure.files.clear();
    let report = report::counterexample(&failure, &fuzzer.port);
    Some((failure, report))
}

/// Code that stores how three times its first argument compares with `constant` by `opcode`.
fn comparing(opcode: &str, constant: &str) -> String {
    format!("64{constant}600360043502{opcode}5f55")
}

#[test]
fn the_same_behaviour_in_other_code_passes() {
    assert!(fuzz("5f546001015f55", "60015f54015f55").is_none());
}

#[test]
fn an_amount_that_is_worked_out_from_a_constant_is_found() {
    let (failure, _) = fuzz(&comparing("14", "0369d0369c"), "5f5f55").unwrap();
    let mut input = failure.steps[0].input.to_vec();
    input.resize(36, 0);
    assert_eq!(U256::from_be_slice(&input[4..]) * U256::from(3), U256::from(0x0369d0369c_u64));
}

#[test]
fn a_limit_that_has_moved_by_a_few_is_found() {
    assert!(fuzz(&comparing("10", "0369d0369c"), &comparing("10", "0369d0369f")).is_some());
}

#[test]
fn a_failure_is_shrunk_to_the_calls_that_it_needs() {
    // The port counts two at once when the count is 2.
    let (failure, report) = fuzz("5f546001015f55", "5f5480600214600101015f55").unwrap();
    assert_eq!((failure.steps.len(), failure.verdict), (3, Verdict::Differs));
    assert_snapshot!(report);
}

#[test]
fn a_moved_variable_is_a_gap() {
    let (failure, report) = fuzz("6001545f5260205ff3", "6002545f5260205ff3").unwrap();
    assert_eq!(failure.verdict, Verdict::Incomplete);
    assert_snapshot!(report);
}
