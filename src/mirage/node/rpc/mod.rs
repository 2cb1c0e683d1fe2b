//! The JSON-RPC methods. A request to `/branch/<id>` is about that branch.

mod blocks;
mod calls;
mod controls;
mod fees;
mod filters;
mod logs;
mod mirage;
mod sending;
mod state;
mod subscriptions;
mod tracing;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use jsonrpsee::types::{ErrorObjectOwned, Params};
use jsonrpsee::{Extensions, Methods, RpcModule};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

pub(super) use self::filters::Polled;
use super::chain::Chain;
use super::hub::Hub;
use super::lock;
use crate::serve::errors::{Answer, failure};
use crate::serve::guard::Path;

type Method = fn(&Request<'_>) -> Answer;
type Table = &'static [(&'static str, Method)];

/// The fork and its branches.
#[derive(Debug)]
struct Hubs {
    main: Arc<Hub>,
    branches: Mutex<BTreeMap<String, Arc<Hub>>>,
}

struct Request<'a> {
    method: &'a str,
    hubs: &'a Hubs,
    hub: &'a Hub,
    /// As it was when the request came.
    chain: &'a Chain,
    params: Vec<&'a RawValue>,
}

pub(super) fn methods(main: Arc<Hub>) -> Methods {
    let is_driving = main.chain().shared.driver.is_some();
    let mut module = RpcModule::new(Hubs { main, branches: Mutex::default() });
    // These mostly end in the cache, and handing them to another thread would take longer.
    let quick = [state::METHODS, calls::METHODS].concat();
    let slow = [
        blocks::METHODS,
        fees::METHODS,
        filters::METHODS,
        sending::METHODS,
        tracing::METHODS,
        mirage::FORKS,
    ];
    let controls = controls::METHODS.iter().flat_map(|&(name, method)| {
        ["anvil", "hardhat", "evm"].map(|prefix| (&*format!("{prefix}_{name}").leak(), method))
    });
    // Clients of a driven Anvil talk to that, and would only be misled by a second fork.
    let slow = slow.concat().into_iter().chain(controls).filter(|_| !is_driving);
    for (name, method) in slow.chain(mirage::METHODS.iter().copied()) {
        let answer = move |params: Params<'_>, hubs: Arc<Hubs>, more| {
            hubs.answer((name, method), &params, &more)
        };
        module.register_blocking_method(name, answer).expect("no two have the same name");
    }
    if !is_driving {
        for (name, method) in quick {
            let answer = move |params: Params<'_>, hubs: &Hubs, more: &Extensions| {
                hubs.answer((name, method), &params, more)
            };
            module.register_method(name, answer).expect("no two have the same name");
        }
        let subscribe = module.register_subscription(
            "eth_subscribe",
            "eth_subscription",
            "eth_unsubscribe",
            subscriptions::serve,
        );
        subscribe.expect("no two have the same name");
    }
    module.into()
}

impl Hubs {
    fn answer(
        &self,
        (name, method): (&str, Method),
        params: &Params<'_>,
        extensions: &Extensions,
    ) -> Answer {
        let branch = self.branch(extensions)?;
        let hub = branch.as_ref().unwrap_or(&self.main);
        method(&Request::new(name, self, hub, &hub.chain(), params)?)
    }

    fn branch(&self, extensions: &Extensions) -> Answer<Option<Arc<Hub>>> {
        let Some(id) = extensions.get().and_then(|Path(path)| path.strip_prefix("branch/")) else {
            return Ok(None);
        };
        let gone = || failure("there is no such branch; branches end with a restart or a reset");
        lock(&self.branches).get(id).cloned().ok_or_else(gone).map(Some)
    }
}

impl<'a> Request<'a> {
    fn new(
        method: &'a str,
        hubs: &'a Hubs,
        hub: &'a Hub,
        chain: &'a Chain,
        params: &'a Params<'_>,
    ) -> Answer<Self> {
        let params: Option<_> = serde_json::from_str(params.as_str().unwrap_or("null"))
            .map_err(|_| invalid("non-array args".into()))?;
        Ok(Self { method, hubs, hub, chain, params: params.unwrap_or_default() })
    }

    fn get<T: DeserializeOwned>(&self, at: usize) -> Answer<T> {
        self.optional(at)?
            .ok_or_else(|| invalid(format!("missing value for required argument {at}")))
    }

    fn optional<T: DeserializeOwned>(&self, at: usize) -> Answer<Option<T>> {
        let text = self.params.get(at).map_or("null", |param| param.get());
        serde_json::from_str(text).map_err(|cause| {
            invalid(format!("invalid argument {at}: {}", crate::recording::brief(cause)))
        })
    }

    /// A number, in hex or not.
    fn number(&self, at: usize) -> Answer<u64> {
        Ok(self.get::<alloy_primitives::U64>(at)?.to())
    }

    fn optional_number(&self, at: usize) -> Answer<Option<u64>> {
        Ok(self.optional::<alloy_primitives::U64>(at)?.map(|number| number.to()))
    }

    /// Changes the chain, and answers with what `change` gives.
    fn update<T: serde::Serialize>(&self, change: impl FnOnce(&mut Chain) -> Answer<T>) -> Answer {
        Ok(serde_json::json!(self.hub.update(change)?))
    }
}

fn invalid(message: String) -> ErrorObjectOwned {
    ErrorObjectOwned::owned(-32602, message, None::<()>)
}
