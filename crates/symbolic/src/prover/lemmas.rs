//! What the solver has said. A contradiction on one path usually recurs on many others.

use alloy_primitives::map::{HashMap, HashSet};
use itertools::Itertools;

use crate::path::Path;
use crate::solver::{Answer, Session};
use crate::term::{Node, Term, Terms};

pub(super) struct Lemmas<'a> {
    terms: &'a Terms,
    pub(super) session: Session<'a>,
    /// Sets of facts that cannot hold together.
    contradictions: Vec<Vec<Term>>,
    /// Sets of facts in which the solver has found no contradiction.
    unrefuted: HashSet<Vec<Term>>,
    inputs: HashMap<Term, Vec<Term>>,
}

impl<'a> Lemmas<'a> {
    pub(super) fn new(terms: &'a Terms, session: Session<'a>) -> Self {
        let (contradictions, unrefuted, inputs) = Default::default();
        Self { terms, session, contradictions, unrefuted, inputs }
    }

    /// Whether `path` is already known to be impossible.
    pub(super) fn rule_out(&self, path: &Path<'_>) -> bool {
        path.is_impossible || self.contradicts(|fact| path.has(fact))
    }

    /// Whether `path` can be taken, if the solver can tell.
    pub(super) fn is_possible(&mut self, path: &Path<'_>) -> Option<bool> {
        let answer =
            (!self.rule_out(path)).then(|| self.session.check(self.terms, &path.facts, &[]));
        answer.map_or(Some(false), |answer| self.learn(answer))
    }

    /// Whether `path` is easily seen to be impossible.
    pub(super) fn is_impossible(&mut self, path: &Path<'_>) -> bool {
        self.rule_out(path) || self.refute_all(&path.facts)
    }

    /// Whether `condition` is easily seen not to hold on `path`.
    pub(super) fn refute(&mut self, path: &Path<'_>, condition: Term) -> bool {
        if self.contradicts(|fact| fact == condition || path.has(fact)) {
            return true;
        }
        let facts = self.related(&path.facts, condition);
        let is_refuted = !self.unrefuted.contains(&facts) && self.refute_all(&facts);
        if !is_refuted {
            self.unrefuted.insert(facts);
        }
        is_refuted
    }

    fn contradicts(&self, holds: impl Fn(Term) -> bool) -> bool {
        self.contradictions.iter().any(|facts| facts.iter().rev().all(|fact| holds(*fact)))
    }

    fn refute_all(&mut self, facts: &[Term]) -> bool {
        let answer = self.session.check_roughly(self.terms, facts);
        self.learn(answer) == Some(false)
    }

    fn learn(&mut self, answer: Answer) -> Option<bool> {
        match answer {
            Answer::Possible(_) => Some(true),
            Answer::Impossible(core) => {
                self.contradictions.push(core);
                Some(false)
            }
            Answer::Unknown => None,
        }
    }

    /// `condition`, and the facts that share an input with it or with one another in a chain.
    fn related(&mut self, facts: &[Term], condition: Term) -> Vec<Term> {
        let terms = self.terms;
        for &fact in facts.iter().chain([&condition]) {
            self.inputs.entry(fact).or_insert_with(|| {
                let parts = terms.closure([fact]).into_iter();
                parts.filter(|it| matches!(*terms.node(*it), Node::Input(..))).collect()
            });
        }
        let (mut related, mut others, mut next) = (vec![condition], facts.to_vec(), 0);
        while let Some(inputs) = related.get(next).map(|fact| &self.inputs[fact]) {
            related.extend(
                others.extract_if(.., |it| self.inputs[it].iter().any(|it| inputs.contains(it))),
            );
            next += 1;
        }
        related.into_iter().sorted().collect()
    }
}
