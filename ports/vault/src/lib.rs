//! The worked example's vault, for less gas.

/// The port, for another project to run over its own recordings with `Harness::ports_of`.
pub const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/shadowtest.toml");
