//! Checks a rewritten Ethereum contract against the deployed one, on real transactions.
//!
//! Data flows one way. A [`recording`] gives a [`World`], the executor makes an [`Outcome`] of it,
//! outcomes are compared, and the verdict goes to a [`report`]. [`replay`] holds the executor
//! against the chain, and [`shadow`] holds a [`Port`] against the deployed code. Each layer is a
//! crate of its own. This one reads the manifest, and names what users need of the others.
//!
//! ```no_run
//! use shadowtest::recording::{Focus, RecordingSet};
//!
//! let recordings = RecordingSet::open(&["fixtures".into()], &Default::default(), &Focus::All);
//! for (stored, position) in recordings.transactions() {
//!     assert_eq!(shadowtest::replay(&stored.case(position)?)?, None);
//! }
//! # Ok::<(), shadowtest::Error>(())
//! ```

mod config;
#[cfg(feature = "init")]
pub mod init;

pub use alloy_json_abi as json_abi;
pub use alloy_primitives as primitives;
#[cfg(feature = "strategies")]
pub use proptest;
pub use revm;
pub use shadowtest_check::*;
pub use shadowtest_evm::abi::{Abi, calldata};
pub use shadowtest_evm::exec::{Message, Run, execute};
pub use shadowtest_evm::{
    Account, ChainSpec, Difference, Error, EvmEnv, Field, Key, Outcome, Result, Rules, Sides, Slot,
    State, Unknown, World, bytecode, execute_block, sequentially,
};
pub use shadowtest_recording as recording;
pub use shadowtest_recording::{
    Backfill, Mismatch, Project, Target, chain, keyword, pasted, replay,
};
#[cfg(feature = "node")]
pub use shadowtest_rpc as node;
#[cfg(feature = "server")]
pub use shadowtest_server::Server;

pub use self::config::{Config, MANIFEST, Options};

/// A local fork that keeps following its chain: upstream's state at one block, plus the
/// differences that local transactions have made.
///
/// ```no_run
/// use std::sync::Arc;
///
/// use shadowtest::mirage::{Follower, Recordings, Settings, Tx};
/// use shadowtest::primitives::{Address, U256, address};
/// use shadowtest::recording::{Focus, RecordingSet};
///
/// let recordings = RecordingSet::open(&["fixtures".into()], &Default::default(), &Focus::All);
/// let upstream = Recordings::new(&recordings.readable)?;
/// let mut fork = Follower::new(Arc::new(upstream), 6, Settings::default())?;
///
/// let (me, vault) = (Address::repeat_byte(1), address!("5FbDB2315678afecb367f032d93F642f64180aa3"));
/// fork.fund(me, U256::from(u128::MAX))?;
/// fork.send(&Tx::call(me, vault, "deposit()", &[])?.paying(U256::from(u64::MAX)))?;
/// while let Some(block) = fork.step()? {
///     let supply = fork.read(vault, "totalSupply()", &[])?;
///     println!("{supply} shares, {} transactions diverge", block.divergences().count());
/// }
/// # Ok::<(), shadowtest::Error>(())
/// ```
#[cfg(feature = "mirage")]
pub mod mirage {
    pub use shadowtest_mirage::*;
    pub use shadowtest_recording::{Detail, Pin, Upstream};
    #[cfg(feature = "server")]
    pub use shadowtest_server::node;
}

/// Call this first in a program. By default the cache of short hashes has 16 MiB, whose page faults
/// cost more than its hits save in all but the longest runs.
pub fn size_hash_cache() {
    let _ = primitives::init_keccak_cache(1 << 12);
}
