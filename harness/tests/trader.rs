//! A small trading agent on a fork of the worked example. Whenever the exchange sells shares for
//! less than the vault redeems them, it buys some, and redeems them in the next block.

use std::process::ExitCode;

use shadowtest_harness::Harness;
use shadowtest_harness::shadowtest::Field;
use shadowtest_harness::shadowtest::mirage::{Agent, Attempt, Follower, Tx};
use shadowtest_harness::shadowtest::primitives::{Address, U256, address, uint};

const VAULT: Address = address!("5FbDB2315678afecb367f032d93F642f64180aa3");
const EXCHANGE: Address = address!("e7f1725E7734CE288F8367e1Bb143E90bb3F0512");
const ME: Address = Address::repeat_byte(0x77);
const CAPITAL: U256 = uint!(10_000_000_000_000_000_000_U256);
const STAKE: U256 = uint!(250_000_000_000_000_000_U256);

fn main() -> ExitCode {
    let agent = Agent::new(7..=39, trade)
        .setup(|fork| Ok(fork.fund(ME, CAPITAL)?))
        .invariant("never_loses_a_hundredth", |fork, _| {
            Ok(wealth(fork)? > CAPITAL - CAPITAL / U256::from(100))
        })
        .invariant("ends_in_profit", |fork, block| {
            Ok(block.block.header.number < 39 || wealth(fork)? > CAPITAL)
        })
        .invariant("vault_stays_backed", |fork, _| {
            Ok(fork.word((VAULT, Field::Balance))? == fork.read(VAULT, "totalAssets()", &[])?)
        });
    Harness::new().run_agent(agent)
}

fn trade(fork: &mut Follower) -> Attempt {
    let shares = fork.read(VAULT, "balanceOf(address)", &[&ME])?;
    if !shares.is_zero() {
        fork.send(&Tx::call(ME, VAULT, "withdraw(uint256)", &[&shares])?)?;
    }
    let least = fork.read(VAULT, "toShares(uint256)", &[&(STAKE + STAKE / U256::from(200))])?;
    let buy = Tx::call(ME, EXCHANGE, "buy(uint256)", &[&least])?.paying(STAKE);
    if fork.call(&buy)?.outcome.success == Some(true) {
        fork.send(&buy)?;
    }
    Ok(())
}

fn wealth(fork: &Follower) -> Attempt<U256> {
    let shares = fork.read(VAULT, "balanceOf(address)", &[&ME])?;
    Ok(fork.word((ME, Field::Balance))? + fork.read(VAULT, "toAssets(uint256)", &[&shares])?)
}
