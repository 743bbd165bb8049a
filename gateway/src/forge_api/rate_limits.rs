//! What a replica remembers so as to stay within the forges' rate limits. All of it may be lost at any time.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::http::{HeaderMap, HeaderValue};
use bytes::Bytes;
use jiff::Timestamp;

use super::failure::header_number;

const MAX_CACHED_BYTES: usize = 32 * 1024 * 1024;
/// Polling leaves this share of a credential's rate limit to the calls that people wait for.
const RESERVE_PERCENT: i64 = 20;
const LONGEST_WINDOW_SECONDS: i64 = 3600;

/// A successful response.
#[derive(Clone)]
pub struct Page {
    pub etag: Option<HeaderValue>,
    pub body: Bytes,
    /// `None` if the response does not say.
    pub has_next: Option<bool>,
}

/// Both are Unix times.
#[derive(Clone, Copy, Default)]
struct Pauses {
    /// GitHub bans clients that keep sending requests while they are rate limited.
    no_calls_until: i64,
    no_polls_until: i64,
}

#[derive(Default)]
struct State {
    /// By the credential's name.
    pauses: HashMap<String, Pauses>,
    /// By URL. An entry is used only after the forge has confirmed it to the credential that asks.
    pages: HashMap<String, Page>,
    cached_bytes: usize,
}

#[derive(Default)]
pub struct RateLimits(Mutex<State>);

impl RateLimits {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many seconds a credential must wait, if it must.
    pub fn wait(&self, credential: &str, is_poll: bool) -> Option<i64> {
        let Pauses { no_calls_until, no_polls_until } = *self.lock().pauses.get(credential)?;
        let until = if is_poll { no_calls_until.max(no_polls_until) } else { no_calls_until };
        Some(until - Timestamp::now().as_second()).filter(|seconds| *seconds > 0)
    }

    pub fn stop_calls(&self, credential: &str, until: i64) {
        self.lock().pauses.entry(credential.into()).or_default().no_calls_until = until;
    }

    /// Stops the polls until the rate limit is reset, if a response shows that only the reserve is left.
    pub fn note_allowance(&self, credential: &str, headers: &HeaderMap) {
        let numbers =
            ["limit", "remaining", "reset"].map(|name| header_number(headers, &format!("ratelimit-{name}")));
        if let [Some(limit), Some(remaining), Some(reset)] = numbers
            && remaining < limit / 100 * RESERVE_PERCENT
        {
            let until = reset.min(Timestamp::now().as_second() + LONGEST_WINDOW_SECONDS);
            self.lock().pauses.entry(credential.into()).or_default().no_polls_until = until;
        }
    }

    pub fn cached(&self, url: &str) -> Option<Page> {
        self.lock().pages.get(url).cloned()
    }

    pub fn cache(&self, url: String, page: Page) {
        let mut state = self.lock();
        if state.cached_bytes > MAX_CACHED_BYTES {
            state.pages.clear();
            state.cached_bytes = 0;
        }
        state.cached_bytes += page.body.len();
        if let Some(replaced) = state.pages.insert(url, page) {
            state.cached_bytes -= replaced.body.len();
        }
    }
}
