//! Serves the agent its tools for the forge, over the Model Context Protocol. The server keeps no state: each POST is
//! one JSON-RPC message, and gets its answer as plain JSON.

mod calls;

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use hangar_domain::mask::{self, Mask};
use serde::Deserialize;
use serde_json::{Value, json};

use super::failure::Failure;
use super::within_lease;
use crate::Gateway;
use crate::agent::Agent;
use crate::refusal::Refusal;

const PROTOCOL_VERSION: &str = "2025-06-18";
const METHOD_NOT_FOUND: i32 = -32601;
const MAX_MESSAGE_BYTES: usize = 256 * 1024;

#[derive(Deserialize)]
struct Message {
    /// A notification has none, and gets no answer.
    id: Option<Value>,
    method: String,
    #[serde(default)]
    params: Value,
}

pub async fn serve_mcp(
    State(gateway): State<Arc<Gateway>>,
    Agent(token): Agent,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let access = gateway.store.tool_access(&token).await??;
    let _slot = gateway.slots.take(&access.at)?;
    let too_large = |_| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "a message is limited to 256 KiB");
    let Message { id, method, mut params } =
        serde_json::from_slice(&to_bytes(body, MAX_MESSAGE_BYTES).await.map_err(too_large)?).map_err(
            |error| Refusal::new(StatusCode::BAD_REQUEST, format!("this is no JSON-RPC message: {error}")),
        )?;
    let Some(id) = id else { return Ok(StatusCode::ACCEPTED.into_response()) };
    let (field, answer) = match &*method {
        "initialize" => {
            let about = json!({"name": "hangar", "version": env!("CARGO_PKG_VERSION")});
            (
                "result",
                json!({"protocolVersion": PROTOCOL_VERSION, "capabilities": {"tools": {}}, "serverInfo": about}),
            )
        }
        "ping" => ("result", json!({})),
        "tools/list" => ("result", json!({"tools": calls::list(access.may_read)})),
        "tools/call" => {
            if let Some((secrets, arguments)) = headers.get(mask::HEADER).zip(params.get_mut("arguments")) {
                Mask::from_header(secrets.as_bytes()).apply(arguments);
            }
            let outcome = within_lease(calls::run(&gateway, &token, &access, &params)).await;
            let (is_error, text) =
                (outcome.is_err(), outcome.unwrap_or_else(|Failure { message, .. }| message));
            let text = hangar_domain::scrub::scrub(&text);
            ("result", json!({"content": [{"type": "text", "text": text}], "isError": is_error}))
        }
        _ => ("error", json!({"code": METHOD_NOT_FOUND, "message": "there is no such method"})),
    };
    Ok(Json(json!({"jsonrpc": "2.0", "id": id, field: answer})).into_response())
}
