//! The controls of anvil and Hardhat over when blocks are made, and what their headers say.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alloy_primitives::{U64, U256};
use serde_json::{Value, json};

use super::controls::control;
use super::{Request, Table};
use crate::errors::{Answer, failure, invalid};
use crate::listen::Client;
use crate::node::chain::{Chain, Pace};
use crate::node::hub::Hub;

const MAX_BLOCKS: u64 = 100_000;
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub(super) const METHODS: Table = &[
    ("setNextBlockBaseFeePerGas", |request| {
        control(request, |it| request.args.number(0).map(|fee| it.base_fee = Some((fee, 1))))
    }),
    ("getAutomine", |request| {
        Ok(json!(request.chain.pace() != Pace::Live && !request.chain.controls.manual_mining))
    }),
    ("setAutomine", set_automine),
    ("setIntervalMining", set_interval_mining),
    ("mine", mine),
    ("getIntervalMining", |request| {
        Ok(json!(request.chain.controls.mining_interval.map(|interval| interval.as_secs())))
    }),
    ("increaseTime", |request| {
        detached(request, |chain| {
            let ahead = chain
                .controls
                .clock()
                .max(chain.fork.head().header.timestamp)
                .saturating_add(request.args.number(0)?);
            chain.controls.set_clock(ahead);
            Ok(json!(chain.controls.clock_offset))
        })
    }),
    ("setTime", |request| {
        detached(request, |chain| {
            let (before, time) = (chain.controls.clock(), request.args.number(0)?);
            chain.controls.set_clock(time);
            Ok(json!(time.saturating_sub(before)))
        })
    }),
    ("setNextBlockTimestamp", |request| {
        detached(request, |chain| set_next_timestamp(chain, request.args.number(0)?))
    }),
    ("setBlockTimestampInterval", |request| {
        detached(request, |chain| {
            // Only viem calls this by Hardhat's name, and it then counts milliseconds.
            let unit = if request.method.starts_with("hardhat_") { 1000 } else { 1 };
            request.args.number(0).map(|time| chain.controls.seconds_per_block = Some(time / unit))
        })
    }),
    ("removeBlockTimestampInterval", |request| {
        request.update(|chain| Ok(chain.controls.seconds_per_block.take().is_some()))
    }),
    ("setCoinbase", |request| {
        detached(request, |chain| {
            request.args.get(0).map(|coinbase| chain.controls.coinbase = Some(coinbase))
        })
    }),
    ("setBlockGasLimit", |request| {
        detached(request, |chain| {
            Ok(chain.controls.gas_limit.insert(request.args.number(0)?)).map(|_| true)
        })
    }),
    ("setPrevRandao", set_prevrandao),
    ("setNextBlockPrevRandao", set_prevrandao),
];

pub(super) fn wait_until(hub: &Hub, done: impl Fn(&Chain) -> bool) -> Answer<Arc<Chain>> {
    let mut chains = hub.subscribe();
    let waiting =
        async { tokio::time::timeout(LONGEST_WAIT, chains.wait_for(|chain| done(chain))).await };
    match tokio::runtime::Handle::current().block_on(waiting) {
        Ok(Ok(chain)) => Ok(chain.clone()),
        _ => Err(failure(format!("it has not been mined in {LONGEST_WAIT:?}"))),
    }
}

/// Applies a control that only a detached fork allows, since real blocks fix their own headers.
fn detached<T: serde::Serialize>(
    request: &Request<'_>,
    change: impl FnOnce(&mut Chain) -> Answer<T>,
) -> Answer {
    request.update(|chain| refuse_unless_detached(chain).and_then(|()| change(chain)))
}

fn refuse_unless_detached(chain: &Chain) -> Answer<()> {
    let cure = "the fork follows real blocks, which have their own time: call mirage_detach to stop \
                following, or mirage_createBranch for a detached copy";
    if chain.pace() == Pace::Detached { Ok(()) } else { Err(failure(cure)) }
}

