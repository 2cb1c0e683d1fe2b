//! Making calls, and changing them.

mod answers;
mod dictionary;
mod reuse;
mod values;
mod words;

use alloy_dyn_abi::DynSolType;
use alloy_primitives::{Address, Bytes, U256};
use shadowtest_evm::World;
use smallvec::SmallVec;

pub(super) use self::answers::Callees;
pub(super) use self::dictionary::Dictionary;
pub(super) use self::reuse::STRUCT_WORDS;
use super::actors::FUNDS;
use super::rng::Rng;
use super::targets::{Function, FuzzTargets};
use super::{BlockFields, Delivery, Step, actors};
use crate::calldata;
use crate::calldata::{Form, WordKind};

pub(super) struct Generator<'a> {
    pub(super) rng: &'a mut Rng,
    pub(super) targets: &'a FuzzTargets,
    pub(super) dictionary: &'a Dictionary,
    /// The values in storage when the world began.
    pub(super) stored: &'a [U256],
    pub(super) contract: Address,
    /// The block's timestamp.
    pub(super) now: u64,
    /// The calls of the sequence that have changed something.
    pub(super) history: &'a [Step],
    /// A call that this one is meant to prepare for, and so should have much in common with.
    pub(super) goal: Option<&'a Step>,
    pub(super) callees: &'a Callees,
    /// Whether the call in the making is an everyday one, with round amounts and contracts that answer.
    pub(super) is_tame: bool,
    /// The addresses that the call in the making has so far.
    pub(super) parties: SmallVec<[Address; 8]>,
}

impl<'a> Generator<'a> {
    /// A well-formed call of `function`, or else of no known function. The caller sets its time.
    pub(super) fn step(&mut self, function: Option<&Function>, pays: bool) -> Step {
        let mut step = self.call(function, pays);
        step.answers = (!self.rng.one_in(8)).then(|| self.answers(&step));
        step.block = self.rng.one_in(4).then(|| self.block());
        self.arm_reentry(&mut step);
        step
    }

    /// Ether that reaches the contract without running its code.
    pub(super) fn forced_ether(&mut self) -> Step {
        let (from, value) = (actors::accepter(), self.amount() % (FUNDS >> 8));
        Step { from, to: self.contract, value, delivery: Delivery::Forced, ..Step::default() }
    }

    /// Changes one thing about a call.
    pub(super) fn mutate(&mut self, step: &mut Step) {
        self.parties.push(step.from);
        let tenths = if step.has_callbacks() { 5 } else { 2 };
        if self.rng.below(10) < tenths && self.mutate_answers(step) {
            return;
        }
        match self.rng.below(40) {
            0..3 if !step.value.is_zero() => step.value = self.near(step.value) % FUNDS,
            3 => step.value = if step.value.is_zero() { self.number() % FUNDS } else { U256::ZERO },
            4 => step.block = Some(self.block()),
            5..9 => step.from = self.sender(),
            _ => self.mutate_input(step),
        }
        self.arm_reentry(step);
    }

    /// A call without its surroundings.
    fn call(&mut self, function: Option<&Function>, pays: bool) -> Step {
        let from =
            self.goal.filter(|_| self.rng.one_in(2)).map_or_else(|| self.sender(), |it| it.from);
        self.parties = [from].into_iter().collect();
        // Values that are each seldom plain would hardly ever all be plain at once.
        self.is_tame = self.rng.one_in(3);
        let input = match function {
            Some(function) => self.input(function, 0),
            None => self.unknown_input(),
        };
        let value = if pays { self.number() % FUNDS } else { U256::ZERO };
        let to = function.map_or(self.contract, |function| function.to);
        let mut step = Step { from, to, value, input: input.into(), ..Step::default() };
        if !self.retarget(&mut step)
            && self.rng.one_in(3)
            && let Some(earlier) = self.earlier()
        {
            self.splice(earlier, &mut step);
        }
        step
    }

