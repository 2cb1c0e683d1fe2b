//! One generated call, with all that is made up around it.

use alloy_primitives::{Address, B256, Bytes, Selector, U256};
use serde::{Deserialize, Serialize};
use shadowtest_evm::exec::{Call, Delivery};

/// One generated call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Step {
    /// Its `msg.sender`, which may be a contract.
    pub from: Address,
    /// Its `tx.origin`, if `from` is a contract. By default that is `alice`.
    pub origin: Option<Address>,
    /// The account that it calls.
    pub to: Address,
    /// The ether that it sends, in wei.
    pub value: U256,
    /// Its calldata.
    pub input: Bytes,
    /// Seconds since the world began.
    pub time: u64,
    /// What the re-entering actor sends to the contract if it is called during this step.
    pub reentry: Bytes,
    /// How it reaches its account.
    #[serde(default)]
    pub delivery: Delivery,
    /// The fields of its block, which are otherwise zero.
    pub block: Option<Box<BlockFields>>,
    /// What stand-ins answer during this step. With `None` there are no stand-ins.
    pub answers: Option<Vec<Answer>>,
}

/// What a call learns of its block, beside the time. Gas is free at any price.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BlockFields {
    /// `block.basefee`.
    pub base_fee: u64,
    /// How far `tx.gasprice` is above the base fee.
    pub tip: u64,
    /// `block.blobbasefee`.
    pub blob_fee: u64,
    /// `block.coinbase`.
    pub coinbase: Address,
    /// `block.prevrandao`.
    pub prevrandao: B256,
}

/// What a stand-in does when it is called. The first answer that fits a call is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Answer {
    /// The account that gives it. With `None`, every stand-in does.
    pub by: Option<Address>,
    /// The function that it answers. With `None`, it answers all but those of ERC-20.
    pub selector: Option<Selector>,
    /// The first two words of arguments that it answers. With `None`, it answers any.
    pub arguments: Option<[U256; 2]>,
    /// Whether it is given only after a callback has told the stand-in that its state has changed.
    pub after_change: bool,
    /// The calls that are made first, unless the stand-in is already making such calls.
    pub callbacks: Vec<Callback>,
    /// Whether it ends in a revert.
    pub reverts: bool,
    /// What it returns or reverts with.
    pub output: Bytes,
}

/// A call that a stand-in makes before it answers. It goes on whether or not the call succeeds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Callback {
    /// The account that it calls.
    pub to: Address,
    /// The ether that it sends, in wei.
    pub value: U256,
    /// Its calldata.
    pub input: Bytes,
}

/// Some bytes of a step that the codes get to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Input,
    /// The output of the answer at this position.
    Output(usize),
    /// The calldata of a callback, by the position of its answer and then its own.
    Callback(usize, usize),
}

impl Step {
    /// The first four bytes of its calldata.
    pub fn selector(&self) -> Option<Selector> {
        self.input.first_chunk().map(Selector::from)
    }

    pub(super) fn answers(&self) -> &[Answer] {
        self.answers.as_deref().unwrap_or_default()
    }

    /// Whether anyone is made to call back during it.
    pub(super) fn calls_back(&self) -> bool {
        !self.reentry.is_empty() || self.has_callbacks()
    }

    pub(super) fn has_callbacks(&self) -> bool {
        self.answers().iter().any(|answer| !answer.callbacks.is_empty())
    }

    /// Each part, with the account that it is sent to if it is calldata.
    pub(super) fn parts(&self) -> impl Iterator<Item = (Part, Option<Address>, &Bytes)> {
        let answers = self.answers().iter().enumerate().flat_map(|(at, answer)| {
            let callbacks = answer.callbacks.iter().enumerate();
            let callbacks =
                callbacks.map(move |(nth, it)| (Part::Callback(at, nth), Some(it.to), &it.input));
            std::iter::once((Part::Output(at), None, &answer.output)).chain(callbacks)
        });
        std::iter::once((Part::Input, Some(self.to), &self.input)).chain(answers)
    }

    pub(super) fn part(&self, part: Part) -> &[u8] {
        self.parts().find(|it| it.0 == part).map_or(&[], |it| it.2)
    }

    /// Takes out the answer or the callback that has this part.
    pub(super) fn remove(&mut self, part: Part) {
        let has_it = self.part_mut(part).is_some();
        match (part, self.answers.as_mut().filter(|_| has_it)) {
            (Part::Output(at), Some(answers)) => _ = answers.remove(at),
            (Part::Callback(at, nth), Some(answers)) => _ = answers[at].callbacks.remove(nth),
            _ => {}
        }
    }

    pub(super) fn part_mut(&mut self, part: Part) -> Option<&mut Bytes> {
        Some(match part {
            Part::Input => &mut self.input,
            Part::Output(at) => &mut self.answers.as_mut()?.get_mut(at)?.output,
            Part::Callback(at, nth) => {
                &mut self.answers.as_mut()?.get_mut(at)?.callbacks.get_mut(nth)?.input
            }
        })
    }
}

impl BlockFields {
    /// `tx.gasprice`.
    pub fn gas_price(&self) -> u128 {
        u128::from(self.base_fee) + u128::from(self.tip)
    }
}

impl From<&Call> for Step {
    fn from(call: &Call) -> Self {
        let Call { from, to, value, .. } = *call;
        Self { from, to, value, input: call.input.clone(), ..Self::default() }
    }
}

impl From<&Callback> for Step {
    fn from(Callback { to, value, input }: &Callback) -> Self {
        Self { to: *to, value: *value, input: input.clone(), ..Self::default() }
    }
}

impl From<Step> for Callback {
    fn from(Step { to, value, input, .. }: Step) -> Self {
        Self { to, value, input }
    }
}
