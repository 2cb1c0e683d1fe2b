//! The ways into a contract, and which of them the checks have seen succeed.

use std::collections::BTreeSet;

use alloy_primitives::Selector;
use revm::bytecode::Bytecode;
use serde::{Deserialize, Serialize};
use shadowtest_evm::abi::Abi;

use crate::code::Program;

/// What a call asks a contract for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EntryPoint {
    /// The function with this selector.
    Function(Selector),
    /// Whatever handles calldata that names no function.
    Fallback,
    /// Whatever handles a call without calldata.
    Receive,
}

/// How the calls into one code have gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Exercised {
    /// A call counts only if its effects were compared, so not if a call around it failed.
    pub(crate) succeeded: BTreeSet<EntryPoint>,
    /// The calls that did more than a dispatcher does to refuse one, such as to read storage.
    pub(crate) handled: BTreeSet<EntryPoint>,
    /// The calls that ran an instruction with an effect, such as a write or a log.
    pub(crate) acted: BTreeSet<EntryPoint>,
}

/// The functions of one code.
#[derive(Clone, Debug, Default)]
pub(crate) struct Functions {
    pub(crate) all: BTreeSet<Selector>,
    /// Those that are known to have an effect on some path.
    pub(crate) writing: BTreeSet<Selector>,
}

impl EntryPoint {
    /// Any four bytes are taken for a function, until [`Self::among`] says otherwise.
    pub(crate) fn of(input: &[u8]) -> Self {
        match input.first_chunk() {
            Some(selector) => Self::Function(selector.into()),
            None if input.is_empty() => Self::Receive,
            None => Self::Fallback,
        }
    }

    /// Where the call ends up in a code that `has` these functions.
    pub(crate) fn among(self, has: impl Fn(Selector) -> bool) -> Self {
        match self {
            Self::Function(selector) if !has(selector) => Self::Fallback,
            known => known,
        }
    }

    /// The entry point whose proof covers it. That of the fallback covers empty calldata too.
    pub(crate) fn as_proved(self) -> Self {
        if self == Self::Receive { Self::Fallback } else { self }
    }

    /// Its name in reports, which the manifest's `untested` also takes.
    pub fn name(self, abi: &Abi) -> String {
        match self {
            Self::Function(selector) => abi.function_name(Some(selector)),
            Self::Fallback => "fallback".into(),
            Self::Receive => "receive".into(),
        }
    }
}

impl Exercised {
    /// Counts the entry points that a migration `called` as exercised: the upgrade needs no more.
    pub(crate) fn add_migrations(&mut self, called: &[EntryPoint]) {
        self.succeeded.extend(called);
        self.acted.extend(called);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.succeeded.extend(&other.succeeded);
        self.handled.extend(&other.handled);
        self.acted.extend(&other.acted);
    }

    /// The entry points that never succeeded, of a code with these `functions`. One that can write
    /// must also have written, since a success such as an empty batch shows nothing. Bytecode does
    /// not say whether it has a fallback, so it has one if it was seen to handle such a call.
    pub(crate) fn missing(&self, functions: &Functions) -> BTreeSet<EntryPoint> {
        let [succeeded, handled] = [&self.succeeded, &self.handled].map(|entries| {
            let entries = entries.iter().map(|it| it.among(|it| functions.all.contains(&it)));
            entries.collect::<BTreeSet<_>>()
        });
        // Where there is a fallback, a call without data may be just one more that it refuses.
        let other = [EntryPoint::Fallback, EntryPoint::Receive];
        let other = other.into_iter().find(|entry| handled.contains(entry));
        let all = functions.all.iter().copied().map(EntryPoint::Function).chain(other);
        let writing = functions.writing.iter().copied().map(EntryPoint::Function);
        let idle = writing.filter(|entry| !self.acted.contains(entry));
        all.filter(|entry| !succeeded.contains(entry)).chain(idle).collect()
    }
}

impl Functions {
    /// Those in the dispatchers of `codes`, and any that are `declared`.
    pub(crate) fn of<'a>(
        codes: impl IntoIterator<Item = &'a Bytecode>,
        declared: impl IntoIterator<Item = Selector>,
    ) -> Self {
        let mut functions = Self { all: declared.into_iter().collect(), ..Self::default() };
        for (selector, writes) in
            codes.into_iter().flat_map(|code| Program::new(code).selectors_with_mutability())
        {
            functions.all.insert(selector);
            functions.writing.extend(writes.then_some(selector));
        }
        functions
    }
}
