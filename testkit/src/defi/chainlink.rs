//! A Chainlink feed: the published flux aggregator behind the published proxy.

use alloy_primitives::Address;
use serde_json::Value;

use super::setup::{Setup, own, published};
use super::{action, list, query};
use crate::Anvil;

/// A feed with 8 decimals, on which one oracle's answer closes a round.
#[derive(Clone, Copy, Debug)]
pub struct Chainlink {
    /// What consumers read.
    pub proxy: Address,
    /// Keeps the rounds and emits their events. Of all contracts, only the proxy and the reporter
    /// may read it.
    pub aggregator: Address,
    /// The last account, which is an oracle and sends every answer.
    pub oracle: Address,
    reporter: Address,
}

impl Chainlink {
    /// The answer of round 1.
    pub const FIRST_ANSWER: i128 = 2_000 * 10_i128.pow(8);

    /// Deploys it, and reports round 1.
    pub fn deploy(anvil: &Anvil) -> Self {
        let mut setup = Setup::new(anvil);
        let code = |name| published(&format!("@chainlink/abi/v0.6/{name}.json"));
        let nobody = Address::ZERO;
        // No LINK, payment, timeout or validator, and any positive answer.
        let aggregator = setup.create(
            &code("AccessControlledAggregator"),
            "address,uint128,uint32,address,int256,int256,uint8,string",
            &[&nobody, &0, &0, &nobody, &1, &i128::MAX, &8, &"ETH / USD"],
        );
        let proxy = code("EACAggregatorProxy");
        let proxy = setup.create(&proxy, "address,address", &[&aggregator, &nobody]);
        let reporter = setup.create(&own("Reporter"), "address", &[&aggregator]);
        for reader in [proxy, reporter] {
            setup.call(aggregator, "addAccess(address)", &[&reader]);
        }
        let oracle = *anvil.accounts.last().unwrap();
        let oracles = list(&[oracle, reporter]);
        setup.call(
            aggregator,
            "changeOracles(address[],address[],address[],uint32,uint32,uint32)",
            &[&"[]", &oracles, &oracles, &1, &1, &0],
        );
        setup.mine();
        let feed = Self { proxy, aggregator, oracle, reporter };
        setup.send(feed.answer(Self::FIRST_ANSWER));
        setup.mine();
        feed
    }

    /// Reports the next round, through a contract that looks up its number.
    pub fn answer(&self, price: i128) -> Value {
        action(self.oracle, self.reporter, "report(int256)", &[&price])
    }

    /// Reports straight to the aggregator, and reverts unless `round` is the next.
    pub fn submit(&self, round: u32, price: i128) -> Value {
        action(self.oracle, self.aggregator, "submit(uint256,int256)", &[&round, &price])
    }

    /// Asks the proxy for its round, word 0, the answer, word 1, and its time, word 3.
    pub fn latest_round_data(&self) -> Value {
        query(self.proxy, "latestRoundData()", &[])
    }
}
