//! What stand-ins answer, and the payments that bring a contract its tokens.

use alloy_dyn_abi::DynSolValue;
use alloy_primitives::{Bytes, U256, hex};
use itertools::Itertools;

use super::{Generator, edit};
use crate::calldata::WordKind;
use crate::fuzz::rng::Rng;
use crate::fuzz::stand_in::{BALANCE_OF, CHANGE, Question, TRANSFER, is_token_function};
use crate::fuzz::targets::call_with;
use crate::fuzz::{Answer, Callback, Step, actors};

const MAX_QUESTIONS: usize = 16;
const MAX_ALIKE: usize = 4;
const MAX_ANSWERS: usize = 64;
const MAX_CALLBACKS: usize = 6;

/// What a search has learnt of the contract's callees.
#[derive(Default)]
pub(in crate::fuzz) struct Callees {
    /// What each function has asked, by its position.
    asked: Vec<Vec<Question>>,
    /// Answers that were given in calls that succeeded.
    worked: Vec<Answer>,
}

impl Callees {
    /// Takes in the `questions` of a call of this `function`, and the answers that have `worked`.
    pub(in crate::fuzz) fn learn(
        &mut self,
        rng: &mut Rng,
        function: usize,
        questions: &[Question],
        worked: &[Answer],
    ) {
        self.asked.resize(self.asked.len().max(function + 1), Vec::new());
        for question in questions.iter().filter(|it| !it.is_known || it.selector == BALANCE_OF) {
            if !self.asked[function].contains(question) {
                let is_alike = |it: &Question| it.selector == question.selector;
                keep_few_alike(rng, &mut self.asked[function], MAX_QUESTIONS, *question, is_alike);
            }
            if let Some(answer) = worked.iter().find(|answer| answer.fits(question)) {
                let is_alike = |it: &Answer| it.selector == answer.selector;
                keep_few_alike(rng, &mut self.worked, MAX_ANSWERS, answer.clone(), is_alike);
            }
        }
    }
}

/// As [`Rng::keep`], but a function that comes up all the time must not crowd out the others.
fn keep_few_alike<T>(
    rng: &mut Rng,
    items: &mut Vec<T>,
    most: usize,
    item: T,
    is_alike: impl Fn(&T) -> bool,
) {
    let alike = items.iter().positions(is_alike).collect_vec();
    match alike.len() {
        MAX_ALIKE.. => items[alike[rng.below(MAX_ALIKE)]] = item,
        _ => rng.keep(items, most, item),
    }
}

impl<'a> Generator<'a> {
    /// Answers to most of what the function of `step` is known to ask.
    pub(super) fn answers(&mut self, step: &Step) -> Vec<Answer> {
        let mut answers: Vec<Answer> = Vec::new();
        for question in self.questions(step).iter().filter(|it| !it.is_known) {
            let odds = if is_token_function(question.selector) { 1 } else { 18 };
            if self.rng.below(24) < odds && !answers.iter().any(|it| it.fits(question)) {
                answers.push(self.answer(step, question));
            }
        }
        if self.rng.one_in(3) {
            self.add_change(step, &mut answers);
        }
        answers
    }

    /// Gives a view another answer from the moment that a stand-in is called to do something.
    fn add_change(&mut self, step: &Step, answers: &mut Vec<Answer>) {
        let questions = self.questions(step).iter().filter(|it| !it.is_known);
        let (views, actions): (Vec<_>, Vec<_>) = questions.partition(|it| it.is_static);
        let (Some(view), Some(action)) = (self.rng.pick(&views), self.rng.pick(&actions)) else {
            return;
        };
        let (reverts, output) = self.output(view);
        let changed = Answer {
            selector: Some(view.selector),
            after_change: true,
            reverts,
            output,
            ..Answer::default()
        };
        let at = answers.iter().position(|it| it.fits(action)).unwrap_or_else(|| {
            let output = U256::ONE.to_be_bytes_vec().into();
            answers.push(Answer { selector: Some(action.selector), output, ..Answer::default() });
            answers.len() - 1
        });
        // The view may be of whichever stand-in this call happens to name.
        let told = actors::stand_ins().iter().map(|it| it.address).chain([view.to]).unique();
        let callbacks = &mut answers[at].callbacks;
        callbacks.retain(|it| !it.is_change());
        callbacks.extend(told.map(|to| Callback {
            to,
            input: CHANGE.into(),
            ..Callback::default()
        }));
        answers.insert(0, changed);
    }

    /// Changes, adds or drops an answer. Returns `false` if the function has asked nothing.
    pub(super) fn mutate_answers(&mut self, step: &mut Step) -> bool {
        let Some(question) = self.rng.pick(self.questions(step)) else { return false };
        let mut answers = step.answers.take().unwrap_or_default();
        let at = self.rng.below(answers.len());
        match (self.rng.below(12), answers.get_mut(at)) {
            (0, _) if self.rng.one_in(2) => self.add_change(step, &mut answers),
            (3, Some(answer)) if self.rng.one_in(2) => answer.reverts ^= true,
            (0..3, _) | (_, None) if question.is_known => {}
            (0..3, _) | (_, None) => answers.insert(0, self.answer(step, question)),
            (3, _) => _ = answers.remove(at),
            (4, Some(answer)) => edit(&mut answer.output, |output| self.change_bytes(output, 4)),
            (5 | 6, Some(answer)) if answer.callbacks.is_empty() => {
                (answer.reverts, answer.output) = self.output(question);
            }
            (_, Some(answer)) if answer.callbacks.is_empty() => {
                self.change_word(None, &mut answer.output);
            }
            (choice, Some(Answer { callbacks, .. })) => {
                let nth = self.rng.below(callbacks.len());
                match choice {
                    5 => _ = callbacks.remove(nth),
                    6 | 7 if callbacks.len() < MAX_CALLBACKS => {
                        let mut next = self.reentry();
                        self.splice(&(&callbacks[nth]).into(), &mut next);
                        callbacks.insert(nth + self.rng.below(2), next.into());
                    }
                    _ => {
                        let mut call = (&callbacks[nth]).into();
                        self.mutate_input(&mut call);
                        if self.rng.one_in(12) {
                            self.malform(&mut call);
                        }
                        callbacks[nth] = call.into();
                    }
                }
            }
        }
        answers.truncate(MAX_QUESTIONS);
        step.answers = Some(answers);
        true
    }

