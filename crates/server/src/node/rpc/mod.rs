//! The JSON-RPC methods. A request to `/branch/<id>` is about that branch.

mod controls;
mod dump;
mod fees;
mod filters;
mod foundry;
mod info;
mod mining;
mod mirage;
mod proofs;
mod sending;
mod subscriptions;
mod tracing;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use jsonrpsee::types::Params;
use jsonrpsee::{Extensions, Methods, RpcModule};
use shadowtest_evm::lock;

pub(crate) use self::filters::Polled;
use super::chain::Chain;
use super::hub::Hub;
use crate::args::Args;
use crate::errors::{Answer, failure};
use crate::eth;
use crate::listen::{Client, Path};

type Method = fn(&Request<'_>) -> Answer;
type Handler = Arc<dyn Fn(&Request<'_>) -> Answer + Send + Sync>;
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
    /// The chain as it was when the request came.
    chain: &'a Chain,
    args: Args<'a>,
    client: Option<Client>,
}

pub(super) fn methods(main: Arc<Hub>) -> Methods {
    let is_driving = main.chain().shared.driver.is_some();
    let mut module = RpcModule::new(Hubs { main, branches: Mutex::default() });
    let own = |(name, method): (&'static str, Method)| (name, Arc::new(method) as Handler);
    let shared = |(name, method): (&'static str, eth::Method)| {
        (name, Arc::new(move |it: &Request<'_>| method(it.chain, &it.args)) as Handler)
    };
    let controls = [controls::METHODS, mining::METHODS, dump::METHODS, info::METHODS].concat();
    let controls = controls.into_iter().flat_map(|(name, method)| {
        ["anvil", "hardhat", "evm"].map(|prefix| (&*format!("{prefix}_{name}").leak(), method))
    });
    let slow = [
        fees::METHODS,
        filters::METHODS,
        proofs::METHODS,
        sending::METHODS,
        tracing::METHODS,
        mirage::OWN_FORK_METHODS,
    ];
    let slow = slow.concat().into_iter().chain(controls).map(own);
    // Clients of a driven Anvil talk to the Anvil, and a second fork would only mislead them.
    let slow = slow.chain(eth::SLOW.concat().into_iter().map(shared)).filter(|_| !is_driving);
    for (name, method) in slow.chain(mirage::METHODS.iter().copied().map(own)) {
        let answer = move |params: Params<'_>, hubs: Arc<Hubs>, more| {
            hubs.answer((name, &method), &params, &more)
        };
        module.register_blocking_method(name, answer).expect("no two have the same name");
    }
    if !is_driving {
        // The cache answers most of these methods faster than a handover to another thread.
        for (name, method) in eth::QUICK.concat().into_iter().map(shared) {
            let answer = move |params: Params<'_>, hubs: &Hubs, more: &Extensions| {
                hubs.answer((name, &method), &params, more)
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
        (name, method): (&str, &Handler),
        params: &Params<'_>,
        extensions: &Extensions,
    ) -> Answer {
        let branch = self.branch(extensions)?;
        let hub = branch.as_ref().unwrap_or(&self.main);
        let (chain, args, client) =
            (&*hub.chain(), Args::new(name, params)?, extensions.get().copied());
        let mut answer = method(&Request { method: name, hubs: self, hub, chain, args, client })?;
        if client == Some(Client::Foundry) && name.starts_with("eth_getBlockBy") {
            foundry::mark_block(chain, &mut answer);
        }
        Ok(answer)
    }

    fn branch(&self, extensions: &Extensions) -> Answer<Option<Arc<Hub>>> {
        let Some(id) = extensions.get().and_then(|Path(path)| path.strip_prefix("branch/")) else {
            return Ok(None);
        };
        let gone = || failure("there is no such branch; branches end with a restart or a reset");
        lock(&self.branches).get(id).cloned().ok_or_else(gone).map(Some)
    }
}

impl Request<'_> {
    /// Changes the chain, and answers with what `change` gives.
    fn update<T: serde::Serialize>(&self, change: impl FnOnce(&mut Chain) -> Answer<T>) -> Answer {
        Ok(serde_json::json!(self.hub.update(change)?))
    }
}