fn set_next_timestamp(chain: &mut Chain, time: u64) -> Answer<()> {
    let last = chain.fork.head().header.timestamp;
    if time < last {
        return Err(invalid(format!(
            "timestamp {time} is lower than the previous block's, {last}"
        )));
    }
    chain.controls.next_timestamp = Some(time);
    Ok(())
}

fn set_prevrandao(request: &Request<'_>) -> Answer {
    let word: U256 = request.args.get(0)?;
    detached(request, |chain| Ok(_ = chain.controls.next_prevrandao.insert(word.into())))
}

fn set_automine(request: &Request<'_>) -> Answer {
    let on: bool = request.args.get(0)?;
    request.update(|chain| {
        if on && chain.pace() == Pace::Live {
            refuse_unless_detached(chain)?;
        }
        chain.controls.manual_mining = !on;
        if on {
            chain.controls.mining_interval = None;
            if chain.fork.pending().next().is_some() {
                chain.produce()?;
            }
        }
        Ok(())
    })
}

/// anvil counts seconds and Hardhat milliseconds, and both answer to `evm_setIntervalMining`.
fn mining_interval(request: &Request<'_>) -> Answer<Duration> {
    // Only Hardhat takes a range, from which it draws.
    if let Ok([least, most]) = request.args.get::<[u64; 2]>(0) {
        return Ok(Duration::from_millis(least.midpoint(most)));
    }
    let number = request.args.number(0)?;
    let is_hardhat = match request.method.split_once('_') {
        // In its Hardhat mode, viem multiplies whole seconds by a thousand.
        Some(("evm", _)) => request.client == Some(Client::Hardhat) || number % 1000 == 0,
        prefix => matches!(prefix, Some(("hardhat", _))),
    };
    Ok(if is_hardhat { Duration::from_millis(number) } else { Duration::from_secs(number) })
}

fn set_interval_mining(request: &Request<'_>) -> Answer {
    let interval = Some(mining_interval(request)?).filter(|it| !it.is_zero());
    if interval.is_some() && request.chain.is_branch() {
        return Err(failure("a branch mines only when asked"));
    }
    control(request, |controls| {
        (controls.mining_interval, controls.manual_mining) = (interval, true);
        Ok(())
    })
}

/// `anvil_mine` takes a count and the seconds between blocks, and `evm_mine` takes a time.
fn mine(request: &Request<'_>) -> Answer {
    let (blocks, interval, time, answer) = match request.method.starts_with("evm_") {
        false => (
            request.args.optional_number(0)?,
            // One second is ignored: it is the minimum, and the default of Hardhat's helpers.
            request.args.optional_number(1)?.filter(|it| *it > 1),
            None,
            Value::Null,
        ),
        true => {
            #[derive(serde::Deserialize)]
            struct Options {
                blocks: Option<U64>,
                timestamp: Option<U64>,
            }
            let Options { blocks, timestamp } = request.args.get(0).or_else(|_| {
                request.args.optional(0).map(|timestamp| Options { blocks: None, timestamp })
            })?;
            (blocks.map(|it| it.to()), None, timestamp.map(|it| it.to()), json!("0x0"))
        }
    };
    let blocks = blocks.unwrap_or(1);
    if blocks > MAX_BLOCKS {
        return Err(invalid(format!("too many blocks: the limit is {MAX_BLOCKS}")));
    }
    for at in 0..blocks {
        let before = request.hub.add_block(Instant::now(), |chain| -> Answer<_> {
            let (number, last) = (chain.number(), chain.fork.head().header.timestamp);
            let spaced = interval.map(|seconds| last.saturating_add(seconds));
            let time = match at {
                1.. => spaced,
                // Time that has been moved on is not moved back.
                0 => time.or(spaced.map(|spaced| {
                    chain.controls.next_timestamp.unwrap_or(spaced.max(chain.controls.clock()))
                })),
            };
            if let Some(time) = time {
                refuse_unless_detached(chain)?;
                set_next_timestamp(chain, time)?;
            }
            chain.produce()?;
            Ok((chain.pace() == Pace::Live).then_some(number))
        })?;
        if let Some(before) = before {
            wait_until(request.hub, |chain| chain.number() > before || chain.pace() != Pace::Live)?;
        }
    }
    Ok(answer)
}
