//! Copying upstream's state to a driven Anvil, without overwriting what the user has set there.
//!
//! Setting state leaves no trace on an Anvil. So for each word that the driver or a replay writes,
//! a slot of [`BOOKMARK`] has the fingerprints of the old and the new value. A word that matches
//! neither, or that has no such slot and is not what the Anvil forked with, is the user's.

use std::thread;

use alloy_primitives::{B256, Bytes, U256, keccak256};
use itertools::Itertools;
use serde_json::json;
use shadowtest_evm::{Field, Key, Outcome, Result, State, World, is_system_contract, lock};
use shadowtest_mirage::HybridDB;

use super::{BOOKMARK, Driver};
use crate::node::chain::Chain;

/// How many words are copied at once. Anvil asks upstream for each one that is new to it.
const THREADS: usize = 16;

impl Driver {
    /// Copies `world` to the Anvil, except the words that are local there.
    pub(super) fn copy(&self, chain: &mut Chain, world: &World) -> Result<()> {
        self.copy_some(chain, world, |_| true)
    }

    /// Like [`Self::copy`] for the words that are `wanted`.
    pub(super) fn copy_some(
        &self,
        chain: &mut Chain,
        world: &World,
        wanted: impl Fn(&(Key, U256)) -> bool,
    ) -> Result<()> {
        let is_settled = |&((address, field), hash): &(Key, U256)| {
            field == Field::Code
                && (lock(&self.codes).get(&address) == Some(&hash)
                    || !world.codes.contains_key(&B256::from(hash)))
        };
        let words = world
            .words()
            .filter(wanted)
            .filter(|word| !chain.driven.contains(&word.0) && !is_settled(word));
        let (words, forked) = (words.collect_vec(), self.forked(chain)?);
        let users = |words: &[(Key, U256)]| {
            let copied =
                words.iter().map(|&(key, value)| Ok((key, self.offer(forked, key, value, world)?)));
            copied
                .filter_map_ok(|(key, copied)| (!copied).then_some(key))
                .collect::<Result<Vec<_>>>()
        };
        let users: Vec<_> = thread::scope(|scope| {
            let shares = words.chunks(words.len().div_ceil(THREADS).max(1));
            let threads = shares.map(|share| scope.spawn(|| users(share))).collect_vec();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("copying does not panic"))
                .try_collect()
        })?;
        chain.driven.extend(users.concat());
        Ok(())
    }

    /// Notes that a replay made these writes, and not the user.
    pub(super) fn note(&self, chain: &Chain, replay: &Outcome) -> Result<()> {
        let mut writes = replay.writes.iter().filter(|write| !chain.driven.contains(&write.0));
        writes.try_for_each(|&(key, value)| self.set_fingerprints(key, [value; 2]))
    }

    /// Sets a word that is now `old`. If it is a code's hash, `code` is the new code.
    pub(super) fn set(
        &self,
        key @ (address, field): Key,
        old: U256,
        new: U256,
        code: Bytes,
    ) -> Result<()> {
        // With both values noted first, a kill at any point leaves a word that is known as ours.
        self.set_fingerprints(key, [old, new])?;
        match field {
            Field::Slot(slot) => {
                self.command("anvil_setStorageAt", json!([address, slot, B256::from(new)]))
            }
            Field::Balance => self.command("anvil_setBalance", json!([address, new])),
            Field::Nonce => self.command("anvil_setNonce", json!([address, new])),
            Field::Code | Field::Destroyed => self.command("anvil_setCode", json!([address, code])),
        }?;
        self.set_fingerprints(key, [new; 2])
    }

    pub(super) fn get(&self, (address, field): Key) -> Result<U256> {
        let account = json!([address, "latest"]);
        match field {
            Field::Slot(slot) => self.call("eth_getStorageAt", json!([address, slot, "latest"])),
            Field::Balance => self.call("eth_getBalance", account),
            Field::Nonce => self.call("eth_getTransactionCount", account),
            Field::Code | Field::Destroyed => {
                Ok(keccak256(self.call::<Bytes>("eth_getCode", account)?).into())
            }
        }
    }

    /// Sets a word unless it is the user's, and returns whether the Anvil has `value` now.
    fn offer(&self, forked: &HybridDB, key: Key, value: U256, world: &World) -> Result<bool> {
        let old = self.get(key)?;
        if old != value {
            if !self.is_ours(forked, key, old)? {
                return Ok(false);
            }
            let code = world.codes.get(&B256::from(value)).map(|code| code.original_bytes());
            self.set(key, old, value, code.unwrap_or_default())?;
        }
        if key.1 == Field::Code {
            lock(&self.codes).insert(key.0, value);
        }
        Ok(true)
    }

    fn is_ours(&self, forked: &HybridDB, key: Key, value: U256) -> Result<bool> {
        let noted = B256::from(self.get((BOOKMARK, Field::Slot(slot_for(key))))?);
        Ok(match noted.is_zero() {
            // Anvil makes system calls of its own.
            _ if is_system_contract(key.0) => true,
            true => forked.value(key)?.is_none_or(|first| first == value),
            false => noted.chunks(16).contains(&&fingerprint(value)[..]),
        })
    }

    fn set_fingerprints(&self, key: Key, values: [U256; 2]) -> Result<()> {
        let noted = B256::from_slice(values.map(fingerprint).as_flattened());
        self.command("anvil_setStorageAt", json!([BOOKMARK, slot_for(key), noted]))
    }

    /// Upstream's state where the Anvil forked.
    fn forked(&self, chain: &Chain) -> Result<&HybridDB> {
        if let Some(known) = self.forked.get() {
            return Ok(known);
        }
        let position = chain.upstream_at(self.forked_after)?;
        Ok(self.forked.get_or_init(|| position.state))
    }
}

fn slot_for(key: Key) -> U256 {
    keccak256(json!(key).to_string()).into()
}

fn fingerprint(value: U256) -> [u8; 16] {
    *keccak256(B256::from(value)).first_chunk().expect("a hash has 32 bytes")
}
