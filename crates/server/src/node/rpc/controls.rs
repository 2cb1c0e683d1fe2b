//! The controls of anvil and Hardhat over senders, state and going back. Like all controls, each
//! answers to `anvil_`, `hardhat_` and `evm_`.

use alloy_primitives::{Address, B256, U64, U256};
use serde::Deserialize;
use serde_json::{Value, json};
use shadowtest_evm::{Field, lock};

use super::{Request, Table};
use crate::errors::{Answer, failure};
use crate::node::controls::Controls;

const MAX_SNAPSHOTS: usize = 10_000;

pub(super) const METHODS: Table = &[
    ("impersonateAccount", |request| {
        request.update(|chain| Ok(_ = chain.controls.impersonated.insert(request.args.get(0)?)))
    }),
    ("stopImpersonatingAccount", |request| {
        request.update(|chain| {
            Ok(_ = chain.controls.impersonated.remove(&request.args.get::<Address>(0)?))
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
    ("dropTransaction", |request| {
        let hash: B256 = request.args.get(0)?;
        request.update(|chain| Ok(chain.fork.cancel(|tx| tx.hash == hash).then_some(hash)))
    }),
    ("dropAllTransactions", |request| request.update(|chain| Ok(_ = chain.fork.cancel(|_| true)))),
    ("removePoolTransactions", |request| {
        let sender: Address = request.args.get(0)?;
        request.update(|chain| Ok(_ = chain.fork.cancel(|tx| tx.sender == sender)))
    }),
    // There is no log of requests to turn on or off.
    ("setLoggingEnabled", |request| request.args.get::<bool>(0).map(|_| Value::Null)),
    ("snapshot", snapshot),
    ("revert", revert),
    ("reset", reset),
];

pub(super) fn control(
    request: &Request<'_>,
    change: impl FnOnce(&mut Controls) -> Answer<()>,
) -> Answer {
    request.update(|chain| change(&mut chain.controls))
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

fn snapshot(request: &Request<'_>) -> Answer {
    let mut snapshots = lock(&request.hub.snapshots);
    if snapshots.len() >= MAX_SNAPSHOTS {
        return Err(failure(format!("too many snapshots: the limit is {MAX_SNAPSHOTS}")));
    }
    Ok(json!(U64::from(snapshots.push_mut(request.hub.snapshot()).id)))
}

/// Reverts to a snapshot. A following fork then follows the later blocks again, without the local
/// changes made since.
fn revert(request: &Request<'_>) -> Answer {
    let (id, mut snapshots) = (request.args.number(0)?, lock(&request.hub.snapshots));
    let at = snapshots.iter().position(|it| it.id == id && it.chain.origin == request.chain.origin);
    let Some(at) = at else { return Ok(false.into()) };
    request.hub.revert(&snapshots[at])?;
    snapshots.truncate(at);
    Ok(true.into())
}

fn reset(request: &Request<'_>) -> Answer {
    /// Hardhat has the URL and block under `forking`, and anvil takes them there or outside.
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Options {
        forking: Option<Box<Options>>,
        json_rpc_url: Option<String>,
        block_number: Option<U64>,
    }
    let mut options: Options = request.args.optional(0)?.unwrap_or_default();
    let options = options.forking.take().map_or(options, |inner| *inner);
    let after = options.block_number.map(|after| after.to());
    super::mirage::reset(request, options.json_rpc_url, after).map(|_| Value::Null)
}
