//! The installed chart, used as people use it: through kubectl and the web API.
#![allow(clippy::disallowed_types, reason = "tests run real programs")]
#![allow(clippy::unwrap_used, reason = "in a harness, a panic is how a test fails")]

mod branch_table;
mod chart;
mod checkouts;
mod identity;
mod isolation;
mod lifecycle;
mod pages;
mod rooms;
mod scene;
mod server;
mod turns;
