//! Stand-ins: while a step has answers, every account with neither code nor a nonce is a contract
//! that gives those answers, and is otherwise an ERC-20 token.
//!
//! A signature can be stood in for too, since nobody here has the keys that real storage names.

mod code;

use std::sync::{Mutex, OnceLock};

use alloy_primitives::{Address, B256, Selector, U256, keccak256};
use revm::bytecode::Bytecode;
use revm::primitives::hardfork::SpecId;
use shadowtest_evm::exec::{Call, CallKind, Mocks};
use shadowtest_evm::lock;

pub(super) use self::code::{ALLOWANCE, BALANCE_OF, CHANGE, TRANSFER, is_token_function};
use super::actors::is_reserved;
use super::{Answer, Callback, Step};
use crate::calldata::read;

/// How the `r` of a forged signature starts. Its signer's address follows.
const FORGED: [u8; 12] = *b"signed by   ";

/// Bounds what is noted of a call that loops over its callees.
const MAX_NOTED: usize = 32;

/// The surroundings of one step. The runs of both codes share them, the deployed code's first.
#[derive(Debug)]
pub(super) struct StandIns {
    answers: Option<Vec<Answer>>,
    has_block_hashes: bool,
    contract: Address,
    origin: Address,
    spec: SpecId,
    gas: u64,
    code: OnceLock<Bytecode>,
    noted: Mutex<Noted>,
}

/// What the runs of a step have asked of its surroundings.
#[derive(Clone, Debug, Default)]
pub(super) struct Noted {
    /// The accounts that have been stand-ins.
    pub(super) accounts: Vec<Address>,
    /// The calls that stand-ins got, and those that the contract made to anyone.
    pub(super) questions: Vec<Question>,
    /// Each input of `ecrecover` that had a forged signature.
    pub(super) forged: Vec<[B256; 4]>,
}

/// A kind of call that can be given an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Question {
    pub(super) to: Address,
    /// Its first four bytes, padded with zeros.
    pub(super) selector: Selector,
    /// The first two words of its arguments, if it is a view.
    pub(super) arguments: [U256; 2],
    pub(super) is_static: bool,
    /// Whether the callee has code of its own.
    pub(super) is_known: bool,
}

impl StandIns {
    /// `None` if `step`, whose transaction has this much `gas`, makes nothing up.
    pub(super) fn of(
        step: &Step,
        contract: Address,
        origin: Address,
        spec: SpecId,
        gas: u64,
    ) -> Option<Self> {
        let has_block_hashes = step.block.is_some();
        (step.answers.is_some() || has_block_hashes).then(|| {
            let (answers, code, noted) = (step.answers.clone(), OnceLock::new(), Mutex::default());
            Self { answers, has_block_hashes, contract, origin, spec, gas, code, noted }
        })
    }

    pub(super) fn take_noted(&self) -> Noted {
        std::mem::take(&mut lock(&self.noted))
    }

    /// The code that all stand-ins of this step have.
    pub(super) fn bytecode(&self) -> &Bytecode {
        let answers = self.answers.as_deref().unwrap_or_default();
        self.code.get_or_init(|| code::assemble(answers, self.contract, self.spec, self.gas))
    }
}

impl Mocks for StandIns {
    fn callee(&self, call: &Call, is_blank: bool) -> Option<&Bytecode> {
        let (answers, _) = (self.answers.as_ref()?, call.code?);
        let code = is_blank.then(|| self.code(call.to)).flatten();
        let selector = Selector::right_padding_from(&call.input[..call.input.len().min(4)]);
        let is_static = call.kind == CallKind::StaticCall;
        let arguments = [4, 36]
            .map(|at| if is_static && is_blank { read(&call.input, at) } else { U256::ZERO });
        let question =
            Question { to: call.to, selector, arguments, is_static, is_known: code.is_none() };
        if (code.is_some() && selector != CHANGE)
            || (call.from == self.contract && !call.delegates())
        {
            note(&mut lock(&self.noted).questions, question);
        }
        // Known code gives way only to an answer that names it.
        let is_replaced = || answers.iter().any(|it| it.by.is_some() && it.fits(&question));
        code.or_else(|| (!is_blank && is_replaced()).then(|| self.bytecode()))
    }

    fn code(&self, blank: Address) -> Option<&Bytecode> {
        // No contract can be at the lowest addresses, or be the sender of a transaction.
        let can_have_code = !is_reserved(blank) && blank != self.origin;
        self.answers.as_ref().filter(|_| can_have_code)?;
        note(&mut lock(&self.noted).accounts, blank);
        Some(self.bytecode())
    }

    fn stands_in(&self, address: Address) -> bool {
        lock(&self.noted).accounts.contains(&address)
    }

    fn signer(&self, input: &[u8]) -> Option<Address> {
        let words = input.get(..128).filter(|_| self.answers.is_some())?;
        let asked @ [_, v, r, s] = [0, 32, 64, 96].map(|at| B256::from_slice(&words[at..at + 32]));
        let signer = Address::from_slice(r.strip_prefix(&FORGED)?);
        let is_valid = [27, 28].map(B256::with_last_byte).contains(&v)
            && (U256::ONE..CURVE_ORDER).contains(&U256::from_be_bytes(s.0))
            && !is_reserved(signer);
        // Like a real signature, it holds for one message alone: the first that it is checked with.
        let forged = &mut lock(&self.noted).forged;
        if is_valid && !forged.iter().any(|it| it[2] == r && (it[3] == s || it[0] == asked[0])) {
            forged.push(asked);
        }
        forged.contains(&asked).then_some(signer)
    }

    fn block_hash(&self, number: u64) -> Option<B256> {
        // Foundry makes up the same hashes, so an exported failure needs nothing for them.
        self.has_block_hashes.then(|| keccak256(number.to_string()))
    }
}

const CURVE_ORDER: U256 = alloy_consensus::crypto::SECP256K1N_HALF.wrapping_shl(1);

impl Step {
    /// This step without the answers that its run, which has been `noted`, had no use for.
    pub(super) fn without_unasked(&self, noted: &Noted) -> Self {
        let mut step = self.clone();
        if let Some(answers) = step.answers.as_mut().filter(|_| noted.questions.len() < MAX_NOTED) {
            let mut open = noted.questions.clone();
            answers.retain(|answer| {
                let is_asked = open.iter().any(|question| answer.fits(question));
                open.retain(|question| answer.after_change || !answer.fits(question));
                is_asked
            });
        }
        step
    }
}

impl Answer {
    pub(super) fn fits(&self, question: &Question) -> bool {
        self.by.is_none_or(|by| by == question.to)
            && self.arguments.is_none_or(|arguments| arguments == question.arguments)
            && self
                .selector
                .map_or(!is_token_function(question.selector), |it| it == question.selector)
    }
}

/// The `r` of a forged signature by `signer`.
pub(super) fn forged(signer: Address) -> U256 {
    U256::from_be_slice(&[&FORGED[..], &signer[..]].concat())
}

fn note<T: PartialEq>(noted: &mut Vec<T>, item: T) {
    if noted.len() < MAX_NOTED && !noted.contains(&item) {
        noted.push(item);
    }
}

impl Callback {
    /// Whether it only tells a stand-in that its state has changed.
    pub fn is_change(&self) -> bool {
        self.input == CHANGE[..]
    }
}
