//! A loopback proxy before a node, which counts requests and misbehaves on demand.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::anvil::CHANGING;

/// A running proxy. It lasts as long as the process.
#[derive(Debug)]
pub struct Proxy {
    /// Where it listens. Any path is accepted after this.
    pub url: String,
    methods: Arc<Mutex<Vec<String>>>,
}

/// A request on its way to the node.
#[derive(Debug)]
pub struct Request {
    /// Its method.
    pub method: String,
    /// Its parameters.
    pub params: Value,
    /// How many requests for this method came before it.
    pub earlier: usize,
    /// The first line of the HTTP request, with the path.
    pub line: String,
    upstream: String,
}

/// What the proxy does about a request.
#[derive(Debug)]
pub enum Reply {
    /// Passes the node's answer on.
    Forward,
    /// Answers with this result.
    Result(Value),
    /// Answers with this JSON-RPC error.
    Error(i64, &'static str),
    /// Answers with this HTTP status and body.
    Http(u16, String),
    /// Starts to answer and then drops the connection.
    Reset,
}

impl Proxy {
    /// Starts it before the node at `upstream`.
    pub fn start(
        upstream: &str,
        decide: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            methods: Arc::default(),
        };
        let shared = Arc::new((upstream.to_owned(), decide, proxy.methods.clone()));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || serve(stream, &shared.0, &shared.1, &shared.2));
            }
        });
        proxy
    }

    /// The number of requests so far whose method starts with `prefix`.
    pub fn count(&self, prefix: &str) -> usize {
        self.methods.lock().unwrap().iter().filter(|method| method.starts_with(prefix)).count()
    }
}

impl Request {
    /// The node's own result for this request.
    pub fn result(&self) -> Value {
        self.result_from(&self.upstream)
    }

    /// Another node's result for it.
    pub fn result_from(&self, url: &str) -> Value {
        self.response_from(url)["result"].take()
    }

    fn response_from(&self, url: &str) -> Value {
        let _unchanged = self.method.starts_with("debug_").then(|| CHANGING.read());
        post(
            url,
            &json!({ "jsonrpc": "2.0", "id": 1, "method": self.method, "params": self.params }),
        )
    }
}

fn serve(
    mut stream: TcpStream,
    upstream: &str,
    decide: &dyn Fn(&Request) -> Reply,
    methods: &Mutex<Vec<String>>,
) -> Option<()> {
    let (line, body) = read_message(&stream)?;
    let method = body["method"].as_str()?.to_owned();
    let earlier = {
        let mut methods = methods.lock().unwrap();
        methods.push(method.clone());
        methods.iter().filter(|seen| **seen == method).count() - 1
    };
    let request = Request {
        method,
        params: body["params"].clone(),
        earlier,
        line,
        upstream: upstream.into(),
    };
    let envelope = |key: &str, value| {
        (200, json!({ "jsonrpc": "2.0", "id": body["id"], key: value }).to_string())
    };
    let (status, text) = match decide(&request) {
        Reply::Forward => (200, request.response_from(upstream).to_string()),
        Reply::Result(result) => envelope("result", result),
        Reply::Error(code, message) => {
            envelope("error", json!({ "code": code, "message": message }))
        }
        Reply::Http(status, text) => (status, text),
        Reply::Reset => {
            return stream
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 999\r\n\r\n{\"jsonrpc\"")
                .ok();
        }
    };
    let head = format!(
        "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        text.len()
    );
    stream.write_all((head + &text).as_bytes()).ok()
}

/// One request without the retries of the client under test.
pub fn post(url: &str, body: &Value) -> Value {
    let url = url.trim_start_matches("http://");
    let (host, path) = url.split_once('/').unwrap_or((url, ""));
    let (mut stream, body) = (TcpStream::connect(host).unwrap(), body.to_string());
    let head = format!(
        "POST /{path} HTTP/1.1\r\nhost: {host}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream.write_all((head + &body).as_bytes()).unwrap();
    read_message(&stream).expect("a JSON answer").1
}

fn read_message(stream: &TcpStream) -> Option<(String, Value)> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| {
        line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok()
    })?;
    let mut body = vec![0; length];
    reader.read_exact(&mut body).ok()?;
    Some((head[0].clone(), serde_json::from_slice(&body).ok()?))
}
