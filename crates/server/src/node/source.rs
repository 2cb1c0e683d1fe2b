//! Upstream as the node sees it: a chain to follow, which also knows what came before the fork.

use alloy_primitives::{Address, B256, U64, U256};
use alloy_rpc_types_eth::Filter;
use revm::bytecode::Bytecode;
use serde_json::{Value, json};
use shadowtest_evm::{Account, Error, Result};
use shadowtest_mirage::Recordings;
use shadowtest_recording::{
    Block, Detail, Focus, Pin, Recording, RecordingSet, TraceCheck, Upstream,
};
use shadowtest_rpc::{Node, Recorder};
use tokio::task::block_in_place;

use super::launch::Launch;

/// Attempts for each request. They are few: the follower retries anyway, and clients are waiting.
const ATTEMPTS: u32 = 5;

#[derive(Debug)]
pub(super) enum UpstreamSource {
    Node(Box<Recorder>),
    Recorded(Box<Recordings>),
}

impl UpstreamSource {
    pub(super) fn open(launch: &Launch) -> Result<Self> {
        if let Some(url) = &launch.section.rpc_url {
            let node = Node::new(&launch.reveal(url)?)?.with_attempts(ATTEMPTS);
            return Ok(Self::Node(Recorder::new(node, launch.rules.clone(), true).into()));
        }
        if launch.fixtures.is_empty() {
            return Err(Error::Config(
                "there is nothing to follow: give --rpc-url or --fixtures".into(),
            ));
        }
        let recordings = RecordingSet::open(&launch.fixtures, &launch.rules, &Focus::All);
        if let Some(file) = recordings.unreadable.first() {
            return Err(file.error.clone());
        }
        let among = |first| Recordings::among(&recordings.readable, first);
        let after = launch.section.from_block;
        let run = among(after.map(|after| after.saturating_add(1))).or_else(|_| among(after));
        Ok(Self::Recorded(run?.into()))
    }

    pub(super) fn node(&self) -> Option<&Recorder> {
        if let Self::Node(recorder) = self { Some(recorder) } else { None }
    }

    pub(super) fn take_requests(&self) -> u64 {
        self.node().map_or(0, |recorder| recorder.node.take_requests())
    }

    /// The first block whose transactions it has.
    pub(super) fn first_block(&self) -> u64 {
        if let Self::Recorded(run) = self { run.start() + 1 } else { 0 }
    }

    /// Its chain id, and the hash of its first block, which tells two chains with one id apart.
    pub(super) fn identify(&self) -> Result<(u64, Option<B256>)> {
        // A gateway may know the chain's id while the node behind it is down.
        self.head()?;
        match self {
            Self::Node(recorder) => {
                let genesis = self.hash_on_node(0)?;
                Ok((recorder.node.chain_id()?, genesis))
            }
            Self::Recorded(run) => {
                let id = run.header(run.start())?.unwrap_or_default().chain_id;
                Ok((id, run.hash(run.start() + 1)?))
            }
        }
    }

    /// The hash that the node gives its block `number`, if it has that block.
    pub(super) fn hash_on_node(&self, number: u64) -> Result<Option<B256>> {
        let block = self.ask_node("eth_getBlockByNumber", json!([U64::from(number), false]))?;
        Ok(block["hash"].as_str().and_then(|hash| hash.parse().ok()))
    }

    /// The id of its instance, if it is a development node.
    pub(super) fn instance(&self) -> Result<Option<B256>> {
        let metadata = self.ask_node("anvil_metadata", json!([]))?;
        Ok(metadata["instanceId"].as_str().and_then(|id| id.parse().ok()))
    }

    /// The node's answer, or null if it has none or upstream is not a node.
    pub(super) fn ask_node(&self, method: &str, params: Value) -> Result<Value> {
        let Some(Recorder { node, .. }) = self.node() else { return Ok(Value::Null) };
        Ok(block_in_place(|| node.ask_if_there(method, params))?.unwrap_or_default())
    }

    /// The number of the block that has the transaction with this hash.
    pub(super) fn find_transaction(&self, hash: B256) -> Result<Option<u64>> {
        match self {
            Self::Node(_) => {
                self.number_in("eth_getTransactionByHash", json!([hash]), "blockNumber")
            }
            Self::Recorded(run) => {
                Ok(run.find(|block| block.listed().iter().any(|tx| tx.hash == hash)))
            }
        }
    }

    pub(super) fn find_block(&self, hash: B256) -> Result<Option<u64>> {
        match self {
            Self::Node(_) => self.number_in("eth_getBlockByHash", json!([hash, false]), "number"),
            Self::Recorded(run) => {
                Ok(run.find(|block| block.block().is_ok_and(|it| it.hash == hash)))
            }
        }
    }

    /// Upstream's own logs, if asking is quicker than going through its blocks.
    pub(super) fn logs(&self, filter: &Filter) -> Result<Option<Vec<Value>>> {
        self.node().map(|recorder| recorder.node.call("eth_getLogs", json!([filter]))).transpose()
    }

    fn number_in(&self, method: &str, params: Value, field: &str) -> Result<Option<u64>> {
        let found = self.ask_node(method, params)?;
        Ok(found[field].as_str().and_then(|number| Some(number.parse::<U64>().ok()?.to())))
    }

    /// State is read on the server's async threads, so a request to the node must not block them.
    fn ask<T>(&self, question: impl FnOnce(&dyn Upstream) -> T) -> T {
        match self {
            Self::Node(recorder) => block_in_place(|| question(&**recorder)),
            Self::Recorded(run) => question(&**run),
        }
    }
}

impl Upstream for UpstreamSource {
    fn head(&self) -> Result<u64> {
        self.ask(|upstream| upstream.head())
    }

    fn header(&self, number: u64) -> Result<Option<Block>> {
        self.ask(|upstream| upstream.header(number))
    }

    fn block(&self, number: u64, detail: Detail) -> Result<Recording> {
        self.ask(|upstream| upstream.block(number, detail))
    }

    fn unchecked(&self, number: u64, check: TraceCheck<'_>) -> Result<Option<Recording>> {
        self.ask(|upstream| upstream.unchecked(number, check))
    }

    fn account(&self, after: Pin, address: Address) -> Result<Option<(Account, Option<Bytecode>)>> {
        self.ask(|upstream| upstream.account(after, address))
    }

    fn slot(&self, after: Pin, address: Address, slot: U256) -> Result<Option<U256>> {
        self.ask(|upstream| upstream.slot(after, address, slot))
    }

    fn hash(&self, number: u64) -> Result<Option<B256>> {
        self.ask(|upstream| upstream.hash(number))
    }
}
