//! Helpers shared by the service tests, the end-to-end tests and the benchmarks. All of them run inside the local test
//! stack, through `make test` or `make bench`.
#![allow(clippy::disallowed_types, reason = "tests run real programs")]
#![allow(clippy::unwrap_used, reason = "in a harness, a panic is how a test fails")]

pub mod browser;
pub mod events;
pub mod gitea;
pub mod mirror;
pub mod released;
mod resources;
pub mod scene;
pub mod shell;
pub mod slack;
pub mod terminal;
pub mod web;
pub mod webhook;

use std::time::{Duration, Instant, UNIX_EPOCH};

pub const ADMIN: &str = "admin@example.com";
pub const MEMBER1: &str = "member1@example.com";
pub const MEMBER2: &str = "member2@example.com";

/// How long [`eventually`] waits before it fails the test, unless `TEST_PATIENCE_SECONDS` is set. Six tests share two
/// cores with a cluster, so any step can be slow.
const PATIENCE_SECONDS: u64 = 240;
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Reads an environment variable that the test stack sets. Panics if it is missing, so that a test without its service
/// fails instead of being skipped.
pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run the tests with `make test`"))
}

/// Appends a random suffix to `stem`, for a name that no other test uses.
pub fn unique(stem: &str) -> String {
    format!("{stem}-{:.8}", uuid::Uuid::new_v4().to_string())
}

/// Repeats `probe` until it returns `Ok`. On a timeout it panics with the last `Err`, which should describe what was
/// seen instead.
pub async fn eventually<T>(probe: impl AsyncFn() -> Result<T, String>) -> T {
    let patience =
        std::env::var("TEST_PATIENCE_SECONDS").map_or(PATIENCE_SECONDS, |text| text.parse().unwrap());
    let started = Instant::now();
    loop {
        let probed = Instant::now();
        match probe().await {
            Ok(value) => return value,
            Err(seen) => assert!(started.elapsed().as_secs() < patience, "gave up waiting: {seen}"),
        }
        // A probe that starts programs is costly, so it waits longer and leaves the processor to the stack.
        tokio::time::sleep((probed.elapsed() * 3).clamp(MIN_PAUSE, MAX_PAUSE)).await;
    }
}

/// Repeats `probe` until it returns `expected`.
pub async fn eventually_equal(expected: &str, probe: impl AsyncFn() -> String) {
    eventually(async || match probe().await {
        seen if seen == expected => Ok(()),
        seen => Err(format!("{seen:?} is not {expected:?}")),
    })
    .await;
}

/// Waits for the next UTC day if this one has under two minutes left, since a daily budget starts afresh at midnight.
pub async fn keep_clear_of_midnight() {
    const DAY_SECONDS: u64 = 24 * 60 * 60;
    let left = DAY_SECONDS - UNIX_EPOCH.elapsed().unwrap().as_secs() % DAY_SECONDS;
    if left < 120 {
        tokio::time::sleep(Duration::from_secs(left)).await;
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
