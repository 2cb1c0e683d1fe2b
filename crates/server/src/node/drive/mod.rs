//! Keeping a user's own Anvil fork moving. Anvil's state is frozen where it forked, so what the
//! router selects is sent to it, and the state around that is copied in from upstream.

mod closing;
mod copy;

use std::sync::{Mutex, OnceLock};

use alloy_consensus::Transaction as _;
use alloy_consensus::transaction::SignerRecoverable;
use alloy_primitives::map::{AddressMap, HashSet};
use alloy_primitives::{Address, B256, Bytes, U64, U256, address};
use itertools::Itertools;
use quick_cache::sync::Cache;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shadowtest_evm::{Error, Field, Outcome, Result, World, lock};
use shadowtest_mirage::{Divergence, Dropped, Followed, HybridDB, Real, Strategy};
use shadowtest_recording::{Block, Detail, Envelope, Recording, Transaction, Upstream};
use shadowtest_rpc::{Node, Recorder};

use super::chain::Chain;
use super::launch::Launch;
use super::report;

/// An account on the Anvil whose slots record how far the Anvil has been driven. Kept there, the
/// record lasts exactly as long as the state that it describes.
const BOOKMARK: Address = address!("000000000000000000000000000000006d697261");

/// The slots of [`BOOKMARK`].
#[derive(Clone, Copy)]
enum Mark {
    Hash,
    Number,
    /// Set while the driver has turned automine off, and still has to turn it on again.
    OwesAutomine,
    /// The last of the Anvil's blocks whose replays' writes have been noted.
    Noted,
}

#[derive(Debug)]
pub(super) struct Driver {
    anvil: Recorder,
    pub(super) instance: B256,
    forked_after: u64,
    forked: OnceLock<HybridDB>,
    /// The code hashes that have been set, since code is large and seldom changes.
    codes: Mutex<AddressMap<U256>>,
    replayed: Cache<B256, ()>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    instance_id: B256,
    latest_block_number: u64,
    forked_network: Option<ForkedNetwork>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ForkedNetwork {
    fork_block_number: u64,
}

impl Driver {
    pub(super) fn open(launch: &Launch) -> Result<Option<Self>> {
        let Some(url) = &launch.section.anvil_url else { return Ok(None) };
        let url = launch.reveal(url)?;
        // Trying again could send a transaction twice.
        let node = Node::new(&url)?.with_attempts(1);
        let metadata = |node: &Node| node.call::<Metadata>("anvil_metadata", json!([]));
        let own = metadata(&node).map_err(|error| {
            Error::Config(format!("`anvil_url` is not a running Anvil: {error}"))
        })?;
        let upstream = launch
            .section
            .rpc_url
            .as_ref()
            .map(|url| Node::new(&launch.reveal(url)?))
            .transpose()?;
        if upstream.is_some_and(|it| {
            metadata(&it.with_attempts(1)).is_ok_and(|it| it.instance_id == own.instance_id)
        }) {
            return Err(Error::Config(
                "`anvil_url` is upstream itself, to which nothing is ever sent".into(),
            ));
        }
        let forked_after =
            own.forked_network.map_or(own.latest_block_number, |fork| fork.fork_block_number);
        let anvil = Recorder::new(node, launch.rules.clone(), true);
        Ok(Some(Self {
            anvil,
            instance: own.instance_id,
            forked_after,
            forked: OnceLock::new(),
            codes: Mutex::default(),
            replayed: Cache::new(1 << 16),
        }))
    }

    /// The last block of upstream's that the Anvil has.
    pub(super) fn reached(&self) -> Result<u64> {
        Ok(self.forked_after.max(self.bookmark(Mark::Number)?.saturating_to()))
    }

    /// Takes in what has been mined on the Anvil. The user's transactions say what to watch, and
    /// what they and the replays wrote there must never be overwritten.
    pub(super) fn learn(&self, chain: &mut Chain) -> Result<()> {
        let (head, settings) = (self.anvil.head()?, chain.fork.settings.clone());
        let noted = self.bookmark(Mark::Noted)?;
        for number in chain.controls.read_on_anvil.max(self.forked_after) + 1..=head {
            // Nothing is run here, so only a diff with its codes shows what was deployed.
            let checked = || Upstream::block(&self.anvil, number, Detail::Traces);
            let Recording { block, transactions, .. } = self
                .anvil
                .unchecked(number, &|_, _, has_codes| has_codes)?
                .map_or_else(checked, Ok)?;
            for tx in transactions {
                if is_replay(&tx, &block) {
                    keep_changed(chain, &tx.outcome);
                    if U256::from(number) > noted {
                        self.note(chain, &tx.outcome)?;
                    }
                    continue;
                }
                let demoted = chain.fork.watch.learn(&tx, &tx.pre, settings.watch_policy());
                demoted.into_iter().for_each(|contract| report::demoted(chain, contract));
                chain.driven.extend(tx.outcome.writes.iter().map(|write| write.0));
            }
        }
        chain.controls.read_on_anvil = head;
        self.set_bookmark(Mark::Noted, U256::from(head))
    }

