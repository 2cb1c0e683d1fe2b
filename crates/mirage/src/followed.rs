//! What came of following a block.

use std::fmt;
use std::sync::Arc;

use alloy_primitives::{Address, B256, Bytes};
use shadowtest_evm::{Error, Outcome};
use shadowtest_recording::{Block, Transaction};

use crate::router::Route;

/// A block on the fork.
#[derive(Clone, Debug, Default)]
pub struct Followed {
    /// The block as upstream has it, or as a detached fork made it.
    pub block: Arc<Block>,
    /// The base fee that local transactions paid, if the user overrode the real one.
    pub base_fee: Option<u64>,
    /// The local transactions at its top, each with what it returned or reverted with.
    pub local: Vec<(Transaction, Bytes)>,
    /// The local transactions that can never be included, and why.
    pub dropped: Vec<(B256, Error)>,
    /// The transactions that the block has upstream.
    pub real: Vec<Real>,
    /// Whether transactions were left out that may have met a local difference.
    pub approximate: bool,
    /// The contracts that should be watched, and for which the watch list had no room.
    pub demoted: Vec<Address>,
    /// The reads that upstream could not answer, which the settings let be empty.
    pub read_as_empty: usize,
    /// How many followed blocks a reorganisation undid just before it.
    pub undone: usize,
}

/// A real transaction on the fork.
#[derive(Clone, Debug)]
pub struct Real {
    /// The transaction, with the outcome that it had upstream.
    pub tx: Transaction,
    /// What the fork made of it.
    pub fate: Fate,
    /// What it is, and what `watched` mode does about it.
    pub route: Route,
}

/// What the fork made of a real transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It was not run on local state, and keeps its real outcome.
    Kept,
    /// It was run on local state.
    Ran(Outcome),
    /// It cannot be included, for this reason.
    Invalid(String),
    /// It meets a local difference and cannot run here, for this reason. It keeps its real outcome.
    Unrunnable(String),
}

/// How a real transaction fails only on the fork.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Divergence {
    /// It reverts on the fork, but succeeded upstream.
    Reverts,
    /// It cannot be included, for this reason.
    Invalid(String),
    /// It meets a local difference and cannot run here, for this reason. It keeps its real outcome.
    Unrunnable(String),
}

impl Followed {
    /// The real transactions that fail only on the fork.
    pub fn divergences(&self) -> impl Iterator<Item = (B256, Divergence)> {
        self.real.iter().filter_map(|real| Some((real.tx.hash, real.divergence()?)))
    }

    /// How many real transactions were run on local state.
    pub fn executed(&self) -> usize {
        self.real.iter().filter(|real| real.fate != Fate::Kept).count()
    }
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reverts => f.write_str("it reverts, and succeeded upstream"),
            Self::Invalid(reason) => write!(f, "it is invalid: {reason}"),
            Self::Unrunnable(reason) => f.write_str(reason),
        }
    }
}

impl Real {
    /// What it did on the fork, if it was valid. In a kept outcome, the balances that gain fees
    /// are upstream's.
    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.fate {
            Fate::Kept | Fate::Unrunnable(_) => Some(&self.tx.outcome),
            Fate::Ran(outcome) => Some(outcome),
            Fate::Invalid(_) => None,
        }
    }

    /// How the transaction fails only on the fork, if it does.
    pub fn divergence(&self) -> Option<Divergence> {
        self.fate.divergence(&self.tx)
    }
}

impl Fate {
    pub(super) fn divergence(&self, real: &Transaction) -> Option<Divergence> {
        match self {
            Self::Invalid(reason) => Some(Divergence::Invalid(reason.clone())),
            Self::Unrunnable(reason) => Some(Divergence::Unrunnable(reason.clone())),
            Self::Ran(Outcome { success: Some(false), .. }) => {
                (real.outcome.success == Some(true)).then_some(Divergence::Reverts)
            }
            _ => None,
        }
    }
}
