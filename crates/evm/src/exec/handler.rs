//! revm's transaction handler, with three changes: the observer sees each call start and end, fees
//! can be paid for another amount of gas than was used, and Base's fees and deposits are known.

use std::marker::PhantomData;

use revm::context::result::{EVMError, HaltReason, InvalidTransaction};
use revm::context::{Cfg, JournalTr};
use revm::context_interface::journaled_state::account::JournaledAccountTr;
use revm::handler::{
    EthFrame, EvmTr, FrameResult, Handler, ItemOrResult, MainnetHandler, post_execution,
    pre_execution, validation,
};
use revm::interpreter::interpreter_action::FrameInit;
use revm::interpreter::{CallScheme, FrameInput, Gas, GasTracker, InitialAndFloorGas};

use super::observer::{enter, exit, run_stepwise};
use super::rollup::Message;
use super::{Delivery, Evm, Payment, fees};
use crate::error::Error;

pub(super) struct TxHandler<'a, I> {
    tx: &'a Message,
    payment: Payment,
    evm: PhantomData<Evm<'a, I>>,
}

type HandlerError = EVMError<Error>;

impl<'a, I> TxHandler<'a, I> {
    pub(super) fn new(tx: &'a Message, payment: Payment) -> Self {
        Self { tx, payment, evm: PhantomData }
    }

    fn payable(&self, used: &Gas) -> Gas {
        let Payment::AsFor(spent) = self.payment else { return *used };
        let mut gas = Gas::new(used.limit());
        gas.set_spent(spent);
        gas
    }
}

impl<'a, I> Handler for TxHandler<'a, I> {
    type Evm = Evm<'a, I>;
    type Error = HandlerError;
    type HaltReason = HaltReason;

    fn validate_env(&self, evm: &mut Evm<'a, I>) -> Result<(), HandlerError> {
        if self.tx.minted().is_some() { Ok(()) } else { validation::validate_env(evm.ctx()) }
    }

    fn validate_against_state_and_deduct_caller(
        &self,
        evm: &mut Evm<'a, I>,
        _: &mut InitialAndFloorGas,
    ) -> Result<(), HandlerError> {
        let (tx, journal) = (self.tx, &mut evm.ctx.journaled_state);
        if let Some(mint) = tx.minted() {
            let mut sender = journal.load_account_with_code_mut(tx.caller)?;
            sender.incr_balance(mint);
            // A creation takes its nonce later.
            if tx.kind.is_call() {
                sender.bump_nonce();
            }
            return Ok(());
        }
        if tx.rollup.is_some() {
            let mut sender = journal.load_account_mut(tx.caller)?;
            let (fee, balance) = (tx.most_spent(), *sender.balance());
            if fee > balance {
                let (fee, balance) = (fee.into(), balance.into());
                return Err(InvalidTransaction::LackOfFundForMaxFee { fee, balance }.into());
            }
            sender.decr_balance(tx.surcharge());
        }
        pre_execution::validate_against_state_and_deduct_caller(evm.ctx())
    }

    /// A deposit is exempt from the cap of EIP-7825.
    fn tx_gas(&self, evm: &mut Evm<'a, I>, initial: &InitialAndFloorGas) -> GasTracker {
        let cap = self.tx.minted().map_or(evm.ctx.cfg.tx_gas_limit_cap(), |_| u64::MAX);
        let (remaining, reservoir) = initial.initial_gas_and_reservoir(self.tx.gas_limit, cap);
        GasTracker::new(self.tx.gas_limit, remaining, reservoir)
    }

    fn first_frame_input(
        &mut self,
        evm: &mut Evm<'a, I>,
        gas: &mut GasTracker,
    ) -> Result<Option<FrameInit>, HandlerError> {
        if self.payment == Payment::OnlyChecked {
            return Ok(None);
        }
        let mut plain = MainnetHandler::<Evm<'a, I>, HandlerError, EthFrame>::default();
        let Payment::Free(sender) = self.payment else { return plain.first_frame_input(evm, gas) };
        self.load_accounts(evm)?;
        let mut first = plain.first_frame_input(evm, gas)?;
        if let Some(FrameInit { frame_input: FrameInput::Call(call), .. }) = &mut first {
            call.caller = sender;
            match self.tx.delivery {
                Delivery::Call => {}
                Delivery::Static => (call.scheme, call.is_static) = (CallScheme::StaticCall, true),
                Delivery::Forced => {
                    (call.bytecode_address, call.known_bytecode) = Default::default();
                }
            }
            if call.transfers_value() {
                evm.ctx.journaled_state.load_account(sender)?;
            }
        }
        Ok(first)
    }

    fn run_exec_loop(
        &mut self,
        evm: &mut Evm<'a, I>,
        first: FrameInit,
    ) -> Result<FrameResult, HandlerError> {
        let mut next = ItemOrResult::Item(first);
        loop {
            match next {
                ItemOrResult::Item(mut init) => {
                    enter(evm, &mut init.frame_input);
                    if let ItemOrResult::Result(result) = evm.frame_init(init)? {
                        next = ItemOrResult::Result(result);
                        continue;
                    }
                }
                ItemOrResult::Result(mut result) => {
                    exit(&mut evm.ctx, &mut result);
                    if evm.frame_stack.index().is_none() {
                        return Ok(result);
                    }
                    if let Some(result) = evm.frame_return_result(result)? {
                        return Ok(result);
                    }
                }
            }
            next = if evm.ctx.chain.wants_steps() { run_stepwise(evm)? } else { evm.frame_run()? };
        }
    }

    fn reimburse_caller(
        &self,
        evm: &mut Evm<'a, I>,
        result: &mut FrameResult,
    ) -> Result<(), HandlerError> {
        let gas = self.payable(result.gas());
        let unused = self.tx.charges().map(|it| it.operator(gas.limit()) - it.operator(paid(&gas)));
        Ok(post_execution::reimburse_caller(&mut evm.ctx, &gas, unused.unwrap_or_default())?)
    }

    fn reward_beneficiary(
        &self,
        evm: &mut Evm<'a, I>,
        result: &mut FrameResult,
    ) -> Result<(), HandlerError> {
        if matches!(self.payment, Payment::Unrewarded | Payment::OnlyChecked) {
            return Ok(());
        }
        for (recipient, fee) in fees(evm.ctx.block, self.tx, paid(&self.payable(result.gas()))) {
            evm.ctx.journaled_state.load_account_mut(recipient)?.incr_balance(fee);
        }
        Ok(())
    }
}

/// What is left in the reservoir of EIP-8037 is refunded.
fn paid(gas: &Gas) -> u64 {
    gas.used().saturating_sub(gas.reservoir())
}
