//! Watching and steering a run.

use alloy_primitives::{Address, Log, U256};
use itertools::Itertools;
use revm::bytecode::Bytecode;
use revm::context::result::EVMError;
use revm::context::transaction::AccessListItem;
use revm::context::{JournalEntry, JournalInner};
use revm::handler::{EthFrame, FrameInitOrResult, FrameResult};
use revm::interpreter::interpreter_types::{Jumps, LoopControl};
use revm::interpreter::{CallScheme, CreateScheme, FrameInput, InterpreterResult};

use super::call::{Call, CallGas, CallKind};
use super::mocks::is_blank;
use super::mutant_opcode::MutantOpcode;
use super::{Ctx, Evm};
use crate::account::Transient;
use crate::error::Error;
use crate::outcome::Outcome;

/// Sees a run, and may change what its code learns about gas and about other code.
pub trait Observer {
    /// A call starts. Returns its gas, and code to run in place of its own.
    fn enter(&mut self, call: Call, so_far: JournalView<'_>) -> (u64, Option<&Bytecode>);

    /// The innermost call ends. Returns the gas that its caller gets back.
    fn exit(&mut self, result: &InterpreterResult, _so_far: JournalView<'_>) -> u64 {
        result.gas.remaining()
    }

    /// The running code writes to its storage.
    fn store(&mut self, _slot: U256, _value: U256) {}

    /// The running code hashes two words, as it does to find the slot of a mapping's entry.
    fn hash(&mut self, _words: [U256; 2], _hash: U256) {}

    /// The running code asks how much gas is `left`, other than to pass it on. Returns the answer.
    fn read_gas(&mut self, left: u64) -> u64 {
        left
    }

    /// The running code looks at the code of an account. Returns the code to show it instead.
    fn read_code(&mut self, _of: Address, _read: CodeRead) -> Option<&Bytecode> {
        None
    }

    /// What the running code's one changed instruction does, if it is a mutant.
    fn mutant_opcode(&self) -> Option<MutantOpcode> {
        None
    }

    /// Whether [`Self::step`] is to be called for the running code.
    fn wants_steps(&self) -> bool {
        false
    }

    /// An instruction ran and took `cost` gas, which includes what it gave to a callee. Execution
    /// goes on at `next`.
    fn step(&mut self, _pc: usize, _opcode: u8, _cost: u64, _next: usize) {}

    /// Whether [`Self::jumped_to`] and [`Self::compare`] are to be called in this run.
    fn wants_decisions(&self) -> bool {
        false
    }

    /// After a jump, taken or not, execution goes on at `pc`.
    fn jumped_to(&mut self, _pc: usize) {}

    /// The instruction at `pc` compares two words, for order or only for equality. Signed words
    /// come shifted, so that they too order as unsigned ones.
    fn compare(&mut self, _pc: usize, _words: [U256; 2], _ordered: bool) {}
}

/// What a run has done so far.
#[derive(Clone, Copy, Debug)]
pub struct JournalView<'a>(&'a JournalInner<JournalEntry>);

impl<'a> JournalView<'a> {
    /// The logs, in order.
    pub fn logs(self) -> &'a [Log] {
        &self.0.logs
    }

    /// All of transient storage that is not zero, sorted.
    pub fn transient(self) -> Vec<Transient> {
        let accounts = self.0.transient_storage.iter();
        let words = accounts.flat_map(|(at, slots)| slots.iter().map(|it| (*at, *it.0, *it.1)));
        words.sorted_unstable().collect()
    }

    /// The accounts and slots that are warm from having been touched.
    pub fn warm(self) -> impl Iterator<Item = AccessListItem> {
        let id = self.0.transaction_id;
        let accounts = self.0.state.iter().filter(move |(_, it)| !it.is_cold_transaction_id(id));
        accounts.map(move |(&address, account)| {
            let slots = account.storage.iter().filter(|(_, it)| !it.is_cold_transaction_id(id));
            AccessListItem {
                address,
                storage_keys: slots.map(|(slot, _)| (*slot).into()).collect(),
            }
        })
    }

    /// The changes to state, as if the transaction ended here.
    pub fn changes(self) -> Outcome {
        let mut outcome = Outcome::default();
        outcome.write_all(&self.0.state);
        outcome
    }
}

/// What is learnt about an account's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeRead {
    /// Only that there is some, as compilers check before a call.
    Exists,
    /// Its size, hash or bytes.
    Content,
}

/// The observer, and what the hooks remember between two instructions.
#[expect(missing_debug_implementations, reason = "it borrows a trait object")]
pub struct ObserverState<'a> {
    pub(super) observer: Option<&'a mut (dyn Observer + 'a)>,
    pub(super) forwarding: bool,
    pub(super) call_gas: CallGas,
    /// What the call of `ecrecover` that is under way is made to find.
    signer: Option<Address>,
}

