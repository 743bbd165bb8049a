//! The model proxy: it checks the budgets, screens a request, authenticates it, and meters the answer as it streams back.

pub mod checkup;
mod headers;
mod meter;
mod operation;
mod relay;
mod screen;
pub mod upstream;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use hangar_domain::reason::Reason;
use serde_json::json;

use self::operation::Operation;
use self::upstream::Upstream;
use crate::Gateway;
use crate::agent::Agent;
use crate::metrics::Guard;
use crate::refusal::Refusal;

/// The model API's own limit on the size of a request.
const MAX_REQUEST_BYTES: usize = 32 * 1024 * 1024;
/// The memory budget for all the model request bodies that this replica holds at once.
pub const MEMORY_MIB: usize = 256;
/// If reading a request's body takes longer than this, access is checked again.
const RECHECK_ACCESS_AFTER: Duration = Duration::from_secs(1);
const PREFIX: &str = "/model/";
const NO_SUCH_OPERATION: &str = "only requests for a model's answer pass here, and on Bedrock and Vertex only those for Claude, by its name";

pub fn routes() -> Router<Arc<Gateway>> {
    // The first two have routes of their own because the metrics name them.
    Router::new()
        .route("/model/v1/messages", any(handle))
        .route("/model/v1/messages/count_tokens", any(handle))
        .route("/model/{*operation}", any(handle))
}

/// Proxies a model request. A refusal has its message where each provider's clients look for one, so that the CLI shows it
/// as the turn's error.
async fn handle(
    State(gateway): State<Arc<Gateway>>,
    agent: Result<Agent, Refusal>,
    request: Request,
) -> Response {
    proxy(&gateway, agent, request).await.unwrap_or_else(|Refusal { status, message }| {
        let is_transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        let kind = if is_transient { "api_error" } else { "invalid_request_error" };
        let message = format!("hangar: {message}");
        let error = json!({"type": "error", "message": message, "error": {"type": kind, "message": message}});
        (status, [("x-should-retry", is_transient.to_string())], Json(error)).into_response()
    })
}

async fn proxy(
    gateway: &Arc<Gateway>,
    agent: Result<Agent, Refusal>,
    request: Request,
) -> Result<Response, Refusal> {
    let operation =
        Operation::parse(&request.uri().path()[PREFIX.len()..]).filter(|_| request.method() == Method::POST);
    let operation = operation.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, NO_SUCH_OPERATION))?;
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
    let upstream = upstream_for(gateway, &access.upstream, &operation)?;
    // The default upstream has always passed `inference_geo` on, and installs may rely on that.
    let model = screen::check(&operation, &body, &access.settings, upstream.is_default())
        .map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, cause))?;

    let headers = headers::for_upstream(upstream.provider(), &parts.headers);
    let request = upstream.request(&operation, parts.uri.query(), headers, body).await?;
    let exchange = relay::Exchange {
        gateway: gateway.clone(),
        upstream,
        at: access.at,
        model: Some(model).filter(|_| !operation.is_free()),
        _slot: slot,
    };
    exchange.run(request, memory).await
}

/// Returns the sandbox's upstream, if the request is in its format.
fn upstream_for(gateway: &Gateway, name: &str, operation: &Operation) -> Result<Arc<Upstream>, Refusal> {
    let missing = format!("this sandbox's upstream {name} is not in the chart's model.upstreams");
    let upstream = gateway.upstreams.get(name).ok_or(Refusal::new(StatusCode::FAILED_DEPENDENCY, missing))?;
    let (spoken, asked) = (upstream.provider(), operation.provider());
    if spoken != asked {
        let message =
            format!("this sandbox's upstream {name} takes requests for {spoken}, and not for {asked}");
        return Err(Refusal::new(StatusCode::BAD_REQUEST, message));
    }
    Ok(upstream.clone())
}
