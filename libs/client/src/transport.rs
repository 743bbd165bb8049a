//! Sends requests, and repeats those that fail for a passing reason.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use reqwest::{Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use url::Url;

use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Hangar waits up to 30 seconds for a forge, and sends something on an event stream every 15.
const READ_TIMEOUT: Duration = Duration::from_secs(45);
/// Until a request has got through, a failure more likely means a wrong address than an outage.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(10 * 60);
pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(250);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(FIRST_PAUSE)
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
    is_reachable: Arc<AtomicBool>,
    on_retry: fn(&Error),
}

/// Whether a request may be sent again if its answer is lost.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repeat {
    Safe,
    Unsafe,
}

impl Client {
    /// `on_retry` is called when a request starts to be repeated.
    pub fn new(base: Url, token: &str, on_retry: fn(&Error)) -> Result<Self> {
        // Following a redirect could send a prompt to an address that nobody chose.
        let http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .build()?;
        Ok(Self { http, base, token: token.trim().into(), is_reachable: Arc::default(), on_retry })
    }

    /// Returns the address of a path on the server, such as a page's.
    pub fn address(&self, path: &str) -> String {
        format!("{}{path}", self.base.origin().ascii_serialization())
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, self.address(&format!("/api/{path}"))).bearer_auth(&self.token)
    }

    pub(crate) async fn json<T: DeserializeOwned>(
        &self,
        repeat: Repeat,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<T> {
        Ok(serde_json::from_slice(&self.bytes(repeat, request).await?)?)
    }

    pub(crate) async fn bytes(&self, repeat: Repeat, request: impl Fn() -> RequestBuilder) -> Result<Bytes> {
        self.persist(repeat, || async { Ok(self.send(request()).await?.bytes().await?) }).await
    }

    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await?;
        if !response.status().is_success() {
            return Err(Error::of(response).await);
        }
        self.is_reachable.store(true, Ordering::Relaxed);
        Ok(response)
    }

    pub(crate) async fn persist<T, Attempt: Future<Output = Result<T>>>(
        &self,
        repeat: Repeat,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T> {
        let (started, mut is_reported) = (Instant::now(), false);
        let may_repeat = |error: &Error| {
            // The request may have arrived although its answer did not.
            if error.may_have_arrived() {
                self.is_reachable.store(true, Ordering::Relaxed);
            }
            let patience = if self.is_reachable.load(Ordering::Relaxed) { PATIENCE } else { FIRST_PATIENCE };
            error.is_transient()
                && (repeat == Repeat::Safe || error.had_no_effect())
                && started.elapsed() < patience
        };
        let report = |error: &Error, _| {
            if !std::mem::replace(&mut is_reported, true) {
                (self.on_retry)(error);
            }
        };
        attempt.retry(PAUSES).when(may_repeat).notify(report).await
    }
}
