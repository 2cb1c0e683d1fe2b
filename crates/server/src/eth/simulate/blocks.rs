//! The headers of simulated blocks.

use alloy_consensus::proofs::calculate_withdrawals_root;
use alloy_consensus::{EMPTY_OMMER_ROOT_HASH, Header};
use alloy_eips::eip1559::INITIAL_BASE_FEE;
use alloy_primitives::{B256, U256};
use alloy_rpc_types_eth::BlockOverrides;
use alloy_rpc_types_eth::simulate::MAX_SIMULATE_BLOCKS;
use revm::primitives::hardfork::SpecId;
use shadowtest_evm::EvmEnv;
use shadowtest_recording::Block;

use crate::errors::{Answer, coded};
use crate::eth::Backend;
use crate::eth::overrides::{overridden_env, override_header};

/// How many empty blocks must come after `parent`, before a block with these overrides.
pub(super) fn gap(base: &Block, parent: &Block, overrides: &BlockOverrides) -> Answer<u64> {
    let last = parent.header.number;
    let number = overrides.number.map_or(last + 1, |number| number.saturating_to());
    if number <= last {
        Err(coded(-38020, format!("block numbers must be in order: {number} <= {last}")))
    } else if number - base.header.number > MAX_SIMULATE_BLOCKS {
        Err(coded(-38026, format!("too many blocks: the limit is {MAX_SIMULATE_BLOCKS}")))
    } else {
        Ok(number - last - 1)
    }
}

/// The empty block after `parent`, and its rules. It has no base fee unless it `charges` one.
pub(super) fn child(
    chain: &dyn Backend,
    (base, parent): (&Block, &Block),
    overrides: &BlockOverrides,
    charges: bool,
) -> Answer<(Block, EvmEnv)> {
    let (spec, last) = (base.chain(), &parent.header);
    let mut header = Header {
        number: last.number + 1,
        parent_hash: parent.hash,
        timestamp: last.timestamp.saturating_add(spec.block_seconds()),
        slot_number: last.slot_number.map(|slot| slot + 1),
        base_fee_per_gas: last.base_fee_per_gas.map(|_| 0),
        ommers_hash: EMPTY_OMMER_ROOT_HASH,
        extra_data: Default::default(),
        mix_hash: B256::ZERO,
        nonce: Default::default(),
        ..last.clone()
    };
    override_header(&mut header, overrides);
    if header.timestamp <= last.timestamp {
        let times = format!("{} <= {}", header.timestamp, last.timestamp);
        return Err(coded(-38021, format!("block timestamps must be in order: {times}")));
    }

    // The block may be the first of a fork, whose header has more fields.
    let fork = chain.rules().env(&spec, &header)?.cfg_env.spec;
    if fork >= SpecId::LONDON && overrides.base_fee.is_none() {
        let usual = spec.next_base_fee(last).unwrap_or(INITIAL_BASE_FEE);
        header.base_fee_per_gas = Some(if charges { usual } else { 0 });
    }
    if fork >= SpecId::MERGE && overrides.difficulty.is_none() {
        header.difficulty = U256::ZERO;
    }
    let withdrawals = overrides.withdrawals.clone().filter(|_| fork >= SpecId::SHANGHAI);
    let withdrawals = withdrawals.unwrap_or_default().into_inner();
    if fork >= SpecId::SHANGHAI {
        header.withdrawals_root = Some(calculate_withdrawals_root(&withdrawals));
    }
    if let Some(blobs) = chain.rules().blobs(&spec, &header)? {
        let excess = last.next_block_excess_blob_gas(blobs).filter(|_| spec.rollup.is_none());
        (header.excess_blob_gas, header.blob_gas_used) = (excess.or(Some(0)), Some(0));
        header.parent_beacon_block_root = Some(overrides.beacon_root.unwrap_or_default());
    }
    header.requests_hash = (fork >= SpecId::PRAGUE).then_some(B256::ZERO);

    let env = overridden_env(chain, base, &header, overrides)?;
    Ok((Block { chain_id: base.chain_id, header, withdrawals, ..Block::default() }, env))
}
