//! The fork as a node that any Ethereum client can use.
//!
//! All that a client can see is one `Chain` value, made of shared parts. A change is made to a
//! copy, saved, and only then published. So readers never wait, a failure changes nothing, and a
//! snapshot or a branch is a clone.

mod accounts;
mod backend;
mod chain;
mod controls;
mod drive;
mod dry_run;
mod events;
mod folder;
mod follow;
mod history;
mod hub;
mod kinship;
mod launch;
mod mined;
mod open;
mod origin;
mod past;
mod real_keys;
mod relay;
mod report;
mod rpc;
mod source;
mod stats;
mod status;
mod store;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use shadowtest_evm::Result;

pub use self::dry_run::dry_run;
pub use self::folder::{Folder, reset, stats};
use self::hub::Hub;
pub use self::launch::Launch;
use self::open::greeting;
pub use self::status::fork_status;
use crate::listen::Server;

/// A running fork of one chain. It stops when it is dropped.
#[derive(Debug)]
pub struct Mirage {
    /// What there is to tell its user: where it started, and how to reach it.
    pub greeting: String,
    server: Server,
    stopping: Arc<AtomicBool>,
    following: Option<JoinHandle<()>>,
}

impl Mirage {
    /// Resumes from `folder` or forks afresh, and starts to follow and to serve.
    pub fn start(launch: Launch, folder: &Folder) -> Result<Self> {
        let (port, origins) =
            (launch.port(), launch.section.allow_origins.clone().unwrap_or_default());
        let (chain, mut notes) = open::open(launch)?;
        let (shared, hub) = (chain.shared.clone(), Arc::new(Hub::new(chain)));
        let server = Server::listen(rpc::methods(hub.clone()), port, &origins)?;
        shared.url.get_or_init(|| server.url());
        folder.announce(&shared.launch, &server.url())?;

        let stopping = Arc::new(AtomicBool::new(false));
        relay::start(&shared, &stopping)?;
        notes.push(greeting(&hub.chain(), &server.url()));
        let stop = stopping.clone();
        let following = Some(std::thread::spawn(move || follow::run(&hub, &stop)));
        Ok(Self { greeting: notes.join("\n"), server, stopping, following })
    }

    /// Where it listens, for HTTP and for WebSocket.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Whether it is still following, which only a bug would end.
    pub fn is_running(&self) -> bool {
        self.following.as_ref().is_some_and(|thread| !thread.is_finished())
    }
}

impl Drop for Mirage {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
        let _ = self.following.take().map(JoinHandle::join);
    }
}
