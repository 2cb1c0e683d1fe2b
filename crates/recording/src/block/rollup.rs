//! What a receipt on Base has beside Ethereum's fields.

use alloy_primitives::U256;
use alloy_rlp::{RlpDecodable, RlpEncodable};
use serde::{Deserialize, Serialize};
use shadowtest_evm::Field;
use shadowtest_evm::exec::{BASE_FEE_VAULT, Charges, L1_FEE_VAULT, OPERATOR_FEE_VAULT};

use super::{Block, Transaction};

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
    /// This is 1 for a deposit since Canyon, when the receipts root began to cover its nonce.
    pub deposit_receipt_version: u64,
}

impl RollupReceipt {
    /// A receipt with no fees, under the rules of `block`.
    pub fn of(block: &Block) -> Self {
        let jovian = block.chain().rollup.is_some_and(|it| block.header.timestamp >= it.jovian);
        Self { jovian, ..Self::default() }
    }

    pub(super) fn charges(&self) -> Charges {
        let scale = if self.jovian { 100_000_000 } else { 1 };
        let operator_rate = u64::from(self.operator_fee_scalar) * scale;
        Charges { l1: self.l1_fee, operator_rate, operator_constant: self.operator_fee_constant }
    }
}

impl Transaction {
    /// anvil's receipts do not state the fees that it charges, so there they are taken from what
    /// the vaults gained.
    pub(crate) fn find_unstated_fees(&mut self, block: &Block) {
        let gain = |vault| {
            let key = (vault, Field::Balance);
            Some(self.outcome.written(key)?.saturating_sub(self.pre.word(key)?))
        };
        let unstated = self.rollup.is_none_or(|stated| stated == RollupReceipt::of(block));
        if unstated
            && block.chain().is_development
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
