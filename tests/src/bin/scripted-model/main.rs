//! A scripted stand-in for the model APIs of Anthropic, Bedrock, Vertex AI and OpenAI. Only the model is simulated: the
//! CLIs and their tools are real.
//!
//! If a request has a line `run: COMMAND`, the model calls the shell tool with that command, and then replies with the
//! tool's output. A line `tool: NAME JSON` calls any tool, and several such lines run in order. A line `error: MESSAGE`
//! produces an API error. With a line `overload: SECONDS` or `ratelimit: SECONDS`, the model answers 529 or 429 for
//! that long before it begins.
//!
//! A line `reply: TEXT` ends the turn with that text. A request in plain words can also name a script in
//! `tests/scripts`.
//!
//! For tests, `GET /requests` lists the conversations that the model has received. For benchmarks, `GET /arrival/TEXT`
//! says when the first request with that text arrived.

mod messages;
mod responses;
mod script;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::{get, post};
use clap::Parser;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use uuid::Uuid;

#[derive(Parser)]
struct Options {
    #[arg(long)]
    listen: SocketAddr,
    /// A file with the API key that requests must carry.
    #[arg(long)]
    key_file: PathBuf,
    /// How many milliseconds to wait before each response.
    #[arg(long, default_value_t = 0)]
    wait_ms: u64,
}

struct Model {
    key: String,
    wait: Duration,
    requests: Mutex<Vec<Value>>,
    /// When each outage began, by the conversation and the request that asked for it.
    outages: Mutex<HashMap<String, Instant>>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let key = std::fs::read_to_string(options.key_file)?.trim().to_owned();
    let routes = messages::routes()
        .route("/v1/responses", post(responses::respond))
        .route(
            "/requests",
            get(async |State(model): State<Arc<Model>>| Json(model.requests.lock().await.clone())),
        )
        .route("/arrival/{text}", get(arrival))
        .layer(DefaultBodyLimit::disable())
        .with_state(Arc::new(Model {
            key,
            wait: Duration::from_millis(options.wait_ms),
            requests: Mutex::default(),
            outages: Mutex::default(),
        }));
    Ok(axum::serve(tokio::net::TcpListener::bind(options.listen).await?, routes).await?)
}

/// When the first request that contains `text` arrived, in microseconds since the Unix epoch. Only the last four
/// requests are searched.
async fn arrival(State(model): State<Arc<Model>>, Path(text): Path<String>) -> Json<Option<Value>> {
    let requests = model.requests.lock().await;
    let mut recent =
        requests.iter().rev().take(4).filter(|request| request["messages"].to_string().contains(&text));
    Json(recent.next_back().map(|request| request["at"].clone()))
}

impl Model {
    /// Accepts the key, with or without `Bearer`, and whatever `is_other_credential` accepts.
    fn authenticate(
        &self,
        headers: &HeaderMap,
        name: &str,
        is_other_credential: fn(&str) -> bool,
    ) -> Result<(), Refusal> {
        let value = headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_valid =
            value.strip_prefix("Bearer ").unwrap_or(value) == self.key || is_other_credential(value);
        is_valid.then_some(()).ok_or_else(|| Refusal(StatusCode::UNAUTHORIZED, format!("invalid {name}")))
    }

    /// Records a request of the Messages API, and returns the whole message that answers it.
    async fn answer(&self, uri: &Uri, request: &Value) -> Result<Value, Refusal> {
        self.check_outage(request).await?;
        let at = jiff::Timestamp::now().as_microsecond();
        let tools =
            Vec::from_iter(request["tools"].as_array().into_iter().flatten().map(|tool| &tool["name"]));
        self.requests.lock().await.push(json!({
            "at": at, "path": uri.path(), "model": request["model"], "output_config": request["output_config"],
            "system": request["system"], "messages": request["messages"], "tools": tools,
        }));
        tokio::time::sleep(self.wait).await;
        let block = script::next_block(request);
        if let Some(message) = block["error"].as_str() {
            return Err(Refusal(StatusCode::BAD_REQUEST, message.into()));
        }
        Ok(json!({
            "id": format!("msg_{}", Uuid::new_v4().simple()),
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "stop_reason": if block["type"] == "tool_use" { "tool_use" } else { "end_turn" },
            "content": [block],
            "usage": {"input_tokens": request.to_string().len() / 4, "output_tokens": block.to_string().len() / 4},
        }))
    }

    /// Fails for as long as the newest request's `overload:` or `ratelimit:` line lasts.
    async fn check_outage(&self, request: &Value) -> Result<(), Refusal> {
        let Some((key, is_overload, seconds)) = script::outage_in(request) else { return Ok(()) };
        let began = *self.outages.lock().await.entry(key).or_insert_with(Instant::now);
        match (began.elapsed() < Duration::from_secs(seconds), is_overload) {
            (false, _) => Ok(()),
            (true, true) => Err(Refusal(StatusCode::from_u16(529).unwrap_or_default(), "Overloaded".into())),
            (true, false) => Err(Refusal(StatusCode::TOO_MANY_REQUESTS, "Too many requests".into())),
        }
    }
}

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        let kind = match status.as_u16() {
            401 => "authentication_error",
            429 => "rate_limit_error",
            529 => "overloaded_error",
            _ => "invalid_request_error",
        };
        let pause = AppendHeaders((status == StatusCode::TOO_MANY_REQUESTS).then_some(("retry-after", "1")));
        (status, pause, Json(json!({"type": "error", "error": {"type": kind, "message": message}})))
            .into_response()
    }
}

/// Splits a reply into up to eight deltas, since a real model also streams its text in pieces.
fn pieces(text: &Value) -> Vec<String> {
    let characters = Vec::from_iter(text.as_str().unwrap_or_default().chars());
    characters.chunks(characters.len() / 8 + 1).map(String::from_iter).collect()
}

fn server_sent(events: Vec<Value>) -> Response {
    let encode =
        |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default());
    ([("content-type", "text/event-stream")], String::from_iter(events.iter().map(encode))).into_response()
}
