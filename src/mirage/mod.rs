//! A local fork that keeps following its chain: upstream's state at one block, plus the
//! differences that local transactions have made.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use shadowtest::mirage::{Follower, Recordings, Settings};
//! use shadowtest::primitives::{Address, U256};
//! use shadowtest::recording::{Focus, Library};
//! use shadowtest::Field;
//!
//! let library = Library::open(&["fixtures".into()], &Default::default(), &Focus::All);
//! let upstream = Recordings::new(&library.recordings)?;
//! let start = upstream.start();
//! let settings = Settings { unknown_is_empty: true, ..Settings::default() };
//! let mut fork = Follower::new(Arc::new(upstream), start, settings)?;
//! fork.set((Address::repeat_byte(1), Field::Balance), U256::from(10))?;
//! while let Some(block) = fork.step()? {
//!     println!("{}: {} diverge", block.pin.number, block.divergences().count());
//! }
//! # Ok::<(), shadowtest::Error>(())
//! ```

mod block;
mod cow;
mod dirty;
mod follower;
mod hybrid;
mod upstream;

pub use self::block::{Divergence, Followed, Real};
pub use self::cow::CowState;
pub use self::dirty::DirtyStore;
pub use self::follower::{Follower, Mode, Settings};
pub use self::hybrid::HybridDB;
pub use self::upstream::{Pin, Recordings, Upstream};
