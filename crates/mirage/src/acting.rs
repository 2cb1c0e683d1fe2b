//! Changing a fork, and asking it questions.

use std::fmt::Display;

use alloy_consensus::{SignableTransaction, Transaction as _, TxEip1559, TxLegacy};
use alloy_eips::Encodable2718;
use alloy_primitives::{Address, B256, Bytes, TxKind, U256};
use revm::context::TxEnv;
use revm::context::result::InvalidTransaction as Invalid;
use shadowtest_evm::abi::{Abi, calldata};
use shadowtest_evm::exec::{Charges, Message, Payment, Rollup, Run};
use shadowtest_evm::{
    ChainSpec, Error, EvmEnv, Field, Key, Read, Result, State, Unknown, exec, noting, word_or_empty,
};
use shadowtest_recording::{Envelope, Signed, Transaction};

use crate::action::{Action, StateOverride};
use crate::classify::Class;
use crate::follower::Follower;
use crate::impersonation::stand_in_signature;
use crate::router::Interest;

/// How many local transactions can be pending.
pub(super) const MAX_PENDING: usize = 10_000;

/// A local transaction from any account, which needs no key.
#[derive(Clone, Debug, Default)]
pub struct Tx {
    /// Its sender.
    pub from: Address,
    /// Its recipient, or a creation.
    pub to: TxKind,
    /// The value that it sends, in wei.
    pub value: U256,
    /// Its calldata or init code.
    pub input: Bytes,
    /// Its gas limit.
    pub gas: u64,
}

impl Tx {
    /// A call of the function with this signature. The arguments are read as `cast` reads them.
    pub fn call(
        from: Address,
        to: Address,
        signature: &str,
        arguments: &[&dyn Display],
    ) -> Result<Self> {
        Ok(Self::raw(from, to, calldata(signature, arguments)?))
    }

    /// A call with ready calldata, and two million gas.
    pub fn raw(from: Address, to: Address, input: Bytes) -> Self {
        Self { from, to: to.into(), value: U256::ZERO, input, gas: 2_000_000 }
    }

    /// Sets the value that the transaction sends, in wei.
    #[must_use]
    pub fn paying(self, value: U256) -> Self {
        Self { value, ..self }
    }

    /// The transaction as the EVM takes it, with this nonce and priced at the base fee of `env`.
    pub fn env(&self, env: &EvmEnv, nonce: u64) -> Message {
        self.unsigned(env, nonce, 1).message()
    }

    /// Builds the transaction with no tip, and a fee cap of `headroom` times the base fee of `env`.
    pub(super) fn unsigned(&self, env: &EvmEnv, nonce: u64, headroom: u128) -> Transaction {
        let (Self { from, to, value, input, gas: gas_limit }, chain_id) =
            (self.clone(), env.cfg_env.chain_id);
        let signed: Signed = match u128::from(env.block_env.basefee) * headroom {
            0 => TxLegacy {
                chain_id: Some(chain_id),
                nonce,
                gas_price: 0,
                gas_limit,
                to,
                value,
                input,
            }
            .into_signed(stand_in_signature(from))
            .into(),
            max_fee_per_gas => TxEip1559 {
                chain_id,
                nonce,
                gas_limit,
                max_fee_per_gas,
                to,
                value,
                input,
                ..Default::default()
            }
            .into_signed(stand_in_signature(from))
            .into(),
        };
        Transaction::new(from, signed.into())
    }
}

impl Follower {
    /// Sets a balance, a nonce or a slot, at once.
    pub fn set(&mut self, key: Key, value: U256) -> Result<()> {
        match key.1 {
            Field::Code => Err(Error::Config("code is set with `set_code`".into())),
            _ => self.make(StateOverride::Word(key, value)),
        }
    }

    /// Sets an account's code, at once.
    pub fn set_code(&mut self, address: Address, code: Bytes) -> Result<()> {
        self.make(StateOverride::Code(address, code))
    }

    /// Sets an account's balance, in wei. An account that the recordings lack is created.
    pub fn fund(&mut self, address: Address, balance: U256) -> Result<()> {
        self.make_on_any_account(StateOverride::Word((address, Field::Balance), balance))
    }

