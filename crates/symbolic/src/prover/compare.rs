//! Whether the two codes have done the same. This is the judge's comparison, on terms.

use alloy_primitives::{U256, keccak256};
use itertools::Itertools;
use revm::bytecode::opcode::STATICCALL;

use crate::data::Data;
use crate::machine::{Call, Log, Machine, Status};
use crate::outcome::Aspect;
use crate::path::{Path, Stop};
use crate::problem::Tolerance;
use crate::term::{FALSE, TRUE, Term};

pub(super) struct Comparison<'a> {
    pub(super) path: &'a Path<'a>,
    pub(super) tolerance: &'a Tolerance,
    pub(super) machines: &'a [Machine<'a>; 2],
    /// Stands for any position in data that is compared.
    pub(super) index: Term,
}

impl Comparison<'_> {
    /// How the calls differ that both machines are about to make.
    pub(super) fn of_calls(&self) -> Result<Option<Aspect>, Stop> {
        let [Status::Calling(a), Status::Calling(b)] =
            self.machines.each_ref().map(|it| &it.status)
        else {
            return Ok(Some(Aspect::Calls));
        };
        // A callee that cannot log cannot come between logs either.
        let logs = || if a.opcode == STATICCALL { Ok(FALSE) } else { self.logs() };
        Ok(match () {
            () if self.holds(self.calls(a, b)?)? => Some(Aspect::Calls),
            () if self.holds(self.storage())? || self.holds(logs()?)? => Some(Aspect::StateAtCall),
            () => None,
        })
    }

    /// How the machines' ends differ. If they have `parted`, a success keeps that difference.
    pub(super) fn of_ends(&self, parted: Option<Aspect>) -> Result<Option<Aspect>, Stop> {
        let [first, second] = self.machines;
        Ok(match (&first.status, &second.status) {
            (Status::Returned(a), Status::Returned(b)) => match () {
                () if parted.is_some() => parted,
                () if self.holds(self.storage())? => Some(Aspect::Storage),
                () if self.holds(self.logs()?)? => Some(Aspect::Logs),
                () if !self.tolerance.returns && self.holds(self.data(a, b)?)? => {
                    Some(Aspect::Output)
                }
                () => (second.effects.has_written && !first.effects.has_written)
                    .then_some(Aspect::Static),
            },
            (Status::Returned(_), _) | (_, Status::Returned(_)) => Some(Aspect::Status),
            (Status::Halted | Status::Exhausted, Status::Halted | Status::Exhausted) => None,
            (_, Status::Reverted(_) | Status::Halted) if self.tolerance.revert => None,
            (Status::Reverted(a), Status::Reverted(b)) => {
                self.holds(self.reasons(a, b)?)?.then_some(Aspect::Output)
            }
            _ => Some(Aspect::Status),
        })
    }

    fn holds(&self, difference: Term) -> Result<bool, Stop> {
        Ok(!self.path.decide(self.path.terms.not(difference), Stop::Ask)?)
    }

    fn words(&self, a: Term, b: Term) -> Term {
        self.path.terms.ne(self.path.simplify(a), self.path.simplify(b))
    }

    fn data(&self, a: &Data, b: &Data) -> Result<Term, Stop> {
        a.differs(b, self.path, self.index)
    }

    fn calls(&self, a: &Call, b: &Call) -> Result<Term, Stop> {
        let gas = match (a.gas, b.gas) {
            _ if a.opcode != b.opcode => return Ok(TRUE),
            (Some(a), Some(b)) => self.words(a, b),
            (None, None) => FALSE,
            _ => return Ok(TRUE),
        };
        let input = self.data(&a.input, &b.input)?;
        Ok(self.path.terms.any([gas, self.words(a.to, b.to), self.words(a.value, b.value), input]))
    }

    fn storage(&self) -> Term {
        let [a, b] = self.machines.each_ref().map(|it| &it.effects);
        let spaces = [(&a.storage, &b.storage), (&a.transient, &b.transient)];
        self.path.terms.any(spaces.map(|(a, b)| a.differs(b, self.path, self.tolerance)))
    }

    fn logs(&self) -> Result<Term, Stop> {
        let terms = self.path.terms;
        let counts = |log: &&Log| {
            let event = log.topics.first().and_then(|it| terms.value(self.path.simplify(*it)));
            event.is_none_or(|event| !self.tolerance.events.contains(&event.into()))
        };
        let [a, b] =
            self.machines.each_ref().map(|it| it.effects.logs.iter().filter(counts).collect_vec());
        if !a.iter().map(|it| it.topics.len()).eq(b.iter().map(|it| it.topics.len())) {
            return Ok(TRUE);
        }
        let mut differences = Vec::new();
        for (a, b) in a.into_iter().zip(b) {
            differences.extend(a.topics.iter().zip(&b.topics).map(|(a, b)| self.words(*a, *b)));
            differences.push(self.data(&a.data, &b.data)?);
        }
        Ok(terms.any(differences))
    }

    fn reasons(&self, a: &Data, b: &Data) -> Result<Term, Stop> {
        let (path, terms, length) = (self.path, self.path.terms, a.constant_length(self.path));
        if self.tolerance.revert_padding && length.is_some() && length == b.constant_length(path) {
            let (a, b) = (a.words(path)?, b.words(path)?);
            if let Some(end) = self
                .end_of_text(&a)
                .filter(|end| length.is_some_and(|it| (*end..end + 32).contains(&it)))
            {
                let words = (0..end).step_by(32).zip(a.into_iter().zip(b));
                let cut = |word, at: usize| terms.leading(word, end - at);
                return Ok(terms.any(words.map(|(at, (a, b))| self.words(cut(a, at), cut(b, at)))));
            }
        }
        self.data(a, b)
    }

    /// Where the text ends, if these are the words of an `Error(string)`.
    fn end_of_text(&self, words: &[Term]) -> Option<usize> {
        let (terms, &[first, second, third, ..]) = (self.path.terms, words) else { return None };
        let selector = terms.value(self.path.simplify(terms.shr(first, 224)))?;
        let length = terms.or(terms.shl(second, 32), terms.shr(third, 224));
        let length = terms.small(self.path.simplify(length))?;
        (selector == U256::from_be_slice(&keccak256("Error(string)")[..4])).then_some(68 + length)
    }
}
