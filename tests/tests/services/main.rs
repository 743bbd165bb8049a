//! Tests the server and the gateway as real processes, with real Postgres and git, and without Kubernetes.
//!
//! `make check` leaves out the tests whose names start with `slow_`.
#![allow(clippy::disallowed_types, reason = "tests run real programs")]
#![allow(clippy::unwrap_used, reason = "in a harness, a panic is how a test fails")]

mod abilities;
mod access;
mod agents;
mod attachments;
mod audit;
mod bases;
mod caches;
mod capacity;
mod catalog;
mod checkups;
mod companion_api;
mod continuing;
mod credentials;
mod database;
mod egress;
mod faults;
mod github;
mod grid;
mod harness;
mod history;
mod host_credentials;
mod inbox;
mod jobs;
mod kept_work;
mod lfs;
mod limits;
mod local_companions;
mod mentions;
mod migrations;
mod model;
mod oidc;
mod ordinary_git;
mod overload;
mod pages;
mod people_mentions;
mod pooler;
mod previews;
mod probes;
mod protected_paths;
mod providers;
mod pull_requests;
mod push_rules;
mod races;
mod released;
mod restarts;
mod reviews;
mod revisions;
mod rooms;
mod roster;
mod scale;
mod schedules;
mod search;
mod secrets;
mod self_service;
mod slack;
mod spending;
mod streams;
mod terminal;
mod version_skew;
mod web_api;
