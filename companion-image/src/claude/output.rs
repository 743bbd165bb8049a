//! Parses the CLI's `stream-json` output. Unknown lines and blocks are ignored.

use hangar_domain::companion::{ConsoleEvent, MAX_EVENT_BYTES, MAX_REPLY_BYTES};
use hangar_domain::mask::Mask;
use hangar_domain::outcome::Usage;
use hangar_domain::scrub;
use hangar_domain::text::truncate;
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub reply: String,
    /// The only reliable sign of failure: the CLI reports an API error with the subtype "success".
    pub is_error: bool,
    pub usage: Usage,
}

/// The CLI's report that a model request failed, and that it will try again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Retry {
    pub attempt: u32,
    pub retry_delay_ms: f64,
    /// `None` if the request got no answer.
    #[serde(rename = "error_status")]
    pub status: Option<u16>,
}

/// Returns null for a line that is not JSON.
pub fn parse(line: &str) -> Value {
    serde_json::from_str(line)
        .or_else(|_| serde_json::from_str(&without_surrogates(line)))
        .unwrap_or_default()
}

pub fn retry(line: &Value) -> Retry {
    Retry::deserialize(line).unwrap_or_default()
}

/// Returns what the console shows of a line. Of a subagent's work, that is its tool calls and their results.
fn events(line: &Value) -> Vec<ConsoleEvent> {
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

/// Hides secrets before a long text is cut, which could leave half of one. Text is streamed word by word, so it is not
/// streamed at all if a secret has several words.
pub fn masked_events(line: &Value, mask: &Mask) -> Vec<ConsoleEvent> {
    if mask.is_empty() {
        return events(line);
    }
    let mut line = line.clone();
    mask.apply(&mut line);
    let mut shown = events(&line);
    shown.retain(|event| !(mask.spans_words() && matches!(event, ConsoleEvent::TextDelta { .. })));
    shown
}

/// Scrubs streamed text, holding back anything that may be the start of a secret. The server scrubs each event, but
/// cannot see a secret that is split across several. Text that is still held back at the end is not lost, since a
/// `Text` event repeats the whole text.
pub fn scrub_deltas(event: ConsoleEvent, stream: &mut scrub::Stream) -> Option<ConsoleEvent> {
    match event {
        ConsoleEvent::TextDelta { text } => {
            let text = truncate(&stream.push(&text), MAX_EVENT_BYTES);
            (!text.is_empty()).then_some(ConsoleEvent::TextDelta { text })
        }
        ConsoleEvent::Text { .. } => {
            *stream = scrub::Stream::default();
            Some(event)
        }
        other => Some(other),
    }
}

pub fn answer(line: &Value) -> Answer {
    let usage = Usage::deserialize(&line["usage"]).unwrap_or_default();
    let reply = line["result"]
        .as_str()
        .map_or_else(|| format!("{} {}", line["subtype"], line["errors"]), str::to_owned);
    Answer {
        reply: truncate(&reply, MAX_REPLY_BYTES),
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

/// Converts a JSON value to text: a string stays as it is, a list of blocks becomes their texts, and anything else
/// becomes JSON.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => truncate(text, MAX_EVENT_BYTES),
        Value::Array(blocks) => {
            let texts: Vec<_> =
                blocks.iter().map(|block| block["text"].as_str().unwrap_or("[not text]")).collect();
            truncate(&texts.join("\n"), MAX_EVENT_BYTES)
        }
        other => truncate(&other.to_string(), MAX_EVENT_BYTES),
    }
}

/// Replaces escaped UTF-16 surrogates with U+FFFD. When JavaScript cuts a string inside a character, it writes the lone
/// surrogate as an escape, which serde_json rejects. It writes whole characters unescaped, so every escaped surrogate
/// is a lone one.
fn without_surrogates(line: &str) -> String {
    let (mut mended, mut rest) = (String::new(), line);
    while let Some((before, escape)) = rest.split_once('\\') {
        let code = escape.strip_prefix('u').and_then(|digits| u32::from_str_radix(digits.get(..4)?, 16).ok());
        let (kept, skipped) = match code {
            Some(0xd800..=0xdfff) => ("\\ufffd", "ud800".len()),
            _ if escape.starts_with('\\') => ("\\\\", 1),
            _ => ("\\", 0),
        };
        mended.extend([before, kept]);
        rest = &escape[skipped..];
    }
    mended + rest
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
    fn text_is_streamed_unless_a_secret_could_be_split() {
        let delta =
            json!({"type": "stream_event", "event": {"delta": {"type": "text_delta", "text": "open "}}});
        let count = |secret| masked_events(&delta, &Mask::new([secret])).len();
        assert_eq!([count("open-sesame"), count("open sesame")], [1, 0]);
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