impl<'a> ObserverState<'a> {
    pub(super) fn new(observer: Option<&'a mut (dyn Observer + 'a)>) -> Self {
        Self { observer, forwarding: false, call_gas: CallGas::Rest, signer: None }
    }

    pub(super) fn wants_steps(&self) -> bool {
        self.observer.as_ref().is_some_and(|observer| observer.wants_steps())
    }
}

pub(super) fn enter<I>(evm: &mut Evm<'_, I>, frame: &mut FrameInput) {
    let ctx = &mut evm.ctx;
    let Some(observer) = &mut ctx.chain.observer else { return };
    let account = |address| ctx.journaled_state.inner.state.get(&address).map(|found| &found.info);
    let so_far = JournalView(&ctx.journaled_state.inner);
    match frame {
        FrameInput::Call(call) => {
            let to = call.bytecode_address;
            let delegation = account(to).and_then(|info| info.code.as_ref()?.eip7702_address());
            let call_gas = match ctx.chain.call_gas {
                CallGas::Amount(gas) if call.transfers_value() => {
                    CallGas::Amount(gas + ctx.cfg.gas_params.call_stipend())
                }
                other => other,
            };
            let entered = Call {
                kind: match call.scheme {
                    CallScheme::Call => CallKind::Call,
                    CallScheme::CallCode => CallKind::CallCode,
                    CallScheme::DelegateCall => CallKind::DelegateCall,
                    CallScheme::StaticCall => CallKind::StaticCall,
                },
                from: call.caller,
                to,
                runs_as: call.target_address,
                code: (!evm.precompiles.usual.contains(&to)).then(|| delegation.unwrap_or(to)),
                value: call.call_value(),
                input: call.input.bytes_local(&ctx.local),
                gas: call.gas_limit,
                call_gas,
            };
            let mocks = ctx.journaled_state.database.mocks;
            let mocked =
                mocks.and_then(|it| it.callee(&entered, account(to).is_some_and(is_blank)));
            if to == Address::with_last_byte(1) {
                ctx.chain.signer = mocks.and_then(|it| it.signer(&entered.input));
            }
            let (gas, code) = observer.enter(entered, so_far);
            call.gas_limit = gas;
            if let Some(code) = code.or(mocked) {
                call.known_bytecode.1 = code.clone();
            }
        }
        FrameInput::Create(create) => {
            let nonce = account(create.caller()).map_or(0, |info| info.nonce);
            let created = create.created_address(nonce);
            let salted = matches!(create.scheme(), CreateScheme::Create2 { .. });
            let entered = Call {
                kind: if salted { CallKind::Create2 } else { CallKind::Create },
                from: create.caller(),
                to: created,
                runs_as: created,
                code: None,
                value: create.value(),
                input: create.init_code().clone(),
                gas: create.gas_limit(),
                call_gas: CallGas::Rest,
            };
            create.set_gas_limit(observer.enter(entered, so_far).0);
        }
        FrameInput::Empty => {}
    }
}

pub(super) fn exit(ctx: &mut Ctx<'_>, result: &mut FrameResult) {
    if let Some(signer) = ctx.chain.signer.take().filter(|_| result.instruction_result().is_ok()) {
        result.interpreter_result_mut().output = signer.into_word().into();
    }
    if let Some(observer) = &mut ctx.chain.observer {
        let returned =
            observer.exit(result.interpreter_result(), JournalView(&ctx.journaled_state.inner));
        result.gas_mut().set_remaining(returned);
    }
}

/// Runs the innermost frame until it calls or ends, reporting each instruction.
pub(super) fn run_stepwise<I>(
    evm: &mut Evm<'_, I>,
) -> Result<FrameInitOrResult<EthFrame>, EVMError<Error>> {
    let (table, costs) = (evm.instruction.instruction_table(), evm.instruction.gas_table());
    let frame = evm.frame_stack.get();
    let interpreter = &mut frame.interpreter;
    let end = loop {
        let (pc, opcode) = (interpreter.bytecode.pc(), interpreter.bytecode.opcode());
        let gas = interpreter.gas.remaining();
        let stepped = interpreter.step(table, costs, &mut evm.ctx);
        if let Some(observer) = &mut evm.ctx.chain.observer {
            let cost = gas.saturating_sub(interpreter.gas.remaining());
            observer.step(pc, opcode, cost, interpreter.bytecode.pc());
        }
        if let Err(end) = stepped {
            break end;
        }
    };
    if interpreter.bytecode.action().is_none() {
        interpreter.halt(end);
    }
    let action = interpreter.take_next_action();
    let next = frame.process_next_action::<_, EVMError<Error>>(&mut evm.ctx, action)?;
    frame.set_finished(next.is_result());
    Ok(next)
}
