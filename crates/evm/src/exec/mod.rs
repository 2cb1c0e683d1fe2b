//! The one executor. The EVM is instantiated here and nowhere else, behind calls that are not
//! generic, so that it is optimised with this crate whatever profile the caller has.

mod call;
mod db;
mod fees;
mod handler;
mod hooks;
mod inspect;
mod mocks;
mod mutant_opcode;
mod observer;
mod precompiles;
mod rollup;
#[cfg(test)]
mod tests;

use std::cell::RefCell;

use alloy_primitives::{Address, Bytes};
use revm::context::result::{EVMError, ExecutionResult, HaltReason, InvalidTransaction};
use revm::context::{
    BlockEnv, CfgEnv, Context, FrameStack, Journal, JournalEntry, JournalInner, LocalContext, TxEnv,
};
use revm::handler::instructions::EthInstructions;
use revm::handler::{EthFrame, EthPrecompiles, Handler, SYSTEM_ADDRESS, SystemCallTx};
use revm::interpreter::interpreter::EthInterpreter;
use revm::state::{AccountInfo, EvmState};

pub use self::call::{Call, CallGas, CallKind};
pub use self::db::Db;
pub use self::fees::{fees, run_unrewarded};
use self::handler::TxHandler;
pub use self::inspect::{Inspected, inspect};
pub use self::mocks::{Delivery, Mocks};
pub use self::mutant_opcode::{MUTANT_OPCODE, MutantOpcode};
pub use self::observer::{CodeRead, JournalView, Observer, ObserverState};
use self::precompiles::MovablePrecompiles;
pub use self::rollup::{
    BASE_FEE_VAULT, Charges, L1_FEE_VAULT, Message, OPERATOR_FEE_VAULT, Rollup,
};
use crate::abi::Abi;
use crate::account::{Account, Field, Unknown};
use crate::error::{Error, Result};
use crate::outcome::Outcome;
use crate::rules::EvmEnv;
use crate::world::State;

/// One execution of a transaction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// Its effects.
    pub outcome: Outcome,
    /// What it returned or reverted with.
    pub output: Bytes,
    /// Why it stopped, if it neither returned nor reverted.
    pub halt: Option<HaltReason>,
    /// What it read that the state did not hold, and so took for empty. The caller must decide
    /// what a run with such reads is worth.
    pub unknown: Vec<Unknown>,
}

/// What an inspector sees of a run.
pub type Ctx<'a> =
    Context<&'a BlockEnv, &'a TxEnv, &'a CfgEnv, Db<'a>, Journal<Db<'a>>, ObserverState<'a>>;
type Evm<'a, I = ()> = revm::context::Evm<
    Ctx<'a>,
    I,
    EthInstructions<EthInterpreter, Ctx<'a>>,
    MovablePrecompiles<'a>,
    EthFrame,
>;

/// Runs `tx` on `state`, which it leaves as it is.
pub fn execute(state: &dyn State, env: &EvmEnv, tx: &Message) -> Result<Run> {
    run(state, env, tx, None, Payment::Real)
}

/// Calls a system contract with no input, as a block does after its transactions.
pub fn system_call(state: &dyn State, env: &EvmEnv, contract: Address) -> Result<Run> {
    let tx = TxEnv::new_system_tx(contract, Bytes::new()).into();
    run(state, env, &tx, None, Payment::Free(SYSTEM_ADDRESS))
}

/// How a run is paid for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payment {
    /// As on the chain.
    Real,
    /// As if this much gas had been used, so that balances compare between runs of unequal cost.
    AsFor(u64),
    /// As on the chain, but the coinbase gets nothing, and so is read only if the code reads it.
    Unrewarded,
    /// Nothing is paid and no code runs. The run only tells whether the transaction is valid.
    OnlyChecked,
    /// Nothing is paid, as in a system call. No nonce moves, and the call comes from this account,
    /// which may be a contract; the transaction's own sender is only its origin.
    Free(Address),
}

/// The buffers of an EVM, which cost more to allocate than a simple transaction does to run.
struct Buffers {
    frames: FrameStack<EthFrame>,
    journal: JournalInner<JournalEntry>,
    local: LocalContext,
    // The journal has these precompiles marked as warm, so the two are reused together.
    precompiles: EthPrecompiles,
}

thread_local! {
    static BUFFERS: RefCell<Option<Buffers>> = const { RefCell::new(None) };
}

