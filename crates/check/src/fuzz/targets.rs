//! What can be called, and the values worth calling it with.

use std::collections::{BTreeMap, BTreeSet};

use alloy_dyn_abi::{DynSolType, DynSolValue, Specifier};
use alloy_json_abi::Function as AbiFunction;
use alloy_primitives::map::HashMap;
use alloy_primitives::{Address, Bytes, Selector, U256};
use shadowtest_evm::abi;

use super::Step;
use super::stand_in::forged;
use crate::calldata;
use crate::calldata::{Form, WordKind};
use crate::code::Program;
use crate::entry_point::EntryPoint;

/// Functions, addresses and numbers, in an order that is the same on every run.
#[derive(Clone, Debug, Default)]
pub(super) struct FuzzTargets {
    /// The functions of all accounts. The contract's own come first.
    pub(super) functions: Vec<Function>,
    /// How many of `functions` are the contract's own.
    pub(super) own: usize,
    positions: HashMap<(Address, Selector), usize>,
    pub(super) constants: Vec<U256>,
    /// Accounts that may send calls, beside the actors.
    pub(super) senders: Vec<Address>,
    /// Accounts to pass as arguments, beside the actors.
    pub(super) addresses: Vec<Address>,
    /// Calls that the contract really received, or that set up its world.
    pub(super) real: Vec<Step>,
}

#[derive(Clone, Debug)]
pub(super) struct Function {
    pub(super) to: Address,
    pub(super) selector: Selector,
    pub(super) types: Vec<DynSolType>,
    /// Whether its arguments are more than a transaction holds. It is then called without them.
    is_too_large: bool,
}

impl FuzzTargets {
    /// Adds an account's functions: those that are `declared`, and any others in its `programs`.
    pub(super) fn add<'a>(
        &mut self,
        to: Address,
        declared: impl Iterator<Item = &'a AbiFunction>,
        programs: &[Program],
    ) {
        let mut functions: BTreeMap<_, _> =
            programs.iter().rev().flat_map(Program::functions).collect();
        for function in declared {
            let types = function.inputs.iter().map(Specifier::resolve).collect::<Result<_, _>>();
            functions.extend(types.map(|types| (function.selector(), types)));
        }
        for (selector, mut types) in functions {
            let is_too_large = !abi::fits_in_a_transaction(&types);
            if is_too_large {
                types.clear();
            }
            self.positions.insert((to, selector), self.functions.len());
            self.functions.push(Function { to, selector, types, is_too_large });
        }
        let known = self.constants.iter().copied();
        self.constants = known
            .chain(programs.iter().flat_map(Program::constants))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
    }

    /// The position of the function that `step` calls.
    pub(super) fn position(&self, step: &Step) -> Option<usize> {
        self.positions.get(&(step.to, step.selector()?)).copied()
    }

    /// The position of the contract's entry point. Calls of no function come after all functions.
    pub(super) fn position_of(&self, entry: EntryPoint) -> Option<usize> {
        let EntryPoint::Function(selector) = entry else { return Some(self.functions.len()) };
        self.functions[..self.own].iter().position(|function| function.selector == selector)
    }

    /// Whether `contract` has this function.
    pub(super) fn has(&self, contract: Address, selector: Selector) -> bool {
        self.positions.contains_key(&(contract, selector))
    }

    /// These targets, with the contract moved to `address`.
    pub(super) fn at(&self, address: Address) -> Self {
        let mut moved = self.clone();
        moved.functions[..self.own].iter_mut().for_each(|function| function.to = address);
        moved.real.iter_mut().for_each(|call| call.to = address);
        let functions = moved.functions.iter().enumerate().rev();
        moved.positions = functions.map(|(at, it)| ((it.to, it.selector), at)).collect();
        moved
    }

    /// The worst of a step's [`Self::forms`].
    pub(super) fn form(&self, step: &Step) -> Form {
        self.forms(step).max().unwrap_or(Form::WellFormed)
    }

    /// The form of the step's own calldata, and of each of its callbacks.
    pub(super) fn forms(&self, step: &Step) -> impl Iterator<Item = Form> {
        step.parts().filter_map(|(_, to, input)| {
            Some(match self.function(to?, input) {
                None => Form::WellFormed,
                Some(function) if function.is_too_large => Form::ShortCalldata,
                Some(function) => Form::of(&function.types, input),
            })
        })
    }

    /// The function that `input` calls at the account `to`.
    pub(super) fn function(&self, to: Address, input: &[u8]) -> Option<&Function> {
        Some(&self.functions[*self.positions.get(&(to, input.first_chunk()?.into()))?])
    }

    /// The words of a call's arguments.
    pub(super) fn words(&self, step: &Step) -> Vec<(usize, WordKind)> {
        self.words_of(Some(step.to), &step.input)
    }

    /// The words of an answer, or of calldata that is sent `to` an account.
    pub(super) fn words_of(&self, to: Option<Address>, bytes: &[u8]) -> Vec<(usize, WordKind)> {
        match (to, to.and_then(|to| self.function(to, bytes))) {
            (_, Some(function)) => calldata::words(&function.types, bytes),
            (None, _) => calldata::untyped(bytes).collect(),
            (Some(_), _) => calldata::untyped(
                &bytes[..bytes.len().saturating_sub(4) / 32 * 32 + 4.min(bytes.len())],
            )
            .collect(),
        }
    }
}

