//! Recordings served over JSON-RPC on loopback, as a node would answer. What they do not hold is
//! an error, never a zero.

mod methods;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use jsonrpsee::RpcModule;
use jsonrpsee::server::{ServerConfig, ServerHandle};
use jsonrpsee::types::Params;
use tokio::runtime::Runtime;

use self::methods::{METHODS, Recorded};
use crate::error::{Error, Result};
use crate::files::MAX_RECORDING_BYTES;
use crate::recording::Library;

const MAX_REQUEST_BYTES: u32 = 8 << 20;
const MAX_BATCH: u32 = 1000;

/// A running server, which stops when it is dropped.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    handle: ServerHandle,
    runtime: Runtime,
}

impl Server {
    /// Serves `library` on a loopback `port`, or on any free one if that is zero.
    pub fn start(library: &Library, port: u16) -> Result<Self> {
        let mut module = RpcModule::new(Recorded::new(library)?);
        for &(name, method) in METHODS {
            let answer =
                move |params: Params<'_>, recorded: Arc<Recorded>, _| method(&recorded, &params);
            module
                .register_blocking_method(name, answer)
                .map_err(|cause| Error::Config(cause.to_string()))?;
        }
        let refuse = |cause| Error::Config(format!("cannot listen on port {port}: {cause}"));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .max_blocking_threads(8)
            .enable_all()
            .build()
            .map_err(refuse)?;
        let config = ServerConfig::builder()
            .http_only()
            .max_request_body_size(MAX_REQUEST_BYTES)
            .max_response_body_size(MAX_RECORDING_BYTES as u32)
            .set_batch_request_config(jsonrpsee::server::BatchRequestConfig::Limit(MAX_BATCH));
        let builder = jsonrpsee::server::Server::builder().set_config(config.build());
        let server =
            runtime.block_on(builder.build((Ipv4Addr::LOCALHOST, port))).map_err(refuse)?;
        let address = server.local_addr().map_err(refuse)?;
        let handle = runtime.block_on(async { server.start(module) });
        Ok(Self { address, handle, runtime })
    }

    /// Where it listens.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Serves until the process ends.
    pub fn wait(self) {
        self.runtime.block_on(self.handle.stopped());
    }
}
