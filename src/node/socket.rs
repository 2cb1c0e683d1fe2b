//! A node's WebSocket, for requests and for a subscription.

use std::net::TcpStream;
use std::time::Duration;

use reqwest::Url;
use serde_json::{Value, json};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::stream::MaybeTlsStream;
use tungstenite::{Message, WebSocket};

use crate::files::MAX_RECORDING_BYTES;

pub(super) type Attempt<T> = Result<T, Box<dyn std::error::Error>>;

/// It has one request in flight at a time.
pub(super) struct Socket(WebSocket<MaybeTlsStream<TcpStream>>);

impl Socket {
    pub(super) fn connect(url: &Url, timeout: Duration) -> Attempt<Self> {
        let stream = TcpStream::connect(&*url.socket_addrs(|| None)?)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        let most = Some(MAX_RECORDING_BYTES as usize);
        let config = WebSocketConfig::default().max_message_size(most).max_frame_size(most);
        let connected =
            tungstenite::client_tls_with_config(url.as_str(), stream, Some(config), None);
        Ok(Self(connected.map_err(|cause| cause.to_string())?.0))
    }

    pub(super) fn ask(&mut self, request: &str) -> Attempt<String> {
        self.0.send(request.into())?;
        self.receive()
    }

    /// Hands each notification to `each`, until that returns false.
    pub(super) fn subscribe(
        mut self,
        params: Value,
        mut each: impl FnMut(Value) -> bool,
    ) -> Attempt<()> {
        let request =
            json!({ "jsonrpc": "2.0", "id": 1, "method": "eth_subscribe", "params": params });
        let answer: Value = serde_json::from_str(&self.ask(&request.to_string())?)?;
        if answer["result"].is_null() {
            return Err(format!("the node says: {}", answer["error"]["message"]).into());
        }
        while each(serde_json::from_str::<Value>(&self.receive()?)?["params"]["result"].take()) {}
        Ok(())
    }

    fn receive(&mut self) -> Attempt<String> {
        loop {
            if let message @ (Message::Text(_) | Message::Binary(_)) = self.0.read()? {
                return Ok(message.to_text()?.into());
            }
        }
    }
}
