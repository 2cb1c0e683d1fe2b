//! A node as the chain that a fork follows. State is asked for by block hash (EIP-1898), so no
//! read can be from the other side of a reorganisation.

use std::thread::{self, ScopedJoinHandle};

use alloy_primitives::{Address, B256, U64, U256};
use revm::bytecode::Bytecode;
use serde_json::json;
use shadowtest_evm::{Account, Error, Result, bytecode};
use shadowtest_recording::json::BlockJson;
use shadowtest_recording::{Block, Detail, Pin, Recording, TraceCheck, Upstream};

use super::{AttemptError, Recorder, Wanted};

impl Upstream for Recorder {
    fn head(&self) -> Result<u64> {
        Ok(self.node.call::<U64>("eth_blockNumber", json!([]))?.to())
    }

    fn header(&self, number: u64) -> Result<Option<Block>> {
        let fields = self.node.call("eth_getBlockByNumber", json!([U64::from(number), false]))?;
        let block = BlockJson::new(fields).block(self.node.chain_id()?);
        block.map(Some).map_err(|cause| self.blame(number, &cause))
    }

    fn block(&self, number: u64, detail: Detail) -> Result<Recording> {
        match detail {
            Detail::Receipts => self.with_early_receipts(number).map_err(|error| match error {
                AttemptError::Error(error) => self.blame(number, &error.to_string()),
                AttemptError::Inconsistent(cause) => self.blame(number, &cause),
            }),
            Detail::Traces => self.whole(number, Wanted::Mended),
        }
    }

    fn unchecked(&self, number: u64, check: TraceCheck<'_>) -> Result<Option<Recording>> {
        if !self.wants_traces {
            return Ok(None);
        }
        self.with_arriving_traces(number, check).or_else(|error| match error {
            AttemptError::Error(error) => Err(self.blame(number, &error.to_string())),
            AttemptError::Inconsistent(_) => Ok(None),
        })
    }

    fn account(&self, after: Pin, address: Address) -> Result<Option<(Account, Option<Bytecode>)>> {
        let params = || json!([address, { "blockHash": after.hash }]);
        thread::scope(|scope| {
            let [balance, nonce] = ["eth_getBalance", "eth_getTransactionCount"]
                .map(|method| scope.spawn(move || self.node.call::<U256>(method, params())));
            let code = bytecode(self.node.call("eth_getCode", params())?);
            let (balance, nonce) = (join(balance)?, join(nonce)?.saturating_to());
            Ok(Some((Account { balance, nonce, code_hash: code.hash_slow() }, Some(code))))
        })
    }

    fn slot(&self, after: Pin, address: Address, slot: U256) -> Result<Option<U256>> {
        let params = json!([address, B256::from(slot), { "blockHash": after.hash }]);
        self.node.call("eth_getStorageAt", params).map(Some)
    }

    fn hash(&self, number: u64) -> Result<Option<B256>> {
        self.node.block_hash(number).map(Some)
    }
}

impl Recorder {
    pub(crate) fn with_early_receipts(&self, number: u64) -> Result<Recording, AttemptError> {
        thread::scope(|scope| {
            let ask = || self.node.ask_if_there("eth_getBlockReceipts", json!([U64::from(number)]));
            let asked = scope.spawn(ask);
            self.with_receipts(number, || join(asked).ok()?)
        })
    }

    fn blame(&self, number: u64, cause: &str) -> Error {
        Error::Node(format!("block {number}: {}", self.node.scrub(cause)))
    }
}

pub(crate) fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
