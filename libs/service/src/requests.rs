//! Times and logs each request, by its route's pattern: an address can hold a secret.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use hangar_domain::ids::{DispatchId, SessionId};
use tracing::field::{Empty, display};
use tracing::{Instrument, Span};

use crate::Metrics;

/// Puts them on every line that the current request, or pass, logs from now on.
pub fn concerns(session: Option<SessionId>, dispatch: Option<DispatchId>) {
    Span::current().record("session", session.map(display)).record("dispatch", dispatch.map(display));
}

pub(crate) async fn observe(State(metrics): State<Metrics>, request: Request, next: Next) -> Response {
    let unrouted = if request.method() == Method::CONNECT || request.uri().scheme().is_some() {
        "proxy"
    } else {
        "other"
    };
    let route = request
        .extensions()
        .get()
        .filter(|_| unrouted == "other")
        .map_or(unrouted, MatchedPath::as_str)
        .to_owned();
    // At this level no filter hides it from a line that is shown.
    let span = tracing::error_span!("request", route, session = Empty, dispatch = Empty);
    let started = Instant::now();
    let response = next.run(request).instrument(span.clone()).await;
    let (status, seconds) = (response.status(), started.elapsed().as_secs_f64());
    metrics.time_request(&route, status.as_str(), seconds);
    span.in_scope(|| match status.as_u16() {
        status @ 400.. => tracing::info!(status, seconds, "answered"),
        status => tracing::debug!(status, seconds, "answered"),
    });
    response
}
