//! Makes a CLI's output fit for the console.

use hangar_domain::companion::{ConsoleEvent, MAX_EVENT_BYTES};
use hangar_domain::mask::Mask;
use hangar_domain::scrub;
use hangar_domain::text::truncate;
use serde_json::Value;

/// Returns the `events` of a line. Secrets are hidden before a long text is cut, which could leave half of one. Text is
/// streamed word by word, so it is not streamed at all if a secret has several words.
pub fn masked_events(
    line: &Value,
    mask: &Mask,
    events: fn(&Value) -> Vec<ConsoleEvent>,
) -> Vec<ConsoleEvent> {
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

/// Converts a JSON value to text: a string stays as it is, a list of blocks becomes their texts, and anything else
/// becomes JSON.
pub fn text(value: &Value) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_streamed_unless_a_secret_could_be_split() {
        let delta = |line: &Value| vec![ConsoleEvent::TextDelta { text: text(line) }];
        let count = |secret| masked_events(&"open ".into(), &Mask::new([secret]), delta).len();
        assert_eq!([count("open-sesame"), count("open sesame")], [1, 0]);
    }
}
