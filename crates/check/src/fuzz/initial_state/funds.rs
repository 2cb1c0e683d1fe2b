//! Real tokens for the actors, who have none on the chain.

use alloy_primitives::{Address, U256};
use shadowtest_evm::Result;

use super::InitialState;
use crate::fuzz::stand_in::{ALLOWANCE, BALANCE_OF};
use crate::fuzz::targets::call_with;
use crate::fuzz::{Step, actors};

/// More than any pool holds, and still within the 96 bits that some tokens keep a balance in.
const TOKENS: U256 = U256::from_limbs([0, 1 << 26, 0, 0]);

const MAX_TOKENS: usize = 24;

/// Gives the actors a balance, and the contract an allowance, in each of `callees` that is a token.
pub(super) fn give(
    initial: &mut InitialState,
    callees: impl Iterator<Item = Address>,
) -> Result<()> {
    let spender = initial.contract.into_word().into();
    for token in callees.take(MAX_TOKENS) {
        for actor in actors::people().iter().chain(actors::stand_ins()) {
            let holder = actor.address.into_word().into();
            for input in
                [call_with(BALANCE_OF, &[holder]), call_with(ALLOWANCE, &[holder, spender])]
            {
                let question = Step { to: token, input, ..Step::default() };
                // The last slot that is read is the answer, if filling it in changes the answer so.
                let Some(&slot) = initial.try_call(&question)?.unknown.last() else { continue };
                let Some(key) = slot.slot() else { continue };
                // No two amounts are the same, so that a port that mistakes one for another shows.
                let amount = TOKENS + U256::from(initial.invented.len());
                initial.world.assume(slot, amount);
                match initial.try_call(&question)?.output == amount.to_be_bytes_vec() {
                    true => initial.invent(slot, amount),
                    false => _ = initial.world.slots.remove(&key),
                }
            }
        }
    }
    Ok(())
}
