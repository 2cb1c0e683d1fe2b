//! `shadowtest mirage`, as a process that follows anvil or recordings.

mod base;
mod clients;
mod defi;
mod driven;
mod history;
mod keys;
mod markets;
mod methods;
mod operation;
mod resuming;
mod router;
mod rpc;
mod safety;
mod soak;
mod system;
mod tools;
mod upstream;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use alloy_primitives::{B256, U256};
use serde_json::{Value, json};
use shadowtest_testkit::{Anvil, Proxy, Reply, post};

use crate::common::Sandbox;

/// A running fork, which is killed when it is dropped.
struct Fork {
    process: Child,
    /// What it printed before it listened.
    greeting: String,
    chains: Vec<Client>,
}

/// Any node.
#[derive(Clone)]
struct Client(String);

/// A proxy before a node that can be made to fail.
struct Flaky {
    proxy: Proxy,
    down: Arc<AtomicBool>,
}

impl Fork {
    fn start(sandbox: &Sandbox, arguments: &[&str]) -> Self {
        Self::spawn(sandbox, sandbox.shadowtest(&["mirage", "--port", "0"]).args(arguments), 1)
    }

    fn following(sandbox: &Sandbox, url: &str, arguments: &[&str]) -> Self {
        Self::start(sandbox, &[&["--rpc-url", url, "--poll-ms", "5"], arguments].concat())
    }

    fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    fn spawn(sandbox: &Sandbox, command: &mut Command, chains: usize) -> Self {
        let errors =
            std::fs::File::options().create(true).append(true).open(sandbox.path("stderr"));
        let mut process = command.stdout(Stdio::piped()).stderr(errors.unwrap()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        let mut greeting = String::new();
        let mut listening = |_| {
            let mut lines = lines.by_ref().inspect(|line| greeting += &format!("{line}\n"));
            let url = lines.find_map(|line| Some(line.split_once("listening on ")?.1.to_owned()));
            Client(url.unwrap_or_else(|| panic!("it did not start: {}", sandbox.read("stderr"))))
        };
        let chains = (0..chains).map(&mut listening).collect();
        Self { process, greeting, chains }
    }
}

impl std::ops::Deref for Fork {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.chains[0]
    }
}

impl Drop for Fork {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Client {
    fn of(anvil: &Anvil) -> Self {
        Self(anvil.url.clone())
    }

    fn response(&self, method: &str, params: Value) -> Value {
        post(&self.0, &json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }))
    }

    #[track_caller]
    fn rpc(&self, method: &str, params: Value) -> Value {
        let mut response = self.response(method, params);
        assert!(response["error"].is_null(), "{method}: {}", response["error"]);
        response["result"].take()
    }

    #[track_caller]
    fn refuses(&self, method: &str, params: Value, words: &str) -> Value {
        let mut response = self.response(method, params);
        assert!(
            response["error"]["message"].as_str().is_some_and(|it| it.contains(words)),
            "{method}: {response}"
        );
        response["error"].take()
    }

    #[track_caller]
    fn send(&self, transaction: Value) -> B256 {
        parse(self.rpc("eth_sendTransaction", json!([transaction])))
    }

    #[track_caller]
    fn receipt(&self, hash: B256) -> Value {
        self.rpc("eth_getTransactionReceipt", json!([hash]))
    }

    #[track_caller]
    fn read(&self, call: Value) -> Vec<U256> {
        let answer: alloy_primitives::Bytes = parse(self.rpc("eth_call", json!([call])));
        answer.chunks(32).map(U256::from_be_slice).collect()
    }

    #[track_caller]
    fn balance(&self, address: alloy_primitives::Address) -> U256 {
        parse(self.rpc("eth_getBalance", json!([address, "latest"])))
    }

    #[track_caller]
    fn balance_at(&self, address: alloy_primitives::Address, block: u64) -> u64 {
        number(&self.rpc("eth_getBalance", json!([address, hex(block)])))
    }

    fn status(&self) -> Value {
        self.rpc("mirage_status", json!([]))
    }

    fn block(&self, id: impl Into<Value>) -> Value {
        self.rpc("eth_getBlockByNumber", json!([id.into(), false]))
    }

    /// Mines a block upstream, and waits until the fork has it.
    #[track_caller]
    fn step(&self, upstream: &Anvil) {
        upstream.mine();
        self.catch_up(upstream);
    }

    #[track_caller]
    fn catch_up(&self, upstream: &Anvil) {
        let head = Self::of(upstream).block("latest")["hash"].take();
        eventually(|| self.status()["hash"] == head);
    }
}

impl Flaky {
    fn before(url: &str) -> Self {
        let down = Arc::new(AtomicBool::new(false));
        let is_down = down.clone();
        let decide =
            move |request: &shadowtest_testkit::Request| match is_down.load(Ordering::Relaxed) {
                // A provider's error page may quote the path, with the key in it.
                true => Reply::Http(401, format!("no such key in {}", request.line)),
                false => Reply::Forward,
            };
        Self { proxy: Proxy::start(url, decide), down }
    }

    fn set_down(&self, down: bool) {
        self.down.store(down, Ordering::Relaxed);
    }
}

#[track_caller]
fn parse<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn hex(number: u64) -> String {
    format!("{number:#x}")
}

fn number(value: &Value) -> u64 {
    parse::<U256>(value.clone()).to()
}

/// The deadline is only there to end a test that has failed.
#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came to hold");
        std::thread::sleep(Duration::from_millis(3));
    }
}

/// The logged events of one kind, on any chain.
fn events(sandbox: &Sandbox, kind: &str) -> Vec<Value> {
    let files = sandbox.path(".mirage/logs").read_dir().unwrap();
    let text: String =
        files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let all = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    all.filter(|event| event["event"] == kind).collect()
}

/// Waits for the first such event, since a block is published before it is logged.
#[track_caller]
fn event(sandbox: &Sandbox, kind: &str) -> Value {
    eventually(|| !events(sandbox, kind).is_empty());
    events(sandbox, kind).remove(0)
}
