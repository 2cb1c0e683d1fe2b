//! The numbers of a call that the solver and the shrinker vary.

use alloy_primitives::{Address, U256};

use super::Step;
use super::generate::edit;
use super::step::Part;
use super::targets::FuzzTargets;
use crate::calldata;
use crate::calldata::WordKind;

/// One number of a call that can be varied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Parameter {
    Word(Part, usize, WordKind),
    Value,
    Sender,
    Time,
    BaseFee,
    Tip,
}

impl Parameter {
    pub(super) fn get(self, step: &Step) -> U256 {
        match self {
            Self::Word(part, at, _) => calldata::read(step.part(part), at),
            Self::BaseFee => U256::from(step.block.as_ref().map_or(0, |it| it.base_fee)),
            Self::Tip => U256::from(step.block.as_ref().map_or(0, |it| it.tip)),
            Self::Value => step.value,
            Self::Sender => step.from.into_word().into(),
            Self::Time => U256::from(step.time),
        }
    }

    pub(super) fn set(self, step: &mut Step, to: U256) {
        match self {
            Self::Word(part, at, _) => {
                if let Some(bytes) = step.part_mut(part) {
                    edit(bytes, |bytes| calldata::write(bytes, at, to));
                }
            }
            Self::BaseFee => step.block.iter_mut().for_each(|it| it.base_fee = to.wrapping_to()),
            Self::Tip => step.block.iter_mut().for_each(|it| it.tip = to.wrapping_to()),
            Self::Value => step.value = to,
            Self::Sender => step.from = Address::from_word(to.into()),
            Self::Time => step.time = to.wrapping_to(),
        }
    }

    /// The words of all parts of `step`.
    pub(super) fn words(step: &Step, targets: &FuzzTargets) -> Vec<Self> {
        let words = step.parts().flat_map(|(part, to, bytes)| {
            targets
                .words_of(to, bytes)
                .into_iter()
                .map(move |(at, kind)| Self::Word(part, at, kind))
        });
        words.collect()
    }

    pub(super) fn kind(self) -> WordKind {
        match self {
            Self::Word(.., kind) => kind,
            Self::BaseFee | Self::Tip => WordKind::Uint(56),
            Self::Value => WordKind::Uint(120),
            Self::Sender => WordKind::Address,
            Self::Time => WordKind::Uint(40),
        }
    }
}
