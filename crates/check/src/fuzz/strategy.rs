//! The fuzzer's calls and its shrinking, as proptest strategies.

use std::sync::Arc;

use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, Bytes};
use proptest::prelude::Rng as _;
use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use shadowtest_evm::bytecode;

use super::Step;
use super::generate::{Callees, Dictionary, Generator};
use super::initial_state::FIRST_TIMESTAMP;
use super::rng::Rng;
use super::shrink::shrink;
use super::targets::FuzzTargets;
use crate::code::Program;

/// A strategy for sequences of well-formed calls of one contract.
#[derive(Clone, Debug)]
pub struct Sequences {
    targets: Arc<FuzzTargets>,
    contract: Address,
    steps: usize,
}

/// A sequence from [`Sequences`], which shrinks as a failure of the fuzzer does.
#[derive(Clone, Debug)]
pub struct SequenceTree {
    targets: Arc<FuzzTargets>,
    first: Vec<Step>,
    /// Whether each change so far still failed. The shrinker is run again on them to find the next.
    verdicts: Vec<bool>,
    current: Vec<Step>,
    is_on_trial: bool,
}

impl Sequences {
    /// Up to 25 calls of `contract`, whose functions are those in its runtime `code` and its `abi`.
    pub fn of(contract: Address, code: Bytes, abi: &JsonAbi) -> Self {
        let mut targets = FuzzTargets::default();
        targets.add(contract, abi.functions(), &[Program::new(&bytecode(code))]);
        targets.own = targets.functions.len();
        Self { targets: targets.into(), contract, steps: 25 }
    }

    /// Sequences of up to this many calls, and at least one.
    #[must_use]
    pub fn steps(self, steps: usize) -> Self {
        Self { steps, ..self }
    }

    /// A strategy for single calls.
    pub fn calls(self) -> impl Strategy<Value = Step> {
        self.steps(1).prop_map(|mut steps| steps.remove(0))
    }
}

impl Strategy for Sequences {
    type Tree = SequenceTree;
    type Value = Vec<Step>;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let (mut rng, mut steps) = (Rng::new(runner.rng().next_u64()), Vec::<Step>::new());
        for _ in 0..=rng.below(self.steps) {
            let time = steps.last().map_or(0, |last| last.time);
            let (function, pays) = (rng.pick(&self.targets.functions), rng.one_in(10));
            let mut generator = Generator {
                rng: &mut rng,
                targets: &self.targets,
                dictionary: &Dictionary::default(),
                stored: &[],
                contract: self.contract,
                now: FIRST_TIMESTAMP + time,
                history: &steps,
                goal: None,
                callees: &Callees::default(),
                is_tame: false,
                parties: Default::default(),
            };
            let mut step = Step { time: time + generator.wait(), ..generator.step(function, pays) };
            if let Some(last) = steps.last().filter(|_| generator.rng.one_in(4)) {
                generator.follow(last, &mut step);
            }
            steps.push(step);
        }
        let (targets, current) = (self.targets.clone(), steps.clone());
        Ok(SequenceTree {
            targets,
            first: steps,
            verdicts: Vec::new(),
            current,
            is_on_trial: false,
        })
    }
}

impl SequenceTree {
    /// Moves on to the next change, given whether the last `failed`, or else to the result.
    fn advance(&mut self, failed: bool) -> bool {
        self.verdicts.extend(self.is_on_trial.then_some(failed));
        let mut verdicts = self.verdicts.iter().copied();
        let mut fails = |steps: &mut Vec<Step>| verdicts.next().ok_or_else(|| steps.clone());
        let next = shrink(self.first.clone(), &self.targets, false, &mut fails);
        self.is_on_trial = next.is_err();
        self.current = next.unwrap_or_else(|change| change);
        self.is_on_trial
    }
}

impl ValueTree for SequenceTree {
    type Value = Vec<Step>;

    fn current(&self) -> Vec<Step> {
        self.current.clone()
    }

    fn simplify(&mut self) -> bool {
        self.advance(true)
    }

    fn complicate(&mut self) -> bool {
        // Going back to the result is a change too, which a strategy around this one must see.
        let was_on_trial = self.is_on_trial;
        self.advance(false);
        was_on_trial
    }
}
