//! The light observer of generated calls. It guides the search, and sums up what a run's outcome
//! does not show, so that two runs that agree need no closer look.

use alloy_primitives::{Address, Bytes, U256};
use revm::bytecode::Bytecode;
use revm::interpreter::InterpreterResult;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::exec::{Allowance, Call, CodeRead, Observer, Progress, Twist};
use crate::port::{Placement, Target};
use crate::shadow::End;
use crate::world::{Transient, World};

const SITES: usize = 1 << 18;
const OFFSETS: usize = 1 << 15;

/// An instruction that runs more often in one call counts as the same site from then on.
const OCCURRENCES: u32 = 4;

// How the two words of a comparison have stood.
const EQUAL: u8 = 1;
const LESS: u8 = 2;
const GREATER: u8 = 4;
const ONE_LESS: u8 = 8;
const ONE_GREATER: u8 = 16;
const ARRIVED: u8 = 32;

/// All that the replaced code has been seen to do. A site is an instruction in one context: which
/// code, which function, and how many times it has run in this call.
pub(super) struct Feedback {
    sites: Vec<u8>,
    /// For each offset, the run in which it last ran and how often.
    visits: Vec<u32>,
    run: u32,
    /// Whether anything was new since this was last cleared.
    pub(super) news: bool,
    /// The comparisons made, while this is `Some`.
    pub(super) comparisons: Option<Vec<Comparison>>,
    open: Vec<(Call, bool)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Comparison {
    pub(super) site: usize,
    pub(super) words: [U256; 2],
    pub(super) ordered: bool,
}

pub(super) struct Probe<'a> {
    feedback: &'a mut Feedback,
    target: Target,
    world: &'a World,
    port: Option<&'a Placement>,
    context: usize,
    inside: bool,
    /// Of the calls that the replaced code made, and of how each call into it ended.
    pub(super) digest: u64,
    /// Whether the replaced code ran, or was looked at.
    pub(super) reached: bool,
    pub(super) frames: usize,
    /// The input of the last `ecrecover`.
    pub(super) recovered: Option<Bytes>,
    /// What the run has left in transient storage.
    pub(super) transient: Vec<Transient>,
}

impl Feedback {
    pub(super) fn new() -> Self {
        Self::with_sites(SITES)
    }

    /// For runs that nothing is to be learnt from.
    pub(super) fn deaf() -> Self {
        Self::with_sites(0)
    }

    fn with_sites(sites: usize) -> Self {
        let (sites, visits) = (vec![0; sites], vec![0; OFFSETS.min(sites)]);
        Self { sites, visits, run: 0, news: false, comparisons: None, open: Vec::new() }
    }

    /// Whether a comparison has yet to be seen at its edge.
    pub(super) fn is_open(&self, comparison: &Comparison) -> bool {
        let wanted = if comparison.ordered { EQUAL | ONE_LESS | ONE_GREATER } else { EQUAL };
        self.sites[comparison.site] & wanted != wanted
    }
}

impl<'a> Probe<'a> {
    /// `function` tells the calls of one function from those of others.
    pub(super) fn new(
        feedback: &'a mut Feedback,
        target: Target,
        world: &'a World,
        port: Option<&'a Placement>,
        function: usize,
    ) -> Self {
        feedback.run = feedback.run.wrapping_add(OCCURRENCES);
        feedback.open.clear();
        let context = 2 * function + usize::from(port.is_some());
        Self {
            feedback,
            target,
            world,
            port,
            context,
            inside: false,
            digest: 0,
            reached: false,
            frames: 0,
            recovered: None,
            transient: Vec::new(),
        }
    }

