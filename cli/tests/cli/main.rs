//! The `shadowtest` command, driven as a user would, against real nodes and compilers.

mod builds;
mod certify;
mod chain;
mod common;
mod corpus;
mod dialects;
mod differences;
mod docs;
mod fetch;
mod fork;
mod fuzz;
mod gaps;
mod harness;
mod http;
mod init;
mod inspect;
mod installed;
mod mirage;
mod mutants;
mod packs;
mod parsers;
mod saved;
mod serve;
mod unknown_state;
mod upgrade;
mod verdicts;
