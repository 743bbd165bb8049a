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
use hangar_domain::reason::Reason;
use reqwest::RequestBuilder;
use serde_json::json;

use crate::Gateway;
use crate::agent::Agent;
use crate::credentials::read_secret;
use crate::metrics::Guard;
use crate::refusal::Refusal;

/// The model API's own limit on the size of a request.
const MAX_REQUEST_BYTES: usize = 32 * 1024 * 1024;
/// The memory budget for all the model request bodies that this replica holds at once.
pub const MEMORY_MIB: usize = 256;
/// If reading a request's body takes longer than this, access is checked again.
const RECHECK_ACCESS_AFTER: Duration = Duration::from_secs(1);
const PREFIX: &str = "/model";

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/model/v1/messages", post(handle))
        .route("/model/v1/messages/count_tokens", post(handle))
}

/// Proxies a model request. A refusal uses the model API's error format, so that the CLI shows it as the turn's error.
async fn handle(
    State(gateway): State<Arc<Gateway>>,
    agent: Result<Agent, Refusal>,
    request: Request,
) -> Response {
    proxy(&gateway, agent, request).await.unwrap_or_else(|Refusal { status, message }| {
        let is_transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        let kind = if is_transient { "api_error" } else { "invalid_request_error" };
        let error =
            json!({"type": "error", "error": {"type": kind, "message": format!("hangar: {message}")}});
        (status, [("x-should-retry", is_transient.to_string())], Json(error)).into_response()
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
                if cause.reason() == Reason::BudgetSpent {
                    gateway.metrics.record_refusal(Guard::Budget)
                }
            })
            .map_err(Refusal::from)
    };
    let (mut access, admitted) = (admit().await?, Instant::now());
    let slot = gateway.slots.take(&access.at)?;
    let (parts, body) = request.into_parts();
    // A body under 1 MiB needs no permit, so a sandbox that exhausts the memory budget cannot block ordinary requests.
    let mebibytes = body.size_hint().upper().unwrap_or(u64::MAX).min(MAX_REQUEST_BYTES as u64) >> 20;
    let memory = gateway.model_memory.clone().try_acquire_many_owned(mebibytes as u32);
    let memory = memory.map_err(|_| {
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, "the gateway is busy with other large requests")
    })?;
    let body = axum::body::to_bytes(body, MAX_REQUEST_BYTES).await.map_err(|_| {
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "a model request may hold at most 32 MiB")
    })?;
    // Check again after a slow upload. Otherwise a sandbox could delay the body, and use its access after the dispatch
    // has ended or the budget is spent.
    if admitted.elapsed() > RECHECK_ACCESS_AFTER {
        access = admit().await?;
    }
    let model = screen::check(&body, &access.settings)
        .map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, cause))?;

    let path = &parts.uri.path()[PREFIX.len()..];
    let upstream = upstream_request(gateway, path, parts.uri.query()).await?;
    let headers = api_headers(&parts.headers, &["accept", "content-type", "user-agent"]);
    let exchange = relay::Exchange {
        gateway: gateway.clone(),
        at: access.at,
        model: Some(model).filter(|_| path == "/v1/messages"),
        request_bytes: body.len(),
        _slot: slot,
    };
    exchange.run(upstream.headers(headers).body(body), memory).await
}

/// Starts a POST to the model API, with the key.
pub async fn upstream_request(
    gateway: &Gateway,
    path: &str,
    query: Option<&str>,
) -> Result<RequestBuilder, Refusal> {
    let (config, (name, scheme)) = (&gateway.config, &gateway.config.model_auth_header);
    // The CLI would take a 502 for an outage, and wait for it to pass.
    let unusable = |message: String| Refusal::new(StatusCode::FAILED_DEPENDENCY, message);
    let key = read_secret(&config.model_key_file, "the model key")
        .await
        .map_err(|refusal| unusable(refusal.message))?;
    let mut key = HeaderValue::try_from(format!("{scheme} {key}").trim())
        .map_err(|_| unusable("the model key is not one line".into()))?;
    key.set_sensitive(true);
    let mut url = config.model_url.clone();
    url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
    url.set_query(query);
    Ok(gateway.http.post(url).header(name, key))
}

/// Selects the headers to forward: those that start with `anthropic-`, and those listed in `also`.
fn api_headers(all: &HeaderMap, also: &[&str]) -> HeaderMap {
    all.iter()
        .filter(|(name, _)| name.as_str().starts_with("anthropic-") || also.contains(&name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
