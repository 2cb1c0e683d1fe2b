//! A node as the chain that a fork follows. State is asked for by block hash (EIP-1898), so no
//! read can be from the other side of a reorganisation.

use alloy_primitives::{Address, B256, U64, U256};
use revm::bytecode::Bytecode;
use serde_json::json;

use super::Recorder;
use crate::error::Result;
use crate::mirage::{Pin, Upstream};
use crate::recording::Recording;
use crate::world::{Account, bytecode};

impl Upstream for Recorder {
    fn head(&self) -> Result<u64> {
        Ok(self.node.call::<U64>("eth_blockNumber", json!([]))?.to())
    }

    fn hash(&self, number: u64) -> Result<Option<B256>> {
        self.node.block_hash(number).map(Some)
    }

    fn block(&self, number: u64) -> Result<Recording> {
        Self::block(self, number)
    }

    fn account(&self, after: Pin, address: Address) -> Result<Option<(Account, Option<Bytecode>)>> {
        let params = || json!([address, { "blockHash": after.hash }]);
        let code = bytecode(self.node.call("eth_getCode", params())?);
        let account = Account {
            balance: self.node.call("eth_getBalance", params())?,
            nonce: self.node.call::<U64>("eth_getTransactionCount", params())?.to(),
            code_hash: code.hash_slow(),
        };
        Ok(Some((account, Some(code))))
    }

    fn slot(&self, after: Pin, address: Address, slot: U256) -> Result<Option<U256>> {
        let params = json!([address, B256::from(slot), { "blockHash": after.hash }]);
        self.node.call("eth_getStorageAt", params).map(Some)
    }
}
