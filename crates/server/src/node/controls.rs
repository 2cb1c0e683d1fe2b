//! What tests have set about mining, time and senders.

use std::time::{Duration, SystemTime};

use alloy_primitives::{Address, B256};
use imbl::OrdSet;
use serde::{Deserialize, Serialize};
use shadowtest_evm::Result;
use shadowtest_recording::Block;

use super::launch::Launch;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Controls {
    pub(super) impersonated: OrdSet<Address>,
    pub(super) impersonates_all: bool,
    /// Whether automine is off, so that a sent transaction waits for the next block.
    pub(super) manual_mining: bool,
    pub(super) mining_interval: Option<Duration>,
    /// What the settings of these names were at the last start.
    pub(super) block_time: Option<Duration>,
    pub(super) no_mining: bool,
    pub(super) auto_impersonate: bool,
    /// How far a detached fork's clock is ahead of the real one, in seconds.
    pub(super) clock_offset: i64,
    pub(super) next_timestamp: Option<u64>,
    pub(super) seconds_per_block: Option<u64>,
    /// A base fee, and how many more blocks have it.
    pub(super) base_fee: Option<(u64, u64)>,
    pub(super) coinbase: Option<Address>,
    pub(super) gas_limit: Option<u64>,
    pub(super) next_prevrandao: Option<B256>,
    /// The last block of a driven Anvil that has been looked at for the user's transactions.
    pub(super) read_on_anvil: u64,
}

impl Controls {
    /// Applies the settings at a start. If neither this start nor the last has set how blocks are
    /// mined, what a client has set stays.
    pub(super) fn start_with(&mut self, launch: &Launch) -> Result<()> {
        let (block_time, no_mining) =
            (launch.block_time()?, launch.section.no_mining == Some(true));
        let was_manual = self.block_time.is_some() || self.no_mining;
        if was_manual || block_time.is_some() || no_mining {
            self.mining_interval = block_time;
            self.manual_mining = block_time.is_some() || no_mining;
        }
        (self.block_time, self.no_mining) = (block_time, no_mining);
        let all = launch.section.auto_impersonate == Some(true);
        if std::mem::replace(&mut self.auto_impersonate, all) || all {
            self.impersonates_all = all;
        }
        Ok(())
    }

    pub(super) fn clock(&self) -> u64 {
        real_time().saturating_add_signed(self.clock_offset)
    }

    pub(super) fn set_clock(&mut self, time: u64) {
        self.clock_offset = i64::try_from(time).unwrap_or(i64::MAX) - real_time() as i64;
    }

    /// Sets the fields of a detached fork's next header. `block` has its parent's time.
    pub(super) fn shape(&self, block: &mut Block) {
        let header = &mut block.header;
        let by_interval =
            self.seconds_per_block.map(|seconds| header.timestamp.saturating_add(seconds));
        let by_clock = self.clock().max(header.timestamp.saturating_add(1));
        header.timestamp = self.next_timestamp.or(by_interval).unwrap_or(by_clock);
        header.beneficiary = self.coinbase.unwrap_or(header.beneficiary);
        header.gas_limit = self.gas_limit.unwrap_or(header.gas_limit);
        header.mix_hash = self.next_prevrandao.unwrap_or(header.mix_hash);
    }

    /// Clears the controls that applied only to the block that has just been made.
    pub(super) fn pass_block(&mut self) {
        self.base_fee =
            self.base_fee.map(|(fee, blocks)| (fee, blocks - 1)).filter(|set| set.1 > 0);
        self.next_prevrandao = None;
        if let Some(time) = self.next_timestamp.take() {
            self.set_clock(time);
        }
    }
}

fn real_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
