//! Recording into a folder. Each file appears whole or not at all, and what is there already is
//! not fetched again.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use alloy_primitives::{Address, B256, Bytes, U64, keccak256};
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::json;
use shadowtest_evm::{Error, Result};
use shadowtest_recording::{
    Focus, PackWriter, Recording, RecordingSet, Target, files, named_blocks,
};

use crate::export::{write_block_folder, write_fixture};
use crate::record::Recorder;

/// How far `latest` stays behind the head, beyond the reorganisations that happen in practice.
const SAFE_DEPTH: u64 = 8;

/// A year of mainnet.
const MAX_BLOCKS: u64 = 3_000_000;

/// How many blocks go into one pack of one contract's transactions, to share their code. An
/// interruption loses at most that many.
const BLOCKS_PER_PACK: usize = 64;

/// After this many blocks have failed, the node is taken to be of no use.
const MAX_FAILURES: usize = 8;

/// What to record with, and where to.
#[derive(Debug)]
pub struct Fetch {
    /// The node.
    pub recorder: Recorder,
    /// The folder to write to, or for one transaction perhaps a file.
    pub out: PathBuf,
    /// The form of the files.
    pub format: Format,
}

/// The form in which recordings are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Packs.
    Pack,
    /// Block folders and fixtures.
    Json,
    /// Block folders and fixtures, compressed with zstd.
    JsonZst,
}

/// What came of fetching a range.
#[derive(Debug, Default)]
pub struct Fetched {
    /// Blocks that were recorded.
    pub blocks: u64,
    /// Transactions that were kept.
    pub transactions: usize,
    /// Blocks that were there already.
    pub resumed: u64,
    /// Blocks that failed. If there are any, others may not have been tried.
    pub failures: Vec<Error>,
}

impl Recorder {
    /// The newest block that is safely behind the head. A very young chain gets less margin.
    pub fn latest(&self) -> Result<u64> {
        let head = self.node.call::<U64>("eth_blockNumber", json!([]))?.to::<u64>();
        Ok(head - SAFE_DEPTH.min(head / 2))
    }

    /// An account's code, at the head unless a block is given.
    pub fn code(&self, address: Address, block: Option<u64>) -> Result<Bytes> {
        let at = block.map_or(json!("latest"), |number| json!(U64::from(number)));
        let code: Bytes = self.node.call("eth_getCode", json!([address, at]))?;
        if code.is_empty() {
            return Err(Error::Node(format!(
                "{address:#x} has no code on chain {}",
                self.node.chain_id()?
            )));
        }
        Ok(code)
    }
}

impl Fetch {
    /// Records one transaction, and returns its file. The name of a file decides its format.
    pub fn transaction(&self, hash: B256) -> Result<PathBuf> {
        let name = self.out.to_string_lossy();
        let named = [Format::Pack, Format::Json, Format::JsonZst]
            .into_iter()
            .find(|format| name.ends_with(&format!(".{}", format.extension())));
        let path = named.map_or_else(
            || self.out.join(format!("{hash}.{}", self.format.extension())),
            |_| self.out.clone(),
        );
        let mut recording = self.recorder.transaction(hash)?;
        if named.unwrap_or(self.format) == Format::Pack {
            recording.fixture = path.file_name().map(|name| name.to_string_lossy().into());
            write_pack(&[recording], &path)?;
        } else {
            let env = recording.block.env(&self.recorder.rules)?;
            write_fixture(&recording.transactions[0], &recording.block, &env, &path)?;
        }
        Ok(path)
    }

    /// Records blocks, `jobs` at a time, with all their transactions or with those `touching`
    /// one contract. `progress` hears of each block that is done.
    pub fn blocks(
        &self,
        range: RangeInclusive<u64>,
        touching: Option<Target>,
        jobs: usize,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Fetched> {
        if range.end().saturating_sub(*range.start()) >= MAX_BLOCKS {
            return Err(Error::Config(format!("a range may have at most {MAX_BLOCKS} blocks")));
        }
        let chain_id = self.recorder.node.chain_id()?;
        let there = self.recorded(touching, chain_id)?;
        let wanted = range
            .clone()
            .filter(|number| !there.iter().any(|span| span.contains(number)))
            .collect_vec();
        let mut fetched =
            Fetched { resumed: (range.count() - wanted.len()) as u64, ..Fetched::default() };
        progress(fetched.resumed);

        let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs.max(1)).build();
        let pool =
            pool.map_err(|cause| Error::Config(format!("cannot start {jobs} threads: {cause}")))?;
        let failed = AtomicUsize::new(0);
        let fetch = |&number: &u64| {
            let recorded = self.block(number, touching);
            failed.fetch_add(recorded.is_err().into(), Ordering::Relaxed);
            progress(1);
            (number, recorded)
        };
        for batch in wanted.chunks(BLOCKS_PER_PACK) {
            let going = batch.iter().take_while(|_| failed.load(Ordering::Relaxed) < MAX_FAILURES);
            let mut results: Vec<_> = pool.install(|| going.par_bridge().map(fetch).collect());
            results.sort_by_key(|(number, _)| *number);
            let mut held = Vec::new();
            for (number, result) in results {
                match result {
                    Ok((transactions, unwritten)) => {
                        fetched.blocks += 1;
                        fetched.transactions += transactions;
                        held.extend(unwritten.map(|recording| (number, recording)));
                    }
                    Err(error) => fetched.failures.push(error),
                }
            }
            // The name says which blocks were searched, those with nothing to keep included.
            for run in held.chunk_by(|a, b| a.0 + 1 == b.0) {
                let name = PackWriter::name_for(&(run[0].0..=run[run.len() - 1].0));
                let kept = run
                    .iter()
                    .map(|(_, recording)| recording)
                    .filter(|kept| !kept.transactions.is_empty());
                write_pack(
                    kept,
                    &self.out.join(name).with_extension(partial_extension(touching, chain_id)),
                )?;
            }
        }
        Ok(fetched)
    }

