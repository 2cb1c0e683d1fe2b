//! The output of `prestateTracer` in every client's dialect, brought to one form.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use alloy_primitives::map::AddressMap;
use alloy_primitives::{Address, B256, KECCAK256_EMPTY, U64, U256};
use revm::bytecode::Bytecode;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use shadowtest_evm::{Account, Field, World, ensure};

use super::codes::Codes;
use super::parse::{Word, node_error};
use crate::block::{Block, Transaction};

/// One entry of a block's trace.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a transaction's trace")]
pub(super) struct Traced<T> {
    tx_hash: Option<B256>,
    result: Option<T>,
    error: Option<Value>,
}

/// A pre-state, or one side of a diff.
#[derive(Debug)]
pub struct Accounts<'a>(BTreeMap<Address, AccountJson<'a>>);

/// What `prestateTracer` gives in its diff mode.
#[derive(Debug, Deserialize)]
#[serde(expecting = "a diff with `pre` and `post`")]
pub struct DiffJson<'a> {
    #[serde(borrow)]
    pre: Accounts<'a>,
    post: Accounts<'a>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an account")]
struct AccountJson<'a> {
    balance: Option<Word>,
    nonce: Option<U64>,
    code: Option<&'a str>,
    code_hash: Option<B256>,
    storage: Option<BTreeMap<Word, Word>>,
}

impl<T> Traced<T> {
    /// Hands each transaction its own entry.
    fn each(
        entries: Vec<Self>,
        transactions: &mut [Transaction],
        mut attach: impl FnMut(T, &mut Transaction) -> Result<(), String>,
    ) -> Result<(), String> {
        let (count, expected) = (entries.len(), transactions.len());
        ensure!(count == expected, "result: {count} traces for {expected} transactions");
        for (entry, tx) in entries.into_iter().zip(transactions) {
            let index = tx.index;
            let trace = entry.of(tx).map_err(|cause| format!("result[{index}].{cause}"))?;
            attach(trace, tx).map_err(|cause| format!("result[{index}].result.{cause}"))?;
        }
        Ok(())
    }

    fn of(self, tx: &Transaction) -> Result<T, String> {
        let hash = self.tx_hash.unwrap_or(tx.hash);
        ensure!(
            hash == tx.hash,
            "txHash: the trace of another transaction, {hash}, not of {}",
            tx.hash
        );
        match self.error {
            Some(error) => Err(format!("error: {}", node_error(&error))),
            None => self.result.ok_or_else(|| "result: null or missing".into()),
        }
    }
}

impl Transaction {
    /// Sets the transaction's pre-state and writes from its two traces.
    pub fn attach_traces(
        &mut self,
        pre: Accounts<'_>,
        diff: DiffJson<'_>,
        block: &Block,
        codes: &Codes,
    ) -> Result<(), String> {
        pre.attach(self, codes).map_err(|cause| format!("prestate.{cause}"))?;
        diff.attach(self, block, codes).map_err(|cause| format!("diff.{cause}"))
    }

    /// As [`Self::attach_traces`], from the transaction's entries in the two traces of its block.
    pub fn attach_entries(
        &mut self,
        pre: &str,
        diff: &str,
        block: &Block,
        codes: &Codes,
    ) -> Result<(), String> {
        let pre = super::parse::<Traced<_>>(pre)?.of(self)?;
        let diff = super::parse::<Traced<_>>(diff)?.of(self)?;
        self.attach_traces(pre, diff, block, codes)
    }
}

impl Accounts<'_> {
    /// Gives each of a block's transactions the state that it read.
    pub(super) fn attach_all(
        traces: Vec<Traced<Self>>,
        transactions: &mut [Transaction],
        codes: &Codes,
    ) -> Result<(), String> {
        Traced::each(traces, transactions, |pre, tx| pre.attach(tx, codes))
    }

    /// Makes this the state that `tx` read.
    fn attach(self, tx: &mut Transaction, codes: &Codes) -> Result<(), String> {
        tx.pre = World::default();
        for (&address, json) in &self.0 {
            let (account, code) = json
                .over(Account::EMPTY, codes)
                .map_err(|cause| format!("{address:#x}.{cause}"))?;
            tx.pre.accounts.insert(address, account);
            tx.pre.codes.extend(code.map(|code| (account.code_hash, code)));
            tx.pre.slots.extend(json.slots().map(|(slot, value)| ((address, slot), value)));
        }
        Ok(())
    }
}

