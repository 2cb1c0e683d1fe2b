//! The two tokens that the protocols deal in.

use alloy_primitives::Address;
use serde_json::Value;

use super::setup::{Setup, own};
use super::{UNIT, action, list, query};
use crate::Anvil;

/// Two ERC-20s with 18 decimals, which anybody can mint.
#[derive(Clone, Copy, Debug)]
pub struct Tokens {
    /// The one with the lower address.
    pub token0: Address,
    /// The other.
    pub token1: Address,
}

impl Tokens {
    /// Deploys them, with a billion of each for every account.
    pub fn deploy(anvil: &Anvil) -> Self {
        let mut setup = Setup::new(anvil);
        let tokens = Self::create(&mut setup);
        setup.mine();
        tokens
    }

    /// Makes new tokens for the sender.
    pub fn mint(from: Address, token: Address, amount: u128) -> Value {
        action(from, token, "mint(address,uint256)", &[&from, &amount])
    }

    /// Sends some of any ERC-20.
    pub fn transfer(from: Address, token: Address, to: Address, amount: u128) -> Value {
        action(from, token, "transfer(address,uint256)", &[&to, &amount])
    }

    /// Asks for a balance of any ERC-20, which is word 0.
    pub fn balance_of(token: Address, owner: Address) -> Value {
        query(token, "balanceOf(address)", &[&owner])
    }

    pub(super) fn create(setup: &mut Setup) -> Self {
        let (holders, amount) = (list(&setup.anvil.accounts), 1_000_000_000 * UNIT);
        let mut create = || setup.create(&own("Token"), "address[],uint256", &[&holders, &amount]);
        let (first, second) = (create(), create());
        Self { token0: first.min(second), token1: first.max(second) }
    }

    pub(super) fn both(&self) -> [Address; 2] {
        [self.token0, self.token1]
    }

    /// Lets `spender` take any amount of both from every account.
    pub(super) fn approve(&self, setup: &mut Setup, spender: Address) {
        let owners = list(&setup.anvil.accounts);
        for token in self.both() {
            setup.call(token, "approveFor(address[],address)", &[&owners, &spender]);
        }
    }
}
