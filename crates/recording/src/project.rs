//! What a manifest says about the chain, which both the checks and Mirage go by.

use std::path::PathBuf;
use std::sync::Arc;

use shadowtest_evm::Rules;

use crate::backfill::Backfill;
use crate::set::{Focus, RecordingSet};

/// Where a project's recordings and other state come from.
#[derive(Clone, Debug, Default)]
pub struct Project {
    /// The manifest, which need not exist.
    pub manifest: PathBuf,
    /// The folder that new recordings go to.
    pub record_to: PathBuf,
    /// Recordings, or folders of them.
    pub fixtures: Vec<PathBuf>,
    /// Whether having no recordings at all is ignored in place of failing.
    pub fixtures_optional: bool,
    /// The forks of each chain.
    pub rules: Rules,
    /// Where state outside the recordings comes from.
    pub backfill: Arc<Backfill>,
}

impl Project {
    /// Lists its recordings.
    pub fn recordings(&self, focus: &Focus) -> RecordingSet {
        RecordingSet::open(&self.fixtures, &self.rules, focus)
    }
}
