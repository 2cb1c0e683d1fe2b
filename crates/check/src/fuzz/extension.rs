//! What a port's author adds in Rust: invariants, and strategies for calls.

use std::fmt;
use std::sync::Arc;

use alloy_primitives::{Address, Bytes, U256};
use shadowtest_evm::exec::Payment;
use shadowtest_evm::{EvmEnv, Field, Outcome, World, exec};

use super::Step;
use super::actors::{ACTORS, address_of};
use crate::port::free_call;

type Invariant = dyn Fn(&Transition<'_>) -> bool + Send + Sync;

/// Draws calls for a scene from 16 random bytes.
type DrawCalls = dyn Fn(&Scene<'_>, &[u8]) -> Result<Vec<Step>, String> + Send + Sync;

/// Invariants and strategies for one port.
#[derive(Clone, Default)]
pub struct Extension {
    invariants: Vec<(String, Arc<Invariant>)>,
    pub(super) strategies: Vec<Arc<DrawCalls>>,
}

/// A world between two calls.
#[derive(Clone, Copy, Debug)]
pub struct Scene<'a> {
    /// The account that the port replaces.
    pub contract: Address,
    pub(super) world: &'a World,
    pub(super) env: &'a EvmEnv,
}

/// One call as the port ran it.
#[derive(Clone, Copy, Debug)]
pub struct Transition<'a> {
    /// The call.
    pub step: &'a Step,
    /// The world before the call.
    pub before: Scene<'a>,
    /// The effects of the call.
    pub outcome: &'a Outcome,
    /// What the call returned or reverted with.
    pub output: &'a Bytes,
}

impl Extension {
    /// Adds a condition that must hold after every call that reaches the port.
    #[must_use]
    pub fn invariant(
        mut self,
        name: impl Into<String>,
        holds: impl Fn(&Transition<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.invariants.push((name.into(), Arc::new(holds)));
        self
    }

    /// Adds a strategy for calls that are made one after the other. The fuzzer draws from it now
    /// and then, among its own calls, and sets the time of each call.
    #[cfg(feature = "strategies")]
    #[must_use]
    pub fn strategy<S>(mut self, calls: impl Fn(&Scene<'_>) -> S + Send + Sync + 'static) -> Self
    where
        S: proptest::strategy::Strategy<Value = Vec<Step>> + 'static,
    {
        use proptest::strategy::ValueTree;
        use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

        self.strategies.push(Arc::new(move |scene, seed| {
            let rng = TestRng::from_seed(RngAlgorithm::XorShift, seed);
            let tree = calls(scene).new_tree(&mut TestRunner::new_with_rng(Config::default(), rng));
            Ok(tree.map_err(|reason| reason.to_string())?.current())
        }));
        self
    }

    pub(crate) fn invariants(&self) -> impl Iterator<Item = &str> {
        self.invariants.iter().map(|(name, _)| name.as_str())
    }

    pub(super) fn broken_invariant(&self, transition: &Transition<'_>) -> Option<String> {
        self.invariants.iter().find(|(_, holds)| !holds(transition)).map(|(name, _)| name.clone())
    }
}

impl Scene<'_> {
    /// The address of an actor, or of a manifest's account that has no `address` of its own.
    pub fn account(&self, name: &str) -> Address {
        ACTORS
            .iter()
            .find(|actor| actor.name == name)
            .map_or_else(|| address_of(name), |actor| actor.address)
    }

    /// A slot of the contract.
    pub fn slot(&self, slot: u64) -> U256 {
        self.word(self.contract, Field::Slot(U256::from(slot)))
    }

    /// Any word of any account.
    pub fn word(&self, address: Address, field: Field) -> U256 {
        self.world.word((address, field)).unwrap_or_default()
    }

    /// What a call returns, with the deployed code in place. `None` if it fails.
    pub fn call(&self, to: Address, input: impl Into<Bytes>) -> Option<Bytes> {
        let tx = free_call(Address::ZERO, to, input.into());
        let run = exec::run(self.world, self.env, &tx, None, Payment::Free(Address::ZERO)).ok()?;
        (run.outcome.success == Some(true)).then_some(run.output)
    }
}

impl<'a> Transition<'a> {
    pub(super) fn new(
        step: &'a Step,
        contract: Address,
        world: &'a World,
        outcome: &'a Outcome,
        output: &'a Bytes,
        env: &'a EvmEnv,
    ) -> Self {
        Self { step, before: Scene { contract, world, env }, outcome, output }
    }

    /// Whether the call succeeded.
    pub fn succeeded(&self) -> bool {
        self.outcome.success == Some(true)
    }

    /// A slot of the contract after the call.
    pub fn slot(&self, slot: u64) -> U256 {
        self.word(self.before.contract, Field::Slot(U256::from(slot)))
    }

    /// Any word of any account after the call.
    pub fn word(&self, address: Address, field: Field) -> U256 {
        self.outcome.written((address, field)).unwrap_or_else(|| self.before.word(address, field))
    }
}

impl fmt::Debug for Extension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.invariants()).finish_non_exhaustive()
    }
}
