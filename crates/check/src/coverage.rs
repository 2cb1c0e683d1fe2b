//! Which parts of a code have run. A pass vouches only for those.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use alloy_primitives::{Bytes, Selector};
use revm::bytecode::Bytecode;
use revm::bytecode::opcode::{self as op, JUMPI};
use serde::{Deserialize, Serialize};
use shadowtest_evm::{Code, Sides};

use crate::build::SourceMap;
use crate::code::Program;
use crate::entry_point::{EntryPoint, Exercised, Functions};

const RAN: u8 = 1;
const JUMPED: u8 = 2;
const FELL_THROUGH: u8 = 4;

/// The instructions, branches and functions that ran, of one code or of several.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// Each code, with flags by offset. There are few: several only if a proxy was upgraded.
    codes: Vec<(Code, Vec<u8>)>,
    current: usize,
    called: BTreeSet<EntryPoint>,
    /// What the running call is for, and whether it has asked for the size of its data.
    entered: Option<EntryPoint>,
    has_sized: bool,
    pub(crate) exercised: Exercised,
}

/// One bit for each offset of the port's code.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Reach(Bytes);

/// Coverage in figures.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Covered {
    /// The share of reachable instructions that ran.
    pub instructions: Ratio,
    /// The share of branches that were taken, with two for each conditional jump.
    pub branches: Ratio,
    /// The functions that were never called.
    pub never_ran: BTreeSet<Selector>,
}

/// A part of a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Ratio {
    /// How many count.
    pub part: usize,
    /// How many there are.
    pub whole: usize,
}

impl Coverage {
    /// The steps that follow are of this code, in a call of this entry point.
    pub(crate) fn enter(&mut self, code: &Bytecode, entry: Option<EntryPoint>) {
        self.called.extend(entry);
        (self.entered, self.has_sized) = (entry, false);
        let same = |known: &Bytecode| {
            std::ptr::eq(known.bytecode_ptr(), code.bytecode_ptr()) || known == code
        };
        self.current =
            self.codes.iter().position(|(known, _)| same(&known.0)).unwrap_or_else(|| {
                self.codes.push((Code(code.clone()), vec![0; code.len()]));
                self.codes.len() - 1
            });
    }

    /// The instruction at `pc` ran, and execution goes on at `next`.
    pub(crate) fn step(&mut self, pc: usize, opcode: u8, next: usize) {
        let branch = match opcode {
            JUMPI if next == pc + 1 => FELL_THROUGH,
            JUMPI => JUMPED,
            _ => 0,
        };
        if has_effect(opcode) {
            self.exercised.acted.extend(self.entered);
        }
        if has_effect(opcode) || reads_context(opcode) || self.measures_data(opcode, next) {
            self.exercised.handled.extend(self.entered);
        }
        if let Some(flags) = self.codes[self.current].1.get_mut(pc) {
            *flags |= RAN | branch;
        }
    }

    /// Whether it asks more about the size of the calldata than a dispatcher does. That asks once
    /// whether there is a selector, and perhaps again whether there is any data.
    fn measures_data(&mut self, opcode: u8, next: usize) -> bool {
        let rest = self.codes[self.current].0.0.original_byte_slice().get(next..);
        opcode == op::CALLDATASIZE
            && std::mem::replace(&mut self.has_sized, true)
            && !matches!(
                rest,
                Some([op::ISZERO, ..] | [op::PUSH1, _, JUMPI, ..] | [op::PUSH2, _, _, JUMPI, ..])
            )
    }

    /// Adds what ran in `other`.
    pub(crate) fn merge(&mut self, other: &Self) {
        for (Code(code), theirs) in &other.codes {
            self.enter(code, None);
            self.codes[self.current]
                .1
                .iter_mut()
                .zip(theirs)
                .for_each(|(ours, theirs)| *ours |= theirs);
        }
        self.called.extend(&other.called);
        self.exercised.merge(&other.exercised);
    }

    /// The codes that ran.
    pub fn codes(&self) -> impl Iterator<Item = &Bytecode> {
        self.codes.iter().map(|(code, _)| &code.0)
    }

    /// The entry points that never succeeded. Functions are those of each code's dispatcher, and
    /// any that are `declared`.
    pub(crate) fn never_succeeded(
        &self,
        declared: impl IntoIterator<Item = Selector>,
    ) -> BTreeSet<EntryPoint> {
        self.exercised.missing(&Functions::of(self.codes(), declared))
    }

    /// The offsets that ran, in any of the codes.
    pub(crate) fn offsets(&self) -> impl Iterator<Item = usize> {
        self.codes.iter().flat_map(|(_, flags)| {
            flags.iter().enumerate().filter(|(_, flags)| **flags != 0).map(|(pc, _)| pc)
        })
    }

    /// Where each branch of `code` leads that was come to and not taken, if nothing else led there.
    pub(crate) fn untaken(&self, code: &Bytecode) -> Vec<usize> {
        let Some((_, flags)) = self.codes.iter().find(|(known, _)| known.0 == *code) else {
            return Vec::new();
        };
        let program = Program::new(code);
        let branches = program
            .instructions
            .windows(2)
            .filter(|it| it[1].opcode == JUMPI && flags[it[1].pc] != 0);
        let ways = branches.flat_map(|it| {
            let target = program.pushed(&it[0]).and_then(|to| program.destination(to));
            target.map(|at| program.instructions[at].pc).into_iter().chain([it[1].pc + 1])
        });
        ways.filter(|pc| flags.get(*pc) == Some(&0)).collect()
    }