    fn mutate_input(&mut self, step: &mut Step) {
        let function = self.targets.function(step.to, &step.input);
        let has_lists = function.filter(|it| it.types.iter().any(DynSolType::is_dynamic));
        match self.rng.below(12) {
            0..4 if let Some(input) = has_lists.and_then(|it| self.reshape(it, &step.input)) => {
                step.input = input.into();
            }
            4 if let Some(earlier) = self.earlier() => self.splice(earlier, step),
            _ if self.change_word(Some(step.to), &mut step.input) => {}
            _ => step.from = self.sender(),
        }
    }

    /// Changes a word of an answer, or of calldata sent `to` an account. `false` if there is none.
    fn change_word(&mut self, to: Option<Address>, bytes: &mut Bytes) -> bool {
        let mut words = self.targets.words_of(to, bytes);
        if !self.rng.one_in(6) {
            // Any other struct than the sequence's own would name nothing.
            let start = self.struct_end(bytes).filter(|end| *end < bytes.len()).unwrap_or(0);
            words.retain(|(at, kind)| *kind != WordKind::Position && *at >= start);
        }
        let Some(&(at, kind)) = self.rng.pick(&words) else { return false };
        let new = match (self.rng.below(8), self.rng.pick(&words)) {
            (0, Some(&(other, same))) if same == kind => calldata::read(bytes, other),
            (0..4, _) if kind != WordKind::Address => {
                kind.fit(self.near(calldata::read(bytes, at)))
            }
            _ => self.word(kind),
        };
        edit(bytes, |bytes| calldata::write(bytes, at, new));
        true
    }

    fn block(&mut self) -> Box<BlockFields> {
        let [base_fee, tip, blob_fee] = [(); 3].map(|()| self.number().wrapping_to::<u64>() >> 8);
        let (coinbase, prevrandao) = (self.actor(), self.rng.bits(256).into());
        BlockFields { base_fee, tip, blob_fee: blob_fee.max(1), coinbase, prevrandao }.into()
    }

    /// Makes `step` follow up on `earlier`, with the same parties in any order and often a similar
    /// amount. That gives a spend after an approval, or a look at what the approval left.
    pub(super) fn follow(&mut self, earlier: &Step, step: &mut Step) {
        let (mut parties, mut amounts) = (vec![earlier.from], vec![earlier.value]);
        for (at, kind) in self.targets.words(earlier) {
            let word = calldata::read(&earlier.input, at);
            match kind {
                WordKind::Address => parties.push(Address::from_word(word.into())),
                _ => amounts.push(word),
            }
        }
        amounts.retain(|amount| !amount.is_zero());
        let sender = parties[self.rng.below(parties.len())];
        if self.may_send(sender) {
            step.from = sender;
        }
        for (at, kind) in self.targets.words(step) {
            let new = match (kind, self.rng.pick(&amounts), self.rng.below(4)) {
                (WordKind::Address, ..) => {
                    parties[self.rng.below(parties.len())].into_word().into()
                }
                (WordKind::Uint(_) | WordKind::Int(_), Some(&amount), 0) => amount,
                (WordKind::Uint(_), Some(&amount), 1) => self.near(amount),
                (WordKind::Uint(_), _, 2) => U256::from(1 + self.rng.below(100)),
                _ => continue,
            };
            edit(&mut step.input, |input| calldata::write(input, at, kind.fit(new)));
        }
    }

    /// Gives `step` the arguments of an `earlier` call that have the same types, in their order, and
    /// one of its parties as the sender. That is how a call usually undoes another.
    pub(super) fn mirror(&mut self, earlier: &Step, step: &mut Step) {
        let mut words = self.targets.words(earlier);
        let party = words
            .iter()
            .find(|(_, kind)| *kind == WordKind::Address)
            .filter(|_| self.rng.one_in(2));
        let sender = party.map_or(earlier.from, |it| {
            Address::from_word(calldata::read(&earlier.input, it.0).into())
        });
        if self.may_send(sender) {
            step.from = sender;
        }
        for (at, kind) in
            self.targets.words(step).into_iter().filter(|it| it.1 != WordKind::Position)
        {
            if let Some(same) = words.iter().position(|it| it.1 == kind) {
                let word = calldata::read(&earlier.input, words.remove(same).0);
                edit(&mut step.input, |input| calldata::write(input, at, word));
            }
        }
    }

