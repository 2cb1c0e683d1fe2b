//! Seeded programs that use every opcode which proofs model, on unknown words and awkward constants.

use alloy_primitives::{Address, TxKind, U256};
use fastrand::Rng;
use revm::bytecode::Bytecode;
use revm::bytecode::opcode::*;
use revm::context::TxEnv;
use shadowtest_evm::exec::Payment;
use shadowtest_evm::{Account, EvmEnv, Field, World, bytecode};

use crate::frames::{Frame, frames};

const SENDER: Address = Address::repeat_byte(0xee);
const CONTRACT: Address = Address::repeat_byte(0xc1);
const ECHO: Address = Address::repeat_byte(0xec);

/// Returns its calldata if that starts with an odd word, and reverts with it otherwise.
const ECHO_CODE: &str = "365f5f375f35600116600f57365ffd5b365ff3";

const BINARY: [u8; 22] = [
    ADD, SUB, MUL, DIV, SDIV, MOD, SMOD, EXP, SIGNEXTEND, LT, GT, SLT, SGT, EQ, AND, OR, XOR, BYTE,
    SHL, SHR, SAR, AND,
];
const NULLARY: [u8; 19] = [
    ADDRESS,
    ORIGIN,
    CALLER,
    CALLVALUE,
    CALLDATASIZE,
    CODESIZE,
    GASPRICE,
    RETURNDATASIZE,
    COINBASE,
    TIMESTAMP,
    NUMBER,
    DIFFICULTY,
    GASLIMIT,
    CHAINID,
    SELFBALANCE,
    BASEFEE,
    BLOBBASEFEE,
    PC,
    MSIZE,
];

pub(crate) struct Program {
    rng: Rng,
    pub(crate) code: Vec<u8>,
    /// The offsets of the instructions that compute, compare or push a value.
    pub(crate) operations: Vec<usize>,
    /// Expressions without offsets in them, to be used again. Only repeats meet most rewrites.
    expressions: Vec<Vec<u8>>,
}

/// A word near an edge of some type, or any other.
pub(crate) fn word(rng: &mut Rng) -> U256 {
    let power =
        U256::ONE << rng.choice([0, 1, 3, 5, 8, 16, 32, 64, 112, 128, 160, 224, 248, 255]).unwrap();
    match rng.u8(..10) {
        0..3 => U256::from(rng.u8(..4)),
        3 => U256::from(rng.u8(..70)),
        4 => power,
        5 => power - U256::ONE,
        6 => power.wrapping_neg(),
        7 => power + U256::from(rng.u8(..3)),
        8 => U256::MAX - U256::from(rng.u8(..40)),
        _ => U256::from_limbs([(); 4].map(|()| rng.u64(..))) >> rng.usize(..200),
    }
}

/// The hex of an expression, with `<0>`, `<1>` and `<2>` in the place of its inputs.
pub(crate) fn arithmetic(rng: &mut Rng, depth: u32) -> String {
    let (opcode, operands) = match rng.u8(..if depth == 0 { 3 } else { 16 }) {
        0 => return format!("7f{:064x}", word(rng)),
        1 | 2 => return format!("<{}>", rng.u8(..3)),
        3 | 4 => (rng.choice([ISZERO, NOT, CLZ]).unwrap(), 1),
        5 => (rng.choice([ADDMOD, MULMOD]).unwrap(), 3),
        _ => (rng.choice(BINARY).unwrap(), 2),
    };
    let operands: String = (0..operands).map(|_| arithmetic(rng, depth - 1)).collect();
    format!("{operands}{opcode:02x}")
}

