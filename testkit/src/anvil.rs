//! A real anvil on loopback, which mines only when told to.

use std::fmt::Display;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::RwLock;

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use serde_json::{Value, json};
use shadowtest::node::Node;

use crate::tools;

/// anvil can deadlock if it mines while it traces, so a proxy's traces wait for [`Anvil::rpc`].
pub(crate) static CHANGING: RwLock<()> = RwLock::new(());

/// A running anvil, which stops when it is dropped.
#[derive(Debug)]
pub struct Anvil {
    /// Where it listens.
    pub url: String,
    /// Its funded and unlocked accounts.
    pub accounts: Vec<Address>,
    node: Node,
    process: Child,
}

impl Anvil {
    /// Starts it with these further arguments.
    pub fn start(arguments: &[&str]) -> Self {
        let mut command = tools::command("anvil");
        command.args(["--port", "0", "--no-mining"]).args(arguments);
        // A fork is left as users run it.
        if !arguments.contains(&"--fork-url") {
            command.args(["--order", "fifo", "--timestamp", "1780000000"]);
        }
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        let address = lines.find_map(|line| Some(line.strip_prefix("Listening on ")?.to_owned()));
        // It logs every request, and would block on a full pipe.
        std::thread::spawn(move || lines.count());
        let url = format!("http://{}", address.expect("anvil did not start"));
        let node = Node::new(&url).unwrap();
        let accounts = node.call("eth_accounts", json!([])).unwrap();
        Self { url, accounts, node, process }
    }

    /// Ends the process.
    pub fn stop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Calls a method. Those that answer with null give null.
    pub fn rpc(&self, method: &str, params: Value) -> Value {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let mut response = {
            let _alone = CHANGING.write();
            crate::proxy::post(&self.url, &request)
        };
        assert!(response["error"].is_null(), "{method}: {}", response["error"]);
        response["result"].take()
    }

    /// Queues a transaction, with ample gas unless it names its own.
    pub fn send(&self, mut transaction: Value) -> B256 {
        if transaction["gas"].is_null() {
            transaction["gas"] = json!(U64::from(1_000_000));
        }
        self.node.call("eth_sendTransaction", json!([transaction])).unwrap()
    }

    /// Queues a call from the first account.
    pub fn call(&self, to: Address, signature: &str, arguments: &[&dyn Display]) -> B256 {
        self.send(
            json!({ "from": self.accounts[0], "to": to, "data": calldata(signature, arguments) }),
        )
    }

    /// The words that a call answers with at the latest block.
    pub fn read(&self, call: Value) -> Vec<U256> {
        let answer: Bytes = self.node.call("eth_call", json!([call, "latest"])).unwrap();
        answer.chunks(32).map(U256::from_be_slice).collect()
    }

    /// Creates a contract from the first account, in a block of its own.
    pub fn deploy(&self, creation: &[u8], arguments: &[Address], value: U256) -> Address {
        let words = arguments.iter().flat_map(|address| address.into_word());
        let data: Bytes = creation.iter().copied().chain(words).collect();
        let hash = self.send(json!({ "from": self.accounts[0], "data": data, "value": value, "gas": U64::from(5_000_000) }));
        self.mine();
        let receipt = self.rpc("eth_getTransactionReceipt", json!([hash]));
        assert_eq!(receipt["status"], "0x1", "the deployment failed");
        serde_json::from_value(receipt["contractAddress"].clone()).unwrap()
    }

    /// Mines what is queued, and returns the block's number.
    pub fn mine(&self) -> u64 {
        self.rpc("anvil_mine", json!([U64::ONE, U64::from(12)]));
        self.node.call::<U64>("eth_blockNumber", json!([])).unwrap().to()
    }

    /// Queues a transaction through `cast send`, which can sign blobs and authorisations.
    pub fn cast_send(&self, account: usize, arguments: &[&str]) -> B256 {
        let mut cast = tools::command("cast");
        cast.args([
            "send",
            "--async",
            "--gas-limit",
            "500000",
            "--rpc-url",
            &self.url,
            "--mnemonic",
            MNEMONIC,
        ]);
        let printed =
            tools::run(cast.args(["--mnemonic-index", &account.to_string()]).args(arguments));
        printed.trim().parse().unwrap()
    }
}

/// What anvil derives its accounts from.
pub const MNEMONIC: &str = "test test test test test test test test test test test junk";

impl Drop for Anvil {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The calldata of a function with these arguments.
pub fn calldata(signature: &str, arguments: &[&dyn Display]) -> Bytes {
    shadowtest::calldata(signature, arguments).unwrap()
}
