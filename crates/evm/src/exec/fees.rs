//! Who gains from a transaction's gas. Every transaction of a block pays the same accounts, so
//! their gain is kept apart wherever it would make all transactions depend on each other.

use alloy_primitives::{Address, U256};
use revm::context::{BlockEnv, Transaction};

use super::rollup::Message;
use super::{Payment, Run, run};
use crate::account::{Field, Unknown};
use crate::error::Result;
use crate::reads::{Read, noting};
use crate::rules::EvmEnv;
use crate::world::State;

/// What each recipient gets of a transaction that used this much gas.
pub fn fees(
    block: &BlockEnv,
    tx: &Message,
    gas: u64,
) -> impl Iterator<Item = (Address, U256)> + use<> {
    let tip = tx.effective_gas_price(block.basefee.into()).saturating_sub(block.basefee.into());
    let tip = tx.minted().is_none().then(|| (block.beneficiary, U256::from(tip) * U256::from(gas)));
    let vaults = tx.charges().map(|charges| charges.vaults(gas, block.basefee));
    tip.into_iter().chain(vaults.into_iter().flatten().filter(|(_, fee)| !fee.is_zero()))
}

/// Runs `tx` without paying out its [`fees`], so it reads their recipients only if its code does.
pub fn run_unrewarded(state: &dyn State, env: &EvmEnv, tx: &Message) -> (Result<Run>, Vec<Read>) {
    noting(state, |state| run(state, env, tx, None, Payment::Unrewarded))
}

impl Run {
    /// Adds a fee to a run that left it out. `state` is the one that it ran on.
    pub fn reward(&mut self, (to, fee): (Address, U256), state: &dyn State) -> Result<()> {
        let account = state.account(to)?;
        if account.is_none() && !self.unknown.contains(&Unknown::Account(to)) {
            self.unknown.push(Unknown::Account(to));
        }
        let (key, writes) = ((to, Field::Balance), &mut self.outcome.writes);
        let before = account.map_or(U256::ZERO, |account| account.balance);
        let at = writes.partition_point(|write| write.0 < key);
        let written = writes.get(at).is_some_and(|write| write.0 == key);
        let balance = if written { writes.remove(at).1 } else { before };
        // revm leaves a balance as it is where it would overflow.
        let balance = balance.checked_add(fee).unwrap_or(balance);
        if balance != before {
            writes.insert(at, (key, balance));
        }
        Ok(())
    }
}
