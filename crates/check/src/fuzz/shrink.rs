//! Cutting a failing sequence down to the calls that it needs, with the plainest arguments.

use alloy_primitives::U256;
use itertools::Itertools;
use shadowtest_evm::{Error, Result};

use super::actors::people;
use super::executor::DifferentialExecutor;
use super::failure::{Cause, Counterexample};
use super::feedback::Feedback;
use super::parameter::Parameter;
use super::step::Part;
use super::targets::FuzzTargets;
use super::{Delivery, Step, sign};
use crate::calldata::{Form, WordKind};
use crate::judge::Worlds;

/// Bounds the time spent on one failure. Gas stands in for time, which would vary.
const MAX_GAS: u64 = 1_500_000_000;
const MAX_TRIES: u64 = 20_000;
const MAX_PAIRED: usize = 30;

impl DifferentialExecutor<'_> {
    /// Runs `steps` from the start up to the first that fails, and returns its position, the state
    /// that it ran on and the cause. Refused calls are signed in place, and `gas` adds up the work.
    pub(super) fn first_failure(
        &mut self,
        steps: &mut [Step],
        gas: &mut u64,
    ) -> Result<Option<(usize, Worlds<'static>, Cause)>> {
        let (mut worlds, mut feedback) = (self.start(), Feedback::disabled());
        for (at, step) in steps.iter_mut().enumerate() {
            let mut compared = self.compare(&mut worlds, step, &mut feedback)?;
            // A signature holds only for the very arguments that it was made for.
            let refused =
                compared.failure.is_none() && compared.deployed.outcome.success == Some(false);
            if let Some(signed) = compared
                .recovered
                .as_ref()
                .filter(|_| refused)
                .and_then(|asked| sign::sign(step, asked))
            {
                *step = signed;
                compared = self.compare(&mut worlds, step, &mut feedback)?;
            }
            *gas += compared.work();
            if let Some(cause) = compared.failure.take() {
                return Ok(Some((at, worlds, cause)));
            }
            compared.apply_to(&mut worlds);
        }
        Ok(None)
    }

    /// Shrinks `steps`, which must fail, until no change makes them simpler.
    pub(super) fn shrink(&mut self, steps: Vec<Step>) -> Result<Box<Counterexample>> {
        let (targets, keeps_senders) = (self.targets, self.initial.origin.is_some());
        let (mut gas, mut tries) = (0, 0..MAX_TRIES);
        let steps = shrink(steps, targets, keeps_senders, &mut |steps| -> Result<bool> {
            if gas > MAX_GAS || tries.next().is_none() {
                return Ok(false);
            }
            let failed = self.first_failure(steps, &mut gas)?;
            Ok(failed.map(|(at, ..)| steps.truncate(at + 1)).is_some())
        })?;
        let unstable =
            "a failure did not happen again; does an invariant depend on more than its call?";
        Counterexample::of(self, steps)?.ok_or_else(|| Error::Config(unstable.into()))
    }
}

/// Says whether some calls still fail. It may cut off those after the one that does.
type Fails<'a, E> = &'a mut dyn FnMut(&mut Vec<Step>) -> Result<bool, E>;

/// The plainest calls that `steps` can be changed to and still fail. Given the same answers from
/// `fails`, it tries the same changes in the same order.
pub(super) fn shrink<E>(
    steps: Vec<Step>,
    targets: &FuzzTargets,
    keeps_senders: bool,
    fails: Fails<'_, E>,
) -> Result<Vec<Step>, E> {
    let mut shrinker = Shrinker { steps, targets, keeps_senders, fails };
    loop {
        let before = shrinker.steps.clone();
        shrinker.drop_calls()?;
        shrinker.simplify()?;
        if shrinker.steps == before {
            return Ok(before);
        }
    }
}

struct Shrinker<'a, E> {
    steps: Vec<Step>,
    targets: &'a FuzzTargets,
    /// A real call keeps its sender.
    keeps_senders: bool,
    fails: Fails<'a, E>,
}

