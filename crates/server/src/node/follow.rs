//! The thread that makes blocks come: from upstream if live, and otherwise at a set interval.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use shadowtest_evm::Result;
use shadowtest_mirage::{Poller, Progress};

use super::chain::{Chain, Pace};
use super::hub::Hub;
use super::open::{fork_afresh, staleness};
use super::report;

/// The longest that the thread sleeps before it checks for a stop or a change of pace.
const NAP: Duration = Duration::from_millis(20);

pub(super) fn run(hub: &Hub, stopping: &AtomicBool) {
    let shared = hub.chain().shared.clone();
    let (mut poller, mut last_mined) = (shared.launch.poller(shared.network), Instant::now());
    let mut is_checked = !shared.is_unchecked;
    while !stopping.load(Ordering::Relaxed) {
        let (pace, interval) = {
            let chain = hub.chain();
            (chain.pace(), chain.controls.mining_interval)
        };
        let wait = match pace {
            _ if pace == Pace::Live || !is_checked => poller.due_in(),
            _ => interval.map_or(NAP, |interval| interval.saturating_sub(last_mined.elapsed())),
        };
        if !wait.is_zero() {
            std::thread::sleep(wait.min(NAP));
            continue;
        }
        last_mined = Instant::now();
        let done = match pace {
            _ if !is_checked => check(hub).map(|()| is_checked = true),
            Pace::Live => poll(hub, &mut poller),
            _ => hub.update(Chain::produce).map(|()| report::answering(&hub.chain())),
        };
        if let Err(error) = done {
            report::paused(&hub.chain(), &error);
            poller.pause();
        }
    }
}

fn poll(hub: &Hub, poller: &mut Poller) -> Result<()> {
    let (chain, began) = (hub.chain(), Instant::now());
    let progress = poller.next(&chain.fork);
    report::head(&chain, poller.head());
    match progress {
        Progress::Block(fetched) => {
            // A client may have reverted or detached the fork meanwhile.
            let is_next = |now: &Chain| {
                now.pace() == Pace::Live && now.fork.head().hash == chain.fork.head().hash
            };
            hub.update_since(began, |now| if is_next(now) { now.follow(fetched) } else { Ok(()) })?;
        }
        Progress::Idle => {}
        Progress::Lagging(lag) => report::lagging(&chain, lag),
        Progress::Paused(error) => return Err(error),
    }
    report::answering(&chain);
    Ok(())
}

/// Checks state that was resumed during an outage against upstream. The fork has been taking
/// transactions since, so `max_gap` does not apply.
fn check(hub: &Hub) -> Result<()> {
    let chain = hub.chain();
    match staleness(&chain, u64::MAX)? {
        Some(reason) => hub.update(|chain| fork_afresh(chain, &reason, None).map(drop))?,
        None => report::answering(&chain),
    }
    Ok(())
}
