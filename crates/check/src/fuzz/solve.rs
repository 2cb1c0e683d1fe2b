//! Steering a call to the edge of a comparison: to a magic amount, to one worked out from it, or
//! to the last value that a check lets through. The code is a black box; only its operands show.

use std::cmp::Ordering;
use std::ops::Range;

use alloy_primitives::map::HashSet;
use alloy_primitives::{U256, U512};
use itertools::Itertools;

use super::executor::ComparedCall;
use super::feedback::Comparison;
use super::generate::edit;
use super::parameter::Parameter;
use super::search::{Search, Stop};
use super::sequence::{CorpusEntry, SequenceState};
use super::step::Part;
use super::{Delivery, Step};
use crate::calldata::WordKind;

/// How often one site is worked on before it is taken for out of reach.
const ATTEMPTS: u8 = 3;
/// How often a site is worked on if the two codes seem to have its edge in different places.
const SUSPECT_ATTEMPTS: u8 = 48;
const BISECTIONS: usize = 48;
const MAX_OPERANDS: usize = 512;
const MAX_PARAMETERS: usize = 14;

/// Calls from a sequence state. A parameter of the first is varied, and the last is watched.
struct Problem {
    state: SequenceState,
    steps: Vec<Step>,
}

/// A parameter's value, and the operands that it gave at one site.
type Measured = (U256, [U256; 2]);

/// The comparisons that a call has made.
#[derive(Default)]
struct Operands(Vec<Comparison>);

impl Operands {
    /// Those of the first comparison at `site`.
    fn get(&self, site: usize) -> Option<[U256; 2]> {
        self.0.iter().find(|it| it.site == site).map(|it| it.words)
    }
}

