//! The model proxy: it adds the key, and streams the answer back as it comes.

mod screen;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::json;

use crate::Gateway;
use crate::agent::Agent;
use crate::credentials::read_secret;
use crate::refusal::Refusal;

/// The model API's own limit.
const MAX_REQUEST_BYTES: usize = 32 * 1024 * 1024;
const PREFIX: &str = "/model";

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/model/v1/messages", post(handle))
        .route("/model/v1/messages/count_tokens", post(handle))
}

/// Refusals take the API's own shape, which the CLI shows as the turn's error.
async fn handle(
    State(gateway): State<Arc<Gateway>>,
    agent: Result<Agent, Refusal>,
    request: Request,
) -> Response {
    proxy(&gateway, agent, request).await.unwrap_or_else(|Refusal { status, message }| {
        let passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        let kind = if passing { "api_error" } else { "invalid_request_error" };
        let error =
            json!({"type": "error", "error": {"type": kind, "message": format!("hangar: {message}")}});
        (status, [("x-should-retry", passing.to_string())], Json(error)).into_response()
    })
}

async fn proxy(
    gateway: &Gateway,
    agent: Result<Agent, Refusal>,
    request: Request,
) -> Result<Response, Refusal> {
    let sandbox = gateway.store.model_access(&agent?.0).await??;
    let slot = gateway.slots.take(sandbox)?;
    let (parts, body) = request.into_parts();
    let body = axum::body::to_bytes(body, MAX_REQUEST_BYTES).await.map_err(|_| {
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "a model request may hold at most 32 MiB")
    })?;
    screen::check(&body).map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, cause))?;

    let key = read_secret(&gateway.config.model_key_file, "the model key").await?;
    let mut key =
        HeaderValue::try_from(key).map_err(|_| Refusal::bad_gateway("the model key is not one line"))?;
    key.set_sensitive(true);
    let mut url = gateway.config.model_url.clone();
    url.set_path(&format!("{}{}", url.path().trim_end_matches('/'), &parts.uri.path()[PREFIX.len()..]));
    url.set_query(parts.uri.query());

    let headers = api_headers(&parts.headers, &["accept", "content-type", "user-agent"]);
    let upstream = gateway.http.post(url).headers(headers).header("x-api-key", key).body(body).send().await;
    let upstream = upstream.map_err(|error| Refusal::unreachable("the model API", error))?;
    let headers =
        api_headers(upstream.headers(), &["content-type", "request-id", "retry-after", "x-should-retry"]);
    Ok((upstream.status(), headers, slot.stream(upstream.bytes_stream())).into_response())
}

fn api_headers(all: &HeaderMap, also: &[&str]) -> HeaderMap {
    all.iter()
        .filter(|(name, _)| name.as_str().starts_with("anthropic-") || also.contains(&name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
