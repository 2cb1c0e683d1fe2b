//! Local state as anvil dumps and loads it: JSON, compressed with gzip.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use itertools::{Itertools, chain};
use serde::{Deserialize, Serialize};
use serde_json::json;
use shadowtest_evm::{Account, Field, Result, State, is_system_contract};
use shadowtest_mirage::Follower;

use super::{Request, Table};
use crate::errors::{Answer, failure, invalid};
use crate::node::chain::Pace;

/// The most that a dump may hold once it has been unpacked.
const MAX_BYTES: u64 = 256 << 20;

pub(super) const METHODS: Table = &[("dumpState", dump), ("loadState", load)];

#[derive(Serialize, Deserialize)]
struct Dump {
    accounts: BTreeMap<Address, DumpedAccount>,
    /// anvil gives its time here, but loads that only together with its blocks.
    block: Option<DumpedBlock>,
    best_block_number: Option<U64>,
    timestamp: Option<U64>,
}

#[derive(Serialize, Deserialize)]
struct DumpedAccount {
    nonce: u64,
    balance: U256,
    code: Bytes,
    storage: BTreeMap<B256, B256>,
}

#[derive(Serialize, Deserialize)]
struct DumpedBlock {
    timestamp: U64,
}

fn dump(request: &Request<'_>) -> Answer {
    let (fork, mut accounts) = (&request.chain.fork, BTreeMap::new());
    let local = fork.state().differences();
    let owners = chain(local.accounts().map(|it| it.0), local.slots().map(|((owner, _), _)| owner));
    // The system contracts hold this chain's own blocks, which are not dumped.
    for address in owners.filter(|address| !is_system_contract(*address)).unique() {
        let Account { nonce, balance, .. } =
            fork.state().account(address)?.unwrap_or(Account::EMPTY);
        let (code, storage) = (code_of(fork, address)?, BTreeMap::new());
        accounts.insert(address, DumpedAccount { nonce, balance, code, storage });
    }
    for ((address, slot), word) in local.slots() {
        accounts
            .entry(address)
            .and_modify(|account| _ = account.storage.insert(slot.into(), word.into()));
    }
    let timestamp = Some(U64::from(fork.head().header.timestamp));
    let (text, mut packed) = (
        json!(Dump { accounts, block: None, best_block_number: None, timestamp }).to_string(),
        Vec::new(),
    );
    let read = GzEncoder::new(text.as_bytes(), Compression::default()).read_to_end(&mut packed);
    read.map_err(|cause| failure(cause.to_string()))?;
    Ok(json!(Bytes::from(packed)))
}

fn load(request: &Request<'_>) -> Answer {
    let given: Bytes = request.args.get(0)?;
    let dump: Result<Dump, _> = match given.starts_with(&[0x1f, 0x8b]) {
        true => serde_json::from_reader(BufReader::new(GzDecoder::new(&given[..]).take(MAX_BYTES))),
        false => serde_json::from_slice(&given),
    };
    let dump = dump.map_err(|cause| {
        invalid(format!("not a state dump of at most {} MiB: {cause}", MAX_BYTES >> 20))
    })?;
    request.update(|chain| {
        let accounts =
            dump.accounts.into_iter().filter(|(address, _)| !is_system_contract(*address));
        for (address, account) in accounts {
            load_account(&mut chain.fork, address, account)?;
        }
        // Contracts that hold a time would find it in the future.
        let time = dump.timestamp.or(dump.block.map(|block| block.timestamp)).unwrap_or_default();
        if chain.pace() == Pace::Detached && chain.controls.clock() < time.to() {
            chain.controls.set_clock(time.to());
        }
        Ok(true)
    })
}

/// An account that is as the fork has it is left alone, so that it goes on following upstream.
fn load_account(fork: &mut Follower, address: Address, dumped: DumpedAccount) -> Result<()> {
    if fork.state().value((address, Field::Balance))? != Some(dumped.balance) {
        fork.fund(address, dumped.balance)?;
    }
    if fork.word((address, Field::Nonce))? != U256::from(dumped.nonce) {
        fork.set((address, Field::Nonce), U256::from(dumped.nonce))?;
    }
    if code_of(fork, address)? != dumped.code {
        fork.set_code(address, dumped.code)?;
    }
    dumped
        .storage
        .into_iter()
        .try_for_each(|(slot, word)| fork.set((address, Field::Slot(slot.into())), word.into()))
}

fn code_of(fork: &Follower, address: Address) -> Result<Bytes> {
    let code = fork.state().code(fork.word((address, Field::Code))?.into())?;
    Ok(code.map(|code| code.original_bytes()).unwrap_or_default())
}
