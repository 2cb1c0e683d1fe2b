//! The lowest layer of shadowtest: partial state, the one executor, and the rules of each chain.
//!
//! [`exec::execute`] runs a transaction on a [`State`], in which a value may be unknown, and gives
//! its effects as an [`Outcome`].

pub mod abi;
mod account;
mod chain_spec;
mod error;
pub mod exec;
mod fork;
mod mid_block;
mod outcome;
mod parallel;
mod reads;
mod rules;
mod world;

pub use self::account::{Account, Field, Key, Slot, Transient, Unknown};
pub use self::chain_spec::{
    CLOSING_CALLS, ChainSpec, OPENING_CALLS, RollupSpec, is_system_contract,
};
pub use self::error::{At, Error, Result};
pub use self::mid_block::MidBlockState;
pub use self::outcome::{Difference, Outcome, Sides};
pub use self::parallel::{
    ScheduledTx, Speculation, execute_block, lock, sequentially, speculate, threads_for,
};
pub use self::reads::{Read, noting};
pub use self::rules::{EvmEnv, Rules};
pub use self::world::{ByLength, Code, State, World, WorldJson, bytecode, word_or_empty};
