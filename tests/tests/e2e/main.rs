//! The installed chart, used as people use it: through kubectl and the web API.
#![allow(clippy::unwrap_used, reason = "in a harness, a panic is how a test fails")]

mod branch_table;
mod chart;
mod checkouts;
mod identity;
mod isolation;
mod lifecycle;
mod scene;
mod turns;
