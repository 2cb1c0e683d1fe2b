//! A block as clients see it: local transactions first, then the real ones as they ended here. It
//! keeps upstream's hash. Only its differences from upstream are stored.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use alloy_eips::{Decodable2718, Encodable2718};
use alloy_primitives::{Address, B256, Bytes, Log, U64, logs_bloom};
use alloy_rpc_types_eth::Filter;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shadowtest_evm::Outcome;
use shadowtest_mirage::{Fate, Followed, Real};
use shadowtest_recording::{Block, Envelope, Recording, RollupReceipt, Transaction};
use shadowtest_rpc::answers;

use crate::eth::BlockView;

/// A recent block. After a restart, its view is made when it is first asked for.
#[derive(Debug)]
pub(super) struct Mined {
    pub(super) patch: BlockPatch,
    pub(super) view: OnceLock<Arc<BlockView>>,
}

/// How a block differs from upstream's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BlockPatch {
    pub(super) block: Block,
    /// Whether a detached fork made it, so that upstream has no such block.
    pub(super) is_own: bool,
    pub(super) base_fee: Option<u64>,
    pub(super) local: Vec<Local>,
    pub(super) changed: Vec<Changed>,
}

/// A local transaction, in the form in which it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "StoredTx", try_from = "StoredTx")]
pub(super) struct Local(pub(super) Transaction);

/// A real transaction that ended differently.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Changed {
    pub(super) hash: B256,
    /// Its place in upstream's block, and the places of its logs there.
    index: u64,
    logs: Range<u64>,
    /// `None` if it was invalid, and so is not in the block.
    pub(super) receipt: Option<Receipt>,
    pub(super) divergence: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Receipt {
    success: Option<bool>,
    gas_used: u64,
    logs: Vec<Log>,
}

#[derive(Serialize, Deserialize)]
struct StoredTx {
    sender: Address,
    raw: Bytes,
    rollup: Option<RollupReceipt>,
    receipt: Receipt,
}

impl Mined {
    pub(super) fn new(followed: &Followed, is_own: bool) -> Self {
        let mut logs = 0..0;
        let changed = followed.real.iter().filter_map(|real @ Real { tx, fate, .. }| {
            logs = logs.end..logs.end + tx.outcome.logs.len() as u64;
            if *fate == Fate::Kept {
                return None;
            }
            let (receipt, divergence) = (real.outcome().map(Receipt::of), real.divergence());
            let success = tx.outcome.success.or(real.outcome().and_then(|it| it.success));
            let upstreams = Receipt { success, ..Receipt::of(&tx.outcome) };
            let differs = receipt.as_ref() != Some(&upstreams) || divergence.is_some();
            let (divergence, logs) = (divergence.map(|it| it.to_string()), logs.clone());
            differs.then_some(Changed { hash: tx.hash, index: tx.index, logs, receipt, divergence })
        });
        let patch = BlockPatch {
            block: Block { block_hashes: Default::default(), ..Block::clone(&followed.block) },
            is_own,
            base_fee: followed.base_fee,
            local: followed.local.iter().map(|(tx, _)| Local(without_state(tx))).collect(),
            changed: changed.collect(),
        };
        let view = patch.view(followed.real.iter().map(|real| &real.tx));
        Self { patch, view: Arc::new(view).into() }
    }
}

/// Blocks are compared by identity, since one block can be followed twice with different results.
impl PartialEq for Mined {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl BlockPatch {
    /// For a block that is as upstream has it.
    pub(super) fn none(block: Block) -> Self {
        Self { block, ..Self::default() }
    }

    pub(super) fn is_none(&self) -> bool {
        !self.is_own && self.base_fee.is_none() && self.local.is_empty() && self.changed.is_empty()
    }

    /// The logs that upstream does not have.
    fn logs(&self) -> impl Iterator<Item = &Log> {
        let changed =
            self.changed.iter().flat_map(|changed| &changed.receipt).flat_map(|it| &it.logs);
        self.local.iter().flat_map(|local| &local.0.outcome.logs).chain(changed)
    }

