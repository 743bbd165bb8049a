//! Markdown parsing, shared by room messages and text from a forge.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, TextMergeStream};
use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use crate::agent::Mention;

/// Tables are turned off for a text that could have more cells than this, or than this for each of its bytes. The
/// parser pads short rows, so a few kilobytes could otherwise produce millions of cells.
const MAX_CELLS: usize = 50_000;
const MAX_CELLS_PER_BYTE: usize = 4;

/// The blank line that [`with_quotations_ended`] adds. It has a carriage return, so that it can be told from typed
/// ones.
pub const QUOTATION_END: &str = "\r\n";

/// Matches a URL or a mention of an agent. The match includes any adjacent characters that make `@claude` part of an
/// email address or a package name, so that [`is_mention`] can reject it.
pub static NOTABLE: LazyLock<Regex> = LazyLock::new(|| {
    let handles = Vec::from_iter(Mention::ALL.iter().map(|mention| mention.handle())).join("|");
    Regex::new(&format!(
        r#"https?://[^\s<>"]*[^\s<>".,;:!?')\]]|(?i-u:[\w@]?@(?:{handles})(?:[-._/@]?[a-z0-9])?)"#
    ))
    .expect("the pattern is valid")
});

pub fn parse(text: &str) -> impl Iterator<Item = Event<'_>> {
    TextMergeStream::new(Parser::new_ext(text, options_for(text)))
}

/// Like [`parse`], but gives each event with its place in `text`, and leaves neighbouring texts apart.
pub fn parse_with_places(text: &str) -> impl Iterator<Item = (Event<'_>, Range<usize>)> {
    Parser::new_ext(text, options_for(text)).into_offset_iter()
}

fn options_for(text: &str) -> Options {
    let widest = text.split(['\n', '\r']).map(|line| line.matches('|').count()).max().unwrap_or_default();
    let cells = widest * text.matches(['\n', '\r']).count();
    let mut options = Options::ENABLE_STRIKETHROUGH;
    options.set(Options::ENABLE_TABLES, cells <= MAX_CELLS.min(MAX_CELLS_PER_BYTE * text.len()));
    options
}

/// Adds a blank line after each block quote. Markdown would continue the quote onto the next line, but in a chat that
/// line is the reply.
pub fn with_quotations_ended(text: &str) -> String {
    let mut ended = String::new();
    let (mut in_quotation, mut in_fence) = (false, false);
    for line in text.split_inclusive('\n') {
        let quotes = !in_fence && line.starts_with('>');
        if in_quotation && !quotes {
            ended.push_str(QUOTATION_END);
        }
        in_fence ^= line.starts_with("```") || line.starts_with("~~~");
        in_quotation = quotes;
        ended.push_str(line);
    }
    ended
}

pub fn is_mention(found: &str) -> bool {
    as_mention(found).is_some()
}

fn as_mention(found: &str) -> Option<Mention> {
    Mention::from_handle(found.strip_prefix('@')?)
}

/// True if the text mentions `@claude`, which counts on every forge.
pub fn mentions_agent(text: &str) -> bool {
    first_mention(text, &[Mention::Claude]).is_some()
}

/// Finds the first of the `counted` mentions outside code and block quotes, so that pasting a log or quoting a colleague
/// does not start an agent.
pub fn first_mention(text: &str, counted: &[Mention]) -> Option<Mention> {
    let mut found = None;
    any_prose(text, |prose| {
        found = mentions_in(prose).find(|mention| counted.contains(mention));
        found.is_some()
    });
    found
}

pub fn message_mentions_agent(text: &str) -> bool {
    mention_in_message(text).is_some()
}

/// Like [`first_mention`], for a message in a room. It also accepts forms such as `＠ｃｌａｕｄｅ`, which a Chinese or
/// Japanese keyboard types. The mention must be outside code and quotations both as the room shows the message and
/// after normalising it, since those keyboards also quote with `＞`.
pub fn mention_in_message(text: &str) -> Option<Mention> {
    let normalised = |text: &str| text.nfkc().collect::<String>();
    let mention = first_mention(&normalised(text), Mention::ALL)?;
    any_prose(text, |prose| mentions_in(&normalised(prose)).next().is_some()).then_some(mention)
}

fn mentions_in(prose: &str) -> impl Iterator<Item = Mention> {
    NOTABLE.find_iter(prose).filter_map(|found| as_mention(found.as_str()))
}

/// True if `test` accepts any piece of the text that is outside code and block quotes.
pub(crate) fn any_prose(text: &str, mut test: impl FnMut(&str) -> bool) -> bool {
    let mut quoted = 0_usize;
    parse(&with_quotations_ended(text)).any(|event| {
        match &event {
            Event::Start(Tag::CodeBlock(_) | Tag::BlockQuote(_)) => quoted += 1,
            Event::End(TagEnd::CodeBlock | TagEnd::BlockQuote(_)) => quoted -= 1,
            _ => {}
        }
        matches!(event, Event::Text(text) | Event::Html(text) if quoted == 0 && test(&text))
    })
}

/// Removes the HTML comments that a forge would hide. Comments inside code are visible, so they are kept.
pub fn without_comments(text: &str) -> String {
    let is_code = |event: &Event<'_>| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_)));
    let code: Vec<_> =
        parse_with_places(text).filter(|(event, _)| is_code(event)).map(|(_, range)| range).collect();
    let (mut kept, mut from) = (String::new(), 0);
    for (start, _) in text.match_indices("<!--") {
        let in_code = code
            .get(code.partition_point(|range| range.end <= start))
            .is_some_and(|range| range.start <= start);
        if start >= from && !in_code {
            kept += &text[from..start];
            from = text[start + 4..].find("-->").map_or(text.len(), |end| start + 4 + end + 3);
        }
    }
    kept + &text[from..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_width_mention_counts_in_a_room() {
        for text in ["@claude go", "＠Claude go", "＠ｃｌａｕｄｅ\u{3000}直して", "（＠claude）"]
        {
            assert!(message_mentions_agent(text), "{text}");
        }
        for text in ["`＠claude`", "＞ ＠claude go", "ａ＠claude．ai", "｀｀｀\n```\n@claude\n```"] {
            assert!(!message_mentions_agent(text), "{text}");
        }
    }

    #[test]
    fn the_first_mention_that_counts_names_the_agent() {
        assert_eq!(mention_in_message("`@claude` @Codex, is @claude right?"), Some(Mention::Codex));
        assert_eq!(mention_in_message("＠agent go"), Some(Mention::Agent));
        assert_eq!(mention_in_message("@agents @openai/codex @codex/sdk agent@example.com"), None);
        assert_eq!(first_mention("@codex or @claude", &[Mention::Claude]), Some(Mention::Claude));
        assert!(!mentions_agent("@codex @agent"));
    }

    #[test]
    fn hidden_comments_go_and_those_in_code_stay() {
        assert_eq!(without_comments("a<!-- x <!-- y -->b\n<!--\n\n```\nz\n```\n-->c <!-- open"), "ab\nc ");
        let code = "`<!-- a -->`\n\n```html\n<!-- b\n```\nafter";
        assert_eq!(without_comments(code), code);
    }
}
