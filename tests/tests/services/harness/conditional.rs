//! Gives a forge's double ETags and a rate limit, as GitHub and GitLab have them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

#[derive(Default)]
pub struct Traffic {
    /// The status of each answer to a GET.
    pub reads: Vec<StatusCode>,
    /// Headers to add to every answer.
    pub headers: Vec<(&'static str, String)>,
}

pub type SharedTraffic = Arc<Mutex<Traffic>>;

pub async fn answer(State(traffic): State<SharedTraffic>, request: Request, next: Next) -> Response {
    let (is_read, known) = (request.method() == Method::GET, request.headers().get("if-none-match").cloned());
    let (mut parts, body) = next.run(request).await.into_parts();
    let (mut body, mut hasher) = (to_bytes(body, usize::MAX).await.unwrap(), DefaultHasher::new());
    if is_read && parts.status == StatusCode::OK {
        (&body, parts.headers.get("link")).hash(&mut hasher);
        parts.headers.insert("etag", format!("W/\"{}\"", hasher.finish()).parse().unwrap());
        if known.as_ref() == parts.headers.get("etag") {
            parts.status = StatusCode::NOT_MODIFIED;
            body.clear();
        }
    }
    let mut traffic = traffic.lock().unwrap();
    traffic.reads.extend(is_read.then_some(parts.status));
    for (name, value) in &traffic.headers {
        parts.headers.insert(*name, value.parse().unwrap());
    }
    (parts, body).into_response()
}