impl Search<'_> {
    /// Works on the comparisons of a corpus entry by varying its own parameters, and then those of
    /// the two calls before it.
    pub(super) fn solve(&mut self, entry: &CorpusEntry) -> Result<(), Stop> {
        // Code without a dispatcher may read an argument that the call is too short to have.
        if entry.step.input.len() < 36 && self.states.targets.position(&entry.step).is_none() {
            let mut padded = entry.clone();
            edit(&mut padded.step.input, |input| input.resize(36, 0));
            self.solve(&padded)?;
        }
        let mut problem =
            Problem { state: SequenceState::clone(&entry.state), steps: vec![entry.step.clone()] };
        let history = &entry.state.sequence.steps;
        let (compared, mut made) = self.try_watched(&mut problem.state, &entry.step)?;
        let outcome = &compared.deployed.outcome;
        if outcome.success == Some(true)
            && outcome.writes.is_empty()
            && outcome.logs.is_empty()
            && entry.step.value.is_zero()
        {
            let step = Step { delivery: Delivery::Static, ..entry.step.clone() };
            self.try_step(&mut problem.state, &step)?;
        }
        (self.suspects, self.blocking) = (suspects(&made), Vec::new());
        // What solves a comparison of the deployed code solves the port's of the same words too.
        let deployed: HashSet<_> =
            made.iter().filter(|it| !it.by_port).map(|it| it.words).collect();
        made.retain(|it| !it.by_port || !deployed.contains(&it.words));
        made = made.into_iter().unique_by(|comparison| comparison.site).collect();
        // The last checks of a call that fails are what keeps it from going further.
        if self.revisiting && outcome.success == Some(false) {
            self.blocking = made
                .iter()
                .rev()
                .filter(|it| it.ordered && !it.by_port)
                .take(3)
                .map(|it| it.site)
                .collect();
        }
        self.substitute(&mut problem, &made)?;
        let depth = if history.len() as u64 <= self.steps { 2 } else { 0 };
        for back in 0..=history.len().min(depth) {
            if !made.iter().any(|comparison| self.is_worth_solving(comparison)) {
                break;
            }
            if back > 0 {
                let (earlier, later) = history.split_at(history.len() - back);
                problem = Problem {
                    state: self.replay(entry.state.sequence.initial, earlier.iter().cloned())?,
                    steps: [later, std::slice::from_ref(&entry.step)].concat(),
                };
            }
            let first = &problem.steps[0];
            let mut words = Parameter::words(first, &self.states.targets);
            let start = self.generator(&problem.state).struct_end(&first.input).unwrap_or(0);
            words.retain(|word| match *word {
                Parameter::Word(Part::Input, at, _) if at < start => false,
                _ => word.kind() != WordKind::Position,
            });
            while words.len() > MAX_PARAMETERS {
                words.remove(self.rng.below(words.len()));
            }
            let has_block = back == 0 && first.block.is_some();
            let others = [
                (Parameter::Value, !first.value.is_zero()),
                (Parameter::Sender, back == 0),
                (Parameter::Time, back == 0),
                (Parameter::BaseFee, has_block),
                (Parameter::Tip, has_block),
            ];
            for parameter in words
                .into_iter()
                .chain(
                    others.into_iter().filter_map(|(parameter, turns)| turns.then_some(parameter)),
                )
                .collect_vec()
            {
                self.vary_parameter(&mut problem, parameter, &made)?;
            }
        }
        Ok(())
    }

    /// Where the step holds one operand of a comparison as it is, tries the other in its place.
    /// This takes few calls, however many words there are and however they are packed.
    fn substitute(&mut self, problem: &mut Problem, made: &[Comparison]) -> Result<(), Stop> {
        let step = problem.steps[0].clone();
        for comparison @ &Comparison { words: [a, b], site, .. } in made {
            let places = [(a, b), (b, a)].into_iter().flat_map(|(old, new)| {
                step.parts().flat_map(move |(part, _, bytes)| {
                    places(bytes, old, new).map(move |(range, shift)| (part, range, shift, new))
                })
            });
            let tried = self.substituted.get(&site).copied().unwrap_or(0);
            if a == b || tried >= ATTEMPTS || !self.feedback.is_open(comparison) {
                continue;
            }
            let places = places.collect_vec();
            *self.substituted.entry(site).or_default() += u8::from(!places.is_empty());
            let start = self.rng.below(places.len());
            for (part, range, shift, new) in
                places.iter().cycle().skip(start).take(places.len().min(3))
            {
                let offsets = [U256::ZERO, U256::ONE, U256::MAX];
                for offset in offsets.into_iter().take(if comparison.ordered { 3 } else { 1 }) {
                    let (mut step, word) =
                        (step.clone(), (new.wrapping_add(offset) >> *shift).to_be_bytes::<32>());
                    if let Some(bytes) = step.part_mut(*part) {
                        edit(bytes, |bytes| {
                            bytes[range.clone()].copy_from_slice(&word[32 - range.len()..])
                        });
                    }
                    self.try_step(&mut problem.state, &step)?;
                }
            }
        }
        Ok(())
    }

    fn is_worth_solving(&self, comparison: &Comparison) -> bool {
        let tried = self.attempts.get(&comparison.site).copied().unwrap_or(0);
        (tried < ATTEMPTS && self.feedback.is_open(comparison))
            || (tried < SUSPECT_ATTEMPTS && self.suspects.contains(&comparison.site))
            || (self.revisiting
                && self.blocking.is_empty()
                && self.edges.contains(&comparison.site))
            || self.blocking.contains(&comparison.site)
    }

    fn vary_parameter(
        &mut self,
        problem: &mut Problem,
        parameter: Parameter,
        made: &[Comparison],
    ) -> Result<(), Stop> {
        if !made.iter().any(|comparison| self.is_worth_solving(comparison)) {
            return Ok(());
        }
        let (old, kind) = (parameter.get(&problem.steps[0]), parameter.kind());
        // A small nudge shows a slope, and larger ones what division or masking hides.
        let nudged = old.wrapping_add(
            U256::ONE << if let WordKind::Left(bits) = kind { 256 - bits } else { 0 },
        );
        let tries = [
            nudged,
            old ^ self.rng.bits(old.bit_len().max(8)),
            old ^ self.rng.bits(256),
            self.rng.bits(96),
        ];
        let mut probes = Vec::new();
        for value in tries
            .map(|value| kind.fit(value))
            .into_iter()
            .take(if kind == WordKind::Address { 1 } else { 4 })
        {
            probes.push((value, self.operands(problem, parameter, value)?));
        }

        for comparison in made {
            if !self.is_worth_solving(comparison) {
                continue;
            }
            let Comparison { site, words: words @ [a, b], .. } = *comparison;
            let moved = |(value, seen): &(U256, Operands)| {
                Some((*value, seen.get(site).filter(|seen| *seen != words)?))
            };
            let second = [1, 0, 3, 2].into_iter().find_map(|at| moved(probes.get(at)?));
            let Some(second) = second else {
                continue;
            };
            self.attempts
                .entry(site)
                .and_modify(|tried| *tried = tried.saturating_add(1))
                .or_insert(1);
            let slope = moved(&probes[0])
                .map(|(_, [c, d])| c.wrapping_sub(d).wrapping_sub(a.wrapping_sub(b)));
            let mut edge = None;
            for guess in guesses((old, words), second, slope)
                .map(|guess| kind.fit(guess))
                .filter(|guess| *guess != old)
                .unique()
            {
                if self.operands(problem, parameter, guess)?.get(site).is_some_and(|[c, d]| c == d)
                {
                    edge = Some(guess);
                    break;
                }
            }
            if edge.is_none() && kind != WordKind::Address {
                edge = if a == b {
                    Some(old)
                } else {
                    self.bisect(problem, parameter, site, (old, words), second)?
                };
            }
            self.edges.extend(edge.filter(|_| comparison.ordered).map(|_| site));
            for step in [U256::ONE, U256::MAX].into_iter().filter(|_| comparison.ordered) {
                if let Some(edge) = edge {
                    self.operands(problem, parameter, kind.fit(edge.wrapping_add(step)))?;
                }
            }
        }
        Ok(())
    }

    /// Closes in on a value at which the comparison stops coming out as it did at the start. The
    /// `second` measurement shows which way that lies.
    fn bisect(
        &mut self,
        problem: &mut Problem,
        parameter: Parameter,
        site: usize,
        start: Measured,
        second: Measured,
    ) -> Result<Option<U256>, Stop> {
        let order = |[a, b]: [U256; 2]| a.cmp(&b);
        let most = parameter.kind().fit(U256::MAX);
        let mut inner = start;
        let mut outer = (order(second.1) != order(start.1)).then_some((second.0, Some(second.1)));
        for candidate in beyond(start, second).map(|candidate| candidate.min(most)) {
            if outer.is_none() && candidate != inner.0 {
                // Where an earlier check stops the call, the edge may still lie on the way.
                match self.operands(problem, parameter, candidate)?.get(site) {
                    Some(seen) if order(seen) == order(start.1) => inner = (candidate, seen),
                    seen => outer = Some((candidate, seen)),
                }
            }
        }
        let Some(mut outer) = outer else { return Ok(None) };
        for round in 0..if outer.1.is_some() { BISECTIONS } else { BISECTIONS / 4 } {
            let (low, high) = (inner.0.min(outer.0), inner.0.max(outer.0));
            if high - low <= U256::ONE || outer.1.is_some_and(|seen| order(seen) == Ordering::Equal)
            {
                return Ok(Some(outer.0));
            }
            let middle = match outer.1.filter(|_| round % 3 != 2) {
                Some(seen) => interpolate(inner, (outer.0, seen)),
                None if high.bit_len() > low.bit_len() + 2 => {
                    U256::ONE << low.bit_len().midpoint(high.bit_len())
                }
                None => low + ((high - low) >> 1),
            };
            let middle = middle.clamp(low + U256::ONE, high - U256::ONE);
            match self.operands(problem, parameter, middle)?.get(site) {
                Some(seen) if order(seen) == order(start.1) => inner = (middle, seen),
                seen => outer = (middle, seen),
            }
        }
        Ok(None)
    }

    /// Runs the problem with one parameter changed, and returns the comparisons of its last call.
    fn operands(
        &mut self,
        problem: &mut Problem,
        parameter: Parameter,
        value: U256,
    ) -> Result<Operands, Stop> {
        let mut steps = problem.steps.clone();
        parameter.set(&mut steps[0], value);
        let since = problem.state.sequence.steps.last().map_or(0, |last| last.time);
        let may_send = self.generator(&problem.state).may_send(steps[0].from);
        if steps[0].time < since
            || !steps.is_sorted_by_key(|step| step.time)
            || (parameter == Parameter::Sender && !may_send)
        {
            return Ok(Operands::default());
        }
        let Some(last) = steps.pop() else { return Ok(Operands::default()) };
        let mut moved = (!steps.is_empty()).then(|| problem.state.clone());
        let state = moved.as_mut().unwrap_or(&mut problem.state);
        for step in steps {
            self.take_step(state, step)?;
        }
        Ok(Operands(self.try_watched(state, &last)?.1))
    }

    /// As [`Self::try_step`], with the comparisons that the codes have made.
    pub(super) fn try_watched(
        &mut self,
        state: &mut SequenceState,
        step: &Step,
    ) -> Result<(ComparedCall, Vec<Comparison>), Stop> {
        self.feedback.comparisons = Some(Vec::with_capacity(256));
        let tried = self.try_step(state, step);
        let made = self.feedback.comparisons.take().unwrap_or_default();
        Ok((tried?, made))
    }
}

