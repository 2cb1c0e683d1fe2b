//! When gas counts against a port, given that a generated call's gas is arbitrary.

use shadowtest_evm::exec::Message;
use shadowtest_evm::{Result, Sides};

use super::{ComparedCall, DifferentialExecutor};
use crate::fuzz::Step;
use crate::fuzz::failure::Cause;
use crate::fuzz::initial_state::GasLimit;
use crate::judge::{Fault, Judged, Worlds};
use crate::trace::{AMPLE_GAS, GasMode, Trace};

/// Too little gas to be sure of any function.
const SCANT_GAS: u64 = 100_000;

impl DifferentialExecutor<'_> {
    /// The judge's verdict on `step`, which [`Self::compare`] has prepared `worlds` for. The flag
    /// is `false` if the call ran out of gas, so that it may have been judged again with more.
    pub(in crate::fuzz) fn judge(
        &self,
        worlds: &Worlds<'_>,
        step: &Step,
    ) -> Result<(Judged, bool)> {
        let judge = |tx: &Message, gas| self.judge_with(worlds, tx, step, gas);
        let starves = |judged: &Judged| matches!(judged.verdict, Err(Fault::OutOfGas(_)));
        let mut tx = self.transaction(worlds.deployed(), step);
        let mut judged = judge(&tx, GasMode::Natural)?;
        if !starves(&judged) || matches!(self.initial.gas, GasLimit::Real(_)) {
            return Ok((judged, true));
        }
        let most = self.initial.gas.of(&step.input, u64::MAX);
        if exhausts_transaction(&judged.runs) && most > tx.gas_limit {
            tx.tx.gas_limit = most;
            judged = judge(&tx, GasMode::Natural)?;
        }
        // A generated call's gas is arbitrary, so running out of it proves nothing unless the port
        // has used up a whole transaction's gas.
        if starves(&judged) && !exhausts_transaction(&judged.runs) {
            judged = judge(&tx, GasMode::Ample)?;
        }
        Ok((judged, false))
    }

    /// Whether a failure comes from the search having steered to the very gas that is left, where a
    /// check of it parts any two codes of unequal cost. That is so if a call has re-entered with
    /// next to none, or if a little less gas does away with the failure.
    pub(super) fn is_at_a_gas_check(
        &self,
        worlds: &Worlds<'_>,
        step: &Step,
        compared: &ComparedCall,
    ) -> Result<bool> {
        let (Some(Cause::Differs(judged)), GasLimit::Transaction(_)) =
            (&compared.failure, self.initial.gas)
        else {
            return Ok(false);
        };
        if judged.runs.expected.frames.iter().any(|it| it.replaced && it.call.gas < SCANT_GAS) {
            return Ok(true);
        }
        let (tx, _) = self.staged_with(worlds.deployed(), step, AMPLE_GAS - AMPLE_GAS / 32);
        Ok(self.judge_with(worlds, &tx, step, GasMode::Natural)?.verdict.is_ok())
    }

    /// A failure if, given only `gas`, the deployed code succeeds and the port runs out of gas.
    pub(super) fn starves_with(
        &self,
        gas: u64,
        worlds: &Worlds<'_>,
        step: &Step,
    ) -> Result<Option<Cause>> {
        let mut tx = self.transaction(worlds.deployed(), step);
        tx.tx.gas_limit = gas;
        let judged = self.judge_with(worlds, &tx, step, GasMode::Natural)?;
        let starves = matches!(judged.verdict, Err(Fault::OutOfGas(_)))
            && judged.runs.expected.run.outcome.success == Some(true);
        Ok(starves.then(|| Cause::Differs(judged.into())))
    }
}

/// The fixed gas that callers give a call of this kind: the stipend of Solidity's `transfer`, or
/// what ERC-165 allows `supportsInterface`.
pub(super) fn customary_gas(step: &Step) -> Option<u64> {
    match step.input[..] {
        [] => Some(2_300),
        [0x01, 0xff, 0xc9, 0xa7, ..] if step.input.len() == 36 => Some(30_000),
        _ => None,
    }
}

/// Whether the port has used up the gas of the whole transaction. The port is not to blame if a
/// callee burns most of the gas under the deployed code too, since what remains is arbitrary.
fn exhausts_transaction(runs: &Sides<Trace>) -> bool {
    let Some(port) = runs.actual.frames.first() else { return false };
    let mut callees = runs.expected.frames.iter().skip(1);
    // Each call keeps back a 64th of its gas, so a starved callee leaves a little unused.
    port.gas_used > port.gas_given / 8 * 7
        && !callees.any(|it| it.end.is_exceptional() && it.gas_used > port.gas_given / 2)
}
