//! Giving an account tokens, and a price feed an answer, whatever their storage looks like.

use alloy_primitives::{Address, Bytes, I256, Selector, U256, keccak256};
use itertools::Itertools;
use revm::bytecode::opcode::*;
use shadowtest_evm::{Error, Field, Key, Read, Result, State};

use crate::acting::Tx;
use crate::action::StateOverride;
use crate::follower::Follower;

/// What a Chainlink feed is to say in place of upstream's answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The price, with the feed's decimals.
    pub answer: Option<I256>,
    /// How many seconds before the block it was reported.
    pub age: Option<u64>,
}

impl Follower {
    /// Sets an ERC-20 balance, and leaves the supply as it is. A rebasing token may round it up.
    pub fn deal(&mut self, token: Address, holder: Address, amount: U256) -> Result<()> {
        let balance = |fork: &Self| fork.read(token, "balanceOf(address)", &[&holder]);
        let slots = |of: Address| -> Result<Vec<Key>> {
            let (_, reads) =
                self.probe(&Tx::call(Address::ZERO, token, "balanceOf(address)", &[&of])?)?;
            Ok(reads.iter().filter_map(Read::key).filter(|key| key.1 != Field::Balance).collect())
        };
        // A slot that is read for any other holder too is a setting or a rate, not this balance.
        let (old, shared) = (balance(self)?, slots(Address::from_word(keccak256(holder)))?);
        for key in slots(holder)?.into_iter().rev().filter(|key| !shared.contains(key)) {
            let word = self.word(key)?;
            let balance_with = |word| {
                let mut scratch = self.clone();
                scratch.set(key, word).and_then(|()| balance(&scratch)).ok()
            };
            let shifts = (0..256).step_by(8);
            let mut packed = shifts.map(|shift| word - (old << shift) + (amount << shift));
            let exact = packed.find(|word| balance_with(*word) == Some(amount));
            if let Some(word) = exact.or_else(|| shares_for(amount, word, balance_with)) {
                self.watch.add_holder(holder);
                return self.set(key, word);
            }
        }
        Err(Error::Config(format!(
            "no slot that {token} reads for the balance of {holder} makes it {amount}"
        )))
    }

    /// Makes a Chainlink feed answer with `reading`. The default `Reading` ends the override.
    pub fn set_feed(&mut self, feed: Address, reading: Reading) -> Result<()> {
        let aside = Address::from_word(keccak256([b"feed", &feed[..]].concat()));
        let code_of = |address| {
            let account = self.state().account(address)?.filter(|account| account.has_code());
            account.map_or(Ok(None), |account| self.state().code(account.code_hash))
        };
        self.read(feed, "latestRoundData()", &[])?;
        let own = code_of(aside)?.or(code_of(feed)?).unwrap_or_default().original_bytes();
        let (front, back) = match reading == Reading::default() {
            true => (own, Bytes::new()),
            false => (overriding(aside, reading), own),
        };
        self.make_on_any_account(StateOverride::Code(aside, back))?;
        self.watch.remove(aside);
        self.make_on_any_account(StateOverride::Code(feed, front))
    }
}

/// The least number of shares, in the low half of `word`, that is worth `amount` or barely more.
fn shares_for(
    amount: U256,
    word: U256,
    balance_with: impl Fn(U256) -> Option<U256>,
) -> Option<U256> {
    let with = |shares: u128| (word >> 128 << 128) | U256::from(shares);
    let is_short = |shares| balance_with(with(shares)).is_some_and(|balance| balance < amount);
    let bits = (0..128).rev().map(|bit| 1_u128 << bit);
    let short = bits.fold(0, |short, bit| if is_short(short | bit) { short | bit } else { short });
    let enough = with(short.checked_add(1)?);
    (balance_with(enough)?.checked_sub(amount)? <= (amount >> 30) + U256::from(2)).then_some(enough)
}

/// Code that delegates to the feed's original code at `own`, and overwrites parts of its answer.
#[rustfmt::skip]
fn overriding(own: Address, Reading { answer, age }: Reading) -> Bytes {
    let answer = answer.map(|answer| [&[PUSH32][..], &answer.to_be_bytes::<32>()].concat());
    let time = age.map(|age| [&[PUSH8][..], &age.to_be_bytes(), &[TIMESTAMP, SUB]].concat());
    let changes = [
        ("latestRoundData()", 1, &answer), ("latestRoundData()", 2, &time), ("latestRoundData()", 3, &time),
        ("latestAnswer()", 0, &answer), ("latestTimestamp()", 0, &time),
    ];
    // For any other function, and after a failure, the word is written past what is returned.
    let change = |(function, word, value): (&str, u8, &Option<Vec<u8>>)| Some([
        value.as_deref()?, &[PUSH1, 0, CALLDATALOAD, PUSH1, 224, SHR, PUSH4],
        &Selector::from_slice(&keccak256(function)[..4])[..],
        &[EQ, DUP3, AND, ISZERO, RETURNDATASIZE, MUL, PUSH1, 32 * word, ADD, MSTORE],
    ].concat());
    let mut code = [
        &[CALLDATASIZE, PUSH1, 0, DUP1, CALLDATACOPY, PUSH1, 0, DUP1, CALLDATASIZE, DUP2, PUSH20][..], &own[..],
        &[GAS, DELEGATECALL, RETURNDATASIZE, PUSH1, 0, DUP1, RETURNDATACOPY],
        &changes.into_iter().filter_map(change).concat(),
    ].concat();
    let [high, low] = (code.len() as u16 + 8).to_be_bytes();
    code.extend([PUSH2, high, low, JUMPI, RETURNDATASIZE, PUSH1, 0, REVERT, JUMPDEST, RETURNDATASIZE, PUSH1, 0, RETURN]);
    code.into()
}
