//! A local fork that keeps following its chain: upstream's state at one block, plus the
//! differences that local transactions have made.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use shadowtest::mirage::{Follower, Recordings, Settings, Tx};
//! use shadowtest::primitives::{Address, U256, address};
//! use shadowtest::recording::{Focus, Library};
//!
//! let library = Library::open(&["fixtures".into()], &Default::default(), &Focus::All);
//! let upstream = Recordings::new(&library.recordings)?;
//! let mut fork = Follower::new(Arc::new(upstream), 6, Settings::default())?;
//!
//! let (me, vault) = (Address::repeat_byte(1), address!("5FbDB2315678afecb367f032d93F642f64180aa3"));
//! fork.fund(me, U256::from(u128::MAX))?;
//! fork.send(&Tx::call(me, vault, "deposit()", &[])?.paying(U256::from(u64::MAX)))?;
//! while let Some(block) = fork.step()? {
//!     let supply = fork.read(vault, "totalSupply()", &[])?;
//!     println!("{supply} shares, {} transactions diverge", block.divergences().count());
//! }
//! # Ok::<(), shadowtest::Error>(())
//! ```

mod acting;
mod action;
mod agent;
mod arrival;
mod audit;
mod cache;
mod cheats;
mod classify;
mod cow;
mod dirty;
mod followed;
mod follower;
mod hybrid;
mod invariants;
mod live;
mod midway;
#[cfg(feature = "mirage-node")]
pub mod node;
mod passage;
#[cfg(feature = "mirage-node")]
mod retrace;
mod router;
mod section;
mod settings;
mod upstream;
mod watch;

pub use self::acting::Tx;
pub use self::agent::{Agent, Attempt};
pub use self::arrival::Arrival;
pub use self::cheats::Reading;
pub use self::classify::{Class, DiffClassifier};
pub use self::cow::CowState;
pub use self::dirty::DirtyStore;
pub use self::followed::{Divergence, Fate, Followed, Real};
pub use self::follower::Follower;
pub use self::hybrid::HybridDB;
pub use self::invariants::Invariant;
pub use self::live::{Poller, Progress};
pub use self::router::{
    Activity, Adapter, Catalog, Dropped, Kind, Network, Protocol, Route, Router, RouterOptions,
    Strategy,
};
pub use self::section::{Level, Secret, Section};
pub use self::settings::{Mode, Settings};
pub use self::upstream::{Check, Detail, Pin, Recordings, Upstream};
pub use self::watch::{Interest, WatchList, Watched};
