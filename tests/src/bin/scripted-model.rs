//! A scripted stand-in for the model API. Only the model is simulated: the CLI and its tools are real.
//!
//! If a request has a line `run: COMMAND`, the model calls the Bash tool with that command, and then replies with the
//! tool's output. A line `tool: NAME JSON` calls any tool, and several such lines run in order. A line `error: MESSAGE`
//! produces an API error. With a line `overload: SECONDS` or `ratelimit: SECONDS`, the model answers 529 or 429 for
//! that long before it begins.
//!
//! A line `reply: TEXT` ends the turn with that text. A request in plain words can also name a script in
//! `tests/scripts`.
//!
//! For tests, `GET /requests` lists the conversations that the model has received. For benchmarks, `GET /arrival/TEXT`
//! says when the first request with that text arrived.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::Parser;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use uuid::Uuid;

const EXPLANATION: &str = "This is Hangar's scripted model, which stands in for the model API. Given a line \
    `run: COMMAND` it runs that command. For a real model, set model.url and model.secretName in the chart's values.";

/// Each script's first line has the words that a request must contain for it to be played.
const STORED_SCRIPTS: [&str; 1] = [include_str!("../../scripts/greeting.txt")];

const MENTION: &str = "@claude";
/// A text reply is streamed in up to this many deltas, since a real model also streams its text in pieces.
const PIECES: usize = 8;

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
    let routes = Router::new()
        .route("/v1/messages", post(messages))
        .route("/v1/messages/count_tokens", post(count_tokens))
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
    fn refusal(&self, headers: &HeaderMap) -> Option<Response> {
        let refusal = error(StatusCode::UNAUTHORIZED, "authentication_error", "invalid x-api-key");
        headers.get("x-api-key").is_none_or(|key| *key != self.key).then_some(refusal)
    }

    /// Returns an error for as long as the newest request's `overload:` or `ratelimit:` line lasts.
    async fn outage(&self, request: &Value) -> Option<Response> {
        let texts = user_blocks(request).filter_map(|block| Some(script_in(&block)?.to_owned()));
        let (number, script) = texts.enumerate().last()?;
        let (kind, seconds) = script.lines().find_map(|line| match split_line(line)? {
            (kind @ ("overload" | "ratelimit"), seconds) => Some((kind, seconds.trim().parse().ok()?)),
            _ => None,
        })?;
        let key = format!("{} {number} {script}", request["metadata"]);
        let began = *self.outages.lock().await.entry(key).or_insert_with(Instant::now);
        (began.elapsed() < Duration::from_secs(seconds)).then_some(())?;
        Some(if kind == "overload" {
            error(StatusCode::from_u16(529).ok()?, "overloaded_error", "Overloaded")
        } else {
            let limited = error(StatusCode::TOO_MANY_REQUESTS, "rate_limit_error", "Too many requests");
            ([("retry-after", "1")], limited).into_response()
        })
    }
}

async fn count_tokens(State(model): State<Arc<Model>>, headers: HeaderMap, request: String) -> Response {
    model
        .refusal(&headers)
        .unwrap_or_else(|| Json(json!({"input_tokens": request.len() / 4})).into_response())
}

async fn messages(
    State(model): State<Arc<Model>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    if let Some(refusal) = model.refusal(&headers).or(model.outage(&request).await) {
        return refusal;
    }
    let at = jiff::Timestamp::now().as_microsecond();
    let tools = Vec::from_iter(request["tools"].as_array().into_iter().flatten().map(|tool| &tool["name"]));
    let record = json!({"at": at, "model": request["model"], "output_config": request["output_config"], "system": request["system"], "messages": request["messages"], "tools": tools});
    model.requests.lock().await.push(record);
    tokio::time::sleep(model.wait).await;
    let block = next_block(&request);
    if let Some(message) = block["error"].as_str() {
        return error(StatusCode::BAD_REQUEST, "invalid_request_error", message);
    }
    let message = json!({
        "id": format!("msg_{}", Uuid::new_v4().simple()),
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "stop_reason": if block["type"] == "tool_use" { "tool_use" } else { "end_turn" },
        "content": [block],
        "usage": {"input_tokens": request.to_string().len() / 4, "output_tokens": block.to_string().len() / 4},
    });
    if request["stream"] == true {
        ([("content-type", "text/event-stream")], streamed(message)).into_response()
    } else {
        Json(message).into_response()
    }
}

