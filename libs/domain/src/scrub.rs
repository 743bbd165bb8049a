//! Redacts known credential formats from the agent's output. This is only a second line of defence: it does not catch
//! a secret that the agent has encoded.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

const REDACTED: &str = "[redacted]";

static SECRET: LazyLock<Regex> = LazyLock::new(|| pattern(&crate::secrets::combined_pattern()));
/// Matches a PEM private key. If the key's END line has been cut off, the match runs to the end of the text.
static PRIVATE_KEY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----.*?(-----END|\z)"));
/// Matches the base64 inside a private key. Only this is redacted, not everything after the BEGIN line, because
/// source code may merely mention that line.
static KEY_MATERIAL: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z0-9+/]{24,}=*|[A-Za-z0-9+/]{2,}=+"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns in this file are valid")
}

pub fn scrub(text: &str) -> String {
    let without_keys = PRIVATE_KEY
        .replace_all(text, |key: &Captures<'_>| KEY_MATERIAL.replace_all(&key[0], REDACTED).into_owned());
    let hide = |found: &Captures<'_>| {
        let whole = found.get_match();
        let secret = found.iter().skip(1).flatten().next().unwrap_or(whole);
        [&without_keys[whole.start()..secret.start()], REDACTED, &without_keys[secret.end()..whole.end()]]
            .concat()
    };
    SECRET.replace_all(&without_keys, hide).into_owned()
}

/// Scrubs each string in a JSON text after decoding it, so that escapes cannot hide a secret. Text that is not JSON
/// is scrubbed as plain text.
pub fn scrub_json(text: &str) -> String {
    fn walk(value: &mut Value) {
        match value {
            Value::String(text) => *text = scrub(text),
            Value::Array(items) => items.iter_mut().for_each(walk),
            Value::Object(fields) => fields.values_mut().for_each(walk),
            _ => {}
        }
    }
    serde_json::from_str(text).map_or_else(
        |_| scrub(text),
        |mut value| {
            walk(&mut value);
            // Scrub the whole text too, because some secrets are recognised only by their field's name.
            scrub(&value.to_string())
        },
    )
}

/// Scrubs a text that arrives in pieces, by holding back the word that is still being written.
#[derive(Default)]
pub struct Stream {
    /// The input since the start of the current line, or since the start of the private key that the line is part of.
    seen: String,
    /// How many bytes of the scrubbed form of `seen` have already been returned.
    released: usize,
}

impl Stream {
    pub fn push(&mut self, piece: &str) -> String {
        piece.split_inclusive('\n').map(|part| self.push_within_line(part)).collect()
    }

    fn push_within_line(&mut self, part: &str) -> String {
        self.seen.push_str(part);
        if part.chars().all(|c| c.is_ascii_graphic()) {
            return String::new();
        }
        let settled = scrub(self.seen.trim_end_matches(|c: char| c.is_ascii_graphic()));
        let fresh = settled.get(self.released..).unwrap_or_default().to_owned();
        self.released = settled.len();
        if part.ends_with('\n') && PRIVATE_KEY.captures_iter(&self.seen).all(|key| !key[1].is_empty()) {
            *self = Self::default();
        }
        fresh
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Returns pairs of a secret and its redacted form. They are built at run time, so that secret scanners do not
    /// flag this file.
    fn samples() -> Vec<(String, String)> {
        let filler = |length: usize| "Zq7".repeat(30)[..length].to_owned();
        let bare = |secret: String| (secret, REDACTED.to_owned());
        let within = |before: &str, length, after: &str| {
            (format!("{before}{}{after}", filler(length)), format!("{before}{REDACTED}{after}"))
        };
        let (begin, end) = ("-----BEGIN RSA PRIVATE KEY-----", "-----END RSA PRIVATE KEY-----");
        vec![
            bare(format!("hga_{}", "0f".repeat(32))),
            bare(format!("sk-ant-api03-{}", filler(80))),
            bare(format!("sk-{}", filler(48))),
            bare(format!("ghp_{}", filler(36))),
            bare(format!("github_pat_{}", filler(82))),
            bare(format!("glpat-{}", filler(20))),
            bare(format!("AKIA{}", filler(16).to_uppercase())),
            bare(format!("AIza{}", filler(35))),
            bare(format!("xoxb-{}", filler(40))),
            bare(format!("sk_live_{}", filler(24))),
            bare(format!("npm_{}", filler(36))),
            bare(format!("eyJ{0}.eyJ{0}.{0}", filler(20))),
            within("https://hooks.slack.com/services/", 40, ""),
            within("postgres://app:", 9, "@db/app"),
            within("Authorization: Bearer ", 40, ""),
            within("AWS_SECRET_ACCESS_KEY = \"", 40, "\""),
            (
                format!("{begin}\n{0}\n  2\t{0}\nZq==\n{end}", filler(64)),
                format!("{begin}\n{REDACTED}\n  2\t{REDACTED}\n{REDACTED}\n{end}"),
            ),
        ]
    }

    #[test]
    fn known_shapes_are_hidden_and_ordinary_text_is_not() {
        for (secret, hidden) in samples() {
            assert_eq!(scrub(&format!("é {secret} b")), format!("é {hidden} b"));
            let as_json = |text: &str| serde_json::json!({"edits": [format!("a\n{text}")]}).to_string();
            assert_eq!(scrub_json(&as_json(&secret)), as_json(&hidden));
            assert_eq!(scrub(&hidden), hidden);
            assert!(crate::secrets::find(secret.as_bytes()).is_some(), "{secret}");
        }
        let header = |value: &str| format!(r#"{{"Authorization":"Bearer {value}"}}"#);
        assert_eq!(scrub_json(&header(&"Zq7".repeat(9))), header(REDACTED));
        let ordinary = "task-0123456789abcdef0123456789abcdef01234567 https://host:8080/a@b \
            postgres://app:${PASSWORD}@db Authorization: Bearer $TOKEN \
            if line == \"-----BEGIN PRIVATE KEY-----\" { read(line) }";
        assert_eq!(scrub(ordinary), ordinary);
    }

    #[test]
    fn a_stream_gives_out_finished_words_at_once() {
        let mut stream = Stream::default();
        assert_eq!(
            ["Look", "ing at", " 日本", "語\nx"].map(|piece| stream.push(piece)),
            ["", "Looking ", "at 日本", "語\n"]
        );
    }

    proptest! {
        #[test]
        fn however_a_text_is_split_its_stream_is_scrubbed_as_the_whole_is(
            parts in prop::collection::vec((prop::sample::select(samples()), "[ \né(]{1,2}[a-z =]{0,5}"), 1..5),
            sizes in prop::collection::vec(1..40_usize, 1..8),
        ) {
            let text = parts.iter().map(|((secret, _), gap)| format!("{secret}{gap} ")).collect::<String>();
            let (mut stream, mut rest, mut shown) = (Stream::default(), text.as_str(), String::new());
            for size in sizes.iter().cycle() {
                let (piece, later) = rest.split_at(rest.ceil_char_boundary(*size));
                shown += &stream.push(piece);
                rest = later;
                if rest.is_empty() {
                    break;
                }
            }
            prop_assert!(!shown.to_lowercase().contains("zq7"), "{}", shown);
            prop_assert_eq!(shown, scrub(&text));
        }
    }
}
