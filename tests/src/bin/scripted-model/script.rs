//! Decides what the model says next. It reads a request of the Messages API, into which the other formats are converted.

use hangar_domain::markdown::is_mention;
use serde_json::{Value, json};
use uuid::Uuid;

const EXPLANATION: &str = "This is Hangar's scripted model, which stands in for the model API. Given a line \
    `run: COMMAND` it runs that command. For a real model, set model.url and model.secretName in the chart's values.";

/// Each script's first line has the words that a request must contain for it to be played.
const STORED_SCRIPTS: [&str; 1] = [include_str!("../../../scripts/greeting.txt")];

/// Chooses the model's next content block: the script's next tool call, or after the last call a text reply. The script
/// comes from the newest `<hangar-request>`, since the CLI adds messages of its own and merges an interrupted turn with
/// the next one.
pub fn next_block(request: &Value) -> Value {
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

/// Splits a line of the form `[@AGENT] KIND: REST`.
fn split_line(line: &str) -> Option<(&str, &str)> {
    let (first, rest) = line.trim_start().split_once(' ')?;
    if is_mention(first) { rest } else { line }.trim_start().split_once(": ")
}

/// Finds the newest request's `overload:` or `ratelimit:` line. Returns what tells that request from any other, whether it
/// is an overload, and its seconds.
pub fn outage_in(request: &Value) -> Option<(String, bool, u64)> {
    let texts = user_blocks(request).filter_map(|block| Some(script_in(&block)?.to_owned()));
    let (number, script) = texts.enumerate().last()?;
    let (kind, seconds) = script.lines().find_map(|line| match split_line(line)? {
        (kind @ ("overload" | "ratelimit"), seconds) => Some((kind, seconds.trim().parse().ok()?)),
        _ => None,
    })?;
    Some((format!("{} {number} {script}", request["metadata"]), kind == "overload", seconds))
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
pub fn blocks(content: &Value) -> Vec<Value> {
    content.as_array().cloned().unwrap_or_else(|| vec![json!({"type": "text", "text": content})])
}
