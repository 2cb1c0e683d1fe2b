//! The RLP records of a pack. Users commit packs, so a change here needs a new [`VERSION`] and a
//! reader for the old one.

use alloy_consensus::Header;
use alloy_eips::eip4895::Withdrawal;
use alloy_primitives::{Address, B256, Bytes, Log, U256};
use alloy_rlp::{RlpDecodable, RlpEncodable};
use shadowtest_evm::Field;

use crate::block::RollupReceipt;

pub(super) const MAGIC: &[u8; 8] = b"SHADOWPK";
pub(crate) const VERSION: u32 = 2;

/// The magic, then little-endian: the version, the length of the index, and its checksum.
pub(super) const PREAMBLE_BYTES: usize = 8 + 4 + 4 + 8;

/// The most that one section may hold, after decompression.
pub(super) const MAX_SECTION_BYTES: u64 = 256 << 20;

#[derive(Debug, Default, RlpEncodable, RlpDecodable)]
pub(super) struct Index {
    /// The length of all sections together, which follow the index.
    pub(super) length: u64,
    pub(super) entries: Vec<Entry>,
    /// Codes, a few to a section. The first, unpacked, is the zstd prefix of the others.
    pub(super) chunks: Vec<Section>,
}

#[derive(Debug, RlpEncodable, RlpDecodable)]
pub(crate) struct Entry {
    pub(crate) number: u64,
    /// Empty unless it was a single-transaction fixture.
    pub(crate) fixture: String,
    pub(crate) whole: bool,
    pub(super) catalog: Section,
    pub(super) body: Section,
}

/// One zstd frame.
#[derive(Clone, Copy, Debug, Default, RlpEncodable, RlpDecodable)]
pub(super) struct Section {
    pub(super) offset: u64,
    pub(super) length: u64,
    pub(super) unpacked: u64,
    /// XXH3 of the compressed bytes.
    pub(super) checksum: u64,
}

/// What listing needs to know of a recording.
#[derive(Debug, Default, RlpEncodable, RlpDecodable)]
pub(crate) struct BlockCatalog {
    pub(super) codes: Vec<CodePlace>,
    pub(super) contracts: Vec<Contract>,
    pub(crate) transactions: Vec<Listed>,
}

#[derive(Clone, Copy, Debug, RlpEncodable, RlpDecodable)]
pub(super) struct CodePlace {
    pub(super) hash: B256,
    pub(super) chunk: usize,
    pub(super) offset: u32,
    /// Zero if the trace gave only the hash.
    pub(super) length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, RlpEncodable, RlpDecodable)]
pub(super) struct Contract {
    pub(super) address: Address,
    /// A position in [`BlockCatalog::codes`].
    pub(super) code: usize,
}

/// A transaction, as far as it is known without decoding it.
#[derive(Debug, RlpEncodable, RlpDecodable)]
pub struct Listed {
    /// Its place in the block.
    pub index: u64,
    /// Its hash.
    pub hash: B256,
    /// Positions in [`BlockCatalog::contracts`].
    pub(super) contracts: Vec<usize>,
}

#[derive(Debug, RlpEncodable, RlpDecodable)]
#[rlp(trailing)]
pub(super) struct Body {
    pub(super) chain_id: u64,
    pub(super) hash: B256,
    pub(super) header: Header,
    pub(super) ommers: Vec<B256>,
    pub(super) withdrawals: Vec<Withdrawal>,
    pub(super) block_hashes: Vec<BlockHash>,
    /// Each is a [`PackedTx`], left encoded so that one can be decoded alone.
    pub(super) transactions: Vec<Bytes>,
    pub(super) blob_base_fee: Option<u128>,
}

#[derive(Debug, RlpEncodable, RlpDecodable)]
pub(super) struct BlockHash {
    pub(super) number: u64,
    pub(super) hash: B256,
}

#[derive(Debug, RlpEncodable, RlpDecodable)]
#[rlp(trailing)]
pub(super) struct PackedTx {
    pub(super) sender: Address,
    /// As EIP-2718 encodes it.
    pub(super) envelope: Bytes,
    /// 0 for failure, 1 for success and 2 for a receipt without a status.
    pub(super) status: u8,
    pub(super) gas_used: u64,
    pub(super) cumulative_gas: u64,
    pub(super) first_log: u64,
    pub(super) logs: Vec<Log>,
    /// The accounts of the pre-state, whose code is in the catalog.
    pub(super) accounts: Vec<PackedAccount>,
    pub(super) slots: Vec<Words>,
    pub(super) writes: Vec<Words>,
    /// Positions in [`BlockCatalog::codes`].
    pub(super) new_codes: Vec<usize>,
    pub(super) post_state: Option<B256>,
    pub(super) rollup: Option<RollupReceipt>,
}

#[derive(Debug, RlpEncodable, RlpDecodable)]
pub(super) struct PackedAccount {
    pub(super) address: Address,
    pub(super) balance: U256,
    pub(super) nonce: u64,
    /// Whether only its code is known.
    pub(super) delegate: bool,
}

#[derive(Debug, RlpEncodable, RlpDecodable)]
pub(super) struct Words {
    pub(super) address: Address,
    pub(super) words: Vec<Word>,
}

#[derive(Debug, RlpEncodable, RlpDecodable)]
pub(super) struct Word {
    /// 0 for the slot at `slot`, or else one more than a position in [`ACCOUNT_FIELDS`].
    pub(super) field: usize,
    pub(super) slot: U256,
    pub(super) value: U256,
}

pub(super) const ACCOUNT_FIELDS: [Field; 4] =
    [Field::Destroyed, Field::Balance, Field::Nonce, Field::Code];

impl BlockCatalog {
    pub(crate) fn contracts(&self, position: usize) -> impl Iterator<Item = (Address, B256)> {
        self.loaded_by(position).map(|(address, code)| (address, code.hash))
    }

    pub(super) fn loaded_by(&self, position: usize) -> impl Iterator<Item = (Address, &CodePlace)> {
        let contracts = self.transactions[position].contracts.iter().map(|&at| self.contracts[at]);
        contracts.map(|contract| (contract.address, &self.codes[contract.code]))
    }

    /// Whether every position in it leads somewhere.
    pub(super) fn is_sound(&self, chunks: usize) -> bool {
        self.codes.iter().all(|code| code.length == 0 || code.chunk < chunks)
            && self.contracts.iter().all(|contract| contract.code < self.codes.len())
            && self
                .transactions
                .iter()
                .flat_map(|tx| &tx.contracts)
                .all(|&at| at < self.contracts.len())
    }
}
