//! Renders Markdown as safe HTML. The agent reads a message's source, and people paste code without fences, so the page
//! must show that source faithfully. Only what is plainly meant as formatting is formatted.

mod intent;
mod renderer;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::LazyLock;

use hangar_domain::markdown::{parse_with_places, with_quotations_ended};
use pulldown_cmark::{Event, html};
use renderer::Renderer;

use super::Budget;

const MAX_DEPTH: usize = 24;
static SANITISER: LazyLock<ammonia::Builder<'static>> = LazyLock::new(|| {
    let mut sanitiser = ammonia::Builder::default();
    sanitiser
        .rm_tags(["img"])
        .url_schemes(["http", "https", "mailto"].into())
        .url_relative(ammonia::UrlRelative::Deny)
        .link_rel(Some("noopener noreferrer nofollow"))
        .set_tag_attribute_value("a", "target", "_blank")
        .add_allowed_classes("span", ["mention", "aside"])
        .add_allowed_classes("p", ["pasted"]);
    sanitiser
});

/// An event of the parser, and the part of the source that it stands for.
type Placed<'a> = (Event<'a>, Range<usize>);

impl Budget {
    pub fn markdown(&self, text: &str) -> String {
        self.message(text, &[])
    }

    /// Renders Markdown as HTML, and highlights the mentions of the people with these addresses. If that would hide any
    /// of the text, or cost too much, the source is shown instead.
    pub fn message(&self, text: &str, mentioned: &[String]) -> String {
        self.formatted(text, mentioned)
            .map(|unsafe_html| SANITISER.clean(&unsafe_html).to_string())
            .unwrap_or_else(|| {
                let Ok(escaped) = askama::filters::escape(text, askama::filters::Html);
                format!("<pre><code>{escaped}</code></pre>\n")
            })
    }

    fn formatted(&self, text: &str, mentioned: &[String]) -> Option<String> {
        let allowance = Some(self.allowance(text)).filter(|elements| *elements > 0)?;
        let source = with_quotations_ended(&text.replace("\r\n", "\n"));
        let (mut events, mut depth, mut elements) = (Vec::new(), 0, 0);
        let fits = parse_with_places(&source).all(|(event, place)| {
            depth += usize::from(matches!(event, Event::Start(_)));
            depth -= usize::from(matches!(event, Event::End(_)));
            elements += usize::from(!matches!(event, Event::End(_) | Event::Text(_)));
            events.push((event, place));
            elements <= allowance && depth <= MAX_DEPTH
        });
        let mut renderer = Renderer::new(&source, mentioned);
        if fits {
            renderer.render(&intent::formatted_blocks(&source, &events));
        }
        elements += renderer.links_and_mentions;
        self.spend(elements.min(allowance));
        // Markdown has rarer ways to hide text, such as a link's definition inside a list.
        if !fits || elements > allowance || !letters(text).eq(letters(&renderer.visible_text)) {
            return None;
        }
        let mut unsafe_html = String::new();
        html::push_html(&mut unsafe_html, renderer.events.into_iter());
        Some(unsafe_html)
    }
}

fn letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|c| c.is_alphabetic())
}
