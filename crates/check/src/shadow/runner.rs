//! Shadowing recorded transactions with one port, and measuring what ran.

use std::sync::Arc;

use alloy_primitives::Selector;
use rayon::prelude::*;
use shadowtest_evm::{Result, Sides, World};
use shadowtest_recording::{Backfill, Case, Stored};

use super::gas::OpcodeGas;
use super::summary::Summary;
use super::{Shadow, shadow_with};
use crate::coverage::Coverage;
use crate::entry_point::EntryPoint;
use crate::judge::Pass;
use crate::port::Port;
use crate::trace::{Frame, Steps};

/// A port, and where it gets the state that recordings lack.
#[derive(Debug)]
pub struct ShadowRunner {
    /// The port.
    pub port: Arc<Port>,
    backfill: Arc<Backfill>,
}

/// Notes what runs of one side's code.
pub(crate) struct CoverageListener<'a> {
    pub(crate) coverage: Coverage,
    world: &'a World,
    port: Option<&'a Port>,
    known: bool,
}

impl ShadowRunner {
    /// Makes a runner without running anything yet.
    pub fn new(port: Arc<Port>, backfill: Arc<Backfill>) -> Self {
        Self { port, backfill }
    }

    /// Shadows the transaction at `position`, with any state that it lacks.
    pub fn shadow(&self, stored: &Stored, position: usize) -> Result<(Case, Shadow, Summary)> {
        let (case, (shadow, coverage)) = self.run(stored, position)?;
        let summary = match &shadow {
            Shadow::Judged(judged) => Summary::of(&case, judged, coverage),
            _ => Summary::of_unchecked(),
        };
        Ok((case, shadow, summary))
    }

    fn run(&self, stored: &Stored, position: usize) -> Result<(Case, (Shadow, Sides<Coverage>))> {
        stored.case(position).and_then(|mut case| {
            let found = self.backfill.complete(stored, &mut case, |case| {
                let covering = |port| CoverageListener::new(&case.recorded.pre, port);
                let (mut deployed, mut port) = (covering(None), covering(Some(&*self.port)));
                let shadow = shadow_with(
                    case,
                    &self.port,
                    Sides::new(Some(&mut deployed), Some(&mut port)),
                )?;
                let lacks = shadow.lacks();
                Ok(((shadow, Sides::new(deployed.coverage, port.coverage)), lacks))
            })?;
            Ok((case, found))
        })
    }

    /// The gas of one function by instruction, in the transactions that the port leaves identical.
    pub(crate) fn opcode_gas(
        &self,
        transactions: Vec<(&Stored, usize)>,
        selector: Option<Selector>,
    ) -> Sides<OpcodeGas> {
        let none = || Sides::new(OpcodeGas::new(selector), OpcodeGas::new(selector));
        let measure = |(stored, position): (&Stored, usize)| {
            let measured = self.backfill.complete(stored, &mut stored.case(position).ok()?, |case| {
                let mut gas = none();
                let shadow = shadow_with(case, &self.port, Sides::new(Some(&mut gas.expected), Some(&mut gas.actual)))?;
                let identical = matches!(&shadow, Shadow::Judged(judged) if judged.verdict == Ok(Pass::Identical));
                Ok((identical.then_some(gas), shadow.lacks()))
            });
            measured.ok()?
        };
        transactions.into_par_iter().filter_map(measure).reduce(none, |mut sum, gas| {
            sum.expected.merge(&gas.expected);
            sum.actual.merge(&gas.actual);
            sum
        })
    }
}

impl<'a> CoverageListener<'a> {
    /// For the port if there is one, or else for the deployed code.
    pub(crate) fn new(world: &'a World, port: Option<&'a Port>) -> Self {
        Self { coverage: Coverage::default(), world, port, known: false }
    }
}

impl Steps for CoverageListener<'_> {
    fn enter(&mut self, frame: &Frame) {
        let deployed = || self.world.code_of(frame.call.code?);
        let code = self.port.map(|port| &port.artifact.runtime).or_else(deployed);
        let entry = EntryPoint::of(&frame.call.input);
        self.known = code.inspect(|code| self.coverage.enter(code, Some(entry))).is_some();
    }

    fn step(&mut self, pc: usize, opcode: u8, _: u64, next: usize) {
        if self.known {
            self.coverage.step(pc, opcode, next);
        }
    }
}
