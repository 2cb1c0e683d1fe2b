//! What kind of contract a transaction has changed.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, Log, b256};
use serde::{Deserialize, Serialize};
use shadowtest_evm::{Field, Outcome, World};

/// The topics of ERC-20's `Transfer` and `Approval`, and of WETH's `Deposit` and `Withdrawal`.
const TRANSFER: B256 = b256!("ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef");
const APPROVAL: B256 = b256!("8c5be1e5ebec7d5bd14f71427d1e84f3dd0314c0f7b2291e5b200ac8c7c3b925");
const DEPOSIT: B256 = b256!("e1fffcc4923d04b559f4d29a8bfc6cda04eb5b0d3c460751c2402c5c5cc9109c");
const WITHDRAWAL: B256 = b256!("7fcf532c15f0a6db0bd6d0e038bea71d30d808c7d98cb3bf7268a95bf5081b65");

/// How much of a contract a transaction has made local, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Class {
    /// None of its storage.
    ReadOnly,
    /// Only what particular accounts hold, on which other users do not depend.
    SlotOnly,
    /// State that all its users share.
    Protocol,
}

/// Tells tokens from protocols. Hashed slots alone prove nothing, since singletons keep whole
/// markets in them, so a token must also say what it did. Doubt makes a contract a protocol.
#[derive(Clone, Copy, Debug)]
pub struct DiffClassifier;

impl DiffClassifier {
    /// The class of each contract in a transaction's pre-state or among its writes.
    pub fn classify(pre: &World, outcome: &Outcome) -> BTreeMap<Address, Class> {
        let mut classes: BTreeMap<_, _> =
            pre.contracts().map(|(address, _)| (address, Class::ReadOnly)).collect();
        let tokens = tokens(&outcome.logs);
        for &((address, field), _) in &outcome.writes {
            let class = match Class::of_change(field) {
                Class::ReadOnly => continue,
                Class::SlotOnly if tokens.get(&address) == Some(&true) => Class::SlotOnly,
                _ => Class::Protocol,
            };
            let known = classes.entry(address).or_insert(class);
            *known = class.max(*known);
        }
        classes
    }
}

impl Class {
    /// The lowest class that a contract can have once this field has changed.
    pub(super) fn of_change(field: Field) -> Self {
        match field {
            Field::Balance | Field::Nonce => Self::ReadOnly,
            // Compilers number plain variables from zero.
            Field::Slot(slot) if slot.bit_len() > 64 => Self::SlotOnly,
            Field::Slot(_) | Field::Code | Field::Destroyed => Self::Protocol,
        }
    }
}

/// Whose tokens an event takes or pledges, and who gets them. ERC-721 events have one more topic.
pub(crate) fn parties(log: &Log) -> [Option<Address>; 2] {
    let parties = match *log.topics() {
        [TRANSFER, from, to] => [Some(from), Some(to)],
        [APPROVAL, from, _] | [WITHDRAWAL, from] => [Some(from), None],
        [DEPOSIT, to] => [None, Some(to)],
        _ => [None, None],
    };
    parties.map(|party| party.map(Address::from_word))
}

/// The contracts that logged as tokens, and whether each left its supply alone.
fn tokens(logs: &[Log]) -> BTreeMap<Address, bool> {
    let mut tokens = BTreeMap::new();
    for log in logs {
        for holder in parties(log).into_iter().flatten() {
            *tokens.entry(log.address).or_insert(true) &= !holder.is_zero();
        }
    }
    tokens
}
