//! What Base adds to Ethereum's rules: deposits, a fee for the data that goes to L1, and one for
//! the operator. It also keeps the base fee, which Ethereum burns.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use alloy_primitives::{Address, U256, address, b256};
use revm::context::{Transaction, TxEnv};
use revm::handler::EthPrecompiles;
use revm::precompile::Precompiles;
use revm::precompile::secp256r1::P256VERIFY;
use revm::primitives::hardfork::SpecId;
use revm::state::EvmState;

use super::Run;
use super::mocks::{Delivery, Mocks};
use crate::account::Account;
use crate::error::Result;
use crate::outcome::Outcome;
use crate::rules::EvmEnv;
use crate::world::State;

/// The account that a rollup pays the base fee to.
pub const BASE_FEE_VAULT: Address = address!("4200000000000000000000000000000000000019");
/// The account that a rollup pays the fee for data on L1 to.
pub const L1_FEE_VAULT: Address = address!("420000000000000000000000000000000000001a");
/// The account that a rollup pays its operator's fee to.
pub const OPERATOR_FEE_VAULT: Address = address!("420000000000000000000000000000000000001b");

const FJORD: u64 = 1_720_627_201;

/// A transaction as the EVM takes it.
#[derive(Clone, Debug, Default)]
pub struct Message {
    /// The fields that every Ethereum transaction has.
    pub tx: TxEnv,
    /// How the transaction is paid for, if it is on Base.
    pub rollup: Option<Rollup>,
    /// How it arrives, if nobody pays for it.
    pub delivery: Delivery,
    /// What is made up around it.
    pub mocks: Option<Arc<dyn Mocks>>,
}

/// How a transaction on Base is paid for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollup {
    /// It was paid for on L1, and first gives its sender so much wei.
    Deposit(u128),
    /// Its sender pays these beside the gas.
    Charged(Charges),
}

/// The fees of a transaction on Base, beside the gas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charges {
    /// For its data on L1, in wei.
    pub l1: U256,
    /// For the operator, in millionths of a wei for each unit of gas.
    pub operator_rate: u64,
    /// For the operator, in wei.
    pub operator_constant: U256,
}

impl Message {
    /// The most that its sender has to have.
    pub fn most_spent(&self) -> U256 {
        let most =
            self.max_balance_spending().unwrap_or(U256::MAX).saturating_add(self.surcharge());
        most.saturating_sub(self.minted().unwrap_or_default())
    }

    /// What its sender pays up front, beside gas and value.
    pub(super) fn surcharge(&self) -> U256 {
        self.charges().map_or(U256::ZERO, |it| it.l1.saturating_add(it.operator(self.gas_limit)))
    }

    pub(super) fn minted(&self) -> Option<U256> {
        if let Some(Rollup::Deposit(mint)) = self.rollup { Some(U256::from(mint)) } else { None }
    }

    pub(super) fn charges(&self) -> Option<Charges> {
        if let Some(Rollup::Charged(charges)) = self.rollup { Some(charges) } else { None }
    }

    /// Whether there is a precompile at `address` under these rules, unless it has been moved.
    pub fn has_precompile(&self, env: &EvmEnv, address: Address) -> bool {
        self.precompiles(env).contains(&address)
    }

    /// Base had the P-256 precompile before Ethereum did, at half the price.
    pub(super) fn precompiles(&self, env: &EvmEnv) -> EthPrecompiles {
        static WITH_P256: LazyLock<[Precompiles; 2]> = LazyLock::new(|| {
            [Precompiles::cancun(), Precompiles::prague()].map(|ethereum| {
                let mut base = ethereum.clone();
                base.extend([P256VERIFY]);
                base
            })
        });
        let spec = env.cfg_env.spec;
        match self.rollup.filter(|_| env.block_env.timestamp >= U256::from(FJORD)).map(|_| spec) {
            Some(SpecId::CANCUN) => EthPrecompiles { precompiles: &WITH_P256[0], spec },
            Some(SpecId::PRAGUE) => EthPrecompiles { precompiles: &WITH_P256[1], spec },
            _ => EthPrecompiles::new(spec),
        }
    }

    /// A deposit that halts or is invalid is included all the same. It uses all its gas, and its
    /// sender keeps what was minted.
    pub(super) fn failed_deposit(&self, mint: U256, state: &dyn State) -> Result<Run> {
        let old = state.account(self.caller)?.unwrap_or(Account::EMPTY);
        let new =
            Account { balance: old.balance.saturating_add(mint), nonce: old.nonce + 1, ..old };
        let mut outcome =
            Outcome { success: Some(false), gas_used: self.gas_limit, ..Outcome::default() };
        outcome.write_account(self.caller, old, Some(new));
        Ok(Run { outcome, ..Run::default() })
    }
}

impl Charges {
    pub(super) fn operator(&self, gas: u64) -> U256 {
        let by_gas = u128::from(gas) * u128::from(self.operator_rate) / 1_000_000;
        self.operator_constant.saturating_add(U256::from(by_gas))
    }

    pub(super) fn vaults(&self, gas: u64, base_fee: u64) -> [(Address, U256); 3] {
        let burnt = U256::from(base_fee) * U256::from(gas);
        [(BASE_FEE_VAULT, burnt), (L1_FEE_VAULT, self.l1), (OPERATOR_FEE_VAULT, self.operator(gas))]
    }
}

/// One of Base's native token precompiles that a run has reached: the factory, a registry, or a
/// token. No contract can be deployed with the code `0xef`, so an account that has it is native.
pub(super) fn native_precompile(loaded: &EvmState) -> Option<Address> {
    const FIXED: [Address; 3] = [
        address!("B20f000000000000000000000000000000000000"),
        address!("8453000000000000000000000000000000000001"),
        address!("8453000000000000000000000000000000000002"),
    ];
    let marker = b256!("309b8896ee4c1ff7ec1966155373dee42663b6b40c3fedc70ba501684848d2a3");
    let native = loaded.iter().filter(|(at, it)| FIXED.contains(at) || it.info.code_hash == marker);
    native.map(|(address, _)| *address).min()
}

impl From<TxEnv> for Message {
    fn from(tx: TxEnv) -> Self {
        Self { tx, ..Self::default() }
    }
}

impl Deref for Message {
    type Target = TxEnv;

    fn deref(&self) -> &TxEnv {
        &self.tx
    }
}
