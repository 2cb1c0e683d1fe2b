//! HTTP for callers that block. An answer is read by the thread that receives it, since handing
//! megabytes from one thread to another takes longer than taking them apart.

use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use shadowtest_recording::files::MAX_RECORDING_BYTES;
use tokio::runtime::{Builder, Runtime};

use super::SHORT_TIMEOUT;
use super::splitter::{TraceSink, TraceSplitter};

/// The runtime has one thread for each of a block's two traces.
const THREADS: usize = 2;

/// The most that is reserved for an answer up front. Few answers other than traces are longer.
const MOST_RESERVED_BYTES: u64 = 1 << 20;

static HTTP: LazyLock<Result<Http, String>> =
    LazyLock::new(|| Http::new().map_err(|cause| format!("cannot set up HTTP: {cause}")));

pub(crate) struct Http {
    runtime: Runtime,
    client: Client,
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) retry_after: Duration,
    /// The body, or `None` if it is over the size limit.
    pub(crate) body: Option<Vec<u8>>,
}

impl Http {
    pub(crate) fn shared() -> Result<&'static Self, String> {
        HTTP.as_ref().map_err(Clone::clone)
    }

    fn new() -> Result<Self, Box<dyn std::error::Error>> {
        choose_tls();
        Ok(Self {
            runtime: Builder::new_multi_thread().worker_threads(THREADS).enable_all().build()?,
            client: Client::builder().connect_timeout(SHORT_TIMEOUT).referer(false).build()?,
        })
    }

    /// With `parts`, the answer is a block's trace, which is taken apart.
    pub(crate) fn post(
        &self,
        url: &Url,
        json: &str,
        timeout: Duration,
        parts: Option<&TraceSink>,
    ) -> reqwest::Result<Answer> {
        let request = self.client.post(url.clone()).header(CONTENT_TYPE, "application/json");
        let exchange = exchange(request.timeout(timeout).body(json.to_owned()), parts.cloned());
        let (done, answer) = mpsc::sync_channel(1);
        self.runtime.spawn(async move { done.send(exchange.await) });
        answer.recv().expect("no exchange panics").map_err(reqwest::Error::without_url)
    }
}

async fn exchange(request: RequestBuilder, parts: Option<TraceSink>) -> reqwest::Result<Answer> {
    let mut response = request.send().await?;
    let seconds = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    let (status, retry_after) = (response.status(), Duration::from_secs(seconds.unwrap_or(0)));
    // Fresh memory costs more than parsing does, so the buffer is reserved once at its full size.
    let room =
        response.content_length().filter(|_| parts.is_none()).unwrap_or(0).min(MOST_RESERVED_BYTES);
    let (mut text, mut received) = (Vec::with_capacity(room as usize), 0);
    let mut splitter = parts.map(TraceSplitter::new);
    while let Some(chunk) = response.chunk().await? {
        received += chunk.len() as u64;
        match &mut splitter {
            _ if received > MAX_RECORDING_BYTES => {
                return Ok(Answer { status, retry_after, body: None });
            }
            Some(splitter) => splitter.append(&chunk),
            None => text.extend_from_slice(&chunk),
        }
    }
    Ok(Answer { status, retry_after, body: Some(splitter.map_or(text, TraceSplitter::finish)) })
}

pub(crate) fn choose_tls() {
    // An error means that the program has chosen a provider already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, and builds far faster")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
