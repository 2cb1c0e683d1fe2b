//! The manifest's `[mirage]` section.

use serde::Deserialize;

/// What the manifest says of Mirage.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Section {
    /// Whether a run has the `mirage::` trials.
    pub trials: bool,
}

impl Default for Section {
    fn default() -> Self {
        Self { trials: true }
    }
}
