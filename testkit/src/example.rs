//! The worked example's chain: the contracts of `fixtures/contracts`, and seeded traffic for them.

use std::sync::LazyLock;

use alloy_primitives::{Address, Bytes, U64, U256};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{Anvil, Contracts, calldata, tools};

/// The contracts that the example deploys.
pub static CONTRACTS: LazyLock<Contracts> =
    LazyLock::new(|| Contracts::compile(&tools::repository().join("fixtures/contracts")));

const MILLI: u128 = 10_u128.pow(15);

/// Where the contracts are. A fresh anvil gives them the same addresses every time.
#[derive(Clone, Copy, Debug)]
pub struct Example {
    /// Holds ether for shares.
    pub vault: Address,
    /// Trades those shares.
    pub exchange: Address,
    /// Reads its gas and the vault's code.
    pub bot: Address,
    /// The proxy before the till.
    pub till: Address,
}

impl Example {
    /// Deploys the contracts, one to a block.
    pub fn deploy(anvil: &Anvil) -> Self {
        let deploy = |name, arguments: &[_], value: u128| {
            anvil.deploy(&CONTRACTS.creation(name), arguments, U256::from(value))
        };
        let vault = deploy("Vault", &[], 0);
        let exchange = deploy("Exchange", &[vault], 200_000 * MILLI);
        let bot = deploy("Bot", &[vault, exchange], 0);
        let till = deploy("Proxy", &[deploy("Till", &[vault], 0)], 0);
        Self { vault, exchange, bot, till }
    }

    /// Mines `blocks` blocks of traffic, then three with the rarer types of transaction. Returns
    /// the number of the last.
    pub fn trade(&self, anvil: &Anvil, blocks: u64) -> u64 {
        let users = &anvil.accounts[1..7];
        for (at, user) in users.iter().enumerate() {
            let allowed = if at % 2 == 0 { U256::MAX } else { U256::from(6_000 * MILLI) };
            anvil.send(call(*user, self.vault, calldata("deposit()", &[]), 10_000 * MILLI));
            for spender in [self.exchange, self.till] {
                anvil.send(call(
                    *user,
                    self.vault,
                    calldata("approve(address,uint256)", &[&spender, &allowed]),
                    0,
                ));
            }
        }
        anvil.mine();
        let mut rng = Rng::with_seed(1);
        for block in 0..blocks {
            if let paused @ (3 | 4) = block % 10 {
                anvil.call(self.vault, "setPaused(bool)", &[&(paused == 3)]);
            }
            for _ in 0..rng.usize(6..16) {
                anvil.send(self.any_transaction(&mut rng, users));
            }
            anvil.mine();
        }
        self.rare_types(anvil)
    }

    fn any_transaction(&self, rng: &mut Rng, users: &[Address]) -> Value {
        let (user, other) = (*rng.choice(users).unwrap(), *rng.choice(users).unwrap());
        let amount = match rng.u8(..12) {
            0 => 0,
            1 => 900_000 * MILLI,
            _ => rng.u128(1..2_000 * MILLI),
        };
        let least = if rng.u8(..6) == 0 { 2 * amount } else { amount / 2 };
        let (to, data, value) = match rng.u8(..17) {
            0 | 1 => (self.vault, calldata("deposit()", &[]), amount),
            2 => (self.vault, calldata("withdraw(uint256)", &[&amount]), 0),
            3 => (self.vault, calldata("transfer(address,uint256)", &[&other, &amount]), 0),
            4 => (self.vault, calldata("approve(address,uint256)", &[&other, &(4 * amount)]), 0),
            5 => (
                self.vault,
                calldata("transferFrom(address,address,uint256)", &[&other, &user, &amount]),
                0,
            ),
            6 => (self.vault, Bytes::new(), amount / 100),
            7 => (self.exchange, calldata("buy(uint256)", &[&least]), amount),
            8 => (self.exchange, calldata("sell(uint256,uint256)", &[&amount, &least]), 0),
            9 => (self.bot, calldata("roundTrip()", &[]), amount),
            10 => (self.bot, calldata("mintAndSell()", &[]), amount),
            11 => (self.bot, calldata("survey(address)", &[&other]), 0),
            12 | 13 => (self.till, calldata("pay(address,uint256)", &[&other, &amount]), 0),
            14 => (self.till, calldata("collect()", &[]), 0),
            15 if rng.bool() => (self.vault, calldata("setPaused(bool)", &[&true]), 0),
            _ => (Address::repeat_byte(rng.u8(0xf0..)), Bytes::new(), amount),
        };
        let mut transaction = call(user, to, data, value.min(50_000 * MILLI));
        let kind = rng.u8(..8);
        if kind < 2 {
            transaction["gasPrice"] = json!(U64::from(2_000_000_000));
        }
        if kind == 1 {
            transaction["accessList"] =
                json!([{ "address": self.vault, "storageKeys": [Address::ZERO.into_word()] }]);
        }
        transaction
    }

    /// An account delegates to the vault, is used as one, and takes that back; another sends a blob.
    fn rare_types(&self, anvil: &Anvil) -> u64 {
        let (vault, delegator) = (self.vault.to_string(), anvil.accounts[7]);
        let blob = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&blob, "a blob").unwrap();
        anvil.cast_send(7, &[&vault, "deposit()", "--value", "1ether", "--auth", &vault]);
        anvil.cast_send(
            8,
            &[
                &vault,
                "deposit()",
                "--value",
                "1ether",
                "--blob",
                "--path",
                blob.path().to_str().unwrap(),
            ],
        );
        anvil.mine();
        anvil.send(call(anvil.accounts[1], delegator, calldata("deposit()", &[]), MILLI));
        anvil.mine();
        anvil.cast_send(
            7,
            &[&vault, "withdraw(uint256)", "1000", "--auth", &Address::ZERO.to_string()],
        );
        anvil.mine()
    }
}

fn call(from: Address, to: Address, data: Bytes, value: u128) -> Value {
    json!({ "from": from, "to": to, "data": data, "value": U256::from(value) })
}