    /// Records a block. Returns how many transactions it keeps, and any that await a shared pack.
    fn block(&self, number: u64, touching: Option<Target>) -> Result<(usize, Option<Recording>)> {
        let mut recording = self.recorder.block(number)?;
        if let Some(target) = touching {
            recording.whole = false;
            recording.transactions.retain(|tx| {
                tx.pre.contracts().any(|(address, hash)| target.matches(address, hash))
            });
        }
        let (kept, extension) = (recording.transactions.len(), self.format.extension());
        let env = recording.block.env(&self.recorder.rules)?;
        match (self.format, touching) {
            (Format::Pack, Some(_)) => return Ok((kept, Some(recording))),
            (Format::Pack, None) => {
                write_pack(&[recording], &self.out.join(PackWriter::name_for(&(number..=number))))?
            }
            (_, None) => {
                write_block_folder(&recording, &env, &self.out.join(number.to_string()), extension)?
            }
            (_, Some(_)) => {
                for tx in &recording.transactions {
                    let name = format!("{number}-{}-{}.{extension}", tx.index, tx.hash);
                    write_fixture(tx, &recording.block, &env, &self.out.join(name))?;
                }
            }
        }
        Ok((kept, None))
    }

    /// The blocks that the folder has already, by the names of those of its files that are sound.
    fn recorded(
        &self,
        touching: Option<Target>,
        chain_id: u64,
    ) -> Result<Vec<RangeInclusive<u64>>> {
        files::create_parent(&self.out.join("any"))?;
        let mut spans = Vec::new();
        for path in self.out.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            let Some(span) = named_blocks(&path) else { continue };
            let recordings =
                RecordingSet::open(std::slice::from_ref(&path), &self.recorder.rules, &Focus::All);
            let Ok(blocks) =
                recordings.readable.iter().map(|stored| stored.block()).collect::<Result<Vec<_>>>()
            else {
                continue;
            };
            if let Some(block) = blocks.iter().find(|block| block.chain_id != chain_id) {
                let cause = format!(
                    "is from chain {}, and the node is on {chain_id}; use another folder",
                    block.chain_id
                );
                return Err(Error::invalid(&path, cause));
            }
            let searched = touching.is_some()
                && path.to_string_lossy().ends_with(&partial_extension(touching, chain_id));
            if searched && recordings.unreadable.is_empty() {
                spans.push(span);
            }
            let whole = recordings.readable.iter().filter(|stored| stored.is_whole());
            spans.extend(whole.map(|stored| stored.number()..=stored.number()));
        }
        spans.sort_by_key(|span| *span.start());
        let joined = spans.into_iter().coalesce(|a, b| {
            if *b.start() <= a.end().saturating_add(1) {
                Ok(*a.start()..=*a.end().max(b.end()))
            } else {
                Err((a, b))
            }
        });
        Ok(joined.collect())
    }
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Pack => "pack",
            Self::Json => "json",
            Self::JsonZst => "json.zst",
        }
    }
}

/// Tells apart the packs of different contracts and chains in one folder, the empty ones too.
fn partial_extension(touching: Option<Target>, chain_id: u64) -> String {
    let contract = match touching {
        Some(Target::Address(address) | Target::Proxy(address)) => address.into_word(),
        Some(Target::Code(hash)) => hash,
        None => B256::ZERO,
    };
    format!(
        "{}.pack",
        alloy_primitives::hex::encode(&keccak256(format!("{chain_id} {contract}"))[..6])
    )
}

fn write_pack<'a>(recordings: impl IntoIterator<Item = &'a Recording>, path: &Path) -> Result<()> {
    let mut writer = PackWriter::small();
    recordings.into_iter().try_for_each(|recording| writer.add(recording))?;
    writer.write(path).map(drop)
}
