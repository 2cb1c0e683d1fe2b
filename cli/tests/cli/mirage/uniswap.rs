//! A long run on the real Uniswap code.

use alloy_primitives::{Address, U256};
use serde_json::json;
use shadowtest::mirage::{Followed, Mode};
use shadowtest_testkit::Anvil;
use shadowtest_testkit::defi::{Tokens, UNIT, Uniswap};

use super::{catch_up, in_mode, on_node, read, receipts, tx};
use crate::common::Sandbox;

/// A second anvil is sent the blocks that the fork ends up with, and so checks it from outside.
#[test]
fn uniswap_stays_right_over_200_blocks_of_swaps_and_reorganisations() {
    let [(anvil, uniswap), (referee, _)] = [(); 2].map(|()| {
        let anvil = Anvil::start(&[]);
        let uniswap = Uniswap::deploy(&anvil, &Tokens::deploy(&anvil));
        (anvil, uniswap)
    });
    let mut forks = [Mode::Exact, Mode::All].map(|mode| on_node(&anvil.url, in_mode(mode)));
    let (start, mut rng) = (forks[0].head().header.number, fastrand::Rng::with_seed(7));
    let (mut chain, mut snapshots, mut sent, mut reorganisations) =
        (Vec::<Followed>::new(), Vec::new(), 0, 0);
    while chain.len() < 200 {
        for _ in 0..rng.usize(..4) / 2 {
            let swap = tx(&uniswap.any_swap(&mut rng, anvil.accounts[9]));
            forks.iter_mut().for_each(|fork| _ = fork.send(&swap).unwrap());
            sent += 1;
        }
        let undone = if rng.u8(..10) == 0 { rng.usize(1..4).min(chain.len()) } else { 0 };
        if let Some(snapshot) = snapshots.drain(chain.len() - undone..).next() {
            assert_eq!(anvil.rpc("evm_revert", json!([snapshot])), true);
            reorganisations += 1;
        }
        for _ in 0..undone + usize::from(undone == 0 || rng.bool()) {
            snapshots.push(anvil.rpc("evm_snapshot", json!([])));
            for from in anvil.accounts[1..7].iter().take(rng.usize(1..7)) {
                anvil.send(match rng.u8(..8) {
                    0 => uniswap.mint_v3(*from, -120, 240, 500 * UNIT),
                    1 => json!({ "from": from, "to": Address::repeat_byte(0x55), "value": "0x1" }),
                    _ => uniswap.any_swap(&mut rng, *from),
                });
            }
            anvil.mine();
        }
        let [exact, all] = forks.each_mut().map(catch_up);
        assert!(exact.iter().map(receipts).eq(all.iter().map(receipts)));
        assert_eq!(forks[0].state().differences(), forks[1].state().differences());
        assert_eq!(exact[0].undone, undone);
        chain.truncate(chain.len() - undone);
        chain.extend(exact);
    }
    assert_eq!(
        chain.iter().map(|block| block.local.len()).sum::<usize>() + forks[0].pending().count(),
        sent
    );
    assert!(reorganisations > 10 && chain.iter().flat_map(Followed::divergences).count() > 5);
    assert!(chain.iter().any(|block| block.executed() < block.real.len()));

    for block in &chain {
        let local = block.local.iter().map(|(tx, _)| tx);
        let hashes: Vec<_> = local
            .chain(block.real.iter().map(|real| &real.tx))
            .map(|tx| {
                let tx = tx.message();
                referee.send(
                    json!({ "from": tx.caller, "to": tx.kind, "data": tx.data, "value": tx.value }),
                )
            })
            .collect();
        referee.rpc("evm_mine", json!([block.block.header.timestamp]));
        for (hash, ours) in hashes.iter().zip(receipts(block)) {
            let mut theirs = referee.rpc("eth_getTransactionReceipt", json!([hash]));
            let gas: U256 = serde_json::from_value(theirs["gasUsed"].take()).unwrap();
            assert_eq!(
                ours,
                Some((gas.to(), serde_json::from_value(theirs["logs"].take()).unwrap()))
            );
        }
    }
    for query in [uniswap.reserves(), uniswap.slot0()] {
        assert_eq!(read(&forks[0], query.clone()), referee.read(query.clone()));
        assert_ne!(read(&forks[0], query.clone()), anvil.read(query));
    }

    let (sandbox, first) = (Sandbox::new(), (start + 1).to_string());
    sandbox
        .run(&["fetch", "blocks", &first, "200", "--out", "blocks", "--rpc-url", &anvil.url])
        .passes();
    let ran = sandbox.run(&["test", "--fixtures", "blocks", "mirage::"]).passes();
    assert_eq!(ran.trials("ok").len(), 11 + 2 * 200);
}
