//! The code of stand-ins. It is real code, so that a failure plays the same under Foundry.

use alloy_primitives::{Address, Selector, U256, fixed_bytes};
use revm::bytecode::Bytecode;
use revm::bytecode::opcode::{
    ADD, ADDRESS, AND, CALL, CALLDATALOAD, CALLDATASIZE, CALLER, CALLVALUE, CODECOPY, DIV, DUP1,
    DUP2, DUP3, EQ, GT, ISZERO, JUMPDEST, JUMPI, LOG1, LT, MSTORE, MUL, PUSH0, PUSH3, RETURN,
    REVERT, SLOAD, SSTORE, STOP, SUB, SWAP1,
};
use revm::primitives::hardfork::SpecId;

use crate::fuzz::Answer;
use crate::fuzz::actors::flag_opcodes;

pub(in crate::fuzz) const ALLOWANCE: Selector = fixed_bytes!("dd62ed3e");
const APPROVE: Selector = fixed_bytes!("095ea7b3");
pub(in crate::fuzz) const BALANCE_OF: Selector = fixed_bytes!("70a08231");
pub(in crate::fuzz) const TRANSFER: Selector = fixed_bytes!("a9059cbb");
const TRANSFER_FROM: Selector = fixed_bytes!("23b872dd");
const DECIMALS: Selector = fixed_bytes!("313ce567");
/// The `deposit()` of wrapped ether.
const DEPOSIT: Selector = fixed_bytes!("d0e30db0");

/// Tells a stand-in that its state has changed, as a pool's price does in a flash loan.
pub(in crate::fuzz) const CHANGE: Selector = fixed_bytes!("c4a96ed0");

/// No holder's balance is in the last slots, so a stand-in's own flags can be.
const LOCK: U256 = U256::MAX;
const CHANGED: U256 = U256::MAX.wrapping_sub(U256::ONE);

/// A callback that halts must leave enough gas for the rest, or the codes' costs would matter.
const CALLBACKS_PER_TRANSACTION: u64 = 8;

const TOKEN_FUNCTIONS: [Selector; 7] =
    [BALANCE_OF, TRANSFER, TRANSFER_FROM, APPROVE, ALLOWANCE, DECIMALS, DEPOSIT];

/// How many words, each of them one, answer a call that has no answer of its own.
const DEFAULT_WORDS: usize = 8;

/// Code under construction, with the data that is to follow it.
#[derive(Default)]
struct Assembler<'a> {
    code: Vec<u8>,
    data: Vec<(Label, &'a [u8])>,
}

/// A pushed offset that is not known yet.
struct Label(usize);

pub(in crate::fuzz) fn is_token_function(selector: Selector) -> bool {
    TOKEN_FUNCTIONS.contains(&selector)
}

/// Code that gives `answers`. As a token, it lets anyone but `contract` pay any amount.
pub(super) fn assemble(answers: &[Answer], contract: Address, spec: SpecId, gas: u64) -> Bytecode {
    let mut code = Assembler::default();
    code.push(U256::ONE << 224).word(0).ops(&[DIV]);
    let access @ (_, store) = flag_opcodes(spec);
    code.is(CHANGE).when(|code| code.int(1).push(CHANGED).ops(&[store, STOP]));
    answers.iter().for_each(|answer| code.answer(answer, access, gas));
    code.token(contract);
    code.ops(&[CALLDATASIZE, ISZERO]).when(|code| code.ops(&[STOP]));
    (0..DEFAULT_WORDS).for_each(|at| _ = code.int(1).int(32 * at).ops(&[MSTORE]));
    code.int(32 * DEFAULT_WORDS).int(0).ops(&[RETURN]);
    for (label, bytes) in std::mem::take(&mut code.data) {
        code.place(label).ops(bytes);
    }
    Bytecode::new_legacy(code.code.into())
}

