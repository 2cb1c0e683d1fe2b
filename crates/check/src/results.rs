//! What checks found, kept in files, so that workers on many machines add up to one certificate.
//!
//! A result is filed under a hash of its check and of all that went into it, so one from another
//! port, other recordings or other settings is never taken for it.

use std::fmt::Debug;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use alloy_primitives::map::B256Map;
use alloy_primitives::{B256, Bytes, keccak256};
use alloy_rlp::{Decodable, RlpDecodable, RlpEncodable};
use serde::Serialize;
use serde::de::DeserializeOwned;
use shadowtest_evm::{At, Error, Result, lock};
use shadowtest_recording::files;
use shadowtest_recording::files::MAX_RECORDING_BYTES;
use walkdir::WalkDir;

use crate::verdict::Failure;

const EXTENSION: &str = "results";

/// Where the results of checks go, or where they come from.
#[derive(Debug, Default)]
pub struct Results(ResultsMode);

#[derive(Debug, Default)]
enum ResultsMode {
    #[default]
    None,
    /// Each process has a file of its own, so that workers' folders can be copied together.
    Write(PathBuf, Mutex<Option<File>>),
    Read(B256Map<Record>),
}

#[derive(Debug, RlpEncodable, RlpDecodable)]
struct Record {
    key: B256,
    failed: bool,
    packed: Bytes,
    checksum: B256,
}

/// The result of a check.
pub(crate) trait CheckResult: Serialize + DeserializeOwned {
    fn failed(&self) -> bool;
}

impl Results {
    /// Checks are run, and their results are added to `folder`.
    pub fn written_to(folder: &Path) -> Self {
        let name = format!("{:032x}.{EXTENSION}", fastrand::u128(..));
        Self(ResultsMode::Write(folder.join(name), Mutex::default()))
    }

    /// No check is run, and each result is looked up at or below `roots`. Of two for the same
    /// check, a failure counts.
    pub fn read_from(roots: &[PathBuf]) -> Result<Self> {
        let mut records = B256Map::<Record>::default();
        for (root, entry) in
            roots.iter().flat_map(|root| WalkDir::new(root).into_iter().map(move |it| (root, it)))
        {
            let path = entry.io_at(root)?.into_path();
            if path.extension().is_none_or(|extension| extension != EXTENSION) || path.is_dir() {
                continue;
            }
            let bytes = files::read(&path, 8 * MAX_RECORDING_BYTES)?;
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let record = Record::decode(&mut rest).ok().filter(|it| it.checksum == it.sum());
                let record = record
                    .ok_or_else(|| Error::invalid(&path, "truncated or corrupted results"))?;
                if records.get(&record.key).is_none_or(|known| !known.failed) {
                    records.insert(record.key, record);
                }
            }
        }
        Ok(Self(ResultsMode::Read(records)))
    }

    /// Whether results are being written.
    pub fn are_written(&self) -> bool {
        matches!(self.0, ResultsMode::Write(..))
    }

    pub(crate) fn are_read(&self) -> bool {
        matches!(self.0, ResultsMode::Read(_))
    }

    /// The result of `check`, which `inputs` must determine on any machine.
    pub(crate) fn of<T: CheckResult, I: Debug>(
        &self,
        inputs: impl FnOnce() -> Result<I>,
        check: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let key =
            || Ok::<_, Error>(keccak256(format!("{:?}", (env!("CARGO_PKG_VERSION"), inputs()?))));
        match &self.0 {
            ResultsMode::None => check(),
            ResultsMode::Read(records) => records.get(&key()?).and_then(Record::result).ok_or_else(|| {
                Error::Config("no worker has a result for it, with this port, these recordings and these settings".into())
            }),
            ResultsMode::Write(path, file) => {
                let result = check()?;
                let record = alloy_rlp::encode(Record::new(key()?, &result).io_at(path)?);
                let mut file = lock(file);
                if file.is_none() {
                    files::create_parent(path)?;
                    *file = Some(File::create_new(path).io_at(path)?);
                }
                file.iter_mut().try_for_each(|file| file.write_all(&record)).io_at(path)?;
                Ok(result)
            }
        }
    }
}

impl Record {
    fn new(key: B256, result: &impl CheckResult) -> Result<Self, Box<dyn std::error::Error>> {
        let packed = zstd::bulk::compress(&postcard::to_stdvec(result)?, 1)?.into();
        let record = Self { key, failed: result.failed(), packed, checksum: B256::ZERO };
        Ok(Self { checksum: record.sum(), ..record })
    }

    fn sum(&self) -> B256 {
        keccak256([&self.key[..], &[self.failed.into()], &self.packed].concat())
    }

    fn result<T: CheckResult>(&self) -> Option<T> {
        let (mut bytes, decoder) = (Vec::new(), zstd::Decoder::new(&self.packed[..]).ok()?);
        decoder.take(MAX_RECORDING_BYTES).read_to_end(&mut bytes).ok()?;
        postcard::from_bytes(&bytes).ok()
    }
}

impl CheckResult for Result<(), Failure> {
    fn failed(&self) -> bool {
        self.is_err()
    }
}
