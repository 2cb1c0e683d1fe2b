//! Recordings as a node would serve them. What they do not hold is an error, never a zero.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use alloy_primitives::map::B256Map;
use alloy_primitives::{Address, B256, U64};
use alloy_rpc_types_eth::{BlockId, BlockNumberOrTag, Filter};
use itertools::Itertools;
use jsonrpsee::RpcModule;
use jsonrpsee::types::Params;
use serde_json::{Value, json};
use shadowtest_evm::{Error, EvmEnv, Rules, Unknown};
use shadowtest_recording::{BlockRange, Case, Recording, RecordingSet, Stored};
use shadowtest_rpc::answers;

use crate::args::Args;
use crate::errors::{Answer, failure};
use crate::eth;
use crate::eth::{Backend, BlockView, StateAt, check_log_count};
use crate::listen::Server;

impl Server {
    /// Serves `recordings` on a loopback `port`, or on any free one if that is zero.
    pub fn start(recordings: &RecordingSet, port: u16) -> Result<Self, Error> {
        type Method = fn(&RecordedChain, &Args<'_>) -> Answer;
        let traces: [(_, Method); 3] = [
            ("debug_traceBlockByNumber", RecordedChain::trace_block),
            ("debug_traceBlockByHash", RecordedChain::trace_block),
            ("debug_traceTransaction", RecordedChain::trace_transaction),
        ];
        let mut module = RpcModule::new(RecordedChain::new(recordings)?);
        for (name, method) in [eth::QUICK, eth::SLOW].concat().concat() {
            let answer = move |params: Params<'_>, it: Arc<RecordedChain>, _| {
                method(&*it, &Args::new(name, &params)?)
            };
            module.register_blocking_method(name, answer).expect("no two have the same name");
        }
        for (name, method) in traces {
            let answer = move |params: Params<'_>, it: Arc<RecordedChain>, _| {
                method(&it, &Args::new(name, &params)?)
            };
            module.register_blocking_method(name, answer).expect("no two have the same name");
        }
        Self::listen(module.into(), port, &[])
    }
}

/// The recordings of one chain, indexed.
#[derive(Debug)]
pub(crate) struct RecordedChain {
    chain_id: u64,
    head: u64,
    /// The whole recording of a block if there is one, or else any part.
    blocks: BTreeMap<u64, Arc<Stored>>,
    numbers: B256Map<u64>,
    transactions: B256Map<(Arc<Stored>, usize)>,
    /// Blocks of which only the hash is known, because a transaction read it.
    hashes: BTreeMap<u64, B256>,
    runs: Vec<BlockRange>,
}

impl RecordedChain {
    pub(super) fn new(recordings: &RecordingSet) -> Result<Self, Error> {
        let (mut blocks, mut numbers, mut hashes) =
            (BTreeMap::new(), B256Map::default(), BTreeMap::new());
        let mut chain = None;
        for stored in recordings.readable.iter().sorted_by_key(|stored| stored.is_whole()) {
            let block = stored.block()?;
            let first = *chain.get_or_insert(block.chain_id);
            let new = numbers.insert(block.hash, stored.number()).is_none();
            if first != block.chain_id
                || (blocks.insert(stored.number(), stored.clone()).is_some() && new)
            {
                return Err(Error::invalid(
                    stored.source(),
                    "is from another chain or fork than the other recordings",
                ));
            }
            hashes.extend(&block.block_hashes);
        }
        let (Some(chain_id), Some((&head, _))) = (chain, blocks.last_key_value()) else {
            return Err(Error::Config("no recordings to serve: name them with --fixtures".into()));
        };
        let transactions = recordings
            .transactions()
            .map(|(stored, at)| (stored.listed()[at].hash, (stored.clone(), at)));
        let runs = BlockRange::split(
            &blocks.values().filter(|stored| stored.is_whole()).cloned().collect_vec(),
        );
        Ok(Self {
            chain_id,
            head,
            transactions: transactions.collect(),
            blocks,
            numbers,
            hashes,
            runs,
        })
    }

    fn trace_block(&self, args: &Args<'_>) -> Answer {
        let view =
            self.block(args.get(0)?)?.ok_or_else(|| failure("that block was not recorded"))?;
        traced(args, |is_diff| answers::traces(&view.shown, is_diff))
    }

    fn trace_transaction(&self, args: &Args<'_>) -> Answer {
        let view = self.block_of_transaction(args.get(0)?)?;
        let view = view.ok_or_else(|| failure("that transaction was not recorded"))?;
        traced(args, |is_diff| answers::trace(&view.transactions()[0], is_diff))
    }
}

