//! A recorded transaction, run as it was and held against the chain.

use alloy_primitives::Address;
use revm::primitives::hardfork::SpecId;
use shadowtest_evm::exec::{Run, execute};
use shadowtest_evm::{Difference, Result, Unknown};

use crate::case::Case;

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

    /// Compares a run of the unchanged transaction with its recording. Traces leave out empty
    /// accounts, so absent accounts are taken for empty, which a match then bears out.
    pub fn of(case: &Case, run: &Run) -> Option<Self> {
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
