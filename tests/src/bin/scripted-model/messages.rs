//! Anthropic's Messages API, as Anthropic, Bedrock and Vertex AI serve it.

use std::sync::Arc;

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{Model, Refusal, pieces, server_sent};

type Shared = State<Arc<Model>>;

pub fn routes() -> Router<Arc<Model>> {
    Router::new()
        .route("/v1/messages", post(anthropic))
        .route("/v1/messages/count_tokens", post(count_tokens))
        .route("/model/{id}/{verb}", post(bedrock))
        .route("/v1/projects/{project}/locations/{region}/publishers/anthropic/models/{last}", post(vertex))
}

fn counted(request: &Value) -> Response {
    Json(json!({"input_tokens": request.to_string().len() / 4})).into_response()
}

fn json_or_events(request: &Value, message: Value) -> Response {
    if request["stream"] == true { server_sent(events(message)) } else { Json(message).into_response() }
}

async fn count_tokens(
    State(model): Shared,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Result<Response, Refusal> {
    model.authenticate(&headers, "x-api-key", |_| false)?;
    Ok(counted(&request))
}

async fn anthropic(
    State(model): Shared,
    uri: Uri,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Result<Response, Refusal> {
    model.authenticate(&headers, "x-api-key", |_| false)?;
    Ok(json_or_events(&request, model.answer(&uri, &request).await?))
}

/// Any signature passes here. The tests have botocore check the gateway's.
async fn bedrock(
    State(model): Shared,
    Path((id, verb)): Path<(String, String)>,
    uri: Uri,
    headers: HeaderMap,
    Json(mut request): Json<Value>,
) -> Result<Response, Refusal> {
    model.authenticate(&headers, "authorization", |value| value.starts_with("AWS4-HMAC-SHA256 "))?;
    require_version(&request, "bedrock-2023-05-31")?;
    request["model"] = json!(id.rsplit_once("anthropic.").map_or(&*id, |(_, name)| name));
    let message = model.answer(&uri, &request).await?;
    if verb == "invoke" {
        return Ok(Json(message).into_response());
    }
    let usage = &message["usage"];
    let metrics =
        json!({"inputTokenCount": usage["input_tokens"], "outputTokenCount": usage["output_tokens"]});
    let mut body = Vec::new();
    for mut event in events(message) {
        if event["type"] == "message_stop" {
            event["amazon-bedrock-invocationMetrics"] = metrics.clone();
        }
        let payload = json!({"bytes": BASE64_STANDARD.encode(event.to_string())}).to_string();
        let headers =
            [(":message-type", "event"), (":event-type", "chunk"), (":content-type", "application/json")]
                .map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
        write_message_to(&Message::new_from_parts(headers.into(), payload), &mut body)
            .map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    }
    Ok(([("content-type", "application/vnd.amazon.eventstream")], body).into_response())
}

/// Any signed token passes here. The tests have Google's own library check the gateway's.
async fn vertex(
    State(model): Shared,
    Path((_, _, last)): Path<(String, String, String)>,
    uri: Uri,
    headers: HeaderMap,
    Json(mut request): Json<Value>,
) -> Result<Response, Refusal> {
    model.authenticate(&headers, "authorization", |value| value.starts_with("Bearer eyJ"))?;
    let (name, _verb) = last.rsplit_once(':').unwrap_or_default();
    if name == "count-tokens" {
        return Ok(counted(&request));
    }
    require_version(&request, "vertex-2023-10-16")?;
    request["model"] = json!(name.replace('@', "-"));
    Ok(json_or_events(&request, model.answer(&uri, &request).await?))
}

/// The clouds take the API's version in the body, and the model in the path.
fn require_version(request: &Value, version: &str) -> Result<(), Refusal> {
    let is_valid = request["anthropic_version"] == version && request["model"].is_null();
    let refusal = || {
        Refusal(StatusCode::BAD_REQUEST, format!("the body needs anthropic_version {version}, and no model"))
    };
    is_valid.then_some(()).ok_or_else(refusal)
}

/// Splits a complete message into the events of a streaming response.
fn events(mut message: Value) -> Vec<Value> {
    let (mut block, stop_reason) = (message["content"][0].take(), message["stop_reason"].take());
    message["content"] = json!([]);
    let deltas: Vec<_> = if block["type"] == "text" {
        let text = std::mem::replace(&mut block["text"], json!(""));
        pieces(&text).into_iter().map(|piece| json!({"type": "text_delta", "text": piece})).collect()
    } else {
        vec![
            json!({"type": "input_json_delta", "partial_json": std::mem::replace(&mut block["input"], json!({})).to_string()}),
        ]
    };
    let opening = [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
    ];
    let middle =
        deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": 0, "delta": delta}));
    let closing = [
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": message["usage"]}),
        json!({"type": "message_stop"}),
    ];
    opening.into_iter().chain(middle).chain(closing).collect()
}