    /// Mines a block on the Anvil for one of upstream's.
    pub(super) fn drive(&self, chain: &mut Chain, followed: &Followed) -> Result<()> {
        let hash = followed.block.hash.into();
        if self.bookmark(Mark::Hash)? == hash {
            return Ok(());
        }
        // A reorganisation cannot be undone without undoing the user's transactions too.
        // So a transaction that comes again in another block is not sent again.
        let is_new = |real: &&Real| self.replayed.get(&real.tx.hash).is_none();
        let is_replayed = |real: &&Real| real.route.strategy == Strategy::Replay;
        let replays = followed.real.iter().filter(is_replayed).filter(is_new).collect_vec();

        let mut opening = World::default();
        replays.iter().for_each(|real| opening.fill(&real.tx.pre));
        self.copy(chain, &opening)?;
        // A word that a replay writes must not have its closing value yet, or the transaction
        // would take effect twice.
        let closing = closing::of(&chain.fork, followed)?;
        let written: HashSet<_> =
            replays.iter().flat_map(|real| &real.tx.outcome.writes).map(|write| write.0).collect();
        self.copy_some(chain, &closing, |(key, _)| !written.contains(key))?;

        // Otherwise each transaction would get a block of its own.
        let automine = self.call("anvil_getAutomine", json!([]))?
            || !self.bookmark(Mark::OwesAutomine)?.is_zero();
        if automine {
            self.set_bookmark(Mark::OwesAutomine, U256::ONE)?;
            self.command("evm_setAutomine", json!([false]))?;
        }
        // The bookmark moves first, since half a block does less harm than one that is sent twice.
        self.set_bookmark(Mark::Hash, hash)?;
        self.set_bookmark(Mark::Number, U256::from(followed.block.header.number))?;
        let replayed = self.replay(chain, followed, &replays);
        if automine {
            self.command("evm_setAutomine", json!([true]))?;
            self.set_bookmark(Mark::OwesAutomine, U256::ZERO)?;
        }
        for Real { tx, .. } in replays {
            self.replayed.insert(tx.hash, ());
            keep_changed(chain, &tx.outcome);
        }
        replayed.and_then(|()| self.learn(chain))?;
        let later = closing::written_after_replays(followed);
        self.copy_some(chain, &closing, |(key, value)| {
            written.contains(key) && later.get(key) == Some(value)
        })
    }

    /// Copies what the adapters' probes read of a contract.
    pub(super) fn copy_probed(&self, chain: &mut Chain, contract: Address) -> Result<()> {
        let probed = closing::probed(&chain.fork, contract, None)?;
        self.copy(chain, &probed)
    }

    fn replay(&self, chain: &Chain, followed: &Followed, replays: &[&Real]) -> Result<()> {
        let (header, options) = (&chain.fork.head().header, &chain.fork.settings.router.options);
        let mut left = replays;
        loop {
            let latest: Value = self.call("eth_getBlockByNumber", json!(["latest", false]))?;
            let latest =
                serde_json::from_value::<U64>(latest["timestamp"].clone()).unwrap_or_default();
            self.command("evm_setNextBlockTimestamp", json!([header.timestamp.max(latest.to())]))?;
            if let Some(fee) = header.base_fee_per_gas {
                self.command("anvil_setNextBlockBaseFeePerGas", json!([U64::from(fee)]))?;
            }
            // A failure is known only once it has been mined.
            let together;
            (together, left) =
                left.split_at(if options.stop_at_failure { left.len().min(1) } else { left.len() });
            let sent = together.iter().map(|real| self.send(chain, real)).collect_vec();
            self.command("evm_mine", json!([]))?;

            let mut failed = false;
            for (real, sent) in together.iter().zip(sent) {
                let (outcome, divergence) = match sent.and_then(|hash| self.succeeded(hash)) {
                    Ok(true) => ("succeeded", None),
                    Ok(false) => (
                        "reverted",
                        (real.tx.outcome.success == Some(true)).then_some(Divergence::Reverts),
                    ),
                    Err(error) => ("invalid", Some(Divergence::Invalid(error.to_string()))),
                };
                failed |= divergence.is_some();
                lock(&chain.shared.stats).count_replay(divergence.is_some());
                report::replayed(
                    chain,
                    followed.block.header.number,
                    real,
                    outcome,
                    divergence.map(|it| it.to_string()),
                );
            }
            if failed || left.is_empty() {
                left.iter()
                    .for_each(|_| lock(&chain.shared.stats).count_dropped(Dropped::AfterFailure));
                return Ok(());
            }
        }
    }