/// Runs `code` on calldata and storage that `seed` picks.
pub(crate) fn run(code: &Bytecode, seed: u64) -> Frame {
    let (rng, mut world) = (&mut Rng::with_seed(seed), World::default());
    for (address, code) in [(CONTRACT, code.clone()), (ECHO, bytecode(ECHO_CODE.parse().unwrap()))]
    {
        let code_hash = world.add_code(code);
        world.accounts.insert(address, Account { nonce: 1, code_hash, ..Account::EMPTY });
    }
    world.set((SENDER, Field::Balance), U256::from(100));
    (0..4).for_each(|slot| world.set((CONTRACT, Field::Slot(U256::from(slot))), word(rng)));
    let mut data = Vec::from_iter((0..4).map(|_| rng.u8(..)));
    data.extend((0..4).flat_map(|_| word(rng).to_be_bytes::<32>()));
    data.truncate(if rng.u8(..6) == 0 { rng.usize(..132) } else { 132 });
    let (kind, value) = (TxKind::Call(CONTRACT), U256::from(rng.u8(..2)));
    let tx = TxEnv {
        caller: SENDER,
        kind,
        value,
        data: data.into(),
        gas_limit: 10_000_000,
        ..TxEnv::default()
    };
    frames(&world, &EvmEnv::default(), &tx.into(), Payment::Free(SENDER)).pop().unwrap()
}

impl Program {
    pub(crate) fn new(seed: u64, statements: usize) -> Self {
        let (code, operations, expressions) = Default::default();
        let mut program = Self { rng: Rng::with_seed(seed), code, operations, expressions };
        (0..statements).for_each(|_| program.statement());
        program.expression(3);
        program.code.extend([PUSH1, 96, MSTORE]);
        if program.rng.bool() {
            program.push(U256::from(160))
        } else {
            program.small(255)
        }
        program.code.extend([PUSH0, if program.rng.u8(..8) == 0 { REVERT } else { RETURN }]);
        program
    }

    fn operation(&mut self, opcode: u8) {
        self.operations.push(self.code.len());
        self.code.push(opcode);
    }

    fn push(&mut self, value: U256) {
        let bytes = value.to_be_bytes_trimmed_vec();
        self.operation(PUSH0 + bytes.len() as u8);
        self.code.extend(bytes);
    }

    /// An offset or a length.
    fn small(&mut self, mask: u8) {
        if self.rng.u8(..3) > 0 {
            let value = self.rng.choice([0, 32, 64, 4, 31, 1]).unwrap();
            return self.push(U256::from(value & mask));
        }
        self.expression(1);
        self.code.extend([PUSH1, mask, AND]);
    }

    fn slot(&mut self) {
        self.small(3);
        if self.rng.u8(..3) == 0 {
            self.code.extend([
                PUSH0,
                MSTORE,
                PUSH1,
                self.rng.u8(..2),
                PUSH1,
                32,
                MSTORE,
                PUSH1,
                64,
                PUSH0,
                KECCAK256,
            ]);
            self.code.extend([PUSH1, self.rng.u8(..2), ADD]);
        }
    }

    fn expression(&mut self, depth: u32) {
        let start = self.code.len();
        let operands =
            |program: &mut Self, count| (0..count).for_each(|_| program.expression(depth - 1));
        match self.rng.u8(..if depth == 0 { 9 } else { 34 }) {
            0..2 if let Some(earlier) = self.rng.choice(&self.expressions) => {
                self.code.extend(earlier)
            }
            0..4 => {
                let value = word(&mut self.rng);
                self.push(value);
            }
            4..8 => self.code.extend([
                PUSH1,
                self.rng.choice([4, 4, 36, 36, 68, 0, 7]).unwrap(),
                CALLDATALOAD,
            ]),
            8 => self.code.push(self.rng.choice(NULLARY).unwrap()),
            9..22 => {
                operands(self, 2);
                let opcode = self.rng.choice(BINARY).unwrap();
                self.operation(opcode);
            }
            22..25 => {
                operands(self, 1);
                let opcode = self.rng.choice([
                    ISZERO,
                    ISZERO,
                    ISZERO,
                    NOT,
                    NOT,
                    CLZ,
                    CALLDATALOAD,
                    BALANCE,
                    EXTCODESIZE,
                    EXTCODEHASH,
                    BLOCKHASH,
                    BLOBHASH,
                ]);
                self.operation(opcode.unwrap());
            }
            25 => {
                operands(self, 3);
                let opcode = self.rng.choice([ADDMOD, MULMOD]).unwrap();
                self.operation(opcode);
            }
            26 => {
                self.slot();
                self.code.push(self.rng.choice([SLOAD, SLOAD, TLOAD]).unwrap());
            }
            27 => {
                self.small(63);
                self.code.push(MLOAD);
            }
            28 => {
                (0..2).for_each(|_| self.small(63));
                self.code.push(KECCAK256);
            }
            29..31 => {
                operands(self, 1);
                let value = word(&mut self.rng);
                self.push(value);
                let opcode =
                    self.rng.choice([AND, AND, SHL, SHR, MUL, ADD, OR, LT, GT, EQ]).unwrap();
                self.operation(opcode);
            }
            _ => {
                operands(self, 2);
                // These are the checks and the rounding that compilers write, on two words.
                let idioms: [&[u8]; 7] = [
                    &[DUP2, ADD, LT],
                    &[DUP2, SUB, GT],
                    &[NOT, LT],
                    &[DUP2, DUP2, MUL, DIV, EQ],
                    &[DUP1, DUP3, DUP2, MUL, DIV, SWAP1, ISZERO, SWAP2, EQ, OR],
                    &[PUSH1, 31, NOT, AND, ADD, PUSH1, 63, ADD, PUSH1, 31, NOT, AND],
                    &[DUP2, AND, EQ],
                ];
                self.code.extend(self.rng.choice(idioms).unwrap());
            }
        }
        if self.code.len() - start < 120 {
            self.expressions.push(self.code[start..].into());
        }
    }

