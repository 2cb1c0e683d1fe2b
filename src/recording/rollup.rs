//! What a receipt on Base has beside Ethereum's fields.

use alloy_primitives::{Address, U256, address};
use alloy_rlp::{RlpDecodable, RlpEncodable};
use op_alloy_flz::tx_estimated_size_fjord;
use serde::{Deserialize, Serialize};

use super::{Block, Transaction};
use crate::error::Result;
use crate::exec::{BASE_FEE_VAULT, Charges, L1_FEE_VAULT, OPERATOR_FEE_VAULT};
use crate::world::{Field, State};

/// Base and its test network.
const BASE_CHAINS: [u64; 2] = [8453, 84532];
const JOVIAN: u64 = 1_764_691_201;
const SEQUENCER_FEE_VAULT: Address = address!("4200000000000000000000000000000000000011");
const L1_BLOCK: Address = address!("4200000000000000000000000000000000000015");

/// The fees of a transaction on Base, or the nonce of a deposit.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, RlpEncodable, RlpDecodable, Serialize, Deserialize,
)]
pub struct RollupReceipt {
    /// For its data on L1, in wei.
    pub l1_fee: U256,
    /// The operator's fee for each unit of gas, before scaling.
    pub operator_fee_scalar: u32,
    /// The operator's fee for each transaction, in wei.
    pub operator_fee_constant: U256,
    /// Whether the scalar counts hundreds of wei, as it does since Jovian, and not millionths.
    pub jovian: bool,
    /// The nonce of a deposit's sender.
    pub deposit_nonce: u64,
    /// One for a deposit since Canyon, from which its nonce is under the receipts root.
    pub deposit_receipt_version: u64,
}

impl RollupReceipt {
    pub(crate) fn of(block: &Block) -> Self {
        // anvil charges by Isthmus's formula at any time.
        let jovian = block.header.timestamp >= JOVIAN && !block.is_from_development_node();
        Self { jovian, ..Self::default() }
    }

    pub(super) fn charges(&self) -> Charges {
        let scale = if self.jovian { 100_000_000 } else { 1 };
        let operator_rate = u64::from(self.operator_fee_scalar) * scale;
        Charges { l1: self.l1_fee, operator_rate, operator_constant: self.operator_fee_constant }
    }

    /// What a new transaction is charged, by Fjord's formula and the L1 prices that `state` has.
    pub(crate) fn priced(encoded: &[u8], block: &Block, state: &dyn State) -> Result<Self> {
        let slot = |slot: u8| state.slot(L1_BLOCK, U256::from(slot)).map(Option::unwrap_or_default);
        let bits = |word: U256, from: usize, count: usize| (word >> from) % (U256::ONE << count);
        let (scalars, operator) = (slot(3)?, slot(8)?);
        let price = (bits(scalars, 96, 32) * U256::from(16))
            .saturating_mul(slot(1)?)
            .saturating_add(bits(scalars, 64, 32).saturating_mul(slot(7)?));
        let size = U256::from(tx_estimated_size_fjord(encoded));
        Ok(Self {
            l1_fee: size.saturating_mul(price) / U256::from(10_u64.pow(12)),
            operator_fee_scalar: bits(operator, 64, 32).to(),
            operator_fee_constant: bits(operator, 0, 64),
            ..Self::of(block)
        })
    }
}

impl Block {
    pub(crate) fn is_on_base(&self) -> bool {
        BASE_CHAINS.contains(&self.chain_id)
    }

    /// anvil takes Base's id if asked, but does not pay its sequencer.
    pub(super) fn imitates_base(&self) -> bool {
        self.is_on_base() && self.header.beneficiary != SEQUENCER_FEE_VAULT
    }
}

impl Transaction {
    /// anvil's receipts do not state the fees that it charges, so there they are taken from what
    /// the vaults gained.
    pub(super) fn find_unstated_fees(&mut self, block: &Block) {
        let gain = |vault| {
            let key = (vault, Field::Balance);
            Some(self.outcome.written(key)?.saturating_sub(self.pre.word(key)?))
        };
        let unstated = self.rollup.is_none_or(|stated| stated == RollupReceipt::of(block));
        if unstated
            && block.is_from_development_node()
            && !self.is_deposit()
            && gain(BASE_FEE_VAULT).is_some()
        {
            let [l1_fee, operator_fee_constant] =
                [L1_FEE_VAULT, OPERATOR_FEE_VAULT].map(|vault| gain(vault).unwrap_or_default());
            self.rollup =
                Some(RollupReceipt { l1_fee, operator_fee_constant, ..RollupReceipt::of(block) });
        }
    }
}
