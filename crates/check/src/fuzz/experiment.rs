//! Experiments that show whether two codes agree only because unknown state was taken for zero.
//! Each gives that state other values, the same for both codes, and makes the call again.
//!
//! State that only one code reads is in doubt, as when a variable has moved. So is state that both
//! read, since a sequence shows only the values that it writes itself.

use std::collections::BTreeSet;

use alloy_primitives::map::HashMap;
use alloy_primitives::{Address, U256, hex, uint};
use itertools::Itertools;
use shadowtest_evm::{Result, Sides, Unknown};
use shadowtest_symbolic::Layout;

use super::Step;
use super::executor::{ComparedCall, DifferentialExecutor};
use super::failure::{Cause, Counterexample};
use super::feedback::Feedback;
use super::initial_state::{Basis, is_hash};
use super::search::SLOW_GAS;
use crate::judge::{Fault, Worlds};
use crate::port::mappings_of;
use crate::trace::{End, Trace};
use crate::verdict::Verdict;

/// A run that uses this much gas is taken to be looping over a made-up length.
const ENDLESS_GAS: u64 = 4 * SLOW_GAS;

/// How many slots of a call are tried, and (below) how many calls per function and variable.
const MAX_SLOTS: usize = 8;
const MAX_CALLS: u8 = 8;

/// How many more slots an experiment fills in, when its first value leads a code to read them.
const MAX_REVEALED: usize = 32;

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
    pub(super) worlds: &'a Worlds<'static>,
    pub(super) step: &'a Step,
}

/// The experiments of one search.
#[derive(Default)]
pub(super) struct Experiments {
    /// The variables that some call has written. A mapping is one variable.
    written: BTreeSet<Unknown>,
    /// How many calls have been tried, by function, variable and success.
    tried: HashMap<(Option<usize>, Unknown, bool), u8>,
    /// The names of the worlds whose migration has been tried.
    migrated: BTreeSet<String>,
    feedback: Option<Feedback>,
}

/// Why some state is in doubt, which decides how freely it may be made up.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DoubtReason {
    /// One code alone reads it.
    OneSided,
    /// Both codes read it, and it is another contract's or no call writes it.
    Unwritten,
    /// Both codes read it, and calls write the same variable. The contract may keep the variable in
    /// bounds that a right port relies on, so a difference counts only if both codes succeed.
    Written,
}

/// Unknown state with made-up values.
type Assumed = Vec<(Unknown, U256)>;

impl Experiments {
    /// Notes the variables that these runs write.
    pub(super) fn note_writes(&mut self, runs: &Sides<Trace>) {
        let writes = runs.expected.run.outcome.writes.iter();
        self.written.extend(writes.map(|(key, _)| variable(Unknown::of(*key), runs)));
    }