    fn note(&mut self, slot: usize, flags: u8) -> usize {
        let feedback = &mut *self.feedback;
        let visits = &mut feedback.visits[slot % OFFSETS];
        let earlier = visits.wrapping_sub(feedback.run);
        let occurrence = if earlier < OCCURRENCES { (earlier + 1).min(OCCURRENCES - 1) } else { 0 };
        *visits = feedback.run.wrapping_add(occurrence);
        // Sites of one function stay close together, which the processor's cache rewards.
        let site =
            (slot + (self.context * OCCURRENCES as usize + occurrence as usize) * 40_507) % SITES;
        feedback.news |= feedback.sites[site] & flags != flags;
        feedback.sites[site] |= flags;
        site
    }

    fn absorb(&mut self, bytes: &[u8]) {
        self.digest = xxh3_64_with_seed(bytes, self.digest);
    }
}

impl Observer for Probe<'_> {
    fn enter(&mut self, call: Call, _: Progress<'_>) -> (u64, Option<&Bytecode>) {
        if self.inside && !call.is_to_precompile() {
            let allowance =
                if let Allowance::Amount(gas) = call.allowance { gas } else { u64::MAX };
            self.digest ^= allowance.rotate_left(8) ^ call.kind as u64;
            [&call.to[..], call.value.as_le_slice(), &call.input]
                .into_iter()
                .for_each(|part| self.absorb(part));
        } else if call.to == Address::with_last_byte(1) {
            self.recovered = Some(call.input.clone());
        }
        let caller = self.feedback.open.last().map(|(caller, _)| caller);
        self.inside = self.target.runs_in(&call, caller, self.world);
        self.reached |= self.inside;
        self.frames += 1;
        let (gas, code) =
            (call.gas, self.port.filter(|_| self.inside).and_then(|port| port.code_for(&call)));
        self.feedback.open.push((call, self.inside));
        (gas, code)
    }

    fn exit(&mut self, result: &InterpreterResult, so_far: Progress<'_>) -> u64 {
        let end = End::from(result.result);
        if self.inside {
            self.digest ^= if end.is_exceptional() { 1 } else { 2 + end as u64 };
            self.absorb(&result.output);
        } else if end == End::OutOfGas {
            self.absorb(b"starved");
        }
        self.feedback.open.pop();
        if self.feedback.open.is_empty() {
            self.transient = so_far.transient();
        }
        self.inside = self.feedback.open.last().is_some_and(|(_, inside)| *inside);
        // What a callee does steers its caller as much as any branch.
        if self.inside && self.wants_decisions() {
            self.note(
                OFFSETS - 1 - end as usize - 4 * result.output.len().div_ceil(31).min(3),
                ARRIVED,
            );
        }
        result.gas.remaining()
    }

    fn read_code(&mut self, of: Address, _: CodeRead) -> Option<&Bytecode> {
        self.reached |=
            self.world.get(of).is_some_and(|account| self.target.matches(of, account.code_hash));
        self.port?.code_at(of)
    }

    fn twist(&self) -> Option<Twist> {
        self.port?.twist.filter(|_| self.inside)
    }

    fn wants_decisions(&self) -> bool {
        !self.feedback.sites.is_empty()
    }

    fn arrive(&mut self, pc: usize) {
        if self.inside {
            self.note(pc, ARRIVED);
        }
    }

    fn compare(&mut self, pc: usize, words @ [a, b]: [U256; 2], ordered: bool) {
        if !self.inside {
            return;
        }
        let flags = match (a.cmp(&b), ordered) {
            (std::cmp::Ordering::Equal, _) => EQUAL,
            (_, false) => LESS,
            (std::cmp::Ordering::Less, _) => LESS | if b - a == U256::ONE { ONE_LESS } else { 0 },
            (std::cmp::Ordering::Greater, _) => {
                GREATER | if a - b == U256::ONE { ONE_GREATER } else { 0 }
            }
        };
        let site = self.note(pc, flags);
        if let Some(comparisons) =
            self.feedback.comparisons.as_mut().filter(|made| made.len() < 4096)
        {
            comparisons.push(Comparison { site, words, ordered });
        }
    }
}
