//! Rewrites the parser's events into those that are safe and faithful to show.

use std::ops::Range;

use hangar_domain::markdown::{NOTABLE, QUOTATION_END, is_mention, message_mentions_agent};
use hangar_domain::mentions::{handles_in, is_handle_of};
use pulldown_cmark::{CodeBlockKind, CowStr, Event, LinkType, Tag, TagEnd};

use super::intent::{self, Block};

pub struct Renderer<'a> {
    source: &'a str,
    mentioned: &'a [String],
    pub events: Vec<Event<'a>>,
    /// The text that a reader will see.
    pub visible_text: String,
    /// How many elements were added to those that the parser found.
    pub links_and_mentions: usize,
    /// Ordinary text that is not yet in `events`. It is gathered first, since the parser splits an address or a name at
    /// any character that could be a marker.
    pending: String,
    /// Where the last event that stands for source text ended.
    shown_to: usize,
    in_code: bool,
    /// For each open link, its URL, or `None` if the link's text is the URL itself.
    links: Vec<Option<CowStr<'a>>>,
}

impl<'a> Renderer<'a> {
    pub fn new(source: &'a str, mentioned: &'a [String]) -> Self {
        Self {
            source,
            mentioned,
            events: Vec::new(),
            visible_text: String::new(),
            links_and_mentions: 0,
            pending: String::new(),
            shown_to: 0,
            in_code: false,
            links: Vec::new(),
        }
    }

    /// Formats these blocks, and shows the source around them as it was typed.
    pub fn render(&mut self, blocks: &[Block<'_, 'a>]) {
        let mut done = 0;
        for block in blocks {
            self.show_as_typed(done..block[0].1.start);
            self.format(block);
            done = block[0].1.end;
        }
        self.show_as_typed(done..self.source.len());
    }

    fn format(&mut self, block: Block<'_, 'a>) {
        let mut events = block.iter().cloned();
        while let Some((event, place)) = events.next() {
            if let Event::Start(
                Tag::Link { link_type, dest_url, title, .. } | Tag::Image { link_type, dest_url, title, .. },
            ) = &event
                && !intent::is_link(*link_type, dest_url, title)
            {
                // This skips what is inside the link, and its end, which has the same place as its start.
                events.find(|(event, inner)| matches!(event, Event::End(_)) && *inner == place);
                self.add_typed(place);
            } else {
                self.push(event, place);
            }
        }
    }

    fn show_as_typed(&mut self, place: Range<usize>) {
        let text = self.source.get(place).unwrap_or_default().replace(QUOTATION_END, "");
        let text = text.trim_end().trim_start_matches('\n');
        if text.is_empty() {
            return;
        }
        let is_aligned =
            text.contains('\t') || text.lines().any(|line| line.starts_with(' ')) || intent::is_diff(text);
        self.events.push(Event::Html(if is_aligned { "<p class=\"pasted\">" } else { "<p>" }.into()));
        self.prose(text, message_mentions_agent(text));
        self.events.push(Event::Html("</p>\n".into()));
    }

    fn push(&mut self, event: Event<'a>, place: Range<usize>) {
        let typed = &self.source[place.clone()];
        // The parser leaves out a backslash that stands before punctuation.
        if matches!(event, Event::Text(_))
            && !self.in_code
            && place.start > self.shown_to
            && self.source[..place.start].ends_with('\\')
        {
            self.pending.push('\\');
        }
        match event {
            Event::Text(text) if self.in_code => self.text(text),
            Event::Text(_) => self.add_typed(place),
            Event::Code(_) if typed.contains('\n') => self.add_typed(place),
            Event::InlineHtml(html) => self.pending += &html,
            Event::Code(code) => {
                self.emit(Event::Code(code.clone()));
                self.visible_text += &code;
            }
            Event::SoftBreak | Event::HardBreak => {
                self.pending += typed.trim();
                self.emit(Event::InlineHtml("<br>".into()));
            }
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) => {
                self.emphasis(event, &place, &typed[..1])
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) => {
                self.emphasis(event, &place, &typed[..2])
            }
            Event::Start(Tag::Strikethrough) | Event::End(TagEnd::Strikethrough) => {
                self.emphasis(event, &place, if typed.starts_with("~~") { "~~" } else { "~" });
            }
            Event::Start(Tag::CodeBlock(kind)) => {
                self.flush();
                if let CodeBlockKind::Fenced(language) = kind
                    && !language.is_empty()
                {
                    self.span("aside", language);
                }
                self.in_code = true;
                self.emit(Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)));
            }
            Event::End(TagEnd::CodeBlock) => {
                self.in_code = false;
                self.emit(event);
            }
            // An image becomes a link, because loading it would tell its host who is reading, and what they read.
            Event::Start(Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. }) => {
                self.emit(link(link_type, dest_url.clone()));
                self.links.push((link_type != LinkType::Autolink).then_some(dest_url));
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                self.emit(Event::End(TagEnd::Link));
                if let Some(address) = self.links.pop().flatten() {
                    self.span("aside", format!(" ({address})").into());
                }
            }
            other => self.emit(other),
        }
    }

    fn add_typed(&mut self, place: Range<usize>) {
        self.shown_to = place.end;
        self.pending += &self.source[place];
    }

    fn emphasis(&mut self, event: Event<'a>, place: &Range<usize>, marker: &str) {
        if intent::is_emphasis(self.source, place, marker) {
            self.emit(event);
        } else {
            self.pending += marker;
        }
    }

    fn emit(&mut self, event: Event<'a>) {
        self.flush();
        self.events.push(event);
    }

    fn flush(&mut self) {
        let text = std::mem::take(&mut self.pending);
        if self.links.is_empty() {
            self.prose(&text, true);
        } else {
            self.text(text.into());
        }
    }

    /// Adds ordinary text, turning its URLs into links and highlighting its mentions.
    fn prose(&mut self, text: &str, asks_agent: bool) {
        let piece = |range: Range<usize>| CowStr::from(text[range].to_owned());
        let is_highlighted = |(_, handle): &(_, String)| {
            (asks_agent && is_mention(&format!("@{handle}")))
                || self.mentioned.iter().any(|email| is_handle_of(handle, email))
        };
        let mentions = handles_in(text).filter(is_highlighted).map(|(place, _)| (place, false));
        let urls = NOTABLE.find_iter(text).filter(|found| found.as_str().contains("://"));
        let mut notable = Vec::from_iter(urls.map(|url| (url.range(), true)).chain(mentions));
        notable.sort_by_key(|(place, _)| place.start);
        let mut done = 0;
        for (place, is_url) in notable {
            // An address can contain what looks like a mention.
            if place.start < done {
                continue;
            }
            self.links_and_mentions += 1;
            self.text(piece(done..place.start));
            done = place.end;
            if is_url {
                self.events.push(link(LinkType::Autolink, piece(place.clone())));
                self.text(piece(place));
                self.events.push(Event::End(TagEnd::Link));
            } else {
                self.span("mention", piece(place));
            }
        }
        self.text(piece(done..text.len()));
    }

    fn span(&mut self, class: &str, text: CowStr<'a>) {
        self.events.push(Event::InlineHtml(format!("<span class=\"{class}\">").into()));
        self.text(text);
        self.events.push(Event::InlineHtml("</span>".into()));
    }

    fn text(&mut self, text: CowStr<'a>) {
        if !text.is_empty() {
            self.visible_text += &text;
            self.events.push(Event::Text(text));
        }
    }
}

fn link(link_type: LinkType, dest_url: CowStr<'_>) -> Event<'_> {
    Event::Start(Tag::Link { link_type, dest_url, title: "".into(), id: "".into() })
}
