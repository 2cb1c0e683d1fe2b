//! Running each real transaction on its own trace, which checks the trace and shows what it hides.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};

use alloy_primitives::{Address, B256, U256};
use itertools::Itertools;
use revm::bytecode::Bytecode;
use shadowtest_evm::exec::{Message, fees, run_unrewarded};
use shadowtest_evm::{
    Account, Error, EvmEnv, Field, Read, Result, Rules, State, Unknown, World, lock,
};
use shadowtest_recording::{Block, Transaction};

use crate::cache::Pinned;

/// Audits the transactions of one block, in any order and on any thread.
pub(crate) struct Auditor<'a> {
    parent: &'a Pinned,
    rules: &'a Rules,
    env: OnceLock<Result<EvmEnv>>,
    /// The accounts that each transaction read, by its index. One that failed its audit is absent.
    accounts: Mutex<HashMap<u64, Vec<Address>>>,
}

/// A real transaction, with what its trace does not tell.
#[derive(Clone, Debug)]
pub(crate) struct Audited {
    pub(super) real: Transaction,
    pub(super) tx: Message,
    /// The accounts that the transaction reads, or `None` if no run has confirmed its trace. A
    /// trace hides reads of empty accounts, and lists the coinbase even if no code reads it.
    pub(super) accounts: Option<Vec<Address>>,
}

/// A trace's state, with block hashes from elsewhere.
struct Traced<'a>(&'a World, &'a Block, &'a Pinned);

impl<'a> Auditor<'a> {
    pub(super) fn new(parent: &'a Pinned, rules: &'a Rules) -> Self {
        Self { parent, rules, env: OnceLock::new(), accounts: Mutex::default() }
    }

    /// Audits `real`, and returns whether running it gives the outcome that its trace states.
    pub(super) fn check(&self, block: &Block, real: &mut Transaction, has_codes: bool) -> bool {
        let env = self.env.get_or_init(|| block.env(self.rules)).as_ref().ok();
        let accounts = env.and_then(|env| self.audit(real, env, block, has_codes));
        accounts.map(|accounts| lock(&self.accounts).insert(real.index, accounts)).is_some()
    }

    pub(super) fn audited(&self, real: Transaction) -> Audited {
        let accounts = lock(&self.accounts).remove(&real.index);
        Audited { tx: real.message(), real, accounts }
    }

    /// Runs `real` on its trace, and returns the accounts that it read if the outcomes agree. It
    /// also adds to `real` the empty accounts that the trace hid, and the codes that the run set.
    fn audit(
        &self,
        real: &mut Transaction,
        env: &EvmEnv,
        block: &Block,
        has_codes: bool,
    ) -> Option<Vec<Address>> {
        let (state, tx) = (Traced(&real.pre, block, self.parent), &real.message());
        let (run, reads) = run_unrewarded(&state, env, tx);
        let mut run = match run {
            // This EVM cannot run the transaction, so its trace has to be taken on trust.
            Err(Error::Native(_)) if has_codes => {
                let paid =
                    fees(&env.block_env, tx, real.outcome.gas_used).map(|fee| fee.0).collect_vec();
                return Some(
                    real.pre.accounts.keys().filter(|it| !paid.contains(it)).copied().collect(),
                );
            }
            run => run.ok()?,
        };
        fees(&env.block_env, tx, run.outcome.gas_used)
            .try_for_each(|fee| run.reward(fee, &state))
            .ok()?;

        let delegates = real.absent_delegates();
        let hidden = run.unknown.iter().map(|unknown| match unknown {
            Unknown::Account(address) if !delegates.contains(address) => Some(*address),
            _ => None,
        });
        let hidden: Vec<_> = hidden.collect::<Option<_>>()?;
        if !real.outcome.differences(&run.outcome).is_empty() {
            return None;
        }
        // The run's codes are right, since their hashes were among the writes just compared.
        real.outcome.codes = run.outcome.codes;
        // Some tracers do not look up an EIP-7702 authority, so one that is absent need not be empty.
        let is_unchanged =
            |authority: &Address| real.outcome.written((*authority, Field::Nonce)).is_none();
        let unsure = real
            .authorisations()
            .map(|(authority, _)| authority)
            .filter(is_unchanged)
            .collect_vec();
        real.pre.accounts.extend(
            hidden
                .into_iter()
                .filter(|it| !unsure.contains(it))
                .map(|address| (address, Account::EMPTY)),
        );
        let accounts = reads.into_iter().filter_map(|read| match read {
            Read::Account(address, _) => Some(address),
            _ => None,
        });
        Some(accounts.collect())
    }
}

impl State for Traced<'_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        self.0.account(address)
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        self.0.code(hash)
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        self.0.slot(address, slot)
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        let recorded = self.1.block_hashes.get(&number);
        recorded.map_or_else(|| self.2.block_hash(number), |hash| Ok(Some(*hash)))
    }
}
