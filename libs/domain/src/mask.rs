//! Hides the values of a sandbox's own secrets in text. Unlike the scrubber, it knows the values and not their shapes.

use serde_json::Value;

/// The header in which the agent's CLI gives the gateway the values to hide in what it posts on a forge.
pub const HEADER: &str = "x-hangar-mask";
/// A shorter value would match too much ordinary text.
pub const MIN_CHARS: usize = 8;
const REPLACEMENT: &str = "[redacted]";

/// The texts to hide, longest first.
#[derive(Clone, Default)]
pub struct Mask(Vec<String>);

impl Mask {
    /// Each line of a value is hidden by itself, since output may indent or number the lines.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let lines = values.into_iter().flat_map(str::lines).map(str::trim);
        let mut texts = Vec::new();
        for line in lines.filter(|line| line.chars().count() >= MIN_CHARS) {
            // A tool's input is JSON inside a text, where some characters are escaped.
            let quoted = Value::from(line).to_string();
            texts.extend([line.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
        }
        texts.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        texts.dedup();
        Self(texts)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.0.iter().any(|secret| text.contains(secret))
    }

    /// Returns the mask for those secrets that are not in `text`.
    pub fn without(&self, text: &str) -> Self {
        Self(self.0.iter().filter(|secret| !text.contains(*secret)).cloned().collect())
    }

    /// True if a secret has several words, and so could be split between two pieces of streamed text.
    pub fn spans_words(&self) -> bool {
        self.0.iter().any(|secret| secret.contains(char::is_whitespace))
    }

    /// Hides the secrets in every text of a JSON value.
    pub fn apply(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                for secret in self.0.iter() {
                    if text.contains(secret) {
                        *text = text.replace(secret, REPLACEMENT);
                    }
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.apply(field)),
            _ => {}
        }
    }

    pub fn to_lines(&self) -> String {
        self.0.join("\n")
    }

    pub fn to_header(&self) -> String {
        hex::encode(self.to_lines())
    }

    pub fn from_header(header: &[u8]) -> Self {
        Self::new([&*String::from_utf8_lossy(&hex::decode(header).unwrap_or_default())])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_hidden_by_line_and_inside_json_but_short_ones_are_not() {
        let mask = Mask::new(["pass\"word!\n", "first line\r\n  second line", "short"]);
        let input = json!({"command": "echo pass\"word!"}).to_string();
        let mut events =
            json!([{"input": input, "output": "1 first line\n2 second line\nshort", "count": 1}]);
        Mask::from_header(mask.to_header().as_bytes()).apply(&mut events);
        let hidden = json!({"input": r#"{"command":"echo [redacted]"}"#, "output": "1 [redacted]\n2 [redacted]\nshort", "count": 1});
        assert_eq!(events, json!([hidden]));
        assert!(mask.is_in("a first line") && !mask.without("first line").is_in("a first line"));
    }
}
