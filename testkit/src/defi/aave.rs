//! Aave V3: the published pool and tokens behind their proxies, with the mock oracle beside them.

use std::fmt::Display;

use alloy_primitives::{Address, Bytes, hex};
use serde_json::Value;

use super::setup::{Setup, artifact};
use super::{DEPTH, Tokens, UNIT, action, query};
use crate::Anvil;

/// 1% as a rate, which has 27 decimals.
const PERCENT: u128 = 10_u128.pow(25);
/// The mode of a loan at the variable rate.
const VARIABLE: u8 = 2;
/// The type of a new reserve's settings.
const RESERVE: &str = "(address,address,address,uint8,address,address,address,address,\
                       string,string,string,string,string,string,bytes)";

/// A pool with both tokens as reserves at the same price, which lends up to 80% of collateral.
#[derive(Clone, Copy, Debug)]
pub struct Aave {
    /// The pool's proxy. Every account has approved it.
    pub pool: Address,
    /// What suppliers of `token0` and `token1` hold. Their balances grow with time.
    pub a_tokens: [Address; 2],
    /// What their borrowers hold, which grows likewise.
    pub debt_tokens: [Address; 2],
}

impl Aave {
    /// Deploys it. Of each token, the first account supplies a million and borrows half of that.
    pub fn deploy(anvil: &Anvil, tokens: &Tokens) -> Self {
        let setup = &mut Setup::new(anvil);
        let owner = setup.owner;
        let provider = "protocol/configuration/PoolAddressesProvider";
        let provider = create(setup, provider, "string,address", &[&"Test", &owner]);
        setup.call(provider, "setACLAdmin(address)", &[&owner]);
        let roles = create(setup, "protocol/configuration/ACLManager", "address", &[&provider]);
        setup.call(roles, "addPoolAdmin(address)", &[&owner]);
        setup.call(provider, "setACLManager(address)", &[&roles]);
        let oracle = create(setup, "mocks/oracle/PriceOracle", "", &[]);
        setup.call(provider, "setPriceOracle(address)", &[&oracle]);
        let pool = create(setup, "protocol/pool/Pool", "address", &[&provider]);
        setup.call(provider, "setPoolImpl(address)", &[&pool]);
        let configurator = create(setup, "protocol/pool/PoolConfigurator", "", &[]);
        setup.call(provider, "setPoolConfiguratorImpl(address)", &[&configurator]);
        let pool = setup.address(query(provider, "getPool()", &[]));
        let configurator = setup.address(query(provider, "getPoolConfigurator()", &[]));

        // The variable rate rises to 10% a year at 80% utilisation, and by 60% more beyond that.
        let rates = [80, 0, 10, 60, 0, 0, 0, 0, 0].map(|percent| percent * PERCENT);
        let rates = create(
            setup,
            "protocol/pool/DefaultReserveInterestRateStrategy",
            "address,uint256[9]",
            &[&provider, &format!("{rates:?}")],
        );
        let [a_token, stable, variable] =
            ["AToken", "StableDebtToken", "VariableDebtToken"].map(|name| {
                create(setup, &format!("protocol/tokenization/{name}"), "address", &[&pool])
            });
        for token in tokens.both() {
            let reserve = format!(
                "[({a_token},{stable},{variable},18,{rates},{token},{owner},{},a,a,v,v,s,s,0x)]",
                Address::ZERO
            );
            setup.call(configurator, &format!("initReserves({RESERVE}[])"), &[&reserve]);
            let collateral = "configureReserveAsCollateral(address,uint256,uint256,uint256)";
            setup.call(configurator, collateral, &[&token, &8_000, &8_500, &10_500]);
            setup.call(configurator, "setReserveBorrowing(address,bool)", &[&token, &true]);
            setup.call(oracle, "setAssetPrice(address,uint256)", &[&token, &UNIT]);
        }
        tokens.approve(setup, pool);
        setup.mine();

        let reserves = tokens.both().map(|token| anvil.read(reserve_data(pool, token)));
        let addresses =
            |at: usize| reserves.each_ref().map(|data| Address::from_word(data[at].into()));
        let aave = Self { pool, a_tokens: addresses(8), debt_tokens: addresses(10) };
        for token in tokens.both() {
            setup.send(aave.supply(owner, token, DEPTH));
            setup.send(aave.borrow(owner, token, DEPTH / 2));
        }
        setup.mine();
        aave
    }

    /// Lends a token, which also becomes the sender's collateral.
    pub fn supply(&self, from: Address, token: Address, amount: u128) -> Value {
        action(
            from,
            self.pool,
            "supply(address,uint256,address,uint16)",
            &[&token, &amount, &from, &0],
        )
    }

    /// Borrows a token at the variable rate.
    pub fn borrow(&self, from: Address, token: Address, amount: u128) -> Value {
        let signature = "borrow(address,uint256,uint256,uint16,address)";
        action(from, self.pool, signature, &[&token, &amount, &VARIABLE, &0, &from])
    }

    /// Pays back `amount`, or the whole debt if that is less.
    pub fn repay(&self, from: Address, token: Address, amount: u128) -> Value {
        let signature = "repay(address,uint256,uint256,address)";
        action(from, self.pool, signature, &[&token, &amount, &VARIABLE, &from])
    }

    /// Asks for a reserve's supply index and rate, words 1 and 2, its borrow index and rate,
    /// words 3 and 4, and the time of its last update, word 6.
    pub fn reserve(&self, token: Address) -> Value {
        reserve_data(self.pool, token)
    }
}

fn reserve_data(pool: Address, token: Address) -> Value {
    query(pool, "getReserveData(address)", &[&token])
}

/// Queues the creation of the contract in a source file, after those of the libraries it calls.
fn create(setup: &mut Setup, path: &str, types: &str, arguments: &[&dyn Display]) -> Address {
    let (_, name) = path.rsplit_once('/').unwrap();
    let artifact = artifact(&format!("@aave/core-v3/artifacts/contracts/{path}.sol/{name}.json"));
    let mut code = artifact["bytecode"].as_str().unwrap().to_owned();
    for (file, libraries) in artifact["linkReferences"].as_object().unwrap() {
        let path = file.trim_start_matches("contracts/").trim_end_matches(".sol");
        let recordings = hex::encode(create(setup, path, "", &[]));
        let places = libraries.as_object().unwrap().values().next().unwrap();
        let start = "0x".len() + 2 * places[0]["start"].as_u64().unwrap() as usize;
        code = code.replace(&code[start..start + recordings.len()], &recordings);
    }
    setup.create(&code.parse::<Bytes>().unwrap(), types, arguments)
}
