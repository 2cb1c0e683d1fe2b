//! A node as the chain that a fork follows. State is asked for by block hash (EIP-1898), so no
//! read can be from the other side of a reorganisation.

use std::thread::{self, ScopedJoinHandle};

use alloy_primitives::{Address, B256, U64, U256};
use revm::bytecode::Bytecode;
use serde_json::json;

use super::Recorder;
use super::record::Setback;
use crate::error::{Error, Result};
use crate::mirage::{Detail, Pin, Upstream};
use crate::recording::json::{Accounts, BlockJson, Codes, DiffJson};
use crate::recording::{Block, Recording, parse};
use crate::world::{Account, bytecode};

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
        let quickly = match detail {
            Detail::Receipts => self.with_receipts(number),
            Detail::Traces if self.uses_traces() => self.with_unchecked_traces(number),
            _ => return Self::block(self, number),
        };
        quickly.or_else(|setback| match setback {
            Setback::Error(error) => Err(self.blame(number, &error.to_string())),
            Setback::Inconsistent(cause) if detail == Detail::Receipts => {
                Err(self.blame(number, &cause))
            }
            Setback::Inconsistent(_) => Self::block(self, number),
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
    /// Asks for all parts of a block at once, and runs none of its transactions.
    fn with_unchecked_traces(&self, number: u64) -> Result<Recording, Setback> {
        let (recording, [pre, diff]) = thread::scope(|scope| {
            let traces =
                [false, true].map(|diff| scope.spawn(move || self.block_trace(number, diff)));
            (self.with_receipts(number), traces.map(join))
        });
        let (mut recording, pre, diff) =
            (recording?, pre?.unwrap_or_default(), diff?.unwrap_or_default());
        let Recording { block, transactions, .. } = &mut recording;
        if transactions.is_empty() {
            return Ok(recording);
        }
        let (attached, hash) = thread::scope(|scope| {
            let beside = scope.spawn(|| (parse(&diff), self.node.block_hash(number)));
            let codes = &mut Codes::default();
            let attached =
                parse(&pre).and_then(|pre| Accounts::attach_all(pre, transactions, codes));
            let (diff, hash) = join(beside);
            let attach = |()| DiffJson::attach_all(diff?, transactions, block, codes);
            (attached.and_then(attach), hash)
        });
        attached.map_err(Setback::Inconsistent)?;
        // The traces were asked for by number, so they are this block's only if it still is.
        if hash? == block.hash { Ok(recording) } else { Err(Setback::Inconsistent(String::new())) }
    }

    fn blame(&self, number: u64, cause: &str) -> Error {
        Error::Node(format!("block {number}: {}", self.node.scrub(cause)))
    }
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
