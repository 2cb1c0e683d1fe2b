//! Morpho Blue, compiled from its published source with the mock oracle and rates beside it.

use std::sync::LazyLock;

use alloy_primitives::{Address, B256};
use serde_json::{Value, json};

use super::setup::{Setup, own};
use super::{DEPTH, Tokens, UNIT, action, hash_of, query};
use crate::{Anvil, Contracts, tools};

/// The type of a market's parameters: its loan and collateral tokens, oracle, rates and limit.
const MARKET: &str = "(address,address,address,address,uint256)";
/// How much of its collateral's value an account may owe.
const LIMIT: u128 = UNIT * 8 / 10;

static CONTRACTS: LazyLock<Contracts> = LazyLock::new(|| {
    let source = tools::FOLDER.join("node_modules/@morpho-org/morpho-blue/src");
    Contracts::compile_with("solc-0.8.19", json!({ "evmVersion": "paris" }), &source)
});

/// Two markets, which lend up to 80% of collateral at a yearly rate equal to their utilisation.
///
/// Market 0 lends `token0` against `token1`, and market 1 the reverse, both at a price of 1.
#[derive(Clone, Debug)]
pub struct Morpho {
    /// Holds the state and the tokens of both. Every account has approved it.
    pub address: Address,
    /// The markets' ids.
    pub ids: [B256; 2],
    markets: [String; 2],
    exit: Address,
}

impl Morpho {
    /// Deploys both. In each, the first account supplies a million tokens and borrows half of them.
    pub fn deploy(anvil: &Anvil, tokens: &Tokens) -> Self {
        let mut setup = Setup::new(anvil);
        let owner = setup.owner;
        let address = setup.create(&CONTRACTS.creation("Morpho"), "address", &[&owner]);
        let rates = setup.create(&CONTRACTS.creation("IrmMock"), "", &[]);
        let oracle = setup.create(&CONTRACTS.creation("OracleMock"), "", &[]);
        let exit = setup.create(&own("Exit"), "", &[]);
        setup.call(oracle, "setPrice(uint256)", &[&(UNIT * UNIT)]);
        setup.call(address, "enableIrm(address)", &[&rates]);
        setup.call(address, "enableLltv(uint256)", &[&LIMIT]);
        tokens.approve(&mut setup, address);

        let markets = [(tokens.token0, tokens.token1), (tokens.token1, tokens.token0)]
            .map(|(lent, collateral)| format!("({lent},{collateral},{oracle},{rates},{LIMIT})"));
        let ids = markets.each_ref().map(|market| hash_of(MARKET, market));
        let morpho = Self { address, ids, markets, exit };
        for (market, parameters) in morpho.markets.iter().enumerate() {
            setup.call(address, &format!("createMarket({MARKET})"), &[parameters]);
            setup.send(morpho.supply(owner, market, DEPTH));
            setup.send(morpho.supply_collateral(owner, market, DEPTH));
            setup.send(morpho.borrow(owner, market, DEPTH / 2));
        }
        setup.mine();
        for account in &anvil.accounts {
            setup.send(action(
                *account,
                address,
                "setAuthorization(address,bool)",
                &[&exit, &true],
            ));
        }
        setup.mine();
        morpho
    }

    /// Lends to a market.
    pub fn supply(&self, from: Address, market: usize, assets: u128) -> Value {
        self.pay("supply", from, market, assets)
    }

    /// Takes some of that back.
    pub fn withdraw(&self, from: Address, market: usize, assets: u128) -> Value {
        self.take("withdraw", from, market, assets)
    }

    /// Takes all of it back with its interest, through a contract that looks up the shares.
    pub fn withdraw_all(&self, from: Address, market: usize) -> Value {
        let signature = format!("withdrawAll(address,{MARKET})");
        action(from, self.exit, &signature, &[&self.address, &self.markets[market]])
    }

    /// Puts up collateral.
    pub fn supply_collateral(&self, from: Address, market: usize, assets: u128) -> Value {
        let signature = format!("supplyCollateral({MARKET},uint256,address,bytes)");
        action(from, self.address, &signature, &[&self.markets[market], &assets, &from, &"0x"])
    }

    /// Borrows against that collateral.
    pub fn borrow(&self, from: Address, market: usize, assets: u128) -> Value {
        self.take("borrow", from, market, assets)
    }

    /// Pays some of that back, and reverts if it is more than the debt.
    pub fn repay(&self, from: Address, market: usize, assets: u128) -> Value {
        self.pay("repay", from, market, assets)
    }

    /// Adds the interest since the market's last update to its totals.
    pub fn accrue_interest(&self, from: Address, market: usize) -> Value {
        action(from, self.address, &format!("accrueInterest({MARKET})"), &[&self.markets[market]])
    }

    /// Asks for a market's supplied assets and shares, words 0 and 1, its borrowed assets and
    /// shares, words 2 and 3, and the time of its last update, word 4.
    pub fn market(&self, id: B256) -> Value {
        query(self.address, "market(bytes32)", &[&id])
    }

    /// Asks for an account's supply shares, borrow shares and collateral, which are words 0 to 2.
    pub fn position(&self, id: B256, user: Address) -> Value {
        query(self.address, "position(bytes32,address)", &[&id, &user])
    }

    fn pay(&self, function: &str, from: Address, market: usize, assets: u128) -> Value {
        let signature = format!("{function}({MARKET},uint256,uint256,address,bytes)");
        action(from, self.address, &signature, &[&self.markets[market], &assets, &0, &from, &"0x"])
    }

    fn take(&self, function: &str, from: Address, market: usize, assets: u128) -> Value {
        let signature = format!("{function}({MARKET},uint256,uint256,address,address)");
        action(from, self.address, &signature, &[&self.markets[market], &assets, &0, &from, &from])
    }
}
