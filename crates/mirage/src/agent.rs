//! A user's agent on a fork, with their own invariants checked after every block.

use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use itertools::Itertools;
use shadowtest_evm::Result;
use shadowtest_recording::{Focus, Project, Upstream};

use crate::followed::Followed;
use crate::follower::Follower;
use crate::recordings::Recordings;
use crate::settings::Settings;

/// The result of a user's closure. Any error can be passed on with `?`.
pub type Attempt<T = ()> = Result<T, Box<dyn std::error::Error>>;

type Turn = Box<dyn FnMut(&mut Follower) -> Attempt + Send>;
type Condition = Box<dyn FnMut(&Follower, &Followed) -> Attempt<bool> + Send>;

/// Code that trades on a fork, and what must hold while it does.
#[expect(missing_debug_implementations, reason = "it is mostly closures")]
#[must_use]
pub struct Agent {
    blocks: RangeInclusive<u64>,
    settings: Settings,
    setup: Turn,
    turn: Turn,
    invariants: Vec<(String, Condition)>,
}

impl Agent {
    /// `turn` is called before each of `blocks`. What it sends goes at the top of that block.
    pub fn new(
        blocks: RangeInclusive<u64>,
        turn: impl FnMut(&mut Follower) -> Attempt + Send + 'static,
    ) -> Self {
        let (settings, setup) = (Settings::default(), Box::new(|_: &mut Follower| Ok(())));
        Self { blocks, settings, setup, turn: Box::new(turn), invariants: Vec::new() }
    }

    /// `setup` is called once, before the first turn.
    pub fn setup(self, setup: impl FnMut(&mut Follower) -> Attempt + Send + 'static) -> Self {
        Self { setup: Box::new(setup), ..self }
    }

    /// Replaces the default settings, except `rules`, which always come from the manifest.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Adds a condition that must hold after every block. An error or a panic breaks it too.
    pub fn invariant(
        mut self,
        name: impl Into<String>,
        holds: impl FnMut(&Follower, &Followed) -> Attempt<bool> + Send + 'static,
    ) -> Self {
        self.invariants.push((name.into(), Box::new(holds)));
        self
    }

    /// The names of its invariants.
    pub fn invariants(&self) -> impl Iterator<Item = &str> {
        self.invariants.iter().map(|(name, _)| name.as_str())
    }

    /// Runs the agent on the recordings if they have all its blocks, or else on the node. Returns a
    /// verdict for each invariant. A run that stops early fails every invariant.
    pub fn run(mut self, project: &Project) -> Vec<Result<(), String>> {
        let mut verdicts = vec![Ok(()); self.invariants.len()];
        let ended = self.play(project, &mut verdicts);
        verdicts.into_iter().map(|verdict| verdict.and(ended.clone())).collect()
    }

    fn play(
        &mut self,
        project: &Project,
        verdicts: &mut [Result<(), String>],
    ) -> Result<(), String> {
        let (first, last) = (*self.blocks.start(), *self.blocks.end());
        if let Some(name) = self.invariants().duplicates().next() {
            return Err(format!("two invariants are named `{name}`"));
        }
        if first == 0 || first > last {
            return Err(format!(
                "nothing was checked: {first}..={last} is not a range of blocks to follow"
            ));
        }
        let settings = Settings { rules: project.rules.clone(), ..self.settings.clone() };
        let fork =
            upstream(project, &self.blocks).and_then(|it| Follower::new(it, first - 1, settings));
        let mut fork = fork.map_err(|error| error.to_string())?;
        attempt(|| (self.setup)(&mut fork))
            .map_err(|cause| format!("the setup failed: {cause}"))?;

        while fork.head().header.number < last {
            let number = fork.head().header.number + 1;
            let stop = |cause: String| format!("the run stopped before block {number}: {cause}");
            attempt(|| (self.turn)(&mut fork)).map_err(stop)?;
            let block = match fork.detached {
                true => fork.mine(fork.next_block(fork.chain().block_seconds())).map(Some),
                false => fork.step(),
            };
            let block = block.map_err(|error| stop(error.to_string()))?;
            let block = block.ok_or_else(|| stop("upstream does not have it".into()))?;
            if let Some((hash, error)) = block.dropped.first() {
                return Err(stop(format!("the agent's transaction {hash} was dropped: {error}")));
            }
            let open = self.invariants.iter_mut().zip(&mut *verdicts).filter(|(_, it)| it.is_ok());
            for ((_, holds), verdict) in open {
                let broken = |cause| format!("it does not hold after block {number}{cause}");
                *verdict = match attempt(|| holds(&fork, &block)) {
                    Ok(true) => Ok(()),
                    Ok(false) => Err(broken(String::new())),
                    Err(cause) => Err(broken(format!(": {cause}"))),
                };
            }
        }
        Ok(())
    }
}

fn upstream(project: &Project, blocks: &RangeInclusive<u64>) -> Result<Arc<dyn Upstream>> {
    let recordings = project.recordings(&Focus::All);
    let recorded = Recordings::among(&recordings.readable, Some(*blocks.start()))
        .map_err(|error| recordings.unreadable.first().map_or(error, |file| file.error.clone()));
    match (recorded, project.backfill.upstream()) {
        (Ok(recorded), node) if node.is_none() || recorded.head()? >= *blocks.end() => {
            Ok(Arc::new(recorded))
        }
        (recorded, None) => Ok(Arc::new(recorded?)),
        (_, Some(node)) => node,
    }
}

fn attempt<T>(closure: impl FnOnce() -> Attempt<T>) -> Result<T, String> {
    let ended = catch_unwind(AssertUnwindSafe(closure)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked").to_owned()
    });
    ended?.map_err(|error| error.to_string())
}
