//! Numbers and addresses.

use alloy_primitives::{Address, U256};

use super::Generator;
use crate::calldata::WordKind;
use crate::fuzz::actors;
use crate::fuzz::actors::ACTORS;

impl Generator<'_> {
    pub(in crate::fuzz) fn word(&mut self, kind: WordKind) -> U256 {
        match kind {
            WordKind::Address => self.address().into_word().into(),
            WordKind::Uint(1) => U256::from(self.rng.below(2)),
            // The `v` of a signature.
            WordKind::Uint(8) if self.rng.one_in(2) => U256::from(27 + self.rng.below(2)),
            WordKind::Int(_) if self.rng.one_in(3) => kind.fit(self.number().wrapping_neg()),
            WordKind::Uint(8) if self.rng.one_in(2) => U256::from(self.rng.below(6)),
            WordKind::Uint(256) | WordKind::Left(256) | WordKind::Untyped
                if self.rng.one_in(if kind == WordKind::Left(256) { 3 } else { 20 })
                    && let Some(hash) = self.rng.pick_late(&self.dictionary.hashes) =>
            {
                *hash
            }
            WordKind::Untyped if self.rng.one_in(3) => self.word(WordKind::Address),
            WordKind::Untyped if self.rng.one_in(6) => U256::from(32 * self.rng.below(10)),
            // Constants such as a function's selector or a role are in the code as they are used.
            WordKind::Left(_)
                if self.rng.one_in(8)
                    && let Some(constant) = self.rng.pick(&self.targets.constants) =>
            {
                kind.fit(*constant)
            }
            // Low enough for the `s` of a signature.
            WordKind::Left(256) if !self.rng.one_in(3) => self.rng.bits(254),
            WordKind::Left(bits) if self.rng.one_in(2) => self.number() << (256 - bits),
            WordKind::Position if self.rng.one_in(2) => U256::from(self.rng.below(300)),
            _ => kind.fit(self.number()),
        }
    }

    /// A number that is related to `old`.
    pub(in crate::fuzz) fn near(&mut self, old: U256) -> U256 {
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

    pub(super) fn number(&mut self) -> U256 {
        if self.is_tame {
            let exponent = [0, 2, 6, 16, 17, 17, 18, 18, 21, 36][self.rng.below(10)];
            match self.rng.below(8) {
                0 | 1 => return U256::ZERO,
                2 => {}
                _ => return U256::from(1 + self.rng.below(9)) * U256::from(10_u128.pow(exponent)),
            }
        }
        let known = match self.rng.below(23) {
            0 | 20 => return U256::ZERO,
            21 | 22 => return U256::from(1 + self.rng.below(10_000)),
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

    /// An amount of tokens that a funded account can pay.
    pub(super) fn amount(&mut self) -> U256 {
        let bits = 12 + self.rng.below(72);
        if self.rng.one_in(4) { self.number() } else { self.rng.bits(bits) }
    }

    pub(super) fn address(&mut self) -> Address {
        let known = match if self.is_tame { 20 + self.rng.below(11) } else { self.rng.below(26) } {
            20 | 21 => self.parties.first().copied(),
            22 => self.rng.pick(&self.parties).copied(),
            23.. => self.rng.pick(actors::stand_ins()).map(|actor| actor.address),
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
        let address = known.unwrap_or_else(|| self.actor());
        self.parties.push(address);
        address
    }

    pub(super) fn sender(&mut self) -> Address {
        let known = match self.rng.below(50) {
            0 => Some(&self.contract),
            1..5 => self.rng.pick(actors::stand_ins()).map(|actor| &actor.address),
            5..15 => self.rng.pick(&self.targets.senders),
            15..28 => self.rng.pick(&self.dictionary.addresses),
            _ => None,
        };
        known.copied().filter(|address| self.may_send(*address)).unwrap_or_else(|| self.actor())
    }

    /// Whether `address` may send a call. Nobody has the key to the zero address or a precompile,
    /// but the targets' own senders are always allowed.
    pub(in crate::fuzz) fn may_send(&self, address: Address) -> bool {
        !actors::is_reserved(address) || self.targets.senders.contains(&address)
    }

    pub(super) fn actor(&mut self) -> Address {
        let among = if self.rng.one_in(3) { &ACTORS[..] } else { actors::people() };
        among[self.rng.below(among.len())].address
    }
}