    /// Watches a contract, or one market of it. It is an error if the list is full.
    pub fn watch(&mut self, address: Address, market: Option<B256>) -> Result<()> {
        let mut watch = self.watch.clone();
        watch.raise(
            (address, market.as_slice()),
            Class::Protocol,
            Interest::Watched,
            self.settings.watch_policy(),
        );
        if !watch.is_watched(address) {
            let most = self.settings.max_watched;
            return Err(Error::Config(format!("cannot watch {address}: `max_watched` is {most}")));
        }
        self.watch = watch;
        Ok(())
    }

    /// Watches the contracts that the adapters name.
    pub fn watch_as_configured(&mut self) -> Result<()> {
        let settings = self.settings.clone();
        let mut watched = settings.router.adapters.iter().flat_map(|adapter| adapter.watched());
        watched.try_for_each(|(address, market)| self.watch(address, market))
    }

    /// Takes a contract off the watch list. Returns whether it was there.
    pub fn unwatch(&mut self, address: Address) -> bool {
        self.watch.remove(address)
    }

    /// Queues a transaction for the top of the next block, and returns its hash. It gets the
    /// sender's next nonce, and fees that outlast a rising base fee. Nothing is sent upstream.
    pub fn send(&mut self, tx: &Tx) -> Result<B256> {
        self.submit(tx.unsigned(&self.env()?, self.next_nonce(tx.from)?, 4))
    }

    /// The nonce of a sender's next transaction, after those that are pending.
    pub fn next_nonce(&self, sender: Address) -> Result<u64> {
        let mut pending: Vec<_> =
            self.pending_from(sender).map(|(_, tx)| tx.envelope.nonce()).collect();
        pending.sort_unstable();
        let nonce = self.word((sender, Field::Nonce))?.saturating_to();
        Ok(pending
            .into_iter()
            .fold(nonce, |next, nonce| next.saturating_add((nonce == next).into())))
    }

    /// The local transactions that no block has yet, oldest first.
    pub fn pending(&self) -> impl Iterator<Item = &Transaction> {
        self.queue.transactions().map(|(_, tx)| &**tx)
    }

    /// Takes back the pending transactions that are `unwanted`. Returns whether there was any.
    pub fn cancel(&mut self, unwanted: impl Fn(&Transaction) -> bool) -> bool {
        let places: Vec<_> =
            self.queue.transactions().filter(|it| unwanted(it.1)).map(|it| it.0).collect();
        places.iter().filter_map(|place| self.queue.0.remove(place)).count() > 0
    }

    /// Reads a balance, nonce, code hash or slot from the fork's state.
    pub fn word(&self, key: Key) -> Result<U256> {
        word_or_empty(self.state(), key, |unknown| self.settings.allow(&[unknown]))
    }

    /// Runs a call on the fork's state, without fees and without keeping its changes.
    pub fn call(&self, tx: &Tx) -> Result<Run> {
        let (run, _) = self.probe(tx)?;
        let lacks = |unknown: &Unknown| *unknown != Unknown::Account(tx.from);
        self.settings.allow(&run.unknown.iter().copied().filter(lacks).collect::<Vec<_>>())?;
        Ok(run)
    }

    /// Makes `tx` the message of a call. On a rollup, its rules apply but its fees are waived.
    pub fn as_call(&self, tx: TxEnv) -> Message {
        Message {
            tx,
            rollup: self.chain().rollup.map(|_| Rollup::Charged(Charges::default())),
            ..Message::default()
        }
    }

    /// The chain whose fees and pace local blocks have.
    pub fn chain(&self) -> ChainSpec {
        let upstream = self.now.forked.chain();
        if upstream.rollup.is_some() { upstream } else { self.settings.network.spec() }
    }

    /// Runs a call, and also returns what the call read. Unknown state reads as empty.
    pub fn probe(&self, tx: &Tx) -> Result<(Run, Vec<Read>)> {
        let (env, free) = (self.env()?, Payment::Free(tx.from));
        let call = self.as_call(tx.env(&env, 0).tx);
        let (run, reads) = noting(self.state(), |state| exec::run(state, &env, &call, None, free));
        Ok((run?, reads))
    }

