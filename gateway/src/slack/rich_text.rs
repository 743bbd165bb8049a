//! Turns the agent's Markdown into a rich text block. Slack shows such a block's text as it is, so it cannot notify
//! anyone, and since the block has no link elements, it cannot make Slack fetch an address or hide where a link leads.

use hangar_domain::markdown::parse;
use pulldown_cmark::{Event, Tag, TagEnd};
use serde_json::{Value, json};

#[derive(Default)]
struct Writer {
    sections: Vec<Value>,
    /// The pieces of text of the section that is being written.
    pieces: Vec<Value>,
    bold: usize,
    italic: usize,
    strike: usize,
    /// For each open list, the number of its next item if it has numbers.
    lists: Vec<Option<u64>>,
    /// For each open link, its address and how many bytes had been written before it.
    links: Vec<(String, usize)>,
    written: String,
}

pub fn from_markdown(markdown: &str) -> Value {
    let mut writer = Writer::default();
    parse(markdown).for_each(|event| writer.take(event));
    writer.end_section("rich_text_section");
    if writer.sections.is_empty() {
        writer.write("…", false);
        writer.end_section("rich_text_section");
    }
    json!({"type": "rich_text", "elements": writer.sections})
}

impl Writer {
    fn take(&mut self, event: Event<'_>) {
        match event {
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.write(&text, false),
            Event::Code(text) => self.write(&text, true),
            Event::SoftBreak | Event::HardBreak => self.write("\n", false),
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            _ => {}
        }
    }

    fn start(&mut self, tag: Tag<'_>) {
        match tag {
            Tag::Strong | Tag::Heading { .. } => self.bold += 1,
            Tag::Emphasis => self.italic += 1,
            Tag::Strikethrough => self.strike += 1,
            Tag::CodeBlock(_) => self.end_section("rich_text_section"),
            Tag::List(first) => self.lists.push(first),
            Tag::BlockQuote(_) => self.write("> ", false),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((dest_url.to_string(), self.written.len()))
            }
            Tag::Item => {
                let number =
                    self.lists.last_mut().and_then(|next| next.replace(next.as_ref()?.saturating_add(1)));
                let (indent, mark) = (
                    "    ".repeat(self.lists.len() - 1),
                    number.map_or("•".into(), |number| format!("{number}.")),
                );
                self.end_with("\n");
                self.write(&format!("{indent}{mark} "), false);
            }
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Strong => self.bold -= 1,
            TagEnd::Emphasis => self.italic -= 1,
            TagEnd::Strikethrough => self.strike -= 1,
            TagEnd::CodeBlock => self.end_section("rich_text_preformatted"),
            TagEnd::TableCell => self.write(" | ", false),
            TagEnd::TableHead | TagEnd::TableRow => self.end_with("\n"),
            TagEnd::Paragraph | TagEnd::Table | TagEnd::HtmlBlock => self.end_with("\n\n"),
            TagEnd::Heading(_) => {
                self.bold -= 1;
                self.end_with("\n\n");
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.end_with(if self.lists.is_empty() { "\n\n" } else { "\n" });
            }
            TagEnd::Link | TagEnd::Image => {
                if let Some((address, _)) =
                    self.links.pop().filter(|(address, start)| self.written[*start..] != **address)
                {
                    self.write(&format!(" ({address})"), false);
                }
            }
            _ => {}
        }
    }

    fn write(&mut self, text: &str, is_code: bool) {
        let styles = [
            ("bold", self.bold > 0),
            ("italic", self.italic > 0),
            ("strike", self.strike > 0),
            ("code", is_code),
        ];
        let style = Value::from_iter(styles.into_iter().filter(|(_, is_on)| *is_on));
        self.written += text;
        let same_style = self.pieces.last_mut().filter(|last| last["style"] == style);
        if let Some(Value::String(earlier)) = same_style.map(|last| &mut last["text"]) {
            *earlier += text;
        } else if !text.is_empty() {
            // Slack refuses a piece with no text.
            self.pieces.push(json!({"type": "text", "text": text, "style": style}));
        }
    }

    /// Adds line breaks until the section ends in `breaks`, unless the section is still empty.
    fn end_with(&mut self, breaks: &str) {
        while !self.pieces.is_empty() && !self.written.ends_with(breaks) {
            self.write("\n", false);
        }
    }

    fn end_section(&mut self, kind: &str) {
        if let Some(mut last) = self.pieces.pop() {
            last["text"] = json!(last["text"].as_str().unwrap_or_default().trim_end_matches('\n'));
            self.pieces.extend((last["text"] != "").then_some(last));
        }
        if !self.pieces.is_empty() {
            self.sections.push(json!({"type": kind, "elements": std::mem::take(&mut self.pieces)}));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Lists each section's pieces, with a `*` before a bold one.
    fn pieces(markdown: &str) -> Vec<Vec<String>> {
        let piece = |piece: &Value| {
            assert!(piece["type"] == "text" && piece["text"] != "", "{piece}");
            format!(
                "{}{}",
                if piece["style"]["bold"] == true { "*" } else { "" },
                piece["text"].as_str().unwrap()
            )
        };
        let section = |section: &Value| section["elements"].as_array().unwrap().iter().map(piece).collect();
        from_markdown(markdown)["elements"].as_array().unwrap().iter().map(section).collect()
    }

    #[test]
    fn markdown_keeps_its_form_and_links_become_text() {
        let markdown = "# Done\n\n3. see [this](https://example.com)\n4. <https://example.org>\n   - @here\n\n```\nif a < b {}\n```\nok <!channel>";
        let list = "\n\n3. see this (https://example.com)\n4. https://example.org\n    • @here";
        assert_eq!(pieces(markdown), [vec!["*Done", list], vec!["if a < b {}"], vec!["ok <!channel>"]]);
    }

    proptest! {
        #[test]
        fn any_markdown_becomes_only_pieces_of_text(markdown in r"([-*_`#>|!<\[\]()~ \n1.a]|```|é){0,60}") {
            prop_assert!(pieces(&markdown).iter().all(|section| !section.is_empty()));
        }
    }
}
