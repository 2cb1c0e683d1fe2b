//! What a certificate says, gathered from checks that have run.

use itertools::Itertools;
use serde_json::{Value, json};
use shadowtest_evm::{Result, Sides};

use crate::calldata::Form;
use crate::conclusion::{Conclusion, Finding};
use crate::coverage::{Coverage, merge_sides};
use crate::fuzz::Totals;
use crate::judge::Alignment;
use crate::mutant::MutantOutcome;
use crate::port::Port;
use crate::proof::{Proof, ProofCounts};
use crate::report;
use crate::shadow::{Shadow, Summary};
use crate::suite::Suite;
use crate::trace::Observable;
use crate::verdict::{Failure, Verdict};

pub(super) const FORMAT: &str = "shadowtest-certificate/1";

/// Lists are cut short so that a browser can show the page. The counts still include everything.
const MAX_LISTED: usize = 100;
const MAX_CALLS: usize = 400;

pub(super) fn facts(suite: &Suite, conclusion: &Conclusion, command: &str) -> Result<Value> {
    let (port, summary, [seeds, mutations]) =
        (suite.port()?, suite.shadows.summary().clone(), suite.fuzzing.totals());
    let (recordings, fuzz) = (suite.recordings(), &suite.spec.fuzz);
    let blocks = recordings.readable.iter().map(|stored| stored.number()).dedup().collect_vec();
    let chains = recordings
        .readable
        .iter()
        .filter_map(|stored| Some(stored.block().ok()?.chain_id))
        .unique()
        .collect_vec();
    let (deployed, runtime) = (
        summary.coverage.expected.codes().chain(seeds.coverage.expected.codes()),
        &port.artifact.runtime,
    );
    // The page is for others to read, so the home folder is hidden in the paths of reports.
    let home = std::env::home_dir().unwrap_or("~".into()).join("").display().to_string();
    let hide = |text: &str| if home == "/" { text.into() } else { text.replace(&home, "~/") };
    let findings = conclusion.findings.iter().map(|finding| {
        let failure =
            Failure { verdict: finding.verdict(), report: report::finding(finding, port) };
        (format!("summary::{}", port.name), failure)
    });
    let mut failures = conclusion.failures.iter().cloned().chain(findings).collect_vec();
    failures.sort_by_key(|(_, failure)| std::cmp::Reverse(failure.verdict));
    let differing = failures.iter().filter(|(_, it)| it.verdict == Verdict::Differs).count();
    let of_port = failures.len();
    failures.extend_from_slice(&conclusion.unreplayed);
    let listed = failures.iter().take(MAX_LISTED).map(|(trial, failure)| {
        json!({ "trial": trial, "verdict": failure.verdict, "report": hide(&failure.report) })
    });
    let never_succeeded = conclusion.findings.iter().flat_map(|finding| match finding {
        Finding::NeverSucceeded(entries) => &entries[..],
        _ => &[],
    });
    let untested = conclusion.untested.iter().filter_map(|entry| {
        Some(json!({ "function": entry.name(&port.abi), "reason": port.accepts[port.untested(*entry)?].reason }))
    });
    let accepted = port.accepts.iter().enumerate().map(|(at, accept)| {
        let calls: u64 = [&seeds, &mutations].iter().filter_map(|all| all.accepted.get(&at)).sum();
        json!({
            "rule": accept.to_string(),
            "reason": accept.reason,
            "transactions": summary.accepted.get(&at).unwrap_or(&0),
            "fuzzedCalls": calls,
        })
    });
    let mut all = summary.coverage.clone();
    merge_sides(&mut all, &seeds.coverage);
    Ok(json!({
        "format": FORMAT,
        "verdict": conclusion.verdict,
        "tool": concat!("shadowtest ", env!("CARGO_PKG_VERSION")),
        "command": command,
        "port": {
            "name": port.name,
            "replaces": port.target.to_string(),
            "codeHash": runtime.hash_slow(),
            "codeSize": runtime.len(),
            "hasImmutables": port.artifact.has_immutables,
            "compiler": port.artifact.compiler,
        },
        "deployed": deployed.unique().map(|code| json!({ "codeHash": code.hash_slow(), "codeSize": code.len() })).collect_vec(),
        "recordings": { "chains": chains, "blocks": blocks, "transactions": recordings.transactions().count() },
        "failures": { "count": failures.len(), "ofPort": of_port, "differing": differing, "listed": listed.collect_vec() },
        "neverSucceeded": never_succeeded.map(|entry| entry.name(&port.abi)).sorted().collect_vec(),
        "untested": untested.collect_vec(),
        "proofs": proofs(suite, port),
        "shadow": shadow(&summary),
        "accepted": accepted.collect_vec(),
        "gas": gas(&summary, port),
        "coverage": { "realTraffic": coverage(&summary.coverage, port), "withFuzzing": coverage(&all, port) },
        "fuzz": {
            "seeds": (0..fuzz.seeds()).collect_vec(),
            "runs": fuzz.runs(),
            "steps": fuzz.steps(),
            "mutations": fuzz.mutations(),
            "invariants": suite.fuzzing.invariants().iter().collect_vec(),
            "supposed": seeds.supposed.as_deref().map(hide),
            "generated": totals(&seeds, port),
            "mutated": totals(&mutations, port),
        },
        "mutants": mutants(suite),
        "traces": traces(suite, port)?,
    }))
}

