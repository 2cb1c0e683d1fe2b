//! A JSON-RPC client that retries transient failures, takes nothing but a proper answer for data,
//! and never shows its URL, which may hold a key.

mod http;
#[cfg(feature = "socket")]
mod socket;
mod splitter;

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use alloy_primitives::U64;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use shadowtest_evm::{Error, Result, lock};
use shadowtest_recording::files;
use shadowtest_recording::files::MAX_RECORDING_BYTES;
use shadowtest_recording::json::{brief, parse};

use self::http::{Answer, Http};
#[cfg(feature = "socket")]
use self::socket::Socket;
pub(crate) use self::splitter::TraceSink;

/// With a wait that doubles from [`FIRST_WAIT`], this outlasts one slot of the chain.
const ATTEMPTS: u32 = 8;
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
pub(crate) const TIMEOUT: Duration = Duration::from_secs(180);
/// For connecting, and for the [`QUICK`] methods, which a fork's clients wait for.
pub(crate) const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
const QUICK: &[&str] = &[
    "eth_blockNumber",
    "eth_chainId",
    "eth_getBalance",
    "eth_getCode",
    "eth_getStorageAt",
    "eth_getTransactionCount",
];

const NULL: &str = "the node does not have it";

// Nodes agree on few error codes, so their words have to be read.
const BUSY: &[&str] = &[
    "rate limit",
    "rate-limit",
    "too many requests",
    "limit exceeded",
    "limit reached",
    "capacity",
    "compute units",
    "try again",
    "temporarily",
];
const ABSENT: &[&str] = &[
    "header not found",
    "block not found",
    "unknown block",
    "trie node",
    "historical state",
    "state is not available",
    "state not available",
    "pruned",
    "not found",
    "blockoutofrange",
    "indexing",
];
const UNSUPPORTED: &[&str] = &[
    "method not found",
    "does not exist/is not available",
    "not supported",
    "unsupported",
    "not implemented",
    "not allowed",
    "whitelisted",
    "not enabled",
    "disabled",
    "tier",
    "upgrade",
    "tracer not found",
];

/// An Ethereum node.
pub struct Node {
    url: Url,
    /// The connections to a `ws` or `wss` URL that are not in use.
    #[cfg(feature = "socket")]
    sockets: Mutex<Vec<Socket>>,
    chain_id: OnceLock<u64>,
    attempts: u32,
    requests: AtomicU64,
    /// Methods whose last call used up its attempts. Each now gets a single attempt, so that a long
    /// run on a dead node ends soon.
    exhausted: Mutex<HashSet<String>>,
}

/// Why a call has no result.
#[derive(Clone, Debug)]
pub(crate) struct RequestError {
    pub(crate) kind: ErrorKind,
    pub(crate) message: String,
    wait: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// The network, a proxy or a rate limit got in the way.
    Transient,
    /// The node does not have that block or its state, at least not yet.
    Absent,
    /// The node does not offer that method.
    Unsupported,
    /// The node refused, or its result has the wrong shape.
    Refused,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    jsonrpc: Option<&'a str>,
    id: Option<Value>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Value>,
}

impl Node {
    /// A node at an `http` or `https` URL. Nothing is sent yet.
    pub fn new(url: &str) -> Result<Self> {
        let url = url.trim();
        let url = if url.contains("://") {
            Url::parse(url)
        } else {
            Url::parse(&format!("http://{url}"))
        };
        let url =
            url.map_err(|cause| Error::Config(format!("the node's URL is not valid: {cause}")))?;
        let sockets = cfg!(feature = "socket") && ["ws", "wss"].contains(&url.scheme());
        if !["http", "https"].contains(&url.scheme()) && !sockets {
            return Err(Error::Config("the node's URL must start with http:// or https://".into()));
        }
        Ok(Self {
            url,
            #[cfg(feature = "socket")]
            sockets: Mutex::default(),
            chain_id: OnceLock::new(),
            attempts: ATTEMPTS,
            requests: AtomicU64::new(0),
            exhausted: Mutex::default(),
        })
    }

    /// Sets how often each request is tried. The wait between tries doubles from 100 ms.
    #[must_use]
    pub fn with_attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// How many requests it has made since this was last asked.
    #[cfg(feature = "socket")]
    pub fn take_requests(&self) -> u64 {
        self.requests.swap(0, Ordering::Relaxed)
    }

    /// Calls a method for its effect, whatever its result.
    pub fn command(&self, method: &str, params: Value) -> Result<()> {
        match self.send_with_retries(method, &params, &[], None) {
            Err(failure) if !failure.message.ends_with(NULL) => Err(failure.into()),
            _ => Ok(()),
        }
    }

    /// Calls a method whose result is never null.
    pub fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T> {
        Ok(self.ask(method, params)?)
    }