    /// Transfers to the contract of most of the tokens whose balance the function of `step` reads.
    pub(in crate::fuzz) fn payments(&mut self, step: &Step) -> Vec<Step> {
        let tokens = self.questions(step).iter().filter(|it| it.selector == BALANCE_OF);
        let (from, answers) = (actors::people()[1].address, Some(Vec::new()));
        let mut payments = Vec::new();
        for to in tokens.map(|it| it.to).unique().take(3) {
            let input = call_with(TRANSFER, &[self.contract.into_word().into(), self.amount()]);
            let payment = Step { from, to, input, answers: answers.clone(), ..Step::default() };
            payments.extend((!self.rng.one_in(5)).then_some(payment));
        }
        payments
    }

    /// A new answer to `question`, or one that has worked.
    pub(in crate::fuzz) fn answer(&mut self, step: &Step, question: &Question) -> Answer {
        let alike = self.questions(step).iter().filter(|it| it.selector == question.selector);
        let is_token = is_token_function(question.selector);
        // Two oracles, or one that is asked two things, need answers of their own.
        let is_specific = (is_token || alike.count() > 1) && !self.rng.one_in(3);
        let is_any = !is_specific && !is_token && !question.is_known && self.rng.one_in(8);
        Answer {
            by: (question.is_known || (is_specific && !self.rng.one_in(4))).then_some(question.to),
            selector: (!is_any).then_some(question.selector),
            arguments: (is_specific && question.is_static && !question.is_known && !is_token)
                .then_some(question.arguments),
            after_change: false,
            ..self.reply(step, question)
        }
    }

    /// What an answer to `question` does.
    fn reply(&mut self, step: &Step, question: &Question) -> Answer {
        let worked = self
            .callees
            .worked
            .iter()
            .filter(|it| it.selector == Some(question.selector))
            .collect_vec();
        if let Some(worked) = self.rng.pick(&worked).filter(|_| self.rng.one_in(2)) {
            return (*worked).clone();
        }
        let callbacks = match self.rng.below(4) {
            _ if question.is_static || question.is_known => Vec::new(),
            0 | 1 if let paid @ [_, ..] = &self.payments(step)[..] => {
                paid.iter().cloned().map(Callback::from).collect()
            }
            1 | 2 => (0..1 + self.rng.below(2)).map(|_| self.reentry().into()).collect(),
            _ => Vec::new(),
        };
        let (reverts, output) = self.output(question);
        // A caller that forgets to look at the status takes revert data for an answer.
        Answer { callbacks, reverts: reverts || self.rng.one_in(16), output, ..Answer::default() }
    }

    /// A call of any of the contract's functions.
    fn reentry(&mut self) -> Step {
        match self.rng.pick(&self.targets.real) {
            Some(real) if self.rng.one_in(3) => real.clone(),
            _ => {
                let (function, pays) = (
                    self.rng.pick(&self.targets.functions[..self.targets.own]),
                    self.rng.one_in(16),
                );
                self.call(function, pays)
            }
        }
    }

    /// Whether an answer reverts, and its data.
    fn output(&mut self, question: &Question) -> (bool, Bytes) {
        let word = |word: U256| word.to_be_bytes::<32>();
        let encoded = |bytes: Vec<u8>| DynSolValue::Bytes(bytes).abi_encode();
        let long = [33, 257, 2000][self.rng.below(3)];
        let choice = if self.is_tame && !self.rng.one_in(4) { 17 } else { self.rng.below(24) };
        let (reverts, output) = match choice {
            0 => (true, Vec::new()),
            1 => (true, self.rng.bytes(long)),
            2 => (true, [&hex!("08c379a0")[..], &encoded(b"refused".repeat(long / 7))].concat()),
            3 | 4 => (false, Vec::new()),
            5 => (false, self.rng.bytes(long % 32)),
            6 => (false, self.rng.bytes(long)),
            7 | 8 => (false, word(U256::ZERO).into()),
            9 => (false, word(U256::ONE).into()),
            10 | 11 => (false, encoded(self.bytes(2))),
            12 => (false, word(self.word(WordKind::Address)).into()),
            // Hooks and receivers must answer with their own selector, and some with more after it.
            13..16 => {
                let more = (0..self.rng.below(3)).map(|_| self.number() % U256::from(1 << 20));
                let magic = U256::from_be_slice(&question.selector[..]) << 224;
                (false, [magic].into_iter().chain(more).flat_map(word).collect())
            }
            choice => {
                let kind = if choice == 16 { WordKind::Int(256) } else { WordKind::Uint(256) };
                let count = if self.rng.one_in(2) { 1 } else { 2 + self.rng.below(6) };
                let words =
                    (0..count).map(|_| if choice < 20 { self.word(kind) } else { self.amount() });
                (false, words.flat_map(word).collect())
            }
        };
        (reverts, output.into())
    }

    fn questions(&self, step: &Step) -> &'a [Question] {
        let function = self.targets.position(step).unwrap_or(self.targets.functions.len());
        self.callees.asked.get(function).map_or(&[], Vec::as_slice)
    }
}