    fn statement(&mut self) {
        let places = |program: &mut Self, count| (0..count).for_each(|_| program.small(63));
        match self.rng.u8(..16) {
            0..3 => {
                self.expression(3);
                places(self, 1);
                self.code.push(self.rng.choice([MSTORE, MSTORE, MSTORE8]).unwrap());
            }
            3..6 => {
                self.expression(2);
                self.slot();
                self.code.push(self.rng.choice([SSTORE, SSTORE, TSTORE]).unwrap());
            }
            6 | 7 => {
                places(self, 3);
                self.code.push(
                    self.rng
                        .choice([
                            MCOPY,
                            MCOPY,
                            CALLDATACOPY,
                            CALLDATACOPY,
                            CODECOPY,
                            RETURNDATACOPY,
                        ])
                        .unwrap(),
                );
            }
            8 => {
                let topics = self.rng.u8(..5);
                (0..topics).for_each(|_| self.expression(1));
                places(self, 2);
                self.code.push(LOG0 + topics);
            }
            9 => {
                let opcode = self
                    .rng
                    .choice([CALL, CALL, STATICCALL, STATICCALL, DELEGATECALL, CALLCODE])
                    .unwrap();
                places(self, 4);
                self.code.extend(matches!(opcode, CALL | CALLCODE).then_some(PUSH0));
                let callee = self.rng.choice([
                    ECHO,
                    ECHO,
                    Address::with_last_byte(1),
                    Address::with_last_byte(2),
                    Address::with_last_byte(4),
                ]);
                self.code.push(PUSH20);
                self.code.extend(callee.unwrap());
                self.code.extend([GAS, opcode, PUSH1, 128, MSTORE]);
            }
            _ => {
                self.expression(2);
                self.code.extend([PUSH2, 0, 0, JUMPI]);
                let target = self.code.len() - 3;
                match self.rng.u8(..12) {
                    0 => self.code.push(self.rng.choice([INVALID, STOP, POP, 0x0c]).unwrap()),
                    _ => self.statement(),
                }
                let end = self.code.len() as u16;
                self.code[target..target + 2].copy_from_slice(&end.to_be_bytes());
                self.code.push(JUMPDEST);
            }
        }
    }

    /// Its code with one operation changed.
    pub(crate) fn mutant(&mut self) -> Option<Bytecode> {
        let (mut code, at) = (self.code.clone(), *self.rng.choice(&self.operations)?);
        match code[at] {
            PUSH0 => code[at] = CALLVALUE,
            opcode @ PUSH1..=PUSH32 => {
                code[at + usize::from(opcode - PUSH0)] ^= 1 << self.rng.u8(..3)
            }
            ADDMOD | MULMOD => code[at] ^= 1,
            opcode if BINARY.contains(&opcode) => code[at] = self.rng.choice(BINARY).unwrap(),
            _ => code[at] = self.rng.choice([ISZERO, NOT, JUMPDEST]).unwrap(),
        }
        Some(bytecode(code.into()))
    }
}
