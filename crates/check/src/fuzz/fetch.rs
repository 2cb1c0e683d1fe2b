//! The state that fuzzing reads beyond the recordings, from a node, as the world's block left it.
//! It is saved beside the recording, so that the next run is offline.

use alloy_primitives::keccak256;
use shadowtest_evm::{Error, Read, Result, Unknown, World};
use shadowtest_recording::{Backfill, Block, FetchedFile, MAX_READS, files};

use super::recorded::RecordedState;

#[derive(Debug)]
pub(super) struct Fetcher {
    backfill: Backfill,
    block: Block,
    file: FetchedFile,
    /// How many reads the node has been asked for.
    reads: usize,
    /// Why the node is not asked any more.
    pub(super) stopped: Option<Error>,
}

impl Fetcher {
    pub(super) fn new(recorded: &RecordedState, backfill: &Backfill) -> Result<Self> {
        let subject = format!("{:#x}", recorded.contract);
        let file = FetchedFile::new(&recorded.source, &recorded.block, subject)?;
        let (backfill, block) = (backfill.clone(), Block::clone(&recorded.block));
        Ok(Self { backfill, block, file, reads: 0, stopped: None })
    }

    /// Whether there is a node to ask.
    pub(super) fn is_online(&self) -> bool {
        self.backfill.node().is_some() && self.stopped.is_none()
    }

    /// All that has been fetched, in this run or an earlier one.
    pub(super) fn saved(&self) -> Result<World> {
        self.file.read()
    }

    /// As much of `lacks` as has been saved or can be fetched. A node that fails is treated as no
    /// node, and what it would have supplied stays unknown.
    pub(super) fn supply(&mut self, lacks: &[Unknown]) -> Result<World> {
        // Another process may be about to fetch the same state.
        let name = format!("locks/{:x}", keccak256(format!("{:?}", self.file)));
        let _lock = files::lock(&files::cache_path(name)?)?;
        let mut saved = self.saved()?;
        let is_state = |it: &Unknown| matches!(it, Unknown::Account(_) | Unknown::Slot(..));
        let wanted: Vec<_> =
            lacks.iter().copied().filter(|it| is_state(it) && !saved.knows(*it)).collect();
        if let Some(fetched) = self.fetch(&wanted) {
            saved.fill(&fetched);
            self.file.add(fetched)?;
        }
        let reads = lacks.iter().flat_map(|unknown| match *unknown {
            Unknown::Account(address) => {
                let code = saved.code_of(address).cloned();
                let code = code.map(|code| Read::Code(code.hash_slow(), Some(code)));
                [Some(Read::Account(address, saved.get(address))), code]
            }
            Unknown::Slot(address, slot) => {
                [Some(Read::Slot(address, slot, saved.slots.get(&(address, slot)).copied())), None]
            }
            Unknown::Code(_) | Unknown::BlockHash(_) => [None, None],
        });
        Ok(reads.flatten().collect())
    }

    fn fetch(&mut self, wanted: &[Unknown]) -> Option<World> {
        let node = self.backfill.node().filter(|_| self.is_online() && !wanted.is_empty())?;
        let allowed = &wanted[..wanted.len().min(MAX_READS - self.reads)];
        let fetched = node.and_then(|node| node.supply_after(&self.block, allowed));
        self.reads += allowed.len();
        let spent = || Error::Node(format!("the budget of {MAX_READS} reads is spent"));
        self.stopped = fetched.as_ref().err().cloned().or((self.reads == MAX_READS).then(spent));
        fetched.ok()
    }
}
