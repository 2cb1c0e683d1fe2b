//! The JSON-RPC methods that recordings can answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use alloy_primitives::map::B256Map;
use alloy_primitives::{Address, B256, TxKind, U64, U256};
use alloy_rpc_types_eth::{
    BlockId, BlockNumberOrTag, Filter, FilterBlockOption, TransactionRequest,
};
use itertools::Itertools;
use jsonrpsee::types::{ErrorObjectOwned, Params};
use revm::context::TxEnv;
use serde_json::{Value, json};

use super::MAX_LOGS;
use super::errors::{Answer, failure, succeeded};
use crate::error::Error;
use crate::exec::execute;
use crate::recording::history::{Run, Snapshot};
use crate::recording::{Case, Library, Recording, Stored};
use crate::world::{Field, State, Unknown};

type Method = fn(&Recorded, &Params<'_>) -> Answer;

pub(super) const METHODS: &[(&str, Method)] = &[
    ("web3_clientVersion", |_, _| Ok(json!(concat!("shadowtest/", env!("CARGO_PKG_VERSION"))))),
    ("net_version", |recorded, _| Ok(json!(recorded.chain_id.to_string()))),
    ("eth_chainId", |recorded, _| Ok(json!(U64::from(recorded.chain_id)))),
    ("eth_syncing", |_, _| Ok(json!(false))),
    ("eth_accounts", |_, _| Ok(json!([]))),
    ("eth_blockNumber", |recorded, _| Ok(json!(U64::from(recorded.head)))),
    ("eth_gasPrice", Recorded::gas_price),
    ("eth_getBlockByNumber", Recorded::block),
    ("eth_getBlockByHash", Recorded::block),
    ("eth_getBlockReceipts", Recorded::receipts),
    ("eth_getBlockTransactionCountByNumber", Recorded::transaction_count),
    ("eth_getBlockTransactionCountByHash", Recorded::transaction_count),
    ("eth_getTransactionByBlockNumberAndIndex", Recorded::transaction_at),
    ("eth_getTransactionByBlockHashAndIndex", Recorded::transaction_at),
    ("eth_getTransactionByHash", |recorded, params| {
        Ok(json!(recorded.case(params)?.map(|case| case.recorded.to_json(&case.block))))
    }),
    ("eth_getTransactionReceipt", |recorded, params| {
        Ok(json!(
            recorded.case(params)?.map(|case| case.recorded.receipt_json(&case.block, &case.env))
        ))
    }),
    ("eth_getLogs", Recorded::logs),
    ("eth_getBalance", |recorded, params| Ok(json!(recorded.account(params, Field::Balance)?.0))),
    ("eth_getTransactionCount", |recorded, params| {
        Ok(json!(recorded.account(params, Field::Nonce)?.0))
    }),
    ("eth_getCode", Recorded::code),
    ("eth_getStorageAt", Recorded::storage),
    ("eth_call", Recorded::call),
    ("debug_traceBlockByNumber", Recorded::trace_block),
    ("debug_traceBlockByHash", Recorded::trace_block),
    ("debug_traceTransaction", Recorded::trace_transaction),
];

/// The recordings of one chain, indexed.
#[derive(Debug)]
pub(super) struct Recorded {
    chain_id: u64,
    head: u64,
    /// The whole recording of a block if there is one, or else any part.
    blocks: BTreeMap<u64, Arc<Stored>>,
    numbers: B256Map<u64>,
    transactions: B256Map<(Arc<Stored>, usize)>,
    /// Blocks of which only the hash is known, because a transaction read it.
    hashes: BTreeMap<u64, B256>,
    runs: Vec<Run>,
}

impl Recorded {
    pub(super) fn new(library: &Library) -> Result<Self, Error> {
        let (mut blocks, mut numbers, mut hashes) =
            (BTreeMap::new(), B256Map::default(), BTreeMap::new());
        let mut chain = None;
        for stored in library.recordings.iter().sorted_by_key(|stored| stored.is_whole()) {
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
        let transactions = library
            .transactions()
            .map(|(stored, at)| (stored.listed()[at].hash, (stored.clone(), at)));
        let runs =
            Run::split(&blocks.values().filter(|stored| stored.is_whole()).cloned().collect_vec());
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

    fn gas_price(&self, _: &Params<'_>) -> Answer {
        Ok(json!(U64::from(
            self.blocks[&self.head].block()?.header.base_fee_per_gas.unwrap_or_default()
        )))
    }

    fn block(&self, params: &Params<'_>) -> Answer {
        let mut params = params.sequence();
        let (id, full) = (params.next()?, params.optional_next()?.unwrap_or(false));
        let Some(number) = self.number(Some(id)) else { return Ok(Value::Null) };
        match (self.blocks.get(&number), self.hashes.get(&number)) {
            (Some(stored), _) if !stored.is_whole() && !full => Ok(stored.block()?.partial_json()),
            (None, Some(hash)) if !full => Ok(json!({ "number": U64::from(number), "hash": hash })),
            _ => Ok(self.whole(id)?.map(|(_, recording)| recording.block_json(full)).into()),
        }
    }

    fn receipts(&self, params: &Params<'_>) -> Answer {
        let Some((stored, recording)) = self.whole(params.sequence().next()?)? else {
            return Ok(Value::Null);
        };
        Ok(recording.receipts_json(&*stored.env()?))
    }

    fn transaction_count(&self, params: &Params<'_>) -> Answer {
        Ok(json!(
            self.whole(params.sequence().next()?)?
                .map(|(stored, _)| U64::from(stored.listed().len()))
        ))
    }

    fn transaction_at(&self, params: &Params<'_>) -> Answer {
        let (id, index): (BlockId, U64) = params.parse()?;
        let found = |(_, whole): (_, Recording)| {
            Some(whole.transactions.get(index.saturating_to::<usize>())?.to_json(&whole.block))
        };
        Ok(self.whole(id)?.and_then(found).into())
    }

    fn logs(&self, params: &Params<'_>) -> Answer {
        let filter: Filter = params.one()?;
        let ends = match filter.block_option {
            FilterBlockOption::AtBlockHash(hash) => [Some(hash.into()); 2],
            FilterBlockOption::Range { from_block, to_block } => {
                [from_block, to_block].map(|end| end.map(BlockId::from))
            }
        };
        let [Some(from), Some(to)] = ends.map(|end| self.number(end)) else {
            return Err(failure("unknown block"));
        };
        let mut logs = Vec::new();
        for number in from..=to.min(self.head) {
            let (_, recording) = self
                .whole(number.into())?
                .ok_or_else(|| failure(format!("block {number} was not recorded")))?;
            for tx in &recording.transactions {
                logs.extend(tx.logs_json(&recording.block, |log| filter.matches(log)));
            }
            if logs.len() > MAX_LOGS {
                return Err(failure(format!("query returned more than {MAX_LOGS} results")));
            }
        }
        Ok(logs.into())
    }

    fn account(&self, params: &Params<'_>, field: Field) -> Answer<(U256, Snapshot<'_>)> {
        let mut params = params.sequence();
        let (address, state) = (params.next()?, self.state(params.optional_next()?)?);
        Ok((
            state.word((address, field)).ok_or_else(|| unrecorded(Unknown::Account(address)))?,
            state,
        ))
    }

    fn code(&self, params: &Params<'_>) -> Answer {
        let (hash, state) = self.account(params, Field::Code)?;
        Ok(json!(
            state
                .code(hash.into())?
                .ok_or_else(|| unrecorded(Unknown::Code(hash.into())))?
                .original_bytes()
        ))
    }

    fn storage(&self, params: &Params<'_>) -> Answer {
        let mut params = params.sequence();
        let (address, slot): (Address, U256) = (params.next()?, params.next()?);
        let value = self.state(params.optional_next()?)?.slot(address, slot)?;
        Ok(json!(B256::from(value.ok_or_else(|| unrecorded(Unknown::Slot(address, slot)))?)))
    }

    fn call(&self, params: &Params<'_>) -> Answer {
        let mut params = params.sequence();
        let (request, at): (TransactionRequest, _) = (params.next()?, params.optional_next()?);
        if params.optional_next::<Value>()?.is_some() {
            return Err(failure("state overrides cannot be applied to recordings"));
        }
        let stored = self.number(at).and_then(|number| self.blocks.get(&number));
        let mut env = alloy_evm::EvmEnv::clone(
            &*stored.ok_or_else(|| failure("that block was not recorded"))?.env()?,
        );
        (env.block_env.basefee, env.cfg_env.disable_nonce_check) = (0, true);
        let most = env.block_env.gas_limit.min(crate::shadow::tracer::AMPLE_GAS);
        let tx = TxEnv {
            caller: request.from.unwrap_or_default(),
            kind: request.to.unwrap_or(TxKind::Create),
            value: request.value.unwrap_or_default(),
            data: request.input.into_input().unwrap_or_default(),
            gas_limit: request.gas.map_or(most, |gas| gas.min(most)),
            chain_id: None,
            ..TxEnv::default()
        };
        let run = execute(&self.state(at)?, &env, &tx.clone().into())?;
        // No gas is paid for, so it does not matter what the sender and the miner have.
        let precompiles = revm::handler::EthPrecompiles::new(env.cfg_env.spec);
        let matters = |unknown: &&Unknown| !matches!(unknown, Unknown::Account(at) if [tx.caller, env.block_env.beneficiary].contains(at) || precompiles.contains(at));
        match run.unknown.iter().find(matters) {
            Some(unknown) => Err(unrecorded(*unknown)),
            None => Ok(json!(succeeded(run)?.output)),
        }
    }

    fn trace_block(&self, params: &Params<'_>) -> Answer {
        let (_, recording) = self
            .whole(params.sequence().next()?)?
            .ok_or_else(|| failure("that block was not recorded"))?;
        traced(params, |diff| recording.traces_json(diff))
    }

    fn trace_transaction(&self, params: &Params<'_>) -> Answer {
        let case =
            self.case(params)?.ok_or_else(|| failure("that transaction was not recorded"))?;
        traced(params, |diff| case.recorded.trace_json(diff))
    }

    fn case(&self, params: &Params<'_>) -> Answer<Option<Case>> {
        let found = self.transactions.get(&params.sequence().next::<B256>()?);
        Ok(found.map(|(stored, position)| stored.case(*position)).transpose()?)
    }

    fn number(&self, id: Option<BlockId>) -> Option<u64> {
        match id.unwrap_or_default() {
            BlockId::Hash(hash) => self.numbers.get(&hash.block_hash).copied(),
            BlockId::Number(BlockNumberOrTag::Number(number)) => Some(number),
            BlockId::Number(BlockNumberOrTag::Earliest) => self.blocks.keys().next().copied(),
            BlockId::Number(_) => Some(self.head),
        }
    }

    fn whole(&self, id: BlockId) -> Answer<Option<(&Stored, Recording)>> {
        match self.number(Some(id)).and_then(|number| self.blocks.get(&number)) {
            Some(stored) if stored.is_whole() => Ok(Some((stored, stored.recording()?))),
            Some(stored) => {
                Err(failure(format!("only part of block {} was recorded", stored.number())))
            }
            None => Ok(None),
        }
    }

    fn state(&self, id: Option<BlockId>) -> Answer<Snapshot<'_>> {
        let number = self.number(id).ok_or_else(|| failure("that block was not recorded"))?;
        let found = self.runs.iter().find_map(|run| run.after(number).transpose());
        Ok(found
            .ok_or_else(|| failure(format!("the state at block {number} was not recorded")))??)
    }
}

/// `trace` is told whether a diff is wanted.
fn traced(params: &Params<'_>, trace: impl FnOnce(bool) -> Value) -> Answer {
    let options = &params.parse::<Value>()?[1];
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

fn unrecorded(unknown: Unknown) -> ErrorObjectOwned {
    failure(format!("{unknown} was not recorded at that block"))
}