/// Where `bytes` hold the number `old`, with room for `new`: as a word, or packed from its left or
/// right end. Each place comes with the number of zero bits that are left out on the right.
fn places(bytes: &[u8], old: U256, new: U256) -> impl Iterator<Item = (Range<usize>, usize)> {
    let word = old.to_be_bytes::<32>();
    let (either, none) = (old | new, old.is_zero());
    let (left, right) = (32 - either.byte_len().max(1), either.trailing_zeros().min(248) / 8);
    let spans = [(0, 0), (left, 0), (0, right)].into_iter().dedup();
    // Few bytes are found everywhere, and so say nothing, unless there are hardly any others.
    let spans = spans.filter(move |(left, right)| {
        !none && left + right <= if bytes.len() < 16 { 31 } else { 29 }
    });
    let found = spans.map(|(left, right)| {
        let starts = memchr::memmem::find_iter(bytes, &word[left..32 - right]);
        starts.take(8).map(|at| (at..at + 32 - left - right, 8 * right)).collect_vec()
    });
    found.into_iter().find(|found| !found.is_empty()).into_iter().flatten()
}

/// The sites at which both codes compare one large number with two others that are close but not
/// equal, as they do when a fee or a rounding has changed.
fn suspects(made: &[Comparison]) -> HashSet<usize> {
    let [deployed, port] = [false, true].map(|by_port| {
        let ordered = made.iter().filter(|it| it.ordered && it.by_port == by_port);
        let either_way = ordered.flat_map(|it @ &Comparison { words: [a, b], .. }| {
            [(a, (b, it.site)), (b, (a, it.site))]
        });
        either_way.filter(|(shared, _)| shared.bit_len() > 16).take(MAX_OPERANDS).into_group_map()
    });
    let mut sites = HashSet::default();
    for (shared, ours) in &deployed {
        let theirs = port.get(shared).map_or(&[][..], Vec::as_slice);
        let is_close = |a: U256, b: U256| a.abs_diff(b) < a >> 1;
        for &(word, site) in ours {
            let is_matched = theirs.iter().any(|other| other.0 == word);
            let is_near = theirs.iter().any(|other| is_close(word, other.0));
            sites.extend((!is_matched && is_near).then_some(site));
        }
    }
    sites
}