    /// The block's logs that match `filter`, given those of upstream's block that do.
    pub(super) fn logs_json(&self, filter: &Filter, theirs: Vec<Value>) -> Vec<Value> {
        let number = |json: &Value| U64::deserialize(json).unwrap_or_default().to::<u64>();
        let local = self.view([].iter());
        let mut logs: Vec<_> = local.logs_json(filter).collect();
        let local_logs = local.local().iter().map(|tx| tx.outcome.logs.len() as u64).sum::<u64>();
        // Where a transaction of upstream's and one of its logs have moved to.
        let moved = |index: u64, log: u64| {
            let earlier = self.changed.iter().take_while(|changed| changed.index < index);
            earlier.fold((index + self.local.len() as u64, log + local_logs), |(index, log), it| {
                let now = it.receipt.as_ref().map(|receipt| receipt.logs.len() as u64);
                let log = (log + now.unwrap_or(0)).saturating_sub(it.logs.end - it.logs.start);
                (index - u64::from(now.is_none()), log)
            })
        };
        for Changed { hash, index, logs: places, receipt, .. } in &self.changed {
            let (index, first) = moved(*index, places.start);
            let own = receipt.iter().flat_map(|it| &it.logs).zip(first..);
            let own = own.filter(|(log, _)| filter.matches(log));
            logs.extend(own.map(|(log, at)| answers::log(log, at, (*hash, index), &self.block)));
        }
        for mut log in theirs {
            let index = number(&log["transactionIndex"]);
            if self.changed.iter().all(|changed| changed.index != index) {
                let (index, at) = moved(index, number(&log["logIndex"]));
                (log["transactionIndex"], log["logIndex"]) =
                    (json!(U64::from(index)), json!(U64::from(at)));
                logs.push(log);
            }
        }
        logs.sort_by_cached_key(|log| number(&log["logIndex"]));
        logs
    }

    /// The block, given upstream's transactions. With none, it has just the local ones.
    pub(super) fn view<'a>(
        &self,
        real: impl ExactSizeIterator<Item = &'a Transaction>,
    ) -> BlockView {
        let mut transactions = Vec::<Transaction>::with_capacity(self.local.len() + real.len());
        let mut changed = self.changed.iter().peekable();
        let real = real.filter_map(|tx| match changed.next_if(|changed| changed.hash == tx.hash) {
            Some(changed) => {
                Some(Transaction { outcome: changed.receipt.clone()?.into(), ..without_state(tx) })
            }
            None => Some(without_state(tx)),
        });
        for mut tx in self.local.iter().map(|local| local.0.clone()).chain(real) {
            tx.place_after(transactions.last());
            transactions.push(tx);
        }
        let mut block = self.block.clone();
        if !self.is_none() {
            let header = &mut block.header;
            header.base_fee_per_gas = self.base_fee.or(header.base_fee_per_gas);
            header.gas_used = transactions.last().map_or(0, |last| last.cumulative_gas);
            // A bloom may have false positives, so the bits of replaced logs need not be cleared.
            header.logs_bloom |= logs_bloom(self.logs());
        }
        let shown = Recording { fixture: None, whole: true, block, transactions };
        BlockView { shown, real: self.block.clone(), local: self.local.len() }
    }
}

fn without_state(tx: &Transaction) -> Transaction {
    let (envelope, outcome) = (tx.envelope.clone(), Receipt::of(&tx.outcome).into());
    Transaction { envelope, outcome, pre: Default::default(), ..*tx }
}

impl Receipt {
    fn of(outcome: &Outcome) -> Self {
        Self { success: outcome.success, gas_used: outcome.gas_used, logs: outcome.logs.clone() }
    }
}

impl From<Receipt> for Outcome {
    fn from(Receipt { success, gas_used, logs }: Receipt) -> Self {
        Self { success, gas_used, logs, ..Self::default() }
    }
}

impl From<Local> for StoredTx {
    fn from(Local(tx): Local) -> Self {
        let raw = tx.envelope.encoded_2718().into();
        Self { sender: tx.sender, raw, rollup: tx.rollup, receipt: Receipt::of(&tx.outcome) }
    }
}

impl TryFrom<StoredTx> for Local {
    type Error = alloy_eips::eip2718::Eip2718Error;

    fn try_from(StoredTx { sender, raw, rollup, receipt }: StoredTx) -> Result<Self, Self::Error> {
        let tx = Transaction::new(sender, Envelope::decode_2718_exact(&raw)?);
        Ok(Self(Transaction { rollup, outcome: receipt.into(), ..tx }))
    }
}