    /// Tries other values in the state that only one code reads in `call`, and with `tries_shared`
    /// also in what both read. [`Self::note_writes`] must have seen the whole corpus by then.
    pub(super) fn try_unknown_state(
        &mut self,
        executor: &mut DifferentialExecutor<'_>,
        call: &Agreed<'_>,
        tries_shared: bool,
    ) -> Result<Option<Box<Counterexample>>> {
        let plain = call.run(executor, &[])?;
        // The migration is tried once per world, with a call that succeeds: the manifest may excuse
        // a refused or malformed call, whatever the migration did.
        if !plain.succeeded.expected.is_empty()
            && self.migrated.insert(executor.initial.name.clone())
            && let Some(doubt) = try_migration(executor, call)?
        {
            return Ok(Some(doubt));
        }
        let (one_sided, contract) = (plain.one_sided(), executor.initial.contract);
        let shared = plain.unknown().filter(|it| it.slot().is_some() && !one_sided.contains(it));
        let shared = shared.take(4 * MAX_SLOTS).collect_vec();
        // Other calls show the same variables without walking through storage.
        let tries_shared = tries_shared && plain.gas_worked < SLOW_GAS;
        let has_shared = tries_shared && !shared.is_empty();
        if !plain.ran || (one_sided.is_empty() && !has_shared) {
            return Ok(None);
        }

        let (_, runs) = executor.trace(&mut call.worlds.clone(), call.step)?;
        let succeeded = plain.succeeds();
        let is_written = |it: &Unknown| self.written.contains(&variable(*it, &runs));
        let is_own = |it: &Unknown| it.slot().is_some_and(|(owner, _)| owner == contract);
        // A `new = true` entry does not settle a variable that the deployed code writes.
        let is_open = |it: &Unknown| {
            !is_settled(*it, executor, &runs)
                && (is_written(it) || !is_new(*it, executor, preimage(&runs)))
        };
        let open = shared.iter().copied().filter(|it| tries_shared && is_open(it));
        let (written, unwritten) = open.partition(|it| is_own(it) && is_written(it));
        let groups: [(_, Vec<_>); 3] = [
            (DoubtReason::OneSided, one_sided.into_iter().filter(is_open).collect()),
            (DoubtReason::Unwritten, unwritten),
            (DoubtReason::Written, written),
        ];

        // What a slot does may show only once the amounts around it are not zero either.
        let funded = shared.iter().map(|slot| (*slot, AMPLE)).collect_vec();
        for (reason, slots) in groups {
            let is_fresh = |slot: &Unknown| {
                // Another contract counts as one variable, since its hash preimages are not kept.
                let other = slot.slot().filter(|_| !is_own(slot)).map(|it| Unknown::Account(it.0));
                let key =
                    (plain.function, other.unwrap_or_else(|| variable(*slot, &runs)), succeeded);
                let tried = self.tried.entry(key).or_default();
                *tried = tried.saturating_add(1);
                *tried <= MAX_CALLS
            };
            let slots = slots.into_iter().filter(is_fresh).take(MAX_SLOTS).collect_vec();
            let together = (slots.len() > 1).then(|| slots.clone());
            for slots in slots.iter().map(|slot| vec![*slot]).chain(together) {
                let around = funded.iter().filter(|(slot, _)| !slots.contains(slot)).copied();
                for around in [Vec::new(), around.collect()].into_iter().dedup() {
                    if let Some(doubt) = self.vary(executor, call, &slots, around, reason)? {
                        return Ok(Some(doubt));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Gives all of `slots` one value after another, with the values in `around` held fixed.
    fn vary(
        &mut self,
        executor: &mut DifferentialExecutor<'_>,
        call: &Agreed<'_>,
        slots: &[Unknown],
        around: Assumed,
        reason: DoubtReason,
    ) -> Result<Option<Box<Counterexample>>> {
        let before = call.run(executor, &around)?;
        if let Some(cause) = &before.failure {
            let counts = is_telling(cause, DoubtReason::Written);
            return if counts { confirm(executor, call, &around) } else { Ok(None) };
        }
        let with = |value: U256| -> Assumed {
            slots.iter().map(|slot| (*slot, value)).chain(around.iter().copied()).collect()
        };
        let mut values = [&VALUES[..], &[call.step.from.into_word().into()]].concat();
        if reason == DoubtReason::OneSided {
            values.push(U256::MAX);
            values.extend(self.compared_with(executor, call, &with(VALUES[2]))?);
        }
        let counts = |compared: &ComparedCall| {
            compared.failure.as_ref().is_some_and(|cause| is_telling(cause, reason))
        };
        let (mut seen, mut endless) = (Vec::new(), None);
        let read_before: BTreeSet<_> = before.unknown().collect();
        for value in values {
            if endless.is_some_and(|endless| value >= endless) {
                continue;
            }
            let mut assumed = with(value);
            let mut compared = call.run(executor, &assumed)?;
            // If the deployed code behaves as it did for an earlier value, the variable's type is
            // taken to lack the extra bits, and so this value cannot occur.
            let mut behaviour =
                (compared.deployed.outcome.clone(), compared.deployed.output.clone());
            behaviour.0.gas_used = 0;
            let is_possible = reason == DoubtReason::OneSided || !seen.contains(&behaviour);
            seen.push(behaviour);
            let mut differs = is_possible && counts(&compared);

            // A value may open the way to more unknown state, as a length does to an array's items.
            let revealed = compared.unknown().filter(|it| !read_before.contains(it));
            let revealed =
                revealed.filter(|it| it.slot().is_some() && executor.initial.basis != Basis::Spare);
            let revealed = revealed.take(MAX_REVEALED).collect_vec();
            if compared.failure.is_none() && !revealed.is_empty() && value <= VALUES[1] {
                let (_, runs) = executor.trace(&mut call.assuming(&assumed), call.step)?;
                let is_used = |it: &&Unknown| !is_new(**it, executor, preimage(&runs));
                // The revealed slots get a value large enough for a product to survive a division.
                let factor = value * U256::from(1_000_000);
                assumed.extend(revealed.iter().filter(is_used).map(|slot| (*slot, factor)));
                compared = call.run(executor, &assumed)?;
                differs = compared
                    .failure
                    .as_ref()
                    .is_some_and(|it| is_telling(it, DoubtReason::Written));
            }
            if differs && let Some(doubt) = confirm(executor, call, &assumed)? {
                return Ok(Some(doubt));
            }
            let has_looped = compared.deployed.outcome.gas_used.max(compared.work()) > ENDLESS_GAS;
            if has_looped && before.deployed.outcome.gas_used < ENDLESS_GAS {
                endless = Some(value);
            }
        }
        Ok(None)
    }

    /// What either code compares the first of the `assumed` values with.
    fn compared_with(
        &mut self,
        executor: &mut DifferentialExecutor<'_>,
        call: &Agreed<'_>,
        assumed: &[(Unknown, U256)],
    ) -> Result<Vec<U256>> {
        let feedback = self.feedback.get_or_insert_with(Feedback::new);
        feedback.comparisons = Some(Vec::new());
        executor.compare(&mut call.assuming(assumed), call.step, feedback)?;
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
}

impl Agreed<'_> {
    fn run(
        &self,
        executor: &mut DifferentialExecutor<'_>,
        assumed: &[(Unknown, U256)],
    ) -> Result<ComparedCall> {
        executor.compare(&mut self.assuming(assumed), self.step, &mut Feedback::disabled())
    }

    fn assuming(&self, assumed: &[(Unknown, U256)]) -> Worlds<'static> {
        let mut worlds = self.worlds.clone();
        assumed.iter().for_each(|&(slot, value)| worlds.assume(slot, value));
        worlds
    }
}

/// Tries other values in the unknown slots that the migration read. On the chain, the migration may
/// clear a slot that it leaves alone here, which would show in any `call` of the port.
fn try_migration(
    executor: &DifferentialExecutor<'_>,
    call: &Agreed<'_>,
) -> Result<Option<Box<Counterexample>>> {
    let slots =
        executor.placement.unknown.iter().copied().filter(|it| it.slot().is_some()).unique();
    let slots = slots
        .filter(|slot| {
            !executor.initial.is_zero(slot)
                && !is_new(*slot, executor, |hash| executor.placement.preimages.get(&hash).copied())
        })
        .take(4 * MAX_SLOTS);
    let mut experiments =
        slots.cartesian_product(VALUES).map(|assumed| confirm(executor, call, &[assumed]));
    experiments.find_map(Result::transpose).transpose()
}

/// The failure of `call`, if it still fails when the world has the `assumed` values from its start.
/// The migration and the earlier calls then see those values too, as they would see real ones.
fn confirm(
    executor: &DifferentialExecutor<'_>,
    call: &Agreed<'_>,
    assumed: &[(Unknown, U256)],
) -> Result<Option<Box<Counterexample>>> {
    let mut initial = executor.initial.clone();
    let unknown = assumed.iter().filter(|(slot, _)| !executor.initial.world.knows(*slot));
    unknown.for_each(|&(slot, value)| initial.invent(slot, value));
    let extension = Default::default();
    let Ok(mut executor) =
        DifferentialExecutor::new(&initial, executor.targets, executor.port, &extension)
    else {
        return Ok(None);
    };
    let mut steps = [call.history, std::slice::from_ref(call.step)].concat();
    let Some((at, mut worlds, Cause::Differs(_))) = executor.first_failure(&mut steps, &mut 0)?
    else {
        return Ok(None);
    };
    if executor.rules_out(&mut worlds, &steps[at])? {
        return Ok(None);
    }
    steps.truncate(at + 1);
    let mut doubt = executor.shrink(steps)?;
    doubt.verdict = Verdict::Incomplete;
    Ok(Some(doubt))
}

/// Whether the real value of an unknown variable could do away with `failure`, as when the port
/// has a constant in its place.
pub(super) fn rests_on_a_guess(
    executor: &DifferentialExecutor<'_>,
    failure: &Counterexample,
) -> Result<bool> {
    let (Cause::Differs(judged), Basis::Recorded) = (&failure.cause, failure.basis) else {
        return Ok(false);
    };
    let port = &judged.runs.actual;
    let is_dropped = |it: &&Unknown| {
        it.slot().is_some_and(|(_, slot)| !is_hash(slot)) && !port.unknown().contains(it)
    };
    let dropped = failure.guessed.iter().filter(is_dropped).take(MAX_SLOTS).collect_vec();
    let answers = port.run.output.chunks_exact(32).take(4).map(U256::from_be_slice);
    let values = answers.chain([U256::ONE]);
    for (slot, value) in dropped.into_iter().cartesian_product(values.collect_vec()) {
        let (mut initial, extension) = (executor.initial.clone(), Default::default());
        initial.invent(*slot, value);
        if let Ok(mut executor) =
            DifferentialExecutor::new(&initial, executor.targets, executor.port, &extension)
            && executor.first_failure(&mut failure.steps.clone(), &mut 0)?.is_none()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a failure comes from what a made-up value means, and not from the value being invalid
/// for its type: an endless length, or what Solidity refuses as an enum, a string or an array.
fn is_telling(cause: &Cause, reason: DoubtReason) -> bool {
    let Cause::Differs(judged) = cause else { return false };
    let ends = [&judged.runs.expected, &judged.runs.actual].map(|trace| trace.frames.first());
    let is_invalid = |output: &[u8]| {
        output.starts_with(&hex!("4e487b71")) && matches!(output.last(), Some(0x21 | 0x22 | 0x41))
    };
    let ends = || ends.iter().flatten();
    matches!(judged.verdict, Err(Fault::Differs(_) | Fault::CallGas(..)))
        && ends().filter(|frame| frame.end == End::Ok).count()
            > usize::from(reason == DoubtReason::Written)
        && !ends().any(|frame| frame.end == End::OutOfGas || is_invalid(&frame.output))
}

/// Whether a slot is known to be zero, and is a plain variable of the contract or in a spare world.
fn is_settled(unknown: Unknown, executor: &DifferentialExecutor<'_>, runs: &Sides<Trace>) -> bool {
    let is_own = unknown.slot().is_some_and(|(owner, _)| owner == executor.initial.contract);
    executor.initial.is_zero(&unknown)
        && (executor.initial.basis == Basis::Spare
            || (is_own && variable(unknown, runs) == unknown))
}

fn is_new(
    unknown: Unknown,
    executor: &DifferentialExecutor<'_>,
    preimage: impl Fn(U256) -> Option<[U256; 2]>,
) -> bool {
    let Some((address, slot)) = unknown.slot() else { return false };
    let mut new = executor.port.accepts.iter().filter(|accept| accept.is_new);
    executor.placement.holds(address) && new.any(|accept| accept.covers_slot(slot, &preimage))
}

/// The variable that `unknown` belongs to. For a mapping's entry, the outermost mapping's slot.
fn variable(unknown: Unknown, runs: &Sides<Trace>) -> Unknown {
    match unknown {
        Unknown::Slot(address, slot) => {
            let outermost = |layout| mappings_of(slot, Some(layout), preimage(runs)).last();
            let bases = [Layout::Solidity, Layout::Vyper].into_iter().filter_map(outermost);
            // The layout that yields a small base is the right one: keys are hardly ever so small.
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
