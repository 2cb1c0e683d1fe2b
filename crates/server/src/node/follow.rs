//! The thread that makes blocks come: from upstream if live, and otherwise at a set interval.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use shadowtest_evm::{Error, Result, lock};
use shadowtest_mirage::{Poller, Progress};

use super::chain::{Chain, Pace};
use super::hub::Hub;
use super::kinship::Kinship;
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
    let is_stuck = report::head(&chain, poller.head());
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
        // Upstream has given only its head, which does not show that it can serve the next block.
        Progress::Lagging(_) if is_stuck => return Ok(()),
        Progress::Lagging(lag) => {
            report::lagging(&chain, lag);
            return Ok(());
        }
        Progress::Paused(error) => return Err(error),
    }
    report::answering(&chain);
    Ok(())
}

/// Checks state that was resumed while upstream was down or behind.
fn check(chain: &Chain) -> Result<()> {
    let source = &chain.shared.source;
    let fork_block = lock(&chain.shared.store).fork_block()?;
    let kinship = match chain.origin.is_of(source.identify()?) {
        true => Kinship::of(source, fork_block)?,
        false => Kinship::Other,
    };
    let problem = match kinship {
        Kinship::Other => {
            "upstream is another chain: start again with the fork's own upstream, or with this one \
             for a fork of it"
        }
        Kinship::Unknown => {
            "upstream has not reached the block that the fork began at: if it is another chain, \
             start again with the fork's own upstream, or run `shadowtest mirage reset`"
        }
        Kinship::Same | Kinship::Reorganised => {
            // A live fork has resumed only once a poll has succeeded.
            if chain.pace() != Pace::Live {
                report::answering(chain);
            }
            return Ok(());
        }
    };
    Err(Error::Node(problem.into()))
}
