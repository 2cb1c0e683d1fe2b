//! Logs over a range of blocks.

use std::collections::BTreeMap;

use alloy_primitives::U64;
use alloy_rpc_types_eth::{BlockId, Filter, FilterBlockOption};
use serde_json::Value;

use super::{Answer, failure};
use crate::mirage::node::chain::Chain;
use crate::serve::MAX_LOGS;

const MAX_BLOCKS: u64 = 10_000;

impl Chain {
    pub(super) fn logs(&self, filter: &Filter) -> Answer<Vec<Value>> {
        let ends = match filter.block_option {
            FilterBlockOption::AtBlockHash(hash) => [hash.into(); 2],
            FilterBlockOption::Range { from_block, to_block } => {
                [from_block, to_block].map(|end| BlockId::from(end.unwrap_or_default()))
            }
        };
        let [Some(first), Some(last)] = [self.resolve(ends[0])?, self.resolve(ends[1])?] else {
            return Err(failure("unknown block"));
        };
        if first > last && filter.get_to_block().is_some() {
            return Err(failure("invalid block range params"));
        }
        let (first, last) = (first.max(self.shared.source.first_block()), last.min(self.number()));
        if last.saturating_sub(first) >= MAX_BLOCKS {
            return Err(failure(format!(
                "block range is too large: the limit is {MAX_BLOCKS} blocks"
            )));
        }

        // Upstream is asked once about all the blocks that are not at hand.
        let last_asked = self.last_not_at_hand(first..=last);
        let asked = last_asked
            .map(|last| self.shared.source.logs(&filter.clone().from_block(first).to_block(last)));
        let asked = asked.transpose()?.flatten();
        let last_asked = last_asked.filter(|_| asked.is_some());
        let mut upstreams = BTreeMap::<u64, Vec<Value>>::new();
        for log in asked.into_iter().flatten() {
            let number =
                serde_json::from_value::<U64>(log["blockNumber"].clone()).unwrap_or_default();
            upstreams.entry(number.to()).or_default().push(log);
        }
        let patches =
            last_asked.map(|last| self.patches(first, last)).transpose()?.unwrap_or_default();
        let patches: BTreeMap<_, _> =
            patches.iter().map(|patch| (patch.block.header.number, patch)).collect();

        let mut logs = Vec::new();
        for number in first..=last {
            let theirs = upstreams.remove(&number).unwrap_or_default();
            match patches.get(&number) {
                _ if Some(number) > last_asked => {
                    logs.extend(self.view(number)?.iter().flat_map(|view| view.logs_json(filter)))
                }
                Some(patch) => logs.extend(patch.logs_json(filter, theirs)),
                None => logs.extend(theirs),
            }
            if logs.len() > MAX_LOGS {
                return Err(failure(format!("query returned more than {MAX_LOGS} results")));
            }
        }
        Ok(logs)
    }
}
