//! A drop-in for the proxy of USDC in current Solidity.

/// The port, for another project to run over its own recordings with `Harness::ports_of`.
pub const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/shadowtest.toml");
