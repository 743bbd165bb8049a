//! Times and logs each request. Only the route's pattern is recorded, because a URL can contain a secret.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use hangar_domain::ids::{DispatchId, SessionId};
use tracing::field::{Empty, display};
use tracing::{Instrument, Span};

use crate::Metrics;

/// Adds the session and dispatch ids to every later log line of the current request or reconcile pass.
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
    // The span has the error level, so that no log filter can drop its fields from a line that is logged.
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
