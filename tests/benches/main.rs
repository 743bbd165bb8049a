//! The benchmarks that `make bench` runs. Each measures Hangar and a baseline on the same work. docs/performance.md
//! describes the method.
#![allow(clippy::disallowed_types, reason = "benchmarks run real programs")]
#![allow(clippy::unwrap_used, reason = "in a harness, a panic is how a run fails")]

mod cache;
mod database;
mod fleet;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/services/harness/mod.rs"]
mod harness;
mod model;
mod operator;
mod proxies;
mod report;
mod sessions;
mod steering;

#[tokio::main]
async fn main() {
    let only = std::env::var("ONLY").unwrap_or_default();
    let (wanted, report) =
        (|part| only.is_empty() || only.split(',').any(|name| name == part), &mut report::Report::default());
    if wanted("sessions") {
        sessions::run(report).await;
    }
    if wanted("steering") {
        steering::run(report).await;
    }
    if wanted("cache") {
        cache::run(report).await;
    }
    if wanted("clone") {
        sessions::with_cached_clone(report).await;
    }
    if wanted("git") {
        proxies::git(report).await;
    }
    if wanted("model") {
        model::run(report).await;
    }
    if wanted("streams") {
        database::streams(report).await;
    }
    if wanted("rows") {
        database::rows(report).await;
    }
    if wanted("search") {
        database::search(report).await;
    }
    if wanted("retention") {
        database::retention(report).await;
    }
    if wanted("operator") {
        operator::run(report).await;
    }
    if wanted("fleet") {
        fleet::run(report).await;
    }
    report.finish(&hangar_tests::setting("BENCH_JSON"));
}
