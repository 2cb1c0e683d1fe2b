//! Writing a pack. The same recordings always give the same bytes.

use std::ops::RangeInclusive;
use std::path::Path;

use alloy_eips::Encodable2718;
use alloy_primitives::map::{B256Map, HashMap};
use alloy_primitives::{B256, U256};
use itertools::Itertools;
use rayon::prelude::*;
use revm::bytecode::Bytecode;
use shadowtest_evm::{At, Error, Field, Key, Result};
use xxhash_rust::xxh3::xxh3_64;
use zstd::zstd_safe::{CCtx, CParameter, ErrorCode, compress_bound, get_error_name};

use super::format::{
    ACCOUNT_FIELDS, BlockCatalog, BlockHash, Body, CodePlace, Contract, Entry, Index, Listed,
    MAGIC, MAX_SECTION_BYTES, PackedAccount, PackedTx, Section, VERSION, Word, Words,
};
use crate::block::{Recording, Transaction, UNKNOWN_CODE};
use crate::files;

/// Larger chunks of code compress better, and slow down a trial that needs one code of each.
const CHUNK_BYTES: usize = 32 << 10;
/// The first chunk is larger, since the others are compressed against it to make up for their size.
const FIRST_CHUNK_BYTES: usize = 96 << 10;

/// Gathers recordings into one pack.
#[derive(Debug)]
pub struct PackWriter {
    level: i32,
    entries: Vec<(Entry, [Vec<u8>; 2])>,
    chunks: Vec<Vec<u8>>,
    places: B256Map<CodePlace>,
}

/// A catalog that is being filled, with the positions of what it has.
#[derive(Default)]
struct Cataloguer {
    catalog: BlockCatalog,
    codes: HashMap<(B256, u32), usize>,
    contracts: HashMap<Contract, usize>,
}

impl PackWriter {
    /// A writer that compresses hard, for packs that are kept.
    pub fn small() -> Self {
        Self { level: 17, ..Self::quick() }
    }

    /// A writer that compresses quickly, for the cache.
    pub fn quick() -> Self {
        Self { level: 1, entries: Vec::new(), chunks: Vec::new(), places: B256Map::default() }
    }

    /// The file name by which a pack of these blocks is found without being opened.
    pub fn name_for(blocks: &RangeInclusive<u64>) -> String {
        format!("{}.pack", [blocks.start(), blocks.end()].iter().dedup().join("-"))
    }

    /// Whether it is time to start another pack, to bound memory and the size of a file.
    pub(crate) fn is_full(&self) -> bool {
        let sections = self.entries.iter().flat_map(|(_, sections)| sections).chain(&self.chunks);
        self.entries.len() >= 1000 || sections.map(Vec::len).sum::<usize>() > 128 << 20
    }

    /// Adds a recording.
    pub fn add(&mut self, recording: &Recording) -> Result<()> {
        let Recording { fixture, whole, block, transactions } = recording;
        let mut cataloguer = Cataloguer::default();
        let transactions = transactions
            .iter()
            .map(|tx| alloy_rlp::encode(self.transaction(tx, &mut cataloguer)).into())
            .collect();
        let block_hashes = block.block_hashes.iter();
        let body = alloy_rlp::encode(Body {
            chain_id: block.chain_id,
            hash: block.hash,
            header: block.header.clone(),
            ommers: block.ommers.clone(),
            withdrawals: block.withdrawals.clone(),
            block_hashes: block_hashes.map(|(&number, &hash)| BlockHash { number, hash }).collect(),
            transactions,
            blob_base_fee: block.blob_base_fee,
        });
        let number = block.header.number;
        if body.len() as u64 > MAX_SECTION_BYTES {
            let limit = MAX_SECTION_BYTES >> 20;
            return Err(Error::Config(format!(
                "block {number} is over a pack's {limit} MiB limit"
            )));
        }
        let entry = Entry {
            number,
            fixture: fixture.clone().unwrap_or_default(),
            whole: *whole,
            catalog: Section::default(),
            body: Section::default(),
        };
        self.entries.push((entry, [alloy_rlp::encode(cataloguer.catalog), body]));
        Ok(())
    }

    /// Writes the pack in one atomic step, unless another file is there, and returns its size.
    pub fn write(self, path: &Path) -> Result<u64> {
        let (mut entries, sections): (Vec<_>, Vec<_>) = self.entries.into_iter().unzip();
        let unpacked: Vec<_> = sections.into_iter().flatten().chain(self.chunks).collect();
        let first_chunk = 2 * entries.len();
        let compress = |(at, bytes): (usize, &Vec<u8>)| {
            let prefix = if at > first_chunk { &unpacked[first_chunk][..] } else { &[] };
            compress(bytes, prefix, self.level).map_err(get_error_name).invalid_at(path)
        };
        // A pool thread compresses alone: it holds a cache lock that stolen work could wait for.
        let packed: Vec<_> = match rayon::current_thread_index() {
            Some(_) => unpacked.iter().enumerate().map(compress).collect::<Result<_>>()?,
            None => unpacked.par_iter().enumerate().map(compress).collect::<Result<_>>()?,
        };

        let mut length = 0;
        let mut sections = Vec::new();
        for (packed, unpacked) in packed.iter().zip(&unpacked) {
            sections.push(Section {
                offset: length,
                length: packed.len() as u64,
                unpacked: unpacked.len() as u64,
                checksum: xxh3_64(packed),
            });
            length += packed.len() as u64;
        }
        let chunks = sections.split_off(first_chunk);
        for (entry, (catalog, body)) in entries.iter_mut().zip(sections.into_iter().tuples()) {
            (entry.catalog, entry.body) = (catalog, body);
        }
        let index = alloy_rlp::encode(Index { length, entries, chunks });

        let mut bytes = MAGIC.to_vec();
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend((index.len() as u32).to_le_bytes());
        bytes.extend(xxh3_64(&index).to_le_bytes());
        bytes.extend(index);
        bytes.extend(packed.concat());
        files::write_new(path, &bytes)?;
        Ok(bytes.len() as u64)
    }

