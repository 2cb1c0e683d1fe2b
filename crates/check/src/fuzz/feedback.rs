//! The light observer of generated calls. It guides the search, and sums up what a run's outcome
//! does not show, so that two runs that agree need no closer look.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use alloy_primitives::{Address, Bytes, U256};
use revm::bytecode::Bytecode;
use revm::interpreter::InterpreterResult;
use shadowtest_evm::exec::{Call, CodeRead, JournalView, MutantOpcode, Observer};
use shadowtest_evm::{Transient, World};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::entry_point::EntryPoint;
use crate::trace::{End, Placement, Replaced};

const SITES: usize = 1 << 18;
const OFFSETS: usize = 1 << 15;
const MAX_HASHED: usize = 4;

/// How many runs of one instruction in a call get a site of their own. Later runs share the last.
const OCCURRENCES: u32 = 4;

// The flags of a site: how the two words of a comparison have related, or that it was reached.
const EQUAL: u8 = 1;
const LESS: u8 = 2;
const GREATER: u8 = 4;
const ONE_LESS: u8 = 8;
const ONE_GREATER: u8 = 16;
const ARRIVED: u8 = 32;
/// An empty state makes most products zero, and no argument can move those.
const NEITHER_ZERO: u8 = 64;

/// All that the replaced code has been seen to do. A site is an instruction in one context: which
/// code, which function, and how many times it has run in this call.
pub(super) struct Feedback {
    sites: Vec<u8>,
    /// For each code offset, the run that last visited it, and how often that run did.
    visits: Vec<u32>,
    run: u32,
    /// Whether anything was new since this was last cleared.
    pub(super) found_new: bool,
    /// For each code, the offsets that a jump has led to in any context.
    arrived: Vec<[bool; 2]>,
    /// Whether a jump has led somewhere new since this was last cleared.
    pub(super) found_branch: bool,
    /// How many jumps and comparisons there have been since this was last cleared.
    pub(super) decisions: u64,
    /// The comparisons made, while this is `Some`.
    pub(super) comparisons: Option<Vec<Comparison>>,
    open: Vec<Open>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Comparison {
    pub(super) site: usize,
    pub(super) words: [U256; 2],
    pub(super) ordered: bool,
    pub(super) by_port: bool,
}

pub(super) struct FeedbackObserver<'a> {
    feedback: &'a mut Feedback,
    replaced: Replaced,
    world: &'a World,
    port: Option<&'a Placement>,
    context: usize,
    inside: bool,
    /// How many calls into the replaced code are open.
    entered: usize,
    pub(super) seen: Seen,
}

/// What a [`FeedbackObserver`] has seen of a run, beyond its outcome.
#[derive(Default)]
pub(super) struct Seen {
    /// A hash of the calls that the replaced code made, and of how each call into it ended.
    pub(super) digest: u64,
    /// Whether the replaced code ran, or was looked at.
    pub(super) reached: bool,
    /// Whether the replaced code ran or, with a port in place, whether the port did.
    pub(super) ran: bool,
    /// The calls into the replaced code that succeeded, and that no failure around them undid.
    pub(super) succeeded: SmallVec<[EntryPoint; 2]>,
    pub(super) frames: usize,
    /// The last pairs of words that the deployed code hashed, as it does to look into a mapping.
    pub(super) hashed: Hashed,
    /// How many comparisons of the outermost call had no zero in them. That grows with how far a
    /// call gets, and with how much of the state that it needs is there.
    pub(super) depth: u64,
    /// Whether the replaced code has looked at the gas left.
    pub(super) read_gas: bool,
    /// The gas that halts took without any work.
    pub(super) burnt: u64,
    /// The input of the last `ecrecover`.
    pub(super) recovered: Option<Bytes>,
    /// What the run has left in transient storage.
    pub(super) transient: Vec<Transient>,
}

pub(super) type Hashed = SmallVec<[[U256; 2]; MAX_HASHED]>;

/// A call that has not ended.
struct Open {
    call: Call,
    inside: bool,
    read_gas: bool,
    /// How many calls had succeeded when it started.
    successes: usize,
}

