//! Tests that need a stack on which a released commit is installed. `tests/stack/with-release` runs one at a time.
#![allow(clippy::unwrap_used, reason = "in a harness, a panic is how a test fails")]

mod record;
mod upgrade;