impl Backend for RecordedChain {
    fn client(&self) -> &'static str {
        "shadowtest"
    }

    fn chain_id(&self) -> u64 {
        self.chain_id
    }

    fn head(&self) -> u64 {
        self.head
    }

    fn gas_price(&self) -> Answer<u128> {
        Ok(self.blocks[&self.head].block()?.header.base_fee_per_gas.unwrap_or_default().into())
    }

    fn rules(&self) -> &Rules {
        self.blocks[&self.head].rules()
    }

    fn resolve(&self, id: BlockId) -> Answer<Option<u64>> {
        Ok(match id {
            BlockId::Hash(hash) => self.numbers.get(&hash.block_hash).copied(),
            BlockId::Number(BlockNumberOrTag::Number(number)) => Some(number),
            BlockId::Number(BlockNumberOrTag::Earliest) => self.blocks.keys().next().copied(),
            BlockId::Number(_) => Some(self.head),
        })
    }

    fn block(&self, id: BlockId) -> Answer<Option<Arc<BlockView>>> {
        match self.resolve(id)?.and_then(|number| self.blocks.get(&number)) {
            Some(stored) if stored.is_whole() => Ok(Some(Arc::new(stored.recording()?.into()))),
            Some(stored) => {
                Err(failure(format!("only part of block {} was recorded", stored.number())))
            }
            None => Ok(None),
        }
    }

    fn brief_block(&self, id: BlockId) -> Answer<Option<Value>> {
        let Some(number) = self.resolve(id)? else { return Ok(None) };
        Ok(match (self.blocks.get(&number), self.hashes.get(&number)) {
            (Some(stored), _) if !stored.is_whole() => {
                Some(answers::partial_header(&*stored.block()?))
            }
            (None, Some(hash)) => Some(json!({ "number": U64::from(number), "hash": hash })),
            _ => None,
        })
    }

    fn block_of_transaction(&self, transaction: B256) -> Answer<Option<Arc<BlockView>>> {
        let Some((stored, at)) = self.transactions.get(&transaction) else { return Ok(None) };
        let Case { block, recorded, .. } = stored.case(*at)?;
        let (block, transactions) = (Arc::unwrap_or_clone(block), vec![recorded]);
        Ok(Some(Arc::new(Recording { fixture: None, whole: false, block, transactions }.into())))
    }

    fn env_of(&self, view: &BlockView) -> Answer<EvmEnv> {
        Ok(view.real.env(self.rules())?)
    }

    fn logs(&self, filter: &Filter, blocks: RangeInclusive<u64>) -> Answer<Vec<Value>> {
        let mut logs = Vec::new();
        for number in blocks {
            let missing = || failure(format!("block {number} was not recorded"));
            logs.extend(self.block(number.into())?.ok_or_else(missing)?.logs_json(filter));
            check_log_count(&logs)?;
        }
        Ok(logs)
    }

    fn state(&self, id: BlockId, _: Option<(Address, u64)>) -> Answer<StateAt<'_>> {
        let number = self.resolve(id)?.ok_or_else(|| failure("that block was not recorded"))?;
        let found = self.runs.iter().find_map(|run| run.after(number).transpose());
        let missing = || failure(format!("the state at block {number} was not recorded"));
        let block = self.blocks.get(&number).map(|it| Ok::<_, Error>((it.block()?, it.env()?)));
        Ok(StateAt { state: Box::new(found.ok_or_else(missing)??), block: block.transpose()? })
    }

    fn allow(&self, unknown: &[Unknown]) -> Answer<()> {
        let refuse = |unknown| Err(failure(format!("{unknown} was not recorded at that block")));
        unknown.first().map_or(Ok(()), refuse)
    }
}

/// Answers a request for `prestateTracer`. `trace` is told whether a diff is wanted.
fn traced(args: &Args<'_>, trace: impl FnOnce(bool) -> Value) -> Answer {
    let options: Value = args.optional(1)?.unwrap_or_default();
    if options["tracer"] != "prestateTracer" {
        return Err(failure("recordings hold only the output of prestateTracer"));
    }
    let mut trace = trace(options["tracerConfig"]["diffMode"] == true);
    if options["tracerConfig"]["disableCode"] == true {
        remove_codes(&mut trace);
    }
    Ok(trace)
}

fn remove_codes(trace: &mut Value) {
    match trace {
        Value::Array(entries) => entries.iter_mut().for_each(remove_codes),
        Value::Object(fields) => {
            fields.remove("code");
            fields.values_mut().for_each(remove_codes);
        }
        _ => {}
    }
}
