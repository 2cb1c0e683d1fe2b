//! Making calls, and changing them.

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{Address, Bytes, U256};
use shadowtest_evm::abi::MAX_CALLDATA_BYTES;
use shadowtest_evm::exec::Run;
use shadowtest_evm::{Field, World, abi};

use super::actors::{ACTORS, FUNDS};
use super::rng::Rng;
use super::targets::{Function, FuzzTargets};
use super::{Step, actors};
use crate::calldata;
use crate::calldata::{Form, WordKind};

/// How many values a sequence remembers of each sort.
const REMEMBERED: usize = 24;

/// What a sequence has come across, newest last.
#[derive(Clone, Debug, Default)]
pub(super) struct Dictionary {
    numbers: Vec<U256>,
    addresses: Vec<Address>,
}

pub(super) struct Generator<'a> {
    pub(super) rng: &'a mut Rng,
    pub(super) targets: &'a FuzzTargets,
    pub(super) dictionary: &'a Dictionary,
    /// The values in storage when the world began.
    pub(super) stored: &'a [U256],
    pub(super) contract: Address,
    /// The block's timestamp.
    pub(super) now: u64,
}

impl Dictionary {
    /// Takes in the arguments, results and writes of a call that succeeded.
    pub(super) fn learn(&mut self, step: &Step, run: &Run) {
        let arguments = step.input.get(4..).unwrap_or_default().chunks_exact(32).take(4);
        let words = arguments.chain(run.output.chunks_exact(32).take(3)).map(U256::from_be_slice);
        let slots =
            run.outcome.writes.iter().filter(|((_, field), _)| matches!(field, Field::Slot(_)));
        // Who took part matters only where something changed.
        let changed = !run.outcome.writes.is_empty();
        if changed {
            remember(&mut self.addresses, step.from);
        }
        for word in words.chain(slots.map(|write| write.1).take(4)).chain([step.value]) {
            match word.bit_len() {
                0 | 1 => {}
                150..=160 if changed => {
                    remember(&mut self.addresses, Address::from_word(word.into()))
                }
                150..=160 => {}
                _ => remember(&mut self.numbers, word),
            }
        }
    }
}

fn remember<T: PartialEq>(values: &mut Vec<T>, value: T) {
    if !values.contains(&value) {
        if values.len() == REMEMBERED {
            values.remove(0);
        }
        values.push(value);
    }
}