impl<E> Shrinker<'_, E> {
    /// Keeps a change if the sequence still fails, and has no more malformed calls than before.
    fn attempt(&mut self, change: impl FnOnce(&mut Vec<Step>)) -> Result<bool, E> {
        let mut steps = self.steps.clone();
        change(&mut steps);
        let malformed = |steps: &[Step]| {
            steps.iter().filter(|step| self.targets.form(step) != Form::WellFormed).count()
        };
        let is_fit = !steps.is_empty()
            && steps != self.steps
            && steps.is_sorted_by_key(|step| step.time)
            && malformed(&steps) <= malformed(&self.steps);
        Ok(is_fit
            && (self.fails)(&mut steps)?
            && std::mem::replace(&mut self.steps, steps) != self.steps)
    }

    fn drop_calls(&mut self) -> Result<(), E> {
        let mut span = self.steps.len();
        while span > 0 {
            let mut at = 0;
            while at + span <= self.steps.len() {
                // Dropping these calls is no different from dropping the ones before them.
                let is_same = at >= span && self.steps[at - span..at + span].iter().all_equal();
                if is_same || !self.attempt(|steps| _ = steps.drain(at..at + span))? {
                    at += if span > 2 { span } else { 1 };
                }
            }
            span /= 2;
        }
        // A call that is repeated hundreds of times would use up all tries on what follows.
        if self.steps.len() > MAX_PAIRED {
            return Ok(());
        }
        // A call may only fund a later call's amount, so drop it while making that amount 0 or 1.
        for (dropped, changed) in (0..self.steps.len()).tuple_combinations() {
            for parameter in
                self.steps.get(changed).map(|step| self.parameters(step)).unwrap_or_default()
            {
                for plain in [U256::ZERO, U256::ONE].into_iter().filter(|_| is_amount(parameter)) {
                    if self.attempt(|steps| {
                        parameter.set(&mut steps[changed], plain);
                        steps.remove(dropped);
                    })? {
                        return self.drop_calls();
                    }
                }
            }
        }
        Ok(())
    }

    /// Takes away what is made up around the calls: from all at once, and then from each.
    fn drop_surroundings(&mut self) -> Result<(), E> {
        let plainer: [fn(&mut Step); 4] = [
            |step| step.block = None,
            |step| step.answers = None,
            |step| step.answers.iter_mut().for_each(Vec::clear),
            |step| {
                step.delivery = if step.value.is_zero() { Delivery::Call } else { step.delivery }
            },
        ];
        for change in plainer {
            self.attempt(|steps| steps.iter_mut().for_each(change))?;
            for at in 0..self.steps.len() {
                self.attempt(|steps| steps.get_mut(at).into_iter().for_each(change))?;
            }
        }
        let parts = self
            .steps
            .iter()
            .enumerate()
            .flat_map(|(at, step)| step.parts().map(move |it| (at, it.0)));
        for (at, part) in parts.collect_vec().into_iter().rev() {
            let dropped = self.attempt(|steps| {
                steps.get_mut(at).into_iter().for_each(|step| step.remove(part))
            })?;
            for length in
                [0, 32].into_iter().filter(|_| !dropped && matches!(part, Part::Output(_)))
            {
                self.attempt(|steps| {
                    steps
                        .get_mut(at)
                        .and_then(|it| it.part_mut(part))
                        .into_iter()
                        .for_each(|it| it.truncate(length));
                })?;
            }
        }
        Ok(())
    }

    fn simplify(&mut self) -> Result<(), E> {
        self.attempt(|steps| steps.iter_mut().for_each(|step| step.time = 0))?;
        self.drop_surroundings()?;
        // An amount or an account that several calls share can only change in all of them at once.
        let places = |this: &Self| {
            let parameters = this.steps.iter().enumerate().flat_map(|(at, step)| {
                this.parameters(step).into_iter().map(move |parameter| (at, parameter))
            });
            parameters.collect_vec()
        };
        for shared in [true, false] {
            for (at, parameter) in places(self) {
                let Some(old) = self.steps.get(at).map(|step| parameter.get(step)) else { break };
                let alike = |&(other, of): &(usize, Parameter)| {
                    is_amount(of) == is_amount(parameter) && of.get(&self.steps[other]) == old
                };
                let places = if shared {
                    places(self).into_iter().filter(alike).collect()
                } else {
                    vec![(at, parameter)]
                };
                self.lessen(&places, parameter, old)?;
            }
        }
        for at in 0..self.steps.len() {
            let mut change = |change: fn(&mut Step)| {
                self.attempt(|steps| steps.get_mut(at).into_iter().for_each(change))
            };
            // A difference in a callback may need no call around it.
            change(|step| {
                if let Some(callback) =
                    step.answers().iter().flat_map(|it| &it.callbacks).find(|it| it.to == step.to)
                {
                    (step.input, step.value) = (callback.input.clone(), callback.value);
                }
            })?;
            change(|step| step.reentry.clear())?;
            change(|step| step.origin = None)?;
            change(|step| cut(step, |length| length.saturating_sub(4) / 32 * 32 + 4))?;
            while change(|step| cut(step, |length| length.saturating_sub(32).max(4)))? {}
            change(|step| {
                step.input =
                    [&step.input[..], &[0; 32][..(36 - step.input.len() % 32) % 32]].concat().into()
            })?;
        }
        Ok(())
    }

    /// Finds the plainest value for some places that all hold `old`.
    fn lessen(
        &mut self,
        places: &[(usize, Parameter)],
        parameter: Parameter,
        old: U256,
    ) -> Result<(), E> {
        let mut set = |value| {
            self.attempt(|steps| {
                places.iter().for_each(|(at, parameter)| {
                    steps.get_mut(*at).into_iter().for_each(|step| parameter.set(step, value))
                })
            })
        };
        if !is_amount(parameter) {
            let (clean, dirt) =
                (WordKind::Address.fit(old), U256::from(old.bit_len() > 160) << 160);
            let plain = people()
                .iter()
                .map(|actor| actor.address.into_word().into())
                .take_while(|plain| *plain != clean);
            for candidate in plain.chain([clean]).flat_map(|plain: U256| [plain, plain | dirt]) {
                if candidate == old || set(candidate)? {
                    break;
                }
            }
            return Ok(());
        }
        if old.is_zero() || set(U256::ZERO)? || set(U256::ONE)? {
            return Ok(());
        }
        let (mut low, mut high) = (U256::ONE, old);
        // If neither half nor one less still fails, the value is magic and is not worth bisecting.
        if old > U256::from(2) && !set(old >> 1)? && !set(old - U256::ONE)? {
            return Ok(());
        }
        while high > low + U256::ONE {
            let wide = high.bit_len() > low.bit_len() + 1;
            let middle = if wide {
                U256::ONE << (low.bit_len().midpoint(high.bit_len()) - 1).max(low.bit_len())
            } else {
                low + ((high - low) >> 1)
            };
            if set(middle)? { high = middle } else { low = middle }
        }
        Ok(())
    }

    fn parameters(&self, step: &Step) -> Vec<Parameter> {
        let words = Parameter::words(step, self.targets).into_iter();
        let words = words.filter(|word| word.kind() != WordKind::Position).take(32);
        words
            .chain([Parameter::Value, Parameter::Time])
            .chain((!self.keeps_senders).then_some(Parameter::Sender))
            .collect()
    }
}

fn cut(step: &mut Step, to: fn(usize) -> usize) {
    let length = to(step.input.len());
    step.input.truncate(length);
}

fn is_amount(parameter: Parameter) -> bool {
    parameter.kind() != WordKind::Address
}
