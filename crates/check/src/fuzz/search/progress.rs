//! The clock of a search: its deadline, and the line that shows on a terminal how it is going.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use shadowtest_recording::report::count;

/// A search that ends sooner shows nothing.
const QUIET: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(500);

const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(Default)]
pub(in crate::fuzz) struct Progress {
    pub(in crate::fuzz) deadline: Option<Instant>,
    /// The name to show, and when to show it next.
    next: Option<(String, Instant)>,
    has_shown: bool,
}

impl Progress {
    pub(in crate::fuzz) fn show_as(&mut self, name: String) {
        self.next = stderr().is_terminal().then(|| (name, Instant::now() + QUIET));
    }

    /// Shows these figures if it is time to, and returns whether the deadline is still ahead.
    pub(super) fn goes_on(&mut self, calls: u64, paths: usize) -> bool {
        let now = Instant::now();
        if let Some((name, next)) = self.next.as_mut().filter(|(_, next)| now >= *next) {
            (*next, self.has_shown) = (now + INTERVAL, true);
            let line = format!("{name}: {} calls, {} paths", count(calls), count(paths));
            // The cursor goes back to the start, so that a result that is printed covers the line.
            let _ = write!(stderr(), "{CLEAR_LINE}{line}\r");
        }
        self.deadline.is_none_or(|deadline| now < deadline)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.has_shown {
            let _ = write!(stderr(), "{CLEAR_LINE}");
        }
    }
}
