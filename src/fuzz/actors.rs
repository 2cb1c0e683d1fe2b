//! The accounts that every world has: some with keys, and contracts with the habits that matter to
//! a caller. They are real code, so that a failure plays the same under Foundry.

use std::sync::LazyLock;

use alloy_consensus::crypto::secp256k1::{recover_signer, sign_message};
use alloy_primitives::{Address, B256, U256, keccak256};
use revm::bytecode::Bytecode;
use revm::bytecode::opcode::{
    CALL, CODECOPY, CODESIZE, DUP1, DUP3, GAS, INVALID, JUMPDEST, JUMPI, LOG0, LOG1, MSTORE, PUSH0,
    PUSH1, PUSH20, RETURN, REVERT, STOP, SUB, TLOAD, TSTORE,
};

use crate::world::{Account, World};

/// Far more ether than there is, and still too little to overflow a sum.
pub(super) const FUNDS: U256 = U256::from_limbs([0, 1 << 56, 0, 0]);

#[derive(Debug)]
pub(super) struct Actor {
    pub(super) name: &'static str,
    pub(super) address: Address,
    pub(super) key: Option<B256>,
    code: &'static [u8],
}

/// Those with keys come first.
pub(super) static ACTORS: LazyLock<[Actor; 9]> = LazyLock::new(|| {
    // A mask that loses its lowest bit shows only on an odd address, and one that sets it on an even.
    let person = |name, odd: bool| {
        let mut keys = std::iter::successors(Some(keccak256(name)), |key| Some(keccak256(key)));
        let actor = |key| {
            let address = recover_signer(&sign_message(key, key).ok()?, key).ok()?;
            (address[19] % 2 == u8::from(odd)).then_some(Actor {
                name,
                address,
                key: Some(key),
                code: &[],
            })
        };
        keys.find_map(actor).expect("the keys never end")
    };
    let contract = |name, code| Actor { name, address: address_of(name), key: None, code };
    [
        person("alice", true),
        person("bob", true),
        person("carol", false),
        contract("accepter", &[STOP]),
        contract("agreer", &[PUSH1, 1, PUSH0, MSTORE, PUSH1, 32, PUSH0, RETURN]),
        contract("rejecter", &[PUSH1, 0xbd, PUSH0, MSTORE, PUSH1, 33, PUSH0, REVERT]),
        contract("burner", &[INVALID]),
        contract("gas-shower", &[GAS, PUSH0, MSTORE, PUSH1, 32, PUSH0, LOG0]),
        // Its code is made for each step.
        contract("reenterer", &[STOP, STOP]),
    ]
});

pub(super) fn people() -> &'static [Actor] {
    &ACTORS[..3]
}

pub(super) fn reenterer() -> Address {
    ACTORS[8].address
}

/// Where an account lives that has a name and no address. It is odd, like most actors.
pub(super) fn address_of(name: &str) -> Address {
    Address::from_word(keccak256(name)) | Address::with_last_byte(1)
}

pub(super) fn install(world: &mut World) {
    for actor in &*ACTORS {
        let code_hash = world.add_code(Bytecode::new_legacy(actor.code.into()));
        world.accounts.insert(actor.address, Account { balance: FUNDS, nonce: 1, code_hash });
    }
}

/// Calls `contract` with `input` unless it is in that call already, and logs whether that worked.
pub(super) fn reentering_code(contract: Address, input: &[u8]) -> Bytecode {
    let code = |end: u8| {
        let guard = [PUSH0, TLOAD, PUSH1, end, JUMPI, PUSH1, 1, PUSH0, TSTORE];
        let load = [PUSH1, end + 2, CODESIZE, SUB, DUP1, PUSH1, end + 2, PUSH0, CODECOPY];
        let call =
            [&[PUSH0, PUSH0, DUP3, PUSH0, PUSH0, PUSH20], &contract[..], &[GAS, CALL]].concat();
        let log = [PUSH0, PUSH0, LOG1];
        [&guard[..], &load, &call, &log, &[PUSH0, PUSH0, TSTORE]].concat()
    };
    Bytecode::new_legacy([&code(code(0).len() as u8), &[JUMPDEST, STOP][..], input].concat().into())
}