    /// Calls a function, and returns the first word of its output.
    pub fn read(&self, to: Address, signature: &str, arguments: &[&dyn Display]) -> Result<U256> {
        let Run { outcome, output, .. } =
            self.call(&Tx::call(Address::ZERO, to, signature, arguments)?)?;
        match output.get(..32) {
            Some(word) if outcome.success == Some(true) => Ok(U256::from_be_slice(word)),
            _ if outcome.success == Some(true) => {
                Err(Error::Config(format!("{signature} of {to} returns no word")))
            }
            _ => Err(Error::Config(format!(
                "{signature} of {to} reverts with {}",
                Abi::default().revert(&output)
            ))),
        }
    }

    /// Queues a transaction that the next block could take if its nonce were due. It replaces a
    /// pending one with that nonce only by paying a tenth more, as on geth.
    pub fn submit(&mut self, mut local: Transaction) -> Result<B256> {
        if self.chain().rollup.is_some() {
            let encoded = local.envelope.encoded_2718();
            local.rollup = Some(crate::l1_fee::price(&encoded, self.head(), self.state())?);
        }
        let refuse = |reason: &'static str| Err(Error::Rejected(Invalid::Str(reason.into())));
        let (envelope, hash) = (&local.envelope, local.hash);
        self.check(&local)?;
        let same_nonce = self
            .pending_from(local.sender)
            .find(|(_, old)| old.envelope.nonce() == envelope.nonce());
        let prices = |tx: &Envelope| [tx.max_fee_per_gas(), tx.priority_fee_or_price()];
        let outbids = |old: &Transaction| {
            let mut both = prices(envelope).into_iter().zip(prices(&old.envelope));
            envelope.max_fee_per_gas() > old.envelope.max_fee_per_gas()
                && both.all(|(new, old)| new >= old.saturating_add(old / 10))
        };
        match same_nonce {
            Some((_, old)) if old.hash == hash => return refuse("already known"),
            Some((_, old)) if !outbids(old) => {
                return refuse("replacement transaction underpriced");
            }
            Some((place, _)) => _ = self.queue.0.insert(place, Action::Send(local.into())),
            None if self.queue.0.len() >= MAX_PENDING => return refuse("txpool is full"),
            None => self.queue.push(Action::Send(local.into())),
        }
        Ok(hash)
    }

    /// Fails if a transaction is invalid. A future nonce or a price below the base fee passes.
    fn check(&self, local: &Transaction) -> Result<()> {
        let (mut env, tx) = (self.env()?, local.message());
        let nonce = self.word((tx.caller, Field::Nonce))?.saturating_to();
        if tx.nonce < nonce {
            return Err(Error::Rejected(Invalid::NonceTooLow { tx: tx.nonce, state: nonce }));
        }
        (env.block_env.basefee, env.cfg_env.disable_nonce_check) = (0, true);
        exec::run(self.state(), &env, &tx, None, Payment::OnlyChecked).map(drop)
    }

    fn pending_from(&self, sender: Address) -> impl Iterator<Item = (u64, &Transaction)> {
        let all = self.queue.transactions().map(|(place, tx)| (place, &**tx));
        all.filter(move |(_, tx)| tx.sender == sender)
    }

    fn make(&mut self, setting: StateOverride) -> Result<()> {
        if let (address, Field::Balance | Field::Nonce | Field::Code | Field::Destroyed) =
            setting.key()
        {
            self.word((address, Field::Nonce))?;
        }
        self.make_on_any_account(setting)
    }

    pub(super) fn make_on_any_account(&mut self, setting: StateOverride) -> Result<()> {
        let (address, field) = setting.key();
        setting.make(&mut self.now.state.dirty, &self.now.state.pinned)?;
        if field == Field::Code {
            self.now.state.dirty.heal(setting.key(), &self.now.state.pinned)?;
        }
        match Class::of_change(field) {
            Class::ReadOnly if self.state().account(address)?.is_some_and(|it| it.has_code()) => {}
            Class::ReadOnly => self.watch.add_holder(address),
            _ if matches!(&setting, StateOverride::Code(_, code) if code.is_empty()) => {}
            class => {
                _ = self.watch.raise(
                    (address, &[]),
                    class,
                    Interest::Changed,
                    self.settings.watch_policy(),
                )
            }
        }
        // If an older setting of this word waits to be redone, this one must be redone after it.
        if self
            .queue
            .0
            .values()
            .any(|action| matches!(action, Action::Set(old) if old.key() == setting.key()))
        {
            self.queue.push(Action::Set(setting.clone()));
        }
        self.now.sets.push(Action::Set(setting));
        Ok(())
    }
}