    /// Sends a replay. All replays pay one price, so that Anvil mines them in the order sent.
    fn send(&self, chain: &Chain, Real { tx, .. }: &Real) -> Result<B256> {
        let (envelope, price) =
            (&tx.envelope, chain.fork.head().header.base_fee_per_gas.unwrap_or_default());
        let needed = U256::from(price) * U256::from(envelope.gas_limit()) + envelope.value();
        if chain.fork.settings.router.options.fund_senders || tx.is_deposit() {
            let key = (tx.sender, Field::Balance);
            let balance = self.get(key)?;
            if balance < needed {
                self.set(key, balance, needed, Bytes::new())?;
            }
        }
        let mut request = json!({
            "from": tx.sender,
            "to": envelope.to(),
            "value": envelope.value(),
            "input": envelope.input(),
            "gas": U64::from(envelope.gas_limit()),
            "accessList": envelope.access_list(),
            "authorizationList": envelope.authorization_list(),
        });
        match chain.fork.head().header.base_fee_per_gas {
            Some(_) => {
                (request["maxFeePerGas"], request["maxPriorityFeePerGas"]) =
                    (json!(U64::from(price)), json!("0x0"))
            }
            None => request["gasPrice"] = json!("0x0"),
        }
        self.call("eth_sendUnsignedTransaction", json!([request]))
    }

    /// Whether a replay succeeded. If it did not fit in the block, another block is mined for it.
    fn succeeded(&self, hash: B256) -> Result<bool> {
        let receipt = || self.call::<Value>("eth_getTransactionReceipt", json!([hash]));
        let mined_later = |_| self.command("evm_mine", json!([])).and_then(|()| receipt());
        let abandon = |_: &Error| _ = self.command("anvil_dropTransaction", json!([hash]));
        Ok(receipt().or_else(mined_later).inspect_err(abandon)?["status"] == "0x1")
    }

    fn bookmark(&self, mark: Mark) -> Result<U256> {
        self.get((BOOKMARK, Field::Slot(U256::from(mark as u8))))
    }

    fn set_bookmark(&self, mark: Mark, value: U256) -> Result<()> {
        self.command(
            "anvil_setStorageAt",
            json!([BOOKMARK, U256::from(mark as u8), B256::from(value)]),
        )
    }

    fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T> {
        self.anvil.node.call(method, params).map_err(on_anvil)
    }

    fn command(&self, method: &str, params: Value) -> Result<()> {
        self.anvil.node.command(method, params).map_err(on_anvil)
    }
}

/// Whether the driver sent `tx`. A replay has no valid signature, and offers exactly the base fee.
fn is_replay(tx: &Transaction, block: &Block) -> bool {
    let is_signed = matches!(&tx.envelope, Envelope::BuiltIn(it) if it.recover_signer().is_ok_and(|signer| signer == tx.sender));
    !is_signed && tx.envelope.max_fee_per_gas() == block.header.base_fee_per_gas.unwrap_or(0).into()
}

/// In a contract that the user has changed, a slot that either side has written since is local.
fn keep_changed(Chain { fork, driven, .. }: &mut Chain, outcome: &Outcome) {
    let changed = fork.watch.clone();
    let keys = outcome.writes.iter().map(|write| write.0);
    driven.extend(keys.filter(|key| changed.is_changed(key.0)));
    let logs = outcome.logs.iter().filter(|log| changed.is_changed(log.address));
    fork.watch.spread(logs, fork.settings.watch_policy());
}

fn on_anvil(error: Error) -> Error {
    Error::Node(format!("Anvil: {error}"))
}
