//! Following a chain as it grows.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use shadowtest_evm::Error;

use crate::fetched_block::FetchedBlock;
use crate::followed::Followed;
use crate::follower::Follower;

/// Lag beyond this many blocks is worth a warning.
const MOST_QUIET_LAG: u64 = 10;

/// Asks upstream for its head at an interval, and catches up in bursts.
#[derive(Clone, Debug)]
pub struct Poller {
    interval: Duration,
    burst: u64,
    /// Upstream's head at the last poll.
    head: u64,
    /// How many more blocks may be fetched before the next poll.
    left: u64,
    due: Instant,
}

/// The result of one step of a [`Poller`].
#[derive(Debug)]
pub enum Progress<B> {
    /// The next block.
    Block(B),
    /// The fork has every block.
    Idle,
    /// The fork is so many blocks behind, which is more than ten.
    Lagging(u64),
    /// Upstream has failed. The same block is tried again after the interval.
    Paused(Error),
}

impl Poller {
    /// A poller that polls every `interval`, and at once after catching up on `burst` blocks.
    pub fn new(interval: Duration, burst: u64) -> Self {
        Self { interval, burst: burst.max(1), head: 0, left: 0, due: Instant::now() }
    }

    /// Upstream's head at the last poll.
    pub fn head(&self) -> u64 {
        self.head
    }

    /// How long until [`Self::next`] should be called.
    pub fn due_in(&self) -> Duration {
        if self.left > 0 {
            Duration::ZERO
        } else {
            self.due.saturating_duration_since(Instant::now())
        }
    }

    /// Fetches the next block for `fork`, after a poll if one is needed.
    pub fn next(&mut self, fork: &Follower) -> Progress<FetchedBlock> {
        if self.left == 0 {
            self.due = Instant::now() + self.interval;
            match fork.upstream().head() {
                Ok(head) => (self.head, self.left) = (head, self.burst),
                Err(error) => return self.fail(error),
            }
            let lag = self.head.saturating_sub(fork.head().header.number);
            if lag > MOST_QUIET_LAG {
                return Progress::Lagging(lag);
            }
        }
        match fork.fetch(self.head) {
            Ok(Some(fetched)) if !fetched.is_head => {
                (self.left, self.due) = (self.left - 1, Instant::now());
                Progress::Block(fetched)
            }
            Ok(last) => {
                self.left = 0;
                last.map_or(Progress::Idle, Progress::Block)
            }
            Err(error) => self.fail(error),
        }
    }

    /// Ends the current burst, and puts off the next poll by one interval.
    pub fn pause(&mut self) {
        (self.left, self.due) = (0, Instant::now() + self.interval);
    }

    fn fail<B>(&mut self, error: Error) -> Progress<B> {
        self.pause();
        Progress::Paused(error)
    }
}

impl Follower {
    /// Follows upstream until `each` breaks. No block is skipped, whatever fails.
    pub fn live<T>(
        &mut self,
        mut poller: Poller,
        mut each: impl FnMut(&mut Self, Progress<Followed>) -> ControlFlow<T>,
    ) -> T {
        loop {
            std::thread::sleep(poller.due_in());
            let progress = match poller.next(self) {
                Progress::Block(fetched) => {
                    self.follow(fetched).map_or_else(|error| poller.fail(error), Progress::Block)
                }
                Progress::Idle => Progress::Idle,
                Progress::Lagging(lag) => Progress::Lagging(lag),
                Progress::Paused(error) => Progress::Paused(error),
            };
            if let ControlFlow::Break(result) = each(self, progress) {
                return result;
            }
        }
    }
}