impl<'a> Assembler<'a> {
    /// Gives `answer` if it fits. The call's selector is on the stack, here and in [`Self::token`].
    fn answer(&mut self, answer: &'a Answer, (load, store): (u8, u8), gas: u64) {
        match answer.selector {
            Some(selector) => self.is(selector),
            None => TOKEN_FUNCTIONS.iter().fold(self.int(1), |code, function| {
                code.push(U256::from_be_slice(&function[..])).ops(&[DUP3, EQ, ISZERO, AND])
            }),
        };
        if let Some(by) = answer.by {
            self.push(by.into_word().into()).ops(&[ADDRESS, EQ, AND]);
        }
        for (at, argument) in [4, 36].into_iter().zip(answer.arguments.into_iter().flatten()) {
            self.word(at).push(argument).ops(&[EQ, AND]);
        }
        if answer.after_change {
            self.push(CHANGED).ops(&[load, AND]);
        }
        self.when(|code| {
            if !answer.callbacks.is_empty() {
                code.push(LOCK).ops(&[load, ISZERO]).when(|code| {
                    code.int(1).push(LOCK).ops(&[store]);
                    for call in &answer.callbacks {
                        code.int(0).int(0).in_memory(&call.input).push(call.value);
                        code.push(call.to.into_word().into())
                            .push(U256::from(gas / CALLBACKS_PER_TRANSACTION))
                            .ops(&[CALL]);
                        // The status is logged, so that it shows in the outcome.
                        code.int(0).ops(&[DUP1, LOG1]);
                    }
                    code.int(0).push(LOCK).ops(&[store])
                });
            }
            code.in_memory(&answer.output).ops(&[if answer.reverts { REVERT } else { RETURN }])
        });
    }

    /// ERC-20, with each balance in the slot of its holder's address.
    fn token(&mut self, contract: Address) {
        self.is(BALANCE_OF).when(|code| code.word(4).ops(&[SLOAD]).give());
        self.is(APPROVE).when(|code| code.int(1).give());
        self.is(ALLOWANCE).when(|code| code.push(U256::MAX).give());
        self.is(DECIMALS).when(|code| code.int(18).give());
        self.is(DEPOSIT)
            .when(|code| code.ops(&[CALLVALUE, CALLER, SLOAD, ADD, CALLER, SSTORE, STOP]));
        self.is(TRANSFER).when(|code| code.word(4).word(36).ops(&[CALLER]).pay(contract));
        self.is(TRANSFER_FROM).when(|code| code.word(36).word(68).word(4).pay(contract));
    }

    /// Moves tokens. The payer is on top of the stack, then the amount, then the payee.
    fn pay(&mut self, contract: Address) -> &mut Self {
        let refuse: fn(&mut Self) -> &mut Self = |code| code.int(0).ops(&[DUP1, REVERT]);
        // Larger amounts could overflow a balance.
        self.push(U256::ONE << 200).ops(&[DUP3, GT]).when(refuse);
        self.ops(&[DUP2, DUP2, SLOAD, LT]);
        self.ops(&[DUP2]).push(contract.into_word().into()).ops(&[EQ, DUP2, AND]).when(refuse);
        // A payer who lacks the amount is taken to have bought the rest.
        self.ops(&[ISZERO, DUP3, DUP3, SLOAD, SUB, MUL, SWAP1, SSTORE]);
        self.ops(&[DUP2, SLOAD, ADD, SWAP1, SSTORE]).int(1).give()
    }

    /// Returns the top of the stack.
    fn give(&mut self) -> &mut Self {
        self.int(0).ops(&[MSTORE]).int(32).int(0).ops(&[RETURN])
    }

    fn is(&mut self, selector: Selector) -> &mut Self {
        self.push(U256::from_be_slice(&selector[..])).ops(&[DUP2, EQ])
    }

    /// Takes a condition from the stack, and runs `then` if it holds.
    fn when(&mut self, then: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let end = self.ops(&[ISZERO]).label();
        then(self.ops(&[JUMPI])).place(end).ops(&[JUMPDEST])
    }

    /// Copies `bytes` to memory, and pushes their length and then their offset there.
    fn in_memory(&mut self, bytes: &'a [u8]) -> &mut Self {
        let start = self.int(bytes.len()).ops(&[DUP1]).label();
        self.data.push((start, bytes));
        self.int(0).ops(&[CODECOPY]).int(0)
    }

    fn word(&mut self, of_calldata_at: usize) -> &mut Self {
        self.int(of_calldata_at).ops(&[CALLDATALOAD])
    }

    fn int(&mut self, number: usize) -> &mut Self {
        self.push(U256::from(number))
    }

    /// Zero takes a byte too, since older forks lack `PUSH0`.
    fn push(&mut self, number: U256) -> &mut Self {
        let length = number.byte_len().max(1);
        self.ops(&[PUSH0 + length as u8]).ops(&number.to_be_bytes::<32>()[32 - length..])
    }

    fn label(&mut self) -> Label {
        Label(self.ops(&[PUSH3, 0, 0, 0]).code.len())
    }

    /// Makes `label` the offset of what comes next.
    fn place(&mut self, Label(end): Label) -> &mut Self {
        let offset = (self.code.len() as u32).to_be_bytes();
        self.code[end - 3..end].copy_from_slice(&offset[1..]);
        self
    }

    fn ops(&mut self, bytes: &[u8]) -> &mut Self {
        self.code.extend_from_slice(bytes);
        self
    }
}
