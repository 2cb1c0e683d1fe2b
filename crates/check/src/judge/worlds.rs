//! The state of both codes, which the judge runs them on and which carries over between calls.

use std::borrow::Cow;

use alloy_primitives::{Address, U256};
use shadowtest_evm::{Outcome, Sides, Transient, Unknown, World};

use crate::trace::Placement;

/// The state of both sides. They share one world for as long as nothing sets them apart.
#[derive(Clone, Debug)]
pub(crate) struct Worlds<'a> {
    deployed: Cow<'a, World>,
    port: Option<Cow<'a, World>>,
    pub(crate) open: Option<OpenTransaction>,
}

/// What a call has left in transient storage. A next call with the same time and origin is in the
/// same transaction, and so finds it there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OpenTransaction {
    pub(crate) time: u64,
    pub(crate) origin: Address,
    pub(crate) transient: Sides<Vec<Transient>>,
}

impl<'a> Worlds<'a> {
    /// `world` for the deployed code, and what the migration has made of it for the port.
    pub(crate) fn new(world: &'a World, placement: &'a Placement) -> Self {
        let port = placement.migrated.as_ref().map(Cow::Borrowed);
        Self { deployed: Cow::Borrowed(world), port, open: None }
    }

    pub(crate) fn into_owned(self) -> Worlds<'static> {
        let own = |world: Cow<'_, World>| Cow::Owned(world.into_owned());
        Worlds { deployed: own(self.deployed), port: self.port.map(own), open: self.open }
    }

    pub(crate) fn deployed(&self) -> &World {
        &self.deployed
    }

    pub(crate) fn port(&self) -> &World {
        self.port.as_ref().unwrap_or(&self.deployed)
    }

    /// The deployed code's world, and then the port's if it has its own.
    pub(crate) fn each_mut(&mut self) -> impl Iterator<Item = &mut World> {
        std::iter::once(&mut self.deployed).chain(&mut self.port).map(Cow::to_mut)
    }

    /// Gives the port a world of its own, so that the two can drift apart.
    pub(crate) fn split(&mut self) {
        self.port.get_or_insert_with(|| self.deployed.clone());
    }

    /// Makes up a value, on each side that does not know it.
    pub(crate) fn assume(&mut self, unknown: Unknown, value: U256) {
        self.each_mut().for_each(|world| world.assume(unknown, value));
    }

    /// Moves each side past its run of a call.
    pub(crate) fn apply(&mut self, outcomes: Sides<&Outcome>, open: Option<OpenTransaction>) {
        if open.as_ref().is_some_and(|open| open.transient.expected != open.transient.actual) {
            self.split();
        }
        self.open = open;
        let outcomes = [outcomes.expected, outcomes.actual];
        self.each_mut().zip(outcomes).for_each(|(world, outcome)| world.apply(outcome));
    }

    /// Sets the transient storage for a call. One that starts a transaction finds `opening` there.
    pub(crate) fn begin_call(&mut self, joins: bool, opening: &Vec<Transient>) {
        let open = self.open.as_ref().filter(|_| joins).map(|open| &open.transient);
        let words = open.map_or([opening; 2], |open| [&open.expected, &open.actual]);
        for (world, words) in std::iter::once(&mut self.deployed).chain(&mut self.port).zip(words) {
            world.to_mut().transient.clone_from(words);
        }
    }
}
