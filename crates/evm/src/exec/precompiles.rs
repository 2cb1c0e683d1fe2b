//! The precompiles of a run, which a simulation may have moved.

use std::collections::BTreeMap;

use alloy_primitives::Address;
use alloy_primitives::map::AddressSet;
use revm::handler::{EthPrecompiles, PrecompileProvider};
use revm::interpreter::{CallInputs, InterpreterResult};
use revm::primitives::hardfork::SpecId;

use super::Ctx;

pub(super) struct MovablePrecompiles<'a> {
    pub(super) usual: EthPrecompiles,
    pub(super) moved: &'a BTreeMap<Address, Option<Address>>,
}

impl<'a> PrecompileProvider<Ctx<'a>> for MovablePrecompiles<'_> {
    type Output = InterpreterResult;

    fn set_spec(&mut self, spec: SpecId) -> bool {
        PrecompileProvider::<Ctx<'a>>::set_spec(&mut self.usual, spec)
    }

    fn run(
        &mut self,
        ctx: &mut Ctx<'a>,
        call: &CallInputs,
    ) -> Result<Option<Self::Output>, String> {
        match self.moved.get(&call.bytecode_address) {
            None => self.usual.run(ctx, call),
            Some(None) => Ok(None),
            Some(&Some(bytecode_address)) => {
                self.usual.run(ctx, &CallInputs { bytecode_address, ..call.clone() })
            }
        }
    }

    /// As on geth, a move does not change which addresses are warm.
    fn warm_addresses(&self) -> &AddressSet {
        self.usual.warm_addresses()
    }
}
