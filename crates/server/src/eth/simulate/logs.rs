//! A call's logs, with one more for each transfer of ether if that is asked for (ERC-7528).

use alloy_primitives::{Address, B256, Log, U256, b256};
use revm_inspectors::tracing::types::{CallTraceNode, TraceMemberOrder};

const ETHER: Address = Address::repeat_byte(0xee);
const TRANSFER: B256 = b256!("ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef");

/// The logs of the call at `index` of `calls`. One that was reverted is `None`, since geth still
/// counts it in `logIndex`.
pub(super) fn of(calls: &[CallTraceNode], index: usize, transfers: bool) -> Vec<Option<Log>> {
    let (call @ CallTraceNode { trace, .. }, mut logs) = (&calls[index], Vec::new());
    if transfers && !trace.kind.is_delegate() {
        logs.extend(transfer(trace.caller, trace.address, trace.value).map(Some));
    }
    for member in &call.ordering {
        match *member {
            TraceMemberOrder::Log(at) => {
                let log = &call.logs[at];
                logs.push(Some(Log { address: log.address, data: log.raw_log.clone() }));
            }
            TraceMemberOrder::Call(at) => logs.extend(of(calls, call.children[at], transfers)),
            TraceMemberOrder::Step(_) => {}
        }
    }
    let destroyed = trace.selfdestruct_address.zip(trace.selfdestruct_refund_target);
    if let Some((from, to)) = destroyed.filter(|_| transfers) {
        let value = trace.selfdestruct_transferred_value.unwrap_or_default();
        logs.extend(transfer(from, to, value).map(Some));
    }
    if !trace.success {
        logs.fill(None);
    }
    logs
}

fn transfer(from: Address, to: Address, value: U256) -> Option<Log> {
    let topics = vec![TRANSFER, from.into_word(), to.into_word()];
    (!value.is_zero()).then(|| Log::new_unchecked(ETHER, topics, B256::from(value).into()))
}
