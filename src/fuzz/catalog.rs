//! What can be called, and the values worth calling it with.

use std::collections::{BTreeMap, BTreeSet};

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_json_abi::Function as AbiFunction;
use alloy_primitives::map::HashMap;
use alloy_primitives::{Address, Selector, U256};

use super::Step;
use super::layout::{self, Form, Kind};
use crate::code::Program;

/// An argument list with more words than this is not generated.
const MAX_WORDS: usize = 1024;

/// Functions, addresses and numbers, in an order that is the same on every run.
#[derive(Debug, Default)]
pub(super) struct Catalog {
    /// Those of the contract come first.
    pub(super) functions: Vec<Function>,
    /// How many are the contract's.
    pub(super) own: usize,
    positions: HashMap<(Address, Selector), usize>,
    pub(super) constants: Vec<U256>,
    /// Accounts that may send calls, beside the actors.
    pub(super) senders: Vec<Address>,
    /// Accounts to pass as arguments, beside the actors.
    pub(super) addresses: Vec<Address>,
    /// Calls that the contract really received.
    pub(super) real: Vec<Step>,
}

#[derive(Clone, Debug)]
pub(super) struct Function {
    pub(super) to: Address,
    pub(super) selector: Selector,
    pub(super) types: Vec<DynSolType>,
}

impl Catalog {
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
            if types.iter().map(DynSolType::minimum_words).fold(0, usize::saturating_add)
                > MAX_WORDS
            {
                types.clear();
            }
            self.positions.insert((to, selector), self.functions.len());
            self.functions.push(Function { to, selector, types });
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

    /// The same functions and constants, for a contract at `address`.
    pub(super) fn at(&self, address: Address) -> Self {
        let moved = |function: &Function| Function { to: address, ..function.clone() };
        let functions: Vec<_> = self.functions.iter().map(moved).collect();
        let positions = functions
            .iter()
            .enumerate()
            .map(|(at, function)| ((address, function.selector), at))
            .collect();
        Self { functions, positions, constants: self.constants.clone(), ..Self::default() }
    }

    pub(super) fn form(&self, step: &Step) -> Form {
        self.position(step)
            .map_or(Form::WellFormed, |at| Form::of(&self.functions[at].types, &step.input))
    }

    /// The words of a call's arguments. Without a known function, each whole word is a number.
    pub(super) fn words(&self, step: &Step) -> Vec<(usize, Kind)> {
        match self.position(step) {
            Some(at) => layout::words(&self.functions[at].types, &step.input),
            None => (4..step.input.len().saturating_sub(31))
                .step_by(32)
                .map(|at| (at, Kind::Uint(256)))
                .collect(),
        }
    }
}
