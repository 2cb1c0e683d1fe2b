//! revm's transaction handler, with two changes: the observer sees each call start and end, and
//! fees can be paid for another amount of gas than was used.

use std::marker::PhantomData;

use revm::context::JournalTr;
use revm::context::result::{EVMError, HaltReason};
use revm::handler::{
    EthFrame, EvmTr, FrameResult, Handler, ItemOrResult, MainnetHandler, post_execution,
};
use revm::interpreter::interpreter_action::FrameInit;
use revm::interpreter::{FrameInput, Gas, GasTracker};

use super::observer::{enter, exit, run_stepwise};
use super::{Evm, Payment};
use crate::error::Error;

pub(super) struct Runner<'a> {
    payment: Payment,
    evm: PhantomData<Evm<'a>>,
}

type Fault = EVMError<Error>;

impl Runner<'_> {
    pub(super) fn new(payment: Payment) -> Self {
        Self { payment, evm: PhantomData }
    }

    fn payable(&self, used: &Gas) -> Gas {
        let Payment::AsFor(spent) = self.payment else { return *used };
        let mut gas = Gas::new(used.limit());
        gas.set_spent(spent);
        gas
    }
}

impl<'a> Handler for Runner<'a> {
    type Evm = Evm<'a>;
    type Error = Fault;
    type HaltReason = HaltReason;

    fn first_frame_input(
        &mut self,
        evm: &mut Evm<'a>,
        gas: &mut GasTracker,
    ) -> Result<Option<FrameInit>, Fault> {
        if self.payment == Payment::OnlyChecked {
            return Ok(None);
        }
        let mut plain = MainnetHandler::<Evm<'a>, Fault, EthFrame>::default();
        let Payment::Free(sender) = self.payment else { return plain.first_frame_input(evm, gas) };
        self.load_accounts(evm)?;
        let mut first = plain.first_frame_input(evm, gas)?;
        if let Some(FrameInit { frame_input: FrameInput::Call(call), .. }) = &mut first {
            call.caller = sender;
            if call.transfers_value() {
                evm.ctx.journaled_state.load_account(sender)?;
            }
        }
        Ok(first)
    }

    fn run_exec_loop(&mut self, evm: &mut Evm<'a>, first: FrameInit) -> Result<FrameResult, Fault> {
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

    fn reimburse_caller(&self, evm: &mut Evm<'a>, result: &mut FrameResult) -> Result<(), Fault> {
        let gas = self.payable(result.gas());
        Ok(post_execution::reimburse_caller(&mut evm.ctx, &gas, Default::default())?)
    }

    fn reward_beneficiary(&self, evm: &mut Evm<'a>, result: &mut FrameResult) -> Result<(), Fault> {
        if matches!(self.payment, Payment::Unrewarded | Payment::OnlyChecked) {
            return Ok(());
        }
        Ok(post_execution::reward_beneficiary(&mut evm.ctx, &self.payable(result.gas()))?)
    }
}
