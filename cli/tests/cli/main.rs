//! The `shadowtest` command, driven as a user would, against real nodes and compilers.

mod builds;
mod certify;
mod chain;
mod common;
mod corpus;
mod dialects;
mod fetch;
mod fork;
mod fuzz;
mod harness;
mod init;
mod inspect;
mod mirage;
mod mutants;
mod packs;
mod serve;
mod unknown_state;
mod verdicts;