impl Generator<'_> {
    /// A well-formed call of `function`, or else of no known function. The caller sets its time.
    pub(super) fn step(&mut self, function: Option<&Function>, pays: bool) -> Step {
        let input = match function {
            Some(function) => self.input(function),
            None => self.unknown_input(),
        };
        let value = if pays { self.number() % FUNDS } else { U256::ZERO };
        let to = function.map_or(self.contract, |function| function.to);
        let mut step =
            Step { from: self.sender(), to, value, input: input.into(), ..Step::default() };
        self.arm_reentry(&mut step);
        step
    }

    /// Changes one thing about a call.
    pub(super) fn mutate(&mut self, step: &mut Step) {
        let words = self.targets.words(step);
        let function = self.targets.position(step).map(|at| &self.targets.functions[at]);
        if let Some(function) =
            function.filter(|function| function.types.iter().any(DynSolType::is_dynamic))
            && self.rng.one_in(4)
        {
            // No one-word change makes an array longer, so the dynamic arguments are drawn anew.
            let mut input = self.input(function);
            let head: usize = function
                .types
                .iter()
                .map(|kind| if kind.is_dynamic() { 1 } else { kind.minimum_words() })
                .sum();
            for &(at, _) in
                words.iter().filter(|(at, kind)| *at < 32 * head && *kind != WordKind::Position)
            {
                calldata::write(&mut input, at, calldata::read(&step.input, at));
            }
            step.input = input.into();
            return;
        }
        match (self.rng.below(10), self.rng.pick(&words)) {
            (0, _) if !step.value.is_zero() => step.value = self.near(step.value) % FUNDS,
            (1, _) | (_, None) => step.from = self.sender(),
            (choice, Some(&(at, kind))) => {
                let old = calldata::read(&step.input, at);
                let new = match self.rng.pick(&words) {
                    Some(&(other, same)) if choice == 2 && same == kind => {
                        calldata::read(&step.input, other)
                    }
                    _ if choice < 6 && kind != WordKind::Address => kind.fit(self.near(old)),
                    _ => self.word(kind),
                };
                edit(&mut step.input, |input| calldata::write(input, at, new));
            }
        }
        self.arm_reentry(step);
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
                (WordKind::Uint(_), Some(&amount), 0) => amount,
                (WordKind::Uint(_), Some(&amount), 1) => self.near(amount),
                (WordKind::Uint(_), _, 2) => U256::from(1 + self.rng.below(100)),
                _ => continue,
            };
            edit(&mut step.input, |input| calldata::write(input, at, kind.fit(new)));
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

    pub(super) fn word(&mut self, kind: WordKind) -> U256 {
        match kind {
            WordKind::Address => self.address().into_word().into(),
            WordKind::Uint(1) => U256::from(self.rng.below(2)),
            // The `v` of a signature.
            WordKind::Uint(8) if self.rng.one_in(2) => U256::from(27 + self.rng.below(2)),
            WordKind::Int(_) if self.rng.one_in(3) => kind.fit(self.number().wrapping_neg()),
            // Low enough for the `s` of a signature.
            WordKind::Left(256) if !self.rng.one_in(3) => self.rng.bits(254),
            WordKind::Left(bits) if self.rng.one_in(2) => self.number() << (256 - bits),
            WordKind::Position if self.rng.one_in(2) => U256::from(self.rng.below(300)),
            _ => kind.fit(self.number()),
        }
    }

    /// A number that is related to `old`.
    pub(super) fn near(&mut self, old: U256) -> U256 {
        let shift = self.rng.below(24);
        match self.rng.below(8) {
            0 | 1 => old.wrapping_add(U256::ONE),
            2 => old.wrapping_sub(U256::ONE),
            3 => old.wrapping_add(old >> shift),
            4 => old - (old >> shift),
            5 => old >> (1 + shift),
            6 => old ^ (U256::ONE << self.rng.below(old.bit_len() + 2).min(255)),
            _ => old / U256::from(100) * U256::from(self.rng.below(100)),
        }
    }

    fn number(&mut self) -> U256 {
        let known = match self.rng.below(20) {
            0 => return U256::ZERO,
            1 => return U256::from(self.rng.below(4)),
            2 => return U256::MAX - U256::from(self.rng.below(3) / 2),
            3 => {
                Some(U256::ONE << [8, 16, 32, 64, 96, 112, 128, 160, 224, 255][self.rng.below(10)])
            }
            4 => Some(U256::from(10).pow(U256::from(self.rng.below(28)))),
            5 => Some(U256::from(self.now)),
            6 | 7 => self.rng.pick(&self.targets.constants).copied(),
            8 | 9 => self.rng.pick(self.stored).copied(),
            10..15 => self.rng.pick(&self.dictionary.numbers).copied(),
            _ => None,
        };
        let longest = if self.rng.one_in(5) { 256 } else { 80 };
        match known {
            Some(known) if self.rng.one_in(2) => known,
            Some(known) => self.near(known),
            None => {
                let bits = 1 + self.rng.below(longest);
                self.rng.bits(bits)
            }
        }
    }

    fn address(&mut self) -> Address {
        let known = match self.rng.below(20) {
            0 => Some(Address::ZERO),
            1 | 2 => Some(self.contract),
            3 if self.rng.one_in(4) => Some(Address::from_word(self.rng.bits(160).into())),
            3 => self
                .rng
                .pick(&self.targets.constants)
                .map(|word| Address::from_word((*word).into())),
            4..8 => self.rng.pick(&self.targets.addresses).copied(),
            8..13 => self.rng.pick(&self.dictionary.addresses).copied(),
            _ => None,
        };
        known.unwrap_or_else(|| self.actor())
    }

    fn sender(&mut self) -> Address {
        let known = match self.rng.below(10) {
            0 | 1 => self.rng.pick(&self.targets.senders),
            2..5 => self.rng.pick(&self.dictionary.addresses),
            _ => None,
        };
        known.copied().filter(|address| self.may_send(*address)).unwrap_or_else(|| self.actor())
    }

    /// Whether `address` may send a call. Nobody has the key to the zero address or a precompile,
    /// and the contract sends only what its code does. The targets' own senders are always allowed.
    pub(super) fn may_send(&self, address: Address) -> bool {
        (address != self.contract && address[..18] != [0; 18])
            || self.targets.senders.contains(&address)
    }

    fn actor(&mut self) -> Address {
        let among = if self.rng.one_in(3) { &ACTORS[..] } else { actors::people() };
        among[self.rng.below(among.len())].address
    }

    fn input(&mut self, function: &Function) -> Vec<u8> {
        let mut input = Vec::with_capacity(4 + 32 * function.types.len());
        input.extend(function.selector);
        if function.types.iter().all(|kind| WordKind::of(kind).is_some()) {
            function
                .types
                .iter()
                .flat_map(WordKind::of)
                .for_each(|kind| input.extend(self.word(kind).to_be_bytes::<32>()));
        } else {
            input.extend(
                DynSolValue::Tuple(function.types.iter().map(|kind| self.value(kind, 0)).collect())
                    .abi_encode_params(),
            );
        }
        input
    }

    fn value(&mut self, kind: &DynSolType, depth: usize) -> DynSolValue {
        let mut items = |item, length| (0..length).map(|_| self.value(item, depth + 1)).collect();
        match kind {
            DynSolType::FixedArray(item, length) => DynSolValue::FixedArray(items(item, *length)),
            DynSolType::Tuple(types) => {
                DynSolValue::Tuple(types.iter().map(|kind| self.value(kind, depth + 1)).collect())
            }
            DynSolType::Array(item) => {
                let room = MAX_CALLDATA_BYTES / 32 / abi::words(item);
                let length = self.rng.below(5_usize.saturating_sub(depth)).min(room);
                DynSolValue::Array((0..length).map(|_| self.value(item, depth + 1)).collect())
            }
            _ => match WordKind::of(kind) {
                Some(kind) => DynSolValue::Uint(self.word(kind), 256),
                None => DynSolValue::Bytes(self.bytes(depth)),
            },
        }
    }

    fn bytes(&mut self, depth: usize) -> Vec<u8> {
        let length = 1 + self.rng.below(70);
        match (self.rng.below(8), self.rng.pick(&self.targets.functions)) {
            (0..3, _) => Vec::new(),
            (3, _) => self.number().to_be_bytes_vec(),
            (4, _) => [
                &self.rng.bits(254).to_be_bytes::<32>()[..],
                &self.rng.bits(254).to_be_bytes::<32>(),
                &[27],
            ]
            .concat(),
            // Bytes are often a call, to be made on the sender's behalf.
            (5 | 6, Some(function))
                if depth == 0 && !function.types.iter().any(DynSolType::is_dynamic) =>
            {
                self.input(function)
            }
            _ => self.rng.bytes(length),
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
                let mut input = self.input(function);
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
                self.input(function).into()
            };
        }
    }
}

pub(super) fn edit(input: &mut Bytes, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = input.to_vec();
    change(&mut bytes);
    *input = bytes.into();
}
