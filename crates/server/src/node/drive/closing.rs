//! The state that a driven Anvil is given as a block left it, and not by replaying transactions.

use alloy_primitives::map::HashMap;
use alloy_primitives::{Address, B256, U256};
use itertools::Itertools;
use shadowtest_evm::{Key, Result, World};
use shadowtest_mirage::{Followed, Follower, Interest, Real, Strategy, Tx};

/// What the block's injected transactions left, and the state of feeds and of the markets that the
/// user has not changed. The block is the head of `fork`.
pub(super) fn of(fork: &Follower, followed: &Followed) -> Result<World> {
    let mut closing = World::default();
    for (contract, market) in synchronised(fork, followed) {
        closing.fill(&probed(fork, contract, market)?);
    }
    let injected = followed.real.iter().filter(|real| real.route.strategy == Strategy::Inject);
    for Real { tx, .. } in injected.rev() {
        let mut after = tx.pre.clone();
        after.apply(&tx.outcome);
        closing.fill(&after);
    }
    Ok(closing)
}

/// What the adapters' probes read of a contract, or of one market.
pub(super) fn probed(fork: &Follower, contract: Address, market: Option<B256>) -> Result<World> {
    let mut probed = World::default();
    let mut call = |to, input| {
        let (run, reads) = fork.probe(&Tx::raw(Address::ZERO, to, input))?;
        if run.outcome.success != Some(true) || run.output.is_empty() {
            return Ok(None);
        }
        let mut read: World = reads.into_iter().collect();
        read.accounts.retain(|_, account| account.has_code());
        probed.fill(&read);
        Ok(Some(run.output))
    };
    let mut adapters = fork.settings.router.adapters.iter();
    adapters.try_for_each(|adapter| adapter.probe(contract, market, &mut call))?;
    Ok(probed)
}

/// The words whose last writer in the block is not replayed, with what it wrote.
pub(super) fn written_after_replays(followed: &Followed) -> HashMap<Key, U256> {
    let mut words = HashMap::default();
    for Real { tx, route, .. } in &followed.real {
        for &(key, value) in &tx.outcome.writes {
            _ = match route.strategy {
                Strategy::Replay => words.remove(&key),
                _ => words.insert(key, value),
            };
        }
    }
    words
}

/// The contracts and markets that are probed after this block.
fn synchronised(fork: &Follower, followed: &Followed) -> Vec<(Address, Option<B256>)> {
    let (watch, router) = (fork.watch_list(), &fork.settings.router);
    let listed = watch.contracts().flat_map(|(contract, watched)| {
        let unchanged = watched.markets.iter().filter(|it| *it.1 == Interest::Watched);
        let markets = unchanged.map(|it| Some(*it.0)).chain(watched.whole.map(|_| None));
        markets.map(move |market| (contract, market))
    });
    // A contract that is watched as a whole does not list its markets.
    let logged = followed.real.iter().flat_map(|real| &real.tx.outcome.logs).flat_map(|log| {
        let unchanged =
            |market: &B256| watch.interest_in(log, &[*market]) == Some(Interest::Watched);
        let markets = router.markets(log).into_iter().filter(unchanged);
        markets.map(|market| (log.address, Some(market))).collect_vec()
    });
    listed.chain(logged).unique().collect()
}
