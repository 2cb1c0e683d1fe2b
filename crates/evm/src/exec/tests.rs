//! The executor on a few bytes of code.

use alloy_primitives::U256;

use super::*;
use crate::mid_block::MidBlockState;
use crate::world::{World, bytecode};

const SENDER: Address = Address::repeat_byte(0xee);
const CONTRACT: Address = Address::repeat_byte(0xc1);
const COINBASE: Address = Address::ZERO;

fn world(code: &str) -> World {
    let mut world = World::default();
    let code_hash = world.add_code(bytecode(code.parse().unwrap()));
    world.accounts.insert(CONTRACT, Account { nonce: 1, code_hash, ..Account::EMPTY });
    world.accounts.insert(SENDER, Account { balance: U256::from(1_000_000), ..Account::EMPTY });
    world.accounts.insert(COINBASE, Account::EMPTY);
    world
}

fn call(state: &dyn State, payment: Payment) -> Result<Run> {
    let tx = TxEnv {
        caller: SENDER,
        kind: CONTRACT.into(),
        gas_limit: 100_000,
        gas_price: 1,
        ..TxEnv::default()
    };
    run(state, &EvmEnv::default(), &tx.into(), None, payment)
}

#[test]
fn unknown_state_reads_as_empty_and_is_noted() {
    let run = call(&world("6007545f5260205ff3"), Payment::Real).unwrap();
    assert_eq!(run.output[..], [0; 32]);
    assert_eq!(run.unknown, [Unknown::Slot(CONTRACT, U256::from(7))]);
}

#[test]
fn an_outcome_has_only_the_words_that_changed() {
    // Slot 0 is set and cleared again, and slot 1 is set.
    let run = call(&world("60015f555f5f556005600155"), Payment::Free(SENDER)).unwrap();
    assert_eq!(run.outcome.writes, [((CONTRACT, Field::Slot(U256::ONE)), U256::from(5))]);
}

#[test]
fn a_revert_keeps_its_data_and_only_pays() {
    let run = call(&world("60015f555f5fa060015ffd"), Payment::Real).unwrap();
    assert_eq!(
        (run.outcome.success, run.output.len(), run.outcome.logs.len()),
        (Some(false), 1, 0)
    );
    assert!(run.outcome.writes.iter().all(|((address, _), _)| *address != CONTRACT));
}

#[test]
fn each_payment_charges_what_it_says() {
    for (payment, left, reward) in [
        (Payment::Real, Some(979_000), Some(21_000)),
        (Payment::AsFor(30_000), Some(970_000), Some(30_000)),
        (Payment::Unrewarded, Some(979_000), None),
        (Payment::Free(SENDER), None, None),
    ] {
        let outcome = call(&world("00"), payment).unwrap().outcome;
        let balance = |address| outcome.written((address, Field::Balance)).map(|it| it.to::<u64>());
        assert_eq!((balance(SENDER), balance(COINBASE)), (left, reward), "{payment:?}");
    }
}

#[test]
fn an_invalid_transaction_is_an_error() {
    let mut world = world("00");
    world.set((SENDER, Field::Nonce), U256::ONE);
    let error = call(&world, Payment::Real).unwrap_err();
    assert!(matches!(error, Error::Rejected(InvalidTransaction::NonceTooLow { .. })));
}

#[test]
fn writes_in_a_block_lie_over_the_rest_of_an_account() {
    let mut state = MidBlockState::new(world("5f546001015f55"));
    state.parent.set((CONTRACT, Field::Slot(U256::ONE)), U256::ONE);
    state.set((CONTRACT, Field::Balance), U256::from(9));
    for _ in 0..2 {
        state.apply(&call(&state, Payment::Free(SENDER)).unwrap().outcome);
    }
    let account = state.account(CONTRACT).unwrap().unwrap();
    assert_eq!((account.balance, account.nonce), (U256::from(9), 1));
    assert_eq!(state.slot(CONTRACT, U256::ZERO).unwrap(), Some(U256::from(2)));

    state.apply(&Outcome {
        writes: vec![((CONTRACT, Field::Destroyed), U256::ONE)],
        ..Outcome::default()
    });
    for slot in [U256::ZERO, U256::ONE] {
        assert_eq!(state.slot(CONTRACT, slot).unwrap(), Some(U256::ZERO));
    }
}
