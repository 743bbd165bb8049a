//! End-to-end tests of the installed chart, used as people use it: through kubectl, the web API and a browser.
#![allow(clippy::disallowed_types, reason = "tests run real programs")]
#![allow(clippy::unwrap_used, reason = "in a harness, a panic is how a test fails")]

mod accessibility;
mod agent;
mod branch_table;
mod caches;
mod cancel;
mod chart;
mod chat;
mod checkouts;
mod environments;
mod failures;
mod guards;
mod head_start;
mod identity;
mod isolation;
mod issues;
mod jobs;
mod lifecycle;
mod model;
mod monitoring;
mod own_machine;
mod pages;
mod picture;
mod pools;
mod previews;
mod pull_requests;
mod resume;
mod rooms;
mod saving;
mod schedules;
mod self_service;
mod slack;
mod terminal;
mod toolchain;
mod tools;
mod turns;
mod unloaded;
mod whole_stack;
