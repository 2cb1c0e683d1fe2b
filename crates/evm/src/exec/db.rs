//! A [`State`] as revm reads it. Unknown state reads as empty and is noted, so that one run
//! reports all that it lacked.

use alloy_primitives::{Address, B256, U256};
use revm::bytecode::Bytecode;
use revm::database_interface::DBErrorMarker;
use revm::state::AccountInfo;
use revm::{Database, DatabaseRef};

use super::mocks::Mocks;
use crate::account::{Account, Unknown};
use crate::error::{Error, Result};
use crate::world::State;

/// A [`State`] as revm's database. It reads what is unknown as empty, and notes that.
#[expect(missing_debug_implementations, reason = "it borrows a trait object")]
pub struct Db<'a> {
    pub(super) state: &'a dyn State,
    pub(super) mocks: Option<&'a dyn Mocks>,
    pub(super) unknown: Vec<Unknown>,
}

impl<'a> Db<'a> {
    /// It has noted nothing yet.
    pub fn new(state: &'a dyn State) -> Self {
        Self { state, mocks: None, unknown: Vec::new() }
    }

    fn or_note<T: Default>(&mut self, value: Option<T>, unknown: Unknown) -> T {
        value.unwrap_or_else(|| {
            // revm caches every read except block hashes, so only those can be asked for twice.
            if !matches!(unknown, Unknown::BlockHash(_)) || !self.unknown.contains(&unknown) {
                self.unknown.push(unknown);
            }
            T::default()
        })
    }
}

impl Database for Db<'_> {
    type Error = Error;

    fn basic(&mut self, address: Address) -> Result<Option<AccountInfo>> {
        // An empty account must not exist, or an EIP-7702 authority would earn a refund.
        let info = self.state.account(address)?.map(|account| {
            let Account { balance, nonce, code_hash } = account;
            (account != Account::EMPTY).then_some(AccountInfo {
                balance,
                nonce,
                code_hash,
                account_id: None,
                code: None,
            })
        });
        Ok(self.or_note(info, Unknown::Account(address)))
    }

    fn code_by_hash(&mut self, hash: B256) -> Result<Bytecode> {
        Ok(self.or_note(self.state.code(hash)?, Unknown::Code(hash)))
    }

    fn storage(&mut self, address: Address, slot: U256) -> Result<U256> {
        let made_up = || self.mocks?.stands_in(address).then_some(U256::ZERO);
        let value = self.state.slot(address, slot)?.or_else(made_up);
        Ok(self.or_note(value, Unknown::Slot(address, slot)))
    }

    fn block_hash(&mut self, number: u64) -> Result<B256> {
        let hash = self.state.block_hash(number)?.or_else(|| self.mocks?.block_hash(number));
        Ok(self.or_note(hash, Unknown::BlockHash(number)))
    }
}

impl DatabaseRef for Db<'_> {
    type Error = Error;

    fn basic_ref(&self, address: Address) -> Result<Option<AccountInfo>> {
        Self::new(self.state).basic(address)
    }

    fn code_by_hash_ref(&self, hash: B256) -> Result<Bytecode> {
        Self::new(self.state).code_by_hash(hash)
    }

    fn storage_ref(&self, address: Address, slot: U256) -> Result<U256> {
        Self::new(self.state).storage(address, slot)
    }

    fn block_hash_ref(&self, number: u64) -> Result<B256> {
        Self::new(self.state).block_hash(number)
    }
}

impl DBErrorMarker for Error {}
