//! Turns Codex's notifications into console events. Unknown notifications and items are ignored.

use hangar_domain::companion::ConsoleEvent;
use hangar_domain::ids::MessageId;
use hangar_domain::outcome::Usage;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::shown::text;

pub fn of(line: &Value) -> Vec<ConsoleEvent> {
    let (parameters, item) = (&line["params"], &line["params"]["item"]);
    match (line["method"].as_str(), item["type"].as_str()) {
        (Some("item/agentMessage/delta"), _) => {
            vec![ConsoleEvent::TextDelta { text: text(&parameters["delta"]) }]
        }
        (Some("item/completed"), Some("agentMessage")) => {
            vec![ConsoleEvent::Text { text: text(&item["text"]) }]
        }
        (Some("item/completed"), Some("contextCompaction")) => {
            vec![ConsoleEvent::Notice { text: "the agent summarised its conversation, to make room".into() }]
        }
        // A search has its query only once it has ended.
        (Some("item/started"), Some("webSearch")) => Vec::new(),
        (Some("item/completed"), Some("webSearch")) => [started(item), results(item)].concat(),
        (Some("item/started"), _) => started(item),
        (Some("item/completed"), _) => results(item),
        (Some("turn/plan/updated"), _) => task_list(&parameters["plan"]),
        _ => Vec::new(),
    }
}

/// Lists the id, the name and the input of each tool call in an item. A change of several files is a call for each.
fn calls(item: &Value) -> Vec<(String, String, Value)> {
    let id = text(&item["id"]);
    let (name, input) = match item["type"].as_str() {
        Some("commandExecution") => ("Bash".into(), json!({"command": as_typed(&text(&item["command"]))})),
        Some("mcpToolCall") => {
            (format!("mcp__{}__{}", text(&item["server"]), text(&item["tool"])), item["arguments"].clone())
        }
        Some("webSearch") => ("WebSearch".into(), json!({"description": item["query"]})),
        Some("imageView") => ("Read".into(), json!({"file_path": item["path"]})),
        Some("fileChange") => {
            let changes = item["changes"].as_array().into_iter().flatten().map(file_change).enumerate();
            return changes
                .map(|(index, (name, input))| (format!("{id}-{index}"), name.into(), input))
                .collect();
        }
        _ => return Vec::new(),
    };
    vec![(id, name, input)]
}

fn file_change(change: &Value) -> (&'static str, Value) {
    let (path, kind) = (text(&change["path"]), &change["kind"]);
    match (kind["type"].as_str(), kind["move_path"].as_str()) {
        (Some("add"), _) => ("Write", json!({"file_path": path, "content": change["diff"]})),
        (Some("delete"), _) => ("Delete", json!({"file_path": path})),
        (_, Some(moved)) => {
            ("Patch", json!({"file_path": format!("{path} → {moved}"), "diff": change["diff"]}))
        }
        _ => ("Patch", json!({"file_path": path, "diff": change["diff"]})),
    }
}

/// Codex shows a command as the arguments of the shell that runs it. This returns the script alone.
fn as_typed(command: &str) -> String {
    match shlex::split(command).as_deref() {
        Some([_shell, flag, script]) if flag == "-c" || flag == "-lc" => script.clone(),
        _ => command.into(),
    }
}

fn started(item: &Value) -> Vec<ConsoleEvent> {
    let event = |(id, name, input)| ConsoleEvent::ToolCall { id, name, input: text(&input), parent: None };
    calls(item).into_iter().map(event).collect()
}

fn results(item: &Value) -> Vec<ConsoleEvent> {
    let is_error = item["status"] == "failed" || item["status"] == "declined";
    let places = [&item["aggregatedOutput"], &item["error"]["message"], &item["result"]["content"]];
    let printed = places.into_iter().find(|place| !place.is_null()).map(text);
    let output = match item["exitCode"].as_i64() {
        Some(code) if code != 0 => text(&json!(format!("Exit code {code}\n{}", printed.unwrap_or_default()))),
        _ => printed.unwrap_or(if is_error { "It failed." } else { "Done." }.into()),
    };
    calls(item)
        .into_iter()
        .map(|(id, ..)| ConsoleEvent::ToolResult { id, output: output.clone(), is_error })
        .collect()
}

fn task_list(plan: &Value) -> Vec<ConsoleEvent> {
    let task = |step: &Value| json!({"content": step["step"], "status": text(&step["status"]).replace("inProgress", "in_progress")});
    let input = json!({"todos": Value::from_iter(plan.as_array().into_iter().flatten().map(task))});
    let id = MessageId::random().to_string();
    vec![ConsoleEvent::ToolCall { id, name: "TodoWrite".into(), input: text(&input), parent: None }]
}

/// Returns the tokens of the last model request, and how full that left the context. Codex reports no cost.
pub fn usage(reported: &Value) -> (Usage, ConsoleEvent) {
    let count = |name: &str| u32::deserialize(&reported["last"][name]).unwrap_or_default();
    let (read, written) = (count("cachedInputTokens"), count("cacheWriteInputTokens"));
    let usage = Usage {
        input_tokens: count("inputTokens").saturating_sub(read).saturating_sub(written),
        output_tokens: count("outputTokens"),
        cache_read_input_tokens: read,
        cache_creation_input_tokens: written,
        cost_usd: 0.0,
    };
    let window = u32::deserialize(&reported["modelContextWindow"]).ok();
    (usage, ConsoleEvent::Context { tokens: count("totalTokens"), window })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(method: &str, item: &Value) -> Value {
        json!(of(&json!({"method": method, "params": {"item": item}})))
    }

    #[test]
    fn a_command_shows_as_it_was_typed_and_a_failure_has_its_exit_code() {
        let item = json!({
            "type": "commandExecution", "id": "c", "command": r#"/bin/bash -c "echo 'a b'""#,
            "status": "failed", "exitCode": 3, "aggregatedOutput": "a b\n",
        });
        assert_eq!(events("item/started", &item)[0]["input"], r#"{"command":"echo 'a b'"}"#);
        assert_eq!(
            events("item/completed", &item),
            json!([{"kind": "tool_result", "id": "c", "output": "Exit code 3\na b\n", "is_error": true}])
        );
        assert_eq!(events("item/started", &json!({"type": "new"})), json!([]));
    }

    #[test]
    fn each_changed_file_is_a_call_with_a_result() {
        let change = |kind: &str| json!({"path": "a", "kind": {"type": kind}, "diff": "text"});
        let item =
            json!({"type": "fileChange", "id": "f", "changes": (["add", "update", "delete"].map(change))});
        let (started, completed) = (events("item/started", &item), events("item/completed", &item));
        assert_eq!([0, 1, 2].map(|index| &started[index]["name"]), ["Write", "Patch", "Delete"]);
        assert_eq!([&started[2]["id"], &completed[2]["id"]], ["f-2"; 2]);
    }
}
