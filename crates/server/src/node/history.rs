//! Looking up a fork's blocks: in memory, in its store, or upstream.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use alloy_primitives::{B256, U64};
use alloy_rpc_types_eth::Filter;
use serde_json::{Value, json};
use shadowtest_evm::{Error, Result, lock};
use shadowtest_recording::{Detail, Recording, Upstream};

use super::chain::{Chain, Shared};
use super::mined::BlockPatch;
use super::source::UpstreamSource;
use crate::errors::{Answer, failure};
use crate::eth::{BlockView, check_log_count};

/// How many blocks one search for logs may cover.
const MAX_BLOCKS: u64 = 10_000;

/// The blocks of a chain, from upstream's first to its head.
pub(crate) struct History<'a> {
    pub(super) chain: &'a Chain,
}

impl History<'_> {
    /// The block with this number, if it has one.
    pub(crate) fn view(&self, number: u64) -> Result<Option<Arc<BlockView>>> {
        let recent = self.chain.blocks.get(&number);
        if let Some(view) = recent.and_then(|mined| mined.view.get()) {
            return Ok(Some(view.clone()));
        }
        if number > self.chain.number() {
            return Ok(None);
        }
        let patch = self.patch(number)?;
        let view = match patch {
            Some(patch) if patch.is_own => patch.view([].iter()),
            _ => {
                let hash = patch.as_ref().map(|it| it.block.hash).or(self.chain.hash_of(number)?);
                let Some(real) = self.upstream_block(number, hash)? else { return Ok(None) };
                patch
                    .unwrap_or_else(|| BlockPatch::none(real.block.clone()))
                    .view(real.transactions.iter())
            }
        };
        let view = Arc::new(view);
        Ok(Some(recent.map_or(&view, |mined| mined.view.get_or_init(|| view.clone())).clone()))
    }

    /// The last of these blocks whose transactions only upstream has.
    pub(crate) fn last_not_at_hand(&self, blocks: RangeInclusive<u64>) -> Option<u64> {
        let at_hand =
            |number: &u64| self.chain.blocks.get(number).is_some_and(|it| it.view.get().is_some());
        let last_real = self.chain.fork.now.forked.header.number.min(*blocks.end());
        (*blocks.start()..=last_real).rfind(|number| !at_hand(number))
    }

    /// How a block differs from upstream's, if it does or is recent.
    pub(crate) fn patch(&self, number: u64) -> Result<Option<BlockPatch>> {
        match self.chain.blocks.get(&number) {
            Some(mined) => Ok(Some(mined.patch.clone())),
            None => Ok(self.patches(number, number)?.pop()),
        }
    }

    /// The patches of a range of blocks that differ from upstream's, in order.
    pub(crate) fn patches(&self, first: u64, last: u64) -> Result<Vec<BlockPatch>> {
        let in_memory = self.chain.blocks.get_min().map_or(u64::MAX, |oldest| oldest.0);
        let stored = first..in_memory.min(last.saturating_add(1));
        let mut patches = match stored.clone().next_back() {
            Some(newest) => self.chain.store_with(newest)?.patches(stored)?,
            None => Vec::new(),
        };
        let recent = self.chain.blocks.range(first..).take_while(|(number, _)| **number <= last);
        patches.extend(recent.map(|(_, mined)| &mined.patch).filter(|it| !it.is_none()).cloned());
        Ok(patches)
    }

    /// The block that has the transaction with this hash. For a local transaction the view may
    /// leave out the real ones, so that its receipt needs no request to upstream.
    pub(crate) fn find_transaction(&self, hash: B256) -> Result<Option<Arc<BlockView>>> {
        let mut recent = self.chain.blocks.values().rev().filter_map(|mined| mined.view.get());
        if let Some(view) = recent.find(|view| view.find(hash).is_some()) {
            return Ok(Some(view.clone()));
        }
        if self.chain.fork.pending().any(|tx| tx.hash == hash) {
            return Ok(None);
        }
        let stored = lock(&self.chain.shared.store)
            .find(hash)?
            .filter(|number| *number <= self.chain.number());
        let view = match stored {
            Some(number) => self.patch(number)?.map(|patch| Arc::new(patch.view([].iter()))),
            None => self
                .chain
                .shared
                .source
                .find_transaction(hash)?
                .map(|number| self.view(number))
                .transpose()?
                .flatten(),
        };
        self.unless_lost(view.filter(|view| view.find(hash).is_some()))
    }

    /// The number of its block with this hash.
    pub(crate) fn find_block(&self, hash: B256) -> Result<Option<u64>> {
        if let Some((number, _)) =
            self.chain.blocks.iter().rev().find(|(_, mined)| mined.patch.block.hash == hash)
        {
            return Ok(Some(*number));
        }
        let stored = lock(&self.chain.shared.store).find(hash)?;
        let found = stored
            .map_or_else(|| self.chain.shared.source.find_block(hash), |number| Ok(Some(number)))?;
        let view = found.map(|number| self.view(number)).transpose()?.flatten();
        self.unless_lost(found.filter(|_| view.is_some_and(|view| view.shown.block.hash == hash)))
    }

    /// What a search has `found`. A branch cannot say that there is nothing, if the fork or
    /// upstream has replaced blocks that the branch does not have at hand.
    fn unless_lost<T>(&self, found: Option<T>) -> Result<Option<T>> {
        if found.is_none() && self.chain.is_branch() {
            let in_memory = self.chain.blocks.get_min().map_or(0, |oldest| oldest.0);
            if let Some(stored) = in_memory.checked_sub(1) {
                drop(self.chain.store_with(stored)?);
            }
            if let Some(last) = self.last_not_at_hand(self.chain.fork.start + 1..=u64::MAX) {
                self.check_hashes(&BTreeMap::new(), last)?;
            }
        }
        Ok(found)
    }

    /// A block as upstream has it, which must have this hash if one is known.
    fn upstream_block(&self, number: u64, hash: Option<B256>) -> Result<Option<Arc<Recording>>> {
        let Shared { source, old_blocks, .. } = &*self.chain.shared;
        let is_right = |real: &Arc<Recording>| hash.is_none_or(|hash| hash == real.block.hash);
        if let Some(real) = old_blocks.get(&number).filter(is_right) {
            return Ok(Some(real));
        }
        let real = match &**source {
            UpstreamSource::Recorded(run) if number <= run.start() => {
                let Some(block) = run.header(number)? else { return Ok(None) };
                Recording { fixture: None, whole: false, block, transactions: Vec::new() }
            }
            _ => source.block(number, Detail::Receipts)?,
        };
        let real = Some(Arc::new(real)).filter(is_right);
        let real = real.ok_or_else(|| replaced(number))?;
        old_blocks.insert(number, real.clone());
        Ok(Some(real))
    }

    /// The logs of these blocks that match `filter`.
    pub(crate) fn logs(&self, filter: &Filter, blocks: RangeInclusive<u64>) -> Answer<Vec<Value>> {
        let (first, last) =
            (self.chain.shared.source.first_block().max(*blocks.start()), *blocks.end());
        if last.saturating_sub(first) >= MAX_BLOCKS {
            return Err(failure(format!(
                "block range is too large: the limit is {MAX_BLOCKS} blocks"
            )));
        }

        // Upstream is asked once about all the blocks that are not at hand.
        let last_asked = self.last_not_at_hand(first..=last);
        let asked = last_asked.map(|last| {
            self.chain.shared.source.logs(&filter.clone().from_block(first).to_block(last))
        });
        let asked = asked.transpose()?.flatten();
        let last_asked = last_asked.filter(|_| asked.is_some());
        let mut upstream_block = BTreeMap::<u64, Vec<Value>>::new();
        for log in asked.into_iter().flatten() {
            let number =
                serde_json::from_value::<U64>(log["blockNumber"].clone()).unwrap_or_default();
            upstream_block.entry(number.to()).or_default().push(log);
        }
        if let Some(last) = last_asked {
            self.check_hashes(&upstream_block, last)?;
        }
        let patches =
            last_asked.map(|last| self.patches(first, last)).transpose()?.unwrap_or_default();
        let patches: BTreeMap<_, _> =
            patches.iter().map(|patch| (patch.block.header.number, patch)).collect();

        let mut logs = Vec::new();
        for number in first..=last {
            let theirs = upstream_block.remove(&number).unwrap_or_default();
            match patches.get(&number) {
                _ if Some(number) > last_asked => {
                    logs.extend(self.view(number)?.iter().flat_map(|view| view.logs_json(filter)))
                }
                Some(patch) => logs.extend(patch.logs_json(filter, theirs)),
                None => logs.extend(theirs),
            }
            check_log_count(&logs)?;
        }
        Ok(logs)
    }

    /// Fails unless upstream's `logs` are of the fork's blocks. The hash of the `last` block shows
    /// that no block without logs has been replaced either.
    fn check_hashes(&self, logs: &BTreeMap<u64, Vec<Value>>, last: u64) -> Result<()> {
        for (&number, logs) in logs.range(self.chain.fork.start..) {
            let hash = self.chain.hash_of(number)?;
            if hash.is_some_and(|hash| logs.iter().any(|log| log["blockHash"] != json!(hash))) {
                return Err(replaced(number));
            }
        }
        match self.chain.hash_of(last)? {
            Some(hash) if self.chain.shared.source.hash(last)? != Some(hash) => Err(replaced(last)),
            _ => Ok(()),
        }
    }
}

pub(super) fn replaced(number: u64) -> Error {
    Error::Node(format!("upstream has replaced block {number}"))
}
