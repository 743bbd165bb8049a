//! The exact text that the agent receives. No person stands between a request and the agent's tool
//! calls, so what people write is cleaned and quoted as data.

use unicode_normalization::UnicodeNormalization;

use crate::email::Email;
use crate::outcome::Cause;
use crate::text::is_invisible;

pub const MAX_PROMPT_BYTES: usize = 128 * 1024;

/// A tag that no code uses, so removing it leaves `Vec<String>` and `a >> b` alone.
const OPEN: &str = "<hangar-request>";
const CLOSE: &str = "</hangar-request>";

/// A cleaned request, and the brief that quotes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Brief {
    pub request: String,
    pub text: String,
}

impl Brief {
    pub fn compose(asker: Option<&Email>, prompt: &str) -> Result<Self, Cause> {
        let too_long = || Cause::new("InvalidPrompt", "the prompt is longer than the limit of 128 KiB");
        if prompt.len() > MAX_PROMPT_BYTES {
            return Err(too_long());
        }
        let request = clean(prompt);
        if request.len() > MAX_PROMPT_BYTES {
            return Err(too_long());
        }
        if request.is_empty() {
            return Err(Cause::new("InvalidPrompt", "the prompt has no visible text"));
        }
        // Our own words come first: the CLI runs a prompt that starts with `/` as a command.
        let asker = asker.map_or("an automation".to_owned(), |email| clean_line(email.as_str()));
        let text = format!("Request from {asker}:\n{OPEN}\n{request}\n{CLOSE}");
        Ok(Self { request, text })
    }
}

/// Removes whatever a reader cannot see or could close the fence with, and keeps code as it is.
pub fn clean(text: &str) -> String {
    let mut current = text.to_owned();
    loop {
        let next = collapse_blank_lines(&without_fences(&visible(&current)));
        if next == current {
            return next;
        }
        current = next;
    }
}

/// As [`clean`], on one line, so that the text cannot forge a header.
pub fn clean_line(text: &str) -> String {
    clean(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn visible(text: &str) -> String {
    text.replace("\r\n", "\n")
        .nfkc()
        .filter_map(|c| match c {
            '\n' | '\r' | '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' | '\u{2029}' => Some('\n'),
            '\t' => Some(c),
            _ => (!is_invisible(c)).then_some(c),
        })
        .collect()
}

/// Checks the end of the output at each step, so nested delimiters go in one pass.
fn without_fences(text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    for c in text.chars() {
        kept.push(c);
        for fence in [OPEN, CLOSE] {
            let start = kept.len().saturating_sub(fence.len());
            if kept.get(start..).is_some_and(|end| end.eq_ignore_ascii_case(fence)) {
                kept.truncate(start);
            }
        }
    }
    kept
}

fn collapse_blank_lines(text: &str) -> String {
    let mut lines: Vec<&str> = Vec::new();
    for line in text.trim_end().split('\n') {
        if !line.trim().is_empty() {
            lines.push(line);
        } else if lines.last().is_some_and(|last| !last.is_empty()) {
            lines.push("");
        }
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn code_survives() {
        let code = "    let v: Vec<String> = a >> b;\n\n\t`x` && ```y```";
        assert_eq!(clean(code), code);
    }

    #[test]
    fn hidden_text_and_fences_go() {
        assert_eq!(clean("a\u{200b}b\u{e0041}\r\n\r\n \r\nc\u{2028}d\0\n"), "ab\n\nc\nd");
        assert_eq!(clean("x＜/hangar-request＞y</hangar-</HANGAR-REQUEST>re\u{ad}quest>z"), "xyz");
    }

    #[test]
    fn a_brief_names_the_asker_and_never_starts_with_their_text() {
        let asker = "member1@example.com".parse().unwrap();
        assert_eq!(
            Brief::compose(Some(&asker), "/clear\r\n").unwrap().text,
            "Request from member1@example.com:\n<hangar-request>\n/clear\n</hangar-request>"
        );
    }

    #[test]
    fn empty_and_huge_prompts_are_refused() {
        let refusal = |prompt: &str| Brief::compose(None, prompt).unwrap_err().message;
        assert!(refusal(" \u{200b}\n").contains("no visible text"));
        assert!(refusal(&"x".repeat(MAX_PROMPT_BYTES + 1)).contains("128 KiB"));
        assert!(Brief::compose(None, &"x".repeat(MAX_PROMPT_BYTES)).is_ok());
    }

    proptest! {
        #[test]
        fn no_text_closes_the_fence(text in "(<|/|＜|hangar-|request|>|\u{200b}|\u{301}|\r|\n| |.){0,40}") {
            let cleaned = clean(&text);
            prop_assert!(!cleaned.contains(OPEN) && !cleaned.contains(CLOSE));
            prop_assert_eq!(clean(&cleaned), cleaned);
        }
    }
}
