//! What there is to prove about a port.

use std::collections::BTreeSet;

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_primitives::{Address, Selector};
use revm::bytecode::Bytecode;
use revm::primitives::hardfork::SpecId;
use shadowtest_recording::Target;
use shadowtest_symbolic::{Calls, Clean, Code, Problem, Tolerance};

use crate::calldata::{self, Form, WordKind};
use crate::code::Program;
use crate::entry_point::EntryPoint;
use crate::fuzz::Deployed;
use crate::port::Port;

/// The deployed code, where it runs, and the ways into it and into the port.
#[derive(Debug)]
pub(crate) struct Subject {
    pub(crate) deployed: Code,
    /// Each function of either code, and then the fallback for all other calldata.
    pub(crate) entries: Vec<EntryPoint>,
    pub(crate) spec: SpecId,
    /// The account that the codes run as, if there is only one.
    pub(crate) address: Option<Address>,
    is_only_code: bool,
}

impl Subject {
    pub(crate) fn new(deployed: &Deployed, port: &Port) -> Self {
        let selectors =
            [&deployed.code, &port.artifact.runtime].map(|code| Program::new(code).selectors());
        let selectors: BTreeSet<_> =
            selectors.into_iter().flatten().chain(port.declared()).collect();
        let is_delegated_to = deployed.is_delegated_to();
        Self {
            deployed: Code { bytecode: deployed.code.clone(), mutant_opcode: None },
            entries: selectors
                .into_iter()
                .map(EntryPoint::Function)
                .chain([EntryPoint::Fallback])
                .collect(),
            spec: deployed.rules.cfg_env.spec,
            address: match port.target {
                Target::Proxy(proxy) => Some(proxy),
                Target::Address(address) if !is_delegated_to => Some(address),
                // A constructor gives the code for one account, and may have put its address there.
                Target::Code(_) if port.constructor.is_some() && !is_delegated_to => {
                    deployed.account()
                }
                _ => None,
            },
            is_only_code: !is_delegated_to && !matches!(port.target, Target::Proxy(_)),
        }
    }

    /// That `port`, whose constructor has left this `code`, does what the deployed code does.
    pub(crate) fn problem(&self, entry: EntryPoint, port: &Port, code: &Bytecode) -> Problem {
        let mut tolerance = Tolerance::default();
        port.accepts.iter().for_each(|accept| accept.extend(&mut tolerance, entry));
        let mutant_opcode = port.patch.as_ref().and_then(|patch| patch.mutant_opcode);
        let selectors = self.entries.iter().filter_map(|entry| match entry {
            EntryPoint::Function(selector) => Some(*selector),
            _ => None,
        });
        Problem {
            codes: [self.deployed.clone(), Code { bytecode: code.clone(), mutant_opcode }],
            spec: self.spec,
            address: self.address,
            is_only_code: self.is_only_code,
            calls: match entry {
                EntryPoint::Function(selector) => self.calls(selector, port),
                _ => Calls::Other(selectors.collect()),
            },
            tolerance,
            assumptions: port.assumptions.clone(),
            change: None,
        }
    }

    /// The calls of a function, less those whose leading arguments are malformed in an accepted way.
    fn calls(&self, selector: Selector, port: &Port) -> Calls {
        let is_accepted = |form| port.accepts.iter().any(|accept| accept.covers_call(form, &[]));
        if !Form::ALL.into_iter().any(is_accepted) {
            return Calls::of(selector);
        }
        let word = DynSolType::Uint(256);
        let heads = self
            .types(selector, port)
            .into_iter()
            .map(|it| if it.is_dynamic() { word.clone() } else { it });
        let heads: Vec<_> = heads.collect();
        let size = 4 + 32 * heads.iter().map(DynSolType::minimum_words).sum::<usize>();
        let clean = calldata::words(&heads, &vec![0; size]).into_iter().filter_map(|(at, kind)| {
            let (form, clean) = match kind {
                WordKind::Address => (Form::DirtyAddresses, Clean::Unsigned(160)),
                WordKind::Uint(bits) => (Form::DirtyValues, Clean::Unsigned(bits)),
                WordKind::Int(bits) => (Form::DirtyValues, Clean::Signed(bits)),
                WordKind::Left(bits) => (Form::DirtyValues, Clean::Left(bits)),
                WordKind::Position | WordKind::Untyped => return None,
            };
            is_accepted(form).then_some((at, clean))
        });
        let min_size = if is_accepted(Form::ShortCalldata) { size } else { 4 };
        Calls::Function { selector, min_size, clean: clean.collect() }
    }

    /// The types of a function's arguments, as the fuzzer takes them.
    fn types(&self, selector: Selector, port: &Port) -> Vec<DynSolType> {
        let declared = port.abi.functions().get(&selector);
        let declared = declared
            .and_then(|it| it.inputs.iter().map(Specifier::resolve).collect::<Result<_, _>>().ok());
        let recovered = || {
            Program::new(&self.deployed.bytecode)
                .functions()
                .into_iter()
                .find(|it| it.0 == selector)
        };
        let types: Vec<_> = declared.or_else(|| Some(recovered()?.1)).unwrap_or_default();
        if shadowtest_evm::abi::fits_in_a_transaction(&types) { types } else { Vec::new() }
    }
}