fn proofs(suite: &Suite, port: &Port) -> Value {
    let results = suite.proofs.results();
    let functions = results.iter().map(|(entry, proof)| (proof, entry.name(&port.abi)));
    let functions = functions.sorted_by_key(|(proof, name)| (proof.is_proved(), name.clone())).map(|(proof, name)| {
        let bound = if let Proof::Bounded(times, _) = proof { Some(times) } else { None };
        json!({ "function": name, "result": proof.result(), "loopBound": bound, "remark": proof.remark() })
    });
    let mut facts = json!(results.iter().map(|it| it.1).collect::<ProofCounts>());
    facts["functions"] = functions.collect();
    facts["assumptions"] = port.assumptions.iter().map(ToString::to_string).collect();
    facts["account"] = json!(suite.proofs.address());
    facts["effort"] = json!(suite.spec.proofs.effort());
    facts
}

fn shadow(summary: &Summary) -> Value {
    let readers = summary.readers.iter().map(|(reader, transactions)| {
        let reads = if reader.reads == Observable::Gas { "gas" } else { "code" };
        json!({ "address": reader.address, "reads": reads, "transactions": transactions })
    });
    json!({
        "transactions": summary.transactions,
        "ran": summary.ran,
        "identical": summary.identical,
        "settled": summary.settled,
        "settledWithNewFailures": summary.settled_with_failures,
        "rescued": summary.rescued,
        "different": summary.different,
        "unchecked": summary.unchecked(),
        "readers": readers.collect_vec(),
    })
}

fn gas(summary: &Summary, port: &Port) -> Value {
    let functions =
        summary.gas.functions.iter().sorted_by_key(|(_, gas)| std::cmp::Reverse(gas.calls));
    let functions = functions.map(|(selector, gas)| {
        json!({ "function": port.abi.function_name(*selector), "calls": gas.calls, "mean": sides(gas.mean()), "worst": sides(gas.worst) })
    });
    json!({ "total": sides(summary.gas.total), "functions": functions.collect_vec() })
}

fn coverage(coverage: &Sides<Coverage>, port: &Port) -> Value {
    let (figures, never_ran) = report::covered(coverage, port);
    json!({
        "instructions": sides(figures.map(|covered| covered.instructions)),
        "branches": sides(figures.map(|covered| covered.branches)),
        "neverRan": never_ran,
    })
}

fn totals(totals: &Totals, port: &Port) -> Value {
    let forms = Form::ALL.iter().map(
        |form| json!({ "form": form.to_string(), "calls": totals.forms.get(form).unwrap_or(&0) }),
    );
    let functions =
        totals.functions.iter().map(|(selector, tally)| (port.abi.function_name(*selector), tally));
    let functions = functions.sorted_by(|a, b| a.0.cmp(&b.0));
    json!({
        "calls": totals.calls(),
        "forms": forms.collect_vec(),
        "settled": totals.settled,
        "rescued": totals.rescued,
        "readUnknownState": totals.guessed,
        "functions": functions.map(|(name, tally)| json!({ "function": name, "successes": tally.successes, "reverts": tally.reverts })).collect_vec(),
    })
}

fn mutants(suite: &Suite) -> Value {
    let score = suite.mutants.score(&suite.spec.mutants);
    let caught = suite.mutants.outcomes().filter_map(|(mutant, outcome)| match outcome {
        MutantOutcome::Caught(caught_by) => {
            Some(json!({ "name": mutant.name, "check": caught_by.to_string() }))
        }
        _ => None,
    });
    let survivors = suite.mutants.outcomes().filter_map(|(mutant, outcome)| {
        let (outcome, reason) = match outcome {
            MutantOutcome::Caught(_) => return None,
            MutantOutcome::Missed => ("missed", None),
            MutantOutcome::Unreached => ("unreached", None),
            MutantOutcome::Equivalent(reason) => ("equivalent", Some(&reason[..])),
            MutantOutcome::ProvedEqual => {
                ("equivalent", Some("It is proved to do what the port does."))
            }
        };
        Some(json!({ "name": mutant.name, "fate": outcome, "reason": reason, "diff": mutant.diff }))
    });
    json!({
        "kind": suite.spec.mutants.kind,
        "tried": suite.mutants.outcomes().count(),
        "score": score.ratio(),
        "caughtBy": score.caught.iter().map(|(caught_by, mutants)| json!({ "check": caught_by.to_string(), "mutants": mutants })).collect_vec(),
        "missed": score.missed,
        "unreached": score.unreached,
        "equivalent": score.equivalent,
        "provedEqual": score.proved_equal,
        "staleMarks": score.stale_marks.iter().map(|(name, why)| json!({ "name": name, "why": why.to_string() })).collect_vec(),
        "caught": caught.collect_vec(),
        "survivors": survivors.collect_vec(),
    })
}

/// Both call trees of the transactions that were not identical, failures first.
fn traces(suite: &Suite, port: &Port) -> Result<Value> {
    let notable = suite
        .shadows
        .notable()
        .sorted_by_key(|(check, ..)| suite.run(*check).is_ok())
        .collect_vec();
    let mut listed = Vec::new();
    for (_, stored, position) in notable.iter().take(MAX_LISTED) {
        let Ok((case, Shadow::Judged(judged), _)) = suite.runner()?.shadow(stored, *position)
        else {
            continue;
        };
        let mut alignment = Alignment::new(&judged.runs, &judged);
        let calls = alignment.rows.len();
        alignment.keep_around_parting(MAX_CALLS);
        let mut trace = report::trace_json(&case, &judged, &alignment, &port.abi);
        trace["callsLeftOut"] = json!(calls - alignment.rows.len());
        listed.push(trace);
    }
    Ok(json!({ "count": notable.len(), "listed": listed }))
}

fn sides(sides: Sides<impl serde::Serialize>) -> Value {
    json!({ "deployed": sides.expected, "port": sides.actual })
}
