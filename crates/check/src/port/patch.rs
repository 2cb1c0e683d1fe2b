//! The change that makes a port a bytecode mutant.

use revm::bytecode::Bytecode;
use shadowtest_evm::bytecode;
use shadowtest_evm::exec::MutantOpcode;

/// Bytes written over a port's code.
#[derive(Clone, Debug)]
pub(crate) struct CodePatch {
    pub(crate) at: usize,
    pub(crate) bytes: Vec<u8>,
    /// What the mutants' opcode does, for a change that no one instruction can make.
    pub(crate) mutant_opcode: Option<MutantOpcode>,
}

impl CodePatch {
    pub(crate) fn apply(&self, code: &Bytecode) -> Bytecode {
        let mut bytes = code.original_byte_slice().to_vec();
        bytes.iter_mut().skip(self.at).zip(&self.bytes).for_each(|(old, new)| *old = *new);
        bytecode(bytes.into())
    }
}
