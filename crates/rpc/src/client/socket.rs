//! A node's WebSocket, for requests and for a subscription.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use itertools::Itertools;
use reqwest::Url;
use reqwest::header::AUTHORIZATION;
use serde_json::{Value, json};
use shadowtest_recording::files::MAX_RECORDING_BYTES;
use tungstenite::client::IntoClientRequest;
use tungstenite::protocol::WebSocketConfig;
use tungstenite::stream::MaybeTlsStream;
use tungstenite::{Message, WebSocket};

use super::http::choose_tls;
use super::{SHORT_TIMEOUT, TIMEOUT};

pub(crate) type Attempt<T> = Result<T, Box<dyn std::error::Error>>;

/// A WebSocket connection, with one request in flight at a time.
pub(crate) struct Socket {
    socket: WebSocket<MaybeTlsStream<TcpStream>>,
    /// The same connection, below any TLS.
    stream: TcpStream,
}

impl Socket {
    pub(crate) fn connect(url: &Url, credentials: Option<String>) -> Attempt<Self> {
        choose_tls();
        let addresses = url.socket_addrs(|| None)?;
        let tried = addresses.iter().map(|it| TcpStream::connect_timeout(it, SHORT_TIMEOUT));
        let stream = tried.find_or_last(Result::is_ok).ok_or("the host has no address")??;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(SHORT_TIMEOUT))?;
        let mut request = url.as_str().into_client_request()?;
        if let Some(credentials) = credentials {
            request.headers_mut().insert(AUTHORIZATION, format!("Basic {credentials}").parse()?);
        }
        let most = Some(MAX_RECORDING_BYTES as usize);
        let config = WebSocketConfig::default().max_message_size(most).max_frame_size(most);
        let connected =
            tungstenite::client_tls_with_config(request, stream.try_clone()?, Some(config), None);
        Ok(Self { socket: connected.map_err(|cause| cause.to_string())?.0, stream })
    }

    pub(crate) fn ask(&mut self, request: &str, timeout: Duration) -> Attempt<String> {
        self.stream.set_read_timeout(Some(timeout))?;
        self.socket.send(request.into())?;
        self.receive(timeout)
    }

    /// Hands each notification to `each`, until that returns false.
    pub(crate) fn subscribe(
        mut self,
        params: Value,
        mut each: impl FnMut(Value) -> bool,
    ) -> Attempt<()> {
        let request =
            json!({ "jsonrpc": "2.0", "id": 1, "method": "eth_subscribe", "params": params });
        let answer: Value = serde_json::from_str(&self.ask(&request.to_string(), TIMEOUT)?)?;
        if answer["result"].is_null() {
            return Err(format!("the node says: {}", answer["error"]["message"]).into());
        }
        while each(
            serde_json::from_str::<Value>(&self.receive(Duration::MAX)?)?["params"]["result"]
                .take(),
        ) {}
        Ok(())
    }

    /// Pings keep a connection from timing out, and do not stand for an answer.
    fn receive(&mut self, longest: Duration) -> Attempt<String> {
        let began = Instant::now();
        while began.elapsed() < longest {
            if let message @ (Message::Text(_) | Message::Binary(_)) = self.socket.read()? {
                return Ok(message.to_text()?.into());
            }
        }
        Err("operation timed out".into())
    }
}
