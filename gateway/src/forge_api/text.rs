//! Builds the Markdown of the pull requests and comments that Hangar posts on a forge.

use hangar_domain::forge::{MARK, fenced};
use hangar_domain::ids::TaskId;
use hangar_domain::markdown::parse;
use hangar_domain::scrub::scrub;
use hangar_domain::text::truncate;
use hangar_store::gateway::{Comment, Proposal};
use pulldown_cmark::{Event, Tag};
use serde_json::Value;
use url::Url;

/// The limit on each quoted text. Quoting can triple a text's size, and a whole body must fit in GitHub's limit of
/// 65,536 characters.
const MAX_QUOTED_BYTES: usize = 9000;

/// Builds the hidden HTML comment that starts everything a task posts, by which a retry recognizes the post.
fn mark(task: TaskId) -> String {
    format!("{MARK}{task} -->")
}

/// True if `task` posted this comment or pull request.
pub fn is_from(task: TaskId, posted: &Value) -> bool {
    posted["body"].as_str().is_some_and(|body| body.starts_with(&mark(task)))
}

/// Returns the title and the body of a pull request.
pub fn pull_request(task: TaskId, proposal: &Proposal, site: Option<&Url>) -> (String, String) {
    let link = link(&proposal.page, site);
    let Some(story) = &proposal.story else {
        return (format!("Changes on {}", proposal.branch), format!("{}\n{link}", mark(task)));
    };
    let section = |heading: &str, text: &Option<String>| {
        text.as_ref().filter(|text| !text.is_empty()).map(|text| format!("### {heading}\n\n{}", quoted(text)))
    };
    let check = proposal.outcome.as_ref().map(|outcome| {
        let script = story.check.as_ref().map(|script| fenced(&truncate(script, 1000)));
        format!("### Check\n\n{}\n\n{}", status_sentence(outcome), script.unwrap_or_default())
    });
    let parts = [
        Some(mark(task)),
        story.issue.map(|number| format!("Closes #{number}.")),
        section("Request", &story.request),
        section("The agent's summary", &story.summary),
        check,
        proposal.asker.as_ref().map(|asker| format!("Asked for by `{}`.", asker.replace('`', ""))),
        Some(link),
    ];
    (scrub(&story.title), paragraphs(parts))
}

pub fn comment(task: TaskId, comment: &Comment, site: Option<&Url>) -> String {
    let summary = comment.summary.as_deref().filter(|text| !text.is_empty()).map(quoted);
    paragraphs([
        Some(mark(task)),
        Some(status_sentence(&comment.news)),
        summary,
        comment.page.as_ref().map(|page| link(page, site)),
    ])
}

fn paragraphs<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

fn link(page: &str, site: Option<&Url>) -> String {
    match site.and_then(|site| site.join(page).ok()) {
        Some(url) => format!("[The console in Hangar]({url})"),
        None => format!("The console is at `{page}` in Hangar."),
    }
}

/// Formats one of Hangar's own status messages as a sentence. The message may include a program's output, so it is
/// quoted if it has several lines or active content.
fn status_sentence(text: &str) -> String {
    let mut letters = text.chars();
    let sentence = String::from_iter(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters));
    if text.contains(['\n', '\r']) || has_active_content(text) { quoted(&sentence) } else { scrub(&sentence) }
}

/// Formats untrusted text as a block quote that the text cannot break out of. Text with active content becomes a code
/// block instead.
fn quoted(text: &str) -> String {
    let text = truncate(&scrub(text), MAX_QUOTED_BYTES);
    let quotation: String =
        text.replace("\r\n", "\n").split(['\n', '\r']).map(|line| format!("> {line}\n")).collect();
    if has_active_content(&quotation) { fenced(&text) } else { quotation.trim_end().to_owned() }
}

/// True if rendering the Markdown would have side effects: an image makes the reader's browser send a request, HTML can
/// hide text, and a mention notifies someone or starts a bot.
fn has_active_content(text: &str) -> bool {
    text.contains("![")
        || parse(text).any(|event| match event {
            Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Image { .. }) => true,
            Event::Text(text) => {
                text.match_indices('@').any(|(at, _)| !text[..at].ends_with(char::is_alphanumeric))
            }
            _ => false,
        })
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
        for text in ["![](https://example.org/x)", "<img src=x>", "<!-- hidden -->", "ask @team", "&#64;team"]
        {
            assert_eq!(quoted(text), format!("```text\n{text}\n```"));
        }
        assert_eq!(quoted("```\n```\n@team"), "````text\n```\n```\n@team\n````");
        assert_eq!(quoted(&format!("ghp_{}", "a".repeat(36))), "> [redacted]");
    }
}
