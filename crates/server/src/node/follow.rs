//! The thread that makes blocks come: from upstream if live, and otherwise at a set interval.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use shadowtest_evm::{Error, Result};
use shadowtest_mirage::{Poller, Progress};

use super::chain::{Chain, Pace};
use super::hub::Hub;
use super::{relay, report};

/// The longest that the thread sleeps before it checks for a stop or a change of pace.
const NAP: Duration = Duration::from_millis(20);

pub(super) fn run(hub: &Hub, stopping: &Arc<AtomicBool>) {
    let mut shared = hub.chain().shared.clone();
    let (mut poller, mut last_mined) = (shared.launch.poller(shared.network), Instant::now());
    let mut is_checked = !shared.is_unchecked;
    while !stopping.load(Ordering::Relaxed) {
        let chain = hub.chain();
        let (pace, interval) = (chain.pace(), chain.controls.mining_interval);
        // After a reset, upstream may be another node.
        if !Arc::ptr_eq(&shared, &chain.shared) {
            shared = chain.shared.clone();
            (poller, is_checked) = (shared.launch.poller(shared.network), true);
            if let Err(error) = relay::start(&shared, stopping) {
                relay::interrupted(&shared, &error);
            }
        }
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
            _ if !is_checked => check(&chain).map(|()| is_checked = true),
            Pace::Live => poll(hub, &mut poller),
            _ => hub
                .add_block(Instant::now(), Chain::produce)
                .map(|()| report::answering(&hub.chain())),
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
    // A client may have reverted, reset or detached the fork meanwhile.
    let is_unmoved = |now: &Chain| {
        now.pace() == Pace::Live
            && now.origin == chain.origin
            && now.fork.head().hash == chain.fork.head().hash
    };
    match progress {
        Progress::Block(fetched) => {
            hub.add_block(began, |now| if is_unmoved(now) { now.follow(fetched) } else { Ok(()) })?;
        }
        Progress::Paused(Error::NoCommonBlock) => {
            let undo = |now: &mut Chain| is_unmoved(now).then(|| now.undo_deeply()).transpose();
            if let Some(undone) = hub.add_block(began, undo)? {
                report::reorganised(&chain, chain.number() + 1 - undone, undone);
            }
        }
        Progress::Idle => {}
        Progress::Lagging(lag) => report::lagging(&chain, lag),
        Progress::Paused(error) => return Err(error),
    }
    report::answering(&chain);
    Ok(())
}

/// Checks state that was resumed during an outage against upstream.
fn check(chain: &Chain) -> Result<()> {
    if !chain.origin.is_of(chain.shared.source.identify()?) {
        let cure = "start again with the fork's own upstream, or with this one for a fork of it";
        return Err(Error::Node(format!("upstream is another chain: {cure}")));
    }
    report::answering(chain);
    Ok(())
}
