//! Recordings as JSON: a fixture of one transaction, or a folder of responses for one block.

mod block;
mod codes;
mod parse;
mod trace;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use alloy_primitives::{Address, B256, Bytes, U64, U128};
use serde::Deserialize;
use shadowtest_evm::{At, Error, Result, bytecode, ensure};

use self::block::Object;
pub use self::block::{BlockJson, ReceiptJson};
pub use self::codes::Codes;
use self::parse::Response;
pub use self::parse::{brief, parse};
pub use self::trace::{Accounts, DiffJson};
use crate::block::{Block, Recording, Transaction};
use crate::files;
use crate::files::{MAX_RECORDING_BYTES, file_name};

const BLOCK_FILES: [&str; 6] = ["block", "receipts", "prestate", "diff", "chain", "delegates"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a fixture")]
struct Fixture<'a> {
    chain_id: U64,
    block: Object,
    tx: Object,
    receipt: ReceiptJson,
    #[serde(borrow)]
    prestate: Accounts<'a>,
    diff: DiffJson<'a>,
    blob_base_fee: Option<U128>,
    delegates: Option<BTreeMap<Address, Bytes>>,
    block_hashes: Option<BTreeMap<U64, B256>>,
}

/// What tracers leave out.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with `delegates`")]
struct Extras {
    delegates: Option<BTreeMap<Address, Bytes>>,
    block_hashes: Option<BTreeMap<U64, B256>>,
}

pub(super) fn read_fixture(path: &Path) -> Result<Recording> {
    let bytes = files::read(path, MAX_RECORDING_BYTES)?;
    let text = files::text(&bytes);
    parse(&text).and_then(|fixture| Fixture::recording(fixture, file_name(path))).invalid_at(path)
}

impl Fixture<'_> {
    fn recording(self, name: String) -> Result<Recording, String> {
        let within = |field| move |cause| format!("{field}.{cause}");
        let mut block =
            BlockJson::new(self.block).block(self.chain_id.to()).map_err(within("block"))?;
        block.blob_base_fee = self.blob_base_fee.map(|fee| fee.to());
        let mut tx = block::transaction(&self.tx, &block).map_err(within("tx"))?;
        self.receipt.attach(&mut tx, &block).map_err(within("receipt"))?;
        tx.attach_traces(self.prestate, self.diff, &block, &Codes::default())?;
        let mut transactions = vec![tx];
        let extras = Extras { delegates: self.delegates, block_hashes: self.block_hashes };
        extras.attach(&mut block, &mut transactions)?;
        Ok(Recording { fixture: Some(name), whole: false, block, transactions })
    }
}

/// Any two of the files make a block folder, so that an incomplete one is reported as incomplete.
pub(super) fn is_block_folder(folder: &Path) -> bool {
    BLOCK_FILES.iter().filter(|name| block_file(folder, name).is_some()).nth(1).is_some()
}

pub(super) fn files_of_block_folder(folder: &Path) -> Vec<PathBuf> {
    BLOCK_FILES.iter().filter_map(|name| block_file(folder, name)).collect()
}

fn block_file(folder: &Path, name: &str) -> Option<PathBuf> {
    let paths = ["json", "json.zst"].map(|extension| folder.join(format!("{name}.{extension}")));
    paths.into_iter().find(|path| path.is_file())
}

pub(super) fn read_block_folder(folder: &Path) -> Result<Recording> {
    let chain_id = with_file(folder, "chain", |text| Response::<U64>::parse(text))?.to();
    let mut recording =
        with_file(folder, "block", |text| BlockJson::new(Response::parse(text)?).whole(chain_id))?;
    with_file(folder, "receipts", |text| recording.attach_receipts(Response::parse(text)?))?;
    let Recording { block, transactions, .. } = &mut recording;
    let codes = &Codes::default();
    with_file(folder, "prestate", |text| {
        Accounts::attach_all(Response::parse(text)?, transactions, codes)
    })?;
    with_file(folder, "diff", |text| {
        DiffJson::attach_all(Response::parse(text)?, transactions, block, codes)
    })?;
    if block_file(folder, "delegates").is_some() {
        with_file(folder, "delegates", |text| parse::<Extras>(text)?.attach(block, transactions))?;
    }
    Ok(recording)
}

fn with_file<T>(
    folder: &Path,
    name: &str,
    read: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T> {
    let path = block_file(folder, name)
        .ok_or_else(|| Error::invalid(folder, format!("this block folder has no {name}.json")))?;
    let bytes = files::read(&path, MAX_RECORDING_BYTES)?;
    read(&files::text(&bytes)).invalid_at(&path)
}

impl Extras {
    fn attach(self, block: &mut Block, transactions: &mut [Transaction]) -> Result<(), String> {
        let header = &block.header;
        for (number, hash) in self.block_hashes.into_iter().flatten() {
            let number: u64 = number.to();
            ensure!(
                number.checked_add(1) != Some(header.number) || hash == header.parent_hash,
                "blockHashes.{number}: {hash} is not the header's parentHash"
            );
            // The header has the parent's hash, and BLOCKHASH reaches back only 256 blocks.
            if (2..=256).contains(&header.number.saturating_sub(number)) {
                block.block_hashes.insert(number, hash);
            }
        }
        let delegates = self.delegates.into_iter().flatten();
        let delegates: BTreeMap<_, _> = delegates.map(|(at, code)| (at, bytecode(code))).collect();
        for tx in transactions {
            for target in tx.absent_delegates() {
                if let Some(code) = delegates.get(&target) {
                    let hash = tx.pre.add_code(code.clone());
                    tx.pre.delegates.insert(target, hash);
                }
            }
        }
        Ok(())
    }
}