/// As [`execute`], with an `observer` that sees and may steer the run, and another way to pay.
pub fn run<'a>(
    state: &'a dyn State,
    env: &'a EvmEnv,
    tx: &'a Message,
    observer: Option<&'a mut (dyn Observer + 'a)>,
    payment: Payment,
) -> Result<Run> {
    let precompiles = tx.precompiles(env);
    let kept = BUFFERS
        .take()
        .filter(|kept| std::ptr::eq(kept.precompiles.precompiles, precompiles.precompiles));
    let mut evm =
        kept.unwrap_or_else(|| Buffers::new(precompiles)).evm(state, env, tx, observer, ());
    let mut runner = TxHandler::new(tx, payment);
    let result = match payment {
        Payment::Free(_) => runner.run_system_call(&mut evm),
        _ => runner.run(&mut evm),
    };

    let Journal { database, inner: mut journal } = evm.ctx.journaled_state;
    let mut touched = journal.finalize();
    let run =
        result.map(|result| Run::new(result, &touched, database.unknown)).map_err(Error::from);
    let native = tx.rollup.and_then(|_| rollup::native_precompile(&touched));
    touched.clear();
    journal.state = touched;
    BUFFERS.set(Some(Buffers {
        frames: evm.frame_stack,
        journal,
        local: evm.ctx.local,
        precompiles: evm.precompiles.usual,
    }));
    match (native, tx.minted(), run) {
        (Some(precompile), ..) => Err(Error::Native(precompile)),
        (_, Some(mint), Err(Error::Rejected(_))) => tx.failed_deposit(mint, state),
        (_, Some(mint), Ok(run)) if run.halt.is_some() => {
            Ok(Run { outcome: tx.failed_deposit(mint, state)?.outcome, ..run })
        }
        (.., run) => run,
    }
}

impl Buffers {
    fn new(precompiles: EthPrecompiles) -> Self {
        Self {
            frames: FrameStack::new_prealloc(8),
            journal: JournalInner::new(),
            local: LocalContext::default(),
            precompiles,
        }
    }

    #[inline(always)]
    fn evm<'a, I>(
        self,
        state: &'a dyn State,
        env: &'a EvmEnv,
        tx: &'a Message,
        observer: Option<&'a mut (dyn Observer + 'a)>,
        inspector: I,
    ) -> Evm<'a, I> {
        let (Self { frames, mut journal, local, precompiles }, spec) = (self, env.cfg_env.spec);
        journal.set_spec_id(spec);
        for &(address, slot, word) in state.transient() {
            journal.transient_storage.entry(address).or_default().insert(slot, word);
        }
        let mut instructions = EthInstructions::new_mainnet_with_spec(spec);
        if let Some(observer) = &observer {
            hooks::install(instructions.instruction_table_mut(), observer.wants_decisions());
        }
        let mocks = tx.mocks.as_deref();
        let ctx = Context {
            block: &env.block_env,
            tx: &tx.tx,
            cfg: &env.cfg_env,
            journaled_state: Journal::new_with_inner(Db { mocks, ..Db::new(state) }, journal),
            chain: ObserverState::new(observer),
            local,
            error: Ok(()),
        };
        let usual = EthPrecompiles { spec, ..precompiles };
        let precompiles = MovablePrecompiles { usual, moved: &env.moved_precompiles };
        Evm { ctx, inspector, instruction: instructions, precompiles, frame_stack: frames }
    }
}

impl From<EVMError<Self>> for Error {
    fn from(error: EVMError<Self>) -> Self {
        match error {
            EVMError::Database(error) => error,
            EVMError::Transaction(invalid) => Self::Rejected(invalid),
            other => Self::Rejected(InvalidTransaction::Str(other.to_string().into())),
        }
    }
}

impl Run {
    /// What a run that has failed ended with.
    pub fn failure(&self, abi: &Abi) -> String {
        match self.halt {
            Some(HaltReason::NotActivated) => {
                "an instruction that the recordings' fork lacks; build for an older EVM version"
                    .into()
            }
            _ => abi.revert(&self.output),
        }
    }

    fn new(result: ExecutionResult, touched: &EvmState, unknown: Vec<Unknown>) -> Self {
        let output = result.output().cloned().unwrap_or_default();
        let halt = if let ExecutionResult::Halt { reason, .. } = &result {
            Some(reason.clone())
        } else {
            None
        };
        let mut outcome = Outcome {
            success: Some(result.is_success()),
            gas_used: result.tx_gas_used(),
            logs: result.into_logs(),
            writes: Vec::new(),
            codes: Vec::new(),
        };
        outcome.write_all(touched);
        Self { outcome, output, halt, unknown }
    }
}

impl Outcome {
    fn write_all(&mut self, touched: &EvmState) {
        for (&address, account) in touched.iter().filter(|(_, account)| account.is_touched()) {
            let old = plain(&account.original_info());
            let new = (!account.is_selfdestructed()).then(|| plain(&account.info));
            self.write_account(address, old, new);
            let Some(new) = new else { continue };
            if new.code_hash != old.code_hash && new.has_code() {
                self.codes.extend(account.info.code.clone());
            }
            for (&slot, value) in account.changed_storage_slots() {
                self.writes.push(((address, Field::Slot(slot)), value.present_value));
            }
        }
        self.sort();
    }
}

fn plain(info: &AccountInfo) -> Account {
    Account { balance: info.balance, nonce: info.nonce, code_hash: info.code_hash }
}
