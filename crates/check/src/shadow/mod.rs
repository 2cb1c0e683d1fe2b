//! A real transaction with a port in place of the deployed code.

mod gas;
mod runner;
mod summary;

use shadowtest_evm::exec::Payment;
use shadowtest_evm::{Result, Sides, Unknown};
use shadowtest_recording::{Case, Mismatch};

pub use self::gas::{FunctionGas, GasProfile, Headroom, OpcodeGas};
pub(crate) use self::runner::CoverageListener;
pub use self::runner::ShadowRunner;
pub use self::summary::Summary;
use crate::judge::{Fault, Judge, Judged, Pass, Worlds};
use crate::port::{Port, Sites, Unplaced};
use crate::trace::{RunSetup, Steps};
use crate::verdict::Verdict;

/// What came of shadowing one transaction.
#[derive(Debug)]
pub enum Shadow {
    /// The deployed code itself does not replay it, so it says nothing about the port.
    Unreplayable(Mismatch),
    /// The port's constructor or migration read state that the recording lacks.
    PlacementLacksState(Vec<Unknown>),
    /// Both codes ran.
    Judged(Box<Judged>),
}

/// Runs a transaction with the deployed code and with the port, and judges the difference.
pub fn shadow(case: &Case, port: &Port) -> Result<Shadow> {
    shadow_with(case, port, Sides::new(None, None))
}

/// As [`shadow`], with a listener to the instructions of each code in its first run.
pub(crate) fn shadow_with(
    case: &Case,
    port: &Port,
    steps: Sides<Option<&mut (dyn Steps + '_)>>,
) -> Result<Shadow> {
    let faithful = RunSetup::faithful(case, port.target);
    let deployed = faithful.run_with(steps.expected)?;
    if let Some(mismatch) = Mismatch::of(case, &deployed.run) {
        return Ok(Shadow::Unreplayable(mismatch));
    }
    let placement = match port.place(faithful, &Sites::of(&deployed.frames)) {
        Ok(placement) => placement,
        Err(Unplaced { error, lacks }) if lacks.is_empty() => return Err(error),
        Err(Unplaced { lacks, .. }) => return Ok(Shadow::PlacementLacksState(lacks)),
    };
    let setup = RunSetup { payment: Payment::AsFor(deployed.run.outcome.gas_used), ..faithful };
    let worlds = &Worlds::new(setup.world, &placement);
    let judge = Judge { setup, worlds, placement: &placement, accepts: &port.accepts };
    Ok(Shadow::Judged(Box::new(judge.judge(deployed, steps.actual)?)))
}

impl Shadow {
    /// The state that a node could supply for a verdict, or for a surer one.
    pub(crate) fn lacks(&self) -> Vec<Unknown> {
        match self {
            Self::Unreplayable(mismatch) => mismatch.lacks(),
            Self::PlacementLacksState(unknown) => unknown.clone(),
            Self::Judged(judged) if judged.verdict == Ok(Pass::Rescued) => Vec::new(),
            Self::Judged(judged) => judged.guessed.iter().copied().collect(),
        }
    }

    /// What it says of the port.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Judged(judged) => match judged.verdict {
                Ok(_) => Verdict::Passed,
                Err(Fault::Unknown(_)) => Verdict::Incomplete,
                Err(_) => Verdict::Differs,
            },
            Self::Unreplayable(_) | Self::PlacementLacksState(_) => Verdict::Incomplete,
        }
    }
}
