//! The code that a deployment needs, and its transactions, many to a block.

use std::fmt::Display;
use std::fs;
use std::sync::LazyLock;

use alloy_primitives::{Address, B256, Bytes, U64};
use serde_json::{Value, json};

use super::{action, encode};
use crate::{Anvil, Contracts, tools};

/// The creation code of a contract in `testkit/contracts`.
pub(super) fn own(name: &str) -> Bytes {
    static CONTRACTS: LazyLock<Contracts> =
        LazyLock::new(|| Contracts::compile(&tools::repository().join("testkit/contracts")));
    CONTRACTS.creation(name)
}

/// A package's artifact.
pub(super) fn artifact(path: &str) -> Value {
    let text = fs::read(tools::FOLDER.join("node_modules").join(path)).unwrap();
    serde_json::from_slice(&text).unwrap()
}

/// The creation code in one, whether Hardhat or Foundry wrote it.
pub(super) fn published(path: &str) -> Bytes {
    let code = &artifact(path)["bytecode"];
    code.get("object").unwrap_or(code).as_str().unwrap().parse().unwrap()
}

/// Queued transactions, all of which must succeed. The first account sends calls and creations.
pub(super) struct Setup<'a> {
    pub(super) anvil: &'a Anvil,
    pub(super) owner: Address,
    queued: Vec<B256>,
}

impl<'a> Setup<'a> {
    pub(super) fn new(anvil: &'a Anvil) -> Self {
        Self { anvil, owner: anvil.accounts[0], queued: Vec::new() }
    }

    pub(super) fn send(&mut self, mut transaction: Value) -> B256 {
        transaction["gas"] = json!(U64::from(8_000_000));
        let hash = self.anvil.send(transaction);
        self.queued.push(hash);
        hash
    }

    pub(super) fn call(&mut self, to: Address, signature: &str, arguments: &[&dyn Display]) {
        self.send(action(self.owner, to, signature, arguments));
    }

    /// Queues a creation whose constructor takes these `types`, and says where it will be.
    pub(super) fn create(
        &mut self,
        code: &[u8],
        types: &str,
        arguments: &[&dyn Display],
    ) -> Address {
        let data = Bytes::from([code, &encode(types, arguments)].concat());
        let hash = self.send(json!({ "from": self.owner, "data": data }));
        let nonce = self.anvil.rpc("eth_getTransactionByHash", json!([hash]))["nonce"].take();
        self.owner.create(serde_json::from_value::<U64>(nonce).unwrap().to())
    }

    /// Mines as many blocks as the queue needs.
    pub(super) fn mine(&mut self) {
        for hash in self.queued.drain(..) {
            let status =
                || self.anvil.rpc("eth_getTransactionReceipt", json!([hash]))["status"].take();
            if status() != "0x1" {
                self.anvil.mine();
                assert_eq!(
                    status(),
                    "0x1",
                    "{}",
                    self.anvil.rpc("trace_transaction", json!([hash]))
                );
            }
        }
    }

    /// Mines the queue, and reads the address that a call then answers with.
    pub(super) fn address(&mut self, call: Value) -> Address {
        self.mine();
        Address::from_word(self.anvil.read(call)[0].into())
    }
}
