//! Whether two codes agree only because state that nobody knows was taken for zero. That is settled
//! by experiment: it is given other values, the same for both codes.
//!
//! Two kinds of state are in doubt. One is read by one code alone, as when a variable has moved. The
//! other is a variable that no call ever writes, so that no session can show its real value.

use std::collections::BTreeSet;

use alloy_primitives::map::HashMap;
use alloy_primitives::{Address, U256, hex, uint};
use itertools::Itertools;

use super::Step;
use super::failure::{Cause, Counterexample};
use super::probe::Feedback;
use super::rig::{Compared, Rig, Worlds};
use super::stage::Basis;
use crate::error::Result;
use crate::outcome::Sides;
use crate::port::{Layout, mappings_of};
use crate::shadow::{End, Fault, Trace};
use crate::verdict::Verdict;
use crate::world::Unknown;

/// Bounds the time spent on one search's experiments.
const MAX_GAS: u64 = 2_000_000_000;

/// How many of a call's slots are tried, and how many calls for each function and variable.
const MAX_SLOTS: usize = 8;
const MAX_CALLS: u8 = 8;

/// Values of growing width, in which no two bytes are alike so that a shifted field shows. All but
/// the first are also valid strings.
const VALUES: [U256; 4] = uint!([
    1_U256,
    0x3e_U256,
    0x0d0e0f101112131415161718191a1b1c1d1e1f3e_U256,
    0x0102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f3e_U256,
]);

/// An amount that most calls can spend, and that no sum overflows with.
const AMPLE: U256 = uint!(0x100000000000000000000003e_U256);

/// A call on which the codes agreed, with the calls before it and the state that they left.
pub(super) struct Agreed<'a> {
    pub(super) history: &'a [Step],
    pub(super) worlds: &'a Worlds,
    pub(super) step: &'a Step,
}

/// The experiments of one search.
#[derive(Default)]
pub(super) struct Doubts {
    /// The variables that some call has written. A mapping is one variable.
    written: BTreeSet<Unknown>,
    /// How many calls have been tried, by function, variable and success.
    tried: HashMap<(Option<usize>, Unknown, bool), u8>,
    /// The names of the worlds whose migration has been tried.
    migrated: BTreeSet<String>,
    gas: u64,
    feedback: Option<Feedback>,
}

/// Unknown state with made-up values.
type Assumed = Vec<(Unknown, U256)>;

impl Doubts {
    /// Notes the variables that these runs write.
    pub(super) fn note_writes(&mut self, runs: &Sides<Trace>) {
        let writes = runs.expected.run.outcome.writes.iter();
        self.written.extend(writes.map(|(key, _)| variable(Unknown::of(*key), runs)));
    }

