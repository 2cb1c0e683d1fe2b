//! Why a recording does not replay, in words.

use alloy_primitives::map::HashMap;
use itertools::Itertools;
use shadowtest_evm::abi::Abi;
use shadowtest_evm::{Difference, Sides, Unknown};

use super::diff::{Diff, pair};
use super::{FETCH, LONGEST_LIST, list};
use crate::case::Case;
use crate::chain::ChainFault;
use crate::replay::Mismatch;

/// Why a replay failed.
pub fn mismatch(case: &Case, mismatch: &Mismatch, abi: &Abi) -> String {
    let source = case.source.display();
    match mismatch {
        Mismatch::Lacks(unknown) => {
            let lines = list(unknown.iter().map(|unknown| match *unknown {
                Unknown::Code(hash) => {
                    let owner = case.recorded.pre.contracts().find(|(_, code)| *code == hash);
                    let owner = owner.map(|(owner, _)| owner).unwrap_or_default();
                    format!("prestate.{owner:#x}.code: missing, only its codeHash is there")
                }
                Unknown::BlockHash(_) => format!("blockHashes: missing {unknown}"),
                _ => format!("prestate: missing {unknown}"),
            }));
            format!("{source}: the transaction reads what the recording lacks:\n{lines}{FETCH}")
        }
        Mismatch::LacksDelegates(targets) => {
            let lines = list(
                targets.iter().map(|target| format!("delegates: missing the code of {target:#x}")),
            );
            format!(
                "{source}: the transaction calls an EIP-7702 account whose target the trace left \
                 out, and does not replay without it:\n{lines}{FETCH}"
            )
        }
        Mismatch::DeletedAfterCancun(address) => format!(
            "{source}: diff: the node's trace is at fault: it shows contract {address:#x} as deleted, \
             but since Cancun SELFDESTRUCT deletes only a contract created in the same transaction \
             (EIP-6780). geth before 1.16.6 does this; record it again from a newer node."
        ),
        Mismatch::Differs(differences) => {
            let preimages = HashMap::default();
            let diff = Diff {
                abi,
                pre: &case.recorded.pre,
                preimages: Sides::new(&preimages, &preimages),
            };
            format!(
                "the replay differs from {source} (- chain, + replay):\n{}",
                diff.of(differences).trim_end()
            )
        }
    }
}

/// Why a block failed as a whole.
pub fn chain_faults(faults: &[ChainFault]) -> String {
    let abi = Abi::default();
    let at = |case: &Case| format!("transaction {} ({})", case.recorded.index, case.recorded.hash);
    let explain = |fault: &ChainFault| match fault {
        ChainFault::Transaction(case, cause) => {
            format!("{}: {}", at(case), mismatch(case, cause, &abi))
        }
        ChainFault::Discontinuity(case, words) => {
            let differences = words
                .iter()
                .map(|(key, sides)| Difference::State(*key, sides.map(|value| Some(*value))));
            let preimages = HashMap::default();
            let diff = Diff {
                abi: &abi,
                pre: &case.recorded.pre,
                preimages: Sides::new(&preimages, &preimages),
            };
            format!(
                "{}: its prestate in {} is not what the block had left (- prestate, + left):\n{}",
                at(case),
                case.source.display(),
                diff.of(&differences.collect_vec()).trim_end()
            )
        }
        ChainFault::Unrunnable(case, error) => format!("{}: {error}", at(case)),
        ChainFault::Header(cause) => format!("the replay does not give the header: {cause}"),
        ChainFault::Withdrawal(address, sides) => format!(
            "after withdrawals the node has another balance (- node, + replay):\n{}",
            pair(&format!("balance of {address:#x}"), sides.map(ToString::to_string)).trim_end()
        ),
    };
    let mut reports = faults.iter().take(LONGEST_LIST).map(explain).collect_vec();
    reports.extend(
        faults
            .get(LONGEST_LIST..)
            .filter(|rest| !rest.is_empty())
            .map(|rest| format!("and {} more", rest.len())),
    );
    reports.join("\n\n")
}
