//! The controls of anvil and Hardhat. Each answers to `anvil_`, `hardhat_` and `evm_`.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{B256, U64, U256};
use serde_json::{Value, json};
use shadowtest_evm::{Field, lock};

use super::{Request, Table};
use crate::errors::{Answer, failure, invalid};
use crate::node::chain::{Chain, Pace};
use crate::node::controls::Controls;
use crate::node::hub::Hub;

const MAX_SNAPSHOTS: usize = 10_000;
const MAX_BLOCKS: u64 = 100_000;
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub(super) const METHODS: Table = &[
    ("impersonateAccount", |request| {
        request.update(|chain| Ok(_ = chain.controls.impersonated.insert(request.args.get(0)?)))
    }),
    ("stopImpersonatingAccount", |request| {
        request.update(|chain| {
            Ok(_ = chain
                .controls
                .impersonated
                .remove(&request.args.get::<alloy_primitives::Address>(0)?))
        })
    }),
    ("autoImpersonateAccount", |request| {
        control(request, |it| request.args.get(0).map(|all| it.impersonates_all = all))
    }),
    ("setBalance", |request| {
        request.update(|chain| Ok(chain.fork.fund(request.args.get(0)?, request.args.get(1)?)?))
    }),
    ("addBalance", add_balance),
    ("setNonce", set_nonce),
    ("setAccountNonce", set_nonce),
    ("setCode", |request| {
        request
            .update(|chain| Ok(chain.fork.set_code(request.args.get(0)?, request.args.get(1)?)?))
    }),
    ("setStorageAt", |request| {
        let (key, word) =
            ((request.args.get(0)?, Field::Slot(request.args.get(1)?)), request.args.get(2)?);
        request.update(|chain| Ok(chain.fork.set(key, word).map(|()| true)?))
    }),
    ("dealERC20", deal),
    ("setERC20Balance", deal),
    ("setNextBlockBaseFeePerGas", |request| {
        control(request, |it| request.args.number(0).map(|fee| it.base_fee = Some((fee, 1))))
    }),
    ("getAutomine", |request| {
        Ok(json!(request.chain.pace() != Pace::Live && !request.chain.controls.manual_mining))
    }),
    ("setAutomine", set_automine),
    ("setIntervalMining", set_interval_mining),
    ("mine", mine),
    ("dropTransaction", |request| {
        let hash: B256 = request.args.get(0)?;
        request.update(|chain| Ok(chain.fork.cancel(|tx| tx.hash == hash).then_some(hash)))
    }),
    ("dropAllTransactions", |request| request.update(|chain| Ok(_ = chain.fork.cancel(|_| true)))),
    ("snapshot", snapshot),
    ("revert", revert),
    ("reset", reset),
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
            request.args.number(0).map(|seconds| chain.controls.seconds_per_block = Some(seconds))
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

fn control(request: &Request<'_>, change: impl FnOnce(&mut Controls) -> Answer<()>) -> Answer {
    request.update(|chain| change(&mut chain.controls))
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

fn set_nonce(request: &Request<'_>) -> Answer {
    let (key, nonce) = ((request.args.get(0)?, Field::Nonce), U256::from(request.args.number(1)?));
    request.update(|chain| Ok(chain.fork.set(key, nonce)?))
}

fn add_balance(request: &Request<'_>) -> Answer {
    let (address, more) = (request.args.get(0)?, request.args.get(1)?);
    request.update(|chain| {
        Ok(chain
            .fork
            .fund(address, chain.fork.word((address, Field::Balance))?.saturating_add(more))?)
    })
}

fn deal(request: &Request<'_>) -> Answer {
    request.update(|chain| {
        Ok(chain.fork.deal(request.args.get(1)?, request.args.get(0)?, request.args.get(2)?)?)
    })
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

fn set_interval_mining(request: &Request<'_>) -> Answer {
    let interval = Some(Duration::from_secs(request.args.number(0)?)).filter(|it| !it.is_zero());
    if interval.is_some() && request.chain.is_branch {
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
        let before = request.hub.update(|chain| -> Answer<_> {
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

fn snapshot(request: &Request<'_>) -> Answer {
    let mut snapshots = lock(&request.hub.snapshots);
    if snapshots.len() >= MAX_SNAPSHOTS {
        return Err(failure(format!("too many snapshots: the limit is {MAX_SNAPSHOTS}")));
    }
    // An id that a client has kept from before a restart must not name another's snapshot.
    let id = fastrand::u64(1..1 << 53);
    snapshots.push((id, request.hub.chain()));
    Ok(json!(U64::from(id)))
}

/// Reverts to a snapshot. A following fork then follows the later blocks again, without the local
/// changes made since.
fn revert(request: &Request<'_>) -> Answer {
    let (id, mut snapshots) = (request.args.number(0)?, lock(&request.hub.snapshots));
    let at = snapshots
        .iter()
        .position(|(own, chain)| *own == id && chain.origin == request.chain.origin);
    let Some(at) = at else { return Ok(false.into()) };
    request.update(|chain| {
        chain.revert_to(&snapshots[at].1);
        Ok(())
    })?;
    snapshots.truncate(at);
    Ok(true.into())
}

fn reset(request: &Request<'_>) -> Answer {
    let options = request.args.optional::<Value>(0)?.unwrap_or_default();
    if !options["forking"]["jsonRpcUrl"].is_null() {
        return Err(failure("upstream cannot be changed while the fork runs"));
    }
    let after: Option<U64> = serde_json::from_value(options["forking"]["blockNumber"].clone())
        .map_err(|cause| invalid(cause.to_string()))?;
    super::mirage::reset(request, after.map(|after| after.to())).map(|_| Value::Null)
}
