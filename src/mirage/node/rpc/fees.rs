//! What gas costs, and has cost.

use alloy_consensus::Transaction as _;
use alloy_primitives::U128;
use alloy_rpc_types_eth::{BlockId, FeeHistory};
use itertools::Itertools;
use serde_json::json;

use super::{Answer, Request, Table, failure, invalid};
use crate::mirage::node::chain::Chain;
use crate::mirage::node::lock;
use crate::mirage::node::mined::{Patch, View};
use crate::recording::Transaction;

/// As on geth, an answer may cover fewer blocks than were asked for.
const MOST_BLOCKS: u64 = 128;
const GWEI: u128 = 1_000_000_000;

pub(super) const METHODS: Table = &[
    ("eth_gasPrice", |request| Ok(json!(U128::from(request.chain.gas_price())))),
    ("eth_maxPriorityFeePerGas", |request| Ok(json!(U128::from(request.chain.tip())))),
    ("eth_blobBaseFee", |request| {
        Ok(json!(U128::from(
            request.chain.env.block_env.blob_excess_gas_and_price.map_or(0, |it| it.blob_gasprice)
        )))
    }),
    ("eth_feeHistory", history),
];

impl Chain {
    /// The median of the last real block, as far as that is at hand.
    pub(super) fn tip(&self) -> u128 {
        let last =
            self.blocks.get(&self.fork.now.forked.header.number).and_then(|mined| mined.view.get());
        last.filter(|view| view.transactions().len() > view.local().len())
            .map_or(GWEI, |view| tips(view, &[50.0])[0].max(1))
    }

    pub(super) fn gas_price(&self) -> u128 {
        u128::from(self.next_base_fee().unwrap_or_default()) + self.tip()
    }
}

/// The tips at these percentiles of a block's gas.
fn tips(view: &View, percentiles: &[f64]) -> Vec<u128> {
    let header = &view.shown.block.header;
    let tip =
        |tx: &Transaction| tx.envelope.effective_tip_per_gas(header.base_fee_per_gas.unwrap_or(0));
    let paid = view
        .transactions()
        .iter()
        .map(|tx| (tip(tx).unwrap_or(0), tx.outcome.gas_used))
        .sorted()
        .collect_vec();
    let at = |percentile: &f64| {
        let (wanted, mut gas) = ((header.gas_used as f64 * percentile / 100.0) as u64, 0);
        let reached = |paid: &&(u128, u64)| {
            gas += paid.1;
            gas >= wanted
        };
        paid.iter().find(reached).or(paid.last()).map_or(0, |paid| paid.0)
    };
    percentiles.iter().map(at).collect()
}

fn history(request: &Request<'_>) -> Answer {
    let (chain, count) = (request.chain, request.number(0)?.min(MOST_BLOCKS));
    let percentiles: Vec<f64> = request.optional(2)?.unwrap_or_default();
    if percentiles.len() > 100
        || !percentiles.is_sorted()
        || percentiles.iter().any(|it| !(0.0..=100.0).contains(it))
    {
        return Err(invalid("invalid reward percentile".into()));
    }
    let last = chain.resolve(request.get::<BlockId>(1)?)?.filter(|last| *last <= chain.number());
    let last = last.ok_or_else(|| failure("request beyond head block"))?;

    // During an outage, clients must still get what they need to send.
    let is_paused = lock(&chain.shared.stats).paused.is_some();
    let at_hand = |number| chain.blocks.get(&number).and_then(|mined| mined.view.get().cloned());
    let fetched = |number| (!is_paused).then(|| chain.view(number).ok()?).flatten();
    let mut views = std::thread::scope(|scope| {
        let fetch = |number| at_hand(number).ok_or_else(|| scope.spawn(move || fetched(number)));
        let started = (0..=last).rev().take(count as usize).map(fetch).collect_vec();
        started
            .into_iter()
            .map_while(|view| view.map_or_else(|it| it.join().ok()?, Some))
            .collect_vec()
    });
    if views.is_empty() && count > 0 && last == chain.number() {
        views.push(Patch::none(chain.fork.head().clone()).view([].iter()).into());
    }
    views.reverse();

    let mut history = FeeHistory {
        oldest_block: views.first().map_or(0, |it| it.shown.block.header.number),
        ..FeeHistory::default()
    };
    for view in &views {
        let (header, blobs) = (&view.shown.block.header, chain.env_of(view)?);
        let most_blob_gas =
            blobs.cfg_env.max_blobs_per_tx.unwrap_or(6) * alloy_eips::eip4844::DATA_GAS_PER_BLOB;
        history.base_fee_per_gas.push(header.base_fee_per_gas.unwrap_or(0).into());
        history.gas_used_ratio.push(header.gas_used as f64 / header.gas_limit.max(1) as f64);
        history
            .base_fee_per_blob_gas
            .push(blobs.block_env.blob_excess_gas_and_price.map_or(0, |it| it.blob_gasprice));
        history
            .blob_gas_used_ratio
            .push((header.blob_gas_used.unwrap_or(0) as f64 / most_blob_gas as f64).min(1.0));
    }
    if let Some(newest) = views.last() {
        let next = chain.fork.base_fee_after(&newest.shown.block);
        history.base_fee_per_gas.push(
            if last == chain.number() { chain.next_base_fee() } else { next }.unwrap_or(0).into(),
        );
        history.base_fee_per_blob_gas.extend(history.base_fee_per_blob_gas.last().copied());
    }
    history.reward = (!percentiles.is_empty())
        .then(|| views.iter().map(|view| tips(view, &percentiles)).collect());
    Ok(json!(history))
}
