//! Builds the Markdown of the pull requests and comments that Hangar posts on a forge.

use hangar_domain::brief::{self, clean_heading};
use hangar_domain::forge::{MARK, fenced};
use hangar_domain::ids::TaskId;
use hangar_domain::pull_request::{MAX_BODY_BYTES, MAX_TITLE_CHARS};
use hangar_domain::scrub::scrub;
use hangar_domain::text::truncate;
use hangar_store::gateway::{Comment, Proposal, Story, StoryStep, Written};
use url::Url;

use super::inert::{markdown, quoted, status_sentence, without_commands};

/// What all the requests and summaries in a description share.
const STORY_BYTES: usize = 18_000;

/// Builds the hidden HTML comment that starts everything a task posts, by which a retry recognizes the post.
fn mark(task: TaskId) -> String {
    format!("{MARK}{task} -->")
}

pub fn marked(task: TaskId, body: &str) -> String {
    format!("{}\n\n{body}", mark(task))
}

/// True if `task` posted this comment or description.
pub fn is_from(task: TaskId, body: &str) -> bool {
    body.starts_with(&mark(task))
}

pub fn title(proposal: &Proposal) -> String {
    let from_story = |story: &Story| {
        let own = story.proposal.as_ref().and_then(|written| written.title.clone());
        let first_request = || story.steps.first().map(|step| brief::title(&step.request));
        own.or_else(|| story.is_titled.then(|| story.title.clone())).or_else(first_request)
    };
    let title = proposal.chosen.title.clone().or_else(|| proposal.story.as_ref().and_then(from_story));
    let title = clean_heading(&scrub(&title.unwrap_or_else(|| format!("Changes on {}", proposal.branch))));
    title.chars().take(MAX_TITLE_CHARS).collect::<String>().trim().into()
}

pub fn description(proposal: &Proposal, site: Option<&Url>) -> String {
    let link = link(&proposal.page, site);
    let Some(story) = &proposal.story else { return link };
    let own =
        proposal.chosen.body.as_ref().or(story.proposal.as_ref().and_then(|written| written.body.as_ref()));
    let check = proposal.outcome.as_ref().map(|outcome| {
        let script = story.check.as_ref().map(|script| fenced(&truncate(script, 1000)));
        format!("### Check\n\n{}\n\n{}", status_sentence(outcome), script.unwrap_or_default())
            .trim_end()
            .into()
    });
    without_commands(&paragraphs([
        story.issue.map(|number| format!("Closes #{number}.")),
        Some(own.map_or_else(|| retold(&story.steps), |body| markdown(body, MAX_BODY_BYTES))),
        check,
        proposal.asker.as_ref().map(|asker| format!("Asked for by `{}`.", asker.replace('`', ""))),
        Some(link),
    ]))
}

/// Stands in for a description that the agent did not write: each request, with its own summary.
fn retold(steps: &[StoryStep]) -> String {
    let room = STORY_BYTES / 2 / steps.len().max(1);
    let section = |heading: &str, text: Option<&String>| {
        let text = truncate(&scrub(text.filter(|text| !text.is_empty())?), room);
        Some(format!("### {heading}\n\n{}", quoted(&text)))
    };
    let step = |step: &StoryStep| {
        paragraphs([
            section("Request", Some(&step.request)),
            section("The agent's summary", step.summary.as_ref()),
        ])
    };
    Vec::from_iter(steps.iter().map(step)).join("\n\n")
}

/// An edit of a pull request, and what Hangar will have written on it afterwards.
#[derive(Debug, PartialEq)]
pub struct Revision {
    pub title: Option<String>,
    pub body: Option<String>,
    pub written: Written,
}

/// Replaces only what is still as Hangar wrote it. Text that a person has added around the description stays, and so
/// does a description that they have changed.
pub fn revise(
    written: &Written,
    (title, body): (&str, &str),
    (new_title, new_body): (String, String),
) -> Revision {
    let (body, mut revision) =
        (body.replace("\r\n", "\n"), Revision { title: None, body: None, written: written.clone() });
    // The forge has the new text already if the response to an earlier attempt was lost.
    if written.title.as_ref().is_some_and(|old| old == title || new_title == title) {
        revision.title = (new_title != title).then(|| new_title.clone());
        revision.written.title = Some(new_title);
    }
    if let Some(old) = written.body.as_ref().filter(|old| body.contains(*old) || body.contains(&new_body)) {
        revision.body = Some(body.replacen(old, &new_body, 1)).filter(|revised| *revised != body);
        revision.written.body = Some(new_body);
    }
    revision
}

pub fn comment(task: TaskId, comment: &Comment, site: Option<&Url>) -> String {
    let summary = comment.summary.as_deref().filter(|text| !text.is_empty()).map(quoted);
    let page = comment.page.as_ref().map(|page| link(page, site));
    marked(task, &paragraphs([Some(status_sentence(&comment.news)), summary, page]))
}

fn paragraphs<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn link(page: &str, site: Option<&Url>) -> String {
    match site.and_then(|site| site.join(page).ok()) {
        Some(url) => format!("[The console in Hangar]({url})"),
        None => format!("The console is at `{page}` in Hangar."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_leaves_a_persons_edits_alone() {
        let written = Written { title: Some("Old".into()), body: Some("one\ntwo".into()) };
        let revised = |title, body| {
            let Revision { title, body, .. } =
                revise(&written, (title, body), ("New".into(), "three".into()));
            (title, body)
        };
        assert_eq!(
            revised("Old", "Note\r\n\r\none\r\ntwo"),
            (Some("New".into()), Some("Note\n\nthree".into()))
        );
        assert_eq!(revised("Mine", "one\nand two"), (None, None));
        let repeated = revise(&written, ("New", "three"), ("New".into(), "three".into()));
        assert_eq!(
            (repeated.title, repeated.body, repeated.written.body),
            (None, None, Some("three".into()))
        );
    }
}
