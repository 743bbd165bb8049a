//! OpenAI's Responses API, with the tools that Codex offers.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::script::blocks;
use crate::{Model, Refusal, pieces, server_sent};

/// Codex hands a command back after this long at most, and the model then has to ask for the rest.
const WAIT_MS: u32 = 30_000;
const STILL_RUNNING: &str = "Process running with session ID ";

pub async fn respond(
    State(model): State<Arc<Model>>,
    uri: Uri,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Result<Response, Refusal> {
    let name = if headers.contains_key("api-key") { "api-key" } else { "authorization" };
    model.authenticate(&headers, name, |_| false)?;
    if request["model"].is_null() {
        return Err(Refusal(StatusCode::BAD_REQUEST, "Missing required parameter: 'model'.".into()));
    }
    let (converted, running) = as_messages(&request);
    let message = model.answer(&uri, &converted).await?;
    let item = match running {
        Some(session) => {
            call("write_stdin", &json!({"session_id": session, "chars": "", "yield_time_ms": WAIT_MS}))
        }
        None => as_item(&message["content"][0]),
    };
    let (input, output) = (&message["usage"]["input_tokens"], &message["usage"]["output_tokens"]);
    let usage = json!({
        "input_tokens": input, "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": output, "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": input.as_u64().zip(output.as_u64()).map(|(input, output)| input + output),
    });
    let response = json!({
        "id": id("resp"), "object": "response", "created_at": jiff::Timestamp::now().as_second(), "status": "completed",
        "model": request["model"], "output": [item], "usage": usage,
        "parallel_tool_calls": false, "tool_choice": "auto", "tools": [],
    });
    Ok(if request["stream"] == true {
        server_sent(events(&response))
    } else {
        Json(response).into_response()
    })
}

fn id(kind: &str) -> String {
    format!("{kind}_{}", Uuid::new_v4().simple())
}

/// Converts a request to the Messages API's form. It also returns the command that is still running, if one is.
fn as_messages(request: &Value) -> (Value, Option<u64>) {
    let (mut messages, mut tools) = (Vec::new(), tool_names(&request["tools"]));
    let (mut printed, mut running) = (String::new(), None);
    for item in blocks(&request["input"]) {
        tools.extend(tool_names(&item["tools"]));
        if item["type"] == "text" {
            messages.push(json!({"role": "user", "content": [item]}));
        } else if !item["output"].is_null() {
            let output =
                String::from_iter(blocks(&item["output"]).iter().filter_map(|part| part["text"].as_str()));
            let (head, body) = output.split_once("Output:").unwrap_or(("", &output));
            printed += body.strip_prefix('\n').unwrap_or(body);
            running = head.lines().find_map(|line| line.strip_prefix(STILL_RUNNING)?.parse().ok());
            if running.is_none() {
                let result =
                    json!({"type": "tool_result", "content": std::mem::take(&mut printed).trim_end()});
                messages.push(json!({"role": "user", "content": [result]}));
            }
        } else {
            // A new request takes the place of a command that is still running.
            if item["role"] == "user" {
                (printed, running) = (String::new(), None);
            }
            messages.push(item);
        }
    }
    let converted = json!({
        "model": request["model"], "output_config": request["reasoning"], "system": request["instructions"],
        "metadata": request["prompt_cache_key"], "messages": messages, "tools": tools,
    });
    (converted, running)
}

fn tool_names(tools: &Value) -> Vec<Value> {
    let named = |tool: &Value| match tool["type"].as_str() {
        Some("namespace") => tool_names(&tool["tools"]),
        _ => vec![json!({"name": tool.get("name").unwrap_or(&tool["type"])})],
    };
    tools.as_array().into_iter().flatten().flat_map(named).collect()
}

fn as_item(block: &Value) -> Value {
    match block["name"].as_str() {
        Some("Bash") => {
            call("exec_command", &json!({"cmd": block["input"]["command"], "yield_time_ms": WAIT_MS}))
        }
        Some(name) => call(name, &block["input"]),
        None => {
            let content = json!([{"type": "output_text", "text": block["text"], "annotations": []}]);
            json!({"type": "message", "id": id("msg"), "role": "assistant", "status": "completed", "content": content})
        }
    }
}

/// A tool whose input is a JSON string takes free text, as `apply_patch` and `exec` do.
fn call(name: &str, input: &Value) -> Value {
    let mut item = match input {
        Value::String(text) => json!({"type": "custom_tool_call", "id": id("ctc"), "input": text}),
        _ => json!({"type": "function_call", "id": id("fc"), "arguments": input.to_string()}),
    };
    (item["call_id"], item["name"]) = (json!(id("call")), json!(name));
    if let Some((server, tool)) = name.rsplit_once("__") {
        (item["namespace"], item["name"]) = (json!(server), json!(tool));
    }
    item
}

fn events(response: &Value) -> Vec<Value> {
    let (item, mut started) = (&response["output"][0], response.clone());
    (started["status"], started["output"], started["usage"]) = (json!("in_progress"), json!([]), Value::Null);
    let mut added = item.clone();
    let mut text_events = Vec::new();
    if item["type"] == "message" {
        added["content"] = json!([]);
        let part = json!({"type": "output_text", "text": "", "annotations": []});
        text_events.push(json!({"type": "response.content_part.added", "part": part}));
        let delta = |piece| json!({"type": "response.output_text.delta", "delta": piece, "logprobs": []});
        text_events.extend(pieces(&item["content"][0]["text"]).into_iter().map(delta));
    }
    for event in &mut text_events {
        (event["item_id"], event["output_index"], event["content_index"]) =
            (item["id"].clone(), json!(0), json!(0));
    }
    let opening = vec![
        json!({"type": "response.created", "response": started}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": added}),
    ];
    let closing = vec![
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": response}),
    ];
    let mut events = [opening, text_events, closing].concat();
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events
}
