//! What the user does to a fork. It is kept so that it can be done again after a reorganisation.

use std::sync::Arc;

use alloy_primitives::{Address, Bytes, U256};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use shadowtest_evm::{Field, Key, Result, State, bytecode};
use shadowtest_recording::Transaction;

use crate::dirty::DirtyStore;

/// The user's actions, keyed by their position in the queue.
#[derive(Clone, Debug, Default)]
pub struct Actions(pub OrdMap<u64, Action>);

/// Something that the user has done, which a reorganisation does again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// State was set directly.
    Set(StateOverride),
    /// A transaction was sent.
    Send(Arc<Transaction>),
    /// Marks the place of an undone block, with the base fee that was set for that block. The
    /// actions after this mark wait for the replacement block.
    Block(Option<u64>),
}

/// A direct change to state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StateOverride {
    /// A balance, nonce or slot gets this value.
    Word(Key, U256),
    /// An account gets this code.
    Code(Address, Bytes),
}

impl Actions {
    pub(super) fn push(&mut self, action: Action) {
        self.0.insert(self.0.get_max().map_or(0, |last| last.0 + 1), action);
    }

    /// These actions without their [`Action::Block`] marks, so that none waits for a block.
    pub(super) fn all_due(&self) -> Self {
        let is_block = |action: &&Action| matches!(action, Action::Block(_));
        match self.0.values().any(|action| is_block(&action)) {
            true => self.0.values().filter(|action| !is_block(action)).collect(),
            false => self.clone(),
        }
    }

    /// The base fee that was set for the block that the next one replaces.
    pub(super) fn base_fee(&self) -> Option<u64> {
        self.0
            .values()
            .find_map(|action| if let Action::Block(fee) = action { Some(*fee) } else { None })?
    }

    pub(super) fn transactions(&self) -> impl Iterator<Item = (u64, &Arc<Transaction>)> {
        self.0.iter().filter_map(|(place, action)| match action {
            Action::Send(tx) => Some((*place, tx)),
            Action::Set(_) | Action::Block(_) => None,
        })
    }
}

impl<'a> FromIterator<&'a Action> for Actions {
    fn from_iter<I: IntoIterator<Item = &'a Action>>(actions: I) -> Self {
        Self((0_u64..).zip(actions.into_iter().cloned()).collect())
    }
}

impl StateOverride {
    pub(super) fn key(&self) -> Key {
        match *self {
            Self::Word(key, _) => key,
            Self::Code(address, _) => (address, Field::Code),
        }
    }

    pub(super) fn make(&self, dirty: &mut DirtyStore, below: &dyn State) -> Result<()> {
        if let Self::Word((address, Field::Nonce), _) = self {
            dirty.set_impersonated(*address, |_| 0);
        }
        match self {
            Self::Word(key, value) => dirty.set(*key, *value, &[], below),
            Self::Code(_, code) => {
                let code = bytecode(code.clone());
                dirty.set(self.key(), code.hash_slow().into(), &[code], below)
            }
        }
    }
}
