//! A recorded transaction, run as it was and held against the chain.

use alloy_primitives::Address;
use revm::primitives::hardfork::SpecId;

use crate::abi::Abi;
use crate::backfill::Backfill;
use crate::chain::chain;
use crate::error::Result;
use crate::exam::Verdict;
use crate::exec::{Run, execute};
use crate::outcome::Difference;
use crate::recording::{Case, Stored};
use crate::report;
use crate::results::Results;
use crate::world::Unknown;

/// Why a replay does not confirm its recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// It read state that the recording lacks.
    Lacks(Vec<Unknown>),
    /// It differs, and the trace left out the code of these EIP-7702 targets.
    LacksDelegates(Vec<Address>),
    /// The trace has a contract deleted, which cannot happen since Cancun.
    DeletedAfterCancun(Address),
    /// It differs.
    Differs(Vec<Difference>),
}

/// Replays a transaction on its own pre-state. `None` is a match.
pub fn replay(case: &Case) -> Result<Option<Mismatch>> {
    Ok(Mismatch::of(case, &execute(&case.recorded.pre, &case.env, &case.tx)?))
}

/// The `replay::` trial of the transaction at `position`.
pub fn verify_transaction(
    stored: &Stored,
    position: usize,
    backfill: &Backfill,
    results: &Results,
) -> Verdict {
    kept(stored, Some(position), results, || check_transaction(stored, position, backfill))
}

/// The `chain::` trial of a whole block.
pub fn verify_block(stored: &Stored, backfill: &Backfill, results: &Results) -> Verdict {
    kept(stored, None, results, || check_block(stored, backfill))
}

fn kept(
    stored: &Stored,
    position: Option<usize>,
    results: &Results,
    check: impl FnOnce() -> Verdict,
) -> Verdict {
    results
        .of(|| Ok((stored.fingerprint(), position)), || Ok(check()))
        .map_err(|error| error.to_string())?
}

fn check_transaction(stored: &Stored, position: usize, backfill: &Backfill) -> Verdict {
    let mut case = stored.case(position).map_err(|error| error.to_string())?;
    let mismatch = backfill.complete(stored, &mut case, |case| {
        let mismatch = replay(case)?;
        let lacks = mismatch.as_ref().map(Mismatch::lacks).unwrap_or_default();
        Ok((mismatch, lacks))
    });
    match mismatch.map_err(|error| format!("{}: {error}", case.source.display()))? {
        None => Ok(()),
        Some(mismatch) => Err(report::mismatch(&case, &mismatch, &Abi::default())),
    }
}

fn check_block(stored: &Stored, backfill: &Backfill) -> Verdict {
    let chained = chain(stored, backfill).map_err(|error| error.to_string())?;
    if chained.withdrawals_unchecked {
        eprintln!(
            "note: the node lacks the state to check the withdrawals of block {}",
            stored.number()
        );
    }
    if chained.faults.is_empty() { Ok(()) } else { Err(report::chain_faults(&chained.faults)) }
}

impl Mismatch {
    /// The state that a node could supply to get further.
    pub fn lacks(&self) -> Vec<Unknown> {
        match self {
            Self::Lacks(unknown) => unknown.clone(),
            Self::LacksDelegates(targets) => {
                targets.iter().copied().map(Unknown::Account).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Judges a faithful run. Traces leave out empty accounts, so the accounts that it found
    /// absent are taken for empty, which a match then bears out.
    pub(crate) fn of(case: &Case, run: &Run) -> Option<Self> {
        let lacking = run.unknown.iter().filter(|unknown| !matches!(unknown, Unknown::Account(_)));
        let lacking: Vec<_> = lacking.copied().collect();
        if !lacking.is_empty() {
            return Some(Self::Lacks(lacking));
        }
        let differences = case.recorded.outcome.differences(&run.outcome);
        if differences.is_empty() {
            return None;
        }
        let mut delegates = case.recorded.absent_delegates();
        delegates.retain(|target| run.unknown.contains(&Unknown::Account(*target)));
        if !delegates.is_empty() {
            return Some(Self::LacksDelegates(delegates));
        }
        match case.recorded.outcome.destroyed().next() {
            Some(address) if case.env.cfg_env.spec >= SpecId::CANCUN => {
                Some(Self::DeletedAfterCancun(address))
            }
            _ => Some(Self::Differs(differences)),
        }
    }
}
