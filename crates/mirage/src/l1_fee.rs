//! What a rollup charges a local transaction, beside its gas.

use alloy_primitives::{Address, U256, address};
use op_alloy_flz::tx_estimated_size_fjord;
use shadowtest_evm::{Result, State};
use shadowtest_recording::{Block, RollupReceipt};

const L1_BLOCK: Address = address!("4200000000000000000000000000000000000015");

/// What a new transaction is charged, by Fjord's formula and the L1 prices that `state` has.
pub(crate) fn price(encoded: &[u8], block: &Block, state: &dyn State) -> Result<RollupReceipt> {
    let slot = |slot: u8| state.slot(L1_BLOCK, U256::from(slot)).map(Option::unwrap_or_default);
    let bits = |word: U256, from: usize, count: usize| (word >> from) % (U256::ONE << count);
    let (scalars, operator) = (slot(3)?, slot(8)?);
    let price = (bits(scalars, 96, 32) * U256::from(16))
        .saturating_mul(slot(1)?)
        .saturating_add(bits(scalars, 64, 32).saturating_mul(slot(7)?));
    let size = U256::from(tx_estimated_size_fjord(encoded));
    Ok(RollupReceipt {
        l1_fee: size.saturating_mul(price) / U256::from(10_u64.pow(12)),
        operator_fee_scalar: bits(operator, 64, 32).to(),
        operator_fee_constant: bits(operator, 0, 64),
        ..RollupReceipt::of(block)
    })
}
