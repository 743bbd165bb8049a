//! Stands in for the model API, and for nothing else.
//!
//! To a request with a line `run: COMMAND` it calls the Bash tool with that command, and then replies with
//! the tool's output. `GET /requests` lists the conversations that it was sent.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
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

#[derive(Parser)]
struct Options {
    #[arg(long)]
    listen: SocketAddr,
    /// Holds the key that requests must carry.
    #[arg(long)]
    key_file: PathBuf,
}

struct Model {
    key: String,
    requests: Mutex<Vec<Value>>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let key = std::fs::read_to_string(options.key_file)?.trim().to_owned();
    let routes = Router::new()
        .route("/v1/messages", post(messages))
        .route(
            "/requests",
            get(async |State(model): State<Arc<Model>>| Json(model.requests.lock().await.clone())),
        )
        .layer(DefaultBodyLimit::disable())
        .with_state(Arc::new(Model { key, requests: Mutex::default() }));
    Ok(axum::serve(tokio::net::TcpListener::bind(options.listen).await?, routes).await?)
}

async fn messages(
    State(model): State<Arc<Model>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    if headers.get("x-api-key").is_none_or(|key| *key != model.key) {
        let error = json!({"type": "error", "error": {"type": "authentication_error", "message": "invalid x-api-key"}});
        return (StatusCode::UNAUTHORIZED, Json(error)).into_response();
    }
    model.requests.lock().await.push(json!({"system": request["system"], "messages": request["messages"]}));
    let block = next_block(&request);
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

/// Looks at what follows the model's last message. The CLI adds entries of its own there, and merges an
/// interrupted turn with the next, so the newest request wins.
fn next_block(request: &Value) -> Value {
    let messages = request["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let news = messages.rsplit(|message| message["role"] == "assistant").next().unwrap_or_default();
    let mut answer = json!({"type": "text", "text": EXPLANATION});
    for block in news
        .iter()
        .filter(|message| message["role"] == "user")
        .flat_map(|message| blocks(&message["content"]))
    {
        let text = block["text"].as_str().unwrap_or_default();
        if let Some(command) = text.lines().find_map(|line| line.trim_start().strip_prefix("run: ")) {
            let id = format!("toolu_{}", Uuid::new_v4().simple());
            answer = json!({"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}});
        } else if block["type"] == "tool_result" {
            let output: String =
                blocks(&block["content"]).iter().filter_map(|part| part["text"].as_str()).collect();
            answer = json!({"type": "text", "text": output});
        }
    }
    answer
}

fn blocks(content: &Value) -> Vec<Value> {
    content.as_array().cloned().unwrap_or_else(|| vec![json!({"type": "text", "text": content})])
}

fn streamed(mut message: Value) -> String {
    let (mut block, stop_reason) = (message["content"][0].take(), message["stop_reason"].take());
    message["content"] = json!([]);
    let delta = if block["type"] == "text" {
        json!({"type": "text_delta", "text": std::mem::replace(&mut block["text"], json!(""))})
    } else {
        json!({"type": "input_json_delta", "partial_json": std::mem::replace(&mut block["input"], json!({})).to_string()})
    };
    let events = [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": message["usage"]}),
        json!({"type": "message_stop"}),
    ];
    events
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default()))
        .concat()
}
