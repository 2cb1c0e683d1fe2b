//! A port's totals over many transactions.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{Pass, Reader, Shadow};
use crate::outcome::Sides;
use crate::port::Port;
use crate::report::count;

/// The largest code that mainnet lets a contract have (EIP-170).
const MAX_CODE_BYTES: usize = 24_576;

/// A port's totals, which do not depend on the order in which transactions are added.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// Transactions that load the replaced code.
    pub transactions: usize,
    /// Those of them in which the port ran.
    pub ran: usize,
    /// Those that passed with nothing changed but gas and accepted differences.
    pub identical: usize,
    /// Those that passed by experiment.
    pub settled: usize,
    /// Those that the deployed code lacked the gas for.
    pub rescued: usize,
    /// Those that failed through the port's fault.
    pub different: usize,
    /// The number of transactions that each reader changed.
    pub readers: BTreeMap<Reader, usize>,
    /// The number of transactions that needed each accepted difference, by its position.
    pub accepted: BTreeMap<usize, usize>,
    /// The gas of the identical transactions in which the port ran.
    pub gas: Sides<u64>,
}

impl Summary {
    /// Counts a transaction. `None` is one that could not be run.
    pub fn add(&mut self, shadow: Option<&Shadow>) {
        self.transactions += 1;
        let Some(Shadow::Judged(judged)) = shadow else { return };
        let ran = judged.runs.actual.frames.iter().any(|frame| frame.replaced);
        self.ran += usize::from(ran);
        match &judged.verdict {
            Ok(Pass::Identical) => self.identical += 1,
            Ok(Pass::Settled(readers)) => {
                self.settled += 1;
                readers.iter().for_each(|reader| *self.readers.entry(*reader).or_default() += 1);
            }
            Ok(Pass::Rescued) => self.rescued += 1,
            Err(_) => self.different += 1,
        }
        if ran && judged.verdict == Ok(Pass::Identical) {
            self.gas.expected += judged.runs.expected.run.outcome.gas_used;
            self.gas.actual += judged.runs.actual.run.outcome.gas_used;
        }
        judged.accepted.iter().for_each(|at| *self.accepted.entry(*at).or_default() += 1);
    }

    /// Transactions on which there is no verdict, for lack of state or of a sound recording.
    pub fn unchecked(&self) -> usize {
        self.transactions - self.identical - self.settled - self.rescued - self.different
    }

    /// A few lines for the end of a run.
    pub fn text(&self, port: &Port) -> String {
        let mut text = format!("port {} replaces {}\n", port.name, port.target);
        let mut line = |line: String| _ = writeln!(text, "  {line}");
        line(format!(
            "{} transactions load it, {} ran the port",
            count(self.transactions),
            count(self.ran)
        ));
        line(format!(
            "{} identical, {} settled, {} rescued, {} different, {} unchecked",
            count(self.identical),
            count(self.settled),
            count(self.rescued),
            count(self.different),
            count(self.unchecked())
        ));
        for (reader, transactions) in &self.readers {
            line(format!("settled in {}: {reader}", count(transactions)));
        }
        for (position, accept) in port.accepts.iter().enumerate() {
            line(match self.accepted.get(&position) {
                Some(transactions) => {
                    format!("accepted in {}: {accept} ({})", count(transactions), accept.reason)
                }
                None => format!("accepted but matches nothing: {accept}"),
            });
        }
        if let Sides { expected: deployed @ 1.., actual } = self.gas {
            let change = 100.0 * (actual as f64 / deployed as f64 - 1.0);
            line(format!(
                "gas: {} deployed, {} with the port ({change:+.2}%)",
                count(deployed),
                count(actual)
            ));
        }
        if let size @ MAX_CODE_BYTES.. = port.artifact.runtime.len().saturating_sub(1) {
            line(format!(
                "warning: {} bytes of code is over mainnet's limit of {}",
                count(size + 1),
                count(MAX_CODE_BYTES)
            ));
        }
        text
    }
}