fn error(status: StatusCode, kind: &str, message: &str) -> Response {
    (status, Json(json!({"type": "error", "error": {"type": kind, "message": message}}))).into_response()
}

/// Chooses the model's next content block: the script's next tool call, or after the last call a text reply. The script
/// comes from the newest `<hangar-request>`, since the CLI adds messages of its own and merges an interrupted turn with
/// the next one.
fn next_block(request: &Value) -> Value {
    let (mut calls, mut results) = (Vec::new(), Vec::new());
    for block in user_blocks(request) {
        if let Some(asked) = script_in(&block) {
            (calls, results) = (steps_for(asked), Vec::new());
        } else if block["type"] == "tool_result" {
            results.push(
                blocks(&block["content"]).iter().filter_map(|part| part["text"].as_str()).collect::<String>(),
            );
        }
    }
    let reply = results.last().map_or(EXPLANATION, String::as_str);
    calls.into_iter().nth(results.len()).unwrap_or_else(|| json!({"type": "text", "text": reply}))
}

/// Returns the steps that a request spells out or, if it has none, those of the stored script for it.
fn steps_for(request: &str) -> Vec<Value> {
    let steps = |script: &str| Vec::from_iter(script.lines().filter_map(parse_script_line));
    let is_for_request = |script: &&str| script.lines().next().is_some_and(|words| request.contains(words));
    Some(steps(request))
        .filter(|spelt_out| !spelt_out.is_empty())
        .or_else(|| STORED_SCRIPTS.into_iter().find(is_for_request).map(steps))
        .unwrap_or_default()
}

fn user_blocks(request: &Value) -> impl Iterator<Item = Value> {
    let messages = request["messages"].as_array().into_iter().flatten();
    messages.filter(|message| message["role"] == "user").flat_map(|message| blocks(&message["content"]))
}

fn script_in(block: &Value) -> Option<&str> {
    Some(block["text"].as_str()?.split_once("<hangar-request>")?.1)
}

/// Splits a line of the form `[@claude] KIND: REST`.
fn split_line(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_start();
    let line = line
        .get(..MENTION.len())
        .filter(|start| start.eq_ignore_ascii_case(MENTION))
        .map_or(line, |start| &line[start.len()..]);
    line.trim_start().split_once(": ")
}

/// Parses one line of a prompt into a tool call, a reply or an error. Returns `None` for any other line.
fn parse_script_line(line: &str) -> Option<Value> {
    let (name, input) = match split_line(line)? {
        ("run", command) => ("Bash", json!({"command": command})),
        ("tool", rest) => rest.split_once(' ').and_then(|(name, input)| Some((name, input.parse().ok()?)))?,
        ("reply", text) => return Some(json!({"type": "text", "text": text})),
        ("error", message) => return Some(json!({"error": message})),
        _ => return None,
    };
    Some(
        json!({"type": "tool_use", "id": format!("toolu_{}", Uuid::new_v4().simple()), "name": name, "input": input}),
    )
}

/// A message's content as a list of blocks. The API also allows a plain string.
fn blocks(content: &Value) -> Vec<Value> {
    content.as_array().cloned().unwrap_or_else(|| vec![json!({"type": "text", "text": content})])
}

/// Encodes a complete message as the server-sent events of a streaming response.
fn streamed(mut message: Value) -> String {
    let (mut block, stop_reason) = (message["content"][0].take(), message["stop_reason"].take());
    message["content"] = json!([]);
    let deltas: Vec<_> = if block["type"] == "text" {
        let text: Vec<_> =
            std::mem::replace(&mut block["text"], json!("")).as_str().unwrap_or_default().chars().collect();
        let pieces = text.chunks(text.len() / PIECES + 1);
        pieces.map(|piece| json!({"type": "text_delta", "text": String::from_iter(piece)})).collect()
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
    let events = opening.into_iter().chain(middle).chain(closing);
    events
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default()))
        .collect()
}
