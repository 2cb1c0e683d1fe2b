//! The fork as a recording_set, following recordings and anvil.

mod agent;
mod following;
mod recorded;
mod traces;
mod uniswap;
mod watch_list;

use std::sync::Arc;

use alloy_primitives::{Address, Log, U256};
use serde_json::Value;
use shadowtest::mirage::{Followed, Follower, Mode, Settings, Tx};
use shadowtest::node::{Node, Recorder};
use shadowtest::{Key, State};

const TRADER: Address = Address::repeat_byte(0x77);
const ETHER: u128 = 10_u128.pow(18);

fn word(state: &dyn State, key: Key) -> U256 {
    state.value(key).unwrap().unwrap_or_default()
}

fn receipts(block: &Followed) -> Vec<Option<(u64, Vec<Log>)>> {
    let local = block.local.iter().map(|(tx, _)| Some(&tx.outcome));
    let outcomes = local.chain(block.real.iter().map(|real| real.outcome()));
    outcomes.map(|outcome| outcome.map(|it| (it.gas_used, it.logs.clone()))).collect()
}

pub(crate) fn recorder(url: &str) -> Recorder {
    Recorder::new(Node::new(url).unwrap(), Default::default(), true)
}

fn on_node(url: &str, settings: Settings) -> Follower {
    let upstream = recorder(url);
    Follower::near_head(Arc::new(upstream), 0, settings).unwrap()
}

pub(crate) fn in_mode(mode: Mode) -> Settings {
    Settings { mode, ..Settings::default() }
}

/// One of the testkit's actions or queries.
pub(crate) fn tx(action: &Value) -> Tx {
    let field =
        |name| action[name].as_str().unwrap_or("0x0000000000000000000000000000000000000000");
    Tx::raw(
        field("from").parse().unwrap(),
        field("to").parse().unwrap(),
        field("data").parse().unwrap(),
    )
}

fn read(fork: &Follower, query: Value) -> Vec<U256> {
    fork.call(&tx(&query)).unwrap().output.chunks(32).map(U256::from_be_slice).collect()
}

fn catch_up(fork: &mut Follower) -> Vec<Followed> {
    std::iter::from_fn(|| fork.step().unwrap()).collect()
}

fn deposit(fork: &mut Follower, vault: Address) {
    fork.send(&Tx::call(TRADER, vault, "deposit()", &[]).unwrap().paying(U256::from(ETHER)))
        .unwrap();
}