impl DiffJson<'_> {
    /// Gives each of a block's transactions what it wrote.
    pub(super) fn attach_all(
        traces: Vec<Traced<Self>>,
        transactions: &mut [Transaction],
        block: &Block,
        codes: &Codes,
    ) -> Result<(), String> {
        Traced::each(traces, transactions, |diff, tx| diff.attach(tx, block, codes))
    }

    /// Makes this what `tx` wrote. Its pre-state must be there already.
    fn attach(self, tx: &mut Transaction, block: &Block, codes: &Codes) -> Result<(), String> {
        let cleared = cleared_delegations(tx, block.chain_id);
        let Transaction { pre: world, outcome, .. } = tx;
        (outcome.writes, outcome.codes) = Default::default();
        let old_account = |address| world.accounts.get(&address).copied().unwrap_or(Account::EMPTY);

        for (&address, json) in &self.pre.0 {
            let within = |cause| format!("pre.{address:#x}.{cause}");
            let old = old_account(address);
            let (stated, _) = json.over(old, codes).map_err(within)?;
            let fields =
                [(Field::Balance, "balance"), (Field::Nonce, "nonce"), (Field::Code, "code")];
            for (field, name) in fields {
                let agrees = stated.word(field) == old.word(field);
                ensure!(agrees, "{}: disagrees with the prestate", within(name.into()));
            }
            for (slot, value) in json.slots() {
                let agrees = world.slots.get(&(address, slot)).is_none_or(|known| *known == value);
                ensure!(
                    agrees,
                    "{}: disagrees with the prestate",
                    within(format!("storage.{slot:#x}"))
                );
            }
            if !self.post.0.contains_key(&address) {
                outcome.write_account(address, old, None);
            }
        }

        for (&address, json) in &self.post.0 {
            let old = old_account(address);
            let (mut new, code) =
                json.over(old, codes).map_err(|cause| format!("post.{address:#x}.{cause}"))?;
            // Several clients say nothing of a cleared delegation but that the nonce rose.
            if cleared.contains(&address) && new.code_hash == old.code_hash && new.nonce > old.nonce
            {
                new.code_hash = KECCAK256_EMPTY;
            }
            outcome.write_account(address, old, Some(new));
            outcome.codes.extend(code.filter(|_| new.has_code() && new.code_hash != old.code_hash));

            // A slot that is only on one side is zero on the other.
            let before: BTreeMap<_, _> =
                self.pre.0.get(&address).iter().flat_map(|json| json.slots()).collect();
            let mut after: BTreeMap<_, _> = before.keys().map(|slot| (*slot, U256::ZERO)).collect();
            after.extend(json.slots());
            for (slot, value) in after {
                let old = world.slots.get(&(address, slot)).or(before.get(&slot));
                if value != old.copied().unwrap_or_default() {
                    outcome.writes.push(((address, Field::Slot(slot)), value));
                }
            }
        }
        outcome.sort();
        tx.find_unstated_fees(block);
        Ok(())
    }
}

/// The authorities whose last valid authorisation names the zero address (EIP-7702).
fn cleared_delegations(tx: &Transaction, chain_id: u64) -> Vec<Address> {
    let mut applied = AddressMap::<(u64, Address)>::default();
    for (authority, authorisation) in tx.authorisations() {
        let first = tx.pre.get(authority).map_or(0, |account| account.nonce);
        let first = first.saturating_add((authority == tx.sender).into());
        let nonce = applied.get(&authority).map_or(first, |(nonce, _)| *nonce);
        let for_this_chain = [U256::ZERO, U256::from(chain_id)].contains(&authorisation.chain_id);
        if for_this_chain && authorisation.nonce == nonce && nonce < u64::MAX {
            applied.insert(authority, (nonce + 1, authorisation.address));
        }
    }
    applied
        .into_iter()
        .filter(|(_, (_, to))| to.is_zero())
        .map(|(authority, _)| authority)
        .collect()
}

impl AccountJson<'_> {
    /// `base` with the fields that this states, and the code if it has any.
    fn over(&self, base: Account, codes: &Codes) -> Result<(Account, Option<Bytecode>), String> {
        let code = self.code.map(|text| codes.get(text)).transpose()?;
        // Some versions of geth give an account without code an all-zero hash.
        let stated = self.code_hash.map(|hash| if hash.is_zero() { KECCAK256_EMPTY } else { hash });
        let actual = code.as_ref().map(Bytecode::hash_slow);
        if let (Some(stated), Some(actual)) = (stated, actual) {
            ensure!(stated == actual, "code: hashes to {actual}, but codeHash is {stated}");
        }
        let account = Account {
            balance: self.balance.map_or(base.balance, |balance| balance.0),
            nonce: self.nonce.map_or(base.nonce, |nonce| nonce.to()),
            code_hash: actual.or(stated).unwrap_or(base.code_hash),
        };
        Ok((account, code.filter(|code| !code.is_empty())))
    }

    fn slots(&self) -> impl Iterator<Item = (U256, U256)> {
        self.storage.iter().flatten().map(|(slot, value)| (slot.0, value.0))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Accounts<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(AccountsVisitor(PhantomData))
    }
}

struct AccountsVisitor<'a>(PhantomData<Accounts<'a>>);

impl<'de: 'a, 'a> Visitor<'de> for AccountsVisitor<'a> {
    type Value = Accounts<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of accounts by address")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Accounts<'a>, M::Error> {
        let mut accounts = BTreeMap::new();
        while let Some(key) = map.next_key::<String>()? {
            if ["error", "code", "message", "jsonrpc", "id"].contains(&&*key) {
                let mut saved = serde_json::Map::from_iter([(key, map.next_value()?)]);
                while let Some((key, value)) = map.next_entry()? {
                    saved.insert(key, value);
                }
                return Err(de::Error::custom(if saved.contains_key("result") {
                    "is a whole JSON-RPC response, where its result was expected".into()
                } else {
                    node_error(&saved.into())
                }));
            }
            let refuse = |cause| de::Error::custom(format!("`{key}` {cause}"));
            let address = key.parse().map_err(|_| refuse("is not an address"))?;
            if accounts.insert(address, map.next_value()?).is_some() {
                return Err(refuse("is listed twice"));
            }
        }
        Ok(Accounts(accounts))
    }
}
