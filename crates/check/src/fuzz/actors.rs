//! The accounts that every world has: some with keys, and contracts with the habits that matter to
//! a caller. They are real code, so that a failure plays the same under Foundry, and they
//! use no instruction that the fork lacks.

use std::sync::LazyLock;

use alloy_consensus::crypto::secp256k1::{recover_signer, sign_message};
use alloy_primitives::{Address, B256, U256, keccak256};
use revm::bytecode::Bytecode;
use revm::bytecode::opcode::{
    CALL, CODECOPY, CODESIZE, DUP1, DUP2, DUP3, GAS, INVALID, JUMPDEST, JUMPI, LOG0, LOG1, MSTORE,
    PUSH1, PUSH20, RETURN, REVERT, SLOAD, SSTORE, STOP, SUB, TLOAD, TSTORE,
};
use revm::primitives::hardfork::SpecId;
use shadowtest_evm::{Account, World};

/// Far more ether than there is, and still too little to overflow a sum.
pub(super) const FUNDS: U256 = U256::from_limbs([0, 1 << 56, 0, 0]);

#[derive(Debug)]
pub(super) struct Actor {
    pub(super) name: &'static str,
    pub(super) address: Address,
    pub(super) key: Option<B256>,
    code: &'static [u8],
}

/// Every actor. The three people, who have keys, come first.
pub(super) static ACTORS: LazyLock<[Actor; 11]> = LazyLock::new(|| {
    // The people have both odd and even addresses: a mask that drops the lowest bit shows only on
    // an odd address, and one that sets that bit only on an even one.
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
        contract("agreer", &[PUSH1, 1, PUSH1, 0, MSTORE, PUSH1, 32, PUSH1, 0, RETURN]),
        contract("rejecter", &[PUSH1, 0xbd, PUSH1, 0, MSTORE, PUSH1, 33, PUSH1, 0, REVERT]),
        contract("burner", &[INVALID]),
        contract("gas-shower", &[GAS, PUSH1, 0, MSTORE, PUSH1, 32, PUSH1, 0, LOG0]),
        // This code is a placeholder: each step gives the reenterer its own `reentering_code`.
        contract("reenterer", &[STOP, STOP]),
        contract("stand-in-a", &[]),
        contract("stand-in-b", &[]),
    ]
});

pub(super) fn people() -> &'static [Actor] {
    &ACTORS[..3]
}

pub(super) fn accepter() -> Address {
    ACTORS[3].address
}

pub(super) fn reenterer() -> Address {
    ACTORS[8].address
}

/// The actors that have neither code nor a nonce, and so are stand-ins.
pub(super) fn stand_ins() -> &'static [Actor] {
    &ACTORS[9..]
}

/// The address of an account that has only a name. It is odd, like those of most actors.
pub(super) fn address_of(name: &str) -> Address {
    Address::from_word(keccak256(name)) | Address::with_last_byte(1)
}

pub(super) fn install(world: &mut World) {
    for actor in &*ACTORS {
        let code_hash = world.add_code(Bytecode::new_legacy(actor.code.into()));
        let nonce = u64::from(actor.key.is_some() || !actor.code.is_empty());
        world.accounts.insert(actor.address, Account { balance: FUNDS, nonce, code_hash });
    }
    world.slots.insert((reenterer(), U256::ZERO), U256::ZERO);
}

/// Whether `address` is zero, a precompile's or another so low that nobody has a key or code for it.
pub(super) fn is_reserved(address: Address) -> bool {
    address[..18] == [0; 18]
}

/// The instructions that load and store a flag, which is transient where the fork allows.
pub(super) fn flag_opcodes(spec: SpecId) -> (u8, u8) {
    if spec >= SpecId::CANCUN { (TLOAD, TSTORE) } else { (SLOAD, SSTORE) }
}

/// Code that calls `contract` with `input`, unless already in that call, and logs the status.
pub(super) fn reentering_code(contract: Address, input: &[u8], spec: SpecId) -> Bytecode {
    let (load, store) = flag_opcodes(spec);
    let code = |end: u8| {
        let lock = [PUSH1, 0, load, PUSH1, end, JUMPI, PUSH1, 1, PUSH1, 0, store];
        let copy = [PUSH1, end + 2, CODESIZE, SUB, DUP1, PUSH1, end + 2, PUSH1, 0, CODECOPY];
        let operands = [PUSH1, 0, DUP1, DUP3, DUP2, DUP1, PUSH20];
        let log = [PUSH1, 0, DUP1, LOG1];
        let unlock = [PUSH1, 0, DUP1, store];
        [&lock[..], &copy, &operands, &contract[..], &[GAS, CALL], &log, &unlock].concat()
    };
    Bytecode::new_legacy([&code(code(0).len() as u8), &[JUMPDEST, STOP][..], input].concat().into())
}
