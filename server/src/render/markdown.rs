//! Renders Markdown as safe HTML. The agent reads a message's source, so the page must show every word of that
//! source.

use std::ops::Range;
use std::sync::LazyLock;

use hangar_domain::markdown::{NOTABLE, is_mention, parse, with_quotations_ended};
use pulldown_cmark::{CodeBlockKind, CowStr, Event, LinkType, Tag, TagEnd, html};

use super::Budget;

const MAX_DEPTH: usize = 24;
/// How many times as long as its source the HTML may be.
const MAX_GROWTH: usize = 12;
static SANITISER: LazyLock<ammonia::Builder<'static>> = LazyLock::new(|| {
    let mut sanitiser = ammonia::Builder::default();
    sanitiser
        .rm_tags(["img"])
        .url_schemes(["http", "https", "mailto"].into())
        .url_relative(ammonia::UrlRelative::Deny)
        .link_rel(Some("noopener noreferrer nofollow"))
        .set_tag_attribute_value("a", "target", "_blank")
        .add_allowed_classes("span", ["mention", "aside"]);
    sanitiser
});

impl Budget {
    /// Renders Markdown as HTML. If that would hide any of the text, or cost too much, the source is shown instead.
    pub fn markdown(&self, text: &str) -> String {
        self.formatted(text).map(|unsafe_html| SANITISER.clean(&unsafe_html).to_string()).unwrap_or_else(
            || {
                let Ok(escaped) = askama::filters::escape(text, askama::filters::Html);
                format!("<pre><code>{escaped}</code></pre>\n")
            },
        )
    }

    fn formatted(&self, text: &str) -> Option<String> {
        let allowance = Some(self.allowance(text)).filter(|elements| *elements > 0)?;
        let (source, mut renderer) = (with_quotations_ended(text), Renderer::default());
        let fits = parse(&source).all(|event| {
            renderer.push(event);
            renderer.elements <= allowance && renderer.depth <= MAX_DEPTH
        });
        self.spend(renderer.elements.min(allowance));
        // Markdown hides some text, such as a link's title, an unused reference or a table's extra cell.
        if !fits || !letters(text).eq(letters(&renderer.visible_text)) {
            return None;
        }
        let mut unsafe_html = String::new();
        html::push_html(&mut unsafe_html, renderer.events.into_iter());
        // A link's address that holds no letter can be repeated at the cost of one short reference each time.
        (unsafe_html.len() <= MAX_GROWTH * text.len() + 4096).then_some(unsafe_html)
    }
}

fn letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|c| c.is_alphabetic())
}

/// Rewrites the parser's events into those that are safe to show, and records the text that they make visible.
#[derive(Default)]
struct Renderer<'a> {
    events: Vec<Event<'a>>,
    /// The text that a reader will see.
    visible_text: String,
    in_code: bool,
    /// For each open link, its URL, or `None` if the link's text is the URL itself.
    links: Vec<Option<CowStr<'a>>>,
    depth: usize,
    elements: usize,
}

impl<'a> Renderer<'a> {
    fn push(&mut self, event: Event<'a>) {
        match &event {
            Event::Start(_) => self.depth += 1,
            Event::End(_) => self.depth -= 1,
            _ => {}
        }
        self.elements += usize::from(!matches!(event, Event::End(_) | Event::Text(_)));
        match event {
            Event::Start(Tag::HtmlBlock) => self.events.push(Event::Start(Tag::Paragraph)),
            Event::End(TagEnd::HtmlBlock) => self.events.push(Event::End(TagEnd::Paragraph)),
            Event::Html(line) => {
                self.prose(line.trim_end());
                self.events.push(Event::HardBreak);
            }
            Event::Text(text) if !self.in_code && self.links.is_empty() => self.prose(&text),
            Event::Text(text) | Event::InlineHtml(text) => self.text(text),
            Event::Code(code) => {
                self.visible_text += &code;
                self.events.push(Event::Code(code));
            }
            Event::SoftBreak => self.events.push(Event::HardBreak),
            Event::Start(Tag::CodeBlock(kind)) => {
                if let CodeBlockKind::Fenced(language) = kind
                    && !language.is_empty()
                {
                    self.span("aside", language);
                }
                self.in_code = true;
                self.events.push(Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)));
            }
            Event::End(TagEnd::CodeBlock) => {
                self.in_code = false;
                self.events.push(event);
            }
            // An image becomes a link, because loading it would tell its host who is reading, and what they read.
            Event::Start(Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. }) => {
                let is_own_text = matches!(link_type, LinkType::Autolink | LinkType::Email);
                self.links.push((!is_own_text).then(|| dest_url.clone()));
                self.events.push(link(link_type, dest_url));
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                self.events.push(Event::End(TagEnd::Link));
                if let Some(address) = self.links.pop().flatten() {
                    self.span("aside", format!(" ({address})").into());
                }
            }
            other => self.events.push(other),
        }
    }

    /// Adds ordinary text, turning its URLs into links and highlighting its mentions.
    fn prose(&mut self, text: &str) {
        let piece = |range: Range<usize>| CowStr::from(text[range].to_owned());
        let mut done = 0;
        for found in NOTABLE.find_iter(text) {
            self.elements += 1;
            self.text(piece(done..found.start()));
            if is_mention(found.as_str()) {
                self.span("mention", piece(found.range()));
            } else if found.as_str().contains("://") {
                self.events.push(link(LinkType::Autolink, piece(found.range())));
                self.text(piece(found.range()));
                self.events.push(Event::End(TagEnd::Link));
            } else {
                self.text(piece(found.range()));
            }
            done = found.end();
        }
        self.text(piece(done..text.len()));
    }

    fn span(&mut self, class: &str, text: CowStr<'a>) {
        self.events.push(Event::InlineHtml(format!("<span class=\"{class}\">").into()));
        self.text(text);
        self.events.push(Event::InlineHtml("</span>".into()));
    }

    fn text(&mut self, text: CowStr<'a>) {
        self.visible_text += &text;
        self.events.push(Event::Text(text));
    }
}