    /// The node's chain id, which is asked for only once.
    pub fn chain_id(&self) -> Result<u64> {
        if let Some(id) = self.chain_id.get() {
            return Ok(*id);
        }
        let id: U64 = self.call("eth_chainId", json!([]))?;
        Ok(*self.chain_id.get_or_init(|| id.to()))
    }

    pub(crate) fn ask<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<T, RequestError> {
        self.typed(method, &self.ask_text(method, params)?)
    }

    /// Calls a method, and returns `None` without retrying if the node lacks or refuses the answer.
    pub fn ask_if_there<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<Option<T>> {
        match self.send_with_retries(method, &params, &[ErrorKind::Transient], None) {
            Ok(text) => Ok(Some(self.typed(method, &text)?)),
            Err(failure) if failure.kind == ErrorKind::Transient => Err(failure.into()),
            Err(_) => Ok(None),
        }
    }

    /// The result as JSON text.
    pub(crate) fn ask_text(&self, method: &str, params: Value) -> Result<String, RequestError> {
        self.send_with_retries(method, &params, &[ErrorKind::Transient, ErrorKind::Absent], None)
    }

    /// Asks for a block's trace, which goes to `parts` as it arrives. Returns its number of
    /// entries. Any entries that `parts` got before those are from failed attempts.
    pub(crate) fn ask_trace(
        &self,
        params: Value,
        parts: &TraceSink,
    ) -> Result<usize, RequestError> {
        let method = "debug_traceBlockByNumber";
        let text = self.send_with_retries(
            method,
            &params,
            &[ErrorKind::Transient, ErrorKind::Absent],
            Some(parts),
        )?;
        self.typed(method, &text).map(|[count]: [usize; 1]| count)
    }

    /// Text with every part of the URL that could be a key taken out. Nodes echo them in errors.
    /// Control characters are escaped, so that a node cannot drive the user's terminal.
    pub(crate) fn scrub(&self, text: &str) -> String {
        let url = &self.url;
        let encoded = url.query().into_iter().flat_map(|query| query.split(['&', '=']));
        let parts = (url.path().split('/').chain(encoded))
            .chain(url.domain().into_iter().flat_map(|domain| domain.split('.')))
            .filter(|part| part.len() >= 6)
            .chain([url.username(), url.password().unwrap_or_default()])
            .map(String::from)
            .chain(url.query_pairs().map(|(_, value)| value.into_owned()))
            .filter(|part| part.len() >= 3);
        let forms = parts.flat_map(|part| [decoded(&part), part]).chain(self.credentials());
        let longest_first = forms.sorted_by_key(|part| std::cmp::Reverse(part.len()));
        let text = longest_first.fold(text.to_owned(), |text, part| text.replace(&part, "***"));
        let shown = |c: char| match c {
            '\t' | '\n' | '\r' => " ".into(),
            _ if c.is_control() => c.escape_default().to_string(),
            _ => c.to_string(),
        };
        text.chars().map(shown).collect()
    }

    /// The URL's user and password, as HTTP's basic authentication sends them.
    fn credentials(&self) -> Option<String> {
        let (user, password) = (self.url.username(), self.url.password().unwrap_or_default());
        let pair = Some(format!("{user}:{password}")).filter(|pair| pair != ":");
        pair.map(|pair| STANDARD.encode(decoded(&pair)))
    }

    fn typed<T: DeserializeOwned>(&self, method: &str, text: &str) -> Result<T, RequestError> {
        let refuse = |cause: String| {
            RequestError::new(ErrorKind::Refused, format!("{method}: {}", self.scrub(&cause)))
        };
        parse(text).map_err(refuse)
    }

    fn send_with_retries(
        &self,
        method: &str,
        params: &Value,
        worth_retrying: &[ErrorKind],
        parts: Option<&TraceSink>,
    ) -> Result<String, RequestError> {
        let exhausted = || lock(&self.exhausted);
        let attempts = if exhausted().contains(method) { 1 } else { self.attempts };
        let body =
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
        let timeout = if QUICK.contains(&method) { SHORT_TIMEOUT } else { TIMEOUT };
        let mut attempt = 1;
        loop {
            let mut failure = match self.send(&body, timeout, parts) {
                Ok(result) => {
                    exhausted().remove(method);
                    return Ok(result);
                }
                Err(failure) => failure,
            };
            let retry = worth_retrying.contains(&failure.kind);
            if retry && attempt < attempts {
                std::thread::sleep(
                    failure.wait.clamp(FIRST_WAIT * (1 << (attempt - 1)), LONGEST_WAIT),
                );
                attempt += 1;
                continue;
            }
            failure.message = format!(
                "{method}: {}",
                brief(self.scrub(&failure.message).split_whitespace().join(" "))
            );
            if retry && exhausted().insert(method.into()) {
                failure.message += &format!(" (after {attempts} attempts)");
            }
            return Err(failure);
        }
    }