/// Folds all that is hashed into one word.
struct Digest<'a>(&'a mut u64);

impl Feedback {
    pub(super) fn new() -> Self {
        Self::with_sites(SITES)
    }

    /// Feedback that records nothing, for runs that are not to guide the search.
    pub(super) fn disabled() -> Self {
        Self::with_sites(0)
    }

    fn with_sites(sites: usize) -> Self {
        let (sites, visits) = (vec![0; sites], vec![0; OFFSETS.min(sites)]);
        let (arrived, open) = (vec![[false; 2]; visits.len()], Vec::new());
        let (found_new, found_branch, comparisons) = (false, false, None);
        Self {
            sites,
            visits,
            run: 0,
            found_new,
            arrived,
            found_branch,
            decisions: 0,
            comparisons,
            open,
        }
    }

    /// Whether a comparison has yet to be seen at its edge.
    pub(super) fn is_open(&self, comparison: &Comparison) -> bool {
        let wanted = if comparison.ordered { EQUAL | ONE_LESS | ONE_GREATER } else { EQUAL };
        self.sites[comparison.site] & wanted != wanted
    }
}

impl<'a> FeedbackObserver<'a> {
    /// `function` is a number for the called function, so that each function has its own sites.
    pub(super) fn new(
        feedback: &'a mut Feedback,
        replaced: Replaced,
        world: &'a World,
        port: Option<&'a Placement>,
        function: usize,
    ) -> Self {
        feedback.run = feedback.run.wrapping_add(OCCURRENCES);
        feedback.open.clear();
        let context = 2 * function + usize::from(port.is_some());
        Self {
            feedback,
            replaced,
            world,
            port,
            context,
            inside: false,
            entered: 0,
            seen: Seen::default(),
        }
    }

    fn note(&mut self, slot: usize, flags: u8) -> usize {
        let feedback = &mut *self.feedback;
        feedback.decisions += 1;
        let visits = &mut feedback.visits[slot % OFFSETS];
        let earlier = visits.wrapping_sub(feedback.run);
        let occurrence = if earlier < OCCURRENCES { (earlier + 1).min(OCCURRENCES - 1) } else { 0 };
        *visits = feedback.run.wrapping_add(occurrence);
        // Sites of one function stay close together, which the processor's cache rewards.
        let site =
            (slot + (self.context * OCCURRENCES as usize + occurrence as usize) * 40_507) % SITES;
        feedback.found_new |= feedback.sites[site] & flags != flags;
        feedback.sites[site] |= flags;
        site
    }

    fn absorb(&mut self, fact: impl Hash) {
        fact.hash(&mut Digest(&mut self.seen.digest));
    }
}

impl Hasher for Digest<'_> {
    fn write(&mut self, bytes: &[u8]) {
        *self.0 = xxh3_64_with_seed(bytes, *self.0);
    }

    fn finish(&self) -> u64 {
        *self.0
    }
}

