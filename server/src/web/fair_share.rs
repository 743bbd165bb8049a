//! Keeps one person's reads from filling the server's memory, however many they start and however slowly they download.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::Method;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hangar_domain::ids::PersonId;
use hangar_domain::reason::Reason;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::problem::Problem;

/// A person's further reads wait for their turn. This is less than the default pool, so others still get a connection.
const READS_PER_PERSON: usize = 4;
/// One permit stands for one MiB of the responses that are being sent. A smaller response needs none.
static RESPONSE_MEMORY: Semaphore = Semaphore::const_new(128);

#[derive(Default)]
pub struct Reads(Mutex<HashMap<PersonId, Arc<Semaphore>>>);

/// Holds a request's permit from when its person is known until its handler returns.
#[derive(Clone, Default)]
struct Turn(Arc<OnceLock<OwnedSemaphorePermit>>);

impl Reads {
    /// Returns at once for a request that changes something.
    pub async fn wait_for_turn(&self, person: PersonId, request: &Parts) {
        let Some(Turn(turn)) = request.extensions.get().filter(|Turn(turn)| turn.get().is_none()) else {
            return;
        };
        let permits = {
            let mut people = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            people.entry(person).or_insert_with(|| Semaphore::new(READS_PER_PERSON).into()).clone()
        };
        if let Ok(permit) = permits.acquire_owned().await {
            turn.set(permit).ok();
        }
    }
}

/// A body that counts against [`RESPONSE_MEMORY`] until the connection has sent it.
struct Counted {
    bytes: Bytes,
    _memory: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub async fn limit_reads(mut request: Request, next: Next) -> Response {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return next.run(request).await;
    }
    let turn = Turn::default();
    request.extensions_mut().insert(turn.clone());
    let response = next.run(request).await;
    let mebibytes = response.body().size_hint().exact().unwrap_or_default() >> 20;
    if mebibytes == 0 {
        return response;
    }
    let Ok(_memory) = RESPONSE_MEMORY.try_acquire_many(mebibytes as u32) else {
        return Problem::new(Reason::RateLimited, "the server is busy sending other large pages; try again")
            .into_response();
    };
    let (parts, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    Response::from_parts(parts, Body::from(Bytes::from_owner(Counted { bytes, _memory })))
}
