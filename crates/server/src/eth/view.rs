//! A block as clients see it.

use alloy_consensus::Transaction as _;
use alloy_primitives::B256;
use alloy_rpc_types_eth::Filter;
use itertools::Itertools;
use serde_json::Value;
use shadowtest_evm::EvmEnv;
use shadowtest_recording::{Block, Recording, Transaction};
use shadowtest_rpc::answers;

/// A block with its receipts: local transactions first, then the real ones.
#[derive(Debug)]
pub(crate) struct BlockView {
    pub(crate) shown: Recording,
    /// The block as its real transactions saw it, without an overridden base fee.
    pub(crate) real: Block,
    /// How many of its transactions are local.
    pub(crate) local: usize,
}

impl BlockView {
    pub(crate) fn transactions(&self) -> &[Transaction] {
        &self.shown.transactions
    }

    pub(crate) fn local(&self) -> &[Transaction] {
        &self.transactions()[..self.local]
    }

    pub(crate) fn find(&self, hash: B256) -> Option<&Transaction> {
        self.transactions().iter().find(|tx| tx.hash == hash)
    }

    pub(crate) fn json(&self, full: bool) -> Value {
        answers::block(&self.shown, full.then_some(&|tx| self.tx_json(tx)))
    }

    pub(super) fn tx_json(&self, tx: &Transaction) -> Value {
        answers::transaction(tx, Some(self.block_of(tx)))
    }

    pub(super) fn receipt_json(&self, tx: &Transaction, env: &EvmEnv) -> Value {
        answers::receipt(tx, self.block_of(tx), env)
    }

    pub(crate) fn logs_json(&self, filter: &Filter) -> impl Iterator<Item = Value> {
        let transactions = self.transactions().iter();
        transactions.flat_map(|tx| answers::logs(tx, &self.real, |log| filter.matches(log)))
    }

    /// The tips at these percentiles of its gas.
    pub(crate) fn tips(&self, percentiles: &[f64]) -> Vec<u128> {
        let header = &self.shown.block.header;
        let tip = |tx: &Transaction| {
            tx.envelope.effective_tip_per_gas(header.base_fee_per_gas.unwrap_or(0))
        };
        let paid = self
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

    fn block_of(&self, tx: &Transaction) -> &Block {
        if tx.index < self.local as u64 { &self.shown.block } else { &self.real }
    }
}

impl From<Recording> for BlockView {
    fn from(shown: Recording) -> Self {
        Self { real: shown.block.clone(), shown, local: 0 }
    }
}
