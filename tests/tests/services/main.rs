//! The server and the gateway as real processes, on real Postgres, with the real git client, and no pods.
#![allow(clippy::disallowed_types, reason = "tests run real programs")]
#![allow(clippy::unwrap_used, reason = "in a harness, a panic is how a test fails")]

mod access;
mod capacity;
mod catalog;
mod companion_api;
mod credentials;
mod database;
mod egress;
mod faults;
mod github;
mod grid;
mod harness;
mod history;
mod jobs;
mod limits;
mod local_companions;
mod mentions;
mod model;
mod oidc;
mod ordinary_git;
mod push_rules;
mod races;
mod rooms;
mod roster;
mod secrets;
mod spending;
mod streams;
mod web_api;
