//! Uniswap V4: the published pool manager, behind the test routers published with it.

use alloy_primitives::{Address, B256, U256, keccak256};
use serde_json::Value;

use super::setup::{Setup, published};
use super::uniswap::{PAR, REACHES, SHARE};
use super::{Tokens, action, hash_of, query};
use crate::Anvil;

/// The type of a pool's key: its tokens, fee, tick spacing and hooks.
const KEY: &str = "(address,address,uint24,int24,address)";

/// Two pools of the same tokens in one manager, with the liquidity of the V3 pool at a price of 1.
///
/// Pool 0 has a fee of 0.3% and ticks 60 apart, and pool 1 a fee of 0.05% and ticks 10 apart.
#[derive(Clone, Copy, Debug)]
pub struct UniswapV4 {
    /// Holds the state and the tokens of both.
    pub manager: Address,
    /// Swaps. Every account has approved it.
    pub swap_router: Address,
    /// Holds positions, salted with their senders. Every account has approved it.
    pub liquidity_router: Address,
    /// The pools' ids.
    pub ids: [B256; 2],
    tokens: Tokens,
}

impl UniswapV4 {
    /// Deploys and funds both. The first account owns their liquidity.
    pub fn deploy(anvil: &Anvil, tokens: &Tokens) -> Self {
        let mut setup = Setup::new(anvil);
        let owner = setup.owner;
        let code = |name| published(&format!("@uniswap/v4-core/out/{name}.sol/{name}.json"));
        let manager = setup.create(&code("PoolManager"), "address", &[&owner]);
        let [swap_router, liquidity_router] =
            ["SwapRouterNoChecks", "PoolModifyLiquidityTestNoChecks"].map(|name| {
                let router = setup.create(&code(name), "address", &[&manager]);
                tokens.approve(&mut setup, router);
                router
            });
        let ids = [0, 1].map(|pool| hash_of(KEY, &key(tokens, pool)));
        let v4 = Self { manager, swap_router, liquidity_router, ids, tokens: *tokens };
        for pool in [0, 1] {
            setup.call(manager, &format!("initialize({KEY},uint160)"), &[&key(tokens, pool), &PAR]);
            for reach in REACHES {
                setup.send(v4.add_liquidity(owner, pool, -reach, reach, SHARE));
            }
        }
        setup.mine();
        v4
    }

    /// Sells `amount` to a pool, at any price.
    pub fn swap(&self, from: Address, pool: usize, zero_for_one: bool, amount: u128) -> Value {
        let limit = U256::ONE << if zero_for_one { 33 } else { 159 };
        action(
            from,
            self.swap_router,
            &format!("swap({KEY},(bool,int256,uint160))"),
            &[&key(&self.tokens, pool), &format!("({zero_for_one},-{amount},{limit})")],
        )
    }

    /// Adds to the sender's own position between two ticks, and settles that position's fees.
    pub fn add_liquidity(
        &self,
        from: Address,
        pool: usize,
        lower: i32,
        upper: i32,
        liquidity: u128,
    ) -> Value {
        let change = format!("({lower},{upper},{liquidity},{})", from.into_word());
        action(
            from,
            self.liquidity_router,
            &format!("modifyLiquidity({KEY},(int24,int24,int256,bytes32),bytes)"),
            &[&key(&self.tokens, pool), &change, &"0x"],
        )
    }

    /// Pays that position's fees to the sender.
    pub fn collect(&self, from: Address, pool: usize, lower: i32, upper: i32) -> Value {
        self.add_liquidity(from, pool, lower, upper, 0)
    }

    /// Asks for a pool's first slot, word 0: the square root of its price in bits 0 to 159, and
    /// its tick in the next 24.
    pub fn slot0(&self, pool: usize) -> Value {
        let slot = keccak256([self.ids[pool], B256::with_last_byte(6)].concat());
        query(self.manager, "extsload(bytes32)", &[&slot])
    }
}

fn key(Tokens { token0, token1 }: &Tokens, pool: usize) -> String {
    let (fee, spacing) = [(3_000, 60), (500, 10)][pool];
    format!("({token0},{token1},{fee},{spacing},{})", Address::ZERO)
}