impl Function {
    /// Calldata with `account` for each address, 1 for each other word, and every list empty. With
    /// a `signer`, whatever could be a signature is a forged one of theirs.
    pub(super) fn plain_input(&self, account: Address, signer: Option<Address>) -> Bytes {
        fn plain(kind: &DynSolType, account: Address, r: Option<U256>) -> DynSolValue {
            match (kind, r) {
                (DynSolType::Address, _) => account.into(),
                (DynSolType::Tuple(types), _) => {
                    DynSolValue::Tuple(types.iter().map(|kind| plain(kind, account, r)).collect())
                }
                (DynSolType::FixedArray(item, length), _) => {
                    DynSolValue::FixedArray(vec![plain(item, account, r); *length])
                }
                (DynSolType::Bytes, Some(r)) => {
                    [&r.to_be_bytes::<32>()[..], &[1; 32], &[27]].concat().into()
                }
                (DynSolType::FixedBytes(bytes), _) => (U256::ONE << (256 - 8 * bytes)).into(),
                _ if kind.is_dynamic() => DynSolValue::Bytes(Vec::new()),
                _ => U256::ONE.into(),
            }
        }
        let values = self.types.iter().map(|kind| plain(kind, account, signer.map(forged)));
        let mut input = self.encode(&DynSolValue::Tuple(values.collect()));
        if let Some(signer) = signer {
            self.put_signatures(&mut input, || [U256::from(27), forged(signer), U256::ONE]);
        }
        input.into()
    }

    /// Writes a `signature` into each run of arguments that could be its `v`, `r` and `s`.
    pub(super) fn put_signatures(
        &self,
        input: &mut [u8],
        mut signature: impl FnMut() -> [U256; 3],
    ) {
        use WordKind::{Left, Uint};
        for run in calldata::words(&self.types, input).windows(3) {
            if let [(v, Uint(8)), (r, Left(256) | Uint(256)), (s, Left(256) | Uint(256))] = *run {
                for (at, word) in [v, r, s].into_iter().zip(signature()) {
                    calldata::write(input, at, word);
                }
            }
        }
    }

    /// Calldata with this tuple of `arguments`.
    pub(super) fn encode(&self, arguments: &DynSolValue) -> Vec<u8> {
        [&self.selector[..], &arguments.abi_encode_params()].concat()
    }

    /// The type of the tuple of arguments, and its value in `input`, if that is well formed.
    pub(super) fn decode(&self, input: &[u8]) -> Option<(DynSolType, DynSolValue)> {
        let kind = DynSolType::Tuple(self.types.clone());
        let is_whole = Form::of(&self.types, input) != Form::ShortCalldata;
        let value = kind.abi_decode_params(input.get(4..).filter(|_| is_whole)?).ok()?;
        Some((kind, value))
    }
}

/// Calldata whose arguments are these words.
pub(super) fn call_with(selector: Selector, words: &[U256]) -> Bytes {
    selector.into_iter().chain(words.iter().flat_map(U256::to_be_bytes::<32>)).collect()
}
