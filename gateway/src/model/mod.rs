//! The model proxy: it checks the budgets, adds the key, and meters the answer as it streams back.

mod meter;
mod relay;
mod screen;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::HttpBody;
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
use crate::tallies::Guard;

/// The model API's own limit.
const MAX_REQUEST_BYTES: usize = 32 * 1024 * 1024;
/// For all request bodies in hand.
pub const MEMORY_MIB: usize = 256;
const DECISION_LASTS: Duration = Duration::from_secs(1);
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
    gateway: &Arc<Gateway>,
    agent: Result<Agent, Refusal>,
    request: Request,
) -> Result<Response, Refusal> {
    let (config, token) = (&gateway.config, agent?.0);
    let admit = async || {
        let access = gateway.store.model_access(&token, &config.model_budgets).await?;
        access
            .inspect_err(|cause| {
                if cause.reason == "BudgetSpent" {
                    gateway.tallies.refused(Guard::Budget)
                }
            })
            .map_err(Refusal::from)
    };
    let (mut access, admitted) = (admit().await?, Instant::now());
    let slot = gateway.slots.take(&access.at)?;
    let (parts, body) = request.into_parts();
    // Under a mebibyte takes no share, so no sandbox can crowd out an ordinary request.
    let mebibytes = body.size_hint().upper().unwrap_or(u64::MAX).min(MAX_REQUEST_BYTES as u64) >> 20;
    let memory = gateway.model_memory.clone().try_acquire_many_owned(mebibytes as u32);
    let memory = memory.map_err(|_| {
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, "the gateway is busy with other large requests")
    })?;
    let body = axum::body::to_bytes(body, MAX_REQUEST_BYTES).await.map_err(|_| {
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "a model request may hold at most 32 MiB")
    })?;
    // A body that is held back must not carry the decision past the end of its dispatch or its budget.
    if admitted.elapsed() > DECISION_LASTS {
        access = admit().await?;
    }
    let model = screen::check(&body, &access.settings)
        .map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, cause))?;

    let (name, scheme) = &config.model_auth_header;
    let key = format!("{scheme} {}", read_secret(&config.model_key_file, "the model key").await?);
    let mut key = HeaderValue::try_from(key.trim())
        .map_err(|_| Refusal::bad_gateway("the model key is not one line"))?;
    key.set_sensitive(true);
    let mut url = config.model_url.clone();
    let path = &parts.uri.path()[PREFIX.len()..];
    url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
    url.set_query(parts.uri.query());
    let headers = api_headers(&parts.headers, &["accept", "content-type", "user-agent"]);
    let exchange = relay::Exchange {
        gateway: gateway.clone(),
        at: access.at,
        model: Some(model).filter(|_| path == "/v1/messages"),
        request_bytes: body.len(),
        _slot: slot,
    };
    exchange.run(gateway.http.post(url).headers(headers).header(name, key).body(body), memory).await
}

fn api_headers(all: &HeaderMap, also: &[&str]) -> HeaderMap {
    all.iter()
        .filter(|(name, _)| name.as_str().starts_with("anthropic-") || also.contains(&name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
