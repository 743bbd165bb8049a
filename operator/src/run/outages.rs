//! Remembers when the database was last unreachable.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Companions retry every five seconds, but a connection that went silent takes them most of a minute to give up on.
const RECOVERY_TIME: Duration = Duration::from_secs(90);

pub struct Outages(Mutex<Instant>);

impl Outages {
    /// A new leader cannot know what happened before it, so it assumes an outage.
    pub fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    pub fn note(&self, error: &hangar_store::Error) {
        if error.is_transient() {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        }
    }

    pub fn was_recent(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).elapsed() < RECOVERY_TIME
    }
}
