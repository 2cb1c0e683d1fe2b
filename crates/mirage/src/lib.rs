//! A local fork that keeps following its chain: upstream's state at one block, plus the
//! differences that local transactions have made.

mod acting;
mod action;
mod agent;
mod audit;
mod block_start;
mod cache;
mod cheats;
mod classify;
mod cow;
mod dirty;
mod executor;
mod fetched_block;
mod followed;
mod follower;
mod hybrid;
mod impersonation;
mod l1_fee;
mod live;
mod recordings;
mod retrace;
mod router;
mod section;
mod self_test;
mod settings;
pub mod strategy_file;

pub use self::acting::Tx;
pub use self::action::{Action, Actions, StateOverride};
pub use self::agent::{Agent, Attempt};
pub use self::cache::Pinned;
pub use self::cheats::Reading;
pub use self::classify::{Class, DiffClassifier};
pub use self::cow::CowState;
pub use self::dirty::{DirtyStore, Entry, Place};
pub use self::executor::Tracer;
pub use self::fetched_block::FetchedBlock;
pub use self::followed::{Divergence, Fate, Followed, Real};
pub use self::follower::{Checkpoint, Follower, Position, RECENT_BLOCKS, local_env};
pub use self::hybrid::HybridDB;
pub use self::impersonation::stand_in_signature;
pub use self::live::{Poller, Progress};
pub use self::recordings::Recordings;
pub use self::router::{
    Activity, Adapter, Catalog, Dropped, Interest, Kind, Network, Protocol, Route, Router,
    RouterOptions, Strategy, WatchList, WatchPolicy, Watched,
};
pub use self::section::{Level, Secret, Section};
pub use self::self_test::SelfTest;
pub use self::settings::{Mode, Settings};
