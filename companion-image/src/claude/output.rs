//! Parses the CLI's `stream-json` output. Unknown lines and blocks are ignored.

use hangar_domain::companion::{ConsoleEvent, MAX_REPLY_BYTES};
use hangar_domain::outcome::Usage;
use hangar_domain::text::truncate;
use serde::Deserialize;
use serde_json::Value;

use crate::agent::Answer;
use crate::agent::outage::Retry;
use crate::agent::shown::text;

pub fn retry(line: &Value) -> Retry {
    Retry {
        attempt: u32::deserialize(&line["attempt"]).unwrap_or_default(),
        retry_delay_ms: line["retry_delay_ms"].as_f64().unwrap_or_default(),
        status: u16::deserialize(&line["error_status"]).ok(),
    }
}

/// Returns what the console shows of a line. Of a subagent's work, that is its tool calls and their results.
pub fn events(line: &Value) -> Vec<ConsoleEvent> {
    let (delta, parent) = (&line["event"]["delta"], line["parent_tool_use_id"].as_str());
    match line["type"].as_str() {
        Some(author @ ("assistant" | "user")) => {
            // The text of a user message is the CLI's own, such as the content of a skill.
            let is_shown =
                |block: &&Value| block["type"] != "text" || (author == "assistant" && parent.is_none());
            let blocks = line["message"]["content"].as_array().into_iter().flatten();
            blocks.filter(is_shown).filter_map(|block| event(block, parent)).collect()
        }
        Some("stream_event") if delta["type"] == "text_delta" && parent.is_none() => {
            vec![ConsoleEvent::TextDelta { text: text(&delta["text"]) }]
        }
        _ => Vec::new(),
    }
}

pub fn answer(line: &Value) -> Answer {
    let usage = Usage::deserialize(&line["usage"]).unwrap_or_default();
    let reply = line["result"]
        .as_str()
        .map_or_else(|| format!("{} {}", line["subtype"], line["errors"]), str::to_owned);
    Answer {
        reply: truncate(&reply, MAX_REPLY_BYTES),
        // This is the only reliable sign of failure, since the CLI reports an API error with the subtype "success".
        is_error: line["is_error"] != false,
        usage: Usage { cost_usd: line["total_cost_usd"].as_f64().unwrap_or_default(), ..usage },
    }
}

fn event(block: &Value, parent: Option<&str>) -> Option<ConsoleEvent> {
    Some(match block["type"].as_str()? {
        "text" => ConsoleEvent::Text { text: text(&block["text"]) },
        "tool_use" => ConsoleEvent::ToolCall {
            id: text(&block["id"]),
            name: text(&block["name"]),
            input: text(&block["input"]),
            parent: parent.map(Into::into),
        },
        "tool_result" => ConsoleEvent::ToolResult {
            id: text(&block["tool_use_id"]),
            output: text(&block["content"]),
            is_error: block["is_error"] == true,
        },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::agent::process::parse;

    fn events(line: &str) -> Value {
        json!(super::events(&parse(line)))
    }

    #[test]
    fn every_known_block_is_kept_and_the_rest_ignored() {
        let blocks = json!([
            {"type": "thinking"},
            {"type": "text", "text": "Looking."},
            {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "ls"}},
            {"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": "a"}, {"type": "image"}]},
        ]);
        assert_eq!(
            events(&json!({"type": "assistant", "message": {"content": blocks}}).to_string()),
            json!([
                {"kind": "text", "text": "Looking."},
                {"kind": "tool_call", "id": "t", "name": "Bash", "input": r#"{"command":"ls"}"#},
                {"kind": "tool_result", "id": "t", "output": "a\n[not text]", "is_error": false},
            ])
        );
        assert_eq!(events(r#"{"type":"new"}"#), json!([]));
        assert_eq!(events("not JSON"), json!([]));
    }

    #[test]
    fn an_api_error_is_an_error_whatever_its_subtype() {
        let line = r#"{"type":"result","subtype":"success","is_error":true,"result":"402","usage":{"output_tokens":3}}"#;
        let usage = Usage { output_tokens: 3, ..Usage::default() };
        assert_eq!(answer(&parse(line)), Answer { reply: "402".into(), is_error: true, usage });
    }

    #[test]
    fn half_a_character_does_not_lose_the_answer() {
        let answer = answer(&parse(r#"{"type":"result","is_error":false,"result":"a\ud83d b\\ud83d"}"#));
        assert_eq!(answer.reply, "a\u{fffd} b\\ud83d");
    }
}
