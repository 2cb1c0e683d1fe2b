//! Running a transaction to no effect.

use std::borrow::Cow;
use std::collections::BTreeMap;

use alloy_eips::eip2930::{AccessList, AccessListItem};
use alloy_evm::EvmEnv;
use alloy_evm::overrides::{OverrideBlockHashes, apply_block_overrides};
use alloy_primitives::{B256, TxKind, U64, U256};
use alloy_rpc_types_eth::state::{AccountOverride, StateOverride};
use alloy_rpc_types_eth::{BlockId, BlockOverrides, TransactionRequest};
use revm::context::TxEnv;
use revm::context::result::InvalidTransaction as Invalid;
use revm::precompile::Precompiles;
use serde_json::json;

use super::state::Moment;
use super::{Answer, Request, Table, failure, invalid};
use crate::error::{Error, Result};
use crate::exec::{self, Message, Payment, Run, run_unrewarded};
use crate::mirage::action::Setting;
use crate::mirage::node::chain::Chain;
use crate::mirage::{HybridDB, Settings};
use crate::reads::Read;
use crate::serve::errors::succeeded;
use crate::world::{Field, State, Unknown};

/// As on geth.
const MOST_GAS: u64 = 50_000_000;

pub(super) const METHODS: Table = &[
    ("eth_call", |request| {
        Ok(json!(succeeded(Trial::of(request, BlockId::latest())?.run()?)?.output))
    }),
    ("eth_estimateGas", |request| {
        Ok(json!(U64::from(Trial::of(request, BlockId::pending())?.estimate()?)))
    }),
    ("eth_createAccessList", |request| Trial::of(request, BlockId::pending())?.access_list()),
];

/// A call, ready to run.
pub(super) struct Trial<'a> {
    pub(super) state: Cow<'a, HybridDB>,
    pub(super) env: EvmEnv,
    pub(super) tx: Message,
    settings: &'a Settings,
    /// The most gas that a real transaction can have.
    cap: u64,
}

impl<'a> Trial<'a> {
    fn of(request: &Request<'a>, usual: BlockId) -> Answer<Self> {
        let at = request.optional(1)?.unwrap_or(usual);
        Self::new(request.chain, request.get(0)?, at, request.optional(2)?, request.optional(3)?)
    }

    pub(super) fn new(
        chain: &'a Chain,
        call: TransactionRequest,
        at: BlockId,
        accounts: Option<StateOverride>,
        block: Option<BlockOverrides>,
    ) -> Answer<Self> {
        let Moment { mut state, env } = match call.from.zip(call.nonce) {
            // It runs in place of the one that it would replace.
            Some((sender, nonce)) if at.is_pending() => {
                chain.pending_moment(|tx| tx.sender == sender && tx.nonce() >= nonce)?
            }
            _ => chain.moment(Some(at))?,
        };
        let mut env = EvmEnv::clone(&env);
        if call.gas_price.is_some() && call.has_eip1559_fields() {
            return Err(failure(
                "both gasPrice and (maxFeePerGas or maxPriorityFeePerGas) specified",
            ));
        }
        let price = call.fee_cap().or(call
            .max_priority_fee_per_gas
            .map(|tip| tip.saturating_add(env.block_env.basefee.into())));
        // A call that names no price pays none.
        if price.unwrap_or(0) == 0 {
            env.block_env.basefee = 0;
        }
        for (address, account) in accounts.into_iter().flatten() {
            state.to_mut().override_account(address, account)?;
        }
        block
            .into_iter()
            .for_each(|block| apply_block_overrides(block, state.to_mut(), &mut env.block_env));

        let cap = revm::context::Cfg::tx_gas_limit_cap(&env.cfg_env);
        (env.cfg_env.disable_nonce_check, env.cfg_env.tx_gas_limit_cap) = (true, Some(u64::MAX));
        env.cfg_env.tx_chain_id_check = false;
        let blob_price =
            env.block_env.blob_excess_gas_and_price.map_or(0, |blobs| blobs.blob_gasprice);
        let mut tx = TxEnv {
            tx_type: call.minimal_tx_type() as u8,
            caller: call.from.unwrap_or_default(),
            kind: call.to.unwrap_or(TxKind::Create),
            value: call.value.unwrap_or_default(),
            gas_limit: call.gas.unwrap_or(u64::MAX).min(MOST_GAS).min(env.block_env.gas_limit),
            gas_price: price.unwrap_or(0),
            gas_priority_fee: call.max_priority_fee_per_gas.or(call.max_fee_per_gas.map(|_| 0)),
            max_fee_per_blob_gas: call.max_fee_per_blob_gas.unwrap_or(blob_price),
            blob_hashes: call.blob_versioned_hashes.unwrap_or_default(),
            access_list: call.access_list.unwrap_or_default(),
            data: call
                .input
                .try_into_unique_input()
                .map_err(|cause| invalid(cause.to_string()))?
                .unwrap_or_default(),
            ..TxEnv::default()
        };
        tx.set_signed_authorization(call.authorization_list.unwrap_or_default());
        if call.gas.is_none() && tx.gas_price > 0 {
            let balance = state.value((tx.caller, Field::Balance))?.unwrap_or_default();
            let affordable = balance.saturating_sub(tx.value) / U256::from(tx.gas_price);
            tx.gas_limit = tx.gas_limit.min(affordable.saturating_to::<u64>().max(21_000));
        }
        Ok(Self { state, env, tx: chain.fork.as_call(tx), settings: &chain.fork.settings, cap })
    }

