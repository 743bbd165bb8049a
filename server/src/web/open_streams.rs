//! Limits how many event streams one person has open at this replica, since each one polls the database.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hangar_domain::ids::PersonId;
use hangar_domain::reason::Reason;

use crate::problem::Problem;

#[derive(Default)]
pub struct OpenStreams(Mutex<HashMap<PersonId, u32>>);

/// Counts as one open stream until it is dropped.
pub struct StreamSlot {
    streams: Arc<OpenStreams>,
    person: PersonId,
}

impl OpenStreams {
    pub fn take(self: &Arc<Self>, person: PersonId, limit: u32) -> Result<StreamSlot, Problem> {
        let mut counts = self.counts();
        let open = counts.entry(person).or_default();
        if *open >= limit {
            let message =
                format!("one person may have {limit} event streams open; close some tabs or scripts");
            return Err(Problem::new(Reason::RateLimited, message));
        }
        *open += 1;
        Ok(StreamSlot { streams: self.clone(), person })
    }

    fn counts(&self) -> MutexGuard<'_, HashMap<PersonId, u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.streams.counts().entry(self.person).and_modify(|open| *open -= 1);
    }
}
