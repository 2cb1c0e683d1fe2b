//! Uniswap V2 and V3: the published factories and their pools, behind a router of our own.

use alloy_primitives::Address;
use fastrand::Rng;
use serde_json::Value;

use super::setup::{Setup, own, published};
use super::{DEPTH, Tokens, UNIT, action, query};
use crate::Anvil;

/// The square root of a price of 1, with 96 binary places.
pub(super) const PAR: u128 = 1 << 96;
/// How many ticks each of a pool's first positions reaches to either side.
pub(super) const REACHES: [i32; 5] = [60, 180, 600, 1_800, 887_220];
/// The liquidity of each.
pub(super) const SHARE: u128 = DEPTH / REACHES.len() as u128;
/// The router's function for pairs.
const SWAP_V2: &str = "swapV2(address,bool,uint256,uint256)";

/// A V2 pair and a V3 pool of the same tokens, both at a price of 1.
#[derive(Clone, Copy, Debug)]
pub struct Uniswap {
    /// The V2 pair, with a million of each token.
    pub pair: Address,
    /// The V3 pool, with a fee of 0.3% and ticks 60 apart. A swap of 3,100 tokens crosses one.
    pub pool: Address,
    /// Trades with either. Every account has approved it.
    pub router: Address,
    /// Trades with both through the router. Every account has approved it.
    pub aggregator: Address,
    /// Made the pair.
    pub v2_factory: Address,
    /// Made the pool.
    pub v3_factory: Address,
}

/// A V2 pair with tokens of its own.
#[derive(Clone, Copy, Debug)]
pub struct Pair {
    /// Where it is.
    pub address: Address,
    /// What it trades.
    pub tokens: Tokens,
    router: Address,
}

impl Uniswap {
    /// Deploys and funds both. The first account owns their liquidity.
    pub fn deploy(anvil: &Anvil, tokens: &Tokens) -> Self {
        let mut setup = Setup::new(anvil);
        let (owner, Tokens { token0, token1 }) = (setup.owner, tokens);
        let router = setup.create(&own("Router"), "", &[]);
        let v2 = published("@uniswap/v2-core/build/UniswapV2Factory.json");
        let v2_factory = setup.create(&v2, "address", &[&owner]);
        let v3 = "@uniswap/v3-core/artifacts/contracts/UniswapV3Factory.sol/UniswapV3Factory.json";
        let v3_factory = setup.create(&published(v3), "", &[]);
        let pair = Pair::create(&mut setup, v2_factory, router, *tokens).address;

        setup.call(v3_factory, "createPool(address,address,uint24)", &[token0, token1, &3_000]);
        let pool = query(v3_factory, "getPool(address,address,uint24)", &[token0, token1, &3_000]);
        let pool = setup.address(pool);
        setup.call(pool, "initialize(uint160)", &[&PAR]);
        let aggregator =
            setup.create(&own("Aggregator"), "address,address,address", &[&router, &pair, &pool]);
        tokens.approve(&mut setup, aggregator);
        // Done now so that no account's first position changes the router's nonce.
        for account in &anvil.accounts {
            setup.call(router, "open(address)", &[account]);
        }
        let uniswap = Self { pair, pool, router, aggregator, v2_factory, v3_factory };
        for reach in REACHES {
            setup.send(uniswap.mint_v3(owner, -reach, reach, SHARE));
        }
        setup.mine();
        uniswap
    }

    /// Deploys pairs like the first, whose swaps share no storage.
    pub fn more_pairs(&self, anvil: &Anvil, count: usize) -> Vec<Pair> {
        let mut setup = Setup::new(anvil);
        let create = |_| {
            let tokens = Tokens::create(&mut setup);
            Pair::create(&mut setup, self.v2_factory, self.router, tokens)
        };
        let pairs = (0..count).map(create).collect();
        setup.mine();
        pairs
    }

    /// Sells `amount` to the pair, and reverts if that buys less than `least`.
    pub fn swap_v2(&self, from: Address, zero_for_one: bool, amount: u128, least: u128) -> Value {
        action(from, self.router, SWAP_V2, &[&self.pair, &zero_for_one, &amount, &least])
    }

    /// The same with the pool.
    pub fn swap_v3(&self, from: Address, zero_for_one: bool, amount: u128, least: u128) -> Value {
        let signature = "swapV3(address,bool,uint256,uint256)";
        action(from, self.router, signature, &[&self.pool, &zero_for_one, &amount, &least])
    }

    /// The same with half to each, through the aggregator.
    pub fn swap_split(
        &self,
        from: Address,
        zero_for_one: bool,
        amount: u128,
        least: u128,
    ) -> Value {
        action(
            from,
            self.aggregator,
            "swap(bool,uint256,uint256)",
            &[&zero_for_one, &amount, &least],
        )
    }

    /// One of the three swaps, of up to 5,000 tokens. One in four wants 99% of its amount back,
    /// which it gets at a price of 1 and not at one that has moved against it.
    pub fn any_swap(&self, rng: &mut Rng, from: Address) -> Value {
        let swap = rng.choice([Self::swap_v2, Self::swap_v3, Self::swap_split]).unwrap();
        let amount = rng.u128(UNIT..5_000 * UNIT);
        let least = if rng.u8(..4) == 0 { amount * 99 / 100 } else { 0 };
        swap(self, from, rng.bool(), amount, least)
    }

    /// Adds to the sender's own position between two ticks.
    pub fn mint_v3(&self, from: Address, lower: i32, upper: i32, liquidity: u128) -> Value {
        let signature = "mintV3(address,int24,int24,uint128)";
        action(from, self.router, signature, &[&self.pool, &lower, &upper, &liquidity])
    }

    /// Brings that position's fees up to date, and pays them to the sender.
    pub fn collect_v3(&self, from: Address, lower: i32, upper: i32) -> Value {
        action(from, self.router, "collectV3(address,int24,int24)", &[&self.pool, &lower, &upper])
    }

    /// Asks for the pair's reserves, which are words 0 and 1.
    pub fn reserves(&self) -> Value {
        query(self.pair, "getReserves()", &[])
    }

    /// Asks for the square root of the pool's price, word 0, and its tick, word 1.
    pub fn slot0(&self) -> Value {
        query(self.pool, "slot0()", &[])
    }
}

impl Pair {
    /// Sells `amount` to it, and reverts if that buys less than `least`.
    pub fn swap(&self, from: Address, zero_for_one: bool, amount: u128, least: u128) -> Value {
        action(from, self.router, SWAP_V2, &[&self.address, &zero_for_one, &amount, &least])
    }

    fn create(setup: &mut Setup, factory: Address, router: Address, tokens: Tokens) -> Self {
        let (owner, Tokens { token0, token1 }) = (setup.owner, &tokens);
        setup.call(factory, "createPair(address,address)", &[token0, token1]);
        let address = setup.address(query(factory, "getPair(address,address)", &[token0, token1]));
        for token in tokens.both() {
            setup.send(Tokens::transfer(owner, token, address, DEPTH));
        }
        setup.call(address, "mint(address)", &[&owner]);
        tokens.approve(setup, router);
        Self { address, tokens, router }
    }
}
