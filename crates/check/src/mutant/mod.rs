//! Planted changes, which measure whether the checks would have noticed a fault.

mod baseline;
mod bytecode;
mod lexer;
mod runner;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use shadowtest_evm::{Error, Result};

pub(crate) use self::baseline::Baseline;
pub(crate) use self::runner::MutantRunner;
use crate::build::{Artifact, CodeSource};
use crate::port::{CodePatch, Port};

/// The `[port.NAME.mutants]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MutantSpec {
    /// How many to try. With none, there are no mutant trials.
    pub count: Option<u64>,
    /// What is changed.
    #[serde(default)]
    pub kind: MutantKind,
    /// The mutants that behave like the port, by name, each with the reason.
    #[serde(default)]
    pub equivalent: BTreeMap<String, String>,
}

/// What a mutant changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MutantKind {
    /// One instruction.
    #[default]
    Bytecode,
    /// One operator, after which the port is built again.
    Source,
}

/// A port with one change.
#[derive(Clone, Debug)]
pub struct Mutant {
    /// The mutant's part of the name of its trial.
    pub name: String,
    /// Where the change is, and the code before and after it.
    pub diff: String,
    /// The offsets of the port's instructions that the change is in, as far as they are known.
    offsets: Vec<usize>,
    change: Change,
}

#[derive(Clone, Debug)]
enum Change {
    Patch(CodePatch),
    Rebuilt(Box<Artifact>),
}

/// What became of a mutant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MutantOutcome {
    /// The checks noticed.
    Caught(CaughtBy),
    /// The change ran, and nothing noticed.
    Missed,
    /// No input runs the change.
    Unreached,
    /// Nothing noticed, and the manifest gives this reason why nothing could.
    Equivalent(String),
    /// It is proved to do what the port does.
    ProvedEqual,
}

/// The check that caught a mutant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CaughtBy {
    /// A shadowed transaction.
    RealTraffic,
    /// A generated call.
    Fuzzing,
    /// One of the port's invariants.
    Invariant,
    /// A mutated real transaction.
    MutatedTransaction,
    /// A call that a proof found.
    Proof,
}

/// Counts of mutants by their outcome.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Score {
    /// Caught mutants, by the check that caught them.
    pub caught: BTreeMap<CaughtBy, usize>,
    /// Mutants whose change ran and was not noticed.
    pub missed: usize,
    /// Mutants whose change never ran.
    pub unreached: usize,
    /// Mutants that are proved equivalent, or that the manifest marks so.
    pub equivalent: usize,
    /// How many of those are proved.
    pub proved_equal: usize,
    /// The manifest's marks of equivalence that are out of date.
    pub stale_marks: BTreeMap<String, Staleness>,
}

/// How a mark of equivalence has turned out to be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staleness {
    /// The port has no mutant of that name.
    NoSuchMutant,
    /// A check has told that mutant from the port.
    Caught,
}

impl MutantSpec {
    pub(crate) fn count(&self) -> u64 {
        self.count.unwrap_or(0)
    }
}

impl Mutant {
    /// As many mutants of `port` as `spec` asks for and there are, spread evenly over its code.
    pub(crate) fn generate(spec: &MutantSpec, code: &CodeSource, port: &Port) -> Result<Vec<Self>> {
        let count = spec.count().try_into().unwrap_or(usize::MAX);
        match (spec.kind, code) {
            _ if count == 0 => Ok(Vec::new()),
            (MutantKind::Bytecode, _) => bytecode::mutants(&port.artifact, count),
            (MutantKind::Source, CodeSource::Build(build)) => {
                source::mutants(build, &port.artifact, count)
            }
            (MutantKind::Source, CodeSource::File(_)) => Err(Error::Config(format!(
                "source mutants need a `build`, and port `{}` is ready code",
                port.name
            ))),
        }
    }

    /// The names that `spec` marks as equivalent, and that no mutant of `port` has, of either kind.
    pub(crate) fn stale_marks(
        spec: &MutantSpec,
        code: &CodeSource,
        port: &Port,
    ) -> Result<Vec<String>> {
        let mut stale: BTreeSet<_> = spec.equivalent.keys().cloned().collect();
        if !stale.is_empty() {
            bytecode::names(&port.artifact).for_each(|name| _ = stale.remove(&name));
        }
        if let (CodeSource::Build(build), false) = (code, stale.is_empty()) {
            source::names(build)?.iter().for_each(|name| _ = stale.remove(name));
        }
        Ok(stale.into_iter().collect())
    }

    /// The offset of the one instruction that it changes, if it is a bytecode mutant.
    pub(crate) fn instruction(&self) -> Option<usize> {
        self.offsets.first().copied().filter(|_| matches!(self.change, Change::Patch(_)))
    }

    /// The port with this change.
    pub(crate) fn apply(&self, port: &Port) -> Port {
        match &self.change {
            Change::Patch(patch) => port.patched(patch.clone()),
            Change::Rebuilt(artifact) => port.rebuilt(Artifact::clone(artifact)),
        }
    }
}

/// All positions below `length`, ordered so that every prefix is spread evenly over the range.
fn spread(length: usize) -> impl Iterator<Item = usize> {
    let bits = length.next_power_of_two().trailing_zeros();
    let reversed =
        (0..1_u64 << bits).map(move |at| at.reverse_bits().checked_shr(64 - bits).unwrap_or(0));
    itertools::Itertools::unique(
        reversed.map(move |fraction| ((fraction * length as u64) >> bits) as usize),
    )
    .take(length)
}

impl Score {
    /// Counts a mutant.
    pub(crate) fn add(&mut self, outcome: &MutantOutcome) {
        *match outcome {
            MutantOutcome::Caught(caught_by) => self.caught.entry(*caught_by).or_default(),
            MutantOutcome::Missed => &mut self.missed,
            MutantOutcome::Unreached => &mut self.unreached,
            MutantOutcome::Equivalent(_) | MutantOutcome::ProvedEqual => &mut self.equivalent,
        } += 1;
        self.proved_equal += usize::from(*outcome == MutantOutcome::ProvedEqual);
    }

    /// The caught mutants, out of all that are not equivalent.
    pub fn ratio(&self) -> crate::coverage::Ratio {
        let part = self.caught.values().sum();
        crate::coverage::Ratio { part, whole: part + self.missed + self.unreached }
    }
}

impl fmt::Display for Staleness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoSuchMutant => "names no mutant",
            Self::Caught => "names a mutant that is caught",
        })
    }
}

impl fmt::Display for CaughtBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RealTraffic => "real traffic",
            Self::Fuzzing => "fuzzing",
            Self::Invariant => "an invariant",
            Self::MutatedTransaction => "a mutated real transaction",
            Self::Proof => "proof",
        })
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    #[test]
    fn every_beginning_of_a_spread_is_even() {
        for length in (0..70).chain([1000, 4097]) {
            let order = super::spread(length).collect_vec();
            assert!(order.iter().copied().sorted().eq(0..length));
            for taken in 1..length.min(64) {
                let ends = order[..taken].iter().copied().sorted().chain([length]);
                let widest = ends.tuple_windows().map(|(a, b)| b - a).max().unwrap();
                assert!(widest <= 2 * length / taken + 1, "{taken} of {length}");
            }
        }
    }
}
