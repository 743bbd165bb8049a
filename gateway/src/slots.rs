//! Limits how many requests one sandbox has open at once, so that it cannot starve other sandboxes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use axum::BoxError;
use axum::body::Body;
use axum::http::StatusCode;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use hangar_domain::ids::SandboxId;
use hangar_store::gateway::AtWork;

use crate::refusal::Refusal;

type Counts = Arc<Mutex<HashMap<SandboxId, usize>>>;

/// Counts each sandbox's open requests on this replica.
pub struct Slots {
    limit: usize,
    open: Counts,
}

/// A guard that counts as one open request until it is dropped.
pub struct Slot {
    sandbox: SandboxId,
    open: Counts,
}

impl Slots {
    pub fn new(limit: usize) -> Self {
        Self { limit, open: Counts::default() }
    }

    /// Takes a slot, or refuses with 429 if the sandbox is at its limit. Also records the session and the dispatch on
    /// the current tracing span.
    pub fn take(&self, &AtWork { sandbox, session, dispatch }: &AtWork) -> Result<Slot, Refusal> {
        hangar_service::concerns(Some(session), dispatch);
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let count = open.entry(sandbox).or_default();
        if *count >= self.limit {
            let message = format!("this sandbox is at its limit of {} requests at once", self.limit);
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        *count += 1;
        Ok(Slot { sandbox, open: self.open.clone() })
    }
}

impl Slot {
    /// Builds a response body that holds the slot until its last byte is sent.
    pub fn stream<E: Into<BoxError>>(
        self,
        chunks: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    ) -> Body {
        Body::from_stream(chunks.inspect(move |_| {
            let _held = &self;
        }))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        match open.get_mut(&self.sandbox) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(open.remove(&self.sandbox)),
        }
    }
}