    fn send(
        &self,
        body: &str,
        timeout: Duration,
        parts: Option<&TraceSink>,
    ) -> Result<String, RequestError> {
        let passing = |error: &dyn std::error::Error| {
            let causes = std::iter::successors(Some(error), |error| error.source());
            RequestError::new(
                ErrorKind::Transient,
                format!(
                    "cannot reach the node: {}",
                    causes.map(ToString::to_string).dedup().join(": ")
                ),
            )
        };
        self.requests.fetch_add(1, Ordering::Relaxed);
        #[cfg(feature = "socket")]
        if self.is_websocket() {
            let answer = self.send_on_socket(body, timeout).map_err(|error| passing(&*error))?;
            let Some(parts) = parts else { return interpret(StatusCode::OK, answer) };
            let mut splitter = splitter::TraceSplitter::new(parts.clone());
            splitter.append(answer.as_bytes());
            return interpret(StatusCode::OK, files::text(&splitter.finish()).into());
        }
        let refused = |cause| RequestError::new(ErrorKind::Refused, cause);
        let answer = Http::shared().map_err(refused)?.post(&self.url, body, timeout, parts);
        let Answer { status, retry_after, body } = answer.map_err(|error| passing(&error))?;
        let limit = MAX_RECORDING_BYTES >> 20;
        let bytes =
            body.ok_or_else(|| refused(format!("the answer is over the limit of {limit} MiB")))?;
        let text =
            String::from_utf8(bytes).unwrap_or_else(|bad| files::text(bad.as_bytes()).into());
        interpret(status, text).map_err(|failure| RequestError { wait: retry_after, ..failure })
    }
}

#[cfg(feature = "socket")]
impl Node {
    /// Whether it is reached over WebSocket.
    pub fn is_websocket(&self) -> bool {
        self.url.scheme().starts_with("ws")
    }

    /// Hands each notification to `each`, until that returns false or the connection fails.
    pub fn subscribe(&self, params: Value, each: impl FnMut(Value) -> bool) -> Result<()> {
        let ended = self.socket().and_then(|socket| socket.subscribe(params, each));
        ended.map_err(|cause| {
            Error::Node(format!("eth_subscribe: {}", self.scrub(&cause.to_string())))
        })
    }

    fn send_on_socket(&self, body: &str, timeout: Duration) -> socket::Attempt<String> {
        let idle = || lock(&self.sockets);
        let kept = idle().pop();
        let mut socket = kept.map_or_else(|| self.socket(), Ok)?;
        // If this connection has failed, the idle ones will have failed too.
        let answer = socket.ask(body, timeout).inspect_err(|_| idle().clear())?;
        idle().push(socket);
        Ok(answer)
    }

    fn socket(&self) -> socket::Attempt<Socket> {
        Socket::connect(&self.url, self.credentials())
    }
}

fn decoded(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

fn interpret(status: StatusCode, mut body: String) -> Result<String, RequestError> {
    let envelope = serde_json::from_str::<Envelope<'_>>(body.trim_start_matches('\u{feff}')).ok();
    match envelope.filter(|envelope| envelope.jsonrpc.is_some() || envelope.id.is_some()) {
        Some(Envelope { error: Some(error), .. }) => {
            let message = error["message"].as_str().map_or_else(|| error.to_string(), String::from);
            let says = |phrases: &[&str]| {
                phrases.iter().any(|phrase| message.to_lowercase().contains(phrase))
            };
            let kind = match error["code"].as_i64() {
                Some(-32601) => ErrorKind::Unsupported,
                Some(429 | -32005) => ErrorKind::Transient,
                _ if status == StatusCode::TOO_MANY_REQUESTS || says(BUSY) => ErrorKind::Transient,
                _ if says(UNSUPPORTED) => ErrorKind::Unsupported,
                _ if says(ABSENT) => ErrorKind::Absent,
                _ if status.is_server_error() => ErrorKind::Transient,
                _ => ErrorKind::Refused,
            };
            Err(RequestError::new(kind, format!("the node says: {message}")))
        }
        Some(Envelope { result, id: Some(id), .. }) if status.is_success() && id == 1 => {
            let result =
                result.ok_or_else(|| RequestError::new(ErrorKind::Absent, NULL.into()))?.get();
            let start = result.as_ptr().addr() - body.as_ptr().addr();
            body.truncate(start + result.len());
            body.drain(..start);
            Ok(body)
        }
        _ => {
            let kind = match status.as_u16() {
                403 | 405 => ErrorKind::Unsupported,
                408 | 425 | 429 => ErrorKind::Transient,
                400..500 => ErrorKind::Refused,
                _ => ErrorKind::Transient,
            };
            Err(RequestError::new(
                kind,
                format!("HTTP {status}, and not a JSON-RPC answer: {body}"),
            ))
        }
    }
}

impl RequestError {
    fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, message, wait: Duration::ZERO }
    }
}

impl From<RequestError> for Error {
    fn from(failure: RequestError) -> Self {
        Self::Node(failure.message)
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").finish_non_exhaustive()
    }
}
