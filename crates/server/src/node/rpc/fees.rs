//! What gas costs, and has cost.

use alloy_eips::eip7840::BlobParams;
use alloy_primitives::{U64, U128};
use alloy_rpc_types_eth::{BlockId, FeeHistory};
use itertools::Itertools;
use serde_json::json;
use shadowtest_evm::lock;
use shadowtest_recording::Block;
use shadowtest_rpc::Recorder;

use super::{Request, Table};
use crate::errors::{Answer, failure, invalid};
use crate::eth::Backend;
use crate::node::mined::BlockPatch;

/// As on geth, an answer may cover fewer blocks than were asked for.
const MOST_BLOCKS: u64 = 128;

pub(super) const METHODS: Table = &[
    ("eth_maxPriorityFeePerGas", |request| Ok(json!(U128::from(request.chain.tip())))),
    ("eth_baseFee", |request| Ok(json!(request.chain.next_base_fee().map(U64::from)))),
    ("eth_blobBaseFee", |request| {
        Ok(json!(U128::from(
            request.chain.env.block_env.blob_excess_gas_and_price.map_or(0, |it| it.blob_gasprice)
        )))
    }),
    ("eth_feeHistory", history),
];

fn history(request: &Request<'_>) -> Answer {
    let (chain, count) = (request.chain, request.args.number(0)?.min(MOST_BLOCKS));
    let percentiles: Vec<f64> = request.args.optional(2)?.unwrap_or_default();
    if percentiles.len() > 100
        || !percentiles.is_sorted()
        || percentiles.iter().any(|it| !(0.0..=100.0).contains(it))
    {
        return Err(invalid("invalid reward percentile".into()));
    }
    let last =
        chain.resolve(request.args.get::<BlockId>(1)?)?.filter(|last| *last <= chain.number());
    let last = last.ok_or_else(|| failure("request beyond head block"))?;

    if count == 0 {
        return Ok(json!(FeeHistory::default()));
    }
    let first = (last + 1).saturating_sub(count);
    // During an outage, clients must still get what they need to send.
    let is_paused = lock(&chain.shared.stats).paused.is_some();
    let mut asked = chain.shared.source.node().zip(chain.history().last_not_at_hand(first..=last));
    let answer = asked.filter(|_| !is_paused).map(|(Recorder { node, .. }, last)| {
        let params = json!([U64::from(last + 1 - first), U64::from(last), percentiles]);
        node.ask_if_there::<FeeHistory>("eth_feeHistory", params)
    });
    // A node without the method still has the blocks.
    asked.take_if(|_| matches!(answer, Some(Ok(None))));
    let theirs = answer.and_then(|answer| answer.ok()?).filter(|it| {
        asked.is_some_and(|(_, last)| it.oldest_block + it.gas_used_ratio.len() as u64 == last + 1)
    });
    let first = asked
        .map_or(first.max(chain.shared.source.first_block().saturating_sub(1)), |(_, last)| {
            last + 1
        });
    let mut views: Vec<_> =
        (first..=last).map(|it| chain.history().view(it)).flatten_ok().try_collect()?;
    if theirs.is_none() && views.is_empty() {
        let head =
            chain.fork.position(last).ok_or_else(|| failure("upstream has no fee history"))?;
        views.push(BlockPatch::none(Block::clone(&head.head)).view([].iter()).into());
    }

    let oldest_block = views.first().map_or(0, |it| it.shown.block.header.number);
    let mut history = theirs.unwrap_or(FeeHistory { oldest_block, ..FeeHistory::default() });
    let mut rewards = history.reward.take().unwrap_or_default();
    let known = history.gas_used_ratio.len();
    let mut next_fee = history.base_fee_per_gas.get(known).map(|fee| *fee as u64);
    history.base_fee_per_gas.resize(known, 0);
    history.base_fee_per_blob_gas.resize(known, 0);
    history.blob_gas_used_ratio.resize(known, 0.0);
    for view in &views {
        let (block @ Block { header, .. }, env) = (&view.shown.block, chain.env_of(view)?);
        let blobs = chain.fork.settings.rules.blobs(&block.chain(), &block.header)?;
        let blob_share = |it: BlobParams| {
            header.blob_gas_used.unwrap_or(0) as f64 / it.max_blob_gas_per_block() as f64
        };
        history.base_fee_per_gas.push(header.base_fee_per_gas.unwrap_or(0).into());
        history.gas_used_ratio.push(header.gas_used as f64 / header.gas_limit.max(1) as f64);
        history
            .base_fee_per_blob_gas
            .push(env.block_env.blob_excess_gas_and_price.map_or(0, |it| it.blob_gasprice));
        history.blob_gas_used_ratio.push(blobs.map_or(0.0, blob_share).min(1.0));
        rewards.push(view.tips(&percentiles));
        next_fee = chain.fork.chain().next_base_fee(&view.real.header);
    }
    let next_fee = if last == chain.number() { chain.next_base_fee() } else { next_fee };
    history.base_fee_per_gas.push(next_fee.unwrap_or(0).into());
    history.base_fee_per_blob_gas.extend(history.base_fee_per_blob_gas.last().copied());
    // Upstream knows nothing of the base fees that were set here.
    for BlockPatch { block, base_fee, is_own, .. } in
        chain.history().patches(history.oldest_block, last + 1)?
    {
        let set = base_fee.or(block.header.base_fee_per_gas.filter(|_| is_own));
        let at = (block.header.number - history.oldest_block) as usize;
        history
            .base_fee_per_gas
            .get_mut(at)
            .zip(set)
            .into_iter()
            .for_each(|(fee, set)| *fee = set.into());
    }
    history.reward = (!percentiles.is_empty()).then_some(rewards);
    Ok(json!(history))
}
