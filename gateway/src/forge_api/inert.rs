//! Makes text safe to post on a forge under Hangar's name. Posted text must load nothing, hide nothing, notify no one
//! and run no command.

use std::sync::LazyLock;

use hangar_domain::forge::fenced;
use hangar_domain::markdown::{parse, without_comments};
use hangar_domain::scrub::scrub;
use hangar_domain::text::truncate;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex::Regex;

/// The limit on each quoted text. Quoting can triple a text's size, and a whole body must fit in GitHub's limit of
/// 65,536 characters.
const MAX_QUOTED_BYTES: usize = 9000;

/// Matches the start of a line that may define an address for links and images, as in `[label]: URL`.
static DEFINITION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^[^\pL\n]*\[(?:[^\]\\]|\\(?s:.))*\]:").expect("the pattern is valid"));
/// Matches `![…]` where nothing inside can put off its end, and no address follows. It captures the next character.
static BARE_BRACKETS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"!\[[^\[\]\\`<$]*\]([^(\[]|$)").expect("the pattern is valid"));

/// Keeps text as Markdown, and escapes its active content. If that does not work, the text becomes a code block.
pub fn markdown(text: &str, max_bytes: usize) -> String {
    let text =
        truncate(without_comments(&scrub(&text.replace("\r\n", "\n").replace('\r', "\n"))).trim(), max_bytes);
    let is_code = |event: &Event<'_>| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_)));
    let events = Parser::new_ext(&text, Options::empty()).into_offset_iter();
    let code = Vec::from_iter(events.filter(|(event, _)| is_code(event)).map(|(_, range)| range));
    let (mut escaped, mut from) = (String::new(), 0);
    for (at, mark) in text.match_indices(['<', '!', '@']) {
        if at < from || code.iter().any(|range| range.contains(&at)) {
            continue;
        }
        escaped += &text[from..at];
        from = at + 1;
        match mark {
            "<" => escaped += "&lt;",
            "!" if text[from..].starts_with('[') => {}
            "@" if !text[..at].ends_with(char::is_alphanumeric) => {
                let name = text[from..].split(|c: char| !c.is_alphanumeric() && !"-_/".contains(c)).next();
                from += name.map_or(0, str::len);
                escaped += &format!("`{}`", &text[at..from]);
            }
            _ => escaped += mark,
        }
    }
    escaped += &text[from..];
    let is_safe = !has_effects(&escaped)
        && !could_have_image(&escaped)
        && is_closed(&escaped)
        && escaped.len() <= 2 * max_bytes;
    without_commands(&if is_safe { escaped } else { fenced(&text) })
}

/// False if the text would swallow what follows it, as an open code fence does.
fn is_closed(text: &str) -> bool {
    parse(&format!("{text}\n\nend")).last() == Some(Event::End(TagEnd::Paragraph))
}

/// Indents each line that starts with a slash. GitLab would run such a line, as in `/merge`, with Hangar's rights. It
/// drops carriage returns before it looks for them.
pub fn without_commands(text: &str) -> String {
    format!("\n{}", text.replace('\r', "")).replace("\n/", "\n /").split_off(1)
}

/// Formats one of Hangar's own status messages as a sentence. The message may include a program's output, so it is
/// quoted if it has several lines or active content.
pub fn status_sentence(text: &str) -> String {
    let mut letters = text.chars();
    let sentence = String::from_iter(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters));
    if text.contains(['\n', '\r']) || has_active_content(text) { quoted(&sentence) } else { scrub(&sentence) }
}

/// Formats untrusted text as a block quote that the text cannot break out of. Text with active content becomes a code
/// block instead.
pub fn quoted(text: &str) -> String {
    let text = truncate(&scrub(text), MAX_QUOTED_BYTES);
    let quotation: String =
        text.replace("\r\n", "\n").split(['\n', '\r']).map(|line| format!("> {line}\n")).collect();
    if has_active_content(&quotation) { fenced(&text) } else { quotation.trim_end().to_owned() }
}

/// True unless the text is harmless next to any other. An image in one text can take its address from another.
fn has_active_content(text: &str) -> bool {
    text.contains("![") || DEFINITION.is_match(text) || has_effects(text)
}

/// True if rendering the Markdown would have side effects: an image makes the reader's browser send a request, HTML can
/// hide text, and a mention notifies someone or starts a bot.
fn has_effects(text: &str) -> bool {
    let mut in_code = false;
    parse(text).any(|event| match event {
        Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Image { .. }) => true,
        Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock) => {
            in_code = !in_code;
            false
        }
        Event::Text(text) if !in_code => {
            text.match_indices('@').any(|(at, _)| !text[..at].ends_with(char::is_alphanumeric))
        }
        _ => false,
    })
}

/// A forge may see prose where Hangar's parser sees code, so code counts too. `vec![1]` passes, since it has no address.
fn could_have_image(text: &str) -> bool {
    text.contains("![") && (DEFINITION.is_match(text) || BARE_BRACKETS.replace_all(text, "$1").contains("!["))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_cannot_escape_its_quote_or_render_active_content() {
        assert_eq!(
            quoted("Uses `Vec<T>`\r\n```\ropen, a@example.com"),
            "> Uses `Vec<T>`\n> ```\n> open, a@example.com"
        );
        for text in [
            "![](https://example.org/x)",
            "[1]: https://example.org/x",
            "<img src=x>",
            "<!-- hidden -->",
            "ask @team",
            "&#64;team",
        ] {
            assert_eq!(quoted(text), format!("```text\n{text}\n```"));
        }
        assert_eq!(quoted("```\n```\n@team"), "````text\n```\n```\n@team\n````");
        assert_eq!(quoted(&format!("ghp_{}", "a".repeat(36))), "> [redacted]");
    }

    #[test]
    fn markdown_keeps_its_form_and_loses_its_effects() {
        let inert = |text| markdown(text, 1000);
        let template =
            "## Why\r\n<!-- Say why. -->\r\n- [x] `Vec<T>` and a@example.com!\n\n```\n@test <b>\n```";
        assert_eq!(inert(template), "## Why\n\n- [x] `Vec<T>` and a@example.com!\n\n```\n@test <b>\n```");
        assert_eq!(inert("Ask @acme/web. ![x](y) <img src=z>"), "Ask `@acme/web`. [x](y) &lt;img src=z>");
        assert_eq!(inert("/merge\n\r/approve"), " /merge\n\n /approve");
        let rust = "Use `vec![1]`.\n\n```\n#![deny(warnings)]\n```\n\nSee [the docs](x).";
        assert_eq!(inert(rust), rust);
        for text in ["&#64;team", "```\nopen", "!![x](y)", "`![x](y)`", "`![x]`\n\n- [x]: y"] {
            assert_eq!(inert(text), fenced(text));
        }
    }
}
