//! Reading a pack, one section at a time. No byte is used before its checksum has been checked.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use alloy_eips::Decodable2718;
use alloy_primitives::{B256, Bytes, U256};
use alloy_rlp::Decodable;
use quick_cache::sync::Cache;
use revm::bytecode::Bytecode;
use shadowtest_evm::{Account, At, ByLength, Error, Field, Key, Outcome, Result, World, bytecode};
use xxhash_rust::xxh3::xxh3_64;
use zstd::zstd_safe::{DCtx, get_error_name};

use super::format::{
    ACCOUNT_FIELDS, BlockCatalog, Body, CodePlace, Entry, Index, MAGIC, MAX_SECTION_BYTES,
    PREAMBLE_BYTES, PackedTx, Section, VERSION, Words,
};
use crate::block::{Block, Envelope, Recording, Transaction, UNKNOWN_CODE};

/// The index of a pack. The file is opened anew for each section, since there may be more packs
/// than a process can keep open.
#[derive(Debug)]
pub(crate) struct Pack {
    path: PathBuf,
    index: Index,
    pub(crate) checksum: u64,
    start: u64,
    checked_chunks: Vec<AtomicBool>,
    disposable: bool,
}

struct Unpacked {
    block: Arc<Block>,
    transactions: Vec<Bytes>,
}

/// A pack's checksum and an offset in it.
type SectionKey = (u64, u64);

// Trials run in block order, so a few recent sections are enough, however many there are.
static BODIES: LazyLock<Cache<SectionKey, Arc<Unpacked>>> = LazyLock::new(|| Cache::new(30));
static CHUNKS: LazyLock<Cache<SectionKey, Bytes>> = LazyLock::new(|| Cache::new(200));
static CODES: LazyLock<Cache<B256, Bytecode, ByLength>> =
    LazyLock::new(|| Cache::with_weighter(1 << 10, 192 << 20, ByLength));

impl Pack {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let refuse = |cause: &str| Error::invalid(path, cause);
        let mut file = File::open(path).io_at(path)?;
        let size = file.metadata().io_at(path)?.len();
        let mut preamble = [0; PREAMBLE_BYTES];
        file.read_exact(&mut preamble)
            .map_err(|_| refuse("not a pack, or truncated: too short"))?;
        let number = |at: std::ops::Range<usize>| U256::from_le_slice(&preamble[at]).to::<u64>();
        let (version, length, checksum) = (number(8..12), number(12..16), number(16..24));
        if !preamble.starts_with(MAGIC) {
            return Err(refuse("not a pack, or corrupted: it does not start with SHADOWPK"));
        }
        if version != u64::from(VERSION) {
            return Err(refuse(&format!(
                "pack version {version}, and this release reads {VERSION}: \
                 it is corrupted, or needs a newer shadowtest"
            )));
        }
        let start = PREAMBLE_BYTES as u64 + length;
        if start > size || length > MAX_SECTION_BYTES {
            return Err(refuse("truncated or corrupted pack: its index runs past the end"));
        }
        let mut index = vec![0; length as usize];
        file.read_exact(&mut index).io_at(path)?;
        if xxh3_64(&index) != checksum {
            return Err(refuse("corrupted pack: the checksum of its index is wrong"));
        }
        let index: Index = alloy_rlp::decode_exact(index).invalid_at(path)?;
        let stated = start.saturating_add(index.length);
        if stated != size {
            let damage = if size < stated { "truncated" } else { "corrupted" };
            return Err(refuse(&format!(
                "{damage} pack: it has {size} bytes in place of {stated}"
            )));
        }
        let checked_chunks = index.chunks.iter().map(|_| AtomicBool::new(false)).collect();