fn link(link_type: LinkType, dest_url: CowStr<'_>) -> Event<'_> {
    Event::Start(Tag::Link { link_type, dest_url, title: "".into(), id: "".into() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use regex::Regex;

    use hangar_domain::markdown::mentions_agent;

    use super::*;

    fn markdown(text: &str) -> String {
        Budget::default().markdown(text)
    }

    #[test]
    fn a_mention_is_the_word_itself_outside_code_and_quotations() {
        for text in [
            "@claude",
            "hi @Claude, fix it",
            "**@claude**: go",
            "(@claude)",
            "ask @claude.",
            "a\n@claude\nb",
            "@claudeさん",
            "> what was said\n@claude fix this",
            "<div>\n@claude fix",
        ] {
            assert!(mentions_agent(text), "{text}");
        }
        for text in [
            "claude",
            "a@claude.ai",
            "@claudette",
            "@claude-bot",
            "@claude_bot",
            "@claude/sdk",
            "`@claude`",
            "```\n@claude\n```",
            "> @claude go",
            "https://x.example/@claude",
        ] {
            assert!(!mentions_agent(text), "{text}");
        }
    }

    #[test]
    fn formatting_works_and_markup_stays_text() {
        assert_eq!(markdown("**a** Vec<String>\nb"), "<p><strong>a</strong> Vec&lt;String&gt;<br>\nb</p>\n");
        assert!(markdown("```rust\n  a >> b\n```").contains("<pre><code>  a &gt;&gt; b\n</code></pre>"));
        assert!(markdown("<script>x</script>").contains("&lt;script&gt;x&lt;/script&gt;"));
        assert!(markdown("see https://example.com/a.").contains(r#"href="https://example.com/a""#));
        assert!(!markdown("[a](javascript:alert(1)) [b](/api/logout)").contains("href"));
        let image = markdown("![cat](https://example.com/cat.png)");
        assert!(!image.contains("<img") && image.contains("(https://example.com/cat.png)"), "{image}");
        assert!(markdown(&">".repeat(100_000)).starts_with("<pre>"));
    }

    #[test]
    fn a_table_cannot_grow_far_beyond_its_text() {
        let table = |size| format!("{}\n{}\n{}", "|a".repeat(size), "|-".repeat(size), "b\n".repeat(size));
        assert_eq!(markdown(&table(10)).matches("<td>").count(), 100);
        assert!(markdown(&table(512)).len() < 10_000);
    }

    #[test]
    fn text_that_would_grow_or_take_long_is_shown_as_its_source() {
        for text in [
            format!("|{}\n|{}\n{}", "a|".repeat(220), "-|".repeat(220), "|b\n".repeat(220)),
            format!("{}a\n\n", ">".repeat(22)).repeat(5000),
            format!("[1]: {}\n\n{}", "0".repeat(1000), "[1] ".repeat(90)),
            "@claude ".repeat(16_000),
        ] {
            let html = markdown(&text);
            assert!(
                html.len() < 6 * text.len() && !html.contains("<td") && !html.contains("<a"),
                "{html:.200}"
            );
        }
    }

    #[test]
    fn long_texts_share_a_pages_budget_and_short_ones_are_formatted_regardless() {
        let (page, list) = (Budget::default(), "- an item\n".repeat(4000));
        let formatted = (0..20).filter(|_| page.markdown(&list).starts_with("<ul>")).count();
        assert_eq!(formatted, 7);
        assert_eq!(page.markdown("**a**"), "<p><strong>a</strong></p>\n");
    }

    #[test]
    fn no_word_that_the_agent_reads_is_hidden_from_the_room() {
        for text in [
            "a <!-- hidden -->",
            "a\n\n[b]: # (hidden)",
            "[a](https://b 'hidden')",
            "[a](hidden)",
            "```sh hidden\na\n```",
            "|a|\n|-|\n|b|hidden|",
        ] {
            let visible = ammonia::Builder::empty().clean(&markdown(text)).to_string();
            assert!(visible.contains("hidden"), "{text} shows as {visible}");
        }
    }

    proptest! {
        #[test]
        fn no_text_gives_a_script_an_image_or_a_handler(
            text in r#"(<|>|script|img |src=x |onerror=x|!?\[|\]|\(|\)|javascript:|https://a|"|`|\n|\*|@claude|.){0,40}"#
        ) {
            let tags = Regex::new(r#"<(script|img)|<[^>"]* on\w+=|<a [^>]*href="javascript"#).unwrap();
            let quoted = Regex::new(r#"href="https?:[^"]*""#).unwrap();
            prop_assert!(!tags.is_match(&quoted.replace_all(&markdown(&text), "")));
        }
    }
}