/// Values that would make `a` equal `b`, if one of them is a line, a mask or a field of `old`.
fn guesses(
    (old, [a, b]): Measured,
    (other, [c, d]): Measured,
    slope: Option<U256>,
) -> impl Iterator<Item = U256> {
    let gap = b.wrapping_sub(a);
    let linear = slope.filter(|slope| !slope.is_zero()).and_then(|slope| {
        let zeros = slope.trailing_zeros();
        Some(old.wrapping_add(
            gap.arithmetic_shr(zeros).wrapping_mul(slope.arithmetic_shr(zeros).inv_ring()?),
        ))
    });
    // The bits that flipped in an operand show where in the word its field is.
    let flipped = a ^ b ^ c ^ d;
    let mask = U256::MAX >> (256 - flipped.bit_len().max(1));
    let fields = (0..256_usize).filter(move |shift| ((old ^ other) >> *shift) & mask == flipped);
    let fields = fields
        .take(if flipped.bit_len() < 8 { 8 } else { 2 })
        .map(move |shift| old ^ ((a ^ b) << shift));
    // For a remainder, stepping back by the gap would pass zero, so the operands are tried too.
    linear.into_iter().chain(fields).chain([a, b])
}

/// Ever larger steps in the direction that brings the operands closer. The first goes to where the
/// line through the two measurements closes the gap between them.
fn beyond((x, [a, b]): Measured, (y, [c, d]): Measured) -> [U256; 4] {
    let (here, there) = (a.abs_diff(b), c.abs_diff(d));
    let stride = U512::from(x.abs_diff(y)) * U512::from(here)
        / U512::from(here.abs_diff(there)).max(U512::ONE);
    let stride = U256::saturating_from(stride).saturating_add(U256::ONE);
    let strides = [stride, stride.saturating_shl(1), stride.saturating_shl(32), U256::MAX];
    strides.map(|stride| {
        if (y > x) == (there < here) { x.saturating_add(stride) } else { x.saturating_sub(stride) }
    })
}

/// Where the line through two measurements on either side of an edge crosses it.
fn interpolate((x, [a, b]): Measured, (y, [c, d]): Measured) -> U256 {
    let (here, there) = (U512::from(a.abs_diff(b)), U512::from(c.abs_diff(d)));
    let stride: U256 = (U512::from(x.abs_diff(y)) * here / (here + there).max(U512::ONE)).to();
    if x < y { x + stride } else { x - stride }
}
