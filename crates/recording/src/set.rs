//! All the recordings under some paths, listed without decoding any transaction.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use alloy_primitives::{Address, B256};
use itertools::Itertools;
use rayon::prelude::*;
use revm::primitives::hardfork::SpecId;
use shadowtest_evm::{Error, EvmEnv, Result, Rules};

use crate::block::{Block, Recording};
use crate::cache;
use crate::case::Case;
use crate::files::file_name;
use crate::pack::{BlockCatalog, Entry, Listed, Pack};
use crate::source::{Source, named_blocks};

/// The recordings under some paths, and the sources there that cannot be read.
#[derive(Debug, Default)]
pub struct RecordingSet {
    /// Sorted by block.
    pub readable: Vec<Arc<Stored>>,
    /// The sources that cannot be read. They do not keep the others from being used.
    pub unreadable: Vec<Unreadable>,
}

/// A source that cannot be read, wholly or in part.
#[derive(Clone, Debug)]
pub struct Unreadable {
    /// The file or folder.
    pub source: PathBuf,
    /// Why it cannot be read.
    pub error: Error,
}

/// What a caller is after, so that the rest need not be opened. Sources are passed over by their
/// names, so a caller that finds nothing should look again with [`Focus::All`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Focus {
    /// Everything.
    All,
    /// The recordings of one block.
    Block(u64),
    /// The fixtures and sources with this file name.
    File(String),
}

/// A recording on disk, whose transactions are decoded when they are asked for.
#[derive(Debug)]
pub struct Stored {
    source: Arc<Path>,
    pack: Arc<Pack>,
    entry: usize,
    catalog: BlockCatalog,
    rules: Arc<Rules>,
    env: OnceLock<Result<Arc<EvmEnv>>>,
}

impl RecordingSet {
    /// Finds the recordings under `roots`, and packs any JSON that is new to the cache.
    pub fn open(roots: &[PathBuf], rules: &Rules, focus: &Focus) -> Self {
        let rules = Arc::new(rules.clone());
        let mut recordings = Self::default();
        let mut sources = Vec::new();
        for root in
            roots.iter().unique_by(|root| root.canonicalize().unwrap_or_else(|_| root.into()))
        {
            for source in Source::find(root, |path| focus.may_be_at(path)) {
                match source {
                    Ok(source) => sources.push(source),
                    Err(error) => {
                        let source = if let Error::Io { path, .. } = &error { path } else { root };
                        recordings.unreadable.push(Unreadable { source: source.clone(), error });
                    }
                }
            }
        }
        let open = |source| Stored::open(source, &rules, focus);
        let opened: Vec<_> = match focus {
            Focus::All => sources.par_iter().map(open).collect(),
            _ => sources.iter().map(open).collect(),
        };
        for (source, stored) in sources.iter().zip(opened) {
            for stored in stored {
                match stored {
                    Ok(stored) => recordings.readable.push(Arc::new(stored)),
                    Err(error) => {
                        recordings
                            .unreadable
                            .push(Unreadable { source: source.path().into(), error });
                    }
                }
            }
        }
        recordings.unreadable.dedup_by(|a, b| a.source == b.source);
        recordings.readable.sort_by_key(|stored| stored.number());
        recordings
    }

    /// Every transaction, as its recording and its position there.
    pub fn transactions(&self) -> impl Iterator<Item = (&Arc<Stored>, usize)> {
        self.readable
            .iter()
            .flat_map(|stored| (0..stored.listed().len()).map(move |at| (stored, at)))
    }
}

impl Focus {
    fn may_be_at(&self, path: &Path) -> bool {
        match self {
            Self::All => true,
            Self::Block(number) => named_blocks(path).is_none_or(|blocks| blocks.contains(number)),
            Self::File(name) => {
                let json = path.extension().is_some_and(|end| end == "json" || end == "zst");
                path.ends_with(name) || !(json || named_blocks(path).is_some())
            }
        }
    }

    fn includes(&self, source: &Path, entry: &Entry) -> bool {
        match self {
            Self::All => true,
            Self::Block(number) => entry.number == *number,
            Self::File(name) => entry.fixture == *name || file_name(source) == *name,
        }
    }
}

impl Stored {
    fn open(source: &Source, rules: &Arc<Rules>, focus: &Focus) -> Vec<Result<Self>> {
        let pack = match cache::open(source) {
            Ok(pack) => Arc::new(pack),
            Err(error) => return vec![Err(error)],
        };
        let source = Arc::<Path>::from(source.path());
        let entries = pack.entries().iter().positions(|entry| focus.includes(&source, entry));
        let open = |entry| {
            let (catalog, env) = (pack.catalog(entry)?, OnceLock::new());
            let (source, pack, rules) = (source.clone(), pack.clone(), rules.clone());
            Ok(Self { source, pack, entry, catalog, rules, env })
        };
        entries.map(open).collect()
    }

    /// The file or folder that it was found in.
    pub fn source(&self) -> &Path {
        &self.source
    }

    /// The number of its block.
    pub fn number(&self) -> u64 {
        self.entry().number
    }

    /// The name of its file, if it is or was a single-transaction fixture.
    pub fn fixture(&self) -> Option<&str> {
        Some(&*self.entry().fixture).filter(|name| !name.is_empty())
    }

    /// Whether it has every transaction of its block.
    pub fn is_whole(&self) -> bool {
        self.entry().whole
    }

    /// Its transactions.
    pub fn listed(&self) -> &[Listed] {
        &self.catalog.transactions
    }

    /// The part of a trial's name that stands for the transaction at `position`.
    pub fn name(&self, position: usize) -> String {
        let listed = &self.listed()[position];
        format!("{}::{}::{}", self.number(), listed.index, listed.hash)
    }

    /// A value that changes whenever the recording's content or rules do.
    pub fn fingerprint(&self) -> (u64, usize, Option<SpecId>) {
        (self.pack.checksum, self.entry, self.env().ok().map(|env| env.cfg_env.spec))
    }

    /// The address and code hash of each contract that the transaction at `position` loads.
    pub fn contracts(&self, position: usize) -> impl Iterator<Item = (Address, B256)> {
        self.catalog.contracts(position)
    }

    /// Its block.
    pub fn block(&self) -> Result<Arc<Block>> {
        self.pack.block(self.entry)
    }

    /// Decodes the transaction at `position` of [`Self::listed`].
    pub fn case(&self, position: usize) -> Result<Case> {
        let (block, recorded) = self.pack.transaction(self.entry, &self.catalog, position)?;
        Ok(Case::new(self.source.clone(), block, self.env()?, recorded))
    }

    /// The manifest's forks.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Its block's rules.
    pub fn env(&self) -> Result<Arc<EvmEnv>> {
        self.env.get_or_init(|| Ok(Arc::new(self.block()?.env(&self.rules)?))).clone()
    }

    /// Decodes all of it.
    pub fn recording(&self) -> Result<Recording> {
        self.pack.recording(self.entry)
    }

    fn entry(&self) -> &Entry {
        &self.pack.entries()[self.entry]
    }
}