    fn transaction(&mut self, tx: &Transaction, cataloguer: &mut Cataloguer) -> PackedTx {
        let (pre, outcome) = (&tx.pre, &tx.outcome);
        let mut contracts = Vec::new();
        let left_out = tx.unrecorded_delegates().map(|address| (address, UNKNOWN_CODE));
        for (address, hash) in pre.contracts().chain(left_out).sorted().dedup() {
            let code = cataloguer.code(self.place(hash, pre.codes.get(&hash)));
            contracts.push(cataloguer.contract(Contract { address, code }));
        }
        cataloguer.catalog.transactions.push(Listed { index: tx.index, hash: tx.hash, contracts });

        let accounts =
            pre.accounts.keys().chain(pre.delegates.keys()).sorted().filter_map(|&address| {
                let (account, delegate) = (pre.get(address)?, !pre.accounts.contains_key(&address));
                Some(PackedAccount {
                    address,
                    balance: account.balance,
                    nonce: account.nonce,
                    delegate,
                })
            });
        let slots =
            pre.slots.iter().map(|(&(address, at), &value)| ((address, Field::Slot(at)), value));
        let new_codes = outcome.codes.iter().map(|code| self.place(code.hash_slow(), Some(code)));
        PackedTx {
            sender: tx.sender,
            envelope: tx.envelope.encoded_2718().into(),
            status: outcome.success.map_or(2, u8::from),
            gas_used: outcome.gas_used,
            cumulative_gas: tx.cumulative_gas,
            first_log: tx.first_log,
            logs: outcome.logs.clone(),
            accounts: accounts.collect(),
            slots: by_address(slots.sorted()),
            writes: by_address(outcome.writes.iter().copied()),
            new_codes: new_codes.map(|place| cataloguer.code(place)).collect(),
            post_state: tx.post_state,
            rollup: tx.rollup,
        }
    }

    /// Where a code is kept, which is at the end of the last chunk if it is new.
    fn place(&mut self, hash: B256, code: Option<&Bytecode>) -> CodePlace {
        let Some(code) = code.map(Bytecode::original_byte_slice) else {
            return CodePlace { hash, chunk: 0, offset: 0, length: 0 };
        };
        *self.places.entry(hash).or_insert_with(|| {
            let most = if self.chunks.len() == 1 { FIRST_CHUNK_BYTES } else { CHUNK_BYTES };
            if self.chunks.last().is_none_or(|chunk| chunk.len() + code.len() > most) {
                self.chunks.push(Vec::new());
            }
            let chunk = self.chunks.len() - 1;
            let offset = self.chunks[chunk].len() as u32;
            self.chunks[chunk].extend(code);
            CodePlace { hash, chunk, offset, length: code.len() as u32 }
        })
    }
}

impl Cataloguer {
    fn code(&mut self, place: CodePlace) -> usize {
        *self.codes.entry((place.hash, place.length)).or_insert_with(|| {
            self.catalog.codes.push(place);
            self.catalog.codes.len() - 1
        })
    }

    fn contract(&mut self, contract: Contract) -> usize {
        *self.contracts.entry(contract).or_insert_with(|| {
            self.catalog.contracts.push(contract);
            self.catalog.contracts.len() - 1
        })
    }
}

fn compress(bytes: &[u8], prefix: &[u8], level: i32) -> Result<Vec<u8>, ErrorCode> {
    let (mut context, mut packed) =
        (CCtx::create(), Vec::with_capacity(compress_bound(bytes.len())));
    context.set_parameter(CParameter::CompressionLevel(level))?;
    context.ref_prefix(prefix)?;
    context.compress2(&mut packed, bytes)?;
    packed.shrink_to_fit();
    Ok(packed)
}

fn by_address(sorted: impl Iterator<Item = (Key, U256)>) -> Vec<Words> {
    let word = |((_, field), value): (Key, U256)| Word {
        field: ACCOUNT_FIELDS.iter().position(|known| *known == field).map_or(0, |at| at + 1),
        slot: if let Field::Slot(slot) = field { slot } else { U256::ZERO },
        value,
    };
    let groups = sorted.chunk_by(|((address, _), _)| *address);
    groups
        .into_iter()
        .map(|(address, words)| Words { address, words: words.map(word).collect() })
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::pack::read::Pack;
    use crate::source::Source;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// The checksums are right, so this reaches the decoding behind them.
        #[test]
        fn a_pack_with_wrong_records_is_read_or_refused(changes in prop::collection::vec((0..2_usize, any::<Index>(), any::<u8>()), 1..4)) {
            let example = Pack::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/recordings/1-39.pack"))?;
            let (mut writer, folder) = (PackWriter::quick(), tempfile::tempdir()?);
            writer.add(&example.recording(36)?)?;
            for (section, at, byte) in changes {
                *at.get_mut(&mut writer.entries[0].1[section]) = byte;
            }
            let path = folder.path().join("wrong.pack");
            writer.write(&path)?;
            let read = Source::Pack(path).read(|_| Ok(()));
            prop_assert!(read.err().is_none_or(|error| error.to_string().contains("corrupted pack")));
        }
    }
}
