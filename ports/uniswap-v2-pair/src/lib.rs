//! A drop-in Uniswap V2 pair in current Solidity.

use shadowtest::fuzz::{Extension, Scene, Step};
use shadowtest::primitives::{Address, Selector, U256, keccak256};
use shadowtest::proptest::strategy::Strategy;

const SUPPLY: u64 = 0;
const TOKENS: [u64; 2] = [6, 7];
const RESERVES: u64 = 8;
const LOCK: u64 = 12;
const SWAP: &str = "swap(uint256,uint256,address,bytes)";

/// The port, for another project to run over its own recordings with `Harness::ports_of`.
pub const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/shadowtest.toml");

/// The pair's invariants and a strategy for swaps, for `Harness::extend`.
pub fn extension() -> Extension {
    Extension::default()
        .invariant("the lock is released", |call| call.slot(LOCK) == U256::ONE)
        .invariant("k never falls in a swap", |call| {
            let k = |word| reserves(word).into_iter().product::<U256>();
            call.step.selector() != Some(selector(SWAP))
                || k(call.slot(RESERVES)) >= k(call.before.slot(RESERVES))
        })
        .invariant("the supply is zero or at least 1,000", |call| {
            call.slot(SUPPLY).is_zero() || call.slot(SUPPLY) >= U256::from(1000)
        })
        .strategy(paid_swap)
}

/// Pays in one token, and asks for the most of the other that this buys, or for one more.
fn paid_swap(scene: &Scene<'_>) -> impl Strategy<Value = Vec<Step>> + use<> {
    let (pair, trader, held) =
        (scene.contract, scene.account("bob"), reserves(scene.slot(RESERVES)));
    let tokens = TOKENS.map(|slot| Address::from_word(scene.slot(slot).into()));
    (0..2_usize, 1..2000_u64, 0..2_u64).prop_map(move |(side, thousandths, greed)| {
        let paid = held[side] * U256::from(thousandths) / U256::from(1000) + U256::ONE;
        let after_fee = paid * U256::from(997);
        let mut out = [U256::ZERO; 2];
        out[1 - side] = after_fee * held[1 - side] / (held[side] * U256::from(1000) + after_fee)
            + U256::from(greed);
        let call = |to, signature, words: &[U256]| {
            let input = selector(signature)
                .into_iter()
                .chain(words.iter().flat_map(U256::to_be_bytes::<32>))
                .collect();
            Step { from: trader, to, input, ..Step::default() }
        };
        let swap = [out[0], out[1], trader.into_word().into(), U256::from(128), U256::ZERO];
        let payment = [pair.into_word().into(), paid];
        vec![call(tokens[side], "transfer(address,uint256)", &payment), call(pair, SWAP, &swap)]
    })
}

fn reserves(word: U256) -> [U256; 2] {
    [0, 112].map(|shift| (word >> shift) % (U256::ONE << 112))
}

fn selector(signature: &str) -> Selector {
    Selector::from_slice(&keccak256(signature)[..4])
}