    /// Cuts a call short, pads it, or dirties one of its words.
    pub(super) fn malform(&mut self, step: &mut Step) {
        let mut narrow = self.targets.words(step);
        narrow.retain(|(_, kind)| {
            *kind == WordKind::Position
                || kind.fit(U256::MAX - U256::ONE) != U256::MAX - U256::ONE
                || matches!(kind, WordKind::Int(..256))
        });
        let length = step.input.len();
        match (self.rng.below(8), self.rng.pick(&narrow)) {
            (0, _) => {
                let extra = 1 + self.rng.below(40);
                edit(&mut step.input, |input| input.extend(self.rng.bytes(extra)));
            }
            (1, _) => {
                step.input = step.input.slice(..length.saturating_sub(1 + self.rng.below(2) * 31))
            }
            (2 | 3, _) | (_, None) => step.input = step.input.slice(..self.rng.below(length)),
            (_, Some(&(at, kind))) => {
                let old = calldata::read(&step.input, at);
                let dirt = match kind {
                    _ if self.rng.one_in(2) => self.rng.bits(256),
                    WordKind::Address if self.rng.one_in(2) => U256::ONE << 160,
                    WordKind::Uint(bits) if self.rng.one_in(2) => U256::ONE << bits,
                    _ => U256::ONE << self.rng.below(256),
                };
                let new = if kind == WordKind::Position {
                    self.word(kind)
                } else {
                    old ^ dirt ^ kind.fit(dirt)
                };
                edit(&mut step.input, |input| calldata::write(input, at, new));
            }
        }
    }

    /// Routes `step` through a contract, with its sender as origin, to show a check of `tx.origin`.
    pub(super) fn relay(&self, step: &mut Step, world: &World) {
        if world.get(step.from).is_none_or(|sender| !sender.has_code()) {
            (step.origin, step.from) = (Some(step.from), actors::accepter());
        }
    }

    /// How long to wait before the next call.
    pub(super) fn wait(&mut self) -> u64 {
        match self.rng.below(64) {
            0..40 => 0,
            40..48 => 1,
            48..58 => 12,
            58..63 => 1 + self.rng.below(400 * 86_400) as u64,
            // Far enough for a 32-bit clock to wrap.
            _ => (self.rng.bits(32).to::<u64>()).max(1),
        }
    }

    /// Calldata for no known function: nothing, a few bytes, or a selector that the targets lack.
    fn unknown_input(&mut self) -> Vec<u8> {
        let length = 1 + self.rng.below(40);
        match (self.rng.below(4), self.rng.pick(&self.targets.constants)) {
            (0, _) => Vec::new(),
            (1, Some(constant)) => [
                &constant.to_be_bytes::<32>()[28..],
                &self.word(WordKind::Address).to_be_bytes::<32>(),
            ]
            .concat(),
            (2, _) if !self.targets.functions.is_empty() => {
                let function =
                    &self.targets.functions[self.rng.below(self.targets.functions.len())];
                let mut input = self.input(function, 0);
                self.miss_selector(&mut input);
                input
            }
            _ => self.rng.bytes(length),
        }
    }

    pub(super) fn miss_selector(&mut self, input: &mut [u8]) {
        input[self.rng.below(4)] ^= 1 << self.rng.below(8);
    }

    fn arm_reentry(&mut self, step: &mut Step) {
        let reenterer = actors::reenterer();
        let involved = step.from == reenterer
            || step
                .input
                .get(16..)
                .unwrap_or_default()
                .chunks(32)
                .any(|word| word.starts_with(&reenterer[..]));
        if (involved || self.rng.one_in(40))
            && let Some(function) = self.rng.pick(&self.targets.functions[..self.targets.own])
        {
            step.reentry = if self.rng.one_in(3)
                && step.to == self.contract
                && self.targets.form(step) == Form::WellFormed
            {
                step.input.clone()
            } else {
                self.input(function, 0).into()
            };
        }
    }
}

pub(super) fn edit(input: &mut Bytes, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = input.to_vec();
    change(&mut bytes);
    *input = bytes.into();
}