impl Observer for FeedbackObserver<'_> {
    fn enter(&mut self, call: Call, _: JournalView<'_>) -> (u64, Option<&Bytecode>) {
        if self.inside && !call.is_to_precompile() {
            let read_gas = self.feedback.open.last().is_some_and(|caller| caller.read_gas);
            self.absorb((call.identity(), call.call_gas_after(read_gas)));
        } else if call.to == Address::with_last_byte(1) {
            self.seen.recovered = Some(call.input.clone());
        }
        let caller = self.feedback.open.last().map(|caller| &caller.call);
        self.inside = self.replaced.runs_in(&call, caller, self.world);
        let code = self.port.filter(|_| self.inside).and_then(|port| port.code_for(&call));
        self.seen.reached |= self.inside;
        self.seen.ran |= self.inside && code.is_some() == self.port.is_some();
        self.seen.frames += 1;
        self.entered += usize::from(self.inside);
        let (gas, successes) = (call.gas, self.seen.succeeded.len());
        self.feedback.open.push(Open { call, inside: self.inside, read_gas: false, successes });
        (gas, code)
    }

    fn exit(&mut self, result: &InterpreterResult, so_far: JournalView<'_>) -> u64 {
        let end = End::from(result.result);
        self.seen.burnt += if end.is_exceptional() { result.gas.remaining() } else { 0 };
        if self.inside {
            self.entered -= 1;
            self.absorb(end.as_seen(&result.output));
        } else if end != End::Ok {
            self.absorb((end, self.seen.frames));
        }
        match self.feedback.open.pop() {
            Some(ended) if end != End::Ok => self.seen.succeeded.truncate(ended.successes),
            Some(ended) if ended.inside => {
                self.seen.succeeded.push(EntryPoint::of(&ended.call.input))
            }
            _ => {}
        }
        if self.feedback.open.is_empty() {
            self.seen.transient = so_far.transient();
        }
        self.inside = self.feedback.open.last().is_some_and(|open| open.inside);
        // What a callee does steers its caller as much as any branch.
        if self.inside && self.wants_decisions() {
            self.note(
                OFFSETS - 1 - end as usize - 4 * result.output.len().div_ceil(31).min(3),
                ARRIVED,
            );
        }
        result.gas.remaining()
    }

    fn read_code(&mut self, of: Address, read: CodeRead) -> Option<&Bytecode> {
        let target = self.replaced.target;
        self.seen.reached |= self.world.get(of).is_some_and(|it| target.matches(of, it.code_hash));
        self.port?.code_at(of).filter(|_| read == CodeRead::Content)
    }

    fn read_gas(&mut self, left: u64) -> u64 {
        self.seen.read_gas |= self.inside;
        self.feedback.open.last_mut().into_iter().for_each(|open| open.read_gas = true);
        left
    }

    fn hash(&mut self, words: [U256; 2], _: U256) {
        let hashed = &mut self.seen.hashed;
        if self.inside && self.port.is_none() && !hashed.contains(&words) {
            if hashed.len() == MAX_HASHED {
                hashed.remove(0);
            }
            hashed.push(words);
        }
    }

    fn mutant_opcode(&self) -> Option<MutantOpcode> {
        self.port?.mutant_opcode.filter(|_| self.inside)
    }

    fn wants_decisions(&self) -> bool {
        !self.feedback.sites.is_empty()
    }

    fn jumped_to(&mut self, pc: usize) {
        if self.inside {
            self.note(pc, ARRIVED);
            let arrived = &mut self.feedback.arrived[pc % OFFSETS][self.context % 2];
            self.feedback.found_branch |= !std::mem::replace(arrived, true);
        }
    }

    fn compare(&mut self, pc: usize, words @ [a, b]: [U256; 2], ordered: bool) {
        if !self.inside {
            return;
        }
        // The lowest limbs mostly settle this, which saves a subtraction of whole words.
        let is_next = |low: U256, high: U256| {
            high.as_limbs()[0] == low.as_limbs()[0].wrapping_add(1) && high - low == U256::ONE
        };
        let limbs = |word: U256| {
            let [first, second, third, fourth] = word.into_limbs();
            (fourth, third, second, first)
        };
        let flags = match (limbs(a).cmp(&limbs(b)), ordered) {
            (Ordering::Equal, _) => EQUAL,
            (_, false) => LESS,
            (Ordering::Less, _) => LESS | if is_next(a, b) { ONE_LESS } else { 0 },
            (Ordering::Greater, _) => GREATER | if is_next(b, a) { ONE_GREATER } else { 0 },
        };
        let is_live = limbs(a) != (0, 0, 0, 0) && limbs(b) != (0, 0, 0, 0);
        self.seen.depth += u64::from(is_live && self.entered == 1);
        let site = self.note(pc, flags | if is_live && ordered { NEITHER_ZERO } else { 0 });
        if let Some(comparisons) =
            self.feedback.comparisons.as_mut().filter(|made| made.len() < 4096)
        {
            comparisons.push(Comparison { site, words, ordered, by_port: self.port.is_some() });
        }
    }
}
