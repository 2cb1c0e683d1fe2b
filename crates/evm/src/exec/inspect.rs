//! A run under one of revm's inspectors.

use revm::context::result::ResultAndState;
use revm::inspector::{Inspector, InspectorHandler};
use revm::interpreter::interpreter::EthInterpreter;

use super::handler::TxHandler;
use super::rollup::Message;
use super::{Buffers, Ctx, Payment, Run};
use crate::account::Unknown;
use crate::error::Result;
use crate::rules::EvmEnv;
use crate::world::State;

/// What came of an inspected run.
#[derive(Debug)]
pub struct Inspected {
    /// Its result, and the accounts that it touched.
    pub ended: ResultAndState,
    /// What it read that the state did not hold.
    pub unknown: Vec<Unknown>,
}

impl From<Inspected> for Run {
    fn from(Inspected { ended, unknown }: Inspected) -> Self {
        Self::new(ended.result, &ended.state, unknown)
    }
}

impl<'a> InspectorHandler for TxHandler<'a, &mut dyn Inspector<Ctx<'a>>> {
    type IT = EthInterpreter;
}

/// Runs `tx` on `state`, and shows each step to `inspector`.
pub fn inspect<'a>(
    state: &'a dyn State,
    env: &'a EvmEnv,
    tx: &'a Message,
    payment: Payment,
    inspector: &mut dyn Inspector<Ctx<'a>>,
) -> Result<Inspected> {
    let mut evm = Buffers::new(tx.precompiles(env)).evm(state, env, tx, None, inspector);
    let result = TxHandler::new(tx, payment).inspect_run(&mut evm)?;
    let ended = ResultAndState::new(result, evm.ctx.journaled_state.inner.finalize());
    Ok(Inspected { ended, unknown: evm.ctx.journaled_state.database.unknown })
}
