//! The ways into a contract, and which of them the checks have seen succeed.

use std::collections::BTreeSet;

use alloy_primitives::Selector;
use serde::{Deserialize, Serialize};

use crate::abi::Abi;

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
    pub(crate) fn merge(&mut self, other: &Self) {
        self.succeeded.extend(&other.succeeded);
        self.handled.extend(&other.handled);
    }

    /// The entry points that never succeeded, of a code with these `functions`. Bytecode does not
    /// say whether it has a fallback, so it has one if it was seen to handle such a call.
    pub(crate) fn missing(&self, functions: &BTreeSet<Selector>) -> BTreeSet<EntryPoint> {
        let [succeeded, handled] = [&self.succeeded, &self.handled].map(|entries| {
            let entries = entries.iter().map(|it| it.among(|it| functions.contains(&it)));
            entries.collect::<BTreeSet<_>>()
        });
        // Where there is a fallback, a call without data may be just one more that it refuses.
        let other = [EntryPoint::Fallback, EntryPoint::Receive];
        let other = other.into_iter().find(|entry| handled.contains(entry));
        let all = functions.iter().copied().map(EntryPoint::Function).chain(other);
        all.filter(|entry| !succeeded.contains(entry)).collect()
    }
}
