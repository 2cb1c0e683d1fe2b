//! A real transaction with a port in place of the deployed code.

mod compare;
mod gas;
mod judge;
mod parting;
mod summary;
mod survey;
mod trace;
pub(crate) mod tracer;
mod twins;

use std::collections::BTreeSet;

pub use self::compare::Findings;
pub(crate) use self::compare::effects_agree;
pub use self::gas::{FunctionGas, GasProfile, Headroom, OpcodeGas};
pub use self::judge::Fault;
pub(crate) use self::judge::Judge;
pub use self::parting::{Alignment, Row};
pub use self::summary::Summary;
pub(crate) use self::survey::Covering;
pub use self::survey::Survey;
pub use self::trace::{End, Frame, Reader, Reading, Trace};
use self::tracer::{Setup, Steps};
use crate::entry_point::EntryPoint;
use crate::error::Result;
use crate::exec::Payment;
use crate::outcome::Sides;
use crate::port::{Port, Sites, Unplaced};
use crate::recording::Case;
use crate::replay::Mismatch;
use crate::verdict::Verdict;
use crate::world::Unknown;

/// What came of shadowing one transaction.
#[derive(Debug)]
pub enum Shadow {
    /// The deployed code itself does not replay it, so it says nothing about the port.
    Unreplayable(Mismatch),
    /// The port's constructor or migration read state that the recording lacks.
    Unprepared(Vec<Unknown>),
    /// Both codes ran.
    Judged(Box<Judged>),
}

/// Two runs of a transaction, and the verdict on them.
#[derive(Debug)]
pub struct Judged {
    /// The verdict.
    pub verdict: Result<Pass, Fault>,
    /// The runs as they would happen on the chain.
    pub runs: Sides<Trace>,
    /// The runs of the experiment that showed the fault, if one did.
    pub experiment: Option<Sides<Trace>>,
    /// The positions, among the port's accepted differences, of those that were needed.
    pub accepted: BTreeSet<usize>,
    /// What the port's runs took for empty without knowing.
    pub guessed: BTreeSet<Unknown>,
    /// The port's entry points that its migration called.
    pub(crate) migrations: Vec<EntryPoint>,
}

/// The ways to pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pass {
    /// All is the same but the gas.
    Identical,
    /// It differs only because these contracts read the gas left or the port's code.
    Settled(Vec<Reader>),
    /// The deployed code ran out of gas and the port did not. With ample gas they agree.
    Rescued,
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
    let faithful = Setup::faithful(case, port.target);
    let deployed = faithful.run_with(steps.expected)?;
    if let Some(mismatch) = Mismatch::of(case, &deployed.run) {
        return Ok(Shadow::Unreplayable(mismatch));
    }
    let placement = match port.place(faithful, &Sites::of(&deployed.frames)) {
        Ok(placement) => placement,
        Err(Unplaced { error, lacks }) if lacks.is_empty() => return Err(error),
        Err(Unplaced { lacks, .. }) => return Ok(Shadow::Unprepared(lacks)),
    };
    let setup = Setup { payment: Payment::AsFor(deployed.run.outcome.gas_used), ..faithful };
    let port_world = placement.migrated.as_ref().unwrap_or(setup.world);
    let judge = Judge { setup, port_world, placement: &placement, accepts: &port.accepts };
    Ok(Shadow::Judged(Box::new(judge.judge(deployed, steps.actual)?)))
}

impl Shadow {
    /// The state that a node could supply for a verdict, or for a surer one.
    pub(crate) fn lacks(&self) -> Vec<Unknown> {
        match self {
            Self::Unreplayable(mismatch) => mismatch.lacks(),
            Self::Unprepared(unknown) => unknown.clone(),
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
            Self::Unreplayable(_) | Self::Unprepared(_) => Verdict::Incomplete,
        }
    }
}

impl Judged {
    /// The runs that the verdict rests on.
    pub(crate) fn decisive(&self) -> &Sides<Trace> {
        self.experiment.as_ref().unwrap_or(&self.runs)
    }
}
