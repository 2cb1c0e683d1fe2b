//! Checks a rewritten Ethereum contract against the deployed one, on real transactions.
//!
//! Data flows one way. A [`recording`] gives a [`World`], the executor makes an [`Outcome`] of it,
//! outcomes are compared, and the verdict goes to a [`report`]. [`replay`] holds the executor
//! against the chain, and [`shadow`](shadow::shadow) holds a [`port`] against the deployed code.
//!
//! ```no_run
//! use shadowtest::recording::{Focus, Library};
//!
//! let library = Library::open(&["fixtures".into()], &Default::default(), &Focus::All);
//! for (stored, position) in library.transactions() {
//!     assert_eq!(shadowtest::replay(&stored.case(position)?)?, None);
//! }
//! # Ok::<(), shadowtest::Error>(())
//! ```

mod abi;
mod backfill;
#[cfg(feature = "certificate")]
pub mod certificate;
mod chain;
mod code;
mod conclusion;
mod config;
mod coverage;
mod entry_point;
mod error;
mod exam;
mod exec;
mod files;
pub mod fuzz;
#[cfg(feature = "init")]
pub mod init;
pub mod mirage;
pub mod mutant;
#[cfg(feature = "node")]
pub mod node;
mod outcome;
mod parallel;
pub mod port;
mod reads;
pub mod recording;
mod replay;
mod replays;
pub mod report;
mod results;
mod rules;
#[cfg(feature = "server")]
pub mod serve;
pub mod shadow;
mod typed;
mod verdict;
mod world;

pub use alloy_evm::EvmEnv;
pub use {alloy_primitives as primitives, proptest, revm};

pub use self::abi::{Abi, calldata};
pub use self::backfill::Backfill;
pub use self::chain::{ChainFault, Chained, chain};
pub use self::conclusion::{Conclusion, Finding, Progress, Skip};
pub use self::config::{Config, MANIFEST, Options, keyword};
pub use self::coverage::{Coverage, Covered, Ratio};
pub use self::entry_point::EntryPoint;
pub use self::error::{Error, Result};
pub use self::exam::{Check, Exam};
pub use self::exec::{Allowance, Call, CallKind, Charges, Message, Rollup, Run, execute};
pub use self::files::{write as write_file, write_new as write_new_file};
pub use self::outcome::{Difference, Outcome, Sides};
pub use self::parallel::{execute_block, sequentially};
pub use self::replay::{Mismatch, replay};
pub use self::replays::Replays;
pub use self::results::Results;
pub use self::rules::Rules;
pub use self::typed::pasted;
pub use self::verdict::{Failure, Verdict};
pub use self::world::{Account, Field, Key, Slot, State, Transient, Unknown, World, bytecode};

/// Call this first in a program. By default the cache of short hashes has 16 MiB, whose page faults
/// cost more than its hits save in all but the longest runs.
pub fn size_hash_cache() {
    let _ = primitives::init_keccak_cache(1 << 12);
}
