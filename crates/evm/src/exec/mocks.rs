//! What a generated call makes up around the code that it runs.

use std::fmt::Debug;

use alloy_primitives::{Address, B256};
use revm::bytecode::Bytecode;
use revm::state::AccountInfo;

use super::call::Call;

/// Made-up parts of a run's surroundings. Only a run that has an observer consults them.
///
/// An account is *blank* if it has neither code nor a nonce, so that it could yet be a contract.
pub trait Mocks: Debug + Send + Sync {
    /// The code that answers `call` in place of the callee's own.
    fn callee(&self, call: &Call, is_blank: bool) -> Option<&Bytecode>;

    /// The code that a blank account shows when it is looked at.
    fn code(&self, blank: Address) -> Option<&Bytecode>;

    /// Whether this account has run made-up code, so that nobody else can know its storage.
    fn stands_in(&self, address: Address) -> bool;

    /// The signer that `ecrecover` finds for this input, in place of the real one.
    fn signer(&self, input: &[u8]) -> Option<Address>;

    /// The hash of a block that the state does not know.
    fn block_hash(&self, number: u64) -> Option<B256>;
}

/// How a call that nobody pays for reaches its account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    /// By `CALL`.
    #[default]
    Call,
    /// By `STATICCALL`.
    Static,
    /// Its ether arrives and no code runs, as after a `SELFDESTRUCT`.
    Forced,
}

pub(super) fn is_blank(account: &AccountInfo) -> bool {
    account.nonce == 0 && account.is_empty_code_hash()
}
