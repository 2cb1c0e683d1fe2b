//! Arguments of any ABI type: making them, borrowing them from other calls, and reshaping them.

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{Address, U256};
use itertools::Itertools;
use shadowtest_evm::abi;
use shadowtest_evm::abi::MAX_CALLDATA_BYTES;

use super::Generator;
use crate::calldata::WordKind;
use crate::fuzz::stand_in::forged;
use crate::fuzz::targets::Function;

/// Lengths at which code that handles lists or strings tends to change its ways.
const EDGES: [usize; 16] = [5, 6, 7, 8, 9, 16, 17, 31, 32, 33, 64, 65, 255, 256, 257, 1025];

/// The most words of one long list.
const MAX_WORDS: usize = 1100;

impl Generator<'_> {
    /// Well-formed calldata for `function`, which is `depth` levels within other calldata.
    pub(super) fn input(&mut self, function: &Function, depth: usize) -> Vec<u8> {
        let mut input = Vec::with_capacity(4 + 32 * function.types.len());
        if function.types.iter().all(|kind| WordKind::of(kind).is_some()) {
            let kinds = function.types.iter().flat_map(WordKind::of);
            input.extend(function.selector);
            kinds.for_each(|kind| input.extend(self.word(kind).to_be_bytes::<32>()));
        } else {
            // Lists that go together must be of one length.
            let length = self.rng.one_in(2).then(|| self.length(depth));
            let values = function.types.iter().map(|kind| match (kind, length) {
                (DynSolType::Array(item), Some(length)) => self.array(item, length, depth),
                _ => self.value(kind, depth),
            });
            input = function.encode(&DynSolValue::Tuple(values.collect()));
            if input.len() > MAX_CALLDATA_BYTES {
                input = function.plain_input(self.address(), None).into();
            }
        }
        if input.len() > 96 && self.rng.one_in(2) {
            function.put_signatures(&mut input, || {
                [U256::from(27 + self.rng.below(2)), forged(self.signer()), self.rng.bits(254)]
            });
        }
        input
    }

    /// `input` with one list or string changed, or one argument borrowed from another call.
    pub(super) fn reshape(&mut self, function: &Function, input: &[u8]) -> Option<Vec<u8>> {
        let (kind, mut arguments) = function.decode(input)?;
        self.change(&kind, &mut arguments, 0);
        Some(function.encode(&arguments)).filter(|input| input.len() <= MAX_CALLDATA_BYTES)
    }

    fn change(&mut self, kind: &DynSolType, value: &mut DynSolValue, depth: usize) {
        match (kind, &mut *value) {
            (DynSolType::Tuple(types), DynSolValue::Tuple(values)) if !types.is_empty() => {
                let dynamic = types.iter().positions(DynSolType::is_dynamic).collect_vec();
                let at = self.rng.pick(&dynamic).copied().unwrap_or(self.rng.below(types.len()));
                self.change(&types[at], &mut values[at], depth + 1);
            }
            (DynSolType::Array(item), DynSolValue::Array(items)) if !items.is_empty() => {
                let at = self.rng.below(items.len());
                match self.rng.below(10) {
                    0 => _ = items.remove(at),
                    1 | 2 => items.insert(at, items[at].clone()),
                    3 => items.insert(at + self.rng.below(2), self.value(item, depth)),
                    4 if items.len() > 1 => items.rotate_left(at),
                    4 => *value = self.value(kind, depth - 1),
                    _ => self.change(item, &mut items[at], depth + 1),
                }
            }
            (_, DynSolValue::Bytes(bytes)) if !self.rng.one_in(4) => {
                self.change_bytes(bytes, depth)
            }
            _ => *value = self.value(kind, depth.saturating_sub(1)),
        }
    }

    pub(super) fn change_bytes(&mut self, bytes: &mut Vec<u8>, depth: usize) {
        let at = self.rng.below(bytes.len());
        let nested = self.targets.function(self.contract, bytes).filter(|_| depth < 4);
        match self.rng.below(12) {
            0..6 if let Some(changed) = nested.and_then(|it| self.reshape(it, bytes)) => {
                *bytes = changed;
            }
            0 => bytes.truncate(at),
            1 if bytes.len() <= 1024 => bytes.extend_from_within(..),
            2 => bytes.push(self.byte()),
            3 => bytes.extend(self.word(WordKind::Untyped).to_be_bytes::<32>()),
            4 => bytes.extend(self.signature()),
            _ if bytes.is_empty() => bytes.push(self.byte()),
            5 | 6 => bytes[at] ^= 1 << self.rng.below(8),
            7 => *bytes.last_mut().expect("it is not empty") = self.byte(),
            _ => bytes[at] = self.byte(),
        }
    }

    fn value(&mut self, kind: &DynSolType, depth: usize) -> DynSolValue {
        if let Some(kind) = WordKind::of(kind) {
            return DynSolValue::Uint(self.word(kind), 256);
        }
        if self.rng.one_in(6)
            && let Some(borrowed) = self.borrow(kind)
        {
            return borrowed;
        }
        match kind {
            DynSolType::FixedArray(item, length) => {
                DynSolValue::FixedArray((0..*length).map(|_| self.value(item, depth + 1)).collect())
            }
            DynSolType::Tuple(types) => {
                DynSolValue::Tuple(types.iter().map(|kind| self.value(kind, depth + 1)).collect())
            }
            DynSolType::Array(item) => {
                let length = self.length(depth);
                self.array(item, length, depth)
            }
            DynSolType::String if self.rng.one_in(2) => {
                let length = self.length(0);
                DynSolValue::Bytes((0..length).map(|_| b' ' + self.rng.below(95) as u8).collect())
            }
            _ => DynSolValue::Bytes(self.bytes(depth)),
        }
    }

    fn array(&mut self, item: &DynSolType, length: usize, depth: usize) -> DynSolValue {
        let room = if item.is_dynamic() { 33 } else { MAX_WORDS / abi::words(item).max(1) };
        // A long list mostly repeats a few items, so that it has a chance to be valid as a whole.
        let distinct =
            if length > 4 && !self.rng.one_in(4) { 1 + self.rng.below(3) } else { length };
        let items = (0..distinct.min(room)).map(|_| self.value(item, depth + 1)).collect_vec();
        DynSolValue::Array(items.into_iter().cycle().take(length.min(room)).collect())
    }

    fn length(&mut self, depth: usize) -> usize {
        if depth > 0 || !self.rng.one_in(8) {
            return self.rng.below(5_usize.saturating_sub(depth).max(2));
        }
        let small = self.targets.constants.partition_point(|it| *it < U256::from(MAX_WORDS));
        match self.rng.pick(&self.targets.constants[..small]) {
            Some(constant) if self.rng.one_in(3) => constant.to::<usize>() + self.rng.below(2),
            _ => EDGES[self.rng.below(EDGES.len())],
        }
    }

    /// A value of this type from the arguments of a call that has worked.
    fn borrow(&mut self, wanted: &DynSolType) -> Option<DynSolValue> {
        fn find(wanted: &DynSolType, kind: &DynSolType, value: DynSolValue) -> Vec<DynSolValue> {
            match (kind, value) {
                (_, value) if kind == wanted => vec![value],
                (DynSolType::Tuple(types), DynSolValue::Tuple(values)) => {
                    types.iter().zip(values).flat_map(|(kind, it)| find(wanted, kind, it)).collect()
                }
                (DynSolType::Array(item), DynSolValue::Array(items)) => {
                    items.into_iter().flat_map(|it| find(wanted, item, it)).collect()
                }
                _ => Vec::new(),
            }
        }
        let source = self.earlier()?;
        let (kind, value) =
            self.targets.function(source.to, &source.input)?.decode(&source.input)?;
        let mut found = find(wanted, &kind, value);
        (!found.is_empty()).then(|| found.swap_remove(self.rng.below(found.len())))
    }

    pub(super) fn bytes(&mut self, depth: usize) -> Vec<u8> {
        let choices = if self.is_tame { 6 } else { 16 };
        match (self.rng.below(choices), self.rng.pick(&self.targets.functions)) {
            (0..4, _) => Vec::new(),
            (4..7, _) => self.signatures(),
            // Bytes are often a call, to be made on the sender's behalf, or encoded arguments.
            (7..9, Some(function)) if depth < 2 => self.input(function, depth + 2),
            (9..12, _) => {
                let words = (0..1 + self.rng.below(7)).map(|_| self.word(WordKind::Untyped));
                words.flat_map(|word| word.to_be_bytes::<32>()).collect()
            }
            (12 | 13, _) => (0..1 + self.rng.below(3)).map(|_| self.byte()).collect(),
            (choice, _) => {
                let length = if choice == 14 { self.length(0) } else { 1 + self.rng.below(70) };
                self.rng.bytes(length)
            }
        }
    }

    /// Tags and flags are mostly small.
    fn byte(&mut self) -> u8 {
        let bound = [4, 40, 40, 256][self.rng.below(4)];
        self.rng.below(bound) as u8
    }

    /// One signature, which may be compact (ERC-2098), or several in a row.
    fn signatures(&mut self) -> Vec<u8> {
        let first = self.signature();
        match self.rng.below(8) {
            0 | 1 => first[..64].into(),
            2 => first.repeat(2 + self.rng.below(2)),
            3 => {
                let others = (0..1 + self.rng.below(2)).map(|_| self.signature());
                // Code that takes several usually wants them in the order of their signers.
                others.chain([first]).sorted_by(|a, b| a[12..].cmp(&b[12..])).concat()
            }
            _ => first,
        }
    }

    /// `r`, `s` and `v`. A `v` that no curve has marks other kinds, in which `r` names the signer
    /// and `s` may point at data for a contract that signs.
    fn signature(&mut self) -> Vec<u8> {
        let (signer, s) = (self.signer(), self.rng.bits(254));
        let (r, s, v) = match self.rng.below(8) {
            0 | 1 => (self.rng.bits(254), s, 27),
            2 => (signer.into_word().into(), U256::from(65 * self.rng.below(3)), self.rng.below(2)),
            3 => (forged(signer), s, self.byte().into()),
            _ => (forged(signer), s, 27 + self.rng.below(2)),
        };
        [&r.to_be_bytes::<32>()[..], &s.to_be_bytes::<32>(), &[v as u8]].concat()
    }

    fn signer(&mut self) -> Address {
        match self.rng.pick(&self.parties) {
            Some(party) if self.rng.one_in(2) => *party,
            _ => self.sender(),
        }
    }
}
