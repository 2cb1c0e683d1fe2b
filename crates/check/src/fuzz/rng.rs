//! Seeded choices that come out the same on every machine.

use alloy_primitives::U256;

pub(super) struct Rng(fastrand::Rng);

impl Rng {
    pub(super) fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes())))
    }

    /// A number below `bound`. It is drawn as a `u32`, since a `usize` draw varies by platform.
    pub(super) fn below(&mut self, bound: usize) -> usize {
        self.0.u32(..bound.max(1) as u32) as usize
    }

    pub(super) fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub(super) fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.below(items.len()))
    }

    /// One of `items`, more often a late one.
    pub(super) fn pick_late<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.below(items.len()).max(self.below(items.len())))
    }

    /// Keeps `item`, in the place of a random other one if there are `most` already.
    pub(super) fn keep<T>(&mut self, items: &mut Vec<T>, most: usize, item: T) {
        match items.len() < most {
            true => items.push(item),
            false => items[self.below(most)] = item,
        }
    }

    /// A number of at most this many bits.
    pub(super) fn bits(&mut self, bits: usize) -> U256 {
        U256::from_limbs([(); 4].map(|()| self.0.u64(..))) >> (256 - bits)
    }

    pub(super) fn bytes(&mut self, length: usize) -> Vec<u8> {
        std::iter::repeat_with(|| self.0.u8(..)).take(length).collect()
    }
}