    /// The least gas with which it succeeds.
    pub(super) fn estimate(mut self) -> Answer<u64> {
        let mut enough = self.tx.gas_limit.min(self.cap);
        self.tx.tx.gas_limit = enough;
        let run = self.run()?;
        if matches!(run.halt, Some(revm::context::result::HaltReason::OutOfGas(_))) {
            return Err(failure(format!("gas required exceeds allowance ({enough})")));
        }
        let used = succeeded(run)?.outcome.gas_used;
        // Most need what they use, and few need twice that.
        let (mut short, mut guesses) = (used - 1, [used, 2 * used].into_iter());
        while short + 1 < enough {
            let gas = guesses.next().filter(|gas| *gas < enough).unwrap_or(short.midpoint(enough));
            self.tx.tx.gas_limit = gas;
            match self.run() {
                Ok(run) if run.outcome.success == Some(true) => enough = gas,
                Ok(_)
                | Err(Error::Rejected(
                    Invalid::CallGasCostMoreThanGasLimit { .. }
                    | Invalid::GasFloorMoreThanGasLimit { .. },
                )) => short = gas,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(enough)
    }

    /// No gas is paid for, so it does not matter what its sender and the coinbase have.
    pub(super) fn allow(&self, mut unknown: Vec<Unknown>) -> Result<()> {
        let unpaid = [self.tx.caller, self.env.block_env.beneficiary].map(Unknown::Account);
        unknown.retain(|unknown| !unpaid.contains(unknown));
        self.settings.allow(&unknown).map(drop)
    }

    fn run(&self) -> Result<Run> {
        let mut run = exec::run(&*self.state, &self.env, &self.tx, None, Payment::Unrewarded)?;
        self.allow(std::mem::take(&mut run.unknown))?;
        Ok(run)
    }

    fn access_list(mut self) -> Answer {
        let nonce = self.state.value((self.tx.caller, Field::Nonce))?.unwrap_or_default();
        let to = self.tx.kind.to().copied().unwrap_or_else(|| self.tx.caller.create(nonce.to()));
        let (mut read, warm) = (BTreeMap::<_, Vec<B256>>::new(), [self.tx.caller, to]);
        for one in run_unrewarded(&*self.state, &self.env, &self.tx).1 {
            match one {
                Read::Slot(address, slot, _) => read.entry(address).or_default().push(slot.into()),
                Read::Account(at, _)
                    if !warm.contains(&at) && !Precompiles::latest().contains(&at) =>
                {
                    read.entry(at).or_default();
                }
                _ => {}
            }
        }
        let items = read
            .into_iter()
            .map(|(address, storage_keys)| AccessListItem { address, storage_keys });
        (self.tx.tx.access_list, self.tx.tx.tx_type) =
            (AccessList(items.collect()), self.tx.tx_type.max(1));
        let run = self.run()?;
        let mut answer = json!({ "accessList": self.tx.access_list, "gasUsed": U64::from(run.outcome.gas_used) });
        if let Err(error) = succeeded(run) {
            answer["error"] = error.message().into();
        }
        Ok(answer)
    }
}

impl HybridDB {
    fn override_account(
        &mut self,
        address: alloy_primitives::Address,
        account: AccountOverride,
    ) -> Answer<()> {
        let AccountOverride { balance, nonce, code, state, state_diff, move_precompile_to } =
            account;
        if move_precompile_to.is_some() {
            return Err(failure("precompiles cannot be moved"));
        }
        match (&state, &state_diff) {
            (Some(_), Some(_)) => {
                return Err(failure(format!("account {address} has both 'state' and 'stateDiff'")));
            }
            (Some(_), None) => self.dirty.clear_storage(address),
            _ => {}
        }
        let slots = state
            .or(state_diff)
            .into_iter()
            .flatten()
            .map(|(slot, word)| (Field::Slot(slot.into()), word.into()));
        let words = balance
            .map(|it| (Field::Balance, it))
            .into_iter()
            .chain(nonce.map(|it| (Field::Nonce, U256::from(it))));
        let settings =
            words.chain(slots).map(|(field, value)| Setting::Word((address, field), value));
        let mut settings = settings.chain(code.map(|code| Setting::Code(address, code)));
        Ok(settings.try_for_each(|setting| setting.make(&mut self.dirty, &self.pinned))?)
    }
}

impl OverrideBlockHashes for HybridDB {
    fn override_block_hashes(&mut self, hashes: BTreeMap<u64, B256>) {
        hashes.into_iter().for_each(|(number, hash)| self.dirty.add_block(number, hash));
    }
}
