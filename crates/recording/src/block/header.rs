//! Checks of a block against its own header, which tell a node's wrong answer from a wrong replay.

use alloy_consensus::proofs::{
    calculate_transaction_root, calculate_withdrawals_root, ordered_trie_root_with_encoder,
};
use alloy_consensus::{
    BlockBody, EMPTY_OMMER_ROOT_HASH, EMPTY_ROOT_HASH, Eip658Value, Header, Receipt,
    Transaction as _,
};
use alloy_eips::Typed2718;
use alloy_primitives::{B256, Bloom, Bytes};
use alloy_rlp::Encodable;
use op_alloy_consensus::{OpDepositReceipt, OpDepositReceiptWithBloom};
use shadowtest_evm::{Outcome, ensure};

use super::{Block, Envelope, Recording, Transaction};

/// What a header says of its block's receipts.
pub(crate) struct Receipts {
    pub(crate) gas: u64,
    pub(crate) bloom: Bloom,
    root: B256,
    /// Whether any receipt has a status in place of a state root.
    rootless: bool,
}

impl Receipts {
    pub(crate) fn of<'a>(outcomes: impl Iterator<Item = (&'a Transaction, &'a Outcome)>) -> Self {
        let (mut gas, mut bloom, mut rootless) = (0_u64, Bloom::ZERO, false);
        let mut receipts = Vec::new();
        for (tx, outcome) in outcomes {
            gas = gas.saturating_add(outcome.gas_used);
            rootless |= tx.post_state.is_none();
            let receipt = tx.receipt(outcome, gas);
            bloom |= receipt.logs_bloom;
            receipts.push((tx.envelope.ty(), receipt));
        }
        let root = ordered_trie_root_with_encoder(&receipts, |(kind, it), out| {
            encode_typed(*kind, it, out)
        });
        Self { gas, bloom, root, rootless }
    }
}

impl Transaction {
    /// Its receipt, as the receipts root covers it.
    pub fn encoded_receipt(&self) -> Bytes {
        let mut out = Vec::new();
        encode_typed(
            self.envelope.ty(),
            &self.receipt(&self.outcome, self.cumulative_gas),
            &mut out,
        );
        out.into()
    }

    /// Without a deposit's two fields, `OpDepositReceipt` is encoded as an Ethereum receipt.
    fn receipt(&self, outcome: &Outcome, cumulative_gas_used: u64) -> OpDepositReceiptWithBloom {
        let status = Eip658Value::Eip658(outcome.success == Some(true));
        let status = self.post_state.map_or(status, Eip658Value::PostState);
        let deposit = self.rollup.filter(|it| self.is_deposit() && it.deposit_receipt_version > 0);
        let receipt = OpDepositReceipt {
            inner: Receipt { status, cumulative_gas_used, logs: outcome.logs.clone() },
            deposit_nonce: deposit.map(|it| it.deposit_nonce),
            deposit_receipt_version: deposit.map(|it| it.deposit_receipt_version),
        };
        receipt.with_bloom()
    }
}

fn encode_typed(kind: u8, receipt: &OpDepositReceiptWithBloom, out: &mut Vec<u8>) {
    out.extend((kind > 0).then_some(kind));
    receipt.encode(out);
}

impl Recording {
    /// The block as consensus encodes it, given the headers of its uncles.
    pub fn consensus(&self, ommers: Vec<Header>) -> alloy_consensus::Block<&Envelope> {
        let Block { header, withdrawals, .. } = &self.block;
        let body = BlockBody {
            transactions: self.transactions.iter().map(|tx| &tx.envelope).collect(),
            ommers,
            withdrawals: header.withdrawals_root.map(|_| withdrawals.clone().into()),
        };
        body.into_block(header.clone())
    }
}

impl Block {
    /// A copy of this block with no transactions, uncles or withdrawals.
    pub fn emptied(&self) -> Self {
        let mut empty = Self {
            chain_id: self.chain_id,
            header: self.header.clone(),
            blob_base_fee: self.blob_base_fee,
            ..Self::default()
        };
        let header = &mut empty.header;
        header.ommers_hash = EMPTY_OMMER_ROOT_HASH;
        header.withdrawals_root = header.withdrawals_root.map(|_| EMPTY_ROOT_HASH);
        empty.seal(std::iter::empty());
        empty
    }

    /// Makes its header and hash those of a block with these transactions. The state root is left.
    pub fn seal<'a>(&mut self, transactions: impl Iterator<Item = &'a Transaction> + Clone) {
        let envelopes: Vec<_> = transactions.clone().map(|tx| &tx.envelope).collect();
        let Receipts { gas, bloom, root, .. } =
            Receipts::of(transactions.map(|tx| (tx, &tx.outcome)));
        let header = &mut self.header;
        (header.gas_used, header.logs_bloom, header.receipts_root) = (gas, bloom, root);
        header.transactions_root = calculate_transaction_root(&envelopes);
        let blob_gas = envelopes.into_iter().filter_map(Envelope::blob_gas_used);
        header.blob_gas_used = header.blob_gas_used.map(|_| blob_gas.sum());
        self.hash = header.hash_slow();
    }

    pub(crate) fn check_hash(&self) -> Result<(), String> {
        let actual = self.header.hash_slow();
        ensure!(actual == self.hash, "hash: the header hashes to {actual}, not to {}", self.hash);
        Ok(())
    }

    pub(crate) fn check_body(&self, transactions: &[Transaction]) -> Result<(), String> {
        let envelopes: Vec<_> = transactions.iter().map(|tx| &tx.envelope).collect();
        let (stated, actual) =
            (self.header.transactions_root, calculate_transaction_root(&envelopes));
        // anvil hashes blobs into this root, and no recording keeps them.
        let uncheckable = self.chain().is_development && envelopes.iter().any(|tx| tx.is_eip4844());
        ensure!(
            stated == actual || uncheckable,
            "transactions: their root is {actual}, but the header's transactionsRoot is {stated}"
        );
        let actual = calculate_withdrawals_root(&self.withdrawals);
        // Since Isthmus, Base uses this header field for the root of its withdrawals to L1.
        let stated = self
            .header
            .withdrawals_root
            .filter(|_| self.chain().rollup.is_none())
            .unwrap_or(actual);
        ensure!(
            stated == actual,
            "withdrawals: their root is {actual}, but the header's withdrawalsRoot is {stated}"
        );
        Ok(())
    }

    /// Checks the receipts that these outcomes make against gas used, bloom and receipts root.
    pub(crate) fn check_receipts<'a>(
        &self,
        outcomes: impl Iterator<Item = (&'a Transaction, &'a Outcome)>,
    ) -> Result<(), String> {
        let (header, Receipts { gas, bloom, root, rootless }) =
            (&self.header, Receipts::of(outcomes));
        // From Amsterdam on, a header counts gas before refunds (EIP-7778).
        ensure!(
            gas == header.gas_used || header.slot_number.is_some(),
            "the receipts use {gas} gas, but the header's gasUsed is {}",
            header.gas_used
        );
        // Some nodes keep no state roots for receipts from before Byzantium.
        let uncheckable = rootless && self.chain().predates_receipt_status(header.number);
        ensure!(
            root == header.receipts_root || uncheckable,
            "the receipts root is {root}, but the header's receiptsRoot is {}",
            header.receipts_root
        );
        ensure!(bloom == header.logs_bloom, "the logs do not make the header's logsBloom");
        Ok(())
    }
}