        Ok(Self { path: path.into(), index, checksum, start, checked_chunks, disposable: false })
    }

    /// Marks it as a copy in the cache, which is deleted if it turns out to be damaged.
    pub(crate) fn disposable(self) -> Self {
        Self { disposable: true, ..self }
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.index.entries
    }

    pub(crate) fn catalog(&self, entry: usize) -> Result<BlockCatalog> {
        let catalog: BlockCatalog =
            self.decode(&self.unpack(self.entries()[entry].catalog, &[])?)?;
        let sound = catalog.is_sound(self.index.chunks.len());
        if sound { Ok(catalog) } else { Err(self.corrupted("a catalog points nowhere")) }
    }

    pub(crate) fn block(&self, entry: usize) -> Result<Arc<Block>> {
        Ok(self.body(entry)?.block.clone())
    }

    pub(crate) fn recording(&self, entry: usize) -> Result<Recording> {
        let catalog = self.catalog(entry)?;
        let Entry { fixture, whole, .. } = &self.entries()[entry];
        let transactions = (0..catalog.transactions.len())
            .map(|position| Ok(self.transaction(entry, &catalog, position)?.1));
        Ok(Recording {
            fixture: Some(fixture.clone()).filter(|name| !name.is_empty()),
            whole: *whole,
            block: Block::clone(&*self.block(entry)?),
            transactions: transactions.collect::<Result<_>>()?,
        })
    }

    pub(crate) fn transaction(
        &self,
        entry: usize,
        catalog: &BlockCatalog,
        position: usize,
    ) -> Result<(Arc<Block>, Transaction)> {
        let body = self.body(entry)?;
        let missing = || self.corrupted("a transaction or one of its parts is missing");
        let tx: PackedTx = self.decode(body.transactions.get(position).ok_or_else(missing)?)?;

        let mut pre = World::default();
        pre.accounts.reserve(tx.accounts.len());
        for packed in tx.accounts {
            let account =
                Account { balance: packed.balance, nonce: packed.nonce, ..Account::EMPTY };
            if packed.delegate {
                pre.delegates.insert(packed.address, account.code_hash);
            } else {
                pre.accounts.insert(packed.address, account);
            }
        }
        for (address, place) in
            catalog.loaded_by(position).filter(|(_, code)| code.hash != UNKNOWN_CODE)
        {
            let whole = pre.accounts.get_mut(&address).map(|account| &mut account.code_hash);
            *whole.or(pre.delegates.get_mut(&address)).ok_or_else(missing)? = place.hash;
            if place.length > 0 {
                pre.codes.insert(place.hash, self.code(place)?);
            }
        }
        pre.slots.reserve(tx.slots.iter().map(|group| group.words.len()).sum());
        for Words { address, words } in tx.slots {
            pre.slots.extend(words.into_iter().map(|word| ((address, word.slot), word.value)));
        }

        let codes =
            tx.new_codes.iter().map(|&at| self.code(catalog.codes.get(at).ok_or_else(missing)?));
        let outcome = Outcome {
            success: (tx.status < 2).then_some(tx.status == 1),
            gas_used: tx.gas_used,
            logs: tx.logs,
            writes: tx.writes.iter().flat_map(writes).collect(),
            codes: codes.collect::<Result<_>>()?,
        };
        let listed = &catalog.transactions[position];
        let envelope = Envelope::decode_2718_exact(&tx.envelope);
        let transaction = Transaction {
            index: listed.index,
            hash: listed.hash,
            sender: tx.sender,
            envelope: envelope.map_err(|cause| self.corrupted(cause))?,
            cumulative_gas: tx.cumulative_gas,
            first_log: tx.first_log,
            post_state: tx.post_state,
            rollup: tx.rollup,
            pre,
            outcome,
        };
        Ok((body.block.clone(), transaction))
    }

    fn body(&self, entry: usize) -> Result<Arc<Unpacked>> {
        let section = self.entries()[entry].body;
        let unpack = || {
            let body: Body = self.decode(&self.unpack(section, &[])?)?;
            let block = Block {
                chain_id: body.chain_id,
                hash: body.hash,
                header: body.header,
                ommers: body.ommers,
                withdrawals: body.withdrawals,
                blob_base_fee: body.blob_base_fee,
                block_hashes: body.block_hashes.iter().map(|of| (of.number, of.hash)).collect(),
            };
            Ok(Arc::new(Unpacked { block: Arc::new(block), transactions: body.transactions }))
        };
        BODIES.get_or_insert_with(&(self.checksum, section.offset), unpack)
    }

    fn code(&self, place: &CodePlace) -> Result<Bytecode> {
        let nowhere = || self.corrupted("a code lies outside its chunk");
        let section = *self.index.chunks.get(place.chunk).ok_or_else(nowhere)?;
        let code = CODES.get_or_insert_with(&place.hash, || {
            let (chunk, start) = (self.chunk(place.chunk)?, place.offset as usize);
            let code = chunk.get(start..start + place.length as usize).ok_or_else(nowhere)?;
            Ok::<_, Error>(bytecode(Bytes::copy_from_slice(code)))
        })?;
        // Another pack may already have supplied this code, and damage must show all the same.
        if !self.checked_chunks[place.chunk].load(Ordering::Relaxed) {
            self.read(section)?;
            self.checked_chunks[place.chunk].store(true, Ordering::Relaxed);
        }
        Ok(code)
    }

    fn chunk(&self, at: usize) -> Result<Bytes> {
        let section = self.index.chunks[at];
        let prefix = if at > 0 { self.chunk(0)? } else { Bytes::new() };
        CHUNKS.get_or_insert_with(&(self.checksum, section.offset), || {
            let chunk = self.unpack(section, &prefix)?;
            self.checked_chunks[at].store(true, Ordering::Relaxed);
            Ok(chunk.into())
        })
    }

    fn read(&self, section: Section) -> Result<Vec<u8>> {
        if section.offset.saturating_add(section.length) > self.index.length {
            return Err(self.corrupted("a section runs past the end"));
        }
        let mut bytes = vec![0; section.length as usize];
        let mut file = File::open(&self.path).io_at(&self.path)?;
        file.seek(SeekFrom::Start(self.start + section.offset)).io_at(&self.path)?;
        file.read_exact(&mut bytes).io_at(&self.path)?;
        let sound = xxh3_64(&bytes) == section.checksum;
        if sound { Ok(bytes) } else { Err(self.corrupted("the checksum of a section is wrong")) }
    }

    fn unpack(&self, section: Section, prefix: &[u8]) -> Result<Vec<u8>> {
        if section.unpacked > MAX_SECTION_BYTES {
            let limit = MAX_SECTION_BYTES >> 20;
            return Err(self.corrupted(format!("a section is over the limit of {limit} MiB")));
        }
        let (packed, mut context) = (self.read(section)?, DCtx::create());
        let mut bytes = Vec::with_capacity(section.unpacked as usize);
        let done = context.ref_prefix(prefix).and_then(|_| context.decompress(&mut bytes, &packed));
        done.map(|_| bytes).map_err(|code| self.corrupted(get_error_name(code)))
    }

    fn decode<T: Decodable>(&self, bytes: &[u8]) -> Result<T> {
        alloy_rlp::decode_exact(bytes).map_err(|cause| self.corrupted(cause))
    }

    fn corrupted(&self, cause: impl Display) -> Error {
        let cure = if self.disposable {
            let _ = fs::remove_file(&self.path);
            "it was a copy in the cache and is now gone, so run again"
        } else {
            "restore it or record it again"
        };
        Error::invalid(&self.path, format!("corrupted pack: {cause}; {cure}"))
    }
}

fn writes(group: &Words) -> impl Iterator<Item = (Key, U256)> {
    group.words.iter().map(|word| {
        let field = ACCOUNT_FIELDS.get(word.field.wrapping_sub(1)).copied();
        ((group.address, field.unwrap_or(Field::Slot(word.slot))), word.value)
    })
}