    /// The figures. Functions are those of each code's dispatcher, and any that are `declared`.
    pub fn figures(&self, declared: impl IntoIterator<Item = Selector>) -> Covered {
        let mut covered =
            Covered { never_ran: declared.into_iter().collect(), ..Covered::default() };
        for (Code(code), flags) in &self.codes {
            let program = Program::new(code);
            covered.never_ran.extend(program.selectors());
            for instruction in &program.instructions {
                let flags = flags[instruction.pc];
                if instruction.reachable || flags != 0 {
                    covered.instructions.count(flags & RAN != 0);
                    for way in
                        [JUMPED, FELL_THROUGH].into_iter().filter(|_| instruction.opcode == JUMPI)
                    {
                        covered.branches.count(flags & way != 0);
                    }
                }
            }
        }
        covered.never_ran.retain(|it| !self.called.contains(&EntryPoint::Function(*it)));
        covered
    }

    /// The coverage of `code` by line, in lcov's format. A count is one or zero.
    pub fn lcov(&self, code: &Bytecode, map: &SourceMap<'_>) -> String {
        #[derive(Default)]
        struct Line {
            ran: bool,
            branches: Vec<u8>,
        }
        let flags = self.codes.iter().find(|(known, _)| known.0 == *code).map(|(_, flags)| flags);
        let mut files = BTreeMap::<_, BTreeMap<_, Line>>::new();
        for (position, instruction) in Program::new(code).instructions.iter().enumerate() {
            let Some(location) = map.locate(position).filter(|_| instruction.reachable) else {
                continue;
            };
            let flags = flags.map_or(0, |flags| flags[instruction.pc]);
            let line =
                files.entry(location.file.path).or_default().entry(location.line).or_default();
            line.ran |= flags & RAN != 0;
            line.branches.extend((instruction.opcode == JUMPI).then_some(flags));
        }

        let mut text = String::new();
        for (path, lines) in files {
            let (mut ran, mut taken) = (Ratio::default(), Ratio::default());
            let _ = writeln!(text, "TN:\nSF:{}", path.display());
            for (number, line) in lines {
                ran.count(line.ran);
                let _ = writeln!(text, "DA:{number},{}", u8::from(line.ran));
                for (block, flags) in line.branches.into_iter().enumerate() {
                    for (branch, way) in [JUMPED, FELL_THROUGH].into_iter().enumerate() {
                        taken.count(flags & way != 0);
                        let count = if flags & way != 0 {
                            "1"
                        } else if flags == 0 {
                            "-"
                        } else {
                            "0"
                        };
                        let _ = writeln!(text, "BRDA:{number},{block},{branch},{count}");
                    }
                }
            }
            let _ = writeln!(
                text,
                "BRF:{}\nBRH:{}\nLF:{}\nLH:{}\nend_of_record",
                taken.whole, taken.part, ran.whole, ran.part
            );
        }
        text
    }
}

fn has_effect(opcode: u8) -> bool {
    use op::{
        CALL, CALLCODE, CREATE, CREATE2, DELEGATECALL, LOG0, LOG4, SELFDESTRUCT, SSTORE, TSTORE,
    };
    matches!(
        opcode,
        SSTORE | TSTORE | LOG0
            ..=LOG4 | CALL | CALLCODE | DELEGATECALL | CREATE | CREATE2 | SELFDESTRUCT
    )
}

/// Whether it reads something that no dispatcher looks at.
fn reads_context(opcode: u8) -> bool {
    use op::{
        ADDRESS, BLOBBASEFEE, CALLER, EXTCODESIZE, GASPRICE, KECCAK256, SLOAD, STATICCALL, TLOAD,
    };
    matches!(
        opcode,
        SLOAD | TLOAD | KECCAK256 | STATICCALL | ADDRESS..=CALLER | GASPRICE | EXTCODESIZE | op::EXTCODEHASH..=BLOBBASEFEE
    )
}

impl Reach {
    pub(crate) fn of(coverage: &Coverage) -> Self {
        let mut bits = Vec::new();
        for pc in coverage.offsets() {
            bits.resize(bits.len().max(pc / 8 + 1), 0);
            bits[pc / 8] |= 1 << (pc % 8);
        }
        Self(bits.into())
    }

    pub(crate) fn has(&self, pc: usize) -> bool {
        self.0.get(pc / 8).is_some_and(|byte| byte >> (pc % 8) & 1 == 1)
    }
}

impl Ratio {
    pub(crate) fn count(&mut self, counts: bool) {
        self.whole += 1;
        self.part += usize::from(counts);
    }
}

impl fmt::Display for Ratio {
    /// A percentage, rounded down so that 100% means all.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tenths = (1000 * self.part).checked_div(self.whole).unwrap_or(0);
        write!(f, "{}.{}%", tenths / 10, tenths % 10)
    }
}

/// Adds what ran of each code in `more` to `total`.
pub(crate) fn merge_sides(total: &mut Sides<Coverage>, more: &Sides<Coverage>) {
    total.expected.merge(&more.expected);
    total.actual.merge(&more.actual);
}