    /// Tries the state that one code alone reads in `call`. With `unwritten`, all writes have been
    /// noted, and the contract's variables that were never written are tried too.
    pub(super) fn probe(
        &mut self,
        rig: &mut Rig<'_>,
        call: &Agreed<'_>,
        unwritten: bool,
    ) -> Result<Option<Box<Counterexample>>> {
        let plain = self.run(rig, call, &[])?;
        if plain.ran
            && !plain.excused
            && self.migrated.insert(rig.stage.name.clone())
            && let Some(doubt) = probe_migration(rig, call)?
        {
            return Ok(Some(doubt));
        }
        let (one_sided, contract) = (plain.one_sided(), rig.stage.contract);
        let shared = plain.unknown().filter(|it| it.slot().is_some() && !one_sided.contains(it));
        let shared = shared.take(4 * MAX_SLOTS).collect_vec();
        let is_own = |it: &Unknown| unwritten && it.slot().is_some_and(|(at, _)| at == contract);
        let has_own = shared.iter().any(is_own);
        if !plain.ran || self.gas > MAX_GAS || (one_sided.is_empty() && !has_own) {
            return Ok(None);
        }

        let (_, runs) = rig.trace(&mut call.worlds.clone(), call.step)?;
        let succeeded = plain.deployed.outcome.success == Some(true);
        let is_unwritten =
            |it: &&Unknown| is_own(it) && !self.written.contains(&variable(**it, &runs));
        let constants = shared.iter().filter(is_unwritten).copied().collect_vec();
        let [one_sided, constants] = [one_sided, constants].map(|slots| {
            let mut is_fresh = |slot: &Unknown| {
                let key = (plain.function, variable(*slot, &runs), succeeded);
                let tried = self.tried.entry(key).or_default();
                *tried = tried.saturating_add(1);
                *tried <= MAX_CALLS
            };
            let open = slots.into_iter().filter(|slot| is_in_doubt(*slot, rig, &runs));
            open.filter(|slot| is_fresh(slot)).take(MAX_SLOTS).collect_vec()
        });

        // What a slot does may show only once the amounts around it are not zero either.
        let funded = shared.iter().map(|slot| (*slot, AMPLE)).collect_vec();
        for (slots, are_shared) in [(one_sided, false), (constants, true)] {
            let together = (slots.len() > 1).then(|| slots.clone());
            for slots in slots.iter().map(|slot| vec![*slot]).chain(together) {
                let around = funded.iter().filter(|(slot, _)| !slots.contains(slot)).copied();
                for around in [Vec::new(), around.collect()].into_iter().dedup() {
                    if let Some(doubt) = self.vary(rig, call, &slots, around, are_shared)? {
                        return Ok(Some(doubt));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Gives all of `slots` one value after another.
    fn vary(
        &mut self,
        rig: &mut Rig<'_>,
        call: &Agreed<'_>,
        slots: &[Unknown],
        around: Assumed,
        are_shared: bool,
    ) -> Result<Option<Box<Counterexample>>> {
        if !around.is_empty() && self.run(rig, call, &around)?.failure.is_some() {
            return Ok(None);
        }
        let with = |value: U256| -> Assumed {
            slots.iter().map(|slot| (*slot, value)).chain(around.iter().copied()).collect()
        };
        let mut values = [&VALUES[..], &[call.step.from.into_word().into()]].concat();
        if !are_shared {
            values.push(U256::MAX);
            values.extend(self.compared_with(rig, call, &with(VALUES[2]))?);
        }
        let mut seen = Vec::new();
        for value in values {
            let compared = self.run(rig, call, &with(value))?;
            // Where a wider value means nothing new to the deployed code, its type has no such bits.
            let mut behaviour =
                (compared.deployed.outcome.clone(), compared.deployed.output.clone());
            behaviour.0.gas_used = 0;
            let is_possible = !(are_shared && seen.contains(&behaviour));
            seen.push(behaviour);
            if is_possible
                && compared.failure.as_ref().is_some_and(is_telling)
                && let Some(doubt) = confirm(rig, call, &with(value))?
            {
                return Ok(Some(doubt));
            }
            if self.gas > MAX_GAS {
                break;
            }
        }
        Ok(None)
    }

    /// What either code compares the first of the `assumed` values with.
    fn compared_with(
        &mut self,
        rig: &mut Rig<'_>,
        call: &Agreed<'_>,
        assumed: &[(Unknown, U256)],
    ) -> Result<Vec<U256>> {
        let feedback = self.feedback.get_or_insert_with(Feedback::new);
        feedback.comparisons = Some(Vec::new());
        rig.compare(&mut call.assuming(assumed), call.step, feedback)?;
        // The variable may be narrower than the value.
        let is_ours = |word: U256| {
            !word.is_zero() && assumed[0].1 & (U256::MAX >> (256 - 8 * word.byte_len())) == word
        };
        let others =
            feedback.comparisons.take().into_iter().flatten().filter_map(|it| match it.words {
                [ours, other] | [other, ours] if is_ours(ours) => Some(other),
                _ => None,
            });
        Ok(others.unique().take(MAX_SLOTS).collect())
    }

    fn run(
        &mut self,
        rig: &mut Rig<'_>,
        call: &Agreed<'_>,
        assumed: &[(Unknown, U256)],
    ) -> Result<Compared> {
        let compared =
            rig.compare(&mut call.assuming(assumed), call.step, &mut Feedback::deaf())?;
        self.gas += compared.work() + 2_100 * compared.deployed.unknown.len() as u64;
        Ok(compared)
    }
}

impl Agreed<'_> {
    fn assuming(&self, assumed: &[(Unknown, U256)]) -> Worlds {
        let mut worlds = self.worlds.clone();
        assumed.iter().for_each(|&(slot, value)| worlds.assume(slot, value));
        worlds
    }
}

/// Tries the slots that the migration read: on the chain it may clear one that it leaves as it is
/// here. That would show in any `call` of the port.
fn probe_migration(rig: &Rig<'_>, call: &Agreed<'_>) -> Result<Option<Box<Counterexample>>> {
    let slots = rig.placement.unknown.iter().copied().filter(|it| it.slot().is_some()).unique();
    let slots = slots
        .filter(|slot| {
            !rig.stage.is_zero(slot)
                && !is_new(*slot, rig, |hash| rig.placement.preimages.get(&hash).copied())
        })
        .take(4 * MAX_SLOTS);
    let mut doubts = slots.cartesian_product(VALUES).map(|assumed| confirm(rig, call, &[assumed]));
    doubts.find_map(Result::transpose).transpose()
}

/// The failure of `call`, if the world has the `assumed` values from its start. They then also
/// reach the migration and the earlier calls, as real values would.
fn confirm(
    rig: &Rig<'_>,
    call: &Agreed<'_>,
    assumed: &[(Unknown, U256)],
) -> Result<Option<Box<Counterexample>>> {
    let mut stage = rig.stage.clone();
    let unknown = assumed.iter().filter(|(slot, _)| !rig.stage.world.knows(*slot));
    unknown.for_each(|&(slot, value)| stage.invent(slot, value));
    let extension = Default::default();
    let Ok(mut rig) = Rig::new(&stage, rig.catalog, rig.port, &extension) else { return Ok(None) };
    let steps = [call.history, std::slice::from_ref(call.step)].concat();
    let Some(failure) = Counterexample::of(&mut rig, steps)? else { return Ok(None) };
    let mut doubt = rig.shrink(failure.steps)?;
    doubt.verdict = Verdict::Incomplete;
    Ok(Some(doubt))
}

/// Whether a failure comes from what a value means, and not from its being no value of its type:
/// an endless length, or what Solidity refuses as an enum, a string or an array.
fn is_telling(cause: &Cause) -> bool {
    let Cause::Differs(judged) = cause else { return false };
    let ends = [&judged.runs.expected, &judged.runs.actual].map(|trace| trace.frames.first());
    let is_invalid = |output: &[u8]| {
        output.starts_with(&hex!("4e487b71")) && matches!(output.last(), Some(0x21 | 0x22 | 0x41))
    };
    let ends = || ends.iter().flatten();
    matches!(judged.verdict, Err(Fault::Differs(_) | Fault::Allowance(..)))
        && ends().any(|frame| frame.end == End::Ok)
        && !ends().any(|frame| frame.end == End::OutOfGas || is_invalid(&frame.output))
}

/// Whether neither a node nor the manifest vouches that a slot, and all like it, are zero.
fn is_in_doubt(unknown: Unknown, rig: &Rig<'_>, runs: &Sides<Trace>) -> bool {
    let is_known = rig.stage.is_zero(&unknown)
        && (rig.stage.basis == Basis::Spare || variable(unknown, runs) == unknown);
    !is_known && !is_new(unknown, rig, preimage(runs))
}

fn is_new(unknown: Unknown, rig: &Rig<'_>, preimage: impl Fn(U256) -> Option<[U256; 2]>) -> bool {
    let Some((address, slot)) = unknown.slot() else { return false };
    let mut new = rig.port.accepts.iter().filter(|accept| accept.is_new);
    rig.placement.holds(address) && new.any(|accept| accept.covers_slot(slot, &preimage))
}

/// What stands for all state of its kind: for the entry of a mapping, the outermost mapping's slot.
fn variable(unknown: Unknown, runs: &Sides<Trace>) -> Unknown {
    match unknown {
        Unknown::Slot(address, slot) => {
            let outermost = |layout| mappings_of(slot, Some(layout), preimage(runs)).last();
            let bases = [Layout::Solidity, Layout::Vyper].into_iter().filter_map(outermost);
            // A key is hardly ever as small as the position of a variable.
            Unknown::Slot(address, bases.min_by_key(|base| base.bit_len() > 16).unwrap_or(slot))
        }
        Unknown::Account(_) => Unknown::Account(Address::ZERO),
        Unknown::BlockHash(_) => Unknown::BlockHash(0),
        Unknown::Code(_) => unknown,
    }
}

fn preimage(runs: &Sides<Trace>) -> impl Fn(U256) -> Option<[U256; 2]> {
    |hash| runs.expected.preimages.get(&hash).or(runs.actual.preimages.get(&hash)).copied()
}
