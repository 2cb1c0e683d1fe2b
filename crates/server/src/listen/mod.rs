//! JSON-RPC on loopback, over HTTP and WebSocket.

mod guard;

use std::net::{Ipv4Addr, SocketAddr};

use jsonrpsee::Methods;
use jsonrpsee::server::{BatchRequestConfig, IdProvider, ServerConfig, ServerHandle};
use jsonrpsee::types::SubscriptionId;
use shadowtest_evm::{Error, Result};
use shadowtest_recording::files::MAX_RECORDING_BYTES;
use tokio::runtime::Runtime;
use tower_http::cors::CorsLayer;
use tower_http::validate_request::ValidateRequestHeaderLayer;

use self::guard::Guard;
pub(crate) use self::guard::{Client, Path};

const MAX_REQUEST_BYTES: u32 = 8 << 20;
const MAX_BATCH: u32 = 1000;
const MAX_CONNECTIONS: u32 = 1024;

/// A running server, which stops when it is dropped.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    handle: ServerHandle,
    runtime: Runtime,
}

/// Clients take the id of a subscription or a filter for a number in hex.
#[derive(Debug)]
struct HexIds;

impl Server {
    /// Serves HTTP and WebSocket on one port. Web pages are refused unless they are from this
    /// machine or from one of `origins`.
    pub(crate) fn listen(methods: Methods, port: u16, origins: &[String]) -> Result<Self> {
        let refuse = |cause| Error::Config(format!("cannot listen on port {port}: {cause}"));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().enable_all().build().map_err(refuse)?;
        let config = ServerConfig::builder()
            .max_connections(MAX_CONNECTIONS)
            .max_request_body_size(MAX_REQUEST_BYTES)
            .max_response_body_size(MAX_RECORDING_BYTES as u32)
            .set_batch_request_config(BatchRequestConfig::Limit(MAX_BATCH))
            .set_id_provider(HexIds);
        let layers = tower::ServiceBuilder::new()
            .layer(ValidateRequestHeaderLayer::custom(Guard(origins.into())))
            .layer(CorsLayer::permissive());
        let builder = jsonrpsee::server::Server::builder().set_config(config.build());
        let server = builder.set_http_middleware(layers).build((Ipv4Addr::LOCALHOST, port));
        let server = runtime.block_on(server).map_err(refuse)?;
        let address = server.local_addr().map_err(refuse)?;
        let handle = runtime.block_on(async { server.start(methods) });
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

pub(crate) fn new_id() -> String {
    format!("{:#x}", fastrand::u128(1 << 127..))
}

impl IdProvider for HexIds {
    fn next_id(&self) -> SubscriptionId<'static> {
        new_id().into()
    }
}
