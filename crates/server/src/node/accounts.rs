//! The ten development accounts that anvil and Hardhat have made well known.

use std::sync::LazyLock;

use alloy_consensus::crypto::secp256k1::{recover_signer, sign_message};
use alloy_primitives::{Address, B256, Bytes, Signature, U256, b256, uint};
use rayon::prelude::*;
use shadowtest_evm::{Account, Field, Result, State};
use shadowtest_mirage::Follower;

const BALANCE: U256 = uint!(10_000_000_000_000_000_000_000_U256);

/// The keys of the mnemonic `test test … junk`.
const KEYS: [B256; 10] = [
    b256!("ac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80"),
    b256!("59c6995e998f97a5a0044966f0945389dc9e86dae88c7a8412f4603b6b78690d"),
    b256!("5de4111afa1a4b94908f83103eb1f1706367c2e68ca870fc3fb9a804cdab365a"),
    b256!("7c852118294e51e653712a81e05800f419141751be58f605c371e15141b007a6"),
    b256!("47e179ec197488593b187f80a00eb0da91f1b9d0b13f8733639f19c30a34926a"),
    b256!("8b3a350cf5c34c9194ca85829a2df0ec3153be0318b5e2d3348e872092edffba"),
    b256!("92db14e403b83dfe3df233f83dfa3a0d7096f21ca9b0d6d6b8d88b2b4ec1564e"),
    b256!("4bbbf85ce3377467afe5d46f804f221813b2bb87f24d81f60f1fcdbf7cbf4356"),
    b256!("dbda1821b80551c9d65939329250298aa3472ba22feea921c0cf5d620ea67b97"),
    b256!("2a871d0798f97d79848a013d4936a73bf4cc922c825d33c1cf7073dff6d409c6"),
];

pub(super) static ACCOUNTS: LazyLock<[Address; 10]> = LazyLock::new(|| {
    let signer = |key| recover_signer(&sign_message(key, B256::ZERO).ok()?, B256::ZERO).ok();
    KEYS.map(|key| signer(key).expect("the keys are valid"))
});

/// Signs `hash`, or returns `None` if `account` is not a development account.
pub(super) fn sign(account: Address, hash: B256) -> Option<Signature> {
    sign_message(KEYS[ACCOUNTS.iter().position(|known| *known == account)?], hash).ok()
}

/// Makes each development account a plain funded account, unless it is one already.
pub(super) fn fund(fork: &mut Follower) -> Result<()> {
    let accounts = ACCOUNTS.par_iter().map(|address| fork.state().account(*address));
    for (address, account) in ACCOUNTS.iter().zip(accounts.collect::<Result<Vec<_>>>()?) {
        let account = account.unwrap_or(Account::EMPTY);
        if account.has_code() || account.balance < BALANCE / U256::from(100) {
            fork.fund(*address, BALANCE)?;
        }
        // On public chains these accounts are delegated to sweepers (EIP-7702). Resetting the nonce
        // invalidates the real authorisations that would delegate them again.
        if account.has_code() {
            fork.set_code(*address, Bytes::new())?;
            fork.set((*address, Field::Nonce), U256::ZERO)?;
        }
    }
    Ok(())
}
