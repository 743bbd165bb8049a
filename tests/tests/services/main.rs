//! The server and the gateway as real processes, on real Postgres, with the real git client, and no pods.
#![allow(clippy::unwrap_used, reason = "in a harness, a panic is how a test fails")]

mod companion_api;
mod credentials;
mod database;
mod faults;
mod harness;
mod model;
mod ordinary_git;
mod push_rules;
mod races;
mod web_api;
