//! A block from upstream, made ready to follow. This takes the network and most of the time, and
//! needs no local state.

use alloy_evm::EvmEnv;
use alloy_primitives::{Address, B256, U256};
use itertools::Itertools;
use rayon::prelude::*;
use revm::bytecode::Bytecode;

use super::cache::Pinned;
use super::{Detail, Mode, Settings};
use crate::error::{Error, Result};
use crate::exec::{Message, fees, run_unrewarded};
use crate::reads::Read;
use crate::recording::{Block, Recording, Transaction};
use crate::world::{Account, Field, State, Unknown, World};

/// A block that is ready to follow.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub(super) block: Block,
    pub(super) env: EvmEnv,
    pub(super) transactions: Vec<Audited>,
    /// What now stands in place of the block that the fork started from, if that was replaced.
    pub(super) new_start: Option<Block>,
    pub(super) base_fee: Option<u64>,
    /// Whether upstream had no later block.
    pub(super) is_head: bool,
}

/// A real transaction, with what its trace does not tell.
#[derive(Clone, Debug)]
pub(super) struct Audited {
    pub(super) real: Transaction,
    pub(super) tx: Message,
    /// The accounts that it reads, if it comes out as traced when run on the trace's own state. A
    /// trace hides reads of empty accounts, and shows the coinbase whether or not the code looks.
    pub(super) accounts: Option<Vec<Address>>,
}

/// A trace's state, with block hashes from elsewhere.
struct Traced<'a>(&'a World, &'a Block, &'a Pinned);

impl Arrival {
    /// The block after `parent`, whether or not it is a child of it.
    pub(super) fn fetch(parent: &Pinned, head: u64, settings: &Settings) -> Result<Self> {
        let fetch = |detail| -> Result<Self> {
            let Recording { block, transactions, .. } =
                parent.upstream.block(parent.pin.number + 1, detail)?;
            let env = settings.rules.env(&block)?;
            let audit = |mut real: Transaction| {
                let tx = real.message();
                let traced = detail != Detail::Receipts;
                let accounts =
                    traced.then(|| audit(&mut real, &tx, &env, &block, parent)).flatten();
                Audited { real, tx, accounts }
            };
            let transactions = transactions.into_par_iter().with_max_len(1).map(audit).collect();
            let is_head = block.header.number >= head;
            Ok(Self { block, env, transactions, new_start: None, base_fee: None, is_head })
        };
        if settings.mode == Mode::Watched {
            return fetch(Detail::Receipts);
        }
        let arrival = fetch(Detail::Traces)?;
        let sound = arrival.transactions.iter().all(|audited| audited.accounts.is_some());
        if sound { Ok(arrival) } else { fetch(Detail::Checked) }
    }

    /// The block, without its transactions.
    pub fn block(&self) -> &Block {
        &self.block
    }

    /// Shows the block with another base fee, which only local transactions pay.
    #[must_use]
    #[cfg(feature = "mirage-node")]
    pub(crate) fn with_base_fee(self, base_fee: Option<u64>) -> Self {
        Self { base_fee: self.block.header.base_fee_per_gas.and(base_fee), ..self }
    }

    /// How many transactions it has.
    #[cfg(feature = "mirage-node")]
    pub(crate) fn transaction_count(&self) -> usize {
        self.transactions.len()
    }
}

/// Also puts the empty accounts that the trace hid into it.
fn audit(
    real: &mut Transaction,
    tx: &Message,
    env: &EvmEnv,
    block: &Block,
    parent: &Pinned,
) -> Option<Vec<Address>> {
    let state = Traced(&real.pre, block, parent);
    let (run, reads) = run_unrewarded(&state, env, tx);
    let mut run = match run {
        // Its trace has to be taken on trust.
        Err(Error::Native(_)) => {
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
    // Some tracers do not look up an EIP-7702 authority, so one that is absent need not be empty.
    let is_unchanged =
        |authority: &Address| real.outcome.written((*authority, Field::Nonce)).is_none();
    let unsure =
        real.authorisations().map(|(authority, _)| authority).filter(is_unchanged).collect_vec();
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
